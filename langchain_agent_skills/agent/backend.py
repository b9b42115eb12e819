"""A toolkit's workspaces and sandbox as a deepagents backend."""

import os
import shlex
import stat
import uuid
from collections.abc import Callable
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any, TypeVar

from langchain_core.runnables import ensure_config
from langgraph.prebuilt import ToolRuntime

from langchain_agent_skills import prompts
from langchain_agent_skills._util import run_sync
from langchain_agent_skills.errors import ConfigurationError, SkillError
from langchain_agent_skills.runs import execute_run
from langchain_agent_skills.skill import PendingRun, Run
from langchain_agent_skills.sources import current_runtime
from langchain_agent_skills.thread import KEY, Caller, ToolkitConfig, find_caller, running_call
from langchain_agent_skills.tools import FileAccess, file_access, run_command

try:
    from deepagents.backends import protocol
    from deepagents.backends.sandbox import BaseSandbox
except ImportError as error:
    raise ConfigurationError("toolkit.backend() needs deepagents: pip install deepagents") from error

R = TypeVar("R")
_MAX_OUTPUT = 2_000_000  # deepagents reads files through a command's output, and cuts what a model gets by itself
# The file tools are small Python programs that need no approval, so they must import nothing that a model wrote.
_ISOLATED = "export PYTHONSAFEPATH=1 PYTHONNOUSERSITE=1; unset PYTHONPATH\n"
# deepagents ends each of grep's file names with a NUL, which no run's output holds. So it travels as another character.
_NUL_MARK = "\U0010fffd"
_MARK_NULS = f"import sys; sys.stdout.buffer.write(sys.stdin.buffer.read().replace(bytes(1), {_NUL_MARK.encode()!r}))"


class WorkspaceBackend(protocol.SandboxBackendProtocol):
    """Made by `SkillToolkit.backend()`. For its file methods `/` is the working folder, and `/tmp` the thread's own.

    `execute` takes the path of any command: it is approved, confined and audited. deepagents documents each method.
    """

    def __init__(self, config: ToolkitConfig) -> None:
        self._config = config
        self._id = uuid.uuid4().hex

    @property
    def id(self) -> str:
        """A name for this backend. Outside a graph, it is also the id of the workspace that it uses."""
        return self._id

    def execute(self, command: str, *, timeout: int | None = None) -> protocol.ExecuteResponse:
        """Run a bash command in the working folder. `timeout` can shorten the runner's limit."""
        return run_sync(self.aexecute(command, timeout=timeout))

    async def aexecute(self, command: str, *, timeout: int | None = None) -> protocol.ExecuteResponse:
        """Like `execute`, for async code."""
        limits = [limit for limit in (timeout, getattr(self._config.runner, "timeout", None)) if limit]
        try:
            caller = await self._caller()
            text, artifact = await run_command(caller, command, min(limits, default=None), _MAX_OUTPUT)
        except ConfigurationError:
            raise
        except (SkillError, OSError) as error:
            return protocol.ExecuteResponse(prompts.errors.failed(error), 1)
        if call := running_call():
            call.facts |= artifact.get("remember", {})
        is_plain_success = artifact.get("exit_code") == 0 and artifact.get("decision") != "edit"
        if not is_plain_success or artifact["notes"] or artifact["hint"]:
            return protocol.ExecuteResponse(str(text), artifact.get("exit_code"))
        output = artifact["stdout"] + artifact["stderr"]
        return protocol.ExecuteResponse(output, 0, truncated=len(output) >= _MAX_OUTPUT)

    def ls(self, path: str) -> protocol.LsResult:
        """List a folder."""
        return self._on(path, lambda files, real: files.ls(real))

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> protocol.ReadResult:
        """Read some lines of a file."""
        return self._on(file_path, lambda files, real: files.read(real, offset, limit))

    def write(self, file_path: str, content: str) -> protocol.WriteResult:
        """Write a text file."""
        return self._on(file_path, lambda files, real: files.write(real, content))

    def edit(self, file_path: str, old_string: str, new_string: str, replace_all: bool = False) -> protocol.EditResult:
        """Replace text in a file."""
        return self._on(file_path, lambda files, real: files.edit(real, old_string, new_string, replace_all))

    def delete(self, file_path: str) -> protocol.DeleteResult:
        """Remove a file or a folder."""
        return self._on(file_path, lambda files, real: files.delete(real))

    def grep(
        self, pattern: str, path: str | None = None, glob: str | None = None, *, max_count: int | None = None
    ) -> protocol.GrepResult:
        """Find literal text in files."""
        return self._on(
            path or "/", lambda files, real: files.keeping_nuls().grep(pattern, real, glob, max_count=max_count)
        )

    def glob(self, pattern: str, path: str | None = None) -> protocol.GlobResult:
        """Find files by name."""
        return self._on(path or "/", lambda files, real: files.glob(pattern, real))

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[protocol.FileUploadResponse]:
        """Write files, each by an absolute path."""
        return self._files().upload_files(files)

    def download_files(self, paths: list[str]) -> list[protocol.FileDownloadResponse]:
        """Read files, each by an absolute path."""
        return self._files().download_files(paths)

    def _on(self, path: str, work: "Callable[[_Files, str], R]") -> R:
        """Do `work` on the real path, and give its result the paths that the caller knows."""
        files = self._files()
        real = files.real_path(path)
        result: Any = work(files, real)
        if files.held and hasattr(result, "path"):  # it was a change, which must not be taken for made
            result = replace(result, error=" ".join(prompts.held.notes(files.held)), path=None)
        if real == path:
            return result  # type: ignore[no-any-return]
        for root in files.roots:
            for found in getattr(result, "entries", None) or getattr(result, "matches", None) or ():
                found["path"] = found["path"].removeprefix(root)
            for name in ("path", "error"):
                if text := getattr(result, name, None):
                    result = replace(result, **{name: text.replace(root, "")})
        return result  # type: ignore[no-any-return]

    def _files(self) -> "_Files":
        return _Files(run_sync(file_access(run_sync(self._caller()))))

    async def _caller(self) -> Caller:
        runtime, call = current_runtime(), running_call()
        if call:
            return await find_caller(self._config, runtime, call.tool_runtime.state, call.tool_runtime)
        # In a graph the backend serves many runs, so they must not share the workspace of its own id.
        state = {} if runtime.execution_info else {KEY: {"workspace": self._id}}
        tool_runtime: Any = ToolRuntime(
            state, runtime.context, ensure_config(), runtime.stream_writer, None, runtime.store
        )
        return await find_caller(self._config, runtime, state, tool_runtime)


