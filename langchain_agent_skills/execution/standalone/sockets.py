"""The sockets of a run that shares the host's network: it reaches its own servers and its proxy, and nothing else.

All of 127.0.0.0/8 is loopback, so the run gets a random address in it. Whatever it binds is bound there, and it can
connect only to what listens on exactly that address.
"""

import errno
import os
import socket

from . import relay
from .tracer import Descriptor

SOCKET_TYPE, LONGEST_UNIX_PATH, LISTENING = 0xF, 107, "0A"


class Sockets:
    """Makes sockets for the run. A method that returns a number returns a descriptor, which the caller then owns."""

    def __init__(self, scratch: str, proxy: relay.Proxy | None) -> None:
        self._scratch, self._proxy = scratch, proxy
        first, second, third = os.urandom(3)
        self._address = f"127.{1 + first % 254}.{second}.{1 + third % 254}"
        self._moved_ports: dict[int, int] = {}
        if proxy:
            relay.offer_own_servers(proxy, self._connect_to_own)

    def create(self, family: int, kind: int) -> Descriptor:
        """Answer `socket` for the Internet's families."""
        if family != socket.AF_INET:
            raise OSError(errno.EAFNOSUPPORT, "only IPv4 has addresses to spare")
        # Programs ask a datagram socket about interfaces. Any socket answers that, and this one can send nothing.
        own = _tcp() if kind & SOCKET_TYPE == socket.SOCK_STREAM else socket.socket(socket.AF_UNIX)
        own.setblocking(not kind & os.O_NONBLOCK)
        return Descriptor(own.detach(), kind)

    def bind(self, address: bytes) -> int:
        """Return a socket that is bound as a `sockaddr` asks."""
        if int.from_bytes(address[:2], "little") == socket.AF_NETLINK:  # how the C library lists interfaces
            with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as own:
                own.bind((0, 0))
                return own.detach()
        port = _loopback_port(address, errno.EADDRNOTAVAIL)
        if port and self._is_listening(self._moved_ports.get(port, port)):
            raise OSError(errno.EADDRINUSE, "the run has a server there")
        with _tcp() as own:
            own.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                own.bind((self._address, port))
            except OSError:  # the host has this port on all its addresses, or it is a privileged one
                own.bind((self._address, 0))
            self._moved_ports[port] = own.getsockname()[1]
            return own.detach()

    def connect(self, address: bytes) -> int:
        """Return a socket that is connected as a `sockaddr` asks."""
        port = _loopback_port(address, errno.ENETUNREACH)
        if self._proxy and port == self._proxy[0]:
            return self._connect_to_proxy(self._proxy).detach()
        return self._connect_to_own(port).detach()

    def bind_unix(self, path: str) -> int:
        """Return a socket that is bound to `path`. The supervisor's own Landlock rules keep it within the run."""
        folder, name = os.path.split(path)
        folder = os.path.realpath(folder)
        if len(os.fsencode(f"{folder}/{name}")) > LONGEST_UNIX_PATH:
            shortcut = f"{self._scratch}/.{os.urandom(3).hex()}"
            os.symlink(folder, shortcut)
            folder = shortcut
        with socket.socket(socket.AF_UNIX) as own:
            own.bind(f"{folder}/{name}")
            return own.detach()

    def connect_unix(self, path: str) -> int:
        """Return a socket that is connected to `path`, which the caller has checked."""
        with socket.socket(socket.AF_UNIX) as own:
            own.settimeout(1)
            own.connect(path)
            return own.detach()

    def _connect_to_own(self, port: int) -> socket.socket:
        port = self._moved_ports.get(port, port)
        if not self._is_listening(port):  # or else a server that the host has on all its addresses would answer
            raise OSError(errno.ECONNREFUSED, "the run has no server there")
        return _connected((self._address, port))

    def _connect_to_proxy(self, proxy: relay.Proxy) -> socket.socket:
        """Return one end of a new TCP connection, whose other end is relayed. No port stays open to the host."""
        with socket.create_server((self._address, 0)) as listener:
            own = _connected(listener.getsockname())
            accepted, peer = listener.accept()
        if peer != own.getsockname():
            raise OSError(errno.ECONNREFUSED, "another process connected first")
        relay.forward(accepted, proxy)
        return own

    def _is_listening(self, port: int) -> bool:
        wanted = f"{socket.inet_aton(self._address)[::-1].hex()}:{port:04x}".upper()
        with open("/proc/self/net/tcp") as table:
            next(table)
            for line in table:
                _, local, _, state, *_ = line.split()
                if state != LISTENING or local == wanted:  # listeners come first
                    return state == LISTENING
        return False


def _tcp() -> socket.socket:
    """Return a socket that no other machine can reach, even if the run listens without binding."""
    own = socket.socket()
    own.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
    own.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # the caller's own options are lost with its socket
    return own


def _connected(address: tuple[str, int]) -> socket.socket:
    own = _tcp()
    own.settimeout(5)
    own.connect(address)
    return own


def _loopback_port(address: bytes, refusal: int) -> int:
    """Return the port of a `sockaddr` that names this machine, or raise the error `refusal`."""
    is_local = address[4] == 127 or address[4:8] == bytes(4)
    if int.from_bytes(address[:2], "little") != socket.AF_INET or not is_local:
        raise OSError(refusal, "outside the run")
    return int.from_bytes(address[2:4], "big")
