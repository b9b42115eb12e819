"""What one run may see, in terms that every backend can enforce."""

import glob
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from langchain_agent_skills._util.cache import cache_dir
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.execution.interpreters import find_interpreters
from langchain_agent_skills.execution.local import host_packages, node_modules
from langchain_agent_skills.execution.request import RunRequest
from langchain_agent_skills.skill.files import is_private

# /etc is listed piece by piece because root can read its secrets even without capabilities.
_LINUX = """
    /usr /bin /sbin /lib /lib32 /lib64 /nix/store /opt/libreoffice* /var/cache/fontconfig /var/lib/texmf
    /var/lib/ghostscript /sys/devices/system/cpu /etc/alternatives /etc/ld.so.cache /etc/ld-musl* /etc/passwd /etc/group
    /etc/localtime /etc/mime.types /etc/fonts /etc/libreoffice /etc/java* /etc/ImageMagick* /etc/texmf
    /etc/ssl/openssl.cnf /etc/crypto-policies /var/spool/libreoffice
"""
_MACOS = """
    /usr /bin /sbin /System/Library /System/Cryptexes /System/Volumes/Preboot/Cryptexes /Library/Apple /Library/Fonts
    /Library/Frameworks /Library/Java /Library/Developer/CommandLineTools /Applications/LibreOffice.app
    /opt/homebrew/bin /opt/homebrew/Cellar /opt/homebrew/lib /opt/homebrew/opt /opt/homebrew/share
    /opt/homebrew/etc/fonts /opt/homebrew/etc/openssl* /opt/homebrew/etc/ca-certificates /nix/store
    /var/db/timezone /var/db/dyld /var/select /etc/localtime /etc/passwd /etc/group /etc/ssl/openssl.cnf
"""
_NETWORK = """
    /etc/resolv.conf /etc/hosts /etc/nsswitch.conf /etc/gai.conf /etc/services /etc/ssl/certs /etc/ssl/cert.pem
    /etc/ssl/ca-bundle.pem /etc/pki/tls/certs /etc/pki/tls/cert.pem /etc/pki/ca-trust /etc/ca-certificates
"""
_NOT_PROGRAMS = "/usr/src /usr/app /usr/local/src /usr/local/app /usr/local/var /usr/share/nginx"
_PROGRAMS = re.compile(r"/|/usr(/local)?(/(bin|sbin|lib|share))?")
CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")


@dataclass(frozen=True)
class Policy:
    """Real paths, free of links. The longest path that covers a file decides its access."""

    readable: tuple[str, ...]
    hidden: tuple[str, ...]
    workspace: str
    scratch: str
    links: dict[str, str]
    """Other names by which the run knows those paths."""
    network: bool


def within(path: str, folders: Iterable[str]) -> bool:
    """Tell whether `path` is one of `folders` or lies below one."""
    return any(path == folder or path.startswith(folder.rstrip("/") + "/") for folder in folders)


def policy_for(request: RunRequest, scratch: Path, packages: Path | None) -> Policy:
    """Return the policy for a request whose paths are absolute."""
    system = _system(request.grant.network)
    if request.grant.network:
        system = system | _resolved(filter(None, map(os.environ.get, CERTIFICATE_VARIABLES)))
    own = _resolved(filter(None, (request.skill_dir or request.script, packages, *request.grant.read)))
    workspace, others = os.path.realpath(request.workspace), os.path.realpath(request.workspace.parent)
    if others in own.values():
        raise SkillError(f"The run would see every workspace in {others}. Set workspace_root= to a folder of its own.")
    readable = {*system.values(), *own.values()}
    # An application may live among the system's files. A skill is not hidden for being the application's folder.
    application = _application(os.getcwd())
    hidden = {path for path in application if not within(path, own.values())} | {others, os.path.realpath(cache_dir())}
    for folder in {*application, *(os.path.realpath(path) for path in (request.skill_dir,) if path)}:
        if within(folder, own.values()):
            hidden.update(private_files(folder))
    hidden = {path for path in hidden - readable if within(path, readable) and os.path.exists(path)}
    return Policy(
        readable=_needed(readable, hidden),
        hidden=_needed(hidden, readable),
        workspace=workspace,
        scratch=str(scratch),
        links={
            name: real for name, real in {**system, **own, str(request.workspace): workspace}.items() if name != real
        },
        network=request.grant.network,
    )


def _needed(paths: set[str], opposite: set[str]) -> tuple[str, ...]:
    """Drop each path that already has its access from the nearest path above it."""

    def nearest_above(path: str) -> str:
        while (path := path.rpartition("/")[0]) and path not in paths and path not in opposite:
            pass
        return path

    return tuple(sorted(path for path in paths if nearest_above(path) not in paths))


def private_files(folder: str) -> list[str]:
    """Return what a skill's folder holds only because it is also an application or a checkout."""
    entries = list(os.scandir(folder)) if os.path.isdir(folder) else []
    sockets = [entry for entry in entries if not (entry.is_symlink() or entry.is_file() or entry.is_dir())]
    secrets = [entry for entry in entries if is_private(entry.name) or entry.name in (".git", ".skill-workspaces")]
    return [os.path.realpath(entry) for entry in sockets + secrets]


@cache
def _application(cwd: str) -> frozenset[str]:
    """Return the folders that belong to the user or the application."""
    folders = [cwd, os.path.expanduser("~"), *(path for path in _NOT_PROGRAMS.split() if glob.glob(f"{path}/*"))]
    if main := getattr(sys.modules.get("__main__"), "__file__", None):
        folders.append(os.path.dirname(main))
    if sys.prefix != sys.base_prefix:
        folders.append(os.path.dirname(sys.prefix))
    # A host that was started from among the programs or Python's own modules does not own them.
    modules = [os.path.realpath(path) for path in (sysconfig.get_path("stdlib"), *site.getsitepackages())]
    real = {os.path.realpath(folder) for folder in folders if os.path.isdir(folder)}
    return frozenset(path for path in real if not _PROGRAMS.fullmatch(path) and not within(path, modules))


@cache
def _system(network: bool) -> dict[str, str]:
    patterns = (_MACOS if sys.platform == "darwin" else _LINUX) + (_NETWORK if network else "")
    paths: list[Path | str | None] = [path for pattern in patterns.split() for path in glob.glob(pattern)]
    for prefix in map(Path, {sys.prefix, sys.base_prefix}):
        # Not the whole prefix: it may be the application's folder or ~/.local, or hold pip.conf.
        names = ["bin", "lib", "lib64", "pyvenv.cfg", "Python", "Resources"]
        names += ["share", "ssl", "etc/fonts"] if (prefix / "conda-meta").exists() else []
        paths += [prefix / name for name in names]
    hop = Path(os.path.abspath(sys.executable))
    while hop.is_symlink():
        hop = Path(os.path.normpath(hop.parent / hop.readlink()))
        paths.append(hop)
    for program in (Path(word) for argv in find_interpreters().values() for word in argv if os.path.isabs(word)):
        paths += [program, *(folder for folder in program.parents if folder.name == "node_modules")]
        if program.with_suffix(".dll").exists():  # PowerShell
            paths.append(program.parent)
        if (program.parent.parent / "conda-meta").exists():
            paths.append(program.parent.parent / "lib")
    return _resolved(filter(None, (*paths, *host_packages(), node_modules())))


def _resolved(paths: Iterable[Path | str]) -> dict[str, str]:
    names = (os.path.abspath(os.path.expanduser(path)) for path in paths)
    return {name: os.path.realpath(name) for name in names if os.path.exists(name)}
