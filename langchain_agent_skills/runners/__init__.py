"""The built-in runners, which turn a request into a process in a sandbox."""

from langchain_agent_skills.runners.confined import SandboxRunner
from langchain_agent_skills.runners.paths import existing_spelling, locate_files
from langchain_agent_skills.runners.remote import RemoteRunner
from langchain_agent_skills.runners.unconfined import SubprocessRunner

__all__ = [
    "RemoteRunner",
    "SandboxRunner",
    "SubprocessRunner",
    "existing_spelling",
    "locate_files",
]
