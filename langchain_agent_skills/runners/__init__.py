"""The built-in runners, which turn a request into a process in a sandbox."""

from langchain_agent_skills.runners.confined import SandboxRunner
from langchain_agent_skills.runners.paths import existing_spelling, locate_files
from langchain_agent_skills.runners.pooled import capabilities_of
from langchain_agent_skills.runners.remote import RemoteRunner
from langchain_agent_skills.runners.unconfined import SubprocessRunner

__all__ = [
    "RemoteRunner",
    "SandboxRunner",
    "SubprocessRunner",
    "capabilities_of",
    "existing_spelling",
    "locate_files",
]
