"""Runs scripts in a remote sandbox that speaks deepagents' backend protocol."""

import json
import math
import threading
import uuid
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.packages import INSTALL_TIMEOUT, InstallError, wanted_by
from langchain_agent_skills.runners import transfer
from langchain_agent_skills.runners.paths import unseen_paths
from langchain_agent_skills.runners.plan import Machine, launch_plan, with_absolute_paths
from langchain_agent_skills.runners.pooled import PooledRunner, refuse_hosts
from langchain_agent_skills.runners.remote_installer import RemoteInstaller
from langchain_agent_skills.sandbox import LEFT_RUNNING_NOTE, TICK
from langchain_agent_skills.skill import Emit, RunRequest, RunResult

_INTERPRETERS = {
    "python": ("python3",),
    "node": ("node",),
    "typescript": ("tsx",),
    "bash": ("bash",),
    "pwsh": ("pwsh", "-NoProfile", "-NonInteractive", "-File"),
}
_JOB_MODULES = ("__init__.py", "job.py", "libc.py", "output.py", "supervisor.py", "tree.py")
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


class RemoteRunner(PooledRunner):
    """Sends the skill and the workspace to a remote sandbox, runs there, and brings the changes back.

    Runs on one backend take turns, each in a folder that is removed afterwards. A grant that lists hosts cannot be
    enforced there, so its runs are refused.

    Args:
        backend: A sandbox, or a plain function from the request to one, so that each conversation has its own.
        timeout: Seconds after which a run and everything it started are ended.
        max_transfer_mb: Size of the files sent for a run, and of those brought back.
        max_output: Characters shown of each stream: its head and its tail.
        max_concurrency: Runs at one time, over all backends.

    Example:
        ```python
        runner = RemoteRunner(lambda request: sandbox_for(request.workspace.name))
        toolkit = SkillToolkit("skills", runner=runner)
        ```
    """

    def __init__(
        self,
        backend: SandboxBackend | Callable[[RunRequest], SandboxBackend],
        *,
        timeout: float = 120,
        max_transfer_mb: int = 256,
        max_output: int = 30_000,
        max_concurrency: int = 32,
    ) -> None:
        super().__init__(timeout=timeout, max_output=max_output, max_concurrency=max_concurrency)
        self._backend = backend
        self._max_bytes = max_transfer_mb * 2**20

    def _run(self, request: RunRequest, emit: Emit, cancelled: threading.Event) -> RunResult:
        refuse_hosts(request, "RemoteRunner")
        request, root = with_absolute_paths(request), f"/tmp/skill-run-{uuid.uuid4().hex}"
        layout = transfer.Layout(request, root)
        try:
            backend = self._backend if isinstance(self._backend, SandboxBackend) else self._backend(request)
            with _turn(backend, cancelled):
                files = self._job_files(request, layout, emit, cancelled)
                data = self._exchange(backend, root, files, request.timeout or self.timeout, cancelled)
                report = transfer.bring_back(data, layout, self._max_bytes)
            if "error" in report:
                raise (InstallError if report.get("was_installing") else SkillError)(report["error"])
            stdout, stderr = (self._capture(request, partial(emit, name)) for name in ("stdout", "stderr"))
            stdout.feed(layout.to_local(report["stdout"]).encode(errors="replace"))
            stderr.feed(layout.to_local(report["stderr"]).encode(errors="replace"))
            exit_code = None if report["exit_code"] is None else int(report["exit_code"])
        except Exception as error:  # each service's client has exceptions of its own
            message = str(error) if isinstance(error, SkillError) else f"The remote sandbox failed: {error!r}"
            capture = self._capture(request, lambda _: None)
            capture.feed(message.encode(errors="replace"))
            kind = InstallError if isinstance(error, InstallError) else SkillError
            raise kind(capture.finish()) from error
        result = self._result(stdout, stderr, exit_code, "remote")
        taken = tuple(map(str, report.get("taken", ())))[:500]
        notes = (LEFT_RUNNING_NOTE,) if report.get("left_running") and exit_code is not None else ()
        return replace(result, notes=notes, from_skill=taken, unseen=unseen_paths(request, layout.holds))

    def _job_files(
        self, request: RunRequest, layout: transfer.Layout, emit: Emit, cancelled: threading.Event
    ) -> dict[str, bytes]:
        root = layout.root
        machine = Machine(
            interpreters=_INTERPRETERS,
            search_path=[f"{root}/bin"],  # the job adds the remote machine's own
            scratch=root,
            home=f"{root}/home",
            tmp=f"{root}/tmp",
            variables={"LANG": "C.UTF-8"},
            path_separator=":",
            translate=layout.to_remote,
        )
        installer = RemoteInstaller(root)
        installed = installer.install(request, wanted_by(request), emit, cancelled)
        plan = launch_plan(request, machine, installed)
        job = {
            "argv": plan.argv,
            "cwd": plan.cwd,
            "env": plan.env,
            "install": installer.commands,
            "secrets": list(request.grant.masked_values),
            "network": request.grant.network,
            "timeout": request.timeout or self.timeout,
            "max_bytes": self._max_bytes,
        }
        extra = {**plan.files, **installer.files, "stdin": (request.stdin or "").encode(errors="replace")}
        modules = Path(__file__).parent.parent / "sandbox" / "standalone"
        return {
            **{f"standalone/{name}": (modules / name).read_bytes() for name in _JOB_MODULES},
            "job.json": json.dumps(job).encode(),
            "in.zip": transfer.pack(layout, extra, self._max_bytes),
        }

    def _exchange(
        self, backend: SandboxBackend, root: str, files: Mapping[str, bytes], timeout: float, cancelled: threading.Event
    ) -> bytes:
        try:
            backend.execute(f"mkdir -m 700 {root} {root}/standalone")
            for upload in backend.upload_files([(f"{root}/{name}", data) for name, data in files.items()]):
                if upload.error:
                    raise SkillError(f"The remote sandbox did not take the run's files: {upload.error}")
            ending = self._run_job(backend, root, timeout, cancelled)
            if ending.exit_code not in (0, None):
                raise SkillError(_without_a_result(ending))
            try:
                (download,) = backend.download_files([f"{root}/out.zip"])
            except Exception as error:
                raise SkillError(f"{_without_a_result(ending)} Then the download failed: {error!r}") from error
            if download.error or download.content is None:
                raise SkillError(_without_a_result(ending))
            return bytes(download.content)
        finally:
            with suppress(Exception):  # a sandbox that is gone has nothing to clean
                backend.execute(_CLEAN_UP.format(root=root))

    def _run_job(self, backend: SandboxBackend, root: str, timeout: float, cancelled: threading.Event) -> Any:
        allowed = math.ceil(timeout) + INSTALL_TIMEOUT + _TRANSFER_SECONDS
        with ThreadPoolExecutor(1) as helper:
            running = helper.submit(backend.execute, _START.format(root=root), timeout=allowed)
            while not wait([running], TICK).done:
                if cancelled.is_set():
                    backend.upload_files([(f"{root}/cancel", b"")])
                    break
        return running.result()


def _without_a_result(ending: Any) -> str:
    """Explain, in the backend's own words, why the job left no result."""
    said = str(ending.output or "").strip()[-2000:]
    if ending.exit_code == 127 or ("standalone" in said and "SyntaxError" in said):
        return f"The remote sandbox needs Python 3.9 or later as python3. It said: {said}"
    return (
        f"The remote sandbox gave no result, so the run may have done part of its work. "
        f"Its exit code was {ending.exit_code}, and it said: {said or '(nothing)'}"
    )


@contextmanager
def _turn(backend: SandboxBackend, cancelled: threading.Event) -> Iterator[None]:
    """Wait until no other run of this process has files in the sandbox."""
    with _turns_lock:
        turn = _turns.setdefault(getattr(backend, "id", id(backend)), threading.Lock())
    while not turn.acquire(timeout=TICK):
        if cancelled.is_set():
            raise SkillError("The run was cancelled.")
    try:
        yield
    finally:
        turn.release()
