"""The tool calls that cannot simply run: those to skills' own tools, and guesses made before a skill was read."""

from langchain.agents.middleware.types import ToolCallRequest
from langchain_core.messages import ToolCall, ToolMessage

from langchain_agent_skills import prompts
from langchain_agent_skills.conversation import DISPATCHER
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.sources import current_runtime
from langchain_agent_skills.thread import Caller, ToolkitConfig, find_caller
from langchain_agent_skills.tools import READ, RUN_SCRIPT, loaded_earlier_in_batch, loads_before


def needs_routing(request: ToolCallRequest) -> bool:
    """Tell, without listing the caller's skills, whether `route` could have anything to do."""
    if request.tool is None:
        return True
    call = request.tool_call
    return call["name"] in (READ.name, RUN_SCRIPT.name) and bool(loads_before(request.state, call["id"]))


async def route(config: ToolkitConfig, request: ToolCallRequest) -> ToolCallRequest | ToolMessage:
    """Return the request to run, or the answer to give instead."""
    caller = await find_caller(config, current_runtime(), request.state)
    call, name = request.tool_call, request.tool_call["name"]
    if request.tool is not None:
        skill_name = await _guessed_skill(caller, call)
        return _error(call, prompts.news.guessed_too_early(skill_name)) if skill_name else request
    if name == DISPATCHER:  # a well-formed one is stored under the real tool's name
        return _error(call, prompts.news.BROKEN_CALL)
    # Skills' tools are never registered with the agent, so only this can run them.
    if tool := caller.unlocked_tools().get(name):
        return request.override(tool=tool)
    for skill in caller.visible.values():
        if name in config.tools_of(skill):
            return _error(call, prompts.news.locked_tool(name, skill.name))
    return request  # another middleware may know it


async def _guessed_skill(caller: Caller, call: ToolCall) -> str | None:
    """Return the skill's name if this call was written in the reply that first loads it."""
    try:
        skill = caller.skill(str(call["args"].get("skill_name")))
        if skill.name in caller.active or skill.name not in loaded_earlier_in_batch(caller, call["id"]):
            return None
        # Reading a file that is there can do no harm, and saves a call.
        if call["name"] == READ.name and call["args"].get("resource_name") in [
            *skill.resources,
            *await skill.list_files(),
        ]:
            return None
    except (SkillError, OSError):  # the tool gives the error
        return None
    return skill.name


def _error(call: ToolCall, text: str) -> ToolMessage:
    return ToolMessage(text, name=call["name"], tool_call_id=call["id"], status="error")
