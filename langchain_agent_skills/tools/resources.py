"""The tool `read_skill_resource`."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

from langchain_agent_skills import prompts
from langchain_agent_skills._util import Content, find_file, folder_listing, read_bounded
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.runs import Location, is_saved_output, locate, read_saved_output, run_function
from langchain_agent_skills.skill import Skill, SkillFunction, is_shared
from langchain_agent_skills.thread import Caller, audit, files_of
from langchain_agent_skills.tools.references import reference_digests
from langchain_agent_skills.tools.spec import Offset, Parameters, Reply, ToolSpec
from langchain_agent_skills.workspace import SAVED_FROM_SKILLS, saved_folder


class ReadParameters(Parameters):
    """The parameters of `read_skill_resource`."""

    skill_name: str
    resource_name: str
    offset: Offset = 0


async def _read(caller: Caller, parameters: ReadParameters) -> Reply:
    skill = await caller.confirmed_skill(parameters.skill_name)
    name = parameters.resource_name
    content: Content
    if is_saved_output(name):  # a toolkit without the workspace tools has no other way to page it
        saved = await read_saved_output(caller, name)
        content = await asyncio.to_thread(prompts.pages.present, saved, name, parameters.offset)
        return content, {"skill": skill.name, "resource": name}

    if name.startswith(f"~/{SAVED_FROM_SKILLS}/") and (written := await _saved_by_a_run(caller, name)) is not None:
        content = await asyncio.to_thread(prompts.pages.present, written, name, parameters.offset)
        return content, {"skill": skill.name, "resource": name}

    location = Location(skill, name) if name in skill.resources else await locate(caller, skill, name)
    if location.skill is not skill:
        await caller.confirmed_skill(location.skill.name)
    if location.shared:
        name = location.name
        content = await asyncio.to_thread(_read_shared, location.shared, name, parameters.offset)
    else:
        name, content = await _read_own(caller, location.skill, location.name, parameters.offset)
    await audit(caller, "read", location.skill, "succeeded", resource=name)
    artifact = {"skill": location.skill.name, "resource": name}
    is_own_resource = not location.shared and name.lower() != "skill.md"
    if is_own_resource and (digest := (await reference_digests(location.skill, [name])).get(name)):
        artifact["resource_digest"] = digest
    return content, artifact


async def _read_own(caller: Caller, skill: Skill, name: str, offset: int) -> tuple[str, Content]:
    """Return the resource's full name, and a page of it."""
    names = list(dict.fromkeys([*skill.resources, *await skill.list_files()]))
    listing = folder_listing(names, name)
    if name not in names and listing:
        return name, prompts.pages.page(listing, offset)
    if name.lower() == "skill.md":
        arguments = next((load.get("arguments") for load in caller.loads if load["name"] == skill.name), None)
        text = await prompts.instructions.filled_instructions(skill, arguments, thread_id=caller.thread_id)
        return name, prompts.pages.page(text, offset)
    saved = None if name in names else await _saved_by_a_run(caller, f"~/{saved_folder(skill.name)}/{name}")
    if saved is not None:
        return name, await asyncio.to_thread(prompts.pages.present, saved, name, offset)
    name = find_file(name, names, prompts.tools.resource_of(skill.name))
    return name, await asyncio.to_thread(prompts.pages.present, await _resource(caller, skill, name), name, offset)


async def _saved_by_a_run(caller: Caller, name: str) -> bytes | None:
    """Return a file that a run of this conversation wrote in a skill's folder, or None."""
    files = await files_of(caller)
    if ".." in name.split("/") or not await asyncio.to_thread(files.workspace.exists):
        return None
    await files.open()
    with suppress(OSError, SkillError):
        return await asyncio.to_thread(files.as_the_model_reads().read, name)
    return None


async def _resource(caller: Caller, skill: Skill, name: str) -> str | bytes:
    resource = skill.resources.get(name)
    if isinstance(resource, SkillFunction):
        return await run_function(caller, resource, {})
    if resource is not None:
        return resource
    await skill.fetch(name)
    return await asyncio.to_thread(_read_file, Path(skill.path or "", name), name)


def _read_shared(path: Path, name: str, offset: int) -> Content:
    if not path.is_dir():
        return prompts.pages.present(_read_file(path, name), name, offset)
    entries = [path / entry for entry in sorted(os.listdir(path)) if is_shared(path / entry, path)]
    lines = [f"{name}/{entry.name}{'/' if entry.is_dir() else ''}" for entry in entries]
    return prompts.pages.page("\n".join(lines), offset) or prompts.tools.EMPTY_FOLDER


def _read_file(path: Path, name: str) -> bytes:
    with path.open("rb") as file:
        return read_bounded(file, name)


READ = ToolSpec("read_skill_resource", prompts.tools.READ, ReadParameters, _read)
