"""A run on this machine: install its packages, plan its launch, confine it, and collect its output."""

import os
import shlex
import shutil
import sys
import tempfile
import threading
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.packages import Installer, LocalInstaller, wanted_by
from langchain_agent_skills.runners.paths import unseen_paths
from langchain_agent_skills.runners.plan import Machine, Plan, launch_plan, with_absolute_paths
from langchain_agent_skills.runners.pooled import PooledRunner
from langchain_agent_skills.sandbox import (
    Launch,
    Surroundings,
    find_interpreters,
    host_packages,
    node_modules,
    run_process,
    scratch_folder,
    taken_from_skill,
    with_installed_tsx,
)
from langchain_agent_skills.skill import Emit, RunRequest, RunResult

if TYPE_CHECKING:
    from langchain_agent_skills.sandbox import Proxy

_LONGEST_SOCKET_FOLDER = 60
_WINDOWS_NEEDS = (
    "SYSTEMROOT",
    "SYSTEMDRIVE",
    "WINDIR",
    "COMSPEC",
    "PATHEXT",
    "PROGRAMFILES",
    "PROGRAMDATA",
    "USERNAME",
)
_WINDOWS_HOMES = ("USERPROFILE", "APPDATA", "LOCALAPPDATA")


class LocalRunner(PooledRunner):
    """The steps that confined and unconfined runs have in common."""

    _installer: Installer = LocalInstaller()

    @abstractmethod
    def _backend_name(self) -> str:
        """Return the name for results, or raise `SkillError` when nothing can be run."""

    @abstractmethod
    def _wrap(self, launch: Launch, request: RunRequest, surroundings: Surroundings) -> Launch:
        """Return the launch that supervises, and perhaps confines, the script's own."""

    def _search_path(self) -> list[str]:
        """Return the folders of the host's `PATH` that a run can use."""
        return [folder for folder in os.get_exec_path() if os.path.isabs(folder)]

    def _run(self, request: RunRequest, emit: Emit, cancelled: threading.Event) -> RunResult:
        self._backend_name()  # so that nothing is installed for a run that will be refused
        request = with_absolute_paths(request)
        installed = self._installer.install(request, wanted_by(request), emit, cancelled)
        with scratch_folder() as scratch, _proxy_for(request) as proxy:
            home, tmp = request.home or _made(scratch / "home"), request.tmp or _made(scratch / "tmp")
            surroundings = Surroundings(scratch, home, tmp, installed.readable, proxy)
            plan = launch_plan(request, self._machine(surroundings), installed)
            if cancelled.is_set():
                raise SkillError("The run was cancelled.")
            result = self._launch(_launch_of(plan, request, scratch), request, surroundings, emit, cancelled)
            if proxy is None:
                return result
            return replace(result, refused_hosts=tuple(proxy.refused), notes=(*result.notes, *proxy.notes))

    def _launch(
        self, launch: Launch, request: RunRequest, surroundings: Surroundings, emit: Emit, cancelled: threading.Event
    ) -> RunResult:
        stdout = self._capture(request, partial(emit, "stdout"))
        stderr = self._capture(request, partial(emit, "stderr"))
        broken_limit = None

        def should_stop(pid: int) -> bool:
            nonlocal broken_limit
            broken_limit = launch.broken_limit(pid) if launch.broken_limit else None
            return cancelled.is_set() or broken_limit is not None

        launch = self._wrap(launch, request, surroundings)
        try:
            timeout = request.timeout or self.timeout
            code = run_process(launch, stdout, stderr, stdin=request.stdin, timeout=timeout, should_stop=should_stop)
        finally:
            notes = tuple(launch.finish()) if launch.finish else ()
        return replace(
            self._result(stdout, stderr, code, self._backend_name()),
            hint=broken_limit,
            notes=notes,
            from_skill=tuple(taken_from_skill(str(surroundings.scratch))),
            unseen=unseen_paths(request, launch.sees) if launch.sees else (),
        )

    def _machine(self, surroundings: Surroundings) -> Machine:
        search_path = self._search_path()
        node_folders = {os.path.dirname(node) for node in find_interpreters().get("node", ())} - set(search_path)
        return Machine(
            interpreters=with_installed_tsx(find_interpreters()),
            search_path=[str(_python_folder(surroundings.scratch)), *node_folders, *search_path],
            scratch=surroundings.scratch.as_posix(),
            home=str(surroundings.home),
            tmp=str(surroundings.tmp),
            variables=_host_variables(surroundings),
            python_path=host_packages(),
            node_path=[str(node_modules() or "")],
        )


@contextmanager
def _proxy_for(request: RunRequest) -> Iterator["Proxy | None"]:
    """Open the run's way out if its grant lists hosts, in a folder that the run cannot write."""
    if not request.grant.uses_proxy:
        yield None
        return
    from langchain_agent_skills.sandbox import open_proxy

    is_short = len(tempfile.gettempdir()) <= _LONGEST_SOCKET_FOLDER  # a Unix socket's path has about 100 bytes
    with scratch_folder(None if is_short else Path("/tmp")) as folder, open_proxy(request.grant, folder) as proxy:
        yield proxy


def _made(folder: Path) -> Path:
    folder.mkdir()
    return folder


def _host_variables(surroundings: Surroundings) -> dict[str, str]:
    """Return the host's time zone and locale, and what programs need to start at all."""
    variables = {"LANG": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8"}
    for name, value in os.environ.items():
        is_locale = name == "LANG" or name.startswith("LC_")
        # Output is read as UTF-8, so a locale in another encoding would garble it.
        if name in ("TZ", "LANGUAGE", "USER", "LOGNAME") or (
            is_locale and value.lower().replace("-", "").endswith("utf8")
        ):
            variables[name] = value
    if sys.platform == "win32":
        variables |= {name: os.environ[name] for name in _WINDOWS_NEEDS if name in os.environ}
        variables |= dict.fromkeys(_WINDOWS_HOMES, str(surroundings.home))
        variables |= dict.fromkeys(("TEMP", "TMP"), str(surroundings.tmp))
    return variables


def _launch_of(plan: Plan, request: RunRequest, scratch: Path) -> Launch:
    """Write the plan's files, and find its program."""
    for name, content in plan.files.items():
        (scratch / name).write_bytes(content)
    name, *arguments = plan.argv
    search_path = plan.env["PATH"]
    program = shutil.which(name, path=search_path) or shutil.which(os.path.basename(name), path=search_path)
    if program is None:
        what = request.script.name if request.script else "A command"
        raise SkillError(f"{what} needs {name}, which is not installed where scripts run.")
    return Launch([program, *arguments], plan.env, Path(plan.cwd))


def _python_folder(scratch: Path) -> Path:
    """Return a folder in which `python` and `python3` are both the interpreter that runs scripts."""
    own, names = Path(find_interpreters()["python"][0]), ("python", "python3")
    if all((own.parent / name).exists() and own.samefile(own.parent / name) for name in names):
        return own.parent
    folder = _made(scratch / ".bin")
    for name in names:
        (folder / name).write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.quote(own.as_posix())} "$@"\n'))
        (folder / name).chmod(0o755)
    return folder
