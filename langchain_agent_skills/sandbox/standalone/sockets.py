"""The sockets of a run that shares the host's network: it reaches its own servers and its proxy, and nothing else.

All of 127.0.0.0/8 is loopback, so the run gets a random address in it. Whatever it binds is bound there, and it can
connect only to what listens on exactly that address. Other processes' servers come to it over a line, as `ports` says.
"""

import errno
import os
import socket

from . import ports, relay
from .tracer import Descriptor

SOCKET_TYPE, LONGEST_UNIX_PATH, LISTENING = 0xF, 107, "0A"
_LOOPBACK_IPV6 = (bytes(16), bytes(15) + b"\1", bytes(10) + b"\xff\xff\x7f")  # ::, ::1 and ::ffff:127


class Sockets:
    """Makes sockets for the run. A method that returns a number returns a descriptor, which the caller then owns."""

    def __init__(self, scratch: str, proxy: relay.Proxy | None, offer: int | None, reach: int | None) -> None:
        self._scratch, self._proxy = scratch, proxy
        first, second, third = os.urandom(3)
        self._address = f"127.{1 + first % 254}.{second}.{1 + third % 254}"
        self._bound: dict[int, tuple[int, int]] = {}  # the family and the real port, by the port that was asked for
        self._others = ports.Line(socket.socket(fileno=reach)) if reach else None
        if proxy:
            relay.offer_own_servers(proxy, self._connect_to_server)
        if offer:
            ports.answer(socket.socket(fileno=offer), self._own_ports, self._connect_to_own)

    def create(self, family: int, kind: int) -> Descriptor:
        """Answer `socket` for the Internet's families."""
        # Programs ask a datagram socket about interfaces. Any socket answers that, and this one can send nothing.
        own = _tcp(family) if kind & SOCKET_TYPE == socket.SOCK_STREAM else socket.socket(socket.AF_UNIX)
        own.setblocking(not kind & os.O_NONBLOCK)
        return Descriptor(own.detach(), kind)

    def create_unix(self, kind: int) -> Descriptor:
        """Answer `socket` with one that is connected to nothing, and so cannot connect until the broker replaces it."""
        own, other = socket.socketpair()
        other.close()
        own.setblocking(not kind & os.O_NONBLOCK)
        return Descriptor(own.detach(), kind)

    def bind(self, address: bytes) -> int:
        """Return a socket that is bound as a `sockaddr` asks."""
        if int.from_bytes(address[:2], "little") == socket.AF_NETLINK:  # how the C library lists interfaces
            with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as own:
                own.bind((0, 0))
                return own.detach()
        family, port = _loopback(address, errno.EADDRNOTAVAIL)
        is_taken = self._is_listening(port)
        if is_taken and self._bound[port][0] == family:
            raise OSError(errno.EADDRINUSE, "the run has a server there")
        if port and not is_taken and self._others and port in self._others.ports():
            raise OSError(errno.EADDRINUSE, "another process has a server there")
        with _tcp(family) as own:
            own.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                own.bind(self._own(family, port))
            except OSError:  # the host has this port, or it is privileged, or the run has it in the other family
                own.bind(self._own(family, 0))
            real_port = own.getsockname()[1]
            self._bound[real_port] = (family, real_port)
            if not is_taken:
                self._bound[port] = (family, real_port)
            return own.detach()

    def connect(self, address: bytes) -> int:
        """Return a socket that is connected as a `sockaddr` asks."""
        family, port = _loopback(address, errno.ENETUNREACH)
        if self._proxy and port == self._proxy[0]:
            return self._connect_to_proxy(self._proxy).detach()
        return self._connect_to_server(port, family).detach()

    def bind_unix(self, path: str, *, listens: bool = False) -> int:
        """Return a socket that is bound to `path`. The supervisor's own Landlock rules keep it within the run.

        One that `listens` can never be connected to another.
        """
        folder, name = os.path.split(path)
        folder = os.path.realpath(folder)
        if len(os.fsencode(f"{folder}/{name}")) > LONGEST_UNIX_PATH:
            shortcut = f"{self._scratch}/.{os.urandom(3).hex()}"
            os.symlink(folder, shortcut)
            folder = shortcut
        with socket.socket(socket.AF_UNIX) as own:
            own.bind(f"{folder}/{name}")
            if listens:
                own.listen()
            return own.detach()

    def connect_unix(self, path: str) -> int:
        """Return a socket that is connected to `path`, which the caller has checked."""
        with socket.socket(socket.AF_UNIX) as own:
            own.settimeout(1)
            own.connect(path)
            return own.detach()

    def _own(self, family: int, port: int) -> tuple[str, int]:
        """Return the run's address. IPv6 has no loopback addresses to spare, so it spells the IPv4 one."""
        return (self._address if family == socket.AF_INET else f"::ffff:{self._address}"), port

    def _own_ports(self) -> set[int]:
        return {port for port in list(self._bound) if self._is_listening(port)}

    def _connect_to_server(self, port: int, family: int = socket.AF_INET) -> socket.socket:
        if self._others is None or self._is_listening(port):
            return self._connect_to_own(port, family)
        try:
            server = self._others.connect(port)
        except OSError:
            raise OSError(errno.ECONNREFUSED, "no process has a server there") from None
        own, accepted = self._pair(family)
        accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        ports.join(accepted, server)
        return own

    def _connect_to_own(self, port: int, family: int = socket.AF_INET) -> socket.socket:
        if not self._is_listening(port):  # or else a server that the host has on all its addresses would answer
            raise OSError(errno.ECONNREFUSED, "the run has no server there")
        return _connected(family, self._own(family, self._bound[port][1]))

    def _connect_to_proxy(self, proxy: relay.Proxy) -> socket.socket:
        own, accepted = self._pair(socket.AF_INET)
        relay.forward(accepted, proxy)
        return own

    def _pair(self, family: int) -> tuple[socket.socket, socket.socket]:
        """Return both ends of a new TCP connection, the run's first. No port stays open to the host."""
        with socket.create_server((self._address, 0)) as listener:
            own = _connected(family, self._own(family, listener.getsockname()[1]))
            accepted, (address, port) = listener.accept()
        if own.getsockname()[:2] not in ((address, port), (f"::ffff:{address}", port)):
            raise OSError(errno.ECONNREFUSED, "another process connected first")
        return own, accepted

    def _is_listening(self, port: int) -> bool:
        if not port or port not in self._bound:
            return False
        family, real_port = self._bound[port]
        wanted = f"{socket.inet_aton(self._address)[::-1].hex()}:{real_port:04x}".upper()
        with open("/proc/self/net/tcp" if family == socket.AF_INET else "/proc/self/net/tcp6") as table:
            next(table)
            for line in table:
                _, local, _, state, *_ = line.split()
                if state != LISTENING or local.endswith(wanted):  # listeners come first
                    return state == LISTENING
        return False


def _tcp(family: int) -> socket.socket:
    """Return a socket that no other machine can reach, even if the run listens without binding."""
    own = socket.socket(family)
    own.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
    own.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # the caller's own options are lost with its socket
    return own


def _connected(family: int, address: tuple[str, int]) -> socket.socket:
    own = _tcp(family)
    own.settimeout(5)
    own.connect(address)
    return own


def _loopback(address: bytes, refusal: int) -> tuple[int, int]:
    """Return the family and port of a `sockaddr` that names this machine, or raise the error `refusal`."""
    family, port = int.from_bytes(address[:2], "little"), int.from_bytes(address[2:4], "big")
    if family == socket.AF_INET and (address[4] == 127 or address[4:8] == bytes(4)):
        return family, port
    if family == socket.AF_INET6 and address[8:24].startswith(_LOOPBACK_IPV6):
        return family, port
    raise OSError(refusal, "outside the run")
