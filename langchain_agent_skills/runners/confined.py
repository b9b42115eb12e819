"""`SandboxRunner`: chooses a backend that proves itself, and never runs a script without one."""

import importlib
import logging
import os
import shlex
import sys
import threading
from dataclasses import dataclass, replace
from importlib.machinery import PathFinder
from typing import Literal, get_args

from langchain_agent_skills.errors import ConfigurationError, NoSandboxError, SkillError
from langchain_agent_skills.runners.local import LocalRunner
from langchain_agent_skills.runners.plan import PYTHON_SETTINGS
from langchain_agent_skills.sandbox import (
    CERTIFICATE_VARIABLES,
    MEGABYTE,
    Aftermath,
    Capabilities,
    Capture,
    DiskLimit,
    Launch,
    Limits,
    Policy,
    Project,
    Surroundings,
    find_interpreters,
    left_running_notes,
    policy_for,
    remove_mount_points,
    run_process,
    scratch_folder,
    system,
)
from langchain_agent_skills.skill import RunRequest

Backend = Literal["bubblewrap", "landlock", "seatbelt"]
PROXY_PORT = 61128
"""Where a run on Linux finds its proxy: above the ports that the kernel hands out, and that servers ask for."""
_CANDIDATES: dict[str, tuple[Backend, ...]] = {"linux": ("bubblewrap", "landlock"), "darwin": ("seatbelt",)}
_WAYS = {"landlock": ("confine", "confine_without_namespaces")}
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy")
_PROOF = """import os, sys
open("written", "w").close()
os.chmod("written", 0o600)
try: open(os.path.relpath(sys.argv[1]))
except OSError: print("confined")
else: sys.exit("a file outside the sandbox could be read")"""
_REFUSAL = (
    "Scripts are refused because no sandbox works here ({causes}). The application can run them in a sandbox service "
    "with SkillToolkit(..., runner=RemoteRunner(...)), or unconfined with runner=SubprocessRunner(). "
    "Under gVisor, which has no Landlock and cannot start bubblewrap, only these two work: it keeps scripts from the "
    "machine, but not from this application's files and keys."
)
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SandboxReport:
    """What a `SandboxRunner` found on this machine."""

    backend: Backend | None
    """None when scripts are refused."""
    passed_over: dict[str, str]
    """The reason for each backend that was tried and failed."""
    interpreters: dict[str, str]
    """The command for each language that can be run."""
    has_namespaces: bool = False
    """Whether runs get mounts and a network of their own. Landlock traces them where they do not."""


