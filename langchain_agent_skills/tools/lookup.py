"""From the path that a model wrote to a file of a skill that this caller may see."""

import asyncio
import os
import posixpath
from collections.abc import Collection
from pathlib import Path

from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.skill.model import Skill
from langchain_agent_skills.skill.placeholders import SKILL_DIR_PLACEHOLDER
from langchain_agent_skills.tools.context import CallContext


async def owner_of(caller: CallContext, skill: Skill, written: str) -> tuple[Skill, str]:
    """Return the skill that holds the path, and the path within it. It may be a neighbour or a skill inside."""
    name = SKILL_DIR_PLACEHOLDER.sub(".", written.strip()).replace("\\", "/")
    name = posixpath.normpath(name.replace("\0", ""))
    if skill.path is not None and name.startswith(f"{skill.path.as_posix()}/"):
        name = posixpath.relpath(name, skill.path.as_posix())
    if not name.startswith(("/", "../")) and name != ".." and not _is_nested(skill, name):
        return skill, name
    found = await asyncio.to_thread(_find_owner, skill, name, caller.visible.values())
    if found is None and _is_nested(skill, name):
        return skill, name  # no file of a skill inside is listed, so this is answered like any wrong name
    if found is None:
        raise SkillError(f"{written!r} is outside the skill {skill.name!r}. Use a path relative to its folder.")
    return found


def _is_nested(skill: Skill, name: str) -> bool:
    return any(f"{name}/".startswith(f"{folder}/") for folder in skill.nested)


def _find_owner(skill: Skill, name: str, visible: Collection[Skill]) -> tuple[Skill, str] | None:
    by_folder = {other.path: other for other in visible if other.path}
    target = Path(os.path.normpath((skill.path or Path("/")) / name))
    for folder in (target, *target.parents):
        if (owner := by_folder.get(folder)) is not None:
            inner = target.relative_to(folder).as_posix()
            if not _is_nested(owner, inner):
                return owner, inner
            break
    # Linked, fetched and code skills do not lie side by side on disk, so `../other/` goes by name.
    if name.startswith("../"):
        neighbour, _, inner = name[3:].partition("/")
        for other in visible:
            if other.origin == skill.origin and neighbour in (other.name, other.path and other.path.name):
                return other, inner or "."
    return None
