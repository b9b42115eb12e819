"""Runs processes in a remote sandbox that speaks deepagents' backend protocol."""

import json
import math
import threading
import uuid
import weakref
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from langchain_agent_skills.sandbox import standalone
from langchain_agent_skills.sandbox.api import (
    Capabilities,
    Folders,
    Machine,
    Policy,
    Result,
)
from langchain_agent_skills.sandbox.events import (
    Failure,
    LeftRunning,
    SandboxError,
)
from langchain_agent_skills.sandbox.process import TICK
from langchain_agent_skills.sandbox.remote import transfer
from langchain_agent_skills.sandbox.threaded import ThreadedProcess, ThreadedSandbox

_INTERPRETERS = {
    "python": ("python3",),
    "node": ("node",),
    "typescript": ("tsx",),
    "bash": ("bash",),
    "pwsh": ("pwsh", "-NoProfile", "-NonInteractive", "-File"),
}
_JOB_MODULES = (
    "__init__.py",
    "job.py",
    "libc.py",
    "masking.py",
    "output.py",
    "supervisor.py",
    "terminal.py",
    "tree.py",
)
_JOB_FAILURES = ("remote_too_large", "remote_no_installer", "remote_setup_failed", "remote_no_program")
_TRANSFER_SECONDS = 120
_START = "cd {root} && python3 -c 'import standalone.job as job; job.main()'"
# A job that is still running is asked to stop. If it does not within ten seconds, it removes its folder itself.
_CLEAN_UP = (
    "cd {root} && touch cancel abandoned && for _ in 0 1 2 3 4 5 6 7 8 9; do "
    'kill -0 "$(cat running 2>/dev/null)" 2>/dev/null || {{ chmod -R u+rwX {root}; rm -rf {root}; break; }}; '
    "sleep 1; done"
)
_turns: "weakref.WeakValueDictionary[object, threading.Lock]" = weakref.WeakValueDictionary()
_turns_lock = threading.Lock()


@runtime_checkable
class SandboxBackend(Protocol):
    """The part of deepagents' `SandboxBackendProtocol` that is used."""

    def execute(self, command: str, *, timeout: int | None = None) -> Any:
        """Run a shell command, and return an object with its `output` and `exit_code`."""

    def upload_files(self, files: list[tuple[str, bytes]]) -> Sequence[Any]:
        """Write files, and return for each an object with an `error`."""

    def download_files(self, paths: list[str]) -> Sequence[Any]:
        """Read files, and return for each an object with its `content` or an `error`."""


@dataclass
class Remote:
    """Sends a process's folders to a service, and brings the changes back. Processes on one service take turns."""

    service: SandboxBackend
    max_bytes: int
    """Size of the files that are sent, and of those brought back."""
    setup_seconds: int
    """How long `Command.setup` may take."""
    name = "remote"
    capabilities = Capabilities()

    async def open(self, folders: Folders) -> "RemoteSandbox":
        return RemoteSandbox(folders, self)


