"""Confinement by Landlock and seccomp, which needs no privilege or system package.

Where the kernel allows namespaces, the supervisor builds the same machine as bubblewrap does. Elsewhere it traces
the run, and does their work.
"""

from functools import cache

from langchain_agent_skills.sandbox.confined import ConfinedBackend
from langchain_agent_skills.sandbox.limits import rlimits
from langchain_agent_skills.sandbox.linux.mounts import mounts_for, remove_mount_points, replacements
from langchain_agent_skills.sandbox.linux.seccomp import namespaces_filter, require_known_machine, traced_filter
from langchain_agent_skills.sandbox.policy import DEVICES, Rules
from langchain_agent_skills.sandbox.process import Launch, under_supervisor
from langchain_agent_skills.sandbox.standalone.syscalls import LANDLOCK_CREATE_RULESET

# The rest of /proc would show the command lines of the host and of other runs.
_MACHINE_FACTS = "cpuinfo meminfo stat loadavg uptime version filesystems sys/vm sys/fs/inotify sys/kernel/random"


class Landlock(ConfinedBackend):
    """Makes namespaces itself."""

    name = "landlock"
    has_namespaces = True

    def clean_up(self, rules: Rules) -> None:
        remove_mount_points(rules)

    def confine(self, launch: Launch, rules: Rules) -> Launch:
        """Return `launch` under a supervisor that confines it in namespaces of its own."""
        kernel_abi()
        if rules.proxy:
            rules = rules.with_readable(rules.proxy[1])
        program = namespaces_filter(rules.network, can_scope_sockets())
        return _supervised(launch, rules, filter=program, mounts=mounts_for(rules))


class TracedLandlock(ConfinedBackend):
    """For machines that allow no namespaces, such as Docker's containers."""

    name = "landlock"

    def confine(self, launch: Launch, rules: Rules) -> Launch:
        """Return `launch` under a supervisor that confines and traces it."""
        program = traced_filter(kernel_abi(), rules.network)
        access = {f"/proc/{name}": "read" for name in _MACHINE_FACTS.split()} | rules.access
        access |= {path: "hidden" for path in rules.texts if rules.level(path) != "hidden"}
        view = {
            "access": access,
            "links": list(rules.links),
            "moved": replacements(rules),
            "scratch": rules.scratch,
        }
        return _supervised(launch, rules, filter=program, traced=view)


def _supervised(launch: Launch, rules: Rules, **settings: object) -> Launch:
    settings |= {"abi": kernel_abi(), "devices": DEVICES, "network": rules.network, "rlimits": rlimits(rules.limits)}
    if rules.proxy:
        settings["proxy"] = rules.proxy
    return under_supervisor(launch, rules.scratch, **settings)


def can_scope_sockets() -> bool:
    """Tell whether Landlock can keep a process that has the host's network from the host's abstract sockets."""
    try:
        return kernel_abi() >= 6
    except OSError:
        return False


@cache
def kernel_abi() -> int:
    """Return the version of Landlock that the kernel offers."""
    require_known_machine()
    from langchain_agent_skills.sandbox.standalone.libc import call

    try:
        return call("syscall", LANDLOCK_CREATE_RULESET, None, 0, 1)
    except OSError as error:
        raise OSError(f"it needs Linux 5.13 or later with Landlock enabled ({error.strerror})") from error
