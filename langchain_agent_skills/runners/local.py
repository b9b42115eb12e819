"""The runners on this machine: `SandboxRunner`, which never runs a script unconfined, and `SubprocessRunner`."""

import math
import shlex
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, cast, get_args

from langchain_agent_skills.errors import ConfigurationError
from langchain_agent_skills.runners.base import Runner
from langchain_agent_skills.sandbox import (
    MEGABYTE,
    Backend,
    Bubblewrap,
    Capabilities,
    ConfinedBackend,
    Landlock,
    Limits,
    SandboxError,
    Seatbelt,
    TracedLandlock,
    Unconfined,
    find_interpreters,
    first_working,
)
from langchain_agent_skills.skill import RunRequest

BackendName = Literal["bubblewrap", "landlock", "seatbelt"]
_BACKENDS = (Bubblewrap, Landlock, TracedLandlock, Seatbelt)
_NATIVE = {"linux": ("bubblewrap", "landlock"), "darwin": ("seatbelt",)}


@dataclass(frozen=True)
class SandboxReport:
    """What a `SandboxRunner` found on this machine."""

    backend: BackendName | None
    """None when scripts are refused."""
    passed_over: dict[str, str]
    """The reason for each backend that was tried and failed."""
    interpreters: dict[str, str]
    """The command for each language that can be run."""
    has_namespaces: bool = False
    """Whether runs get mounts and a network of their own. Landlock traces them where they do not."""


class SandboxRunner(Runner):
    """Runs scripts that see only the system's programs, their skill and their workspace, and reach no network.

    Args:
        timeout: Seconds after which a run and everything it started are ended, unless its call asks for others.
        max_timeout: Seconds that no run outlasts, whatever its call asks, and in the background too.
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
        max_timeout: float = math.inf,
        backend: BackendName | None = None,
        max_memory_mb: int = 4096,
        max_file_mb: int = 1024,
        max_processes: int = 256,
        max_output: int = 30_000,
        max_concurrency: int | None = None,
        host_packages: bool = False,
    ) -> None:
        super().__init__(
            timeout=timeout, max_timeout=max_timeout, max_output=max_output, max_concurrency=max_concurrency
        )
        if backend is not None and backend not in get_args(BackendName):
            raise ConfigurationError(f"Unknown sandbox backend {backend!r}. Choose from {get_args(BackendName)}.")
        if min(max_memory_mb, max_file_mb, max_processes) < 1:
            raise ConfigurationError("max_memory_mb, max_file_mb and max_processes must be at least 1.")
        names = (backend,) if backend else _NATIVE.get(sys.platform, ())
        self._candidates = [kind(host_packages=host_packages) for kind in _BACKENDS if kind.name in names]
        self._limits = Limits(int(max_memory_mb), int(max_file_mb) * MEGABYTE, max_processes)
        self._lock = threading.Lock()
        self._chosen: ConfinedBackend | None = None
        # The candidates can all do the same, so the answer need not wait for a proof.
        self.capabilities = self._candidates[0].capabilities if self._candidates else Capabilities(host_lists=True)

    def report(self) -> SandboxReport:
        """Prove a backend if none is proven yet. This blocks.

        Returns:
            The backend, why others were passed over, and the interpreters on this machine.
        """
        with suppress(SandboxError):
            self._choose()
        interpreters = {language: shlex.join(argv) for language, argv in find_interpreters().items()}
        passed_over = {backend.name: backend.problem for backend in self._candidates if backend.problem}
        if self._chosen is None:
            return SandboxReport(None, passed_over, interpreters)
        passed_over.pop(self._chosen.name, None)  # Landlock is tried in two ways
        return SandboxReport(
            cast(BackendName, self._chosen.name), passed_over, interpreters, self._chosen.has_namespaces
        )

    def _choose(self) -> ConfinedBackend:
        with self._lock:
            if self._chosen is None:
                self._chosen = first_working(self._candidates)
            return self._chosen

    def _backend_for(self, request: RunRequest) -> Backend:
        return self._choose()


class SubprocessRunner(Runner):
    """Runs scripts with all the rights of the host's user. Use it only for skills and models that you trust.

    Args:
        timeout: Seconds after which a run and everything it started are ended, unless its call asks for others.
        max_timeout: Seconds that no run outlasts, whatever its call asks, and in the background too.
        max_output: Characters shown of each stream: its head and its tail.
        max_concurrency: Runs at one time. The rest wait. By default twice the cores, from 8 to 32.

    Example:
        ```python
        toolkit = SkillToolkit("skills", runner=SubprocessRunner(timeout=30))
        ```
    """

    _backend = Unconfined()
    capabilities = _backend.capabilities

    def _backend_for(self, request: RunRequest) -> Backend:
        return self._backend