class RemoteSandbox(ThreadedSandbox):
    """Gives each process a folder on the remote machine, which is removed afterwards."""

    def __init__(self, folders: Folders, backend: Remote) -> None:
        super().__init__(folders, backend.capabilities)
        self._backend = backend

    def _prepare(self, policy: Policy, cleanup: ExitStack) -> Machine:
        root = f"/tmp/skill-run-{uuid.uuid4().hex}"
        layout = transfer.Layout(self._folders, policy, root)
        return Machine(
            interpreters=_INTERPRETERS,
            search_path=[f"{root}/bin"],  # the job adds the remote machine's own
            scratch=root,
            home=f"{root}/home",
            tmp=f"{root}/tmp",
            variables={"LANG": "C.UTF-8"},
            path_separator=":",
            translate=layout.to_remote,
        )

    def _run(self, process: ThreadedProcess) -> Result:
        layout = transfer.Layout(self._folders, process.policy, process.machine.scratch)
        try:
            return self._run_remotely(process, layout)
        except SandboxError:
            raise
        except Exception as error:  # each service's client has exceptions of its own
            raise SandboxError("remote_failed", error=error) from error

    def _run_remotely(self, process: ThreadedProcess, layout: transfer.Layout) -> Result:
        command, service = process.command, self._backend.service
        with _turn(service, process.killed):
            data = self._exchange(
                service, layout.root, self._job_files(process, layout), command.timeout, process.killed
            )
            report = transfer.bring_back(data, layout, self._backend.max_bytes)
        if report.get("error") in _JOB_FAILURES:
            raise SandboxError(report["error"], detail=report.get("detail"))
        if "error" in report:
            raise ValueError(report["error"])
        for capture, (text, left_out) in ((process.stdout, report["stdout"]), (process.stderr, report["stderr"])):
            capture.feed(layout.to_local(text).encode(errors="surrogateescape"))
            capture.skip(int(left_out))
        exit_code = None if report["exit_code"] is None else int(report["exit_code"])
        events = (LeftRunning(),) if report.get("left_running") and exit_code is not None else ()
        collected = {name: str(report.get("collected", {}).get(name, ""))[:20_000] for name in command.collect}
        return replace(process.result(exit_code), events=events, collected=collected, sees=layout.holds)

    def _job_files(self, process: ThreadedProcess, layout: transfer.Layout) -> dict[str, bytes]:
        command = process.command
        job = {
            "argv": list(command.argv),
            "cwd": str(command.cwd),
            "env": dict(command.env),
            "install": command.setup,
            "collect": command.collect,
            "secrets": [secret for secret in command.masked if any(secret in text for text in command.env.values())],
            "network": process.policy.network,
            "timeout": command.timeout,
            "max_bytes": self._backend.max_bytes,
        }
        # Only what the process holds anyway is masked there, so that no other secret leaves this machine.
        extra = {**command.files, "stdin": (command.stdin or "").encode(errors="replace")}
        modules = Path(standalone.__file__).parent
        return {
            **{f"standalone/{name}": (modules / name).read_bytes() for name in _JOB_MODULES},
            "job.json": json.dumps(job).encode(),
            "in.zip": transfer.pack(layout, extra, self._backend.max_bytes),
        }

    def _exchange(
        self, backend: SandboxBackend, root: str, files: Mapping[str, bytes], timeout: float, cancelled: threading.Event
    ) -> bytes:
        try:
            backend.execute(f"mkdir -m 700 {root} {root}/standalone")
            for upload in backend.upload_files([(f"{root}/{name}", data) for name, data in files.items()]):
                if upload.error:
                    raise SandboxError("remote_no_upload", error=upload.error)
            ending = self._run_job(backend, root, timeout, cancelled)
            if ending.exit_code not in (0, None):
                raise _without_a_result(ending)
            try:
                (download,) = backend.download_files([f"{root}/out.zip"])
            except Exception as error:
                raise _without_a_result(ending, error) from error
            if download.error or download.content is None:
                raise _without_a_result(ending)
            return bytes(download.content)
        finally:
            with suppress(Exception):  # a sandbox that is gone has nothing to clean
                backend.execute(_CLEAN_UP.format(root=root))

    def _run_job(self, backend: SandboxBackend, root: str, timeout: float, cancelled: threading.Event) -> Any:
        allowed = math.ceil(timeout) + self._backend.setup_seconds + _TRANSFER_SECONDS
        with ThreadPoolExecutor(1) as helper:
            running = helper.submit(backend.execute, _START.format(root=root), timeout=allowed)
            while not wait([running], TICK).done:
                if cancelled.is_set():
                    backend.upload_files([(f"{root}/cancel", b"")])
                    break
        return running.result()


def _without_a_result(ending: Any, error: Exception | None = None) -> SandboxError:
    """Explain, in the backend's own words, why the job left no result."""
    said = str(ending.output or "").strip()[-2000:]
    if ending.exit_code == 127 or ("standalone" in said and "SyntaxError" in said):
        return SandboxError("remote_no_python", said=said)
    reason: Failure = "remote_no_download" if error else "remote_no_result"
    return SandboxError(reason, exit_code=ending.exit_code, said=said, error=error)


@contextmanager
def _turn(backend: SandboxBackend, cancelled: threading.Event) -> Iterator[None]:
    """Wait until no other run of this process has files in the sandbox."""
    with _turns_lock:
        turn = _turns.setdefault(getattr(backend, "id", id(backend)), threading.Lock())
    while not turn.acquire(timeout=TICK):
        if cancelled.is_set():
            raise SandboxError("cancelled")
    try:
        yield
    finally:
        turn.release()
