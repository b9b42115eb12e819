"""Parsed `SKILL.md` files, and where a large library keeps them between processes."""

import contextlib
import os
import shutil
import time
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from langchain_agent_skills._util import cache_dir, load_snapshot, save_snapshot, with_progress
from langchain_agent_skills.skill import content_key, parse_skill, read_skill, read_skill_file
from langchain_agent_skills.sources.folder.folders import Look, Note

_BATCH = 32
_ABANDONED_SECONDS = 600


class ParsedFile(NamedTuple):
    """What a `SKILL.md` says. One that cannot be used has no name, and a note that says why."""

    key: int
    checksum: int
    """Equal for copies of the file, wherever they are."""
    notes: tuple[Note, ...]
    name: str = ""
    description: str = ""
    front_matter: Mapping[str, Any] = {}
    instructions: str | None = None
    """None where they are left on disk."""


def read_entries(
    files: Mapping[str, str], known: Mapping[str, ParsedFile], *, whole: bool
) -> Iterator[tuple[str, ParsedFile]]:
    """Yield each folder with its entry.

    Args:
        files: Each folder's `SKILL.md`.
        known: Earlier entries by folder. A file with the same content is not parsed again.
        whole: Whether entries hold their instructions.
    """
    batch = []
    for number, (folder, file) in enumerate(with_progress(files.items(), "Reading skills"), 1):
        batch.append((folder, file, read_skill_file(file)))
        # System calls between every two parses would leave the processor's caches cold.
        if len(batch) == _BATCH or number == len(files):
            for folder, file, data in batch:
                yield folder, _entry(folder, file, data, known.get(folder), whole)
            batch = []


def _entry(folder: str, file: str, data: bytes | None, known: ParsedFile | None, whole: bool) -> ParsedFile:
    key = content_key(file, data or b"")
    if data and known and known.key == key:
        return known
    if data is None:
        skill, diagnostics = read_skill(file, Path(folder))  # for the diagnostic that says why
    else:
        skill, diagnostics = parse_skill(data, file, Path(folder))
    notes = tuple((d.level, d.message, d.fix, file, d.line) for d in diagnostics)
    if skill is None:
        return ParsedFile(key, 0, notes)
    front_matter, description = dict(skill.front_matter), skill.description
    if front_matter.get("description") == description:
        front_matter["description"] = description  # one object, held and saved once
    instructions = skill.instructions if whole else None
    return ParsedFile(key, zlib.crc32(data or b""), notes, skill.name, description, front_matter, instructions)


def cache_of(root: str) -> Path:
    """Return the cache folder of the library at `root`."""
    return cache_dir() / "libraries" / f"{content_key(root, b'') % 2**64:016x}"


def load_entries(cache: Path) -> tuple[dict[str, Look], dict[str, ParsedFile]]:
    """Return the looks and entries that an earlier process saved, by folder."""
    saved: Any = load_snapshot(cache / "entries") or ({}, {})
    looks, entries = saved
    for folder, fields in looks.items():
        looks[folder] = tuple.__new__(Look, fields)
    for folder, fields in entries.items():
        entries[folder] = tuple.__new__(ParsedFile, fields)
    return looks, entries


def save_entries(cache: Path, root: str, looks: Mapping[str, Look], entries: Mapping[str, ParsedFile]) -> None:
    """Save a library's looks and entries, and remove the caches of libraries that no longer exist."""
    # What could not be read is left out: the fault may have been this process's alone.
    plain_looks = {folder: tuple(look) for folder, look in looks.items() if not look.notes}
    plain_entries = {folder: (*entry[:-1], None) for folder, entry in entries.items() if entry.name}
    save_snapshot(cache / "entries", (plain_looks, plain_entries))
    with contextlib.suppress(OSError):
        (cache / "root").write_bytes(os.fsencode(root))
    for marker in cache.parent.glob("*/root"):
        with contextlib.suppress(OSError, ValueError):
            # A recent one may be in use by a container that mounts its library elsewhere.
            is_old = time.time() - marker.stat().st_mtime > _ABANDONED_SECONDS
            if is_old and not os.path.exists(marker.read_bytes()):
                shutil.rmtree(marker.parent)
