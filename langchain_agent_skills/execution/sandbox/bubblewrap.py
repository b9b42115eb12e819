"""Confinement by Linux namespaces: the run gets a file system, network and process table of its own."""

import os
import shutil
import stat
from contextlib import suppress
from dataclasses import replace
from functools import cache

from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.execution.process import Launch
from langchain_agent_skills.execution.sandbox.limits import Limits
from langchain_agent_skills.execution.sandbox.policy import Policy, within
from langchain_agent_skills.execution.sandbox.seccomp import bubblewrap_filter, require_known_machine

DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")


def confine(launch: Launch, policy: Policy, limits: Limits) -> Launch:
    """Return `launch` inside bubblewrap. Its program becomes process 1, and takes the rest with it when it ends."""
    argv = [_program(), "--unshare-all", "--die-with-parent", "--as-pid-1", "--cap-drop", "ALL"]
    argv += ["--share-net"] if policy.network else []
    os.mkdir(temporary := f"{policy.scratch}/.tmp")
    argv += ["--proc", "/proc", "--remount-ro", "/proc", "--bind", temporary, "/tmp"]
    argv += _devices(policy.scratch, temporary)
    mounts = {path: ["--ro-bind-try", path, path] for path in policy.readable}
    mounts |= {path: ["--bind", path, path] for path in (policy.workspace, policy.scratch)}
    bound = list(mounts)
    hidden_folders = [path for path in policy.hidden if os.path.isdir(path)]
    mounts |= {path: ["--ro-bind", "/dev/null", path] for path in policy.hidden}
    mounts |= {path: ["--tmpfs", path] for path in hidden_folders}
    for name, real in sorted(policy.links.items()):
        if not within(name, bound):
            mounts[name] = ["--symlink", real, name]
            bound.append(name)
    program = bubblewrap_filter(policy.network)
    source, sink = os.pipe()
    with open(sink, "wb") as pipe:
        pipe.write(program)
    fds = [source]
    for path in policy.readable:
        if path.startswith("/etc/") or path.endswith("/pyvenv.cfg"):
            with suppress(OSError):  # copying a small file takes less time than mounting it
                if os.path.isfile(path) and not os.access(path, os.X_OK):
                    fds.append(os.open(path, os.O_RDONLY))
                    mounts[path] = ["--file", str(fds[-1]), path]
    argv += [word for path in sorted(mounts) for word in mounts[path]]
    argv += [word for path in (*hidden_folders, "/") for word in ("--remount-ro", path)]
    argv += ["--seccomp", str(source), "--chdir", os.path.realpath(launch.cwd), "--", *limits.applied_to(launch.argv)]
    return replace(launch, argv=argv, fds=tuple(fds))


@cache
def _program() -> str:
    require_known_machine()
    if path := shutil.which("bwrap"):
        return os.path.abspath(path)
    raise SkillError("bwrap is not installed")


def _devices(scratch: str, temporary: str) -> list[str]:
    """Return the arguments for /dev. Shared memory is kept with the temporary files, since each folder costs time."""
    if os.stat("/dev/null").st_uid != os.geteuid():
        return ["--dev", "/dev", "--bind", temporary, "/dev/shm", "--remount-ro", "/dev"]
    # Root owns the host's device files and could change their modes, so it gets copies.
    if os.statvfs(scratch).f_flag & os.ST_NODEV:
        raise SkillError("as root it needs a temporary folder that is not mounted nodev")
    os.mkdir(f"{scratch}/.dev")
    os.symlink("/tmp", f"{scratch}/.dev/shm")
    for device in DEVICES:
        os.mknod(f"{scratch}/.{device[1:]}", stat.S_IFCHR | 0o600, os.stat(device).st_rdev)
    for name, target in (("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")):
        os.symlink(f"/proc/self/fd{target}", f"{scratch}/.dev/{name}")
    return ["--dev-bind", f"{scratch}/.dev", "/dev"]
