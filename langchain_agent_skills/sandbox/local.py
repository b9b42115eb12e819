"""Processes on this machine, and the backend that does not confine them."""

import os
import shlex
import shutil
import site
import sys
import tempfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import replace
from importlib.machinery import PathFinder
from pathlib import Path
from typing import TYPE_CHECKING

from langchain_agent_skills.sandbox.api import Capabilities, Folders, Machine, Policy, Result
from langchain_agent_skills.sandbox.events import Event, LeftRunning, LimitReached, SandboxError
from langchain_agent_skills.sandbox.interpreters import (
    find_interpreters,
    host_packages,
    node_modules,
    with_installed_tsx,
)
from langchain_agent_skills.sandbox.memory import MemoryWatch, own_group
from langchain_agent_skills.sandbox.process import (
    BACKGROUND_TICK,
    TICK,
    Launch,
    left_running_marker,
    run_process,
    under_supervisor,
)
from langchain_agent_skills.sandbox.scratch import scratch_folder
from langchain_agent_skills.sandbox.servers import HostsLoopback
from langchain_agent_skills.sandbox.standalone.output import read_note
from langchain_agent_skills.sandbox.threaded import ThreadedProcess, ThreadedSandbox

if TYPE_CHECKING:
    from langchain_agent_skills.sandbox.proxy import Proxy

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


class Unconfined:
    """Runs processes with all the rights of the host's user. Of a policy it enforces nothing."""

    name = "subprocess"

    def __init__(self) -> None:
        self.capabilities = Capabilities(services=True, interactive=True, background=True, has_module=_host_has_module)

    async def open(self, folders: Folders) -> "LocalSandbox":
        return LocalSandbox(folders, self.capabilities)


class LocalSandbox(ThreadedSandbox):
    """Starts each process under the supervisor, with a scratch folder of its own."""

    def _search_path(self, policy: Policy) -> list[str]:
        """Return the folders of the host's `PATH` that a process can use."""
        return [folder for folder in os.get_exec_path() if os.path.isabs(folder)]

    def _site_packages(self) -> list[str]:
        return list(host_packages() or site.getsitepackages())

    def _prepare(self, policy: Policy, cleanup: ExitStack) -> Machine:
        scratch = cleanup.enter_context(scratch_folder())
        home = str(self._folders.home or _made(scratch / "home"))
        tmp = str(self._folders.tmp or _made(scratch / "tmp"))
        search_path = self._search_path(policy)
        link_into_home(policy.read, home, cleanup)
        node_folders = {os.path.dirname(node) for node in find_interpreters().get("node", ())} - set(search_path)
        return Machine(
            interpreters=with_installed_tsx(find_interpreters()),
            search_path=[str(_python_folder(scratch)), *node_folders, *search_path],
            scratch=scratch.as_posix(),
            home=home,
            tmp=tmp,
            variables=_host_variables(home, tmp),
            site_packages=self._site_packages(),
            node_path=[str(node_modules() or "")],
        )

    def _run(self, process: ThreadedProcess) -> Result:
        process.servers = HostsLoopback()
        launch = launch_of(process)
        with ExitStack() as cleanup:
            if process.policy.services:
                proxy = proxy_for(replace(process.policy, network=True), cleanup)
                launch = replace(launch, env={**launch.env, **proxy.service_variables(proxy.listen_on_loopback())})
            return run_to_end(process, under_supervisor(launch, process.machine.scratch))


def proxy_for(policy: Policy, cleanup: ExitStack) -> "Proxy":
    """Open a process's way out, in a folder that it cannot write."""
    from langchain_agent_skills.sandbox.proxy import open_proxy  # now, because cryptography and h11 are slow to import

    # A Unix socket's path has about 100 bytes. There is none on Windows, or for a process with the whole network.
    is_short = policy.network or sys.platform == "win32" or len(tempfile.gettempdir()) <= _LONGEST_SOCKET_FOLDER
    folder = cleanup.enter_context(scratch_folder(None if is_short else Path("/tmp")))
    return cleanup.enter_context(open_proxy(policy, folder))


def launch_of(process: ThreadedProcess) -> Launch:
    """Write the command's files, and find its program."""
    command = process.command
    for name, content in command.files.items():
        Path(process.machine.scratch, name).write_bytes(content)
    name, *arguments = command.argv
    search_path = command.env.get("PATH", os.defpath)
    program = shutil.which(name, path=search_path) or shutil.which(os.path.basename(name), path=search_path)
    if program is None:
        raise SandboxError("no_program", program=name)
    return Launch([program, *arguments], command.env, Path(command.cwd))


def run_to_end(
    process: ThreadedProcess, launch: Launch, check: Callable[[int], LimitReached | None] = lambda pid: None
) -> Result:
    """Run `launch` as the process. `check` is asked at each tick whether it is over a limit."""
    command, scratch = process.command, process.machine.scratch
    events: list[Event] = []
    group = own_group()
    memory = MemoryWatch(group) if group else None

    def should_stop(pid: int) -> bool:
        process.leader = pid
        if reached := check(pid) or (memory and memory.broken_by(pid)):
            events.append(reached)
            return True
        return process.killed.is_set()

    has_input = command.stdin is not None or command.is_interactive
    stdin = iter(process.input.get, None) if has_input else None
    code = run_process(
        launch,
        process.stdout,
        process.stderr,
        stdin=stdin,
        timeout=command.timeout,
        should_stop=should_stop,
        is_paused=command.attend,
        is_gentle=lambda: command.is_background and not events,
        tick=BACKGROUND_TICK if command.is_background else TICK,
    )
    process.leader = None
    if memory and not events and not process.killed.is_set() and (cause := memory.explains(code)):
        events.append(cause)
    if not events and os.path.lexists(left_running_marker(scratch)):  # at a limit, its workers are no news
        events.append(LeftRunning())
    collected = {name: read_note(scratch, name) for name in command.collect}
    return replace(process.result(code), events=tuple(events), collected=collected)


def _host_has_module(name: str) -> bool:
    folders = [path for path in sys.path if os.path.basename(path) in ("site-packages", "dist-packages")]
    return PathFinder.find_spec(name, folders) is not None


def link_into_home(granted: Iterable[Path], home: str, cleanup: ExitStack) -> None:
    """While the process runs, let what was granted of the user's home appear at the same place in its own."""
    users_home = Path(os.path.expanduser("~"))
    for path in granted:
        if sys.platform == "win32" or users_home not in path.parents or ".." in path.parts or not path.exists():
            continue
        *parents, name = path.relative_to(users_home).parts
        with suppress(OSError):  # what an earlier run has put there stays
            folder = os.open(home, os.O_RDONLY | os.O_DIRECTORY)
            cleanup.callback(os.close, folder)
            for parent in parents:  # step by step, so that no link of a run's is followed
                with suppress(FileExistsError):
                    os.mkdir(parent, dir_fd=folder)
                folder = os.open(parent, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
                cleanup.callback(os.close, folder)
            os.symlink(path, name, dir_fd=folder)
            cleanup.callback(_remove_link, name, folder)


def _remove_link(name: str, folder: int) -> None:
    with suppress(OSError):
        os.readlink(name, dir_fd=folder)  # the run may have put a file in its place
        os.unlink(name, dir_fd=folder)


def _made(folder: Path) -> Path:
    folder.mkdir()
    return folder


def _host_variables(home: str, tmp: str) -> dict[str, str]:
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
        variables |= dict.fromkeys(_WINDOWS_HOMES, home)
        variables |= dict.fromkeys(("TEMP", "TMP"), tmp)
    return variables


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
