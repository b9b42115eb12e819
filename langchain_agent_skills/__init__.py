"""Agent Skills for LangChain and LangGraph.

Each name is imported when it is first used, so that the command line starts without loading LangChain.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from langchain_agent_skills.agent import ScriptResult, SkillNodes, SkillState, create_skill_graph
    from langchain_agent_skills.errors import ConfigurationError, SkillError, SourceError
    from langchain_agent_skills.runners import ContainerRunner, RemoteRunner, SandboxRunner, SubprocessRunner
    from langchain_agent_skills.skill import (
        BUNDLED_SKILLS,
        Diagnostic,
        PendingRun,
        RunRequest,
        RunResult,
        ScriptRunner,
        Skill,
    )
    from langchain_agent_skills.sources import (
        ArchiveSource,
        DirectorySource,
        GitSource,
        InMemorySource,
        MCPSource,
        SkillSource,
        StoreSource,
        WellKnownSource,
    )
    from langchain_agent_skills.thread import OutputFile, PermissionRequest
    from langchain_agent_skills.toolkit import SkillToolkit
    from langchain_agent_skills.workspace import Workspace

__all__ = [
    "BUNDLED_SKILLS",
    "ArchiveSource",
    "ConfigurationError",
    "ContainerRunner",
    "Diagnostic",
    "DirectorySource",
    "GitSource",
    "InMemorySource",
    "MCPSource",
    "OutputFile",
    "PendingRun",
    "PermissionRequest",
    "RemoteRunner",
    "RunRequest",
    "RunResult",
    "SandboxRunner",
    "ScriptResult",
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
    "SkillNodes": "agent",
    "create_skill_graph": "agent",
    "SkillState": "agent",
    "ScriptResult": "agent",
    "OutputFile": "thread",
    "SkillToolkit": "toolkit",
    "ConfigurationError": "errors",
    "SkillError": "errors",
    "SourceError": "errors",
    "PendingRun": "skill",
    "ContainerRunner": "runners",
    "RemoteRunner": "runners",
    "RunRequest": "skill",
    "RunResult": "skill",
    "ScriptRunner": "skill",
    "SandboxRunner": "runners",
    "SubprocessRunner": "runners",
    "BUNDLED_SKILLS": "skill",
    "Diagnostic": "skill",
    "Skill": "skill",
    "ArchiveSource": "sources",
    "SkillSource": "sources",
    "DirectorySource": "sources",
    "GitSource": "sources",
    "MCPSource": "sources",
    "InMemorySource": "sources",
    "StoreSource": "sources",
    "WellKnownSource": "sources",
    "PermissionRequest": "thread",
    "Workspace": "workspace",
}

if not TYPE_CHECKING:  # a type checker would take any misspelt name for one of these

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
        return value

    def __dir__():
        return sorted({*globals(), *__all__})
