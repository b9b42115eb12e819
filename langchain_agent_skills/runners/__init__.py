"""The built-in runners, which turn a request into a process in a sandbox."""

from langchain_agent_skills.runners.base import backend_of, capabilities_of
from langchain_agent_skills.runners.container import ContainerRunner, DefaultRunner
from langchain_agent_skills.runners.local import SandboxRunner, SubprocessRunner
from langchain_agent_skills.runners.paths import existing_spelling, locate_files
from langchain_agent_skills.runners.remote import RemoteRunner

__all__ = [
    "ContainerRunner",
    "DefaultRunner",
    "RemoteRunner",
    "SandboxRunner",
    "SubprocessRunner",
    "backend_of",
    "capabilities_of",
    "existing_spelling",
    "locate_files",
]
