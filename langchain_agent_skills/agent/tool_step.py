"""What surrounds every tool call of an agent with skills, whoever's tool it is.

A call to a skill's own tool is given that tool, a call written before its skill was read is refused, and what an
answer asks the thread to keep is saved.
"""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from langchain.agents.middleware.types import ToolCallRequest
from langchain_core.messages import ToolCall, ToolMessage
from langgraph.types import Command

from langchain_agent_skills import prompts
from langchain_agent_skills._util import run_sync
from langchain_agent_skills.conversation import DISPATCHER
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.sources import current_runtime
from langchain_agent_skills.thread import (
    KEY,
    RECEIPT,
    VERSION,
    Caller,
    LoadedSkillsState,
    ToolkitConfig,
    admit,
    find_caller,
    loads_in,
    merge,
    on_behalf_of,
    remember_in,
    running_call,
)
from langchain_agent_skills.tools import READ, RUN_SCRIPT, loaded_earlier_in_batch, loads_before

ToolResult = ToolMessage | Command[Any]
_NO_SKILLS = (
    "deepagents' general-purpose sub-agent ran without skills, because it does not inherit middleware. Give "
    'create_deep_agent subagents=[{**GENERAL_PURPOSE_SUBAGENT, "middleware": [toolkit.middleware()]}], with '
    "GENERAL_PURPOSE_SUBAGENT from deepagents.middleware.subagents."
)


class ToolStep:
    """Wraps the tool calls of any way in. Its methods fit `ToolNode`'s `wrap_tool_call` and `awrap_tool_call`.

    Args:
        config: The toolkit's settings.
    """

    def __init__(self, config: ToolkitConfig) -> None:
        self._config = config
        self._has_warned = False

    def invoke(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolResult]) -> ToolResult:
        """Run a call, or the tool that a skill has unlocked, and save what its answer asks the thread to keep."""
        routed: ToolCallRequest | ToolMessage = request
        if _needs_routing(request):
            routed = run_sync(_route(self._config, request))
        elif self._config.tenant is not None:
            run_sync(admit(self._config, current_runtime(), request.state))
        if isinstance(routed, ToolMessage):
            return routed
        with on_behalf_of(self._config, request.runtime) as facts:
            result = handler(routed)
            self._warn_of_subagent_without_skills(request.tool_call, result)
        return _remember(result, facts)

    async def ainvoke(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolResult]]
    ) -> ToolResult:
        """Like `invoke`, for async code."""
        routed: ToolCallRequest | ToolMessage = request
        if _needs_routing(request):
            routed = await _route(self._config, request)
        elif self._config.tenant is not None:
            await admit(self._config, current_runtime(), request.state)
        if isinstance(routed, ToolMessage):
            return routed
        with on_behalf_of(self._config, request.runtime) as facts:
            result = await handler(routed)
            self._warn_of_subagent_without_skills(request.tool_call, result)
        return _remember(result, facts)

    def _warn_of_subagent_without_skills(self, call: ToolCall, result: ToolResult) -> None:
        """Say once that deepagents' built-in sub-agent ran without skills. Nothing public shows that before it runs."""
        if self._has_warned or call["name"] != "task" or call["args"].get("subagent_type") != "general-purpose":
            return
        running = running_call()
        has_run = isinstance(result, Command)  # a refusal is a plain message
        if has_run and running and not running.has_agent_with_skills:
            self._has_warned = True
            logging.getLogger("langchain_agent_skills").warning(_NO_SKILLS)


def _needs_routing(request: ToolCallRequest) -> bool:
    """Tell, without listing the caller's skills, whether `_route` could have anything to do."""
    if request.tool is None:
        return True
    call = request.tool_call
    return call["name"] in (READ.name, RUN_SCRIPT.name) and bool(loads_before(request.state, call["id"]))


async def _route(config: ToolkitConfig, request: ToolCallRequest) -> ToolCallRequest | ToolMessage:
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
        if name in caller.tools_of(skill):
            return _error(call, prompts.news.locked_tool(name, skill.name))
    return request  # another middleware may know it


async def _guessed_skill(caller: Caller, call: ToolCall) -> str | None:
    """Return the skill's name if this call was written in the reply that first loads it."""
    try:
        skill = caller.skill(str(call["args"].get("skill_name")))
        if skill.name in caller.active or skill.name not in loaded_earlier_in_batch(caller, call["id"]):
            return None
        # Reading a file that is there can do no harm, and saves a call.
        if call["name"] == READ.name:
            readable = [*skill.resources, *await skill.list_files()]
            if call["args"].get("resource_name") in readable:
                return None
    except (SkillError, OSError):  # the tool gives the error
        return None
    return skill.name


def _error(call: ToolCall, text: str) -> ToolMessage:
    return ToolMessage(text, name=call["name"], tool_call_id=call["id"], status="error")


def _remember(result: ToolResult, facts: dict[str, Any]) -> ToolResult:
    """Save loads and facts in the state at once, because a summariser may remove the answer before the next model call.

    `facts` come from what ran on the call's behalf, such as a sub-agent or another library's file tool.
    """
    learnt = LoadedSkillsState(version=VERSION, skills=loads_in(result))
    facts = facts | remember_in(result)
    if facts:
        learnt["remember"] = facts
    elif not learnt["skills"]:
        return result
    if isinstance(result, ToolMessage):
        return Command(update={"messages": [_with_facts(result, facts)], KEY: learnt})
    if not isinstance(result, Command) or not isinstance(result.update, dict) or result.graph:
        return result
    update = result.update | {KEY: merge(result.update.get(KEY, {}), learnt)}
    if isinstance(update.get("messages"), list):
        update["messages"] = [_with_facts(message, facts) for message in update["messages"]]
    return replace(result, update=update)


def _with_facts(message: Any, facts: dict[str, Any]) -> Any:
    """Keep the facts on the answer too, for a parent graph that keeps only messages."""
    if not isinstance(message, ToolMessage) or facts == remember_in(message):
        return message
    metadata = message.response_metadata | {RECEIPT: {"version": VERSION, "remember": facts}}
    return message.model_copy(update={"response_metadata": metadata})
