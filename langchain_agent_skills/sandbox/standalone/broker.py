"""Decides the system calls of a run that has no namespaces, where Landlock alone would be too strict or too lax.

A script can change its memory after a check, so the broker acts on its own copy of the arguments. It lets a call
go on to the kernel only when Landlock still governs it, or when the decision rests on registers alone.
"""

import ctypes
import errno
import os

from .files import Files, Pinned
from .syscalls import PATH_CALLS, numbers
from .tracer import Answer, Call, Descriptor
from .tree import descendants
from .view import View

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .sockets import Sockets

AT_FDCWD, AF_UNIX = -100, 1
_OWN_PROCESS = {
    "/proc/self": "",
    "/proc/thread-self": "",
    "/dev/fd": "/fd",
    "/dev/stdin": "/fd/0",
    "/dev/stdout": "/fd/1",
    "/dev/stderr": "/fd/2",
}


class Broker:
    """Reads a stopped call's arguments, and hands it to what can answer it."""

    def __init__(
        self, view: View, proxy: tuple[int, str] | None, offer: int | None, reach: int | None, has_network: bool
    ) -> None:
        self._has_network = has_network
        self._view, self._proxy = view, proxy
        self._offer, self._reach = offer, reach
        self._files = Files(view)
        self._names = {number: name for name, number in numbers().items()}
        self._sockets: Sockets | None = None
        if proxy or offer:
            self._network()

    def answer(self, call: Call) -> Answer:
        """Return what the tracer should do with `call`, or raise the error that the caller gets."""
        name = self._names[call.number]
        if name in PATH_CALLS:
            return self._path_call(call, *PATH_CALLS[name])
        if name == "socket" and self._has_network:
            return self._network().create_unix(_int(call.arguments[1]))
        if name == "socket":
            return self._network().create(_int(call.arguments[0]), _int(call.arguments[1]))
        if name in ("bind", "connect"):
            return self._address_call(call, name)
        _check_signal(call.thread, _int(call.arguments[0]), is_for_thread=name == "tkill")
        return None

    def _path_call(self, call: Call, operation: str, letters: str) -> Answer:
        values: list[object] = []
        new_paths = {}
        folder = AT_FDCWD
        for position, (letter, argument) in enumerate(zip(letters, call.arguments, strict=False)):
            if letter == "d":
                folder = _int(argument)
            elif letter == "f":
                values.append(_locate(call.thread, _int(argument), ""))
            elif letter == "s":
                values.append(call.read(argument, 32).ljust(32) if argument else None)
            elif letter == "n":
                values.append(argument)
            else:
                given = call.text(argument)
                path = self._link_target(given) if letter == "t" else self._view.translate(given)
                values.append(path if letter == "t" else _locate(call.thread, folder, path))
                if path != given:
                    new_paths[position] = path
        if operation != "look":
            answer: Answer = self._files.answer(operation, values)
            if answer is not None:
                return answer
        return new_paths or None

    def _link_target(self, path: str) -> str:
        try:
            return self._view.translate(path)
        except FileNotFoundError:
            return path  # a link may point at nothing

    def _address_call(self, call: Call, name: str) -> Answer:
        """Bind or connect a socket of the broker's, which then takes the place of the caller's."""
        fd, size = _int(call.arguments[0]), _int(call.arguments[2])
        address = call.read(call.arguments[1], min(max(size, 2), 110))
        if int.from_bytes(address[:2], "little") != AF_UNIX:
            if self._has_network:  # no Unix socket that such a run holds can connect, whatever the address becomes
                return None
            own = self._network().bind(address) if name == "bind" else self._network().connect(address)
        elif name == "bind":
            own = self._network().bind_unix(self._socket_path(call, address), listens=self._has_network)
        else:
            with Pinned(self._socket_path(call, address)) as target:
                self._files.require_writable(target.real)
                own = self._network().connect_unix(target.path)
        with open(f"/proc/{call.thread}/fdinfo/{fd}", "rb") as info:
            flags = int(info.read().split()[3], 8)
        os.set_blocking(own, not flags & os.O_NONBLOCK)
        return Descriptor(own, flags, replacing=fd)

    def _socket_path(self, call: Call, address: bytes) -> str:
        path = os.fsdecode(address[2:].partition(b"\0")[0])
        if not path:
            raise OSError(errno.EACCES, "abstract sockets are the host's")
        return _locate(call.thread, AT_FDCWD, self._view.translate(path))

    def _network(self) -> "Sockets":
        if self._sockets is None:
            from .sockets import Sockets  # most runs never need it, and `socket` is slow to import

            self._sockets = Sockets(self._view.scratch, self._proxy, self._offer, self._reach)
        return self._sockets


def _locate(thread: int, folder: int, path: str) -> str:
    """Return a path that means here what `path` means to the caller."""
    if path.startswith(("/proc/", "/dev/")):
        for name, own in _OWN_PROCESS.items():
            if (path + "/").startswith(name + "/"):
                return f"/proc/{thread}{own}{path.removeprefix(name)}"
    if path.startswith("/"):
        return path
    start = f"/proc/{thread}/cwd" if folder == AT_FDCWD else f"/proc/{thread}/fd/{folder}"
    if path.startswith("self/") and os.path.realpath(start) == "/proc":
        return _locate(thread, folder, f"/proc/{path}")
    return f"{start}/{path}" if path else start


def _check_signal(caller: int, target: int, *, is_for_thread: bool) -> None:
    """Keep signals within the run, which Landlock does itself from ABI 6."""
    if target == 0 or os.path.exists(f"/proc/{caller}/task/{target}"):
        return  # its own group or process
    own = descendants(os.getpid())
    if is_for_thread or (target not in own and -target not in {group for group, _ in own.values()}):
        raise OSError(errno.ESRCH, "outside the run")


def _int(register: int) -> int:
    return ctypes.c_int(register).value
