"""The tool `delegate_task`. The sub-agent itself is an agent, so it is made in `agent/subagent.py`."""

from pydantic import Field

from langchain_agent_skills import prompts
from langchain_agent_skills.thread import Caller
from langchain_agent_skills.tools.spec import Parameters, Reply, ToolSpec


class DelegateParameters(Parameters):
    """What `delegate_task` takes."""

    task: str = Field(description=prompts.delegation.WHOLE_TASK)
    skill_name: str | None = Field(default=None, description=prompts.delegation.SKILL_NAME)


async def _delegate(caller: Caller, parameters: DelegateParameters) -> Reply:
    assert caller.config.subagents  # or there would be no such tool
    return await caller.config.subagents.delegate(caller, parameters.task, parameters.skill_name)


DELEGATE = ToolSpec("delegate_task", prompts.delegation.DELEGATE, DelegateParameters, _delegate, workspace_use="shared")
