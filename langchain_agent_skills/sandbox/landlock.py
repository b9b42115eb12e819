"""Confinement by Landlock and seccomp, which needs no privilege or system package.

Where the kernel allows namespaces, the supervisor builds the same machine as bubblewrap does. Elsewhere it traces
the run, and stands in for them.
"""

from functools import cache

from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.sandbox.limits import Limits
from langchain_agent_skills.sandbox.mounts import mounts_for, stand_ins
from langchain_agent_skills.sandbox.policy import DEVICES, Policy
from langchain_agent_skills.sandbox.process import Launch
from langchain_agent_skills.sandbox.seccomp import namespaces_filter, require_known_machine, traced_filter
from langchain_agent_skills.sandbox.standalone.syscalls import LANDLOCK_CREATE_RULESET
from langchain_agent_skills.sandbox.supervision import under_supervisor

# The rest of /proc would show the command lines of the host and of other runs.
_MACHINE_FACTS = "cpuinfo meminfo stat loadavg uptime version filesystems sys/vm sys/fs/inotify sys/kernel/random"


def confine(launch: Launch, policy: Policy, limits: Limits) -> Launch:
    """Return `launch` under a supervisor that confines it in namespaces of its own."""
    kernel_abi()
    if policy.proxy:
        policy = policy.with_readable(policy.proxy[1])
    return _supervised(launch, policy, limits, filter=namespaces_filter(policy.network), mounts=mounts_for(policy))


def confine_without_namespaces(launch: Launch, policy: Policy, limits: Limits) -> Launch:
    """Return `launch` under a supervisor that confines and traces it."""
    program = traced_filter(kernel_abi(), policy.network)
    access = {f"/proc/{name}": "read" for name in _MACHINE_FACTS.split()} | policy.access
    access |= {path: "hidden" for path in policy.texts if policy.level(path) != "hidden"}
    view = {
        "access": access,
        "links": list(policy.links),
        "moved": stand_ins(policy),
        "scratch": policy.scratch,
        "project": policy.project,
    }
    return _supervised(launch, policy, limits, filter=program, traced=view)


def _supervised(launch: Launch, policy: Policy, limits: Limits, **settings: object) -> Launch:
    settings |= {"abi": kernel_abi(), "devices": DEVICES, "network": policy.network, "rlimits": limits.rlimits()}
    if policy.proxy:
        settings["proxy"] = policy.proxy
    return under_supervisor(launch, policy.scratch, **settings)


@cache
def kernel_abi() -> int:
    """Return the version of Landlock that the kernel offers."""
    require_known_machine()
    from langchain_agent_skills.sandbox.standalone.libc import call

    try:
        return call("syscall", LANDLOCK_CREATE_RULESET, None, 0, 1)
    except OSError as error:
        raise SkillError(f"it needs Linux 5.13 or later with Landlock enabled ({error.strerror})") from error
