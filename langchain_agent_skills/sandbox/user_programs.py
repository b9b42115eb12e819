"""The programs on the user's own `PATH` that lie outside the system's folders, and what they need to start."""

import os
import shutil
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from langchain_agent_skills._util import is_secret
from langchain_agent_skills.sandbox import system
from langchain_agent_skills.sandbox.system import resolved, within

# Not the whole prefix, which also holds settings, tokens and databases.
_PARTS = ("bin", "lib", "lib64", "libexec", "share", "ssl", "fonts", "Cellar", "opt", "etc/fonts", "pyvenv.cfg")
_MARKS_OF_A_PREFIX = ("conda-meta", "Cellar", "pyvenv.cfg")


def search_path(granted: tuple[Path, ...] = ()) -> list[str]:
    """Return the folders in which a confined run finds commands, in the order of the host's `PATH`."""
    folders = _host_path()
    seen = {*system.usable(folders), *_survey(folders, os.getcwd())[0]}
    readable = resolved(granted).values()
    visible = [folder for folder in folders if folder in seen or within(os.path.realpath(folder), readable)]
    return list(dict.fromkeys([*visible, *system.usable(())]))


def find_program(command: str) -> str | None:
    """Return the path at which a confined run with no grant finds a command on this machine, or None."""
    visible = [*system.programs(False).values(), *readable().values()]
    for folder in search_path():
        path = shutil.which(command, path=folder)
        if path and within(os.path.realpath(path), visible):
            return path
    return None


def readable() -> dict[str, str]:
    """Return what a run may read for the sake of these programs, as `resolved` does."""
    return _survey(_host_path(), os.getcwd())[0]


def not_programs() -> list[str]:
    """Return the other files in the folders of these programs, which a run must not see."""
    return [path for folder in _survey(_host_path(), os.getcwd())[1] for path in _others(folder, _changed(folder))]


def _host_path() -> tuple[str, ...]:
    return tuple(os.path.normpath(folder) for folder in os.get_exec_path() if os.path.isabs(folder))


@cache
def _survey(folders: tuple[str, ...], cwd: str) -> tuple[dict[str, str], list[str]]:
    """Return what is readable, and the folders of commands that no package manager keeps."""
    known = system.programs(False).values()
    home = os.path.realpath(os.path.expanduser("~"))
    # An application that was started in the home, or above it, does not own all that is installed there.
    applications = [folder for folder in system.application(cwd) if not within(home, [folder])]
    applications.append(os.path.realpath(sys.prefix))
    paths: list[Path] = []
    loose = []
    for name, real in resolved(folders).items():
        folder = Path(real)
        is_venv = os.path.exists(folder.parent / "pyvenv.cfg")
        if folder.name not in ("bin", "sbin") or is_venv or within(real, [*known, *applications]):
            continue
        parts = _prefix_of(folder, home)
        paths += [Path(name), *parts]
        if not parts:
            loose.append(real)
            paths += _link_targets(folder, home)
    found = resolved(paths)
    return {name: real for name, real in found.items() if not within(real, applications)}, loose


def _prefix_of(commands: Path, home: str) -> list[Path]:
    """Return the parts of the conda environment, Homebrew or tool's venv that a folder of commands belongs to."""
    prefix = commands.parent
    if str(prefix) in (home, f"{home}/.local"):
        return []
    is_python = any(prefix.glob("lib/python3*/os.py"))
    if is_python or any(os.path.exists(prefix / mark) for mark in _MARKS_OF_A_PREFIX):
        return [prefix / part for part in _PARTS]
    return []


def _link_targets(folder: Path, home: str) -> list[Path]:
    """Return the programs that a folder links to, as pipx and `uv tool` do, and the Python that each runs on."""
    paths = []
    with suppress(OSError):
        for entry in folder.iterdir():
            target = Path(os.path.realpath(entry))
            if entry.is_symlink() and _is_program(str(target)):
                parts = _prefix_of(target.parent, home)
                paths += [target, *parts]
                if parts and (python := target.with_name("python")).is_symlink():
                    paths += [python.parent / python.readlink(), *_prefix_of(python.resolve().parent, home)]
    return paths


def _changed(folder: str) -> int:
    try:
        return os.stat(folder).st_mtime_ns
    except OSError:
        return 0


@cache
def _others(folder: str, _changed: int) -> list[str]:
    try:
        paths = [os.path.join(folder, name) for name in os.listdir(folder)]
    except OSError:
        return []
    return [path for path in paths if not os.path.islink(path) and not _is_program(path)]


def _is_program(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK) and not is_secret(os.path.basename(path))
