"""A folder whose content is not trusted: it may hold any link, any mode and any depth, and change while it is read."""

import contextlib
import os
import re
import stat
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple

from langchain_agent_skills._util import WORKSPACE_SUFFIX, is_unsafe_on_windows, make_removable
from langchain_agent_skills.workspace.events import KeepsMovingError, NotAFileError, OutsideError

DRAFT = re.compile(rf"(?:^|/)\.draft-[0-9a-f]{{32}}{re.escape(WORKSPACE_SUFFIX)}$")
"""The name of a file that is still being written."""
_HAS_DIR_FD = os.open in os.supports_dir_fd
_NO_LINK = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


class Status(NamedTuple):
    """What tells one state of a file from another without reading it."""

    mode: int
    size: int = 0
    modified_ns: int = 0
    changed_ns: int = 0
    inode: int = 0
    target: str = ""
    """Where a link leads."""


EMPTY_FOLDER = Status(stat.S_IFDIR)


def differing(now: Mapping[str, Status], before: Mapping[str, Status]) -> dict[str, Status]:
    """Return what is new or changed in a scan."""
    if now == before:
        return {}
    return {name: status for name, status in now.items() if status != before.get(name)}


def pieces_of(file: BinaryIO) -> Iterator[bytes]:
    """Yield the rest of a file, a megabyte at a time."""
    while piece := file.read(2**20):
        yield piece


