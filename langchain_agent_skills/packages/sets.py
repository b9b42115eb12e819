"""Filling the shared sets with the real installers.

Each set is filled in a fresh sandbox, which has nothing of any skill or conversation. So what is in a set depends only
on the packages that it is named after, and any run may read it.
"""

import asyncio
import json
import os
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.packages import tools
from langchain_agent_skills.packages.browser import playwright_browsers, system_browser
from langchain_agent_skills.packages.cache import (
    INSTALL_TIMEOUT,
    LIMIT_VARIABLE,
    Install,
    InstallError,
    limit_in_bytes,
)
from langchain_agent_skills.packages.gateway import Failure, Gateway
from langchain_agent_skills.packages.index import UNREADABLE, constraint_files, index_identity
from langchain_agent_skills.packages.installer import Wanted
from langchain_agent_skills.packages.package import Registry, valid_packages
from langchain_agent_skills.packages.programs import ProgramDesk
from langchain_agent_skills.sandbox import (
    Backend,
    Command,
    DiskFull,
    Folders,
    Image,
    LimitReached,
    Limits,
    Machine,
    Policy,
    Process,
    Result,
    SandboxError,
    find_interpreters,
)
from langchain_agent_skills.skill import Emit, Pins

_SECONDS_TO_NOTICE_A_CANCELLATION = 0.1
_CAUSES = {
    "unreachable": "could not be reached",
    "untrusted": "has a certificate that is not trusted",
    "login": "did not accept the application's login",
    "status": "answered with an error",
    "damaged": "sent something damaged",
    "too_large": "sent a file that is too large",
    "configuration": "has settings that cannot be read",
}
_Recipe = Callable[[Machine, str], tuple[list[str], Mapping[str, bytes]]]
"""From a machine and the set's path there, to the installer's command and the files for its scratch folder."""


@dataclass(frozen=True)
class Sets:
    """The folders of the cache that one run reads."""

    tools: Path | None
    """None if the cache cannot be written."""
    python: Path | None
    node: Path | None
    browsers: Path | None
    browser: str | None
    """The machine's Chromium, for Puppeteer."""

    @property
    def readable(self) -> tuple[Path, ...]:
        """What a sandbox must let the run read."""
        return tuple(
            filter(None, (self.tools, self.tools and tools.uv_program(), self.python, self.node, self.browsers))
        )


async def shared_sets(
    backend: Backend,
    machine: Machine,
    wanted: Wanted,
    emit: Emit,
    cancelled: threading.Event,
    in_use: ExitStack,
    pins: Pins | None = None,
) -> Sets:
    """Install what is not yet in the cache. No set is removed from it until `in_use` is closed.

    With `pins`, a run that wants any package of a registry gets all that are locked for it.

    Raises:
        InstallError: If a package cannot be installed.
    """
    if pins:
        _refuse_unlocked("python", wanted.python, pins.python_needs)
        _refuse_unlocked("npm", wanted.npm, pins.npm_needs)
    helpers = Install("helpers", emit, cancelled, in_use)
    tools_folder = python = node = browsers = None
    with suppress(InstallError):  # a run can do without them when the cache is read-only
        if not (machine.image and sys.platform == "win32"):  # they link to the host's uv, which no image can run
            identity = await asyncio.to_thread(tools.identity)
            tools_folder = await helpers.folder(identity, lambda target: asyncio.to_thread(tools.fill, target))
    if wanted.python:
        names = ", ".join(line.split()[0] for line in wanted.python)
        install = Install(names, emit, cancelled, in_use, valid_packages("python", wanted.python))
        python = await _python_set(backend, install, wanted.python, machine.image, pins)
    if wanted.npm:
        install = Install(", ".join(wanted.npm), emit, cancelled, in_use, valid_packages("npm", wanted.npm))
        node = await _node_set(backend, install, wanted.npm, machine, pins)
    if python or node:
        with suppress(InstallError):
            browsers = await playwright_browsers(list(filter(None, (python, node))), helpers)
    return Sets(
        tools_folder,
        python,
        node,
        browsers,
        await asyncio.to_thread(system_browser) if node and not machine.image else None,
    )


