"""What the broker does to files in a run's name: all that Landlock has no rule for.

That is modes and times, listing a folder that holds something hidden, and the run's own part of /proc.
"""

import errno
import os

from .libc import call
from .tracer import Descriptor
from .view import View

AT_FDCWD, AT_SYMLINK_NOFOLLOW = -100, 0x100
_WRITING = os.O_ACCMODE | os.O_CREAT | os.O_TRUNC
_BROKERED = ("chmod", "utime", "open")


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


class Files:
    """Each `_on_` method serves one operation. It returns the result, or None to leave the call to Landlock."""

    def __init__(self, view: View) -> None:
        self._view = view

    def answer(self, operation: str, arguments: list[object]) -> int | Descriptor | None:
        """Do `operation` for the run, if it needs the broker."""
        if operation not in _BROKERED:
            return None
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


def _is_about_the_run(real: str) -> bool:
    """Tell whether `real` is in /proc, and describes one of the run's processes and not the host's network."""
    _, top, process, *rest = [*real.split("/"), "", ""]
    if top != "proc" or not process.isdigit() or "net" in rest:
        return False
    return int(_status(int(process), b"TracerPid")) == os.getpid()


def _status(process: int, field: bytes) -> bytes:
    with open(f"/proc/{process}/status", "rb", buffering=0) as file:
        return file.read(4096).partition(b"\n" + field + b":")[2].split()[0]
