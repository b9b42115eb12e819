"""Agent Skills for LangChain and LangGraph.

Each name is imported when it is first used, so that the command line starts without loading LangChain.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from langchain_agent_skills.agent.graph import SkillNodes, create_skill_graph
    from langchain_agent_skills.agent.state import SkillState
    from langchain_agent_skills.agent.toolkit import SkillToolkit
    from langchain_agent_skills.errors import ConfigurationError, SkillError, SourceError
    from langchain_agent_skills.execution.pending import PendingRun
    from langchain_agent_skills.execution.remote import RemoteRunner
    from langchain_agent_skills.execution.request import RunRequest, RunResult, ScriptRunner
    from langchain_agent_skills.execution.sandbox import SandboxRunner
    from langchain_agent_skills.execution.unconfined import SubprocessRunner
    from langchain_agent_skills.skill.bundled import BUNDLED_SKILLS
    from langchain_agent_skills.skill.diagnostic import Diagnostic
    from langchain_agent_skills.skill.model import Skill
    from langchain_agent_skills.sources.archive import ArchiveSource
    from langchain_agent_skills.sources.base import SkillSource
    from langchain_agent_skills.sources.directory import DirectorySource
    from langchain_agent_skills.sources.git import GitSource
    from langchain_agent_skills.sources.mcp import MCPSource
    from langchain_agent_skills.sources.memory import InMemorySource
    from langchain_agent_skills.sources.store import StoreSource
    from langchain_agent_skills.sources.well_known import WellKnownSource
    from langchain_agent_skills.tools.permission_request import PermissionRequest
    from langchain_agent_skills.workspace.folder import Workspace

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
    "PermissionRequest",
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
    "WellKnownSource",
    "Workspace",
    "create_skill_graph",
]

_MODULES = {
    "SkillNodes": "agent.graph",
    "create_skill_graph": "agent.graph",
    "SkillState": "agent.state",
    "SkillToolkit": "agent.toolkit",
    "ConfigurationError": "errors",
    "SkillError": "errors",
    "SourceError": "errors",
    "PendingRun": "execution.pending",
    "RemoteRunner": "execution.remote",
    "RunRequest": "execution.request",
    "RunResult": "execution.request",
    "ScriptRunner": "execution.request",
    "SandboxRunner": "execution.sandbox",
    "SubprocessRunner": "execution.unconfined",
    "BUNDLED_SKILLS": "skill.bundled",
    "Diagnostic": "skill.diagnostic",
    "Skill": "skill.model",
    "ArchiveSource": "sources.archive",
    "SkillSource": "sources.base",
    "DirectorySource": "sources.directory",
    "GitSource": "sources.git",
    "MCPSource": "sources.mcp",
    "InMemorySource": "sources.memory",
    "StoreSource": "sources.store",
    "WellKnownSource": "sources.well_known",
    "PermissionRequest": "tools.permission_request",
    "Workspace": "workspace.folder",
}

if not TYPE_CHECKING:  # a type checker would take any misspelt name for one of these

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
        return value

    def __dir__():
        return sorted({*globals(), *__all__})
