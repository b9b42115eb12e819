"""The background processes of this worker: whose they are, how many there may be, and when they end."""

import asyncio
import atexit
import contextlib
import os
import threading
import time
import uuid
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import wait
from dataclasses import replace
from typing import Any

from langchain_agent_skills import prompts
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.sandbox import JoinedServers, SandboxError, Servers, forwarded
from langchain_agent_skills.skill import BackgroundRun, Run, RunRequest, RunResult
from langchain_agent_skills.thread import Caller, files_of
from langchain_agent_skills.workspace import BackgroundFiles, Checkout, Workspace

MOST_IN_A_CONVERSATION = 5
MOST_IN_ALL = 32
IDLE_SECONDS = 30 * 60
SECONDS_BETWEEN_CHECKS = 15.0
_MOST_ENDED = 200
"""How many processes are remembered whose end no model has been told of."""
_SECONDS_FOR_OUTPUT = 5
_SECONDS_TO_END = 30
_SECONDS_FOR_A_PORT = 10

_Conversation = tuple[object, ...]
_processes: dict[str, "BackgroundProcess"] = {}
_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_processes.clear)


class BackgroundProcess:
    """One background run, from the moment that there is room for it until its end has been reported."""

    files: BackgroundFiles
    """Set before it starts."""

    def __init__(self, run: Run, request: RunRequest, conversation: _Conversation) -> None:
        self.id = f"p-{uuid.uuid4().hex[:8]}"
        self.run = replace(run, pending=replace(run.pending, runtime=None))
        self.request = replace(request, on_output=None)
        self.conversation = conversation
        self.other_servers = _servers_of(conversation, but=self)
        self.used_at = time.monotonic()
        self.forwards: set[object] = set()
        """While the application forwards a port, the conversation is not idle."""
        self.handle: BackgroundRun | None = None
        self.closed = threading.Event()
        self._stopped_because: str | None = None

    @property
    def has_ended(self) -> bool:
        """Whether it has run, and is gone."""
        return self.handle is not None and self.handle.ended.done()

    def started(self, handle: BackgroundRun) -> None:
        """Take the run from its runner."""
        self.files.use_for(handle)
        self.handle = handle
        threading.Thread(target=self._watch, args=[handle], name="skill-process", daemon=True).start()

    async def manage(self, run: Run) -> RunResult:
        """Do `run.action`, and return what the process has printed since it was last read."""
        assert self.handle is not None
        if run.action == "input":
            if self.has_ended:
                raise SkillError(prompts.processes.has_ended(self.id))
            if not _has_rights_of(run, self.run):
                raise SkillError(prompts.processes.RIGHTS_CHANGED)
            self.handle.process.write(run.pending.stdin or "")
        if run.action == "stop" and not self.has_ended:
            self.stop(prompts.processes.STOPPED)
            await asyncio.to_thread(wait, [self.handle.ended], _SECONDS_TO_END)
        try:
            return await self.handle.read(_SECONDS_FOR_OUTPUT)
        except SandboxError as error:
            _forget(self)
            raise SkillError(prompts.sandbox.failure(error, self.id, self.run.pending.script)) from error

    async def told(self, result: RunResult) -> RunResult:
        """Return `result` with the state of the process in words. One whose end is told is forgotten."""
        if result.is_running and self.handle:
            ports = await asyncio.to_thread(self.handle.process.servers.ports)
            note = prompts.processes.running(self.id, sorted(ports), self.run.pending.timeout)
            return replace(result, exit_code=None, notes=(*result.notes, note))
        _forget(self)
        if self._stopped_because:  # its exit code is our own signal's
            return replace(result, exit_code=None, hint=None, notes=(*result.notes, self._stopped_because))
        return replace(result, notes=(*result.notes, prompts.processes.ENDED))

    def artifact(self, result: RunResult) -> dict[str, Any]:
        """Return what the application is told of it."""
        return {"process_id": self.id, "running": result.is_running}

    def stop(self, reason: str) -> None:
        """Have it ended soon. `reason` is for the model."""
        self._stopped_because = self._stopped_because or reason
        if self.handle:
            self.handle.process.kill()

    def _watch(self, handle: BackgroundRun) -> None:
        try:
            while wait([handle.ended], SECONDS_BETWEEN_CHECKS).not_done:
                if self.files.is_deleted():  # by another worker
                    self.stop(prompts.processes.STOPPED)
                elif not self.forwards and time.monotonic() - self.used_at > IDLE_SECONDS:
                    self.stop(prompts.processes.was_idle(IDLE_SECONDS))
            self.files.close()
            if self.files.is_deleted():
                _forget(self)
        finally:
            self.closed.set()


