"""Working out a lock file, and filling the cache from one."""

import asyncio
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pydantic import ValidationError

from langchain_agent_skills.errors import ConfigurationError, SkillError
from langchain_agent_skills.locking.file import FORMAT_VERSION, LockedSkill, LockedSource, LockFile
from langchain_agent_skills.locking.guard import Guard, portable, skill_digest, summary_digest
from langchain_agent_skills.packages import (
    Fetcher,
    FetchError,
    Program,
    as_wanted,
    granted_packages,
    known_program,
    resolve_npm,
    resolve_python,
    survey_skill,
)
from langchain_agent_skills.runners import DefaultRunner, backend_of
from langchain_agent_skills.sandbox import find_program
from langchain_agent_skills.skill import Grant, Pins, RunRequest, Skill
from langchain_agent_skills.sources import (
    Combined,
    DirectorySource,
    SkillSource,
    TreeSource,
    current_runtime,
    list_source,
    public_url,
    source_at,
)

Progress = Callable[[str], None]
_FILE_URL = "file:"


async def make_lock(
    path: Path, sources: Mapping[str, SkillSource], skills: Sequence[Skill], kept: LockFile | None, progress: Progress
) -> LockFile:
    """Return the lock of `skills` as they are now.

    Args:
        path: Where the file is to be, since it names local places from there.
        sources: The sources that listed the skills, by their locations as typed.
        skills: The skills, with their grants.
        kept: An earlier lock, whose versions stay wherever a skill's needs are the same.
        progress: Is told what is being resolved.
    """
    locked_sources = dict(_locked_source(location, source, path.parent) for location, source in sources.items())
    resolver = _Resolver(progress)
    locked = {}
    for skill in skills:
        fields = await resolver.pins_of(skill, kept.skills.get(skill.name) if kept else None)
        fields |= {"digest": await asyncio.to_thread(skill_digest, skill, path), "summary": summary_digest(skill)}
        try:
            locked[skill.name] = LockedSkill.model_validate(fields)
        except ValidationError as error:
            where = " ".join(map(str, error.errors()[0]["loc"][:2]))
            problem = f"{public_url(where)} does not come from an index, with a version and a hash"
            raise SkillError(f"{skill.name!r} cannot be locked: {problem}.") from None
    return LockFile.model_validate({"version": FORMAT_VERSION, "sources": locked_sources, "skills": locked})


def _locked_source(location: str, source: SkillSource, folder: Path) -> tuple[str, LockedSource]:
    if isinstance(source, DirectorySource):
        name = portable(str(source.path), folder)
        return name, LockedSource(location=name)
    if not isinstance(source, TreeSource) or source.served is None:
        raise ConfigurationError(f"{public_url(location)} cannot be locked. Folders, repositories and archives can.")
    address, mark, fragment = location.partition("#")
    if source.local_path:
        address = (_FILE_URL if address.startswith("file://") else "") + portable(str(source.local_path), folder)
    elif not address.startswith("ssh://") or urlsplit(address).password:  # ssh's user is no credential
        address = public_url(address)
    version, inner = source.served
    locked = LockedSource(location=address + mark + fragment, version=version, folder=inner)
    return portable(source.origin, folder), locked


def _source_of(locked: LockedSource, folder: Path) -> SkillSource:
    """Undo `_locked_source`."""
    address, mark, fragment = locked.location.partition("#")
    if locked.version is None:
        return DirectorySource(folder / locked.location)
    is_file_url = address.startswith(_FILE_URL)
    place = os.path.normpath(folder / address.removeprefix(_FILE_URL))
    if is_file_url or os.path.exists(place):
        address = f"file://{place}" if is_file_url else place
    return source_at(address + mark + fragment)


@dataclass
class _Resolver:
    """Resolves each skill apart from the others, and needs that several share only once."""

    progress: Progress
    runner: DefaultRunner = field(default_factory=DefaultRunner)
    known: dict[tuple[str, ...], Any] = field(default_factory=dict)

    async def pins_of(self, skill: Skill, kept: LockedSkill | None) -> dict[str, Any]:
        assert skill.path
        survey = await asyncio.to_thread(survey_skill, skill.path, skill.nested)
        if survey.problems:
            raise SkillError(f"{skill.name!r} cannot be locked. {min(survey.problems)}")
        wanted = as_wanted([*granted_packages(skill.grant), *survey.declared, *survey.undeclared])
        fields: dict[str, Any] = {"programs": {}}
        for registry, needs, resolve in (("python", wanted.python, resolve_python), ("npm", wanted.npm, resolve_npm)):
            fields[f"{registry}_needs"] = list(needs)
            if kept and getattr(kept, f"{registry}_needs") == list(needs):
                fields[registry] = getattr(kept, registry)
            elif needs:
                if (registry, *needs) not in self.known:
                    self.progress(f"Resolving {', '.join(need.split()[0] for need in needs)}")
                    backend = await asyncio.to_thread(backend_of, self.runner, skill.path)
                    self.known[registry, *needs] = await resolve(backend, needs)
                fields[registry] = self.known[registry, *needs]

        called = [known_program(name) for needs in survey.needs for name in needs.programs]
        for program in {*map(Program.named, skill.grant.programs), *filter(None, called)}:
            before = kept.programs.get(program.spec) if kept else None
            fields["programs"][program.spec] = before or await asyncio.to_thread(self._builds_of, program)
        return fields

    def _builds_of(self, program: Program) -> Any:
        if ("program", program.spec) not in self.known:
            self.progress(f"Resolving {program}")
            try:
                self.known["program", program.spec] = Fetcher(self.progress, lambda: False).resolve(program)
            except FetchError as error:
                raise SkillError(f"Could not resolve the program {program}: {error}") from error
        return self.known["program", program.spec]


async def sync_cache(guard: Guard, locations: Sequence[str], progress: Progress) -> list[str]:
    """Fetch all that a lock names. Return what is wrong with its skills, in which case nothing is installed.

    Args:
        guard: The lock.
        locations: The sources, where the lock's own locations will not do because they have no credentials.
        progress: Is told what is being installed.
    """
    sources = [source_at(location) for location in locations]
    sources = sources or [_source_of(locked, guard.path.parent) for locked in guard.lock.sources.values()]
    locked = guard.around(Combined(*sources))
    for source in sources:
        if isinstance(source, TreeSource):
            await asyncio.to_thread(source.refresh)
    listing = await guard.verified(await list_source(locked, current_runtime()))
    if lacking := sorted(guard.lock.skills.keys() - listing.by_name.keys()):
        return [f"{name!r} is missing, or differs from {guard.path.name}." for name in lacking]
    runner = DefaultRunner()
    for name, skill in guard.lock.skills.items():
        await _install(name, skill.pins(), runner, progress)
    return []


async def _install(name: str, pins: Pins, runner: DefaultRunner, progress: Progress) -> None:
    if pins.python_needs or pins.npm_needs:
        progress(f"Installing the packages of {name}")
        grant = Grant(packages=tuple(pins.python_needs), npm=tuple(pins.npm_needs))
        with tempfile.TemporaryDirectory() as empty:  # a run of nothing fills the very sets that real runs look for
            await runner(RunRequest(workspace=Path(empty), command="true", grant=grant, pins=pins))
    for spec, builds in pins.programs.items():
        try:
            program = Program.named(spec)
            if not program.commands or not all(map(find_program, program.commands)):
                await asyncio.to_thread(Fetcher(progress, lambda: False).prefix_of, program, builds)
        except (FetchError, ValueError) as error:
            raise SkillError(f"Could not fetch the program {spec}: {error}") from error
