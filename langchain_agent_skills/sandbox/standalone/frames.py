"""Many connections over one pipe, as numbered frames. The host and a container each have one `Pipe`.

A sender stops when `WINDOW` frames of a connection are unconfirmed, so a slow reader holds up only its own connection.
"""

from __future__ import annotations

import itertools
import queue
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import IO

OPEN, DATA, END, TAKEN, STOP = range(5)
"""A new connection; its bytes; no more of them; a frame has been passed on; nobody reads any longer."""
STDIN, STDOUT, STDERR, ORDER, OUTCOME = range(5)
"""The kinds of frame inside the connection that carries a run."""
CHUNK, WINDOW, MOST_CONNECTIONS = 2**16, 8, 512
_HEAD = struct.Struct(">BQI")


def frame(kind: int, data: bytes = b"", number: int = 0) -> bytes:
    """Return the bytes of one frame."""
    return _HEAD.pack(kind, number, len(data)) + data


def read_frame(source: IO[bytes], largest: int = CHUNK) -> tuple[int, int, bytes] | None:
    """Return the next frame's kind, number and bytes. With None the stream has ended, or is not made of frames."""
    head = source.read(_HEAD.size)
    if len(head) < _HEAD.size:
        return None
    kind, number, size = _HEAD.unpack(head)
    if size > largest:
        return None
    data = source.read(size)
    return (kind, number, data) if len(data) == size else None


def spawn(target: Callable[..., object], *arguments: object) -> threading.Thread:
    """Start a thread that keeps no process alive."""
    thread = threading.Thread(target=target, args=arguments, name="skill-container", daemon=True)
    thread.start()
    return thread


class _Connection:
    def __init__(self) -> None:
        self.arrived: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        """No bytes end it."""
        self.room = threading.Semaphore(WINDOW)
        self.is_stopped = False
        self.sock: socket.socket | None = None

    def stop_sending(self) -> None:
        self.is_stopped = True
        self.room.release()
        if self.sock:
            with suppress(OSError):
                self.sock.shutdown(socket.SHUT_RD)


class Pipe:
    """One end. `connect` returns the socket for a purpose that the other end names, or raises `OSError`."""

    def __init__(
        self, source: IO[bytes], sink: IO[bytes], connect: Callable[[str], socket.socket], *, is_host: bool
    ) -> None:
        self._source, self._sink, self._connect = source, sink, connect
        self._numbers = itertools.count(int(is_host), 2)
        self._connections: dict[int, _Connection] = {}
        self._writing = threading.Lock()
        self.has_ended = False

    def open(self, purpose: str) -> socket.socket:
        """Return a connection to the other end. If that refuses it, it ends at once."""
        near, far = socket.socketpair()
        self.carry(purpose, far)
        return near

    def ask(self, question: str, seconds: float = 10) -> bytes:
        """Return the short answer of the other end, or raise `OSError`."""
        with self.open(question) as sock, sock.makefile("rb") as answer:
            sock.settimeout(seconds)
            return answer.read(CHUNK)

    def carry(self, purpose: str, sock: socket.socket) -> None:
        """Join `sock` to the other end, and close it when both have finished."""
        number = next(self._numbers)
        connection = self._connections[number] = _Connection()
        if self.has_ended:
            del self._connections[number]
            sock.close()
            return
        self._send(OPEN, number, purpose.encode())
        spawn(self._join, number, connection, lambda: sock)

    def serve(self) -> None:
        """Pass frames on until the pipe ends, or the other end breaks the rules. This never waits for a reader."""
        with suppress(OSError, ValueError):
            while (received := read_frame(self._source)) and self._take(*received):
                pass
        self.has_ended = True
        for connection in list(self._connections.values()):
            connection.arrived.put(b"")
            connection.stop_sending()

    def _take(self, kind: int, number: int, data: bytes) -> bool:
        connection = self._connections.get(number)
        if kind == OPEN:
            if connection:
                return False
            self._connections[number] = connection = _Connection()
            spawn(self._join, number, connection, lambda: self._accept(data.decode(errors="replace")))
        elif connection and kind in (DATA, END):
            connection.arrived.put(data)
            return connection.arrived.qsize() <= WINDOW + 1
        elif connection and kind == TAKEN:
            connection.room.release()
        elif connection and kind == STOP:
            connection.stop_sending()
        return True

    def _accept(self, purpose: str) -> socket.socket:
        if len(self._connections) > MOST_CONNECTIONS:
            raise ConnectionRefusedError
        return self._connect(purpose)

    def _join(self, number: int, connection: _Connection, get_socket: Callable[[], socket.socket]) -> None:
        try:
            with get_socket() as sock:
                connection.sock = sock
                sending = spawn(self._send_all, number, connection, sock)
                self._deliver_all(number, connection, sock)
                sending.join()
        except (OSError, ValueError):
            self._send(STOP, number)
            self._send(END, number)
        finally:
            del self._connections[number]

    def _send_all(self, number: int, connection: _Connection, sock: socket.socket) -> None:
        with suppress(OSError):
            while connection.room.acquire() and not connection.is_stopped and (data := sock.recv(CHUNK)):
                self._send(DATA, number, data)
        self._send(END, number)

    def _deliver_all(self, number: int, connection: _Connection, sock: socket.socket) -> None:
        try:
            while data := connection.arrived.get():
                sock.sendall(data)
                self._send(TAKEN, number)
            sock.shutdown(socket.SHUT_WR)
        except OSError:
            self._send(STOP, number)

    def _send(self, kind: int, number: int, data: bytes = b"") -> None:
        with self._writing, suppress(OSError, ValueError):  # `serve` notices that the pipe has ended
            self._sink.write(frame(kind, data, number))
            self._sink.flush()


def answered(answer: bytes) -> socket.socket:
    """Return a connection that gives a short answer, and ends."""
    near, far = socket.socketpair()
    with far:
        far.sendall(answer)
    return near
