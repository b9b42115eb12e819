"""What backends share. Each process is watched by a thread, which cleans up whatever becomes of the caller's loop."""

import asyncio
import queue
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from typing import TypeVar

from langchain_agent_skills.sandbox.api import Capabilities, Command, Folders, Machine, Policy, Result, Servers, Stream
from langchain_agent_skills.sandbox.capture import Capture
from langchain_agent_skills.sandbox.events import SandboxError
from langchain_agent_skills.sandbox.servers import JoinedServers
from langchain_agent_skills.sandbox.standalone.tree import written_inodes

T = TypeVar("T")


def in_thread(work: Callable[[], T], *, daemon: bool = False) -> "Future[T]":
    """Start blocking work on a thread of its own. Cancelling does not stop it."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="skill-sandbox", daemon=daemon).start()
    return future


class ThreadedProcess:
    """A `Process`, with what the thread that watches it needs."""

    ended: "Future[Result]"

    def __init__(self, command: Command, policy: Policy, machine: Machine) -> None:
        self.command, self.policy, self.machine = command, policy, machine
        self.stdout = Capture(command.max_output, command.masked, partial(command.on_output, "stdout"))
        self.stderr = Capture(command.max_output, command.masked, partial(command.on_output, "stderr"))
        self.servers: Servers = JoinedServers()
        self.leader: int | None = None
        """The id of its first process, while that runs on this machine."""
        self.find_open_files: Callable[[], set[int]] = set
        """Answers `open_files` for a process that has no leader on this machine."""
        self.killed = threading.Event()
        self.input: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        """None closes it."""
        self.input.put(command.stdin or "")
        if not command.is_interactive:
            self.input.put(None)

    async def wait(self) -> Result:
        return await asyncio.wrap_future(self.ended)

    def output(self, stream: Stream = "stdout") -> str:
        return (self.stdout if stream == "stdout" else self.stderr).so_far()

    def take_output(self, stream: Stream = "stdout") -> str:
        return (self.stdout if stream == "stdout" else self.stderr).take()

    def open_files(self) -> set[int]:
        leader = self.leader
        return written_inodes(leader) if leader else self.find_open_files()

    def write(self, text: str) -> None:
        if not self.command.is_interactive:
            raise SandboxError("not_interactive")
        self.input.put(text)

    def kill(self) -> None:
        self.killed.set()

    def result(self, exit_code: int | None) -> Result:
        """Return its output, once there is no more."""
        stdout, stderr = self.stdout.finish(), self.stderr.finish()
        overflow = {"stdout": self.stdout.overflow(), "stderr": self.stderr.overflow()}
        overflow = {stream: text for stream, text in overflow.items() if text}
        binary = {"stdout": self.stdout.binary(), "stderr": self.stderr.binary()}
        binary = {stream: data for stream, data in binary.items() if data}
        return Result(stdout=stdout, stderr=stderr, exit_code=exit_code, overflow=overflow, binary=binary)


class ThreadedSandbox(ABC):
    """A `Sandbox` made of two blocking methods."""

    def __init__(self, folders: Folders, capabilities: Capabilities) -> None:
        self._folders = folders
        self._capabilities = capabilities
        self._prepared: dict[str, ExitStack] = {}
        """The clean-up of each machine that has no process yet, by its scratch folder."""
        self._running: set[ThreadedProcess] = set()

    @abstractmethod
    def _prepare(self, policy: Policy, cleanup: ExitStack) -> Machine:
        """Make room for a process. `cleanup` is closed when it has ended."""

    @abstractmethod
    def _run(self, process: ThreadedProcess) -> Result:
        """Run it to its end, and give up soon after it is killed."""

    async def prepare(self, policy: Policy) -> Machine:
        with ExitStack() as cleanup:
            machine = await asyncio.wrap_future(in_thread(partial(self._prepare, policy, cleanup)))
            self._prepared[machine.scratch] = cleanup.pop_all()
        return machine

    async def start(self, command: Command, policy: Policy) -> ThreadedProcess:
        if policy.hosts and not self._capabilities.host_lists:
            raise SandboxError("no_host_lists")
        if command.is_interactive and not self._capabilities.interactive:
            raise SandboxError("not_interactive")
        machine = command.machine or await self.prepare(policy)
        cleanup = self._prepared.pop(machine.scratch)
        process = ThreadedProcess(command, policy, machine)
        cleanup.callback(process.input.put, None)

        def watch() -> Result:
            with cleanup:
                return self._run(process)

        process.ended = in_thread(watch, daemon=command.is_background)
        self._running.add(process)
        process.ended.add_done_callback(lambda _: self._running.discard(process))
        return process

    async def close(self) -> None:
        running = list(self._running)
        for process in running:
            process.kill()
        while self._prepared:
            _, cleanup = self._prepared.popitem()
            await asyncio.wrap_future(in_thread(cleanup.close))
        await asyncio.gather(*(process.wait() for process in running), return_exceptions=True)
