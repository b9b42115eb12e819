"""Joins a run to its proxy: a TCP port on the run's side, and the proxy's Unix socket on the host's."""

import _thread
import socket

from .ports import join

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

Proxy = tuple[int, str]
"""The port at which the run finds its proxy, and the path of the proxy's socket."""


def serve(descriptor: int, proxy: Proxy) -> None:
    """Pass on each connection to this listening socket, from now on."""
    listener = socket.socket(fileno=descriptor)

    def accept() -> None:
        while True:
            try:
                forward(listener.accept()[0], proxy)
            except OSError:
                continue  # the run sees a closed connection

    offer_own_servers(proxy, lambda port: socket.create_connection(("127.0.0.1", port), 5))
    _thread.start_new_thread(accept, ())


def forward(client: socket.socket, proxy: Proxy) -> None:
    """Carry bytes both ways between `client` and the proxy, until both have finished."""
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    join(client, _connect(proxy))


def offer_own_servers(proxy: Proxy, connect: "Callable[[int], socket.socket]") -> None:
    """Let the proxy reach the run's own servers, since a client may ask it for `localhost` too.

    On a connection that starts with a zero byte, the proxy sends a port, and gets a connected socket or a refusal.
    """
    channel = _connect(proxy)
    channel.sendall(b"\0")

    def answer() -> None:
        while port := channel.recv(2, socket.MSG_WAITALL):
            try:
                with connect(int.from_bytes(port, "big")) as own:
                    socket.send_fds(channel, [b"y"], [own.fileno()])
            except OSError:
                channel.sendall(b"n")

    _thread.start_new_thread(answer, ())


def _connect(proxy: Proxy) -> socket.socket:
    upstream = socket.socket(socket.AF_UNIX)
    upstream.connect(proxy[1])
    return upstream
