"""The tool `read_skill_resource`."""

import asyncio
from pathlib import Path

from langchain_agent_skills._util.content import Content, folder_listing, page, present, read_bounded
from langchain_agent_skills._util.names import find_file
from langchain_agent_skills.prompts.instructions import filled_instructions
from langchain_agent_skills.skill.functions import SkillFunction
from langchain_agent_skills.skill.model import Skill
from langchain_agent_skills.tools.context import CallContext
from langchain_agent_skills.tools.events import announce
from langchain_agent_skills.tools.functions import run_function
from langchain_agent_skills.tools.lookup import owner_of
from langchain_agent_skills.tools.spec import Offset, Parameters, Reply, ToolSpec


class ReadParameters(Parameters):
    skill_name: str
    resource_name: str
    offset: Offset = 0


async def _read(caller: CallContext, parameters: ReadParameters) -> Reply:
    skill, name = await caller.confirmed_skill(parameters.skill_name), parameters.resource_name
    if name not in skill.resources:
        skill, name = await owner_of(caller, skill, name)
    files = await skill.list_files()
    names = list(dict.fromkeys([*skill.resources, *files]))
    content: Content
    if name not in names and (listing := folder_listing(names, name)):
        content = page(listing, parameters.offset)
    elif name.lower() == "skill.md":
        arguments = next((load.get("arguments") for load in caller.loads if load["name"] == skill.name), None)
        content = page(await filled_instructions(skill, arguments), parameters.offset)
    else:
        name = find_file(name, names, f"resource of {skill.name!r}")
        content = await asyncio.to_thread(present, await _resource(caller, skill, name), name, parameters.offset)
    await announce(caller, "read", skill, "succeeded", resource=name)
    return content, {"skill": skill.name, "resource": name}


async def _resource(caller: CallContext, skill: Skill, name: str) -> str | bytes:
    resource = skill.resources.get(name)
    if isinstance(resource, SkillFunction):
        return await run_function(caller, resource, {})
    if resource is not None:
        return resource
    await skill.fetch(name)

    def read() -> bytes:
        with Path(skill.path or "", name).open("rb") as file:
            return read_bounded(file, name)

    return await asyncio.to_thread(read)


READ = ToolSpec("read_skill_resource", "Read a skill's resource or script source.", ReadParameters, _read)
