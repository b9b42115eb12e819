"""Confinement by Landlock and seccomp, which needs no namespace, privilege or system package."""

import marshal
import os
from dataclasses import replace
from functools import cache

from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.execution.process import Launch, supervised
from langchain_agent_skills.execution.sandbox.bubblewrap import DEVICES
from langchain_agent_skills.execution.sandbox.limits import Limits
from langchain_agent_skills.execution.sandbox.policy import Policy, within
from langchain_agent_skills.execution.sandbox.seccomp import landlock_filter, require_known_machine
from langchain_agent_skills.execution.standalone.syscalls import LANDLOCK_CREATE_RULESET

# The rest of /proc would show the command lines of the host and of other runs.
_MACHINE_FACTS = [f"/proc/{name}" for name in ("cpuinfo", "meminfo", "stat", "loadavg", "uptime", "version", "sys/vm")]


def confine(launch: Launch, policy: Policy, limits: Limits) -> Launch:
    """Return `launch` under a supervisor that confines it."""
    abi = kernel_abi()
    readable, listable = list(_MACHINE_FACTS), list[str]()

    def allow(path: str) -> None:
        # A Landlock rule has no exceptions, so a folder that holds something hidden is allowed entry by entry.
        if not any(within(hidden, [path]) for hidden in policy.hidden):
            readable.append(path)
        elif path not in policy.hidden:
            listable.append(path)
            for entry in list(os.scandir(path)):
                if not entry.is_symlink():
                    allow(entry.path)

    for path in policy.readable:
        allow(path)
    lists_folders = any(folder not in ("/usr", "/usr/local") for folder in listable)
    program = landlock_filter(abi, policy.network, lists_folders)
    settings = (abi, readable, [policy.scratch, policy.workspace], DEVICES, listable, program, limits.rlimits())
    return replace(launch, argv=supervised(launch.argv, marshal.dumps(settings).hex()))


@cache
def kernel_abi() -> int:
    """Return the version of Landlock that the kernel offers."""
    require_known_machine()
    from langchain_agent_skills.execution.standalone.libc import call

    try:
        return call("syscall", LANDLOCK_CREATE_RULESET, None, 0, 1)
    except OSError as error:
        raise SkillError(f"it needs Linux 5.13 or later with Landlock enabled ({error.strerror})") from error
