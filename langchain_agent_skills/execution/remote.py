"""Runs scripts in a remote sandbox that speaks deepagents' backend protocol, such as Daytona, Modal or E2B."""

import json
import math
import os
import re
import threading
import uuid
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from langchain_agent_skills._util.locks import Lock
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.execution import transfer
from langchain_agent_skills.execution.command import command_arguments
from langchain_agent_skills.execution.dependencies import INSTALL_TIMEOUT
from langchain_agent_skills.execution.hints import denial_hint, failure_hint
from langchain_agent_skills.execution.interpreters import script_argv
from langchain_agent_skills.execution.local import PYTHON_SETTINGS, with_absolute_paths
from langchain_agent_skills.execution.pooled import Emit, PooledRunner
from langchain_agent_skills.execution.process import TICK
from langchain_agent_skills.execution.request import RunRequest, RunResult
from langchain_agent_skills.execution.requirements import declared_packages
from langchain_agent_skills.execution.sandbox.policy import private_files
from langchain_agent_skills.execution.standalone.output import Capture

_INTERPRETERS = {
    "python": ("python3",),
    "node": ("node",),
    "typescript": ("tsx",),
    "bash": ("bash",),
    "pwsh": ("pwsh", "-NoProfile", "-NonInteractive", "-File"),
}
_JOB_MODULES = ("__init__.py", "job.py", "libc.py", "output.py", "supervisor.py", "tree.py")
_TRANSFER_SECONDS = 120
_turns: "weakref.WeakValueDictionary[object, Lock]" = weakref.WeakValueDictionary()
_turns_lock = Lock()


@runtime_checkable
class SandboxBackend(Protocol):
    """The part of deepagents' `SandboxBackendProtocol` that is used."""

    def execute(self, command: str, *, timeout: int | None = None) -> Any: ...
    def upload_files(self, files: list[tuple[str, bytes]]) -> Sequence[Any]: ...
    def download_files(self, paths: list[str]) -> Sequence[Any]: ...


