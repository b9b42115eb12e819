"""What the built-in runners share: a run opens a sandbox, starts one process, and closes it when that has ended."""

import asyncio
import contextvars
import math
import os
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from langchain_agent_skills import prompts
from langchain_agent_skills.errors import ConfigurationError, NoSandboxError, SkillError
from langchain_agent_skills.packages import InstallError, ProgramDesk
from langchain_agent_skills.runners.background import Background
from langchain_agent_skills.runners.packages import RunPackages
from langchain_agent_skills.runners.tool_client import with_tool_client
from langchain_agent_skills.runners.translation import (
    folders_of,
    masked_in,
    policy_of,
    result_of,
    with_absolute_paths,
    with_programs,
)
from langchain_agent_skills.sandbox import (
    Backend,
    Capabilities,
    Capture,
    Limits,
    Process,
    SandboxError,
    Unconfined,
)
from langchain_agent_skills.skill import Emit, RunRequest, RunResult, Stream

SECONDS_FOR_FIRST_OUTPUT = 5
_MOST_THREADS = 2048
_loops: dict[int, asyncio.AbstractEventLoop] = {}


class _Job:
    """What a caller and its run, which are on different event loops, know of each other."""

    def __init__(self) -> None:
        self.turn: Future[None] = Future()
        """It can be cancelled until the run has its turn. It is done when the run has ended or is in the background."""
        self.ended: Future[RunResult] = Future()
        self.ended.set_running_or_notify_cancel()  # so that no waiter can cancel it
        self.background: Background | None = None
        self.is_answered = False
        self.cancelled = threading.Event()
        self._stop: Future[None] = Future()

    def cancel(self) -> None:
        self.cancelled.set()
        self._stop.set_result(None)

    def started(self, process: Process, backend: str, is_background: bool) -> None:
        self._stop.add_done_callback(lambda _: process.kill())
        if is_background:
            self.background = Background(process, backend, self.ended)
            self.turn.set_result(None)

    async def do(self, run: Callable[[], Awaitable[RunResult]], turns: asyncio.Semaphore) -> None:
        """Call `run` when its turn comes. A background run gives its turn back once it has started."""
        await turns.acquire()
        if not self.turn.set_running_or_notify_cancel():
            turns.release()
            return
        self.turn.add_done_callback(lambda _: turns.release())
        try:
            self.ended.set_result(await run())
        except BaseException as error:  # even SystemExit belongs to the caller, and must not stop the loop
            self.ended.set_exception(error)
        if not self.turn.done():
            self.turn.set_result(None)


def _loop_for_runs() -> asyncio.AbstractEventLoop:
    """Return this process's loop. A forked worker inherits no thread, so it gets one of its own."""
    if loop := _loops.get(os.getpid()):
        return loop
    new = asyncio.new_event_loop()
    loop = _loops.setdefault(os.getpid(), new)
    if loop is new:
        loop.set_default_executor(ThreadPoolExecutor(_MOST_THREADS, thread_name_prefix="skill-run"))
        threading.Thread(target=loop.run_forever, name="skill-runs", daemon=True).start()
    else:  # another thread was faster
        new.close()
    return loop


