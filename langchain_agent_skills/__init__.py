"""Agent Skills for LangChain and LangGraph."""

from langchain_agent_skills.execution.remote import RemoteRunner
from langchain_agent_skills.execution.runner import RunRequest, RunResult, ScriptRunner
from langchain_agent_skills.execution.sandbox import SandboxRunner
from langchain_agent_skills.execution.unconfined import SubprocessRunner
from langchain_agent_skills.execution.workspace import Workspace
from langchain_agent_skills.objects.bundled import BUNDLED_SKILLS
from langchain_agent_skills.objects.diagnostic import Diagnostic
from langchain_agent_skills.objects.errors import ConfigurationError, SkillError, SourceError
from langchain_agent_skills.objects.skill import Skill
from langchain_agent_skills.provider.caller import PendingRun
from langchain_agent_skills.provider.graph import SkillNodes, create_skill_graph
from langchain_agent_skills.provider.state import SkillState
from langchain_agent_skills.provider.toolkit import SkillToolkit
from langchain_agent_skills.sources.archive import ArchiveSource
from langchain_agent_skills.sources.base import SkillSource
from langchain_agent_skills.sources.directory import DirectorySource
from langchain_agent_skills.sources.git import GitSource
from langchain_agent_skills.sources.mcp import MCPSource
from langchain_agent_skills.sources.memory import InMemorySource
from langchain_agent_skills.sources.store import StoreSource

__all__ = [
    "BUNDLED_SKILLS",
    "ArchiveSource",
    "ConfigurationError",
    "Diagnostic",
    "DirectorySource",
    "GitSource",
    "InMemorySource",
    "MCPSource",
    "PendingRun",
    "RemoteRunner",
    "RunRequest",
    "RunResult",
    "SandboxRunner",
    "ScriptRunner",
    "Skill",
    "SkillError",
    "SkillNodes",
    "SkillSource",
    "SkillState",
    "SkillToolkit",
    "SourceError",
    "StoreSource",
    "SubprocessRunner",
    "Workspace",
    "create_skill_graph",
]
