"""How skills reach an agent: the toolkit, the middleware and the graph."""

from langchain_agent_skills.agent.backend import WorkspaceBackend
from langchain_agent_skills.agent.graph import SkillNodes, create_skill_graph
from langchain_agent_skills.agent.lists import DiagnosticList, SkillList
from langchain_agent_skills.agent.middleware import SkillToolkitMiddleware
from langchain_agent_skills.agent.state import SkillState
from langchain_agent_skills.agent.subagent import subagent_tool

__all__ = [
    "DiagnosticList",
    "SkillList",
    "SkillNodes",
    "SkillState",
    "SkillToolkitMiddleware",
    "WorkspaceBackend",
    "create_skill_graph",
    "subagent_tool",
]
