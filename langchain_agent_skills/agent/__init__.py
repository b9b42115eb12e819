"""How skills reach an agent: the toolkit, the middleware and the graph."""

from typing import TYPE_CHECKING

from langchain_agent_skills.agent.graph import SkillNodes, create_skill_graph
from langchain_agent_skills.agent.lists import DiagnosticList, SkillList
from langchain_agent_skills.agent.middleware import SkillToolkitMiddleware
from langchain_agent_skills.agent.state import SkillState
from langchain_agent_skills.agent.subagent import subagent_tool
from langchain_agent_skills.thread import ToolkitConfig

if TYPE_CHECKING:
    from deepagents.backends.protocol import SandboxBackendProtocol

__all__ = [
    "DiagnosticList",
    "SkillList",
    "SkillNodes",
    "SkillState",
    "SkillToolkitMiddleware",
    "create_skill_graph",
    "deepagents_backend",
    "subagent_tool",
]


def deepagents_backend(config: ToolkitConfig) -> "SandboxBackendProtocol":
    """Return a toolkit's files and sandbox as a deepagents backend. Only this imports deepagents, which is optional."""
    from langchain_agent_skills.agent.backend import WorkspaceBackend

    return WorkspaceBackend(config)
