"""The tools that never pause and never run a process: load, read and search."""

import asyncio
from pathlib import Path

from pydantic import Field

from langchain_agent_skills._util.content import Content, folder_listing, page, present, read_bounded
from langchain_agent_skills._util.names import find_file
from langchain_agent_skills.prompts.catalog import entries
from langchain_agent_skills.prompts.instructions import filled_instructions, render_skill
from langchain_agent_skills.skill.functions import SkillFunction
from langchain_agent_skills.skill.model import Skill
from langchain_agent_skills.tools.context import CallContext
from langchain_agent_skills.tools.functions import run_function
from langchain_agent_skills.tools.lookup import owner_of
from langchain_agent_skills.tools.spec import Offset, Parameters, Reply, ToolSpec
from langchain_agent_skills.tools.state import latest_calls, memory_of, messages_of

_SEARCH_PAGE = 8


class LoadParameters(Parameters):
    skill_name: str


class ReadParameters(Parameters):
    skill_name: str
    resource_name: str
    offset: Offset = 0


class SearchParameters(Parameters):
    query: str = Field(description="The task, in a few specific words")


async def _load(caller: CallContext, parameters: LoadParameters) -> Reply:
    skill = caller.skill(parameters.skill_name)
    earlier = await render_skill(skill)
    text = await render_skill(skill, fresh=True)
    if text == earlier and _model_has(caller, skill, text):
        return f"{skill.name!r} is already loaded. Follow its instructions above.", {"skill": skill.name}
    return text, {"skill": skill.name, "loaded": True}


def _model_has(caller: CallContext, skill: Skill, text: str) -> bool:
    messages = messages_of(caller.state)
    calls, _ = latest_calls(messages)
    twins = [call["id"] for call in calls if (call["name"], call["args"]) == (LOAD.name, {"skill_name": skill.name})]
    if caller.tool_runtime.tool_call_id in twins[1:] or skill in caller.preloaded:
        return True
    # Our model node knows what compaction left. Without it, the messages are all there is to go by.
    in_context = memory_of(caller.state).get("in_context")
    return any(text in message.text for message in messages) if in_context is None else skill.name in in_context


async def _read(caller: CallContext, parameters: ReadParameters) -> Reply:
    skill, name = caller.skill(parameters.skill_name), parameters.resource_name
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


async def _search(caller: CallContext, parameters: SearchParameters) -> Reply:
    skills = await caller.config.catalog.search.find(caller.listing, parameters.query, _SEARCH_PAGE)
    # A name may consist of words too common to index, and no skill may be out of reach.
    if named := caller.listing.for_model.get(parameters.query.strip()):
        skills = list(dict.fromkeys([named, *skills]))[:_SEARCH_PAGE]
    text = entries(skills, width=1200) or "No skill matches. Try other words, or English, or go on without a skill."
    return text, {"skills": [skill.name for skill in skills]}


LOAD = ToolSpec("load_skill", "Get a skill's instructions and its list of files.", LoadParameters, _load)
READ = ToolSpec("read_skill_resource", "Read a skill's resource or script source.", ReadParameters, _read)
SEARCH = ToolSpec("search_skills", "Find the skills that fit a task, best first.", SearchParameters, _search)
