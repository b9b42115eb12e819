"""What the confining backends share: the proof that one works, and a process's rules, proxy and limits."""

import asyncio
import logging
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from importlib.machinery import PathFinder
from typing import TYPE_CHECKING

from langchain_agent_skills.sandbox import system, user_programs
from langchain_agent_skills.sandbox.api import Capabilities, Command, Folders, Machine, Policy, Result
from langchain_agent_skills.sandbox.events import DiskFull, LimitReached, SandboxError
from langchain_agent_skills.sandbox.limits import DiskLimit, broken_total
from langchain_agent_skills.sandbox.local import LocalSandbox, launch_of, proxy_for, run_to_end
from langchain_agent_skills.sandbox.policy import CERTIFICATE_VARIABLES, Rules, rules_for
from langchain_agent_skills.sandbox.process import Launch
from langchain_agent_skills.sandbox.proof import prove
from langchain_agent_skills.sandbox.servers import line_from, line_to
from langchain_agent_skills.sandbox.standalone.tree import deleted_but_open
from langchain_agent_skills.sandbox.threaded import ThreadedProcess

if TYPE_CHECKING:
    from langchain_agent_skills.sandbox.proxy import Proxy

PROXY_PORT = 61128
"""Where a run on Linux finds its proxy: above the ports that the kernel hands out, and that servers ask for."""
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy")
logger = logging.getLogger(__name__)


class ConfinedBackend(ABC):
    """A backend on this machine that enforces policies. It runs nothing until it has proved that it does.

    Args:
        host_packages: Whether processes can import and read the host's Python packages.
    """

    name: str
    has_namespaces = False
    """Whether processes get mounts and a network of their own."""
    shares_loopback = False
    """Whether a process's 127.0.0.1 is the host's."""
    proves_proxy = False
    """Whether its proof also goes through a proxy, which makes the first use slower."""

    def __init__(self, *, host_packages: bool = False) -> None:
        self.host_packages = host_packages
        self.capabilities = Capabilities(
            host_lists=True,
            services=True,
            interactive=True,
            background=not self.shares_loopback,
            has_module=lambda name: host_packages and _in_package_folders(name),
            hides_module=lambda name: not host_packages and _in_package_folders(name),
        )
        self.problem: str | None = None
        """Why its last proof failed."""
        self.is_proven = False

    @abstractmethod
    def confine(self, launch: Launch, rules: Rules) -> Launch:
        """Return a launch that holds `launch` to `rules`. Raises `OSError` if this machine cannot."""

    def clean_up(self, rules: Rules) -> None:  # noqa: B027
        """Remove what `confine` left outside the scratch folder."""

    async def open(self, folders: Folders) -> "ConfinedSandbox":
        if not self.is_proven:
            await asyncio.to_thread(first_working, [self])
        return ConfinedSandbox(folders, self)

    def works(self) -> bool:
        """Tell whether it runs a script and confines it. This blocks until it once has."""
        if not self.is_proven:
            try:
                self._prove()
                self.is_proven, self.problem = True, None
            except (SandboxError, OSError) as error:
                self.problem = str(error.__cause__ if isinstance(error, SandboxError) and error.__cause__ else error)
                logger.info("Sandbox backend %s was passed over: %s", type(self).__name__, self.problem)
        return self.is_proven

    def _prove(self) -> None:
        if sys.platform == "win32":
            raise OSError("it does not exist on Windows")
        prove(self._run_unproven, with_proxy=self.proves_proxy)

    def _run_unproven(self, folders: Folders, command: Command, policy: Policy) -> Result:
        sandbox = ConfinedSandbox(folders, self)
        with ExitStack() as cleanup:
            return sandbox._run(ThreadedProcess(command, policy, sandbox._prepare(policy, cleanup)))


def _in_package_folders(name: str) -> bool:
    return PathFinder.find_spec(name, list(system.package_folders())) is not None


def first_working(backends: Sequence[ConfinedBackend]) -> ConfinedBackend:
    """Return the first backend that passes its proof. This blocks, and raises `SandboxError` if none does."""
    for backend in backends:
        if backend.works():
            return backend
    raise SandboxError("no_sandbox", problems={backend.name: backend.problem for backend in backends})