class _Files(BaseSandbox):
    """deepagents' own file operations, which run in the sandbox, for one call."""

    def __init__(self, access: FileAccess) -> None:
        self._access = access
        self._keeps_nuls = False
        self.working_folder = access.files.opened.working_folder
        self._project = access.files.opened.project
        self.roots = [str(self.working_folder), *([str(self._project.root)] if self._project else [])]
        """What results may call the working folder."""
        self.held: dict[str, str] = {}

    @property
    def id(self) -> str:
        return self._access.files.opened.history.id

    def real_path(self, path: str) -> str:
        """Return the path by which a command knows the file."""
        if self._project:
            path = self._project.name_in_copy(path)
        if PurePosixPath(path).is_relative_to("/tmp") or self._access.files.opened.holds(path):
            return path
        return str(self.working_folder / path.lstrip("/"))

    def keeping_nuls(self) -> "_Files":
        """Have the commands of this call give back the NULs that they print."""
        self._keeps_nuls = True
        return self

    def execute(self, command: str, *, timeout: int | None = None) -> protocol.ExecuteResponse:
        caller = self._access.files.caller
        if self._keeps_nuls:
            command = f"set -o pipefail; (set +o pipefail\n{command}\n) | python3 -I -S -c {shlex.quote(_MARK_NULS)}"
        pending = PendingRun(None, None, (), _ISOLATED + command, caller.tool_runtime)
        try:
            outcome = run_sync(execute_run(caller, Run(pending, max_output=_MAX_OUTPUT, may_fetch_programs=False)))
        except (SkillError, OSError) as error:
            return protocol.ExecuteResponse(prompts.errors.failed(error), 1)
        result = outcome.result
        self.held |= outcome.held
        stdout = result.stdout.replace(_NUL_MARK, "\0") if self._keeps_nuls else result.stdout
        return protocol.ExecuteResponse(stdout + result.stderr, result.exit_code, bool(result.overflow))

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[protocol.FileUploadResponse]:
        responses = []
        for path, content in files:
            try:
                with self._access.changing(self._checked(path)) as change:
                    change.write(content)
                newly_held = self._access.held.keys() - self.held.keys()
                self.held |= self._access.held
                responses.append(protocol.FileUploadResponse(path, "permission_denied" if newly_held else None))
            except (SkillError, OSError) as error:
                responses.append(protocol.FileUploadResponse(path, _error_code(error)))
        self._access.files.remember()
        return responses

    def download_files(self, paths: list[str]) -> list[protocol.FileDownloadResponse]:
        responses = []
        for path in paths:
            try:
                with self._access.open(self._checked(path)) as file:
                    if not os.fstat(file.fileno()).st_mode & stat.S_IRUSR:
                        raise PermissionError(path)
                    content = self._access.shown(file.read())
                responses.append(protocol.FileDownloadResponse(path, content))
            except (SkillError, OSError) as error:
                responses.append(protocol.FileDownloadResponse(path, None, _error_code(error)))
        return responses

    def _checked(self, path: str) -> str:
        if not path.startswith("/"):
            raise SkillError(path)  # deepagents is given a code, and no words
        return self.real_path(path)


def _error_code(error: Exception) -> protocol.FileOperationError:
    if isinstance(error, FileNotFoundError):
        return "file_not_found"
    return "invalid_path" if isinstance(error, SkillError | NotADirectoryError) else "permission_denied"