@dataclass(frozen=True)
class Tree:
    """The files below `root`, by relative POSIX name. Only `resolve` follows links."""

    root: Path
    is_ours: bool = True
    """Whether a mode that locks the owner out is overridden. In a user's own folder it is not."""

    def resolve(self, name: str) -> str:
        """Return `name` without links, or raise `OutsideError` if it leads outside. The root is `.`."""
        try:
            return Path(os.path.realpath(self.root / name)).relative_to(self.root).as_posix()
        except (ValueError, RecursionError):
            raise OutsideError(name) from None

    def scan(
        self,
        is_skipped: Callable[[str], bool] | None = None,
        *,
        strict: bool = False,
        prefix: str = "",
        known: Mapping[str, Status] | None = None,
        usual_mode: int | None = None,
    ) -> dict[str, Status]:
        """Return every file, link and empty folder, with `prefix` before its name.

        Folders that cannot be read are left out, unless `strict`. An earlier scan, as `known`, only saves time.
        With `usual_mode`, every folder that has another mode is listed too, with that mode.
        """
        for _ in range(5):
            with contextlib.suppress(_MovedError):
                return self._scan(_Scan(is_skipped, prefix, known or {}, usual_mode), strict)
        raise KeepsMovingError

    def _scan(self, scan: "_Scan", strict: bool) -> dict[str, Status]:
        with contextlib.suppress(FileNotFoundError), contextlib.closing(_Cursor(self)) as here:
            pending = [here.list_into(scan)]
            while pending:
                if not pending[-1]:
                    pending.pop()
                    here.leave()
                    continue
                try:
                    here.enter(pending[-1].pop())
                except OSError:
                    if strict:
                        raise
                    continue
                pending.append(here.list_into(scan))
        return scan.found

    def status(self, name: str) -> Status | None:
        """Return the state of `name`, or None if it is not there."""
        with contextlib.suppress(OSError), self._beside(name) as (here, leaf):
            return here.status(leaf)
        return None

    def open(self, name: str) -> BinaryIO:
        """Open a regular file for reading."""
        with self._beside(name) as (here, leaf):
            mode = here.status(leaf).mode
            if not stat.S_ISREG(mode):
                raise NotAFileError(name)
            was_locked = here.allow_owner(here.at(leaf), mode, 0o400)
            file = here.open(leaf, "rb")
            if was_locked:
                os.chmod(file.fileno(), stat.S_IMODE(mode))
            return file

    def write(
        self, name: str, content: Iterable[bytes], mode: int | None = None, modified_ns: int | None = None
    ) -> None:
        """Replace `name` as a whole or not at all, making its folders. By default it keeps its mode."""
        with (
            self._beside(name, make=True) as (here, leaf),
            here.draft_for(leaf) as draft,
            here.open(draft, "xb") as file,
        ):
            file.writelines(content)
            file.flush()
            written = file.fileno() if _HAS_DIR_FD else here.at(draft)
            with contextlib.suppress(FileNotFoundError, PermissionError):
                old = os.stat(here.at(leaf), dir_fd=here.fd, follow_symlinks=False)
                if stat.S_ISREG(old.st_mode) and _HAS_DIR_FD:
                    os.chmod(written, old.st_mode & 0o777)
                    os.chown(written, old.st_uid, old.st_gid)
            if mode is not None:
                os.chmod(written, mode & 0o777)
            if modified_ns is not None:
                os.utime(written, ns=(modified_ns, modified_ns))

    def link(self, name: str, target: str) -> None:
        """Make `name` a symbolic link."""
        with self._beside(name, make=True) as (here, leaf), here.draft_for(leaf) as draft:
            os.symlink(target, here.at(draft), dir_fd=here.fd)

    def make_folder(self, name: str, mode: int | None = None) -> None:
        """Make a folder, and those above it. With `mode`, it gets that even if it was there."""
        with self._beside(f"{name}/.", make=True) as (here, _):
            if mode is not None and here.fd is not None:
                os.chmod(here.fd, mode)

    def remove(self, name: str, *, with_emptied_folders: bool = False) -> None:
        """Remove a file, a link or an empty folder, if it is there."""
        with contextlib.suppress(FileNotFoundError, NotADirectoryError), self._beside(name) as (here, leaf):
            if not stat.S_ISDIR(here.status(leaf).mode):
                make_removable(here.at(leaf))
                os.unlink(here.at(leaf), dir_fd=here.fd)
            with contextlib.suppress(OSError, _MovedError):  # it ends at the first folder that holds something
                with contextlib.suppress(FileNotFoundError):
                    os.rmdir(here.at(leaf), dir_fd=here.fd)
                while with_emptied_folders and here.parts:
                    os.rmdir(here.at(here.leave()), dir_fd=here.fd)

    @contextlib.contextmanager
    def _beside(self, name: str, make: bool = False) -> Iterator[tuple["_Cursor", str]]:
        *folders, leaf = name.split("/")
        if {"", ".."} & {*folders, leaf}:
            raise OutsideError(name)
        if sys.platform == "win32" and any(is_unsafe_on_windows(part) for part in (*folders, leaf) if part != "."):
            raise OutsideError(name)
        with contextlib.closing(_Cursor(self)) as here:
            for folder in folders:
                if make:
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(here.at(folder), dir_fd=here.fd)
                here.enter(folder)
            yield here, leaf


@dataclass
class _Scan:
    is_skipped: Callable[[str], bool] | None
    prefix: str
    known: Mapping[str, Status]
    usual_mode: int | None
    found: dict[str, Status] = field(default_factory=dict)


class _MovedError(Exception):
    """The folder that was being read is no longer where it was entered."""


