"""What the broker does to files in a run's name: all that Landlock has no rule for.

That is modes and times, listing a folder that holds something hidden, the run's own part of /proc, and a project.
"""

import errno
import os
import stat

from .libc import call
from .syscalls import numbers
from .tracer import Descriptor
from .view import View, folders_above

AT_FDCWD, AT_SYMLINK_NOFOLLOW, AT_REMOVEDIR, AT_SYMLINK_FOLLOW = -100, 0x100, 0x200, 0x400
_WRITING = os.O_ACCMODE | os.O_CREAT | os.O_TRUNC
_ALWAYS_BROKERED = ("chmod", "utime", "open")


class Pinned:
    """A file or folder, held open so that its name cannot be pointed elsewhere once it is checked."""

    def __init__(self, path: str, flags: int = 0) -> None:
        self._fd = os.open(path, os.O_PATH | flags)
        self.path = f"/proc/self/fd/{self._fd}"
        self.real = os.readlink(self.path)

    def __enter__(self) -> "Pinned":
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._fd)


class Entry(Pinned):
    """A name in a pinned folder. It need not exist, and is not followed if it is a link."""

    def __init__(self, path: str) -> None:
        folder, name = os.path.split(path.rstrip("/"))
        if name in ("", ".", ".."):
            folder, name = os.path.split(os.path.realpath(path))
        super().__init__(folder, os.O_DIRECTORY)
        self.path, self.real = f"{self.path}/{name}", os.path.join(self.real, name)


class Files:
    """Each `_on_` method serves one operation. It returns the result, or None to leave the call to Landlock."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._caller = 0
        self._immovable = folders_above([path for path, level in view.access.items() if level != "write"])
        self._immovable.update(view.writable)

    def answer(self, operation: str, caller: int, arguments: list[object]) -> int | Descriptor | None:
        """Do `operation` for the thread `caller`, if it needs the broker."""
        if not self._view.project and operation not in _ALWAYS_BROKERED:
            return None
        self._caller = caller
        result: int | Descriptor | None = getattr(self, f"_on_{operation}")(*arguments)
        return result

    def require_writable(self, real: str) -> None:
        """Raise the error that a mount would give, unless the run may change the real path `real`."""
        if self._view.level(real) != "write":
            raise OSError(errno.EROFS, "outside what the run may write")

    def _on_chmod(self, path: str, mode: int) -> int:
        with Pinned(path) as target:
            self.require_writable(target.real)
            return call("chmod", target.path.encode(), mode & 0o3777)

    def _on_utime(self, path: str, times: bytes | None, flags: int) -> int:
        with Pinned(path, os.O_NOFOLLOW if flags & AT_SYMLINK_NOFOLLOW else 0) as target:
            self.require_writable(target.real)
            return call("utimensat", AT_FDCWD, target.path.encode(), times, 0)

    def _on_open(self, path: str, flags: int, mode: int) -> Descriptor | None:
        flags &= 0x7FFFFFFF
        if flags & os.O_PATH:  # it gives no access, so Landlock allows it
            return None
        if self._view.project:
            is_followed = not flags & (os.O_NOFOLLOW | os.O_EXCL)
            target = os.path.realpath(path) if is_followed else path
            if self._in_project(target):
                return self._open_in_project(target, flags, mode)
        if flags & _WRITING:
            return None
        if path.startswith("/proc/") or flags & os.O_DIRECTORY or path.rstrip("/.") in self._view.split:
            return self._open_to_read(path, flags)
        return None

    def _open_to_read(self, path: str, flags: int) -> Descriptor | None:
        with Pinned(path, flags & (os.O_NOFOLLOW | os.O_DIRECTORY)) as target:
            is_listable = target.real in self._view.split and self._view.level(target.real) != "hidden"
            if is_listable or target.real == "/proc" or _is_about_the_run(target.real):
                return Descriptor(os.open(target.path, os.O_RDONLY), flags)
        return None

    def _open_in_project(self, path: str, flags: int, mode: int) -> Descriptor:
        with Entry(path) as entry:
            if entry.real in self._view.moved and not flags & _WRITING:
                return self._open_in_project(self._view.moved[entry.real], flags, mode)
            if self._view.level(entry.real) == "hidden":
                raise OSError(errno.EACCES, "hidden")
            if flags & _WRITING:
                self.require_writable(entry.real)
            fd = os.open(entry.path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, self._masked(mode))
        os.set_blocking(fd, not flags & os.O_NONBLOCK)
        return Descriptor(fd, flags)

    def _on_create(self, path: str, mode: int) -> Descriptor | None:
        return self._on_open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode)

    def _on_truncate(self, path: str, size: int) -> int | None:
        with Pinned(path) as target:
            if not self._view.in_project(target.real):
                return None
            self.require_writable(target.real)
            return call("truncate", target.path.encode(), size)

    def _on_mkdir(self, path: str, mode: int) -> int | None:
        if os.path.lexists(path):
            raise OSError(errno.EEXIST, "it exists")
        return self._change("mkdirat", [path], self._masked(mode))

    def _on_mknod(self, path: str, mode: int) -> int | None:
        return self._change("mknodat", [path], stat.S_IFMT(mode & 0xFFFF) | self._masked(mode), 0)

    def _on_rmdir(self, path: str) -> int | None:
        return self._on_unlink(path, AT_REMOVEDIR)

    def _on_unlink(self, path: str, flags: int = 0) -> int | None:
        return self._change("unlinkat", [path], flags)

    def _on_rename(self, old: str, new: str, flags: int = 0) -> int | None:
        return self._change("renameat2", [old, new], flags)

    def _on_link(self, old: str, new: str, flags: int = 0) -> int | None:
        return self._change("linkat", [os.path.realpath(old) if flags & AT_SYMLINK_FOLLOW else old, new], 0)

    def _on_symlink(self, target: str, path: str) -> int | None:
        if not self._in_project(path):
            return None
        with Entry(path) as entry:
            self.require_writable(entry.real)
            os.symlink(target, entry.path)
        return 0

    def _change(self, name: str, paths: list[str], *rest: int) -> int | None:
        """Make the call `name`, which takes one or two paths and follows neither, if one is in the project."""
        if not any(map(self._in_project, paths)):
            return None
        with Entry(paths[0]) as first, Entry(paths[-1]) as last:
            arguments: list[object] = []
            for entry in (first, last)[: len(paths)]:
                self.require_writable(entry.real)
                if entry.real in self._immovable:
                    raise OSError(errno.EBUSY, "it holds something hidden or read-only")
                arguments += [AT_FDCWD, os.fsencode(entry.path)]
            return call("syscall", numbers()[name], *arguments, *rest)

    def _in_project(self, path: str) -> bool:
        with Entry(path) as entry:
            return self._view.in_project(entry.real)

    def _masked(self, mode: int) -> int:
        """Return the mode that the caller's umask leaves."""
        return mode & 0o777 & ~int(_status(self._caller, b"Umask"), 8)


def _is_about_the_run(real: str) -> bool:
    """Tell whether `real` is in /proc, and describes one of the run's processes and not the host's network."""
    _, top, process, *rest = [*real.split("/"), "", ""]
    if top != "proc" or not process.isdigit() or "net" in rest:
        return False
    return int(_status(int(process), b"TracerPid")) == os.getpid()


def _status(process: int, field: bytes) -> bytes:
    with open(f"/proc/{process}/status", "rb", buffering=0) as file:
        return file.read(4096).partition(b"\n" + field + b":")[2].split()[0]
