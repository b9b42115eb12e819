"""The ways in which skills reach an agent: middleware, a wrapped model, a graph, a sub-agent and a deepagents backend.

Each is thin. A model call goes through `conversation.ModelStep`, and a tool call through `tool_step.ToolStep`.
"""

from typing import TYPE_CHECKING

from langchain_agent_skills.agent.direct import RunOptions, ScriptArguments, ScriptResult, run_script
from langchain_agent_skills.agent.graph import SkillNodes, SkillState, create_skill_graph
from langchain_agent_skills.agent.middleware import SkillToolkitMiddleware, TenantsMiddleware, middleware_for
from langchain_agent_skills.agent.subagent import Team, subagent_tool
from langchain_agent_skills.agent.tool_node import SkillToolNode
from langchain_agent_skills.agent.wrapped import SkillModel, wrap_model
from langchain_agent_skills.thread import ToolkitConfig

if TYPE_CHECKING:
    from deepagents.backends.protocol import SandboxBackendProtocol

__all__ = [
    "RunOptions",
    "ScriptArguments",
    "ScriptResult",
    "SkillModel",
    "SkillNodes",
    "SkillState",
    "SkillToolNode",
    "SkillToolkitMiddleware",
    "Team",
    "TenantsMiddleware",
    "create_skill_graph",
    "deepagents_backend",
    "middleware_for",
    "run_script",
    "subagent_tool",
    "wrap_model",
]


def deepagents_backend(config: ToolkitConfig) -> "SandboxBackendProtocol":
    """Return a toolkit's files and sandbox as a deepagents backend. Only this imports deepagents, which is optional."""
    from langchain_agent_skills.agent.backend import WorkspaceBackend

    return WorkspaceBackend(config)
