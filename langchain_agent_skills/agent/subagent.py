"""Handing one skill to an agent with a fresh context, as a tool."""

import asyncio
import re
from collections.abc import Sequence
from typing import Any

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.tools import BaseTool
from pydantic import Field

from langchain_agent_skills import prompts
from langchain_agent_skills._util import has_sync_caller
from langchain_agent_skills.agent.middleware import SkillToolkitMiddleware
from langchain_agent_skills.thread import Caller, ToolkitConfig, shared_files, take_turn
from langchain_agent_skills.tools import Parameters, Reply, ToolSpec


class TaskParameters(Parameters):
    """The parameters of a specialist's tool."""

    task: str = Field(description=prompts.delegation.TASK)


def subagent_tool(
    config: ToolkitConfig,
    middleware: SkillToolkitMiddleware,
    skill_name: str,
    model: str | BaseChatModel,
    tools: Sequence[BaseTool],
    name: str | None,
    description: str,
) -> BaseTool:
    """Return the tool that `SkillToolkit.subagent` describes. `middleware` has that one skill preloaded."""
    name = name or re.sub(r"[^A-Za-z0-9_]+", "_", f"ask_{skill_name}")[:64]
    agent: Any = create_agent(
        model, tools, system_prompt=prompts.delegation.SYSTEM_PROMPT, middleware=[middleware], name=name
    )

    async def delegate(caller: Caller, parameters: TaskParameters) -> Reply:
        skill = caller.skill(skill_name)
        task = {"messages": [{"role": "user", "content": parameters.task}]}
        await take_turn(caller, "shared")
        async with shared_files(caller) as files:
            if has_sync_caller():  # a sync parent may have a checkpointer that cannot be used from async code
                result = await asyncio.to_thread(agent.invoke, task)
            else:
                result = await agent.ainvoke(task)
        answer = str(result["messages"][-1].text) or prompts.delegation.NO_ANSWER
        return answer, {"skill": skill.name} | files

    about = prompts.delegation.tool_description(description)
    return ToolSpec(name, about, TaskParameters, delegate, workspace_use="shared").as_tool(config)
