"""Starting a process under a policy. It knows nothing of skills, LangChain or wording."""

from typing import TYPE_CHECKING

from langchain_agent_skills.sandbox.aftermath import Aftermath
from langchain_agent_skills.sandbox.api import Capabilities
from langchain_agent_skills.sandbox.disk import DiskLimit
from langchain_agent_skills.sandbox.interpreters import (
    LANGUAGES,
    Interpreters,
    find_interpreters,
    host_packages,
    interpreter,
    language_of,
    node_modules,
    script_argv,
    with_installed_tsx,
)
from langchain_agent_skills.sandbox.limits import MEGABYTE, Limits
from langchain_agent_skills.sandbox.mounts import remove_mount_points
from langchain_agent_skills.sandbox.policy import CERTIFICATE_VARIABLES, Policy, Surroundings, policy_for
from langchain_agent_skills.sandbox.process import TICK, Launch, run_process, supervised
from langchain_agent_skills.sandbox.project import Project
from langchain_agent_skills.sandbox.scratch import scratch_folder
from langchain_agent_skills.sandbox.standalone.output import (
    KEPT_CHARACTERS,
    MASK,
    SHORTEST_SECRET,
    TAKEN_FILE,
    Capture,
    taken_from_skill,
)
from langchain_agent_skills.sandbox.supervision import LEFT_RUNNING_NOTE, left_running_notes, under_supervisor
from langchain_agent_skills.sandbox.survey import survey

if TYPE_CHECKING:
    from langchain_agent_skills.sandbox.proxy import Proxy, open_proxy
else:

    def __getattr__(name):
        """Import the proxy when a run first needs it, because it loads cryptography and h11."""
        if name not in ("Proxy", "open_proxy"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from langchain_agent_skills.sandbox import proxy

        return getattr(proxy, name)


__all__ = [
    "CERTIFICATE_VARIABLES",
    "KEPT_CHARACTERS",
    "LANGUAGES",
    "LEFT_RUNNING_NOTE",
    "MASK",
    "MEGABYTE",
    "SHORTEST_SECRET",
    "TAKEN_FILE",
    "TICK",
    "Aftermath",
    "Capabilities",
    "Capture",
    "DiskLimit",
    "Interpreters",
    "Launch",
    "Limits",
    "Policy",
    "Project",
    "Proxy",
    "Surroundings",
    "find_interpreters",
    "host_packages",
    "interpreter",
    "language_of",
    "left_running_notes",
    "node_modules",
    "open_proxy",
    "policy_for",
    "remove_mount_points",
    "run_process",
    "scratch_folder",
    "script_argv",
    "supervised",
    "survey",
    "taken_from_skill",
    "under_supervisor",
    "with_installed_tsx",
]
