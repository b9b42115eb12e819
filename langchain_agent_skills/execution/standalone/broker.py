"""Answers the system calls that Landlock cannot judge, which seccomp hands to the supervisor.

A script can change its memory after a check, so the broker acts on its own copy of the arguments. It lets a call
go on to the kernel only when Landlock still governs it, or when the decision rests on registers alone.
"""

import ctypes
import errno
import os
import struct

from .libc import call
from .syscalls import numbers
from .tree import descendants

RECEIVE, SEND, ADD_FD = 0xC0502100, 0xC0182101, 0x40182103
AT_FDCWD, AT_SYMLINK_NOFOLLOW, AF_UNIX = -100, 0x100, 1
SHARED_MEMORY = "/dev/shm"


class Broker:
    """Each `on_` method serves one system call. It returns the result, or None to let the kernel go on."""

    def __init__(self, listener: int, writable: list[str], listable: list[str]) -> None:
        self.listener, self.writable, self.listable = listener, writable, listable
        self.scratch = writable[0]
        self.id = self.caller = 0

    def serve(self) -> None:
        names = {number: name for name, number in numbers().items()}
        while True:
            request = ctypes.create_string_buffer(80)
            try:
                call("ioctl", self.listener, RECEIVE, request)
                self.id, self.caller, _, number, _, _, *arguments = struct.unpack("QIIiIQ6q", request.raw)
                try:
                    result = getattr(self, "on_" + names[number])(*arguments)
                    answer = (0, 0, 1) if result is None else (result, 0, 0)
                except Exception as error:
                    answer = (0, -(getattr(error, "errno", None) or errno.EPERM), 0)
                call("ioctl", self.listener, SEND, struct.pack("QqiI", self.id, *answer))
            except OSError:
                continue  # the caller was interrupted or has ended

    # Modes and times may change only where the script may write.

    def on_chmod(self, path: int, mode: int, *_: int) -> int:
        return self.on_fchmodat(AT_FDCWD, path, mode)

    def on_fchmod(self, fd: int, mode: int, *_: int) -> int:
        return self.on_fchmodat(fd, 0, mode)

    def on_fchmodat(self, folder: int, path: int, mode: int, *_: int) -> int:
        with self._own(self._locate(folder, self._text(path))) as target:
            return call("chmod", target, mode & 0o3777)

    def on_utimensat(self, folder: int, path: int, times: int, flags: int, *_: int) -> int:
        follow = os.O_NOFOLLOW if flags & AT_SYMLINK_NOFOLLOW else 0
        with self._own(self._locate(folder, self._text(path)), follow) as target:
            return call("utimensat", AT_FDCWD, target, self._read(times, 32).ljust(32) if times else None, 0)

    # /dev/shm is the run's private folder, and a folder that holds something hidden can still be listed.

    def on_open(self, path: int, flags: int, mode: int, *_: int) -> int | None:
        return self.on_openat(AT_FDCWD, path, flags, mode)

    def on_openat(self, folder: int, path: int, flags: int, mode: int, *_: int) -> int | None:
        if private := self._private(path, SHARED_MEMORY):
            return self._give(os.open(private, _int(flags) | os.O_NOFOLLOW | os.O_NONBLOCK, mode & 0o777))
        if self.listable and flags & os.O_DIRECTORY:
            real = os.path.realpath(self._locate(folder, self._text(path)))
            if real in self.listable:
                return self._give(os.open(real, os.O_RDONLY | os.O_DIRECTORY))
        return None

    def on_link(self, old: int, new: int, *_: int) -> int | None:
        source, target = self._private(old, SHARED_MEMORY), self._private(new, SHARED_MEMORY)
        return call("link", source, target) if source and target else None

    def on_linkat(self, _folder: int, old: int, _new_folder: int, new: int, *_: int) -> int | None:
        return self.on_link(old, new)

    def on_unlink(self, path: int, *_: int) -> int | None:
        private = self._private(path, SHARED_MEMORY) or self._private(path, "/tmp")
        return call("unlink", private) if private else None

    def on_unlinkat(self, _folder: int, path: int, *_: int) -> int | None:
        return self.on_unlink(path)

    # Unix sockets work among the run's own processes. The broker's socket takes the place of the caller's.

    def on_bind(self, fd: int, address: int, size: int, *_: int) -> int:
        import socket

        with socket.socket(socket.AF_UNIX) as own:
            own.bind(os.path.realpath(self._socket_path(address, size)))
            return self._swap(fd, own.detach())

    def on_connect(self, fd: int, address: int, size: int, *_: int) -> int:
        import socket

        with self._own(self._socket_path(address, size)) as target, socket.socket(socket.AF_UNIX) as own:
            own.settimeout(1)
            own.connect(target)
            return self._swap(fd, own.detach())

    # Before Landlock ABI 6, signals are kept within the run here.

    def on_kill(self, target: int, *_: int) -> None:
        if (target := _int(target)) == 0 or os.path.exists(f"/proc/{target}/task/{self.caller}"):
            return  # its own group or process
        own = descendants(os.getpid())
        if target not in own and -target not in {group for group, _ in own.values()}:
            raise OSError(errno.ESRCH, "outside the run")

    on_tgkill = on_rt_sigqueueinfo = on_rt_tgsigqueueinfo = on_kill

    def on_tkill(self, thread: int, *_: int) -> None:
        if not os.path.exists(f"/proc/{self.caller}/task/{_int(thread)}"):
            raise OSError(errno.ESRCH, "outside the run")

    def _read(self, address: int, size: int) -> bytes:
        with open(f"/proc/{self.caller}/mem", "rb", buffering=0) as memory:
            return os.pread(memory.fileno(), size, address)

    def _text(self, address: int) -> str:
        return os.fsdecode(self._read(address, 4096).partition(b"\0")[0]) if address else ""

    def _locate(self, folder: int, path: str) -> str:
        """Return a path that means here what `path` means to the caller."""
        process = f"/proc/{self.caller}/"
        if path.startswith("/"):
            return process + path.removeprefix("/proc/self/") if path.startswith("/proc/self/") else path
        start = process + ("cwd" if _int(folder) == AT_FDCWD else f"fd/{_int(folder)}")
        return f"{start}/{path}" if path else start

    def _own(self, path: str, flags: int = 0) -> "_Pinned":
        pinned = _Pinned(os.open(path, os.O_PATH | flags))
        real = os.readlink(f"/proc/self/fd/{pinned.fd}") + "/"
        if not any(real.startswith(folder + "/") for folder in self.writable):
            os.close(pinned.fd)
            raise OSError(errno.EACCES, "outside the run")
        return pinned

    def _private(self, address: int, public: str) -> bytes | None:
        """Return the run's own stand-in for a name directly in the folder `public`."""
        try:
            folder, name = os.path.split(self._text(address))
        except OSError:
            return None
        return os.fsencode(f"{self.scratch}/{name}") if folder == public and name not in ("", ".", "..") else None

    def _socket_path(self, address: int, size: int) -> str:
        raw = self._read(address, min(max(_int(size), 2), 110))
        path = os.fsdecode(raw[2:].partition(b"\0")[0])
        if struct.unpack_from("H", raw)[0] != AF_UNIX or not path:
            raise OSError(errno.EACCES, "not a named Unix socket")
        if os.path.dirname(path) == "/tmp":  # LibreOffice insists on it
            return self.scratch + path.removeprefix("/tmp")
        return self._locate(AT_FDCWD, path)

    def _swap(self, fd: int, own: int) -> int:
        with open(f"/proc/{self.caller}/fdinfo/{_int(fd)}", "rb") as info:
            os.set_blocking(own, not int(info.read().split()[3], 8) & os.O_NONBLOCK)
        self._give(own, replacing=_int(fd))
        return 0

    def _give(self, fd: int, replacing: int | None = None) -> int:
        request = struct.pack("QIIII", self.id, replacing is not None, fd, replacing or 0, os.O_CLOEXEC)
        try:
            return call("ioctl", self.listener, ADD_FD, request)
        finally:
            os.close(fd)


class _Pinned:
    """A checked file, held open so that its name cannot be pointed elsewhere."""

    def __init__(self, fd: int) -> None:
        self.fd = fd

    def __enter__(self) -> bytes:
        return b"/proc/self/fd/%d" % self.fd

    def __exit__(self, *_: object) -> None:
        os.close(self.fd)


def _int(register: int) -> int:
    return ctypes.c_int(register).value
