"""The host's side of reaching a background process's servers: from a later run, and from the application."""

import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from langchain_agent_skills.sandbox.api import Servers
from langchain_agent_skills.sandbox.standalone import ports

MOST_CONNECTIONS = 128
"""How many connections one run can have open to other processes' servers. Each takes two of the host's threads."""


class JoinedServers:
    """The `Servers` of several processes, which may come and go. The first that has a port answers there."""

    def __init__(self, current: Callable[[], Sequence[Servers]] = tuple) -> None:
        self._current = current

    def ports(self) -> set[int]:
        return {port for servers in self._current() for port in servers.ports()}

    def connect(self, port: int) -> socket.socket:
        for servers in self._current():
            with suppress(OSError):
                return servers.connect(port)
        raise ConnectionRefusedError(f"nothing listens on port {port}")


class HostsLoopback:
    """The `Servers` of a process that is not confined. They cannot be told from the host's, so none is listed."""

    def ports(self) -> set[int]:
        return set()

    def connect(self, port: int) -> socket.socket:
        return socket.create_connection(("localhost", port))


def line_from(cleanup: ExitStack) -> tuple[Servers, int]:
    """Return a process's servers, and the descriptor on which its supervisor is to answer for them."""
    ours, theirs = map(cleanup.enter_context, socket.socketpair(type=socket.SOCK_SEQPACKET))
    return ports.Line(ours), theirs.fileno()


def line_to(servers: Servers, cleanup: ExitStack) -> int:
    """Return the descriptor on which a process's supervisor can ask for `servers`."""
    room = threading.Semaphore(MOST_CONNECTIONS)

    def connect(port: int) -> socket.socket:
        # The run gets only bytes. With the server's own socket, it could connect anew in the server's network.
        if not room.acquire(blocking=False):
            raise ConnectionRefusedError
        try:
            server = servers.connect(port)
        except OSError:
            room.release()
            raise
        near, far = socket.socketpair()
        ports.join(near, server, room.release)
        return far

    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    ports.answer(ours, servers.ports, connect)
    return cleanup.enter_context(theirs).fileno()


@contextmanager
def forwarded(servers: Servers, port: int) -> Iterator[int]:
    """Yield a port of the host's 127.0.0.1 that leads to `port`. Its connections end with the block."""
    closed = threading.Event()
    connections: set[tuple[socket.socket, socket.socket]] = set()

    def pass_on(client: socket.socket) -> None:
        try:
            pair = client, servers.connect(port)
        except OSError:
            client.close()
            return
        connections.add(pair)
        ports.join(*pair, lambda: connections.discard(pair))

    def accept() -> None:
        while not closed.is_set():
            with suppress(OSError):
                pass_on(listener.accept()[0])

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(0.1)  # closing a socket does not wake the thread that waits on it
        thread = threading.Thread(target=accept, name="skill-port", daemon=True)
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            closed.set()
            thread.join()
            for end in [end for pair in list(connections) for end in pair]:
                with suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)