class Runner(ABC):
    """Does every run on one event loop, which lasts as long as the process.

    So one bound holds across any number of callers' loops, a sandbox can outlast the call that opened it, and a run
    is cleaned up even if its caller's loop dies. Time spent waiting for a turn does not count as run time.
    """

    capabilities: Capabilities
    """What it can do. A function that wraps it passes this on as an attribute of the same name."""
    _limits = Limits()
    _is_on_this_machine = True
    _packages = RunPackages

    def __init__(
        self,
        *,
        timeout: float = 120,
        max_output: int = 30_000,
        max_concurrency: int | None = None,
        max_timeout: float = math.inf,
    ) -> None:
        if max_concurrency is None:
            max_concurrency = min(32, max(8, 2 * (os.cpu_count() or 1)))
        if min(timeout, max_timeout, max_output, max_concurrency) <= 0:
            raise ConfigurationError("timeout, max_timeout, max_output and max_concurrency must be above zero.")
        self.timeout = timeout
        self.max_timeout = max_timeout
        self.max_output = max_output
        self.max_concurrency = max_concurrency
        self._turns: dict[int, asyncio.Semaphore] = {}
        """One for each process, because a forked worker inherits none of the runs."""

    async def __call__(self, request: RunRequest) -> RunResult:
        """Do one run. Cancelling the call ends its processes.

        Args:
            request: What to run, where, and with which rights.

        Returns:
            Its output and exit code, whether it succeeded or not. Of a background run, its first output.

        Raises:
            SkillError: If it could not start.
        """
        if (request.script is None) == (request.command is None):
            raise SkillError(prompts.sandbox.NOTHING_TO_RUN)
        loop, context, job = asyncio.get_running_loop(), contextvars.copy_context(), _Job()

        def emit(stream: Stream, text: str) -> None:
            if request.on_output and not job.cancelled.is_set() and not job.is_answered:
                with suppress(RuntimeError):  # the caller's loop has closed
                    loop.call_soon_threadsafe(request.on_output, stream, text, context=context)

        turns = self._turns.setdefault(os.getpid(), asyncio.Semaphore(self.max_concurrency))
        asyncio.run_coroutine_threadsafe(job.do(partial(self._run, request, emit, job), turns), _loop_for_runs())
        try:
            await asyncio.wrap_future(job.turn)
            if request.background and job.background:
                request.background(job.background)
                return await job.background.read(SECONDS_FOR_FIRST_OUTPUT)
            return await asyncio.wrap_future(job.ended)
        except SandboxError as error:
            raise self._in_words(error, request) from error
        except OSError as error:
            raise SkillError(prompts.sandbox.failed_outside(error)) from error
        except BaseException as error:
            job.cancel()
            if isinstance(error, asyncio.CancelledError) and not job.turn.cancel():
                with suppress(Exception):  # the caller goes on only when the processes are gone
                    await asyncio.wrap_future(job.ended)
            raise
        finally:
            job.is_answered = True

    @abstractmethod
    def _backend_for(self, request: RunRequest) -> Backend:
        """Return the backend for this run. This may block."""

    async def _run(self, request: RunRequest, emit: Emit, job: _Job) -> RunResult:
        cancelled = job.cancelled
        # Refusals come first, so that nothing is installed for a run that will not start.
        if request.grant.uses_proxy and not self.capabilities.host_lists:
            raise SandboxError("no_host_lists")
        if request.pins and not self._is_on_this_machine and (request.grant.packages or request.grant.npm):
            raise SkillError(prompts.sandbox.NO_LOCK_ELSEWHERE)
        is_background = request.background is not None
        if is_background and not self.capabilities.background:
            raise SkillError(prompts.processes.NOT_OFFERED)
        # LangGraph's development server refuses blocking calls on every event loop, this one too.
        request, backend = await asyncio.to_thread(lambda: (with_absolute_paths(request), self._backend_for(request)))
        packages = self._packages(request, backend, emit, cancelled)
        cleanup = ExitStack()
        sandbox = await backend.open(folders_of(request))
        try:
            policy = policy_of(request, self._limits)
            machine = await sandbox.prepare(policy)
            desk = ProgramDesk(
                [*request.grant.programs, *request.programs],
                lambda text: emit("progress", text),
                request.pins,
                only_pinned=request.is_locked_script,
            )
            # Programs are fetched for the host's system, and an image is always Linux.
            if self._is_on_this_machine and (machine.image is None or sys.platform == "linux"):
                is_confined = backend.name != Unconfined.name
                machine, policy = await asyncio.to_thread(desk.set_up, machine, policy, is_confined, cancelled)
            command, policy = await packages.provide(machine, policy)
            if request.tools:
                command, policy = await asyncio.to_thread(
                    with_tool_client, request.tools, command, policy, machine, cleanup
                )
            if cancelled.is_set():
                raise SandboxError("cancelled")
            timeout = request.timeout or (math.inf if is_background else self.timeout)
            command = replace(
                command,
                timeout=min(timeout, self.max_timeout),
                is_background=is_background,
                is_interactive=is_background and request.stdin is None,
                max_output=request.max_output or self.max_output,
                on_output=emit,
                attend=desk.attend,
                collect=(*command.collect, *desk.records),
            )
            process = await sandbox.start(command, policy)
            job.started(process, backend.name, is_background)
            result = await process.wait()
            told = with_programs(await asyncio.to_thread(result_of, request, result, backend.name), result, desk)
            return packages.add_facts(told, result)
        finally:
            await sandbox.close()
            await packages.close()
            if request.tools:
                await asyncio.to_thread(cleanup.close)

    def _in_words(self, error: SandboxError, request: RunRequest) -> SkillError:
        """Return the error for the model. A remote machine's words may be of any length, and may hold a secret."""
        script = request.script.name if request.script else None
        text = prompts.sandbox.failure(error, type(self).__name__, script)
        if error.reason.startswith("remote_"):
            capture = Capture(request.max_output or self.max_output, masked_in(request))
            capture.feed(text.encode(errors="replace"))
            text = capture.finish()
        if error.reason in ("remote_setup_failed", "remote_no_installer"):
            return InstallError(text)
        if error.reason == "no_sandbox":
            return NoSandboxError(text)
        return SkillError(text)


def backend_of(runner: Runner, folder: Path) -> Backend:
    """Return the backend on which `runner` would run a command in `folder`. This may block."""
    request = RunRequest(workspace=folder, command="true")
    try:
        return runner._backend_for(request)
    except SandboxError as error:
        raise runner._in_words(error, request) from error


def capabilities_of(runner: object) -> Capabilities:
    """Return what a runner says that it can do. One that does not say, such as a plain function, promises nothing."""
    return getattr(runner, "capabilities", Capabilities())