def _refuse_unlocked(registry: Registry, wanted: Sequence[str], needs: Sequence[str]) -> None:
    locked = valid_packages(registry, needs)
    names = {package.name for package in locked}  # a bare name is met by any version
    lacking = [
        each for each in valid_packages(registry, wanted) if each not in locked and each.requirement not in names
    ]
    if lacking:
        cause = "it is not in the lock file. The application can grant it to `langchain-agent-skills lock`."
        raise InstallError(f"Could not install {', '.join(map(str, lacking))}: {cause}", lacking, cause)


def installer_variables(scratch: str) -> dict[str, str]:
    """Return the installers' settings in any sandbox. Their caches end with the process, since the gateway has one."""
    return {
        "PIP_NO_CACHE_DIR": "1",
        "PIP_ROOT_USER_ACTION": "ignore",
        "PIP_PROGRESS_BAR": "off",
        "UV_CACHE_DIR": f"{scratch}/uv",
        "UV_LINK_MODE": "copy",
        "UV_PYTHON_DOWNLOADS": "never",
        "npm_config_cache": f"{scratch}/npm",
        "PUPPETEER_SKIP_DOWNLOAD": "1",
    }


def fetch_failures(failures: Sequence[Failure]) -> list[str]:
    """Say what went wrong with the index, which installers hide. They do say when it lacks a package."""
    causes = [failure.cause for failure in failures if failure.cause in _CAUSES]
    return [f"The application's package index {_CAUSES[cause]}." for cause in dict.fromkeys(causes)]


def _index(install: Install, registry: Registry) -> object:
    """Return what decides the content of a set, besides its requirements."""
    try:
        constraints = constraint_files() if registry == "python" else []
        return index_identity(registry), [file if "://" in file else Path(file).read_bytes() for file in constraints]
    except UNREADABLE as error:
        raise install.failure("the index's configuration or a constraints file cannot be read.") from error


async def _python_set(
    backend: Backend, install: Install, requirements: Sequence[str], image: Image | None, pins: Pins | None
) -> Path:
    options = []
    if pins:
        requirements = [" --hash=".join([pin, *hashes]) for pin, hashes in pins.python.items()]
        options = ["--require-hashes", "--no-deps"]
    program = await asyncio.to_thread((tools.INSIDE / "fill.py").read_bytes)
    uv = await asyncio.to_thread(tools.uv_program)

    def recipe(machine: Machine, target: str) -> tuple[list[str], Mapping[str, bytes]]:
        python = machine.interpreters["python"][0]
        argv = [python, "-I", "-Wignore", "fill.py", target, machine.translate(str(uv)), "pip", "install"]
        argv += ["--python", python, "--target", target, "--link-mode=hardlink", "-r", "wanted.txt"]
        if image and sys.platform != "linux":  # the host's uv cannot run in the image, so its own pip installs
            argv = [*argv[:5], python, "-m", "pip", "install", "--target", target, "-r", "wanted.txt"]
        return argv + options, {"fill.py": program, "uv.toml": b"", "wanted.txt": "\n".join(requirements).encode()}

    index = None if pins else await asyncio.to_thread(_index, install, "python")  # hashes say what a set holds
    made_for = (image,) if image else (sys.version, os.path.abspath(sys.executable))
    identity = (tuple(requirements), index, *made_for, program)
    # Constraints had their say in the lock, and installers take no range beside hashes.
    fill = partial(run_installer, backend, install, recipe, read=(uv,), with_constraints=pins is None)
    return await install.folder(identity, fill)


