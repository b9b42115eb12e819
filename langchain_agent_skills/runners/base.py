"""What the built-in runners share: a run is a sandbox that is opened, runs one process, and is closed."""

import asyncio
import contextvars
import os
import threading
from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from langchain_agent_skills import prompts
from langchain_agent_skills.errors import ConfigurationError, NoSandboxError, SkillError
from langchain_agent_skills.packages import InstallError, LocalInstaller, as_wanted, granted_packages
from langchain_agent_skills.runners.translation import (
    command_of,
    folders_of,
    masked_in,
    policy_of,
    result_of,
    with_absolute_paths,
)
from langchain_agent_skills.sandbox import (
    Backend,
    Capabilities,
    Capture,
    Command,
    Limits,
    Machine,
    Policy,
    SandboxError,
)
from langchain_agent_skills.skill import Emit, RunRequest, RunResult, Stream

_SECONDS_TO_NOTICE_A_CANCELLATION = 0.05


class Runner(ABC):
    """Gives each run a thread and an event loop of its own.

    So one bound holds across any number of callers' loops, and a run is cleaned up even if its caller's loop dies.
    Time spent waiting for a thread does not count as run time.
    """

    capabilities: Capabilities
    """What it can do. A function that wraps it passes this on as an attribute of the same name."""
    _limits = Limits()
    _installer = LocalInstaller()

    def __init__(self, *, timeout: float = 120, max_output: int = 30_000, max_concurrency: int | None = None) -> None:
        if max_concurrency is None:
            max_concurrency = min(32, max(8, 2 * (os.cpu_count() or 1)))
        if min(timeout, max_output, max_concurrency) <= 0:
            raise ConfigurationError("timeout, max_output and max_concurrency must be above zero.")
        self.timeout = timeout
        self.max_output = max_output
        self.max_concurrency = max_concurrency
        self._pools: dict[int, ThreadPoolExecutor] = {}

    async def __call__(self, request: RunRequest) -> RunResult:
        """Do one run. Cancelling the call ends its processes.

        Args:
            request: What to run, where, and with which rights.

        Returns:
            Its output and exit code, whether it succeeded or not.

        Raises:
            SkillError: If it could not start.
        """
        if (request.script is None) == (request.command is None):
            raise SkillError(prompts.sandbox.NOTHING_TO_RUN)
        loop, context, cancelled = asyncio.get_running_loop(), contextvars.copy_context(), threading.Event()

        def emit(stream: Stream, text: str) -> None:
            if request.on_output and not cancelled.is_set():
                with suppress(RuntimeError):  # the caller's loop has closed
                    loop.call_soon_threadsafe(request.on_output, stream, text, context=context)

        # One pool for each process, because a forked worker inherits none of the threads.
        pool = self._pools.get(os.getpid()) or self._pools.setdefault(
            os.getpid(), ThreadPoolExecutor(self.max_concurrency, thread_name_prefix="skill-run")
        )
        job = pool.submit(context.copy().run, lambda: asyncio.run(self._run(request, emit, cancelled)))
        try:
            return await asyncio.wrap_future(job)
        except SandboxError as error:
            raise self._in_words(error, request) from error
        except OSError as error:
            raise SkillError(prompts.sandbox.failed_outside(error)) from error
        except BaseException as error:
            cancelled.set()
            if isinstance(error, asyncio.CancelledError) and not job.cancel():
                with suppress(Exception):  # the caller goes on only when the processes are gone
                    await asyncio.wrap_future(job)
            raise

    @abstractmethod
    def _backend_for(self, request: RunRequest) -> Backend:
        """Return the backend for this run. This may block."""

    async def _run(self, request: RunRequest, emit: Emit, cancelled: threading.Event) -> RunResult:
        # Refusals come first, so that nothing is installed for a run that will not start.
        if request.grant.uses_proxy and not self.capabilities.host_lists:
            raise SandboxError("no_host_lists")
        # LangGraph's development server refuses blocking calls on every event loop, this one too.
        request, backend = await asyncio.to_thread(lambda: (with_absolute_paths(request), self._backend_for(request)))
        sandbox = await backend.open(folders_of(request))
        try:
            policy = policy_of(request, self._limits)
            machine = await sandbox.prepare(policy)
            command, policy = await asyncio.to_thread(self._with_packages, request, machine, policy, emit, cancelled)
            if cancelled.is_set():
                raise SandboxError("cancelled")
            command = replace(
                command,
                timeout=request.timeout or self.timeout,
                max_output=request.max_output or self.max_output,
                on_output=emit,
            )
            process = await sandbox.start(command, policy)
            ending = asyncio.ensure_future(process.wait())
            while not ending.done():
                await asyncio.wait([ending], timeout=_SECONDS_TO_NOTICE_A_CANCELLATION)
                if cancelled.is_set():
                    process.kill()
            return await asyncio.to_thread(result_of, request, ending.result(), backend.name)
        finally:
            await sandbox.close()

    def _with_packages(
        self, request: RunRequest, machine: Machine, policy: Policy, emit: Emit, cancelled: threading.Event
    ) -> tuple[Command, Policy]:
        """Install the grant's packages on this machine, and return a command and a policy that have them."""
        installed = self._installer.install(request, as_wanted(granted_packages(request.grant)), emit, cancelled)
        return command_of(request, machine, installed), replace(policy, read=(*policy.read, *installed.readable))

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


def capabilities_of(runner: object) -> Capabilities:
    """Return what a runner says that it can do. One that does not say, such as a plain function, promises nothing."""
    return getattr(runner, "capabilities", Capabilities())
