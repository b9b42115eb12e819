"""Byte streams that can be peeked at and wrapped in TLS at any point, which asyncio's streams cannot."""

import asyncio
import os
import socket
import ssl
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import cache

CHUNK = 256 * 1024
_LONGEST_HELLO = 64 * 1024
_requested_names: dict[object, str | None] = {}


class Channel(ABC):
    """One end of a connection. It holds at most a chunk, so a slow reader slows the writer down."""

    def __init__(self, sock: socket.socket) -> None:
        self.sock = sock
        self._unread = b""
        self._pid = os.getpid()

    async def receive(self) -> bytes:
        """Return the next bytes, or none at the end."""
        data, self._unread = self._unread, b""
        return data or await self._read()

    def unread(self, data: bytes) -> None:
        """Put bytes back for the next `receive`."""
        self._unread = data + self._unread

    async def peek(self) -> bytes:
        """Return the next bytes without taking them."""
        self._unread = await self.receive()
        return self._unread

    def is_quiet(self) -> bool:
        """Tell whether the other end has neither sent more nor closed."""
        try:
            self.sock.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def close(self) -> None:
        """End the connection, though a forked child may hold a copy of it. Such a child ends only its copy."""
        if os.getpid() == self._pid:
            with suppress(OSError):
                self.sock.shutdown(socket.SHUT_RDWR)
        self.sock.close()

    @abstractmethod
    async def send(self, data: bytes) -> None:
        """Send all of `data`."""

    @abstractmethod
    async def send_end(self) -> None:
        """Tell the other end that nothing more will come."""

    @abstractmethod
    async def _read(self) -> bytes: ...


class PlainChannel(Channel):
    """A connected socket."""

    def __init__(self, sock: socket.socket) -> None:
        super().__init__(sock)
        sock.setblocking(False)
        with suppress(OSError):  # a Unix socket has no such option
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    async def send(self, data: bytes) -> None:
        await asyncio.get_running_loop().sock_sendall(self.sock, data)

    async def send_end(self) -> None:
        self.sock.shutdown(socket.SHUT_WR)

    async def _read(self) -> bytes:
        await asyncio.sleep(0)  # a socket that always has data would otherwise keep the loop from other runs
        return await asyncio.get_running_loop().sock_recv(self.sock, CHUNK)


class TlsChannel(Channel):
    """TLS over another channel: as a client of the server `name`, or with no name as the server."""

    def __init__(self, inner: Channel, context: ssl.SSLContext, name: str | None = None) -> None:
        super().__init__(inner.sock)
        self._inner = inner
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=name is None, server_hostname=name)

    async def shake_hands(self) -> "TlsChannel":
        """Finish the handshake, and return this channel."""
        while True:
            try:
                self._tls.do_handshake()
            except ssl.SSLWantReadError:
                await self._flush()
                if not await self._fill():
                    raise ConnectionResetError from None
            else:
                await self._flush()
                return self

    async def send(self, data: bytes) -> None:
        self._tls.write(data)
        await self._flush()

    async def send_end(self) -> None:
        with suppress(ssl.SSLError):
            self._tls.unwrap()
        await self._flush()
        await self._inner.send_end()

    async def _read(self) -> bytes:
        records: list[bytes] = []
        while True:
            try:
                while record := self._tls.read(CHUNK):
                    records.append(record)
            except ssl.SSLWantReadError:
                if not records and await self._fill():
                    continue
            except ssl.SSLZeroReturnError:
                pass
            return b"".join(records)

    async def _fill(self) -> bool:
        return self._incoming.write(await self._inner.receive()) > 0

    async def _flush(self) -> None:
        await self._inner.send(self._outgoing.read())


async def requested_tls_name(client: Channel) -> str | None:
    """Return the server name in a client's TLS greeting, and leave the greeting unread.

    Raises:
        OSError: It is no such greeting.
    """
    incoming = ssl.MemoryBIO()
    parser = _name_reader().wrap_bio(incoming, ssl.MemoryBIO(), server_side=True)
    greeting = b""
    while parser not in _requested_names:
        data = await client.receive()
        greeting += data
        if not data or len(greeting) > _LONGEST_HELLO:
            raise ConnectionResetError
        incoming.write(data)
        try:
            parser.do_handshake()
        except ssl.SSLError as error:  # having no certificate, it fails just after it has read the name
            if parser not in _requested_names and not isinstance(error, ssl.SSLWantReadError):
                raise
    client.unread(greeting)
    return _requested_names.pop(parser)


@cache
def _name_reader() -> ssl.SSLContext:
    """Return a context that only notes the name in a greeting. Making one for each connection would be slow."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.sni_callback = lambda parser, name, _context: _requested_names.update({parser: name})
    return context


async def until_readable(sock: socket.socket) -> None:
    """Wait until a socket has something to read or to accept, and leave that to the caller."""
    loop = asyncio.get_running_loop()
    is_readable = asyncio.Event()
    loop.add_reader(sock, is_readable.set)
    try:
        await is_readable.wait()
    finally:
        loop.remove_reader(sock)


async def speaks_first(one: Channel, other: Channel) -> Channel:
    """Wait until either has something to read, or has ended, and return it."""
    async with asyncio.TaskGroup() as group:
        peeks = {group.create_task(channel.peek()): channel for channel in (one, other)}
        done, waiting = await asyncio.wait(peeks, return_when=asyncio.FIRST_COMPLETED)
        for peek in waiting:
            peek.cancel()
    return next(channel for peek, channel in peeks.items() if peek in done)


async def splice(one: Channel, other: Channel) -> None:
    """Copy bytes both ways until both sides have ended."""
    async with asyncio.TaskGroup() as group:
        group.create_task(_copy(one, other))
        group.create_task(_copy(other, one))


async def _copy(source: Channel, target: Channel) -> None:
    while data := await source.receive():
        try:
            await target.send(data)
        except ConnectionError:
            return  # what the target said before it hung up, such as "too large", is still on its way back
    with suppress(OSError):
        await target.send_end()
