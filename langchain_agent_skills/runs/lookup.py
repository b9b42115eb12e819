"""Which files of skills a caller may use: the one that a model names, and the folders that a run is shown."""

import asyncio
import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from langchain_agent_skills import prompts
from langchain_agent_skills._util import LONGEST_NAME, LRU
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.runners import existing_spelling
from langchain_agent_skills.skill import (
    SKILL_DIR_PLACEHOLDER,
    PendingRun,
    Skill,
    bundled_files,
    installed_elsewhere,
    is_environment,
    is_script,
    is_searched,
    is_shared,
)
from langchain_agent_skills.thread import Caller

_PLUGIN_ROOT = re.compile(r"\$\{?(?:CLAUDE_)?PLUGIN_ROOT\b\}?")
_WORD = re.compile(r"[\w-]+(?:\.[\w-]+)*")
_MOST_SIBLINGS = 32
_CHARACTERS_READ = 200_000
_words_by_version: LRU[frozenset[str]] = LRU(256)


@dataclass(frozen=True)
class Location:
    """Where a path leads."""

    skill: Skill
    name: str
    """Relative to the skill's folder."""
    shared: Path | None = None
    """The file or folder, if it is no skill's own but the skill may use it. Otherwise `name` may not exist."""
    is_granted: bool = False
    """Whether only a `read=` grant opens it."""


async def locate(caller: Caller, skill: Skill, written: str) -> Location:
    """Find the skill that holds a path, which may be a neighbour, or else the shared file that it names.

    Raises:
        SkillError: If the path leads anywhere else. A hidden file is answered like one that does not exist.
    """
    if len(written) > LONGEST_NAME:
        raise SkillError(prompts.tools.name_too_long(len(written), LONGEST_NAME))
    name = _relative_name(skill, written)
    stays_inside = not f"{name}/".startswith(("/", "../", "~/"))
    if stays_inside and not _is_nested(skill, name):
        may_lie_elsewhere = skill.shared_root is not None or installed_elsewhere(name)
        if not may_lie_elsewhere or _holds(await skill.list_files(), name):
            return Location(skill, name)
    found = await asyncio.to_thread(_elsewhere, caller, skill, name, stays_inside)
    if found:
        return found
    if stays_inside:  # no file of a hidden skill inside is listed, so this is answered like any wrong name
        return Location(skill, name)
    target = Path(os.path.normpath(skill.path / name)) if skill.path and not skill.is_foreign else None
    raise SkillError(prompts.report.outside_the_skill(written, skill.name, target))


def _relative_name(skill: Skill, written: str) -> str:
    name = SKILL_DIR_PLACEHOLDER.sub(".", written.strip())
    name = _PLUGIN_ROOT.sub(lambda _: str(skill.shared_root or "."), name)
    name = posixpath.normpath(name.replace("\\", "/").replace("\0", ""))
    if skill.path is not None and f"{name}/".startswith(f"{skill.path.as_posix()}/"):
        return posixpath.relpath(name, skill.path.as_posix())
    return name


def _holds(files: list[str], name: str) -> bool:
    return name == "." or any(f"{file}/".startswith(f"{name}/") for file in files)


def _is_nested(skill: Skill, name: str) -> bool:
    return any(f"{name}/".startswith(f"{folder}/") for folder in skill.nested)


def _elsewhere(caller: Caller, skill: Skill, name: str, stays_inside: bool) -> Location | None:
    if skill.path and not name.startswith("~/") and (not stays_inside or _is_nested(skill, name)):
        found = _at(caller, skill, Path(os.path.normpath(skill.path / name)))
        if found:
            return found
    by_name = installed_elsewhere(name)
    if name.startswith("../"):  # linked, fetched and code skills do not lie side by side on disk
        neighbour, _, inner = name.removeprefix("../").partition("/")
        by_name.append((neighbour, inner or "."))
    for other_name, inner in by_name:
        is_own = other_name in (skill.name, skill.path and skill.path.name)
        other = skill if is_own else _neighbour_named(caller, skill, other_name)
        if other and not inner.startswith(".."):
            return Location(other, inner)
    if not (stays_inside and skill.shared_root and skill.path):
        return None
    linked = Path(os.path.realpath(skill.path / name))
    if not linked.is_relative_to(skill.path):
        return _at(caller, skill, linked)
    return _at(caller, skill, skill.shared_root / name)  # a plugin's instructions often spell paths from its root


