"""`ContainerRunner`, and the default runner, which turns to containers where no sandbox works."""

import math
import sys
from collections.abc import Sequence

from langchain_agent_skills.errors import ConfigurationError
from langchain_agent_skills.packages import granted_packages
from langchain_agent_skills.runners.base import Runner
from langchain_agent_skills.runners.local import SandboxRunner
from langchain_agent_skills.sandbox import DEFAULT_IMAGE, MEGABYTE, Backend, Containers, Limits, SandboxError
from langchain_agent_skills.skill import RunRequest


class ContainerRunner(Runner):
    """Runs scripts in containers that have no network and no capabilities, and mount only what a run may see.

    Args:
        image: An image with `python3`, 3.10 or later, and `bash`. The engine pulls it at first use if need be.
        engine: `"docker"`, `"podman"`, a path, or the words of a command. By default the first of the two that works.
        idle_timeout: Seconds that a container waits for its conversation's next run.
        timeout: Seconds after which a run and everything it started are ended, unless its call asks for others.
        max_timeout: Seconds that no run outlasts, whatever its call asks, and in the background too.
        max_memory_mb: Memory of each process, and of a run's processes together.
        max_file_mb: Size of any file that a run writes.
        max_processes: Processes in a run at one time.
        max_output: Characters kept of each stream: its head and its tail.
        max_concurrency: Runs at one time. The rest wait. By default twice the cores, from 8 to 32.

    Raises:
        ConfigurationError: If `image` is not a name, or a limit is below 1.

    Example:
        ```python
        toolkit = SkillToolkit("skills", runner=ContainerRunner(image="python:3.13"))
        ```
    """

    capabilities = Containers.capabilities

    def __init__(
        self,
        image: str = DEFAULT_IMAGE,
        *,
        engine: str | Sequence[str] = (),
        idle_timeout: float = 300,
        timeout: float = 120,
        max_timeout: float = math.inf,
        max_memory_mb: int = 4096,
        max_file_mb: int = 1024,
        max_processes: int = 256,
        max_output: int = 30_000,
        max_concurrency: int | None = None,
    ) -> None:
        super().__init__(
            timeout=timeout, max_timeout=max_timeout, max_output=max_output, max_concurrency=max_concurrency
        )
        if not image or image.startswith("-"):
            raise ConfigurationError(f"{image!r} is not the name of an image.")
        if min(max_memory_mb, max_file_mb, max_processes) < 1:
            raise ConfigurationError("max_memory_mb, max_file_mb and max_processes must be at least 1.")
        self._limits = Limits(int(max_memory_mb), int(max_file_mb) * MEGABYTE, max_processes)
        self._containers = Containers(image, [engine] if isinstance(engine, str) else engine, idle_timeout)

    def close(self) -> None:
        """Remove the idle containers now, and not after `idle_timeout`. This blocks. The runner can still be used."""
        self._containers.close()

    def _backend_for(self, request: RunRequest) -> Backend:
        return _for_request(self._containers, request)


class DefaultRunner(SandboxRunner):
    """This machine's sandbox or, where none works, containers of the default image. It never runs unconfined."""

    def __init__(self) -> None:
        super().__init__()
        self._containers = Containers()
        self._uses_containers = False

    def _backend_for(self, request: RunRequest) -> Backend:
        if not self._uses_containers:
            try:
                return super()._backend_for(request)
            except SandboxError as native:
                try:
                    self._containers.prove()
                except SandboxError as error:
                    problems = native.details["problems"] | error.details["problems"]
                    raise SandboxError("no_sandbox", problems=problems) from error
                self._uses_containers = True
        return _for_request(self._containers, request)


def _for_request(containers: Containers, request: RunRequest) -> Backend:
    """A run with more rights than the model shares no container with the model's commands."""
    if sys.platform == "win32" and (granted_packages(request.grant) or request.grant.programs):
        raise SandboxError("not_from_windows")
    return containers.apart if request.grant.is_privileged else containers