class RemoteRunner(PooledRunner):
    """Sends the skill and the workspace to a remote sandbox, runs there, and brings the changes back.

    Runs on one backend take turns, each in a folder that is removed afterwards.

    Args:
        backend: A sandbox, or a plain function from the request to one, so that each conversation has its own.
        timeout: Seconds after which a run and everything it started are ended.
        max_transfer_mb: Size of the files sent for a run, and of those brought back.
        max_output: Characters kept of each stream: its head and its tail.
        max_concurrency: Runs at one time, over all backends.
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
        request, root = with_absolute_paths(request), f"/tmp/skill-run-{uuid.uuid4().hex}"
        places = _places(request)
        to_remote = {str(form): f"{root}/{name}" for name, path in places.items() for form in (path.resolve(), path)}
        try:
            backend = self._backend if isinstance(self._backend, SandboxBackend) else self._backend(request)
            with _turn(backend, cancelled):
                files = self._staged(request, root, places, to_remote)
                data = self._exchange(backend, root, files, cancelled)
                with transfer.opened(data, self._max_bytes + 24 * self.max_output) as archive:
                    report = json.loads(archive.read("result.json"))
                    if "error" in report:
                        raise SkillError(self._shown(report["error"], request))
                    transfer.unpack(archive, report["deleted"], request.workspace)
            to_local = {remote: local for local, remote in to_remote.items()}
            stdout, stderr = (self._shown(_moved(report[name], to_local), request) for name in ("stdout", "stderr"))
            code = None if report["exit_code"] is None else int(report["exit_code"])
        except SkillError:
            raise
        except Exception as error:  # each service's client has exceptions of its own
            raise SkillError(self._shown(f"The remote sandbox failed: {error!r}", request)) from error
        if stdout:
            emit("stdout", stdout)
        if stderr:
            emit("stderr", stderr)
        result = RunResult(stdout=stdout, stderr=stderr, exit_code=code, timed_out=code is None, backend="remote")
        return replace(result, hint=failure_hint(request, result) or denial_hint(request, result))

    def _staged(
        self, request: RunRequest, root: str, places: Mapping[str, Path], to_remote: Mapping[str, str]
    ) -> dict[str, bytes]:
        command = _moved(request.command or "", to_remote)
        if request.script:
            argv = script_argv(
                request.script, _moved(str(request.script), to_remote).replace(os.sep, "/"), _INTERPRETERS
            )
            argv += [_moved(argument, to_remote) for argument in request.args]
        else:
            argv = ["bash", *command_arguments(command, f"{root}/command", request.skill_dir, _INTERPRETERS)]
        env = {**PYTHON_SETTINGS, "LANG": "C.UTF-8", "PYTHONPATH": f"{root}/packages:{root}/skill"}
        env |= dict.fromkeys(("HOME", "TMPDIR"), f"{root}/tmp")
        env |= dict.fromkeys(("SKILL_DIR", "CLAUDE_SKILL_DIR") if request.skill_dir else (), f"{root}/skill")
        job = {
            "argv": argv,
            "cwd": _moved(str(request.cwd or request.workspace), to_remote).replace(os.sep, "/"),
            "env": {**env, **request.grant.env},
            "secrets": list(request.grant.env.values()),
            "network": request.grant.network,
            "packages": declared_packages(request),
            "timeout": self.timeout,
            "max_output": self.max_output,
            "max_bytes": self._max_bytes,
        }
        hidden = [os.path.realpath(request.workspace.parent), *private_files(str(request.skill_dir or ""))]
        inputs = transfer.pack(places, {"command": command, "stdin": request.stdin or ""}, hidden, self._max_bytes)
        code = {
            f"standalone/{name}": (Path(__file__).parent / "standalone" / name).read_bytes() for name in _JOB_MODULES
        }
        return {**code, "job.json": json.dumps(job).encode(), "in.zip": inputs}

    def _exchange(
        self, backend: SandboxBackend, root: str, files: dict[str, bytes], cancelled: threading.Event
    ) -> bytes:
        try:
            backend.execute(f"mkdir -m 700 {root} {root}/standalone")
            for upload in backend.upload_files([(f"{root}/{name}", data) for name, data in files.items()]):
                if upload.error:
                    raise SkillError(f"The remote sandbox did not take the run's files: {upload.error}")
            start = f"cd {root} && python3 -c 'import standalone.job as job; job.main()'"
            with ThreadPoolExecutor(1) as helper:
                allowed = math.ceil(self.timeout) + INSTALL_TIMEOUT + _TRANSFER_SECONDS
                running = helper.submit(backend.execute, start, timeout=allowed)
                while not wait([running], TICK).done:
                    if cancelled.is_set():
                        backend.upload_files([(f"{root}/cancel", b"")])
                        break
            (download,) = backend.download_files([f"{root}/out.zip"])
            if download.error or download.content is None:
                said = running.result().output[-2000:]
                raise SkillError(f"The remote sandbox returned no result. It needs Python 3.9 or later. {said}")
            return bytes(download.content)
        finally:
            with suppress(Exception):  # a sandbox that is gone has nothing to clean
                backend.execute(f"chmod -R u+rwX {root}; rm -rf {root}")

    def _shown(self, text: str, request: RunRequest) -> str:
        """Mask and cap again, with room for the mark of the first cut, because the remote side is not trusted."""
        capture = Capture(self.max_output + 1000, request.grant.env.values())
        capture.feed(str(text).encode(errors="replace"))
        return capture.finish()


@contextmanager
def _turn(backend: SandboxBackend, cancelled: threading.Event) -> Iterator[None]:
    """Wait until no other run of this process has files in the sandbox."""
    with _turns_lock:
        turn = _turns.setdefault(getattr(backend, "id", id(backend)), Lock())
    while not turn.acquire(timeout=TICK):
        if cancelled.is_set():
            raise SkillError("The run was cancelled.")
    try:
        yield
    finally:
        turn.release()


def _places(request: RunRequest) -> dict[str, Path]:
    """Return what is sent, by its name in the remote folder."""
    places = {f"read/{number}/{path.name}": path.absolute() for number, path in enumerate(request.grant.read)}
    if request.skill_dir:
        places["skill"] = request.skill_dir
    elif request.script:
        places[f"skill/{request.script.name}"] = request.script
    return {**places, "workspace": request.workspace}


def _moved(text: str, places: Mapping[str, str]) -> str:
    paths = "|".join(map(re.escape, sorted(places, key=len, reverse=True)))
    return re.sub(rf"(?<![\w.-])(?:{paths})(?![\w-]|\.\w)", lambda found: places[found[0]], text)