def _neighbour_named(caller: Caller, skill: Skill, name: str) -> Skill | None:
    known = caller.visible.get(name)
    if known and known.origin == skill.origin:
        return known
    neighbours = (other for other in caller.visible.values() if other.origin == skill.origin)
    return next((other for other in neighbours if other.path and other.path.name == name), None)


def _at(caller: Caller, skill: Skill, target: Path) -> Location | None:
    """Return the location of an absolute path: in the nearest skill above it, or in a folder that `skill` shares."""
    for folder in (target, *target.parents):
        owner = _visible_skill_at(caller, folder)
        inner = target.relative_to(folder).as_posix()
        if owner and not _is_nested(owner, inner):
            return Location(owner, inner)
    for root in filter(None, (skill.shared_root, *skill.grant.read)):
        spelling = target.is_relative_to(root) and existing_spelling(root, str(target.relative_to(root)))
        if spelling and is_shared(root / spelling, root):
            name = Path(os.path.relpath(root / spelling, skill.path)).as_posix()
            return Location(skill, name, root / spelling, is_granted=root != skill.shared_root)
    return None


@dataclass(frozen=True)
class SharedFolders:
    """The folders for a request's `shared` and `hidden`."""

    shared: tuple[Path, ...]
    hidden: tuple[Path, ...]


def _visible_skill_at(caller: Caller, folder: Path) -> Skill | None:
    """Return the skill in `folder`, if this caller may see it."""
    skill = caller.listing.at(folder)
    return skill if skill and skill.name in caller.visible else None


def shared_folders(caller: Caller, skill: Skill, pending: PendingRun) -> SharedFolders:
    """Work out what a run of `skill` shares. It blocks."""
    if skill.path is None:
        return SharedFolders((), ())
    siblings = _named_siblings(caller, skill, pending)
    # The folder around a skill is often granted for the files that its skills share, and not for hidden skills.
    around = [folder for folder in skill.grant.read if skill.path.is_relative_to(folder.resolve())]
    shared = [skill.shared_root] if skill.shared_root else []
    shared += siblings
    shared += [folder.resolve() for folder in around]

    skill_folders = {*skill.neighbours, *(skill.path / name for name in skill.nested)}
    for folder in (skill.path, *siblings, *around):
        owner = skill if folder == skill.path else caller.listing.at(folder)
        if owner is None or owner.nested:
            skill_folders.update(_skill_folders_in(folder.resolve()))
    hidden = {folder for folder in skill_folders - {skill.path} if not _visible_skill_at(caller, folder)}
    # A visible skill that lies inside a hidden one must be shown again.
    shared += [folder for folder in skill_folders - hidden if not hidden.isdisjoint(folder.parents)]
    shown = [folder for folder in dict.fromkeys(shared) if folder not in hidden]
    return SharedFolders(tuple(shown), tuple(sorted(hidden)))


def _named_siblings(caller: Caller, skill: Skill, pending: PendingRun) -> list[Path]:
    """Return the visible siblings that the skill or the call names, since a run cannot be given thousands."""
    by_folder_name = {
        other.path.name: other.path for other in caller.listing.siblings_of(skill) if other.path is not None
    }
    if not by_folder_name or skill.path is None or skill.shared_root:
        return []
    found: list[Path] = []
    typed = " ".join([pending.command or "", *pending.args])
    unread = [_words_in(skill.path) | set(_WORD.findall(typed))]
    while unread and len(found) < _MOST_SIBLINGS:
        for name in sorted(unread.pop(0) & by_folder_name.keys()):
            folder = by_folder_name.pop(name)
            if len(found) < _MOST_SIBLINGS and _visible_skill_at(caller, folder):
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
            folder = pending.pop()
            entries = list(os.scandir(folder))
            names = [entry.name for entry in entries]
            if "skill.md" in map(str.lower, names):
                yield Path(folder)
            if not is_environment(names):
                pending += [e.path for e in entries if e.is_dir(follow_symlinks=False) and is_searched(e.name)]
