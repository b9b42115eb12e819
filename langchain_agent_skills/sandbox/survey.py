"""Finds the secret files of a folder and its git repositories, at any depth."""

import os
import stat
import sys
import time
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from langchain_agent_skills._util import WORKSPACE_SUFFIX, is_secret

_SETTLED_NANOSECONDS = 2 * 10**9  # the coarsest clock that a file system stamps changes with
_LONGEST_PATH = 2000  # a path near the kernel's limit could not be named in a rule


@dataclass
class Survey:
    """Paths in a folder. No link was followed to reach one, though it may be a link itself."""

    secrets: list[str] = field(default_factory=list)
    """Files named like secrets, workspaces, and sockets."""
    closed: list[str] = field(default_factory=list)
    """Folders that could not be searched, and so may hold anything."""
    repositories: list[str] = field(default_factory=list)
    """Git's own folders."""


class _Listing(NamedTuple):
    folders: tuple[str, ...]
    secrets: tuple[str, ...]
    is_repository: bool


def survey(root: str, *, deep: bool = True) -> Survey:
    """Search the real path `root`. A folder that has not changed since the last search costs one `lstat`."""
    found, pending = Survey(), [root]
    while pending:
        folder = pending.pop()
        try:
            listing = _listing(folder)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            found.closed.append(folder)
            continue
        if listing.is_repository:
            found.repositories.append(folder)
        found.secrets += listing.secrets
        if deep:
            pending += listing.folders
    return found


def _listing(folder: str) -> _Listing:
    status = os.lstat(folder)
    if not stat.S_ISDIR(status.st_mode):
        raise NotADirectoryError(folder)
    # No process can set a change time. But a second change may get the same one, until the clock has moved on.
    stamp = (status.st_dev, status.st_ino, status.st_ctime_ns)
    # Windows gives the time of creation in its place.
    if sys.platform == "win32" or time.time_ns() - status.st_ctime_ns < _SETTLED_NANOSECONDS:
        return _read.__wrapped__(folder, stamp)
    return _read(folder, stamp)


@lru_cache(maxsize=100_000)
def _read(folder: str, _stamp: tuple[int, ...]) -> _Listing:
    if len(os.fsencode(folder)) > _LONGEST_PATH:
        raise OSError("too deep")
    with os.scandir(folder + "/.") as scan:  # the dot asks for the right to enter it too
        entries = list(scan)
    names = {entry.name for entry in entries}
    is_repository = os.path.basename(folder) == ".git" or {"HEAD", "objects"} <= names or {"HEAD", "commondir"} <= names
    folders, secrets = [], []
    for entry in entries:
        path, is_folder = os.path.join(folder, entry.name), entry.is_dir(follow_symlinks=False)
        is_special = not (is_folder or entry.is_symlink() or entry.is_file())
        if is_special or is_secret(entry.name) or entry.name.endswith((WORKSPACE_SUFFIX, ".skill-workspaces")):
            secrets.append(path)
        elif is_folder:
            folders.append(path)
    return _Listing(tuple(folders), tuple(secrets), is_repository)
