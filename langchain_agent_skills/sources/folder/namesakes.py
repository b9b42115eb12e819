"""Which of several skills keeps a name that they share."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path

from packaging.version import InvalidVersion, Version

from langchain_agent_skills.skill import Diagnostic, folder_digest
from langchain_agent_skills.sources.folder.entries import ParsedFile
from langchain_agent_skills.sources.folder.folders import Look

_BACKUP = re.compile(
    r"(?<![a-z])(?:back-?ups?|bak|bkp|old|orig|copy|archived?|archives|deprecated|disabled|legacy|obsolete|previous"
    r"|prev|snapshots?|stversions|trash|trashes)(?![a-z])|~$|\(\d+\)$|备份|副本"
)
_VERSION_IN_NAME = re.compile(r"(?<![a-z\d])v?(\d{1,14}(?:[.\-_]\d{1,14})*(?:[.-]?(?:alpha|beta|rc|dev)\.?\d*)?)$")


def settle_name(
    name: str, folders: list[str], entries: Mapping[str, ParsedFile], looks: Mapping[str, Look]
) -> tuple[dict[str, str], list[Diagnostic]]:
    """Collapse identical copies, and qualify by folder the different skills that do not keep the name.

    A backup never keeps it. Of the others, the newest version does, or else the shallowest folder.

    Args:
        name: The name that they share.
        folders: Their folders, shallowest first.
        entries: Each folder's entry.
        looks: Each folder's look.

    Returns:
        The name under which each folder is listed, and a diagnostic for each that was qualified.
    """
    winner, *others = distinct = _without_copies(_ranked(name, folders, entries), entries, looks)
    names, diagnostics = {winner: name}, []
    for folder, place in _places(distinct).items():
        if folder in others:
            names[folder] = place if place.endswith(f"/{name}") else f"{place}/{name}"
            message = f"{winner} is also named {name!r}, so this skill is listed as {names[folder]!r}."
            diagnostics.append(Diagnostic("warning", message, "Rename one of them.", Path(folder)))
    return names, diagnostics


def _places(folders: list[str]) -> dict[str, str]:
    """Return each folder's path below the folder that holds them all."""
    common = os.path.commonpath(folders)
    return {folder: folder[len(common) :].strip(os.sep).replace(os.sep, "/") or "." for folder in folders}


def _ranked(name: str, folders: list[str], entries: Mapping[str, ParsedFile]) -> list[str]:
    # Without the skill's own name, which may well hold a word such as "backup".
    parts, marks = {}, {}
    for folder, place in _places(folders).items():
        parts[folder] = place.lower().replace(name.lower(), "").split("/")
        marks[folder] = sum(1 for part in parts[folder] if _BACKUP.search(part))
    fewest = min(marks.values())
    live = [folder for folder in folders if marks[folder] == fewest]
    live = _newest_first(live, lambda folder: _version_in_path(parts[folder]))
    live = _newest_first(live, lambda folder: _declared_version(entries[folder]))
    return live + [folder for folder in folders if marks[folder] > fewest]


def _newest_first(folders: list[str], version_of: Callable[[str], Version | None]) -> list[str]:
    """Order the folders that have a version among themselves. One with none keeps its place."""
    versions = {folder: version for folder in folders if (version := version_of(folder)) is not None}
    newest = iter(sorted(versions, key=versions.__getitem__, reverse=True))
    return [next(newest) if folder in versions else folder for folder in folders]


def _version_in_path(parts: list[str]) -> Version | None:
    for part in reversed(parts):
        if found := _VERSION_IN_NAME.search(part):
            return _version(re.sub(r"[-_](?=\d)", ".", found[1]))
    return None


def _declared_version(entry: ParsedFile) -> Version | None:
    metadata = entry.front_matter.get("metadata")
    if isinstance(metadata, Mapping) and "version" in metadata:
        return _version(metadata["version"])
    return _version(entry.front_matter.get("version"))


def _version(text: object) -> Version | None:
    try:
        return Version(text[:100]) if isinstance(text, str) else None
    except InvalidVersion:
        return None


def _without_copies(folders: list[str], entries: Mapping[str, ParsedFile], looks: Mapping[str, Look]) -> list[str]:
    alike = defaultdict(list)
    for folder in folders:
        alike[entries[folder].checksum, entries[folder].description].append(folder)
    copies: set[str] = set()
    for group in alike.values():
        if len(group) == 1:
            continue
        first: dict[str, str] = {}
        for folder in group:
            if first.setdefault(_files_digest(folder, looks[folder]), folder) != folder:
                copies.add(folder)
    return [folder for folder in folders if folder not in copies]


def _files_digest(folder: str, look: Look) -> str:
    try:
        return folder_digest(Path(folder)) if look.has_other_files else ""
    except OSError:
        return folder  # what cannot be compared is no copy
