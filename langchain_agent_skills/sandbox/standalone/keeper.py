"""The first process of a container, which needs Python 3.10. It does one run at a time, until its pipe ends.

A run cannot signal the first process, and cannot read or trace one that is not dumpable. So none can use the pipe.
"""

from __future__ import annotations

import json
import os
import platform
import select
import shutil
import signal
import socket
import sys
import time
from contextlib import suppress
from typing import IO, Any, NoReturn

from . import ports, supervisor
from .frames import CHUNK, ORDER, OUTCOME, STDERR, STDOUT, Pipe, answered, frame, read_frame, spawn
from .jail import install_filter
from .libc import call
from .tree import ask_to_end, deleted_but_open, exceeded_total, kill, written_inodes

PR_SET_DUMPABLE, EVERY_OTHER_PROCESS = 4, -1
_LARGEST_ORDER = 2**26


def main() -> None:
    """Take the port at which runs find their proxy."""
    if os.getpid() != 1:  # anywhere else, ending every other process would end strangers
        sys.exit("The container must have a process table of its own, and no init program.")
    call("prctl", PR_SET_DUMPABLE, 0, 0, 0, 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    Keeper(int(sys.argv[1])).pipe.serve()
    os._exit(0)


class Keeper:
    """Answers the host's connections, and sends it those that a run makes to its proxy."""

    def __init__(self, proxy_port: int) -> None:
        self.pipe = Pipe(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"), self._connect, is_host=False)
        self._listener = socket.create_server(("127.0.0.1", proxy_port), backlog=socket.SOMAXCONN)
        self._servers: ports.Line | None = None
        self._leader = 0
        spawn(self._pass_on_to_proxy)

    def _pass_on_to_proxy(self) -> None:
        while True:
            with suppress(OSError):
                client = self._listener.accept()[0]
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.pipe.carry("proxy", client)

    def _connect(self, purpose: str) -> socket.socket:
        servers, answer = self._servers, list[Any]()
        if purpose == "run":
            near, far = socket.socketpair()
            spawn(self._run, far)
            return near
        if purpose.isdigit() and servers:
            return servers.connect(int(purpose))
        if purpose == "describe":
            return answered(json.dumps(_description()).encode())
        if purpose == "ports" and servers:
            answer = list(servers.ports())
        elif purpose == "files":
            answer = list(written_inodes(1))[:1000]
        elif purpose == "deleted":
            answer = [deleted_but_open(1)]
        elif purpose == "end" and self._leader:
            ask_to_end(self._leader)
        elif purpose == "touch":  # so that the host can see whose files a run makes
            os.mkdir("/tmp/made")
        elif purpose == "kill":
            kill(EVERY_OTHER_PROCESS)
        return answered(" ".join(map(str, answer)).encode())

    def _run(self, host: socket.socket) -> None:
        with host, host.makefile("rb") as source:
            first = read_frame(source, _LARGEST_ORDER)
            if first and first[0] == ORDER:
                outcome = self._do(json.loads(first[2]), host, source)
                host.sendall(frame(OUTCOME, json.dumps(outcome).encode()))
            host.shutdown(socket.SHUT_RDWR)

    def _do(self, order: dict[str, Any], host: socket.socket, source: IO[bytes]) -> dict[str, Any]:
        name, *arguments = order["argv"]
        search_path = order["env"].get("PATH", os.defpath)
        program = shutil.which(name, path=search_path) or shutil.which(os.path.basename(name), path=search_path)
        if program is None:
            return {"no_program": True}
        lines = self._open_lines(order)
        (stdin, to_stdin), (from_stdout, stdout), (from_stderr, stderr) = os.pipe(), os.pipe(), os.pipe()
        streams = (stdin, stdout, stderr)
        self._leader = os.fork() or self._supervise([program, *arguments], order, streams, lines)
        for fd in (*streams, *lines.values()):
            os.close(fd)
        spawn(_feed, source, to_stdin)
        outcome = _watch(self._leader, order, {from_stdout: STDOUT, from_stderr: STDERR}, host)
        self._servers = None
        for left in os.scandir("/dev/shm"):
            with suppress(OSError):
                shutil.rmtree(left) if left.is_dir(follow_symlinks=False) else os.unlink(left)
        return outcome

    def _open_lines(self, order: dict[str, Any]) -> dict[str, int]:
        """Return the supervisor's ends of the lines in `ports`. The pipe stands in for the host at the other ends."""
        lines = {}
        if order["offers"]:
            ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            self._servers, lines["offer"] = ports.Line(ours), theirs.detach()
        if order["reaches"]:
            ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            ports.answer(ours, lambda: set(map(int, self.pipe.ask("ports").split())), lambda n: self.pipe.open(str(n)))
            lines["reach"] = theirs.detach()
        return lines

    def _supervise(
        self, argv: list[str], order: dict[str, Any], streams: tuple[int, ...], lines: dict[str, int]
    ) -> NoReturn:
        """Turn this forked process into the same supervisor that every backend has."""
        try:
            for number, fd in enumerate(streams):
                os.dup2(fd, number)
            kept = {0, 1, 2, self._listener.fileno(), *lines.values()}  # it never offers a port that it holds itself
            for fd in set(map(int, os.listdir("/proc/self/fd"))) - kept:
                with suppress(OSError):
                    os.close(fd)
            os.chdir(order["cwd"])
            os.environ.clear()
            os.environ.update(order["env"])
            settings = {**lines, "rlimits": dict(order["rlimits"]), "left_running": order["left_running"]}
            install_filter(bytes.fromhex(order["filter"]), 0)
            supervisor.supervise(1, argv, settings)
        except BaseException as error:
            os.write(2, os.fsencode(f"The run could not start: {error}\n"))
        os._exit(126)


def _feed(source: IO[bytes], stdin: int) -> None:
    with suppress(OSError, ValueError), open(stdin, "wb") as sink:  # a script need not read its input
        while (received := read_frame(source)) and received[2]:
            sink.write(received[2])
            sink.flush()


def _watch(leader: int, order: dict[str, Any], outputs: dict[int, int], host: socket.socket) -> dict[str, Any]:
    """Send the run's output, and hold it to its totals. When this returns, no process but the keeper is left."""
    outcome: dict[str, Any] = {}

    def wait() -> None:
        code = os.waitstatus_to_exitcode(os.waitpid(leader, 0)[1])
        outcome["code"] = code if code >= 0 else 128 - code
        with suppress(ChildProcessError):
            while True:
                kill(EVERY_OTHER_PROCESS)
                os.wait()

    waiting, next_look = spawn(wait), time.monotonic() + order["tick"]
    while outputs:
        for fd in select.select(list(outputs), [], [], order["tick"])[0]:
            if data := os.read(fd, CHUNK):
                host.sendall(frame(outputs[fd], data))
            else:
                del outputs[fd]
                os.close(fd)
        if time.monotonic() >= next_look:
            if resource := exceeded_total(leader, order["processes"], order["memory"]):
                outcome.setdefault("exceeded", resource)
                kill(EVERY_OTHER_PROCESS)
            next_look = time.monotonic() + order["tick"]
    waiting.join()
    return outcome


def _description() -> dict[str, Any]:
    return {
        "python": os.path.realpath(sys.executable),
        "version": platform.python_version(),
        "build": " ".join([sys.version, platform.machine(), *platform.libc_ver()]),
        "machine": platform.machine(),
        "search_path": os.get_exec_path(),
        "programs": {name: shutil.which(name) for name in ("bash", "node")},
    }