@contextlib.asynccontextmanager
async def room_for(
    run: Run, request: RunRequest, workspace: Workspace, files: Checkout
) -> AsyncIterator[BackgroundProcess | None]:
    """Yield the process that a run is to become within the block, or None if it is not a background run.

    Raises:
        SkillError: If this run cannot be one, or there are too many.
    """
    if not run.pending.background:
        yield None
        return
    if run.grant.is_privileged:  # it must not meet what the model writes later: input, requests or files
        raise SkillError(prompts.processes.IS_PRIVILEGED)
    if files.is_own_copy:
        raise SkillError(prompts.processes.BESIDE_OTHERS)
    process = BackgroundProcess(run, request, _conversation_of(workspace))
    _admit(process)
    try:
        process.files = await asyncio.to_thread(files.for_background)
        yield process
    except BaseException:
        _forget(process)
        process.stop(prompts.processes.STOPPED)  # nobody would learn its id
        raise
    finally:
        if process.handle is None:
            _forget(process)
            if hasattr(process, "files"):
                await asyncio.to_thread(process.files.close)


async def find_process(caller: Caller, process_id: str) -> BackgroundProcess:
    """Return one of the caller's processes, or raise a `SkillError` that is the same for another conversation's."""
    own = _used(_conversation_of((await files_of(caller)).workspace))
    for process in own:
        if process.id == process_id and process.handle:
            if not await asyncio.to_thread(process.files.is_deleted):
                return process
            _forget(process)
    raise SkillError(prompts.processes.unknown(process_id, _running_ids(own)))


def servers_in(workspace: Workspace) -> Servers | None:
    """Return the servers that a conversation's next run may reach, or None if it has no process."""
    conversation = _conversation_of(workspace)
    return _servers_of(conversation) if _running_ids(_used(conversation)) else None


@contextlib.contextmanager
def forward_port(workspace: Workspace, port: int) -> Iterator[str]:
    """Do as `SkillToolkit.forward_port` says."""
    conversation = _conversation_of(workspace)
    servers, own, mark = _servers_of(conversation), _used(conversation), object()
    deadline = time.monotonic() + _SECONDS_FOR_A_PORT
    while not _listens(servers, port):
        if not _running_ids(own):
            raise SkillError(prompts.processes.nothing_to_forward(workspace.thread_id))
        if time.monotonic() > deadline:
            raise SkillError(prompts.processes.not_listening(port, sorted(servers.ports())))
        time.sleep(0.1)
    try:
        for process in own:
            process.forwards.add(mark)
        with forwarded(servers, port) as hosts_port:
            yield f"http://127.0.0.1:{hosts_port}"
    finally:
        for process in _used(conversation):
            process.forwards.discard(mark)


def _listens(servers: Servers, port: int) -> bool:
    if port in servers.ports():
        return True
    with contextlib.suppress(OSError), servers.connect(port):  # those of an unconfined process are not listed
        return True
    return False


def _has_rights_of(now: Run, started: Run) -> bool:
    """Tell whether a caller could still start a process with the hosts, secrets and files that this one has."""
    has_hosts = set(started.grant.hosts) <= set(now.grant.hosts)
    has_files = set(started.grant.read) <= set(now.grant.read)
    return has_hosts and has_files and started.grant.keys_digest == now.grant.keys_digest


def _admit(process: BackgroundProcess) -> None:
    with _lock:
        everyone = list(_processes.values())
        own = _running_ids([each for each in everyone if each.conversation == process.conversation])
        if len(own) >= MOST_IN_A_CONVERSATION:
            raise SkillError(prompts.processes.too_many_here(own))
        if len(_running_ids(everyone)) >= MOST_IN_ALL:
            raise SkillError(prompts.processes.too_many_in_all(MOST_IN_ALL))
        for forgotten in [each for each in everyone if each.has_ended][:-_MOST_ENDED]:
            _forget(forgotten)
        _processes[process.id] = process


def _forget(process: BackgroundProcess) -> None:
    _processes.pop(process.id, None)


def _conversation_of(workspace: Workspace) -> _Conversation:
    return workspace.root, workspace.tenant, workspace.thread_id, workspace.anonymous


def _of(conversation: _Conversation) -> list[BackgroundProcess]:
    return [process for process in _processes.copy().values() if process.conversation == conversation]


def _used(conversation: _Conversation) -> list[BackgroundProcess]:
    """Return a conversation's processes, and note that it is not idle."""
    own = _of(conversation)
    for process in own:
        process.used_at = time.monotonic()
    return own


def _running_ids(processes: list[BackgroundProcess]) -> list[str]:
    return [process.id for process in processes if not process.has_ended]


def _servers_of(conversation: _Conversation, but: BackgroundProcess | None = None) -> Servers:
    def current() -> list[Servers]:
        others = [process for process in _of(conversation) if process is not but and not process.has_ended]
        return [process.handle.process.servers for process in others if process.handle]

    return JoinedServers(current)


@atexit.register
def _end_all() -> None:
    """Let the processes save their files. They would end with this worker anyway."""
    started = [process for process in _processes.copy().values() if process.handle]
    for process in started:
        process.stop(prompts.processes.STOPPED)
    for process in started:
        process.closed.wait(_SECONDS_TO_END)
