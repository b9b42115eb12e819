"""The backend: the proof that an engine works, and one process in a container."""

import asyncio
import json
import os
import shlex
import shutil
import socket
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from langchain_agent_skills.sandbox.api import MEGABYTE, Capabilities, Folders, Image, Machine, Policy, Result
from langchain_agent_skills.sandbox.confined import PROXY_PORT, with_proxy_variables
from langchain_agent_skills.sandbox.container.berths import Berth, Berths, shared_folder
from langchain_agent_skills.sandbox.container.engine import Container, refuse
from langchain_agent_skills.sandbox.container.mounts import binds_for, identity_of, inside, plan_for, translator
from langchain_agent_skills.sandbox.events import DiskFull, Event, LeftRunning, SandboxError
from langchain_agent_skills.sandbox.interpreters import with_installed_tsx
from langchain_agent_skills.sandbox.limits import DiskLimit, rlimits, total_reached
from langchain_agent_skills.sandbox.linux import namespaces_filter, tops_in_tmp
from langchain_agent_skills.sandbox.local import link_into_home
from langchain_agent_skills.sandbox.policy import Rules, rules_for
from langchain_agent_skills.sandbox.process import (
    BACKGROUND_TICK,
    GRACE,
    SECONDS_TO_END_BY_ITSELF,
    left_running_marker,
)
from langchain_agent_skills.sandbox.standalone import frames
from langchain_agent_skills.sandbox.standalone.frames import Pipe, frame, read_frame, spawn
from langchain_agent_skills.sandbox.standalone.output import read_note
from langchain_agent_skills.sandbox.threaded import ThreadedProcess, ThreadedSandbox

DEFAULT_IMAGE = "python:3.12"
ENGINE_VARIABLE = "LANGCHAIN_AGENT_SKILLS_ENGINE"
_SECONDS_TO_PULL, _SECONDS_TO_START = 900, 120
_TICK = 0.05
_THREADS_FOR_A_PROCESS = 32


@dataclass(frozen=True)
class _Proven:
    """An engine that has run the image, and what it found there."""

    engine: Sequence[str]
    user: str
    image: Image
    search_path: list[str]
    programs: dict[str, str | None]
    filter: bytes
    """What the engine's own seccomp profile leaves open is closed as in the other backends."""


class Containers:
    """Runs each process in a container that mounts only what its policy names. It runs nothing until it is proven.

    Args:
        image: The image's name.
        engine: The engine's command. By default that of `ENGINE_VARIABLE`, or else the first of docker and podman.
        idle_seconds: How long a container waits for its conversation's next process.
    """

    name = "container"
    capabilities = Capabilities(host_lists=True, services=True, interactive=True, background=True)

    def __init__(self, image: str = DEFAULT_IMAGE, engine: Sequence[str] = (), idle_seconds: float = 300) -> None:
        self.image, self._engine, self._idle_seconds = image, engine, idle_seconds
        self._proven: _Proven | None = None
        self._lock = threading.Lock()
        self._berths: dict[int, Berths] = {}
        """For each process, because a forked worker must not write to its parent's pipes."""
        self.apart = _Apart(self)
        """The same backend, but each process gets a container that has served no other, and never will."""

    async def open(self, folders: Folders, *, is_shared: bool = True) -> "ContainerSandbox":
        proven = self._proven or await asyncio.to_thread(self.prove)
        berths = self._berths.setdefault(os.getpid(), Berths(self._idle_seconds))
        return ContainerSandbox(folders, self.image, proven, berths, is_shared)

    def close(self) -> None:
        """Remove the idle containers now. This blocks."""
        if berths := self._berths.get(os.getpid()):
            berths.close()

    def prove(self) -> _Proven:
        """Find an engine that runs the image. This blocks, and raises `SandboxError` if there is none."""
        with self._lock:
            problems = {}
            for engine in () if self._proven else self._engines():
                try:
                    self._proven = self._try(engine)
                    break
                except (OSError, ValueError) as error:
                    problems[os.path.basename(engine[0])] = str(error)
            if self._proven is None:
                raise SandboxError("no_sandbox", problems=problems or {self.name: f"{ENGINE_VARIABLE} is none"})
            return self._proven

    def _engines(self) -> list[Sequence[str]]:
        named = list(self._engine) or shlex.split(os.environ.get(ENGINE_VARIABLE, ""))
        if named == ["none"]:
            return []
        return [named] if named else [["docker"], ["podman"]]

    def _try(self, engine: Sequence[str]) -> _Proven:
        if not shutil.which(engine[0]):
            raise OSError("it is not installed")
        # An engine that runs without root maps its root to the host's user, and any other user to a stranger.
        uid, gid = (0, 0) if sys.platform == "win32" else (os.geteuid(), os.getegid())  # Windows says 0 of every file
        for user in dict.fromkeys((f"{uid}:{gid}", "0:0")):
            with shared_folder() as folder:
                container = Container(engine, self.image, [f"--user={user}"], [(str(folder), "/tmp", True)])
                try:
                    answer = container.pipe.ask("describe", _SECONDS_TO_PULL)
                    container.pipe.ask("touch")
                finally:
                    said = container.close()
                if not answer:
                    raise OSError(said)
                if (folder / "made").exists() and (folder / "made").stat().st_uid == uid:
                    found = json.loads(answer)
                    image = Image(f"{self.image} {found['build']}", found["python"], found["version"])
                    calls = namespaces_filter(False, machine=found["machine"])
                    return _Proven(engine, user, image, found["search_path"], found["programs"], calls)
        raise OSError("its containers cannot write this machine's files as the application's user")


