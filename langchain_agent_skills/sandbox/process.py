"""Running one process tree to its end. Everything here blocks, so it belongs on a worker thread."""

import marshal
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

from langchain_agent_skills.sandbox.capture import Capture
from langchain_agent_skills.sandbox.events import (
    SandboxError,
)
from langchain_agent_skills.sandbox.memory import mark_first_to_be_killed
from langchain_agent_skills.sandbox.standalone.tree import ask_to_end, kill, kill_descendants

TICK = 0.25 if sys.platform == "darwin" else 0.05  # on macOS, each look at a tree starts `ps`
BACKGROUND_TICK = 0.25
GRACE = 5.0
SECONDS_TO_END_BY_ITSELF = 2.0
SUPERVISOR = f"import sys; sys.path.append({str(Path(__file__).parent)!r}); import standalone.supervisor as s; s.main()"


@dataclass(frozen=True)
class Launch:
    """A process to start, which outlives its descendants. `fds` are handed to it and closed here."""

    argv: Sequence[str]
    env: Mapping[str, str] = field(repr=False)
    cwd: Path
    fds: tuple[int, ...] = ()
    lines: Mapping[str, int] = field(default_factory=dict)
    """The supervisor's ends of the lines in `standalone.ports`: `offer` and `reach`. They are not closed here."""


def supervised(argv: Sequence[str], jail: str = "") -> list[str]:
    """Return the command line that runs `argv` under the supervisor. On Windows a job object does its work."""
    if sys.platform == "win32":
        return list(argv)
    python = os.path.abspath(sys.executable)  # it may lead through a folder that the sandbox hides: app/../venv
    return [python, "-I", "-S", "-Wignore", "-c", SUPERVISOR, str(os.getpid()), jail, *argv]


def run_process(
    launch: Launch,
    stdout: Capture,
    stderr: Capture,
    *,
    stdin: Iterable[str] | None = None,
    timeout: float,
    should_stop: Callable[[int], bool],
    is_paused: Callable[[], bool] = lambda: False,
    is_gentle: Callable[[], bool] = lambda: False,
    tick: float = TICK,
) -> int | None:
    """Return the exit code, or None at the time limit. `should_stop` is asked at each tick, with the process id.

    If `is_gentle` says so then, the processes get a moment to end by themselves.
    """
    process = _start(launch, stdin is not None)
    mark_first_to_be_killed(process.pid)
    close_job = end_tree_on_close(process.pid) if sys.platform == "win32" else None
    exited = _thread(process.wait)
    pumps = [_thread(stdout.drain, process.stdout), _thread(stderr.drain, process.stderr)]
    if stdin is not None:
        _thread(_write, process.stdin, stdin)
    last_tick = time.monotonic()
    try:
        while not _ends_within(exited, tick) and not should_stop(process.pid):
            now = time.monotonic()
            if not is_paused():
                timeout -= now - last_tick
            last_tick = now
            if timeout <= 0:
                return None
    finally:
        if close_job:
            close_job()
            process.kill()
        else:
            if is_gentle() and exited.is_alive():
                ask_to_end(process.pid)
                exited.join(SECONDS_TO_END_BY_ITSELF)
            _stop(process.pid, exited)
        for thread in (exited, *pumps):
            thread.join(GRACE)
    return process.wait()


def _start(launch: Launch, has_stdin: bool) -> "subprocess.Popen[bytes]":
    try:
        return subprocess.Popen(
            launch.argv,
            env=launch.env,
            cwd=launch.cwd,
            stdin=subprocess.PIPE if has_stdin else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=(*launch.fds, *launch.lines.values()),
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        raise SandboxError("cannot_start", error=error) from error
    finally:
        for fd in launch.fds:
            os.close(fd)


def _stop(leader: int, exited: threading.Thread) -> None:
    # The leader is spared while it can still reap the others, so that no zombie is left.
    deadline = time.monotonic() + GRACE
    while exited.is_alive():
        kill_descendants(leader)
        if not _ends_within(exited, TICK) and time.monotonic() > deadline:
            kill(-leader)
            return


def _write(pipe: IO[bytes], texts: Iterable[str]) -> None:
    with suppress(OSError), pipe:  # a script need not read its input
        for text in texts:
            pipe.write(text.encode(errors="replace"))
            pipe.flush()


def _thread(target: Callable[..., object], *args: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=args, daemon=True)
    thread.start()
    return thread


def _ends_within(thread: threading.Thread, seconds: float) -> bool:
    thread.join(seconds)
    return not thread.is_alive()


def under_supervisor(launch: Launch, scratch: Path | str, **settings: object) -> Launch:
    """Return `launch` under the supervisor, with `settings` as `standalone.supervisor` reads them."""
    file = Path(scratch, ".supervisor")
    file.write_bytes(marshal.dumps({**settings, **launch.lines, "left_running": left_running_marker(scratch)}))
    return replace(launch, argv=supervised(launch.argv, str(file)))


def left_running_marker(scratch: Path | str) -> str:
    """Return the path that is made when processes that outlived the run's program had to be ended."""
    return os.path.join(scratch, ".left-running")


def end_tree_on_close(pid: int) -> Callable[[], object]:
    """Put a process in a Windows job, and return its closer. Closing it, or the host's death, ends the tree."""
    if sys.platform != "win32":
        raise OSError("Job objects exist only on Windows.")
    import ctypes
    from ctypes.wintypes import HANDLE

    kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    kernel.CreateJobObjectW.restype = kernel.OpenProcess.restype = HANDLE
    extended_limits, kill_on_close, set_quota_and_terminate = 9, 0x2000, 0x0101
    limits = (ctypes.c_uint32 * (36 if sys.maxsize > 2**32 else 28))()  # JOBOBJECT_EXTENDED_LIMIT_INFORMATION
    limits[4] = kill_on_close
    job = HANDLE(kernel.CreateJobObjectW(None, None))
    kernel.SetInformationJobObject(job, extended_limits, limits, ctypes.sizeof(limits))
    process = HANDLE(kernel.OpenProcess(set_quota_and_terminate, False, pid))
    kernel.AssignProcessToJobObject(job, process)
    kernel.CloseHandle(process)
    return lambda: kernel.CloseHandle(job)