class SandboxRunner(LocalRunner):
    """Runs scripts that see only the system's programs, their skill and their workspace, and reach no network.

    Args:
        timeout: Seconds after which a run and everything it started are ended.
        backend: The only backend to try. By default the first that passes its proof at first use.
        max_memory_mb: Memory of each process, and of a run's processes together.
        max_file_mb: Size of any file that a run writes.
        max_processes: Processes in a run at one time.
        max_output: Characters kept of each stream: its head and its tail.
        max_concurrency: Runs at one time. The rest wait. By default twice the cores, from 8 to 32.
        host_packages: Whether runs can import and read the host's Python packages. Your application is among them
            if it was installed with pip.

    Raises:
        ConfigurationError: If the backend is unknown, or a limit is below 1.

    Example:
        ```python
        toolkit = SkillToolkit("skills", runner=SandboxRunner(timeout=30, max_memory_mb=1024))
        ```
    """

    def __init__(
        self,
        *,
        timeout: float = 120,
        backend: Backend | None = None,
        max_memory_mb: int = 4096,
        max_file_mb: int = 1024,
        max_processes: int = 256,
        max_output: int = 30_000,
        max_concurrency: int | None = None,
        host_packages: bool = False,
    ) -> None:
        super().__init__(timeout=timeout, max_output=max_output, max_concurrency=max_concurrency)
        if backend is not None and backend not in get_args(Backend):
            raise ConfigurationError(f"Unknown sandbox backend {backend!r}. Choose from {get_args(Backend)}.")
        if min(max_memory_mb, max_file_mb, max_processes) < 1:
            raise ConfigurationError("max_memory_mb, max_file_mb and max_processes must be at least 1.")
        self._candidates = (backend,) if backend else _CANDIDATES.get(sys.platform, ())
        self._limits = Limits(int(max_memory_mb), int(max_file_mb) * MEGABYTE, max_processes)
        self._host_packages = host_packages
        self.capabilities = Capabilities(host_lists=True, has_module=self.has_module)
        self._lock = threading.Lock()
        self._backend: Backend | None = None
        self._way = "confine"
        self._passed_over: dict[str, str] = {}

    def report(self) -> SandboxReport:
        """Prove a backend if none is proven yet. This blocks.

        Returns:
            The backend, why others were passed over, and the interpreters on this machine.
        """
        self._choose()
        interpreters = {language: shlex.join(argv) for language, argv in find_interpreters().items()}
        has_namespaces = self._backend in ("bubblewrap", "landlock") and self._way == "confine"
        return SandboxReport(self._backend, dict(self._passed_over), interpreters, has_namespaces)

    def has_module(self, name: str) -> bool:
        """Tell whether runs can import the top-level module `name` from the host's packages."""
        return self._host_packages and PathFinder.find_spec(name, list(system.package_folders())) is not None

    def _choose(self) -> None:
        with self._lock:
            for candidate in self._candidates:
                for way in _WAYS.get(candidate, ("confine",)):
                    if not self._backend:
                        self._try(candidate, way)

    def _try(self, backend: Backend, way: str) -> None:
        try:
            self._prove(backend, way)
        except (SkillError, OSError) as error:
            self._passed_over[backend] = str(error)
            logger.info("Sandbox backend %s (%s) was passed over: %s", backend, way, error)
        else:
            self._backend, self._way = backend, way
            self._passed_over.pop(backend, None)

    def _prove(self, backend: Backend, way: str) -> None:
        if sys.platform == "win32":
            raise SkillError("it does not exist on Windows")
        with scratch_folder() as outside, scratch_folder() as scratch:
            canary, workspace, tmp = outside / "canary", outside / "workspace", scratch / "tmp"
            canary.touch()
            workspace.mkdir()
            tmp.mkdir()
            launch = Launch([*find_interpreters()["python"], "-c", _PROOF, str(canary)], PYTHON_SETTINGS, workspace)
            policy = policy_for(RunRequest(workspace=workspace), Surroundings(scratch, tmp, tmp))
            launch = _confine(backend, way, launch, policy, self._limits)
            stdout, stderr = Capture(600), Capture(600)
            code = run_process(launch, stdout, stderr, timeout=60, should_stop=lambda _: False)
        if code != 0 or stdout.finish() != "confined\n":
            raise SkillError(stderr.finish().strip() or f"a trivial script ended with code {code}")

    def _backend_name(self) -> str:
        self._choose()
        if self._backend:
            return self._backend
        causes = "; ".join(f"{name}: {why}" for name, why in self._passed_over.items())
        raise NoSandboxError(_REFUSAL.format(causes=causes or f"there is none for {sys.platform}"))

    def _wrap(self, launch: Launch, request: RunRequest, surroundings: Surroundings) -> Launch:
        backend = self._backend_name()
        project = Project(os.path.realpath(request.workspace)) if request.is_project else None
        port = PROXY_PORT
        if surroundings.proxy and backend == "seatbelt":
            port = surroundings.proxy.listen_on_loopback()
        policy = policy_for(request, surroundings, project=project, proxy_port=port, host_packages=self._host_packages)
        limits, disk = self._limits, None
        if request.max_disk_bytes is not None:
            disk = DiskLimit(policy, request.max_disk_bytes)
            limits = replace(limits, file_bytes=min(limits.file_bytes, disk.largest_file))

        def broken_limit(leader: int) -> str | None:
            return limits.broken_by(leader) or (disk.broken_by(leader) if disk else None)

        def finish() -> list[str]:
            remove_mount_points(policy)
            notes = left_running_notes(policy.scratch)
            if aftermath:
                notes += aftermath.finish()
            if disk:
                notes += disk.notes()
            return notes

        launch = replace(launch, env=_environment(launch, policy, surroundings))
        launch = _confine(backend, self._way, launch, policy, limits)
        aftermath = Aftermath(project) if project else None
        if aftermath:
            launch = replace(launch, fds=(*launch.fds, aftermath.lifeline))
        return replace(launch, broken_limit=broken_limit, finish=finish, sees=policy.sees)

    def _search_path(self) -> list[str]:
        return system.usable(tuple(super()._search_path()))


def _confine(backend: str, way: str, launch: Launch, policy: Policy, limits: Limits) -> Launch:
    module = importlib.import_module(f"langchain_agent_skills.sandbox.{backend}")  # each imports only on its own system
    confined: Launch = getattr(module, way)(launch, policy, limits)
    return confined


def _environment(launch: Launch, policy: Policy, surroundings: Surroundings) -> dict[str, str]:
    env = dict(launch.env)
    is_linux = sys.platform == "linux"
    if is_linux and "/tmp" not in policy.access and env.get("TMPDIR") == str(surroundings.tmp):
        env["TMPDIR"] = "/tmp"
    if policy.network:  # a proxy's address can hold a password, which must be granted like any secret
        inherited = {name: os.environ.get(name, "") for name in (*CERTIFICATE_VARIABLES, *_PROXY_VARIABLES)}
        env = {name: value for name, value in inherited.items() if value and "@" not in value} | env
    if surroundings.proxy and policy.proxy:
        added = surroundings.proxy.environment(policy.proxy[0], asks_run=is_linux)
        node_options = " ".join(filter(None, (added.get("NODE_OPTIONS"), env.get("NODE_OPTIONS"))))
        env |= added
        if node_options:
            env["NODE_OPTIONS"] = node_options
    return env