class _Apart:
    name, capabilities = Containers.name, Containers.capabilities

    def __init__(self, backend: Containers) -> None:
        self._backend = backend

    async def open(self, folders: Folders) -> "ContainerSandbox":
        return await self._backend.open(folders, is_shared=False)


class ContainerSandbox(ThreadedSandbox):
    """Borrows a berth for each process. Closing it leaves the containers for the conversation's next sandbox."""

    def __init__(self, folders: Folders, image: str, proven: _Proven, berths: Berths, is_shared: bool) -> None:
        super().__init__(folders, Containers.capabilities)
        self._image, self._proven, self._berths, self._is_shared = image, proven, berths, is_shared
        self._lent: dict[str, Berth] = {}

    def _prepare(self, policy: Policy, cleanup: ExitStack) -> Machine:
        berth = cleanup.enter_context(self._berths.lend(self._folders, is_shared=self._is_shared))
        self._lent[inside(berth.scratch)] = berth
        image, programs = self._proven.image, berth.scratch / ".bin"
        for folder in (programs, berth.scratch / "home"):
            folder.mkdir()
        for name in ("python", "python3"):
            _add_command(programs / name, image.python)
        home = self._folders.home or berth.scratch / "home"
        link_into_home(policy.read, str(home), cleanup)
        interpreters = {name: (path,) for name, path in self._proven.programs.items() if path}
        roots = [*policy.code, *policy.read, *policy.write, self._folders.work, self._folders.tmp, home, berth.root]
        return Machine(
            interpreters=with_installed_tsx({"python": (image.python,), **interpreters}),
            search_path=[inside(programs), *self._proven.search_path],
            scratch=inside(berth.scratch),
            home=inside(home),
            tmp=inside(self._folders.tmp or berth.tmp),
            variables={"LANG": "C.UTF-8", "USER": "user"} | {name: os.environ[name] for name in {"TZ"} & {*os.environ}},
            path_separator=":",
            translate=translator(map(Path, filter(None, roots))),
            image=image,
            spare=berth.scratch,
        )

    def _run(self, process: ThreadedProcess) -> Result:
        from langchain_agent_skills.sandbox.proxy import open_proxy  # now, because it is slow to import

        command, policy, machine = process.command, process.policy, process.machine
        berth = self._lent.pop(machine.scratch)
        for name, content in command.files.items():
            (berth.scratch / name).write_bytes(content)
        home, tmp = self._folders.home or berth.scratch / "home", self._folders.tmp or berth.tmp
        on_host = replace(machine, scratch=str(berth.scratch), home=str(home), tmp=str(tmp))
        rules = rules_for(policy, self._folders, on_host, has_own_programs=True)
        container, env = self._container(berth, rules, machine.home), dict(command.env)
        if "/tmp" not in rules.access and env.get("TMPDIR") == machine.tmp:
            env["TMPDIR"] = "/tmp"
        with ExitStack() as cleanup:
            proxy, port = None, None
            if policy.services or policy.hosts or policy.network:
                (berth.scratch / ".proxy").mkdir()
                proxy = cleanup.enter_context(open_proxy(policy, berth.scratch / ".proxy", has_socket=False))
                port = proxy.listen_on_loopback()
                env = with_proxy_variables(env, _translated(proxy.environment(PROXY_PORT), machine))
                env |= _translated(proxy.service_variables(PROXY_PORT), machine)
            container.connect = partial(_connect, policy, port)
            cleanup.callback(setattr, container, "connect", refuse)
            code, events = _Run(process, container, rules).to_end(env, self._proven.filter)
            events += proxy.events if proxy else ()
        if os.path.lexists(left_running_marker(berth.scratch)):
            events.append(LeftRunning())
        collected = {name: read_note(str(berth.scratch), name) for name in command.collect}
        return replace(process.result(code), events=tuple(events), collected=collected, sees=rules.sees)

    def _container(self, berth: Berth, rules: Rules, home: str) -> Container:
        plan = plan_for(rules)
        berth.mount_points |= set(map(os.path.basename, tops_in_tmp(plan)))
        # The keeper counts processes. This limit only stops a flood between two of its counts.
        most_threads = (rules.limits.processes + frames.MOST_CONNECTIONS // 8) * _THREADS_FOR_A_PROCESS
        options = [f"--user={self._proven.user}", f"--pids-limit={most_threads}"]

        def start() -> Container:
            users = berth.root / "passwd"  # the image knows nothing of the host's user
            users.write_bytes(os.fsencode(f"user:x:{self._proven.user}::{home}:/bin/sh\n"))
            binds = binds_for({"/etc/passwd": ("read", str(users)), **plan}, berth.root)
            container = Container(self._proven.engine, self._image, options, binds)
            with suppress(OSError):
                if container.pipe.ask("describe", _SECONDS_TO_START):
                    return container
            raise SandboxError("container_failed", said=container.close())

        return berth.container((identity_of(plan), most_threads), start)


def _add_command(place: Path, program: str) -> None:
    if sys.platform == "win32":  # where a link needs a privilege, and cannot name a path of the image
        place.write_bytes(f'#!/bin/sh\nexec {shlex.quote(program)} "$@"\n'.encode())
        place.chmod(0o755)
    else:
        place.symlink_to(program)


def _translated(variables: dict[str, str], machine: Machine) -> dict[str, str]:
    return {name: "/dev/null" if value == os.devnull else machine.translate(value) for name, value in variables.items()}


def _connect(policy: Policy, proxy_port: int | None, purpose: str) -> socket.socket:
    """Answer a connection from a container, with the rights of the process that is in it now."""
    if purpose == "proxy" and proxy_port:
        sock = socket.create_connection(("127.0.0.1", proxy_port))
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return sock
    if policy.servers and purpose == "ports":
        return frames.answered(" ".join(map(str, policy.servers.ports())).encode())
    if policy.servers and purpose.isdigit():
        return policy.servers.connect(int(purpose))
    return refuse(purpose)


class _Servers:
    """The `Servers` of a process, until it has ended and its container may serve another."""

    def __init__(self, pipe: Pipe) -> None:
        self._pipe = pipe
        self.has_ended = False

    def numbers(self, question: str) -> set[int]:
        with suppress(OSError, ValueError):
            return set() if self.has_ended else set(map(int, self._pipe.ask(question).split()))
        return set()

    def ports(self) -> set[int]:
        return self.numbers("ports")

    def connect(self, port: int) -> socket.socket:
        if port not in self.ports():
            raise ConnectionRefusedError(f"nothing listens on port {port}")
        return self._pipe.open(str(port))


class _Run:
    """The host's side of one process: its streams, its time and its disk. The keeper watches the other limits."""

    def __init__(self, process: ThreadedProcess, container: Container, rules: Rules) -> None:
        self._process, self._container, self._limits = process, container, rules.limits
        self._disk = None if rules.limits.disk_bytes is None else DiskLimit(rules, rules.limits.disk_bytes)
        self._tick = BACKGROUND_TICK if process.command.is_background else _TICK
        self._scratch = rules.scratch
        self._outcome: dict[str, Any] = {}
        self._events: list[Event] = []

    def to_end(self, env: dict[str, str], calls: bytes) -> tuple[int | None, list[Event]]:
        """Return the exit code, which is None at the time limit, and what happened."""
        process, servers = self._process, _Servers(self._container.pipe)
        process.servers, process.find_open_files = servers, partial(servers.numbers, "files")
        with self._container.pipe.open("run") as sock:
            spawn(self._send, sock, self._order(env, calls))
            receiving = spawn(self._receive, sock)
            try:
                is_in_time = self._watch(receiving, servers)
            finally:
                self._stop(receiving)
                servers.has_ended = True
                if not self._outcome:  # nothing says that its processes are gone
                    raise SandboxError("container_failed", said=self._container.close())
        if "no_program" in self._outcome:
            raise SandboxError("no_program", program=process.command.argv[0])
        if reached := total_reached(self._limits, self._outcome.get("exceeded")):
            self._events.append(reached)
        if self._disk and self._disk.is_full():
            self._events.append(DiskFull(self._disk.limit))
        return self._outcome["code"] if is_in_time else None, self._events

    def _order(self, env: dict[str, str], calls: bytes) -> bytes:
        command, limits = self._process.command, self._limits
        if self._disk:
            limits = replace(limits, file_bytes=min(limits.file_bytes, self._disk.largest_file))
        order = {
            "argv": list(command.argv),
            "cwd": self._process.machine.translate(str(command.cwd)),
            "env": env,
            "filter": calls.hex(),
            "rlimits": list(rlimits(limits).items()),
            "processes": limits.processes,
            "memory": limits.memory_mb * MEGABYTE,
            "tick": self._tick,
            "left_running": inside(left_running_marker(self._scratch)),
            "offers": command.is_background,
            "reaches": self._process.policy.servers is not None,
        }
        return json.dumps(order).encode()

    def _send(self, sock: socket.socket, order: bytes) -> None:
        with suppress(OSError):
            sock.sendall(frame(frames.ORDER, order))
            for text in iter(self._process.input.get, None):
                data = text.encode(errors="replace")
                for start in range(0, len(data), frames.CHUNK):
                    sock.sendall(frame(frames.STDIN, data[start : start + frames.CHUNK]))
            sock.sendall(frame(frames.STDIN))

    def _receive(self, sock: socket.socket) -> None:
        with suppress(OSError), sock.makefile("rb") as source:
            while received := read_frame(source):
                kind, _, data = received
                if kind == frames.OUTCOME:
                    self._outcome = json.loads(data)
                    return
                (self._process.stdout if kind == frames.STDOUT else self._process.stderr).feed(data)

    def _watch(self, receiving: threading.Thread, servers: _Servers) -> bool:
        """Wait until it has ended or must be stopped. Return False at the time limit."""
        command = self._process.command
        left, last_tick = command.timeout, time.monotonic()
        while left > 0:
            receiving.join(self._tick)
            if not receiving.is_alive() or self._process.killed.is_set():
                return True
            if self._disk and (reached := self._disk.broken_by(lambda: sum(servers.numbers("deleted")))):
                self._events.append(reached)
                return True
            now = time.monotonic()
            if not command.attend():
                left -= now - last_tick
            last_tick = now
        return False

    def _stop(self, receiving: threading.Thread) -> None:
        pipe = self._container.pipe
        with suppress(OSError):
            if receiving.is_alive() and self._process.command.is_background and not self._events:
                pipe.ask("end")
                receiving.join(SECONDS_TO_END_BY_ITSELF)
            deadline = time.monotonic() + GRACE
            while receiving.is_alive() and time.monotonic() < deadline:
                pipe.ask("kill")
                receiving.join(_TICK)
