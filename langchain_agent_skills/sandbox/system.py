"""What every run sees of the machine: its programs and their settings, and nothing of the application."""

import glob
import os
import re
import site
import stat
import sys
import sysconfig
from collections.abc import Container, Iterable
from functools import cache
from pathlib import Path

from langchain_agent_skills._util import is_secret
from langchain_agent_skills.sandbox.interpreters import find_interpreters, host_packages, node_modules

# /etc is listed piece by piece, because applications keep secrets there in files that everyone may read.
_LINUX = """
    /usr /bin /sbin /lib /lib32 /lib64 /nix/store /opt/libreoffice* /opt/google/chrome* /opt/microsoft/msedge*
    /var/cache/fontconfig /var/lib/texmf /var/lib/ghostscript /var/lib/libreoffice /var/spool/libreoffice
    /sys/devices/system/cpu /etc/alternatives /etc/ld.so.cache /etc/ld-musl* /etc/group /etc/os-release
    /etc/debian_version /etc/localtime /etc/timezone /etc/papersize /etc/mime.types /etc/protocols /etc/services
    /etc/fonts /etc/libreoffice /etc/java* /etc/maven/m2.conf /etc/maven/logging /etc/chromium.d /etc/chromium/*.conf
    /etc/ImageMagick* /etc/ghostscript /etc/texmf /etc/groff /etc/matplotlibrc /etc/xml /etc/php/*/cli
    /etc/php/*/mods-available /etc/R/Renviron /etc/R/Makeconf /etc/R/ldpaths /etc/R/repositories
    /etc/ssl/openssl.cnf /etc/ssl/certs /etc/ssl/cert.pem /etc/ssl/ca-bundle.pem /etc/pki/tls/certs
    /etc/pki/tls/cert.pem /etc/pki/ca-trust /etc/ca-certificates/extracted /etc/crypto-policies
"""
_MACOS = """
    /usr /bin /sbin /System/Library /System/Cryptexes /System/Volumes/Preboot/Cryptexes /Library/Apple /Library/Fonts
    /Library/Frameworks /Library/Java /Library/Developer/CommandLineTools /Applications/LibreOffice.app
    /opt/homebrew/bin /opt/homebrew/Cellar /opt/homebrew/lib /opt/homebrew/opt /opt/homebrew/share
    /opt/homebrew/etc/fonts /opt/homebrew/etc/openssl* /opt/homebrew/etc/ca-certificates /nix/store
    /var/db/timezone /var/db/dyld /var/select /etc/localtime /etc/passwd /etc/group /etc/hosts /etc/protocols
    /etc/services /etc/apache2/mime.types /etc/ssl/openssl.cnf /etc/ssl/cert.pem /etc/ssl/certs
"""
_EVERYWHERE = "/usr/local/etc/fonts /usr/local/etc/openssl* /usr/local/etc/ca-certificates /usr/local/etc/ImageMagick*"
_SETTINGS = "/etc"
_NAME_LOOKUP = "/etc/resolv.conf /etc/hosts /etc/nsswitch.conf /etc/gai.conf"
_NOT_PROGRAMS = """
    /usr/src /usr/app /usr/etc /usr/local/src /usr/local/app /usr/local/var /usr/local/etc /usr/share/nginx
"""
_PROGRAMS = re.compile(r"/|/usr(/local)?(/(bin|sbin|lib|share))?")
_DEBIANS_PACKAGES = "/usr/lib/python3/dist-packages"  # the system's own programs need them, and pip does not write here


def resolved(paths: Iterable[Path | str | None]) -> dict[str, str]:
    """Return the real path for each of `paths` that exists, by its absolute name."""
    names = (os.path.abspath(os.path.expanduser(path)) for path in paths if path)
    return {name: os.path.realpath(name) for name in names if os.path.exists(name)}


def within(path: str, folders: Container[str]) -> bool:
    """Tell whether the absolute `path` is one of `folders` or lies below one."""
    while path and path not in folders:
        path = above(path)
    return bool(path) or "/" in folders


def above(path: str) -> str:
    """Return the folder that holds an absolute path. That is empty for what lies in `/`, and for a drive."""
    if os.sep == "/":
        return path.rpartition("/")[0]
    folder = os.path.dirname(path)
    return "" if folder == path else folder


@cache
def programs(network: bool) -> dict[str, str]:
    """Return the system's files that a run may read, as `resolved` does."""
    patterns = [_MACOS if sys.platform == "darwin" else _LINUX, _EVERYWHERE]
    if network:
        patterns.append(_NAME_LOOKUP)
    found = [path for pattern in " ".join(patterns).split() for path in glob.glob(pattern)]
    return resolved([*found, *_python(), *_other_interpreters(), *_node_tools()])


