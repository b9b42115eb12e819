"""Starting a process under a policy. It knows nothing of skills, LangChain or wording. Read `api` first."""

from typing import TYPE_CHECKING

from langchain_agent_skills._util import on_first_use
from langchain_agent_skills.sandbox.api import (
    MEGABYTE,
    Answer,
    Backend,
    Capabilities,
    Command,
    Folders,
    Image,
    Limits,
    Machine,
    Policy,
    Process,
    Result,
    Route,
    Sandbox,
    Secret,
    Servers,
    Service,
)
from langchain_agent_skills.sandbox.capture import Capture
from langchain_agent_skills.sandbox.events import (
    DiskFull,
    Event,
    HostRefused,
    LeftRunning,
    LimitReached,
    ReplyChanged,
    RequestRefused,
    SandboxError,
)
from langchain_agent_skills.sandbox.interpreters import LANGUAGES, Interpreters, find_interpreters, language_of
from langchain_agent_skills.sandbox.policy import hidden_in
from langchain_agent_skills.sandbox.process import Launch, run_process, supervised
from langchain_agent_skills.sandbox.scratch import scratch_folder
from langchain_agent_skills.sandbox.servers import JoinedServers, forwarded
from langchain_agent_skills.sandbox.standalone.masking import Masker, masked
from langchain_agent_skills.sandbox.standalone.output import read_note
from langchain_agent_skills.sandbox.survey import survey
from langchain_agent_skills.sandbox.user_programs import find_program

if TYPE_CHECKING:
    from langchain_agent_skills.sandbox.confined import ConfinedBackend, first_working
    from langchain_agent_skills.sandbox.container import DEFAULT_IMAGE, Containers
    from langchain_agent_skills.sandbox.linux import Bubblewrap, Landlock, TracedLandlock
    from langchain_agent_skills.sandbox.local import Unconfined
    from langchain_agent_skills.sandbox.remote import Remote, SandboxBackend
    from langchain_agent_skills.sandbox.seatbelt import Seatbelt
else:  # reading a skill needs no backend
    __getattr__ = on_first_use(
        __name__,
        confined=["ConfinedBackend", "first_working"],
        container=["DEFAULT_IMAGE", "Containers"],
        linux=["Bubblewrap", "Landlock", "TracedLandlock"],
        local=["Unconfined"],
        remote=["Remote", "SandboxBackend"],
        seatbelt=["Seatbelt"],
    )

__all__ = [
    "DEFAULT_IMAGE",
    "LANGUAGES",
    "MEGABYTE",
    "Answer",
    "Backend",
    "Bubblewrap",
    "Capabilities",
    "Capture",
    "Command",
    "ConfinedBackend",
    "Containers",
    "DiskFull",
    "Event",
    "Folders",
    "HostRefused",
    "Image",
    "Interpreters",
    "JoinedServers",
    "Landlock",
    "Launch",
    "LeftRunning",
    "LimitReached",
    "Limits",
    "Machine",
    "Masker",
    "Policy",
    "Process",
    "Remote",
    "ReplyChanged",
    "RequestRefused",
    "Result",
    "Route",
    "Sandbox",
    "SandboxBackend",
    "SandboxError",
    "Seatbelt",
    "Secret",
    "Servers",
    "Service",
    "TracedLandlock",
    "Unconfined",
    "find_interpreters",
    "find_program",
    "first_working",
    "forwarded",
    "hidden_in",
    "language_of",
    "masked",
    "read_note",
    "run_process",
    "scratch_folder",
    "supervised",
    "survey",
]
