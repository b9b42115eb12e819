"""Confinement by Linux namespaces: the run gets a file system, network and process table of its own."""

import os
import shlex
import shutil
import stat
from dataclasses import replace
from functools import cache
from pathlib import Path

from langchain_agent_skills.sandbox import standalone
from langchain_agent_skills.sandbox.confined import ConfinedBackend
from langchain_agent_skills.sandbox.limits import in_shell, rlimits
from langchain_agent_skills.sandbox.linux.landlock import can_scope_sockets
from langchain_agent_skills.sandbox.linux.mounts import mounts_for, remove_mount_points
from langchain_agent_skills.sandbox.linux.seccomp import namespaces_filter, require_known_machine
from langchain_agent_skills.sandbox.policy import DEVICES, Rules
from langchain_agent_skills.sandbox.process import Launch, left_running_marker, under_supervisor

_OPTIONS = {"read": "--ro-bind-try", "write": "--bind", "link": "--symlink"}
# A shell is process 1 where nothing needs the supervisor, because it starts in a tenth of the time.
_FIRST_PROCESS = """"$@"; code=$?
any_left() {{
  for process in /proc/[0-9]*; do
    [ "$process" = /proc/1 ] && continue
    grep -qs 'from multiprocessing[.]' "$process/cmdline" && continue
    size=0; read -r size _ < "$process/statm"
    [ "$size" = 0 ] || return 0
  done
  return 1
}}
if any_left; then
  true > {marker}; kill -TERM -1
  for _ in 1 2 3 4 5 6 7 8 9 10; do any_left && /bin/sleep 0.05; done
fi 2>&-
exit $code"""


class Bubblewrap(ConfinedBackend):
    """Uses the `bwrap` program."""

    name = "bubblewrap"
    has_namespaces = True

    def clean_up(self, rules: Rules) -> None:
        remove_mount_points(rules)

    def confine(self, launch: Launch, rules: Rules) -> Launch:
        """Return `launch` inside bubblewrap. Process 1 takes the rest with it when it ends."""
        is_scoped = rules.network and not rules.proxy and can_scope_sockets()
        if rules.proxy:
            inner = under_supervisor(launch, rules.scratch, rlimits=rlimits(rules.limits), proxy=rules.proxy).argv
            rules = rules.with_readable(*standalone.__path__, rules.proxy[1])
        elif launch.lines or is_scoped:
            inner = under_supervisor(launch, rules.scratch, rlimits=rlimits(rules.limits), scoped=is_scoped).argv
            rules = rules.with_readable(*standalone.__path__)
        else:
            script = _FIRST_PROCESS.format(marker=shlex.quote(left_running_marker(rules.scratch)))
            inner = in_shell(rules.limits, script, launch.argv)
        argv = [_program(), "--unshare-all", "--die-with-parent", "--as-pid-1", "--cap-drop", "ALL"]
        if rules.network:
            argv.append("--share-net")
        argv += ["--proc", "/proc", "--remount-ro", "/proc"]
        owns_devices = os.stat("/dev/null").st_uid == os.geteuid()
        argv += ["--dev-bind", _copy_devices(rules.scratch), "/dev"] if owns_devices else ["--dev", "/dev"]
        sealed = ["/"] if owns_devices else ["/", "/dev"]
        mounts = mounts_for(rules)
        fds = [_in_pipe(namespaces_filter(rules.network, is_scoped))]
        for kind, source, target in mounts:
            if kind == "empty":
                argv += ["--tmpfs", target]
                sealed.append(target)
            elif kind == "copy" and os.access(source, os.R_OK):
                fds.append(os.open(source, os.O_RDONLY))
                argv += ["--file", str(fds[-1]), target]
            elif kind != "copy":
                argv += [_OPTIONS[kind], source, target]
        argv += [word for path in reversed(sealed) for word in ("--remount-ro", path)]
        argv += ["--seccomp", str(fds[0]), "--chdir", os.path.realpath(launch.cwd), "--", *inner]
        return replace(launch, argv=argv, fds=tuple(fds))


@cache
def _program() -> str:
    require_known_machine()
    if path := shutil.which("bwrap"):
        return os.path.abspath(path)
    raise OSError("bwrap is not installed")


def _in_pipe(data: bytes) -> int:
    source, sink = os.pipe()
    with open(sink, "wb") as pipe:
        pipe.write(data)
    return source


def _copy_devices(scratch: str) -> str:
    """Return a new folder to be /dev. Root owns the host's device files, and could change their modes."""
    if os.statvfs(scratch).f_flag & os.ST_NODEV:
        raise OSError("as root it needs a temporary folder that is not mounted nodev")
    folder = Path(scratch, ".dev")
    folder.mkdir()
    for device in DEVICES:
        os.mknod(folder / os.path.basename(device), stat.S_IFCHR | 0o600, os.stat(device).st_rdev)
    for name, target in (("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")):
        (folder / name).symlink_to(f"/proc/self/fd{target}")
    return str(folder)