@cache
def private_settings() -> list[str]:
    """Return the keys, and the files that not everyone may read, in the folders of /etc that a run sees."""
    found: list[str] = []
    for start in programs(False).values():
        if within(start, [_SETTINGS]):
            for folder, folders, files in os.walk(start):
                found += filter(_is_private_setting, [os.path.join(folder, name) for name in folders + files])
    return found


def _is_private_setting(path: str) -> bool:
    if os.path.islink(path) or not os.path.exists(path):
        return False
    return is_secret(os.path.basename(path)) or path.endswith(".key") or not os.stat(path).st_mode & stat.S_IROTH


def _python() -> list[Path]:
    # Not the whole prefix: it may be the application's folder or ~/.local, or hold pip.conf.
    base = Path(sys.base_prefix)
    names = ["bin", "lib", "lib64", "include", "Python", "Resources"]
    if (base / "conda-meta").exists():
        names += ["share", "ssl", "etc/fonts"]
    paths = [base / name for name in names]
    hop = Path(os.path.abspath(sys.executable))
    paths += [hop, hop.with_name("python"), hop.with_name("python3"), Path(sys.prefix, "pyvenv.cfg")]
    while hop.is_symlink():
        hop = Path(os.path.normpath(hop.parent / hop.readlink()))
        paths.append(hop)
    return paths


def _other_interpreters() -> list[Path]:
    paths = []
    for program in (Path(word) for argv in find_interpreters().values() for word in argv if os.path.isabs(word)):
        paths += [program, *(folder for folder in program.parents if folder.name == "node_modules")]
        if program.with_suffix(".dll").exists():  # PowerShell
            paths.append(program.parent)
        if (program.parent.parent / "conda-meta").exists():
            paths.append(program.parent.parent / "lib")
    return paths


def _node_tools() -> list[Path | None]:
    """Return Node's global packages, and their commands in any prefix, such as one of nvm's."""
    folders = [*os.get_exec_path(), *map(os.path.dirname, find_interpreters().get("node", ()))]
    paths = [node_modules()]
    for folder in filter(os.path.isabs, dict.fromkeys(folders)):
        modules = Path(folder).parent / "lib/node_modules"
        if os.path.isdir(modules):
            commands = resolved(glob.glob(f"{glob.escape(folder)}/*"))
            paths.append(modules)
            paths += [Path(name) for name, real in commands.items() if within(real, [os.path.realpath(modules)])]
    return paths


@cache
def usable(search_path: tuple[str, ...]) -> list[str]:
    """Return the folders of the host's `PATH` in which a run finds commands, and then the usual ones."""
    names = programs(False)
    with_a_command = set(map(os.path.dirname, names))
    visible = [folder for folder in search_path if folder in with_a_command or within(folder, names)]
    return [*visible, "/usr/local/bin", "/usr/bin", "/bin"]


@cache
def package_folders() -> dict[str, str]:
    """Return the folders in which pip installs for the host, as `resolved` does. The application may be in them."""
    folders = [*site.getsitepackages([sys.prefix, sys.base_prefix]), *host_packages()]
    return resolved(folder for folder in folders if folder != _DEBIANS_PACKAGES)


@cache
def application(cwd: str) -> frozenset[str]:
    """Return the folders that belong to the user or the application, even if they lie among the system's."""
    folders = [cwd, os.path.expanduser("~"), *(path for path in _NOT_PROGRAMS.split() if glob.glob(f"{path}/*"))]
    if main := getattr(sys.modules.get("__main__"), "__file__", None):
        folders.append(os.path.dirname(main))
    if sys.prefix != sys.base_prefix:
        folders.append(os.path.dirname(sys.prefix))
    # A host that was started from among the programs or Python's own modules does not own them.
    modules = [os.path.realpath(path) for path in (sysconfig.get_path("stdlib"), *site.getsitepackages())]
    real = {os.path.realpath(folder) for folder in folders if os.path.isdir(folder)}
    return frozenset(path for path in real if not _PROGRAMS.fullmatch(path) and not within(path, modules))


def machine_files(home: str, network: bool) -> dict[str, str]:
    """Return the text of the files in /etc that describe the run's own Linux machine, and not the host."""
    files = {"/etc/passwd": f"{_user_name()}:x:{os.geteuid()}:{os.getegid()}::{home}:/bin/sh\n"}
    if not network:
        files["/etc/hosts"] = f"127.0.0.1 localhost {os.uname().nodename}\n"
        files["/etc/nsswitch.conf"] = "hosts: files\n"
    return files


def _user_name() -> str:
    import pwd

    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:  # a container may be started under any number
        return "user"
