"""The skill content that one run can see beyond its own folder, and what stays hidden in it."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from langchain_agent_skills._util import LRU
from langchain_agent_skills.skill import PendingRun, Skill, bundled_files, is_environment, is_script, is_searched
from langchain_agent_skills.thread import Caller

_WORD = re.compile(r"[\w-]+(?:\.[\w-]+)*")
_MOST_SIBLINGS = 32
_CHARACTERS_READ = 200_000
_words_by_version: LRU[frozenset[str]] = LRU(256)


@dataclass(frozen=True)
class Reach:
    """The folders for a request's `shared` and `hidden`."""

    shared: tuple[Path, ...]
    hidden: tuple[Path, ...]


def visible_skill_at(caller: Caller, folder: Path) -> Skill | None:
    """Return the skill in `folder`, if this caller may see it."""
    skill = caller.listing.at(folder)
    return skill if skill and skill.name in caller.visible else None


def reach_of(caller: Caller, skill: Skill, pending: PendingRun) -> Reach:
    """Work out what a run of `skill` shares. It blocks."""
    if skill.path is None:
        return Reach((), ())
    siblings = _named_siblings(caller, skill, pending)
    # The folder around a skill is often granted for the files that its skills share, and not for hidden skills.
    around = [folder for folder in skill.grant.read if skill.path.is_relative_to(folder.resolve())]
    shared = [*filter(None, [skill.shared_root]), *siblings, *(folder.resolve() for folder in around)]

    skill_folders = {*skill.neighbours, *(skill.path / name for name in skill.nested)}
    for folder in (skill.path, *siblings, *around):
        owner = skill if folder == skill.path else caller.listing.at(folder)
        if owner is None or owner.nested:
            skill_folders.update(_skill_folders_in(folder.resolve()))
    hidden = {folder for folder in skill_folders - {skill.path} if not visible_skill_at(caller, folder)}
    shared += [folder for folder in skill_folders - hidden if not hidden.isdisjoint(folder.parents)]
    return Reach(tuple(dict.fromkeys(folder for folder in shared if folder not in hidden)), tuple(sorted(hidden)))


def _named_siblings(caller: Caller, skill: Skill, pending: PendingRun) -> list[Path]:
    """Return the visible siblings that the skill or the call names, since a run cannot be given thousands."""
    by_folder_name = {
        other.path.name: other.path for other in caller.listing.siblings_of(skill) if other.path is not None
    }
    if not by_folder_name or skill.path is None or skill.shared_root:
        return []
    found: list[Path] = []
    unread = [_words_in(skill.path) | set(_WORD.findall(" ".join([pending.command or "", *pending.args])))]
    while unread and len(found) < _MOST_SIBLINGS:
        for name in sorted(unread.pop(0) & by_folder_name.keys()):
            folder = by_folder_name.pop(name)
            if len(found) < _MOST_SIBLINGS and visible_skill_at(caller, folder):
                found.append(folder)
                unread.append(_words_in(folder, scripts_only=True))
    return found


def _words_in(folder: Path, *, scripts_only: bool = False) -> frozenset[str]:
    words: set[str] = set()
    for name in bundled_files(folder):
        if is_script(name) or (name.lower() == "skill.md" and not scripts_only):
            with suppress(OSError):
                words |= _words_of(folder / name)
    return frozenset(words)


def _words_of(file: Path) -> frozenset[str]:
    def read() -> frozenset[str]:
        with file.open(encoding="utf-8", errors="replace") as stream:
            words = _WORD.findall(stream.read(_CHARACTERS_READ))
        return frozenset([*words, *(word.partition(".")[0] for word in words)])

    status = file.stat()
    return _words_by_version.get_or_make((file, status.st_size, status.st_ctime_ns), read)


def _skill_folders_in(root: Path) -> Iterator[Path]:
    pending = [str(root)]
    while pending:
        with suppress(OSError):
            entries = list(os.scandir(folder := pending.pop()))
            names = [entry.name for entry in entries]
            if "skill.md" in map(str.lower, names):
                yield Path(folder)
            if not is_environment(names):
                pending += [e.path for e in entries if e.is_dir(follow_symlinks=False) and is_searched(e.name)]
