"""`RemoteRunner`, which runs scripts in a sandbox service."""

import asyncio
import math
from collections.abc import Callable
from dataclasses import replace

from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.packages import INSTALL_TIMEOUT, Installed, as_wanted
from langchain_agent_skills.runners.base import Runner
from langchain_agent_skills.runners.packages import RunPackages
from langchain_agent_skills.runners.translation import command_of
from langchain_agent_skills.sandbox import Backend, Command, Machine, Policy, Remote, SandboxBackend, SandboxError
from langchain_agent_skills.skill import RunRequest


class _RemotePackages(RunPackages):
    """Leaves the work to the remote machine's own pip and npm, and runs no package's install script."""

    async def provide(self, machine: Machine, policy: Policy) -> tuple[Command, Policy]:
        wanted, root = as_wanted(self._granted), machine.scratch
        setup, files = [], {}
        if wanted.python:
            files["wanted.txt"] = "\n".join(wanted.python).encode()
            pip = ["python3", "-m", "pip", "install", "--quiet", "--only-binary", ":all:"]
            setup.append([*pip, "--target", "packages", "-r", "wanted.txt"])
        if wanted.npm:
            # The job's folder is above the skill and the workspace, so `import` finds these as `require` does.
            setup.append(["npm", "install", "--prefix", ".", "--ignore-scripts", "--", *wanted.npm])
        installed = Installed(
            bin=(f"{root}/packages/bin", f"{root}/node_modules/.bin"),
            python_path=(f"{root}/packages",),
        )
        command = await asyncio.to_thread(command_of, self._request, machine, installed)
        return replace(command, setup=setup, files={**command.files, **files}), policy


class RemoteRunner(Runner):
    """Sends the skill and the workspace to a remote sandbox, runs there, and brings the changes back.

    Runs on one backend take turns, each in a folder that is removed afterwards. A grant that lists hosts cannot be
    enforced there, so its runs are refused.

    Args:
        backend: A sandbox, or a plain function from the request to one, so that each conversation has its own.
        timeout: Seconds after which a run and everything it started are ended, unless its call asks for others.
        max_timeout: Seconds that no run outlasts, whatever its call asks, and in the background too.
        max_transfer_mb: Size of the files sent for a run, and of those brought back.
        max_output: Characters shown of each stream: its head and its tail.
        max_concurrency: Runs at one time, over all backends.

    Example:
        ```python
        runner = RemoteRunner(lambda request: sandbox_for(request.workspace.name))
        toolkit = SkillToolkit("skills", runner=runner)
        ```
    """

    capabilities = Remote.capabilities
    _packages = _RemotePackages

    _is_on_this_machine = False

    def __init__(
        self,
        backend: SandboxBackend | Callable[[RunRequest], SandboxBackend],
        *,
        timeout: float = 120,
        max_timeout: float = math.inf,
        max_transfer_mb: int = 256,
        max_output: int = 30_000,
        max_concurrency: int = 32,
    ) -> None:
        super().__init__(
            timeout=timeout, max_timeout=max_timeout, max_output=max_output, max_concurrency=max_concurrency
        )
        self._backend = backend
        self._max_bytes = max_transfer_mb * 2**20

    def _backend_for(self, request: RunRequest) -> Backend:
        try:
            service = self._backend if isinstance(self._backend, SandboxBackend) else self._backend(request)
        except SkillError:
            raise
        except Exception as error:  # each service's client has exceptions of its own
            raise SandboxError("remote_failed", error=error) from error
        return Remote(service, self._max_bytes, INSTALL_TIMEOUT)
