"""From the path that a model wrote to a file that this caller may read or run."""

import asyncio
import os
import posixpath
import re
from dataclasses import dataclass
from pathlib import Path

from langchain_agent_skills._util import LONGEST_NAME
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.prompts import outside_the_skill
from langchain_agent_skills.runners import existing_spelling
from langchain_agent_skills.runs.reach import visible_skill_at
from langchain_agent_skills.skill import SKILL_DIR_PLACEHOLDER, Skill, installed_elsewhere, is_shared
from langchain_agent_skills.thread import Caller

_PLUGIN_ROOT = re.compile(r"\$\{?(?:CLAUDE_)?PLUGIN_ROOT\b\}?")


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
        raise SkillError(f"A file's name has at most {LONGEST_NAME:,} characters, and this has {len(written):,}.")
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
    raise SkillError(outside_the_skill(written, skill.name, target))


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
        owner = visible_skill_at(caller, folder)
        inner = target.relative_to(folder).as_posix()
        if owner and not _is_nested(owner, inner):
            return Location(owner, inner)
    for root in filter(None, (skill.shared_root, *skill.grant.read)):
        spelling = target.is_relative_to(root) and existing_spelling(root, str(target.relative_to(root)))
        if spelling and is_shared(root / spelling, root):
            name = Path(os.path.relpath(root / spelling, skill.path)).as_posix()
            return Location(skill, name, root / spelling, is_granted=root != skill.shared_root)
    return None
