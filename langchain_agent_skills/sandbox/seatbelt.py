"""Confinement by macOS's Seatbelt."""

import json
import sys
from dataclasses import replace
from pathlib import Path

from langchain_agent_skills.sandbox.confined import ConfinedBackend
from langchain_agent_skills.sandbox.limits import in_shell
from langchain_agent_skills.sandbox.policy import Rules
from langchain_agent_skills.sandbox.process import Launch, under_supervisor

# The two fcntl commands change a file through a descriptor that was opened for reading.
# Java asks for its kind of processor through a sysctl that counts as a write.
# Of the user's preferences only the global ones, such as the language, can be read: an application's may hold a token.
_BASE = """(version 1)
(deny default)
(allow process-exec process-fork file-read-metadata ipc-posix-sem)
(allow ipc-posix-shm (ipc-posix-name-prefix "/__KMP_REGISTERED_LIB_" "/torch_" "/psm_"))
(allow signal process-info* (target same-sandbox))
(allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.") (sysctl-name-prefix "kern.os")
  (sysctl-name "kern.argmax" "kern.hostname" "kern.version" "kern.maxfilesperproc" "kern.usrstack64" "vm.loadavg")
  (sysctl-name "kern.maxproc" "kern.secure_kernel" "sysctl.proc_cputype") (sysctl-name-prefix "kern.proc.pid."))
(allow sysctl-write (sysctl-name "kern.grade_cputype"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo" "com.apple.PowerManagement.control"
  "com.apple.fonts" "com.apple.FontObjectsServer"))
(allow iokit-open (iokit-registry-entry-class "RootDomainUserClient"))
(allow user-preference-read (preference-domain "kCFPreferencesAnyApplication"))
(allow system-socket (socket-domain AF_UNIX))
(deny system-fcntl (fcntl-command 80 110))
(allow file-read* (literal "/" "/dev/random" "/dev/urandom"))
(allow file-read* file-write-data (literal "/dev/null" "/dev/zero") (subpath "/dev/fd"))"""
_NETWORK = """(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip))
(allow system-socket)
(allow sysctl-read (sysctl-name-prefix "net.routetable."))
(allow mach-lookup (global-name "com.apple.SystemConfiguration.configd" "com.apple.SystemConfiguration.DNSConfiguration"
  "com.apple.trustd.agent" "com.apple.networkd" "com.apple.SecurityServer" "com.apple.ocspd"
  "com.apple.bsd.dirhelper"))"""
# A rule for one operation beats a later rule for a wildcard, so each of these names the same operations.
_RULES = {
    "hidden": ["deny file-read* file-map-executable file-write* network-bind network-outbound"],
    "read": ["allow file-read* file-map-executable", "deny file-write* network-bind network-outbound"],
    "write": ["allow file-read* file-map-executable file-write* network-bind network-outbound"],
}
# Apple's mktemp ignores TMPDIR unless it is given a template, or told with -p where to work.
_MKTEMP = """#!/bin/sh
for word; do case $word in *XXX*|-p*|--tmpdir*) exec /usr/bin/mktemp "$@"; esac; done
options=; for word; do case $word in -t) ;; -*) options="$options $word"; esac; done
exec /usr/bin/mktemp $options "$TMPDIR/tmp.XXXXXXXXXX"
"""
# Confined, it may list no fonts, which ends matplotlib's import. When it fails, matplotlib reads the font folders.
_SYSTEM_PROFILER = """#!/bin/sh
case "$*" in *SPFontsDataType*) echo "system_profiler: fonts cannot be listed in the sandbox" >&2; exit 1; esac
exec /usr/sbin/system_profiler "$@"
"""
_VARIABLES = {"MPLBACKEND": "Agg"}  # matplotlib's default opens a window, and aborts where it cannot


class Seatbelt(ConfinedBackend):
    """Uses the `sandbox-exec` program."""

    name = "seatbelt"
    shares_loopback = True
    proves_proxy = True

    def confine(self, launch: Launch, rules: Rules) -> Launch:
        """Return `launch` inside `sandbox-exec`, under the supervisor."""
        if sys.platform != "darwin":
            raise OSError("it needs macOS")
        argv = ["/usr/bin/sandbox-exec", "-p", profile(rules), *in_shell(rules.limits, 'exec "$@"', launch.argv)]
        env = {**_VARIABLES, **launch.env, "PATH": f"{_own_programs(rules.scratch)}:{launch.env.get('PATH', '')}"}
        return under_supervisor(replace(launch, argv=argv, env=env), rules.scratch)


def profile(rules: Rules) -> str:
    """Return the profile. Its last matching rule wins, so a folder comes before what it holds."""
    lines = [_BASE]
    for path, level in rules.access.items():
        lines += [f"({rule} (subpath {_quoted(path)}))" for rule in _RULES[level]]
    # bash 3.2 keeps a here-document in /var/tmp if it can, and else in the working folder, which may be read-only.
    lines.append('(allow file-read* file-write* (regex #"^/private/var/tmp/sh-thd[-.][0-9A-Za-z]+$"))')
    lines.append('(allow file-write-data (literal "/private/var/tmp"))')
    if rules.network:
        lines.append(_NETWORK)
    elif rules.proxy:
        lines.append(f'(allow network-outbound (remote tcp "localhost:{rules.proxy[0]}"))')
    return "\n".join(lines)


def _quoted(path: str) -> str:
    return json.dumps(path, ensure_ascii=False)


def _own_programs(scratch: str) -> Path:
    """Return a new folder with stand-ins for those of Apple's programs that go wrong in the sandbox."""
    folder = Path(scratch, ".macos")
    folder.mkdir()
    for name, text in (("mktemp", _MKTEMP), ("system_profiler", _SYSTEM_PROFILER)):
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    return folder