class _Cursor:
    """An open folder that moves one step at a time, so that no path grows too long and no link is swapped in."""

    def __init__(self, tree: Tree) -> None:
        self.fd: int | None = None
        self.parts: list[str] = []
        self._tree = tree
        self._inodes: list[int] = []
        self._inodes.append(self._move_to(str(tree.root)))

    def at(self, name: str) -> str:
        """Return what names an entry of this folder, together with `dir_fd=self.fd`."""
        return name if _HAS_DIR_FD else os.path.join(self._tree.root, *self.parts, name)

    def enter(self, name: str) -> None:
        self._inodes.append(self._move_to(self.at(name)))
        self.parts.append(name)

    def leave(self) -> str:
        """Go up, unless this is the root, and return the name of the folder that was left."""
        if not self.parts:
            return ""
        self._inodes.pop()
        if _HAS_DIR_FD:
            try:
                parent = os.open("..", os.O_DIRECTORY, dir_fd=self.fd)
            except OSError:
                raise _MovedError from None
            self.close()
            self.fd = parent
            if os.fstat(parent).st_ino != self._inodes[-1]:
                raise _MovedError
        return self.parts.pop()

    def close(self) -> None:
        if self.fd is not None:
            os.close(self.fd)
            self.fd = None

    def list_into(self, scan: _Scan) -> list[str]:
        """Add this folder's files and links to a scan, and return the names of its folders."""
        fd, folder, found, known = self.fd, self.at(""), scan.found, scan.known
        names = os.listdir(folder if fd is None else fd)
        prefix = scan.prefix + "/".join([*self.parts, ""])
        if not names and self.parts:
            found.setdefault(prefix[:-1], EMPTY_FOLDER)
        if scan.is_skipped:
            names = [name for name in names if not scan.is_skipped(name)]
        folders = []
        # Every command pays for this loop once for each file, so one that has not changed makes no new object.
        for name in names:
            try:
                now, full = os.lstat(folder + name, dir_fd=fd), prefix + name
                fields = (now.st_mode, now.st_size, now.st_mtime_ns, now.st_ctime_ns, now.st_ino, "")
                before = known.get(full)
                if before is not None and before == fields:
                    found[full] = before
                elif stat.S_ISREG(now.st_mode):
                    found[full] = Status(*fields)
                elif stat.S_ISDIR(now.st_mode):
                    folders.append(name)
                    mode = now.st_mode & 0o777 | 0o700  # entering it gives the owner these
                    if scan.usual_mode not in (None, mode):
                        found[full] = Status(stat.S_IFDIR | mode)
                else:
                    found[full] = self.status(name)
            except OSError:  # a parallel run may remove it
                continue
        return folders

    def status(self, name: str) -> Status:
        now = os.stat(self.at(name), dir_fd=self.fd, follow_symlinks=False)
        if stat.S_ISDIR(now.st_mode):
            return EMPTY_FOLDER
        target = os.readlink(self.at(name), dir_fd=self.fd) if stat.S_ISLNK(now.st_mode) else ""
        return Status(now.st_mode, now.st_size, now.st_mtime_ns, now.st_ctime_ns, now.st_ino, target)

    def open(self, name: str, mode: str) -> BinaryIO:
        def opener(path: str, flags: int) -> int:
            return os.open(path, flags | _NO_LINK, 0o666, dir_fd=self.fd)

        return open(self.at(name), mode, opener=opener)  # type: ignore[return-value]

    @contextlib.contextmanager
    def draft_for(self, name: str) -> Iterator[str]:
        """Yield a free name, whose file takes the place of `name` if the block succeeds."""
        draft = f".draft-{uuid.uuid4().hex}{WORKSPACE_SUFFIX}"
        try:
            yield draft
            make_removable(self.at(name))
            os.replace(self.at(draft), self.at(name), src_dir_fd=self.fd, dst_dir_fd=self.fd)
        except BaseException:
            with contextlib.suppress(OSError):
                os.unlink(self.at(draft), dir_fd=self.fd)
            raise

    def _move_to(self, path: str) -> int:
        now = os.stat(path, dir_fd=self.fd, follow_symlinks=False)
        if not stat.S_ISDIR(now.st_mode):
            raise NotADirectoryError(f"{os.path.basename(path)!r} is not a folder.")
        self.allow_owner(path, now.st_mode, 0o700)
        if not _HAS_DIR_FD:
            return now.st_ino
        inner = os.open(path, os.O_DIRECTORY | _NO_LINK, dir_fd=self.fd)
        self.close()
        self.fd = inner
        return os.fstat(inner).st_ino

    def allow_owner(self, path: str, mode: int, rights: int) -> bool:
        if mode & rights == rights or not self._tree.is_ours or stat.S_ISLNK(mode):
            return False
        try:
            os.chmod(path, stat.S_IMODE(mode) | rights, dir_fd=self.fd, follow_symlinks=False)
        except (NotImplementedError, ValueError):  # this system may follow a link, so others are given nothing
            os.chmod(path, rights, dir_fd=self.fd)
        except PermissionError:
            return False
        return True
