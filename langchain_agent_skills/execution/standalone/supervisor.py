"""Runs one program, and ends all that it started when it exits or the host dies."""

import _thread
import os
import sys
import time

from .libc import libc
from .tree import kill, kill_descendants

PR_SET_CHILD_SUBREAPER, SIGPIPE, SIGXFSZ = 36, 13, 25


def main() -> None:
    """Take the host's process id, the jail's settings (or nothing), and the program with its arguments."""
    host, settings, *argv = sys.argv[1:]
    if sys.platform == "linux":
        libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # orphans come here, so `setsid` hides nothing
    if settings:
        from .jail import start_jailed

        child = start_jailed(settings, lambda: become(argv))
    else:
        child = os.fork() or become(argv)
    _thread.start_new_thread(_end_with_host, (int(host), child))
    while (ended := os.wait())[0] != child:
        pass
    _sweep(child)
    code = os.waitstatus_to_exitcode(ended[1])
    os._exit(code if code >= 0 else 128 - code)


def become(argv: list[str]) -> int:
    """Replace this forked process with the program."""
    try:
        os.setsid()  # nothing that it starts can then join the supervisor's group
        for ignored_by_python in (SIGPIPE, SIGXFSZ):
            libc.signal(ignored_by_python, None)
        os.execv(argv[0], argv)
    except OSError as error:
        os.write(2, os.fsencode(f"{argv[0]}: {error.strerror}\n"))
    os._exit(126)


def _end_with_host(host: int, child: int) -> None:
    while os.getppid() == host:
        time.sleep(0.1)
    kill_descendants(os.getpid())
    kill(child)


def _sweep(child: int) -> None:
    kill(-child)
    try:
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                kill_descendants(os.getpid())
                time.sleep(0.002)
    except ChildProcessError:
        return
