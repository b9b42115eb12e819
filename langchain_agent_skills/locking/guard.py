"""Holding a toolkit to a lock file.

A listing is checked by names and summaries alone. A skill's files are hashed when it is loaded, read or run.
"""

import asyncio
import hashlib
import json
import logging
import os
import weakref
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from langchain_agent_skills import prompts
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.locking.file import read_lock
from langchain_agent_skills.skill import Diagnostic, Listing, Skill, bundled_files, file_digest
from langchain_agent_skills.sources import SkillSource, TreeSource, mapped, origins_in

logger = logging.getLogger("langchain_agent_skills")
_FIX = "Undo the change, or review it and run `langchain-agent-skills lock`."
_Confirm = Callable[[Skill], Awaitable[Skill | None]]


class Guard:
    """One lock file, as it was when the toolkit was made.

    Raises:
        ConfigurationError: If the file is missing, malformed, or of a newer format.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(os.path.abspath(os.path.expanduser(path)))
        self.lock = read_lock(self.path)
        # One copy of a skill serves every listing, so that it is indexed once.
        self._copies: weakref.WeakKeyDictionary[Skill, Skill] = weakref.WeakKeyDictionary()

    def around(self, source: SkillSource) -> SkillSource:
        """Hold the repositories and archives in `source` at their versions, and return its locked skills."""
        for origin in origins_in(source):
            if isinstance(origin, TreeSource):
                locked = self.lock.sources.get(portable(origin.origin, self.path.parent))
                if locked and locked.version:
                    origin.hold(locked.version, locked.folder)
        return mapped(source, self._admit)

    async def verified(self, listing: Listing) -> Listing:
        """Hash every skill of a listing from `around`. Return those that match, with a diagnostic for each other."""
        same = await asyncio.to_thread(lambda: {skill for skill in listing if self._matches(skill)})
        refused = [self._differs(skill) for skill in listing if skill not in same]
        return Listing([skill for skill in listing if skill in same], [*listing.diagnostics, *refused])

    def _admit(self, listing: Listing) -> Listing:
        skills, refused = [], []
        for skill in listing:
            if skill in self._copies:
                skills.append(self._copies[skill])
            elif skill.name not in self.lock.skills or skill.path is None or skill.is_foreign:
                message = f"{skill.name!r} is not in {self.path.name}, so it is refused."
                fix = "Review it, and run `langchain-agent-skills lock`."
                refused.append(Diagnostic("error", message, fix, skill.path))
            elif summary_digest(skill) != self.lock.skills[skill.name].summary:
                refused.append(self._differs(skill))
            else:
                confirm = partial(self._confirm, skill.name, skill.confirm)
                self._copies[skill] = skill.with_changes(confirm=confirm, pins=self.lock.skills[skill.name].pins())
                skills.append(self._copies[skill])
        for diagnostic in refused:
            logger.warning("%s", diagnostic)
        return Listing(skills, [*listing.diagnostics, *refused])

    async def _confirm(self, name: str, ask_source: _Confirm | None, listed: Skill) -> Skill | None:
        skill = await ask_source(listed) if ask_source else listed
        if skill is None:
            return None
        if not await asyncio.to_thread(self._matches, skill, name):
            logger.warning("%s", self._differs(skill))
            raise SkillError(prompts.sandbox.differs_from_the_lock(skill.name, self.path.name))
        return skill if skill is listed else skill.with_changes(confirm=listed.confirm, pins=listed.pins)

    def _matches(self, skill: Skill, name: str | None = None) -> bool:
        try:
            return skill_digest(skill, self.path) == self.lock.skills[name or skill.name].digest
        except OSError:  # a file went, or cannot be read
            return False

    def _differs(self, skill: Skill) -> Diagnostic:
        return Diagnostic("error", f"{skill.name!r} differs from {self.path.name}, so it is refused.", _FIX, skill.path)


def portable(place: str, folder: Path) -> str:
    """Return a URL as it is, and a place on this machine as seen from the lock file's `folder`."""
    path = place.removeprefix("file://")
    return Path(os.path.relpath(path, folder)).as_posix() if os.path.isabs(path) else place


def summary_digest(skill: Skill) -> str:
    """Return the digest of what a catalog says of the skill."""
    return _digest(skill.summary)


def skill_digest(skill: Skill, lock_path: Path) -> str:
    """Hash the skill's files, and those that its plugin on this machine shares. This blocks."""
    lock_path = lock_path.resolve()
    own = _files(skill.path, [], lock_path) if skill.path else {}
    shared = {}
    root = skill.shared_root
    if root and skill.origin is None:  # a commit or an archive's digest stands for the rest of what was fetched
        skills = [folder.relative_to(root).as_posix() for folder in skill.neighbours if folder.is_relative_to(root)]
        shared = _files(root, skills, lock_path)
    # The instructions are those in memory, which a model gets even if the file has been put back since.
    return _digest([own, shared, skill.instructions])


def _files(folder: Path, without: list[str], lock_path: Path) -> dict[str, str]:
    folder = folder.resolve()
    names = bundled_files(folder, without, also=["node_modules"])
    return {name: file_digest(folder / name).hex() for name in names if folder / name != lock_path}


def _digest(value: object) -> str:
    return "sha256:" + hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