async def _node_set(
    backend: Backend, install: Install, requirements: Sequence[str], machine: Machine, pins: Pins | None
) -> Path:
    manifest = npm_manifest(pins.npm_needs if pins else requirements)
    lock = ""
    if pins:
        lock = json.dumps({"lockfileVersion": 3, "packages": {"": json.loads(manifest), **pins.npm}})
    node = None if machine.image else (await asyncio.to_thread(find_interpreters)).get("node")
    if "node" not in machine.interpreters:
        raise install.failure("Node is not installed on this machine.")
    index: object = lock or await asyncio.to_thread(_index, install, "npm")

    def recipe(machine: Machine, target: str) -> tuple[list[str], Mapping[str, bytes]]:
        if lock:
            return ["npm", "ci", "--prefix", target, "--loglevel=error"], {}
        return ["npm", "install", "--prefix", target, "--no-package-lock", "--loglevel=error"], {}

    async def fill(target: Path) -> None:
        await asyncio.to_thread((target / "package.json").write_text, manifest, "utf-8")
        if lock:
            await asyncio.to_thread((target / "package-lock.json").write_text, lock, "utf-8")
        await run_installer(backend, install, recipe, target, programs=() if node else ("node",))

    return await install.folder((manifest, index, machine.image or node), fill)


def npm_manifest(requirements: Sequence[str]) -> str:
    """Return a `package.json` that asks for `requirements`."""
    return json.dumps({"private": True, "dependencies": _ranges(requirements)})


def _ranges(requirements: Sequence[str]) -> dict[str, str]:
    """Return `dependencies` for a `package.json`, which has room for one range of each package."""
    ranges: dict[str, str] = {}
    for package in valid_packages("npm", requirements):
        versions = package.requirement[len(package.name) + 1 :]
        ranges[package.name] = versions or ranges.get(package.name, "*")
    return ranges


async def run_installer(
    backend: Backend,
    install: Install,
    recipe: _Recipe,
    target: Path,
    *,
    read: tuple[Path, ...] = (),
    programs: Sequence[str] = (),
    with_constraints: bool = True,
) -> None:
    """Run the installer of `recipe` in a fresh sandbox that can write only `target`, or raise `InstallError`."""
    install.progress(f"Installing {install.names}\n")
    # Whoever allows a package allows what it needs to be built, which no metadata lists.
    gateway = Gateway(lambda registry, name: True, with_constraints=with_constraints)
    desk = ProgramDesk(programs, install.progress)
    room = 2 * limit_in_bytes(LIMIT_VARIABLE)  # for the installer's cache too
    policy = Policy(read=read, write=(target,), limits=Limits(disk_bytes=room), services=(gateway,))
    sandbox = await backend.open(Folders(target))
    try:
        machine = await sandbox.prepare(policy)
        if programs:
            machine, policy = await asyncio.to_thread(desk.set_up, machine, policy, True, install.cancelled)
        argv, files = recipe(machine, machine.translate(str(target)))
        env = {**machine.variables, **installer_variables(machine.scratch)}
        env |= {"PATH": machine.path_separator.join(machine.search_path), "HOME": machine.home, "TMPDIR": machine.tmp}
        command = Command(
            argv,
            machine.scratch,
            env,
            timeout=INSTALL_TIMEOUT,
            machine=machine,
            files=files,
            max_output=3000,
            attend=desk.attend,
            on_output=lambda _, text: install.progress(text),
        )
        result = await _wait(await sandbox.start(command, policy), install.cancelled)
    except SandboxError as error:
        if error.reason != "no_program":
            raise
        raise install.failure(f"{os.path.basename(argv[0])} is not installed on this machine.") from error
    finally:
        await sandbox.close()
    if any(isinstance(event, DiskFull) or _is_disk_limit(event) for event in result.events):
        raise install.too_large()
    if result.exit_code is None:
        raise install.failure(f"it took over {INSTALL_TIMEOUT} seconds.")
    if result.exit_code != 0:
        said = result.stderr.strip() or f"the installer ended with code {result.exit_code}."
        raise install.failure("\n".join([said, *fetch_failures(gateway.record.failed)]))


def _is_disk_limit(event: object) -> bool:
    return isinstance(event, LimitReached) and event.resource == "disk"


async def _wait(process: Process, cancelled: threading.Event) -> Result:
    ending = asyncio.ensure_future(process.wait())
    while not ending.done():
        await asyncio.wait([ending], timeout=_SECONDS_TO_NOTICE_A_CANCELLATION)
        if cancelled.is_set():
            process.kill()
    if cancelled.is_set():
        raise SkillError("The run was cancelled.")
    return ending.result()
