"""A policy as rules about paths: what one process may see, as every backend can enforce it."""

import os
import sys
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from langchain_agent_skills._util import cache_dir, existing_spare_folder
from langchain_agent_skills.sandbox import system, user_programs
from langchain_agent_skills.sandbox.api import Folders, Limits, Machine, Policy
from langchain_agent_skills.sandbox.events import SandboxError
from langchain_agent_skills.sandbox.survey import survey
from langchain_agent_skills.sandbox.system import resolved, within

if TYPE_CHECKING:
    from langchain_agent_skills.sandbox.proxy import Proxy

Access = Literal["read", "write", "hidden"]
CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
MOST_RULES = 2000


@dataclass(frozen=True, kw_only=True)
class Rules:
    """A run's files and network. Its paths are real ones, free of links."""

    access: dict[str, Access]
    """The longest path that covers a file decides its access. What none covers is hidden."""
    links: dict[str, str]
    """Other names by which the run knows those paths."""
    texts: dict[str, str]
    """Files that the run finds with this text, whatever the host has there."""
    outline: dict[str, Access]
    """The same as `access` before the secrets and other skills were hidden, and by every name."""
    scratch: str
    tmp: str
    limits: Limits
    network: bool
    """Whether it has the host's whole network."""
    proxy: tuple[int, str] | None
    """The port on 127.0.0.1 at which it finds its proxy, and the proxy's Unix socket."""

    def level(self, path: str) -> Access:
        """Return the run's access to a real path."""
        return _level(path, self.access)

    def sees(self, path: str) -> bool:
        """Tell whether an absolute path lies among the host's files that the run has, whether or not it exists."""
        return _level(os.path.normpath(path), self.outline) != "hidden"

    def with_readable(self, *paths: str) -> "Rules":
        """Return these rules with more files to read, which the backend itself needs inside."""
        added = {name: real for name, real in resolved(paths).items() if self.level(real) == "hidden"}
        return replace(
            self,
            access=_without_repeats(self.access | dict.fromkeys(added.values(), "read")),
            links=self.links | {name: real for name, real in added.items() if name != real},
        )

    def paths(self, level: Access) -> list[str]:
        """Return the paths from which that access starts."""
        return [path for path, its_level in self.access.items() if its_level == level]


def rules_for(
    policy: Policy,
    folders: Folders,
    machine: Machine,
    *,
    proxy: "Proxy | None" = None,
    proxy_port: int = 0,
    host_packages: bool = False,
    has_own_programs: bool = False,
) -> Rules:
    """Return the rules that give one process what its policy says, and the host's programs unless it has its own.

    Raises:
        SandboxError: If the run would see other workspaces, or needs more than `MOST_RULES` rules.
    """
    programs = {} if has_own_programs else _machine(policy.network, host_packages)
    content = resolved(policy.code)
    granted = resolved([*policy.read, *(proxy.readable if proxy else ())])
    if "/" in granted.values():  # the run keeps its own processes, devices and temporary files
        granted = {name: real for name, real in granted.items() if real != "/"}
        granted |= resolved(f"/{name}" for name in os.listdir("/") if name not in ("proc", "dev", "tmp"))
    writable = resolved([*policy.write, machine.home, machine.tmp, machine.scratch])
    own = [*content.values(), *granted.values(), *writable.values()]
    names = programs | content | granted | writable
    hosts_own: dict[str, Access] = dict.fromkeys(_hosts_own(own, host_packages), "hidden")

    # Each line overrules those before it where both name the same path.
    access = dict(hosts_own)
    access |= dict.fromkeys(programs.values(), "read")
    guarded = _guarded(policy, folders, [*content.values(), *granted.values()])
    guarded += [os.path.dirname(machine.scratch), *system.private_settings()]  # the first holds other runs' folders
    guarded += [path for path in user_programs.not_programs() if not within(path, own)]
    access |= dict.fromkeys([*guarded, *_private_files(content.values(), granted.values())], "hidden")
    access |= dict.fromkeys([*content.values(), *granted.values()], "read")
    access |= dict.fromkeys(writable.values(), "write")
    access = _without_repeats(access)
    if len(access) > MOST_RULES:
        raise SandboxError("too_many_rules", limit=MOST_RULES)

    texts = system.machine_files(machine.home, policy.network) if sys.platform == "linux" else {}
    return Rules(
        access=access,
        links={name: real for name, real in names.items() if name != real},
        texts={path: text for path, text in texts.items() if path not in granted},
        outline=hosts_own | dict.fromkeys([*names, *names.values(), *texts, "/dev", "/proc"], "read"),
        scratch=machine.scratch,
        tmp=os.path.realpath(machine.tmp),
        limits=policy.limits,
        network=policy.network,
        proxy=(proxy_port, os.path.realpath(proxy.socket_path)) if proxy and not policy.network else None,
    )


def _machine(network: bool, host_packages: bool) -> dict[str, str]:
    paths = user_programs.readable() | system.programs(network)
    if network:
        paths = paths | resolved(map(os.environ.get, CERTIFICATE_VARIABLES))
    if host_packages:
        paths = paths | system.package_folders() | resolved([Path(sys.prefix, "bin")])
    return paths


def _hosts_own(own: list[str], host_packages: bool) -> list[str]:
    """Return what is hidden even among the system's files. A skill is not hidden for being the application's folder."""
    folders = [*system.application(os.getcwd()), *([] if host_packages else system.package_folders().values())]
    return [path for path in folders if not within(path, own)]


def _guarded(policy: Policy, folders: Folders, readable: list[str]) -> list[str]:
    """Return the folders that hold other conversations' files and other skills."""
    hidden = list(resolved([*policy.hidden, cache_dir(), existing_spare_folder()]).values())
    roots = [path for path in hidden if within(os.path.realpath(folders.work), [path])]
    roots.append(os.path.realpath(folders.work.parent))
    for root in set(roots) & set(readable):
        raise SandboxError("sees_other_sandboxes", folder=root)
    return hidden + roots


def _private_files(content: Iterable[str], granted: Collection[str]) -> list[str]:
    """Return what skills hold only because they are also applications or checkouts."""
    surveys = {folder: survey(folder) for folder in content}
    for folder in system.application(os.getcwd()):
        if within(folder, granted) and folder not in surveys:
            surveys[folder] = survey(folder, deep=False)
    paths = []
    for folder, found in surveys.items():
        paths += _inside(folder, [*found.secrets, *found.closed])
        repositories = (*found.repositories, os.path.join(folder, ".git"))
        paths += [path for path in repositories if os.path.basename(path) == ".git"]
    return [path for path in paths if os.path.exists(path) and not os.path.islink(path)]


def hidden_in(code: Iterable[Path], hidden: Iterable[Path]) -> set[str]:
    """Return the real paths that a process does not see, though it may read the folders of `code`."""
    content = resolved(code).values()
    private = [path for folder in content for path in survey(folder).secrets]  # links too, by their own names
    return {*resolved(hidden).values(), *system.private_settings(), *_private_files(content, ()), *private}


def _inside(folder: str, paths: list[str]) -> list[str]:
    return [real for real in resolved(paths).values() if within(real, [folder])]


def _level(path: str, access: Mapping[str, Access]) -> Access:
    while path and path not in access:
        path = system.above(path)
    return access.get(path or "/", "hidden")


def _without_repeats(access: dict[str, Access]) -> dict[str, Access]:
    """Drop each path that already has its access from the folder above it. Folders come before what they hold."""
    kept: dict[str, Access] = {}
    for path in sorted(access):
        if access[path] != _level(path, kept):
            kept[path] = access[path]
    return kept
