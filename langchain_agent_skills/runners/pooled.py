"""What all runners share: a bounded pool of threads that serves any number of event loops."""

import asyncio
import contextvars
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from langchain_agent_skills.errors import ConfigurationError, SkillError
from langchain_agent_skills.sandbox import Capabilities, Capture
from langchain_agent_skills.skill import Emit, RunRequest, RunResult, Stream


class PooledRunner(ABC):
    """Does each run's blocking work on a thread. Time spent waiting for a thread does not count as run time."""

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
            raise SkillError("A run needs either a script or a command.")
        loop, context, cancelled = asyncio.get_running_loop(), contextvars.copy_context(), threading.Event()

        def emit(stream: Stream, text: str) -> None:
            if request.on_output and not cancelled.is_set():
                with suppress(RuntimeError):  # the caller's loop has closed
                    loop.call_soon_threadsafe(request.on_output, stream, text, context=context)

        # One pool for each process, because a forked worker inherits none of the threads.
        pool = self._pools.get(os.getpid()) or self._pools.setdefault(
            os.getpid(), ThreadPoolExecutor(self.max_concurrency, thread_name_prefix="skill-run")
        )
        job = pool.submit(context.copy().run, self._run, request, emit, cancelled)
        try:
            return await asyncio.wrap_future(job)
        except OSError as error:
            raise SkillError(f"The run failed outside the script: {error}") from error
        except BaseException as error:
            cancelled.set()
            if isinstance(error, asyncio.CancelledError) and not job.cancel():
                with suppress(Exception):  # the caller goes on only when the processes are gone
                    await asyncio.wrap_future(job)
            raise

    @abstractmethod
    def _run(self, request: RunRequest, emit: Emit, cancelled: threading.Event) -> RunResult:
        """Do the run, blocking, and give up soon after `cancelled` is set."""

    def _capture(self, request: RunRequest, emit: Callable[[str], None]) -> Capture:
        return Capture(request.max_output or self.max_output, (*request.grant.masked_values, *request.masked), emit)

    def _result(self, stdout: Capture, stderr: Capture, exit_code: int | None, backend: str) -> RunResult:
        shown = {"stdout": stdout.finish(), "stderr": stderr.finish()}
        overflow = {"stdout": stdout.overflow(), "stderr": stderr.overflow()}
        return RunResult(
            stdout=shown["stdout"],
            stderr=shown["stderr"],
            exit_code=exit_code,
            timed_out=exit_code is None,
            backend=backend,
            overflow={stream: text for stream, text in overflow.items() if text},
        )


def capabilities_of(runner: object) -> Capabilities:
    """Return what a runner says that it can do. One that does not say, such as a plain function, promises nothing."""
    return getattr(runner, "capabilities", Capabilities())


def refuse_hosts(request: RunRequest, runner_name: str) -> None:
    """Refuse a run whose list of hosts this runner cannot enforce, because a grant is never widened."""
    if request.grant.uses_proxy:
        raise SkillError(
            f"{runner_name} cannot hold a run to a list of hosts, so nothing was run. Tell the user that the "
            "application must use SandboxRunner, or else grant network=True and give keys with env=."
        )
