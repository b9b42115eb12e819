"""Confinement by macOS's Seatbelt."""

import json
import sys
from dataclasses import replace

from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.execution.process import Launch, supervised
from langchain_agent_skills.execution.sandbox.limits import Limits
from langchain_agent_skills.execution.sandbox.policy import Policy

_BASE = """(version 1)
(deny default)
(allow process-exec process-fork file-read-metadata ipc-posix-sem)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.") (sysctl-name-prefix "kern.os")
  (sysctl-name "kern.argmax" "kern.hostname" "kern.version" "kern.maxfilesperproc" "kern.usrstack64" "vm.loadavg"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-read* (literal "/" "/dev/random" "/dev/urandom"))
(allow file-read* file-write-data (literal "/dev/null" "/dev/zero") (subpath "/dev/fd"))"""
_NETWORK = """(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip))
(allow system-socket)
(allow mach-lookup (global-name "com.apple.SystemConfiguration.configd" "com.apple.SystemConfiguration.DNSConfiguration"
  "com.apple.trustd.agent" "com.apple.networkd"))"""


def confine(launch: Launch, policy: Policy, limits: Limits) -> Launch:
    """Return `launch` inside `sandbox-exec`, under the supervisor."""
    if sys.platform != "darwin":
        raise SkillError("it needs macOS")
    return replace(
        launch, argv=supervised(["/usr/bin/sandbox-exec", "-p", profile(policy), *limits.applied_to(launch.argv)])
    )


def profile(policy: Policy) -> str:
    """Return the profile. Its last matching rule wins, so a folder comes before what it holds."""
    rules = dict.fromkeys(policy.readable, "allow file-read* file-map-executable")
    rules |= dict.fromkeys(policy.hidden, "deny file-read* file-map-executable")
    rules |= dict.fromkeys((policy.workspace, policy.scratch), "allow file* network-bind network-outbound")
    lines = [f"({rules[path]} (subpath {json.dumps(path, ensure_ascii=False)}))" for path in sorted(rules)]
    return "\n".join([_BASE, *lines, *([_NETWORK] if policy.network else [])])
