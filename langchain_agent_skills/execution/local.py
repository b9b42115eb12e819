"""A run on this machine: its packages, private folder, environment and command line."""

import os
import shlex
import shutil
import site
import sys
import tempfile
import threading
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.execution.command import command_arguments
from langchain_agent_skills.execution.dependencies import installed
from langchain_agent_skills.execution.hints import failure_hint
from langchain_agent_skills.execution.interpreters import find_interpreters, interpreter, script_argv
from langchain_agent_skills.execution.pooled import Emit, PooledRunner
from langchain_agent_skills.execution.process import Launch, run_process
from langchain_agent_skills.execution.request import RunRequest, RunResult
from langchain_agent_skills.execution.requirements import declared_packages
from langchain_agent_skills.execution.standalone.output import Capture

PYTHON_SETTINGS = {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1"}
_WINDOWS_NEEDS = ("SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "COMSPEC", "PATHEXT", "PROGRAMFILES", "PROGRAMDATA")


class LocalRunner(PooledRunner):
    """The steps that confined and unconfined runs have in common."""

    @abstractmethod
    def _backend_name(self) -> str:
        """Return the name for results, or raise `SkillError` when nothing can be run."""

    @abstractmethod
    def _wrap(self, launch: Launch, request: RunRequest, scratch: Path, packages: Path | None) -> Launch:
        """Return the launch that supervises, and perhaps confines, the script's own."""

    def _search_path(self) -> list[str]:
        return [folder for folder in os.get_exec_path() if os.path.isabs(folder)]

    def _broken_limit(self, pid: int) -> str | None:
        return None

    def _hint(self, request: RunRequest, result: RunResult) -> str | None:
        return failure_hint(request, result)

    def _run(self, request: RunRequest, emit: Emit, cancelled: threading.Event) -> RunResult:
        backend = self._backend_name()
        request = with_absolute_paths(request)
        packages = installed(declared_packages(request), emit, cancelled)
        stdout = Capture(self.max_output, request.grant.env.values(), partial(emit, "stdout"))
        stderr = Capture(self.max_output, request.grant.env.values(), partial(emit, "stderr"))
        broken_limit = None

        def should_stop(pid: int) -> bool:
            nonlocal broken_limit
            broken_limit = self._broken_limit(pid)
            return cancelled.is_set() or broken_limit is not None

        with scratch_folder() as scratch:
            env = self._environment(request, scratch, packages)
            launch = Launch(_argv(request, scratch, env["PATH"]), env, request.cwd or request.workspace)
            if cancelled.is_set():
                raise SkillError("The run was cancelled.")
            launch = self._wrap(launch, request, scratch, packages)
            code = run_process(
                launch, stdout, stderr, stdin=request.stdin, timeout=self.timeout, should_stop=should_stop
            )
        result = RunResult(
            stdout=stdout.finish(), stderr=stderr.finish(), exit_code=code, timed_out=code is None, backend=backend
        )
        return replace(result, hint=broken_limit or self._hint(request, result))

    def _environment(self, request: RunRequest, scratch: Path, packages: Path | None) -> dict[str, str]:
        search_path = self._search_path()
        node_folders = {os.path.dirname(node) for node in find_interpreters().get("node", ())} - set(search_path)
        env = {
            **PYTHON_SETTINGS,
            "PATH": _joined(_python_folder(scratch), packages and packages / "bin", *node_folders, *search_path),
            "PYTHONPATH": _joined(packages, request.skill_dir, *host_packages()),
            "NODE_PATH": _joined(node_modules()),
            "LANG": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
            **dict.fromkeys(("HOME", "TMPDIR"), str(scratch)),
        }
        if sys.platform == "win32":
            env |= {name: os.environ[name] for name in _WINDOWS_NEEDS if name in os.environ}
            env |= dict.fromkeys(("USERPROFILE", "APPDATA", "LOCALAPPDATA", "TEMP", "TMP"), str(scratch))
        if request.skill_dir:
            env |= dict.fromkeys(("SKILL_DIR", "CLAUDE_SKILL_DIR"), str(request.skill_dir))
        return {name: value for name, value in env.items() if value} | dict(request.grant.env)


@cache
def host_packages() -> tuple[str, ...]:
    """Return the host's package folders, when some come from a user site or PYTHONPATH that a run would not find."""
    folders = [path for path in sys.path if os.path.basename(path) in ("site-packages", "dist-packages")]
    return () if set(folders) <= set(site.getsitepackages()) else tuple(map(os.path.abspath, folders))


@cache
def node_modules() -> Path | None:
    """Return the folder of `npm install -g` packages."""
    folders = (Path(node).parent.parent / "lib/node_modules" for node in find_interpreters().get("node", ()))
    return next((folder for folder in (*folders, Path("/usr/local/lib/node_modules")) if folder.is_dir()), None)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Make a run's private home and temporary folder, and remove it whatever modes the run left in it."""
    with tempfile.TemporaryDirectory(prefix="skill-", ignore_cleanup_errors=True) as folder:
        yield Path(folder).resolve()


def with_absolute_paths(request: RunRequest) -> RunRequest:
    """Return the request with absolute paths, or name the one that is missing."""
    if request.script and not request.script.is_file():
        raise SkillError(f"The script {request.script} does not exist.")
    if not (request.cwd or request.workspace).is_dir():
        raise SkillError(f"The folder {request.cwd or request.workspace} does not exist.")
    return replace(
        request,
        workspace=_direct(request.workspace),
        script=request.script and _direct(request.script),
        skill_dir=request.skill_dir and _direct(request.skill_dir),
        cwd=request.cwd and _direct(request.cwd),
    )


def _direct(path: Path) -> Path:
    return path.resolve() if ".." in path.parts else path.absolute()  # a detour may pass through a hidden folder


def _argv(request: RunRequest, scratch: Path, search_path: str) -> list[str]:
    interpreters = find_interpreters()
    if request.script is None:
        command, saved = request.command or "", scratch / ".command"
        saved.write_bytes(command.encode(errors="replace"))
        bash = interpreter("bash", interpreters, "A command")
        return bash + command_arguments(command, saved.as_posix(), request.skill_dir, interpreters)
    name, *rest = script_argv(request.script, str(request.script), interpreters)
    program = shutil.which(name, path=search_path) or shutil.which(os.path.basename(name), path=search_path)
    if program is None:
        raise SkillError(f"{request.script.name} needs {name}, which is not installed where scripts run.")
    return [program, *rest, *request.args]


def _python_folder(scratch: Path) -> Path:
    """Return a folder in which `python` and `python3` are both the host's interpreter."""
    own, names = Path(os.path.abspath(sys.executable)), ("python", "python3")
    if all((own.parent / name).exists() and own.samefile(own.parent / name) for name in names):
        return own.parent
    (folder := scratch / ".bin").mkdir()
    for name in names:
        (folder / name).write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.quote(own.as_posix())} "$@"\n'))
        (folder / name).chmod(0o755)
    return folder


def _joined(*folders: Path | str | None) -> str:
    return os.pathsep.join(dict.fromkeys(str(folder) for folder in folders if folder))
