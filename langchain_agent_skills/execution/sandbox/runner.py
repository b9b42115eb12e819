"""`SandboxRunner`: chooses a backend that proves itself, and never runs a script without one."""

import importlib
import logging
import os
import shlex
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, get_args

from langchain_agent_skills._util.locks import Lock
from langchain_agent_skills.errors import ConfigurationError, SkillError
from langchain_agent_skills.execution.hints import denial_hint
from langchain_agent_skills.execution.interpreters import find_interpreters
from langchain_agent_skills.execution.local import PYTHON_SETTINGS, LocalRunner, scratch_folder
from langchain_agent_skills.execution.process import Launch, run_process
from langchain_agent_skills.execution.request import RunRequest, RunResult
from langchain_agent_skills.execution.sandbox.limits import Limits
from langchain_agent_skills.execution.sandbox.policy import CERTIFICATE_VARIABLES, Policy, policy_for, within
from langchain_agent_skills.execution.standalone.output import Capture

Backend = Literal["bubblewrap", "landlock", "seatbelt"]
_CANDIDATES: dict[str, tuple[Backend, ...]] = {"linux": ("bubblewrap", "landlock"), "darwin": ("seatbelt",)}
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy")
_PROOF = """import os, sys
open("written", "w").close()
os.chmod("written", 0o600)
try: open(sys.argv[1])
except OSError: print("confined")
else: sys.exit("a file outside the sandbox could be read")"""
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
    ) -> None:
        super().__init__(timeout=timeout, max_output=max_output, max_concurrency=max_concurrency)
        if backend is not None and backend not in get_args(Backend):
            raise ConfigurationError(f"Unknown sandbox backend {backend!r}. Choose from {get_args(Backend)}.")
        if min(max_memory_mb, max_file_mb, max_processes) < 1:
            raise ConfigurationError("max_memory_mb, max_file_mb and max_processes must be at least 1.")
        self._candidates = (backend,) if backend else _CANDIDATES.get(sys.platform, ())
        self._limits = Limits(int(max_memory_mb), int(max_file_mb), max_processes)
        self._lock = Lock()
        self._backend: Backend | None = None
        self._passed_over: dict[str, str] = {}

    def report(self) -> SandboxReport:
        """Prove a backend if none is proven yet, and say what was found. This blocks."""
        self._choose()
        interpreters = {language: shlex.join(argv) for language, argv in find_interpreters().items()}
        return SandboxReport(self._backend, dict(self._passed_over), interpreters)

    def _choose(self) -> None:
        with self._lock:
            for candidate in self._candidates:
                if self._backend:
                    return
                try:
                    self._prove(candidate)
                except (SkillError, OSError) as error:
                    self._passed_over[candidate] = str(error)
                    logger.info("Sandbox backend %s was passed over: %s", candidate, error)
                else:
                    self._backend = candidate
                    self._passed_over.pop(candidate, None)

    def _prove(self, backend: Backend) -> None:
        if sys.platform == "win32":
            raise SkillError("it does not exist on Windows")
        with scratch_folder() as outside, scratch_folder() as scratch:
            (canary := outside / "canary").touch()
            (workspace := outside / "workspace").mkdir()
            launch = Launch([*find_interpreters()["python"], "-c", _PROOF, str(canary)], PYTHON_SETTINGS, workspace)
            launch = self._confine(backend, launch, policy_for(RunRequest(workspace=workspace), scratch, None))
            stdout, stderr = Capture(600), Capture(600)
            code = run_process(launch, stdout, stderr, timeout=60, should_stop=lambda _: False)
        if code != 0 or stdout.finish() != "confined\n":
            raise SkillError(stderr.finish().strip() or f"a trivial script ended with code {code}")

    def _confine(self, backend: str, launch: Launch, policy: Policy) -> Launch:
        module = importlib.import_module(f"{__package__}.{backend}")  # each imports only on its own system
        confined: Launch = module.confine(launch, policy, self._limits)
        return confined

    def _backend_name(self) -> str:
        self._choose()
        if self._backend:
            return self._backend
        causes = "; ".join(f"{name}: {why}" for name, why in self._passed_over.items())
        raise SkillError(
            f"Scripts are refused because no sandbox works here ({causes or f'there is none for {sys.platform}'}). "
            "To run them unconfined, the application can choose SkillToolkit(..., runner=SubprocessRunner())."
        )

    def _wrap(self, launch: Launch, request: RunRequest, scratch: Path, packages: Path | None) -> Launch:
        policy = policy_for(request, scratch, packages)
        env = dict(launch.env)
        if policy.network:  # a proxy's address can hold a password, which must be granted like any secret
            inherited = {name: os.environ.get(name, "") for name in (*CERTIFICATE_VARIABLES, *_PROXY_VARIABLES)}
            env = {name: value for name, value in inherited.items() if value and "@" not in value} | env
        return self._confine(self._backend_name(), replace(launch, env=env), policy)

    def _search_path(self) -> list[str]:
        visible = [folder for folder in super()._search_path() if within(folder, ("/usr", "/opt/homebrew", "/nix"))]
        return [*visible, "/usr/local/bin", "/usr/bin", "/bin"]

    def _broken_limit(self, pid: int) -> str | None:
        return self._limits.broken_by(pid)

    def _hint(self, request: RunRequest, result: RunResult) -> str | None:
        return super()._hint(request, result) or denial_hint(request, result)
