"""Handing work to an agent with a fresh context: `delegate_task`, `context: fork` and `SkillToolkit.subagent`.

A sub-agent always runs inside a tool call, as a subgraph. So it has its caller's thread, context and checkpointer, a
pause in it pauses the caller, and a resume goes on from its own last step.
"""

import asyncio
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from langchain.agents import create_agent
from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolCall
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp
from pydantic import Field

from langchain_agent_skills import prompts
from langchain_agent_skills._util import has_sync_caller
from langchain_agent_skills.agent.middleware import middleware_for
from langchain_agent_skills.conversation import commands_in, current_turn
from langchain_agent_skills.errors import ConfigurationError, SkillError
from langchain_agent_skills.skill import Skill
from langchain_agent_skills.thread import (
    ANONYMOUS_ID,
    Assignment,
    Caller,
    ToolkitConfig,
    shared_files,
    subgraph_config,
    take_turn,
)
from langchain_agent_skills.tools import DELEGATE, LOAD, Parameters, Reply, ToolSpec

MAX_SUBAGENTS = 16
"""How many one agent may start for one request."""
logger = logging.getLogger("langchain_agent_skills")


class Team:
    """The sub-agents of a toolkit with `subagents=`. Each has the skills of the agent that starts it."""

    def __init__(self, model: str | BaseChatModel) -> None:
        self._agent = _Subagent(_chat_model(model), "subagent")

    async def delegate(self, caller: Caller, task: str, skill_name: str | None) -> Reply:
        """Answer `delegate_task`."""
        skill = await _skill_named(caller, skill_name) if skill_name else None
        if skill is None and not task.strip():
            raise SkillError(prompts.delegation.NO_TASK)
        if not caller.config.assignment.may_delegate:
            raise SkillError(prompts.delegation.TOO_DEEP)
        if _started_before(caller) >= MAX_SUBAGENTS:
            raise SkillError(prompts.delegation.too_many(MAX_SUBAGENTS))
        config = caller.config
        if skill and (skill.forks or not task.strip()):
            task = f"/{skill.name}\n{task}"  # as a command, the task fills the skill's `$ARGUMENTS`
        elif skill and skill.name not in config.preload:
            config = replace(config, preload=(*config.preload, skill.name))
        return await self._agent.run(caller, config, skill, task)

    async def fork(self, caller: Caller, skill: Skill) -> Reply:
        """Answer `load_skill` for a skill that forks. That tool takes no task, so the latest request is the task."""
        request, _ = current_turn(caller)
        text, artifact = await self.delegate(caller, str(request.text) if request else "", skill.name)
        if artifact.get("failed"):
            return text, artifact
        return prompts.delegation.forked(skill.name, str(text)), artifact


class TaskParameters(Parameters):
    """The parameters of a specialist's tool."""

    task: str = Field(description=prompts.delegation.TASK)


def subagent_tool(
    config: ToolkitConfig,
    skill_name: str,
    model: str | BaseChatModel,
    tools: Sequence[BaseTool],
    name: str | None,
    description: str,
) -> BaseTool:
    """Return the tool that `SkillToolkit.subagent` describes."""
    name = name or re.sub(r"[^A-Za-z0-9_]+", "_", f"ask_{skill_name}")[:64]
    specialist = _Subagent(_chat_model(model), name, tools)
    view = replace(config, source=config.source.only(skill_name), preload=(skill_name,), subagents=None)

    async def ask(caller: Caller, parameters: TaskParameters) -> Reply:
        return await specialist.run(caller, view, caller.skill(skill_name), parameters.task)

    about = prompts.delegation.tool_description(description)
    return ToolSpec(name, about, TaskParameters, ask, workspace_use="shared").as_tool(config)


@dataclass(frozen=True)
class _Subagent:
    """What is the same for every task of one kind of sub-agent."""

    model: BaseChatModel
    name: str
    tools: Sequence[BaseTool] = ()

    async def run(self, caller: Caller, config: ToolkitConfig, skill: Skill | None, task: str) -> Reply:
        """Have a new agent with `config` do the task on the caller's files, and return its last message."""
        skill_name = skill.name if skill else None
        assignment = Assignment(skill_name, caller.config.assignment.depth + 1, caller.has_loaded_a_gated_skill)
        config = replace(config, assignment=assignment)
        agent = await asyncio.to_thread(self._build, config)

        artifact: dict[str, Any] = {"skill": skill_name}
        if caller.thread_id is None:
            artifact[ANONYMOUS_ID] = caller.anonymous_id
        await take_turn(caller, "shared")
        async with shared_files(caller) as files:
            try:
                answer = await _answer_of(agent, task, caller.tool_runtime.tool_call_id)
            except GraphBubbleUp:  # a pause is no failure
                raise
            except Exception as error:
                logger.exception("The sub-agent %r failed.", self.name)
                answer = prompts.delegation.failed(error)
                artifact["failed"] = True
        return answer, artifact | files

    def _build(self, config: ToolkitConfig) -> Any:
        prompt = prompts.delegation.SYSTEM_PROMPT
        middleware = [middleware_for(config)]
        return create_agent(self.model, self.tools, system_prompt=prompt, middleware=middleware, name=self.name)


async def _answer_of(agent: Any, task: str, call_id: str | None) -> str:
    config = subgraph_config(call_id)
    request = {"messages": [{"role": "user", "content": task}]}
    if has_sync_caller():  # a sync parent may have a checkpointer that cannot be used from async code
        result = await asyncio.to_thread(agent.invoke, request, config)
    else:
        result = await agent.ainvoke(request, config)
    return str(result["messages"][-1].text) or prompts.delegation.NO_ANSWER


def _chat_model(given: str | BaseChatModel) -> BaseChatModel:
    if isinstance(given, str):
        return init_chat_model(given)
    if not isinstance(given, Runnable):
        raise ConfigurationError(f"A sub-agent needs a chat model or a model's name, not {given!r}.")
    return given


async def _skill_named(caller: Caller, name: str) -> Skill:
    """Return a skill that the model may load, or the one that the user's `/name` has just asked for."""
    request, _ = current_turn(caller)
    for command in commands_in(caller, str(request.text)) if request else ():
        if command.skill.name == name:
            return command.skill
    return await caller.confirmed_skill(name)


def _started_before(caller: Caller) -> int:
    """Count this request's earlier sub-agents from the messages, which gives the same number after a resume."""
    _, since = current_turn(caller)
    calls = [call for message in since if isinstance(message, AIMessage) for call in message.tool_calls]
    ids = [call["id"] for call in calls]
    # Some providers use an id again in a later reply.
    own = max((place for place, id_ in enumerate(ids) if id_ == caller.tool_runtime.tool_call_id), default=len(ids))
    return sum(_starts_subagent(caller, call) for call in calls[:own])


def _starts_subagent(caller: Caller, call: ToolCall) -> bool:
    if call["name"] != LOAD.name:
        return call["name"] == DELEGATE.name
    try:
        return caller.config.forks(caller.skill(str(call["args"].get("skill_name"))))
    except SkillError:
        return False
