"""Runs one program, and ends all that it started when it exits or the host dies."""

import _socket
import _thread
import marshal
import os
import select
import sys
import time

from .libc import libc
from .tree import ask_to_end, descendants, is_left_running, kill, kill_descendants

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

PR_SET_CHILD_SUBREAPER, SIGPIPE, SIGXFSZ = 36, 13, 25
SECONDS_TO_END_BY_ITSELF = 0.5


def main() -> None:
    """Take the host's process id, the file of settings (or nothing), and the program with its arguments."""
    host, settings_file, *argv = sys.argv[1:]
    settings: dict[str, Any] = {}
    if settings_file:
        with open(settings_file, "rb") as file:
            settings = marshal.load(file)
    supervise(int(host), argv, settings)


def supervise(host: int, argv: list[str], settings: "dict[str, Any]") -> "NoReturn":
    """Run the program, and exit with its code once all that it started is gone."""
    if sys.platform == "linux":
        libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # orphans come here, so `setsid` hides nothing
    try:
        status = _run(host, argv, settings)
    except OSError as error:
        os.write(2, os.fsencode(f"The sandbox could not be set up: {error}\n"))
        kill_descendants(os.getpid())
        os._exit(126)
    # A traced process gets no signal once the tracing has stopped.
    _sweep(settings.get("left_running"), 0 if "traced" in settings else SECONDS_TO_END_BY_ITSELF)
    code = os.waitstatus_to_exitcode(status)
    os._exit(code if code >= 0 else 128 - code)


def _run(host: int, argv: list[str], settings: "dict[str, Any]") -> int:
    """Start the program as the settings say, and return its wait status."""
    rlimits = settings.get("rlimits", {})
    lines = [settings[name] for name in ("offer", "reach") if name in settings]
    for fd in lines:
        os.set_inheritable(fd, False)
    if "traced" in settings:
        from .jail import start_traced

        child, tracer = start_traced(settings, lambda: _become(argv, rlimits))
        _thread.start_new_thread(_end_with_host, (host, child))
        return tracer.follow(child)
    if settings.get("scoped"):
        from .jail import scope_sockets

        scope_sockets()
    if "proxy" in settings and "mounts" in settings:
        from . import relay  # noqa: F401  # now, because the namespaces will hide this package
    if lines:
        from . import ports
    if "mounts" in settings:
        from .jail import fork_into_namespaces

        if first_process := fork_into_namespaces(settings):
            if os.getppid() != host:  # it died too early for the kernel to tell this process
                kill(first_process)
            return os.waitpid(first_process, 0)[1]  # that process goes on as the supervisor
    listener = _listen(settings["proxy"][0]) if "proxy" in settings else None
    mirror = ports.Mirror(settings["reach"]) if "reach" in settings else None
    child = os.fork() or _become(argv, rlimits)
    if mirror:
        mirror.follow()
    if "offer" in settings:
        ports.offer_own(settings["offer"])
    if listener:
        _thread.start_new_thread(_relay_once_needed, (listener, settings["proxy"]))
    return _wait(host, child)


def _listen(port: int) -> _socket.socket:
    """Open the proxy's port on a loopback that only the run has."""
    listener = _socket.socket()
    listener.bind(("127.0.0.1", port))
    listener.listen(_socket.SOMAXCONN)
    return listener


def _relay_once_needed(listener: _socket.socket, proxy: tuple[int, str]) -> None:
    """Most runs never connect, and importing `socket` would slow their start."""
    select.select([listener], [], [])
    from . import relay

    relay.serve(listener.detach(), proxy)


def _become(argv: list[str], rlimits: dict[int, int]) -> "NoReturn":
    """Replace this forked process with the program."""
    try:
        os.setsid()  # nothing that it starts can then join the supervisor's group
        for ignored_by_python in (SIGPIPE, SIGXFSZ):
            libc.signal(ignored_by_python, None)
        for resource, limit in rlimits.items():  # this fails only where the host's own limit is lower
            libc.setrlimit(resource, limit.to_bytes(8, sys.byteorder) * 2)
        os.execv(argv[0], argv)
    except OSError as error:
        os.write(2, os.fsencode(f"{argv[0]}: {error.strerror}\n"))
    os._exit(126)


def _wait(host: int, child: int) -> int:
    if os.getppid():  # the first process of a namespace has no parent, and is ended from outside
        _thread.start_new_thread(_end_with_host, (host, child))
    while True:
        pid, status = os.wait()
        if pid == child:
            if sys.platform != "linux":
                kill(-child)  # orphans do not come here, so only their group can be found
            return status


def _end_with_host(host: int, child: int) -> None:
    while os.getppid() == host:
        time.sleep(0.1)
    kill_descendants(os.getpid())
    kill(child)


def _sweep(marker: "str | None", patience: float) -> None:
    """End what the program left running, and make the folder `marker` if there was anything."""
    deadline = None
    try:
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            if marker and any(map(is_left_running, descendants(os.getpid()))):
                libc.mkdir(os.fsencode(marker), 0o700)
            if deadline is None:
                deadline = time.monotonic() + patience
                ask_to_end(os.getpid())
            if time.monotonic() >= deadline:
                kill_descendants(os.getpid())
            time.sleep(0.002)
    except ChildProcessError:
        return
