"""Lets a run reach the servers of other processes, each of which has a loopback of its own.

A line is a pair of sockets between the host and one supervisor. One end asks, and the other answers: which ports
listen, or with a connection to one of them. The host asks a background process, and a later run asks the host.
"""

import _thread
import os
import select
import socket
import struct
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

MOST_PORTS = 64
_WHICH_PORTS, _LISTENING = 0, "0A"
_SECONDS_TO_ANSWER, _SECONDS_BETWEEN_LOOKS = 10, 0.2
_LOOPBACKS = ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"))


class Line:
    """The end that asks. It trusts no answer, since a run can take its supervisor over. Every method blocks."""

    def __init__(self, end: socket.socket) -> None:
        end.settimeout(_SECONDS_TO_ANSWER)
        self._end = end
        self._lock = _thread.allocate_lock()

    def ports(self) -> set[int]:
        """Return the ports that listen at the other end."""
        try:
            listed, connection = self._ask(_WHICH_PORTS)
        except OSError:
            return set()
        if connection:
            connection.close()
        return {int.from_bytes(listed[start : start + 2], "big") for start in range(0, len(listed), 2)} - {0}

    def connect(self, port: int) -> socket.socket:
        """Return a connection to a server at the other end, or raise `OSError`."""
        _, connection = self._ask(port)
        if connection is None:
            raise ConnectionRefusedError(f"nothing listens on port {port}")
        connection.setblocking(True)
        return connection

    def _ask(self, port: int) -> "tuple[bytes, socket.socket | None]":
        tag = os.urandom(4)  # an answer that comes too late is not taken for the next one
        with self._lock:
            self._end.send(tag + port.to_bytes(2, "big"))
            deadline = time.monotonic() + _SECONDS_TO_ANSWER
            while time.monotonic() < deadline:
                answer, fds, _, _ = socket.recv_fds(self._end, len(tag) + 2 * MOST_PORTS, 1)
                if answer.startswith(tag) and len(fds) <= 1:
                    return answer[len(tag) :], _as_socket(fds[0]) if fds else None
                for fd in fds:
                    os.close(fd)
                if not answer:
                    break
        raise ConnectionRefusedError("the process does not answer")


def answer(end: socket.socket, ports: "Callable[[], set[int]]", connect: "Callable[[int], socket.socket]") -> None:
    """Be the end that answers, on a thread of its own, until the other end is closed."""

    def answer_one(tag: bytes, port: int) -> None:
        if port == _WHICH_PORTS:
            listed = sorted(ports())[:MOST_PORTS]
            end.send(tag + struct.pack(f">{len(listed)}H", *listed))
            return
        try:
            connection = connect(port)
        except OSError:
            end.send(tag)
            return
        with connection:
            socket.send_fds(end, [tag], [connection.fileno()])

    def answer_all() -> None:
        with end:
            try:
                while question := end.recv(6):
                    answer_one(question[:4], int.from_bytes(question[4:], "big"))
            except OSError:
                return  # the other end has gone

    _thread.start_new_thread(answer_all, ())


def join(one: socket.socket, other: socket.socket, when_done: "Callable[[], object]" = lambda: None) -> None:
    """Carry bytes both ways on other threads, and close both sockets when both have finished."""
    returned = _thread.allocate_lock()
    returned.acquire()

    def there() -> None:
        with one, other:
            _copy(one, other)
            returned.acquire()
        when_done()

    def back() -> None:
        _copy(other, one)
        returned.release()

    _thread.start_new_thread(there, ())
    _thread.start_new_thread(back, ())


def offer_own(fd: int) -> None:
    """Answer for the servers of a run that has a network of its own."""

    def connect(port: int) -> socket.socket:
        if port not in _runs_ports():
            raise ConnectionRefusedError
        try:
            return socket.create_connection(("127.0.0.1", port), 5)
        except OSError:
            return socket.create_connection(("::1", port), 5)

    answer(socket.socket(fileno=fd), _runs_ports, connect)


class Mirror:
    """Opens the ports of other processes' servers on the loopback of a run that has a network of its own."""

    def __init__(self, fd: int) -> None:
        self._line = Line(socket.socket(fileno=fd))
        self._listeners: dict[tuple[socket.AddressFamily, str, int], socket.socket] = {}
        self._update()  # so that the run's first instruction finds them

    def follow(self) -> None:
        """Pass connections on from now on, and keep up with servers that start and end."""
        _thread.start_new_thread(self._follow, ())

    def _follow(self) -> None:
        while True:
            next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
            while (left := next_look - time.monotonic()) > 0:
                waiting = select.poll()
                by_fd = {listener.fileno(): listener for listener in self._listeners.values()}
                for fd in by_fd:
                    waiting.register(fd, select.POLLIN)
                for fd, _ in waiting.poll(left * 1000):
                    self._pass_on(by_fd[fd])
            self._update()

    def _pass_on(self, listener: socket.socket) -> None:
        try:
            client = listener.accept()[0]
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            join(client, self._line.connect(listener.getsockname()[1]))
        except OSError:
            return  # the run sees a closed connection

    def _update(self) -> None:
        wanted = {(family, address, port) for port in self._line.ports() for family, address in _LOOPBACKS}
        for place in self._listeners.keys() - wanted:
            self._listeners.pop(place).close()
        if not (new := wanted - self._listeners.keys()):
            return
        taken = _runs_ports()
        for family, address, port in new:
            try:
                if port not in taken:
                    listener = socket.create_server((address, port), family=family, backlog=socket.SOMAXCONN)
                    self._listeners[family, address, port] = listener
            except OSError:
                continue  # the machine has no IPv6, or the proxy has this port


def _runs_ports() -> set[int]:
    """Return the ports on which the run listens. The supervisor's own, such as the proxy's, are nobody else's."""
    supervisors = _own_descriptors()
    listeners = [*_listeners_in("/proc/self/net/tcp"), *_listeners_in("/proc/self/net/tcp6")]
    supervisors |= _own_descriptors()
    private = {port for port, inode in listeners if f"socket:[{inode}]" in supervisors}
    return {port for port, _ in listeners} - private


def _listeners_in(path: str) -> list[tuple[int, str]]:
    if not os.path.exists(path):
        return []
    found = []
    with open(path) as table:
        next(table)
        for line in table:
            fields = line.split()
            if fields[3] != _LISTENING:  # listeners come first
                break
            found.append((int(fields[1].rpartition(":")[2], 16), fields[9]))
    return found


def _own_descriptors() -> set[str]:
    found = set()
    for name in os.listdir("/proc/self/fd"):
        try:
            found.add(os.readlink(f"/proc/self/fd/{name}"))
        except OSError:
            continue  # it has just been closed
    return found


def _as_socket(fd: int) -> socket.socket:
    os.set_inheritable(fd, False)
    try:
        return socket.socket(fileno=fd)
    except OSError:
        os.close(fd)
        raise


def _copy(source: socket.socket, sink: socket.socket) -> None:
    try:
        while data := source.recv(2**16):
            sink.sendall(data)
    except OSError:
        pass  # an end that broke is passed on as one that finished
    try:
        sink.shutdown(socket.SHUT_WR)
    except OSError:
        return