class ConfinedSandbox(LocalSandbox):
    """Holds each process to its policy."""

    def __init__(self, folders: Folders, backend: ConfinedBackend) -> None:
        super().__init__(folders, backend.capabilities)
        self._backend = backend

    def _search_path(self, policy: Policy) -> list[str]:
        return user_programs.search_path(policy.read)

    def _site_packages(self) -> list[str]:
        return super()._site_packages() if self._backend.host_packages else []

    def _run(self, process: ThreadedProcess) -> Result:
        launch, policy, folders = launch_of(process), process.policy, self._folders
        with ExitStack() as cleanup:
            needs_proxy = policy.services or (policy.hosts and not policy.network)
            proxy = proxy_for(policy, cleanup) if needs_proxy else None
            shares_loopback = policy.network or self._backend.shares_loopback
            port = proxy.listen_on_loopback() if proxy and shares_loopback else PROXY_PORT
            rules = rules_for(
                policy,
                folders,
                process.machine,
                proxy=proxy,
                proxy_port=port,
                host_packages=self._backend.host_packages,
            )
            env = _environment(launch, rules, process.machine, proxy)
            if proxy:
                env |= proxy.service_variables(port)
            launch = replace(launch, env=env)
            launch = replace(launch, lines=_open_lines(process, cleanup))
            result = self._run_under(rules, process, launch)
            refusals = proxy.events if proxy else ()
        return replace(result, events=(*result.events, *refusals), sees=rules.sees)

    def _run_under(self, rules: Rules, process: ThreadedProcess, launch: Launch) -> Result:
        limits, disk = rules.limits, None
        if limits.disk_bytes is not None:
            disk = DiskLimit(rules, limits.disk_bytes)
            rules = replace(rules, limits=replace(limits, file_bytes=min(limits.file_bytes, disk.largest_file)))

        def check(leader: int) -> LimitReached | None:
            return broken_total(limits, leader) or (disk.broken_by(lambda: deleted_but_open(leader)) if disk else None)

        launch = self._backend.confine(launch, rules)
        try:
            result = run_to_end(process, launch, check)
        finally:
            self._backend.clean_up(rules)
        events = list(result.events)
        if disk and disk.is_full():
            events.append(DiskFull(disk.limit))
        return replace(result, events=tuple(events))


def _open_lines(process: ThreadedProcess, cleanup: ExitStack) -> dict[str, int]:
    """Open the ways to a background process's servers, and from a process to those that its policy names."""
    lines: dict[str, int] = {}
    if process.policy.network:  # its loopback is the host's, which is not ours to open or to pass on
        return lines
    if process.command.is_background:
        process.servers, lines["offer"] = line_from(cleanup)
    if process.policy.servers:
        lines["reach"] = line_to(process.policy.servers, cleanup)
    return lines


def _environment(launch: Launch, rules: Rules, machine: Machine, proxy: "Proxy | None") -> dict[str, str]:
    env = dict(launch.env)
    is_linux = sys.platform == "linux"
    if is_linux and "/tmp" not in rules.access and env.get("TMPDIR") == machine.tmp:
        env["TMPDIR"] = "/tmp"
    if rules.network:  # a proxy's address can hold a password, which must be granted like any secret
        inherited = {name: os.environ.get(name, "") for name in (*CERTIFICATE_VARIABLES, *_PROXY_VARIABLES)}
        env = {name: value for name, value in inherited.items() if value and "@" not in value} | env
    if proxy and rules.proxy:
        env = with_proxy_variables(env, proxy.environment(rules.proxy[0], asks_run=is_linux))
    return env


def with_proxy_variables(env: dict[str, str], added: dict[str, str]) -> dict[str, str]:
    """Return both, with the options that each has for Node."""
    node_options = " ".join(filter(None, (added["NODE_OPTIONS"], env.get("NODE_OPTIONS"))))
    return env | added | {"NODE_OPTIONS": node_options}
