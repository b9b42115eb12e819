"""One request on its way to a server, and the reply on its way back."""

import asyncio
import zlib
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

import h11

from langchain_agent_skills._util import Host
from langchain_agent_skills.sandbox.proxy.addresses import is_spelt_out
from langchain_agent_skills.sandbox.proxy.channel import CHUNK, splice
from langchain_agent_skills.sandbox.proxy.dialing import Line
from langchain_agent_skills.sandbox.proxy.peer import Headers, Peer, header, without
from langchain_agent_skills.sandbox.proxy.refusal import Refusal, Refusals
from langchain_agent_skills.sandbox.proxy.scrubbing import Scrubber
from langchain_agent_skills.sandbox.proxy.stand_ins import StandIn, StandIns
from langchain_agent_skills.sandbox.proxy.swapping import Swap
from langchain_agent_skills.sandbox.proxy.upstream import DEFAULT_PORTS

SMALL_BODY = 1024 * 1024
_FOR_ONE_HOP = (b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization", b"te", b"upgrade")
_FRAMING = (b"content-length", b"transfer-encoding")
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


class Relay:
    """Carries requests from a run to one server, over one connection."""

    def __init__(self, client: Peer, scheme: str, line: Line, stand_ins: StandIns, refusals: Refusals) -> None:
        self._client = client
        self._server = Peer(line.channel, h11.CLIENT)
        self._scheme = scheme
        self._line = line
        self._secrets = stand_ins.for_host(line.host)
        self._spellings = stand_ins.spellings
        self._report_change = partial(refusals.add_changed_reply, line.host)
        self._is_reused = False

    def reuse_for(self, scheme: str, host: Host) -> bool:
        """Get ready for another request, and tell whether this connection can carry it."""
        self._is_reused = True
        is_same_server = (scheme, host) == (self._scheme, self._line.host)
        return is_same_server and self._server.start_next_request() and self._line.channel.is_quiet()

    async def carry(self, request: h11.Request, path: bytes) -> None:
        """Pass on a request whose head has been read, and its reply. Raises `Refusal`."""
        if self._secrets and b"websocket" in header(request, b"upgrade").lower():
            raise Refusal(501, "websocket", host=self._line.host.entry)
        if self._client.http.they_are_waiting_for_100_continue:
            await self._client.send(h11.InformationalResponse(status_code=100, headers=[]))
        head, body = await self._outgoing(request, path)
        # Both at once, because a server may answer before it has read everything.
        async with asyncio.TaskGroup() as group:
            upload = group.create_task(self._upload(head, body))
            await self._download(request)
            upload.cancel()
        if self._client.http.our_state is h11.SWITCHED_PROTOCOL:
            await splice(self._client.leave_http(), self._server.leave_http())

    async def _outgoing(self, request: h11.Request, path: bytes) -> tuple[h11.Request, AsyncIterator[bytes]]:
        headers = without(request.headers.raw_items(), b"host", b"expect", *_FOR_ONE_HOP)
        if header(request, b"transfer-encoding"):  # a server that went by a length as well would see two requests
            headers = without(headers, b"content-length")
        body = self._client.body()
        if self._secrets:
            path, headers, body = await self._with_secrets(request, path, headers, body)
        elif header(request, b"upgrade").lower() == b"websocket":
            headers += [(b"Connection", b"Upgrade"), (b"Upgrade", b"websocket")]

        host = self._line.host
        if host.port == DEFAULT_PORTS[self._scheme]:
            host = Host(host.name)
        headers.insert(0, (b"Host", str(host).encode()))
        if self._line.forwarder:
            path = f"http://{host}".encode() + path
            headers += self._line.forwarder.login
        try:
            return h11.Request(method=request.method, target=path, headers=headers), body
        except h11.LocalProtocolError:
            raise Refusal(400, "secret_has_line_break") from None

    async def _with_secrets(
        self, request: h11.Request, path: bytes, headers: Headers, body: AsyncIterator[bytes]
    ) -> tuple[bytes, Headers, AsyncIterator[bytes]]:
        swap = Swap(self._secrets)
        path = swap.in_target(path)
        headers = [(name, swap.in_header(name, value)) for name, value in without(headers, b"accept-encoding")]
        headers.append((b"Accept-Encoding", b"identity"))
        if _may_be_json_or_a_form(request):
            start = await _first_bytes(body)
            if len(start) <= SMALL_BODY:
                start = swap.in_body(start, header(request, b"content-type"))
                headers = _with_length(headers, len(start))
            body = _preceded_by(start, body)
        for secret in swap.used:
            self._check_is_private(secret)
        return path, headers, body

    def _check_is_private(self, secret: StandIn) -> None:
        host, address = self._line.host, self._line.address
        if self._scheme == "https" or (address and is_spelt_out(address, secret.hosts)):
            return
        raise Refusal(403, "secret_in_plain_http", secret=secret.name, host=host.entry)

    async def _upload(self, head: h11.Request, body: AsyncIterator[bytes]) -> None:
        await self._offer(head)
        async for data in body:
            await self._offer(h11.Data(data))
        await self._offer(h11.EndOfMessage())

    async def _offer(self, event: h11.Event) -> None:
        with suppress(OSError):  # a server that has hung up may have said why, and `_download` passes that on
            await self._server.send(event)

    async def _download(self, request: h11.Request) -> None:
        reply = await self._reply_head()
        if reply.status_code == 101:
            await self._client.send(reply)
            return
        headers = without(reply.headers.raw_items(), *_FOR_ONE_HOP)
        if header(reply, b"transfer-encoding"):
            headers = without(headers, *_FRAMING)  # h11 chooses the framing that the client understands
        reason, body = reply.reason, self._server.body()
        if self._secrets:
            reason = self._scrub(reason)
            headers = self._scrubbed_headers(headers)
            if request.method != b"HEAD" and reply.status_code not in (204, 304):
                headers, body = await self._scrubbed_body(reply, headers, body)
        await self._client.send(h11.Response(status_code=reply.status_code, headers=headers, reason=reason))
        async for data in body:
            await self._client.send(h11.Data(data))
        await self._client.send(h11.EndOfMessage())

    async def _reply_head(self) -> h11.Response | h11.InformationalResponse:
        try:
            while True:
                reply: h11.Response | h11.InformationalResponse = await self._server.receive()
                if isinstance(reply, h11.Response) or reply.status_code == 101:
                    return reply
        except (OSError, h11.ProtocolError):
            if self._is_reused:  # it closed an idle connection just then, and clients try again when they see that
                raise
            raise Refusal(502, "no_valid_reply", host=self._line.host.entry) from None

    def _scrubbed_headers(self, headers: Headers) -> Headers:
        scrubbed = []
        for name, value in headers:
            if name.lower() == b"content-length":  # it is true of the body, even if it reads like a PIN
                scrubbed.append((name, value))
            elif self._scrub(name) == name:
                scrubbed.append((name, self._scrub(value)))
        return scrubbed

    async def _scrubbed_body(
        self, reply: h11.Response | h11.InformationalResponse, headers: Headers, body: AsyncIterator[bytes]
    ) -> tuple[Headers, AsyncIterator[bytes]]:
        encoding = header(reply, b"content-encoding").lower()
        if encoding in (b"gzip", b"x-gzip", b"deflate"):
            headers, body = without(headers, b"content-encoding", *_FRAMING), _decompressed(body)
        elif encoding not in (b"", b"identity", b"none", b"utf-8"):
            raise Refusal(502, "unknown_encoding", host=self._line.host.entry)
        lengths = [int(value) for name, value in headers if name.lower() == b"content-length"]
        if lengths and lengths[0] <= CHUNK:
            whole = self._scrub(await _first_bytes(body))
            return _with_length(headers, len(whole)), _preceded_by(whole, body)
        return headers, _passed_through(Scrubber(self._spellings, self._report_change, keep_length=bool(lengths)), body)

    def _scrub(self, data: bytes) -> bytes:
        return Scrubber(self._spellings, self._report_change).finish(data)


def _may_be_json_or_a_form(request: h11.Request) -> bool:
    content_type = header(request, b"content-type").lower()
    has_length = bool(header(request, b"content-length"))
    if any(kind in content_type for kind in (b"json", b"urlencoded", b"form-data")):
        return has_length or bool(header(request, b"transfer-encoding"))
    return has_length and content_type.partition(b";")[0] in (b"", b"text/plain")  # as `fetch` labels any string


def _with_length(headers: Headers, length: int) -> Headers:
    return [*without(headers, *_FRAMING), (b"Content-Length", b"%d" % length)]


async def _first_bytes(body: AsyncIterator[bytes]) -> bytes:
    """Read all of a small body, or just enough of another to know that it is not small."""
    start = bytearray()
    async for data in body:
        start += data
        if len(start) > SMALL_BODY:
            break
    return bytes(start)


async def _preceded_by(start: bytes, rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    yield start
    async for data in rest:
        yield data


async def _passed_through(scrubber: Scrubber, body: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    async for data in body:
        if safe := scrubber.feed(data):  # an empty chunk would end the reply
            yield safe
    if rest := scrubber.finish():
        yield rest


async def _decompressed(body: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Yield a chunk at a time, however well the body was compressed."""
    inflater = None
    async for data in body:
        while True:
            if inflater is None or (inflater.eof and data):  # gzip streams can follow one another
                inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
            piece = inflater.decompress(data, CHUNK)
            data = inflater.unused_data or inflater.unconsumed_tail
            if not piece and not data:
                break
            yield piece
            await asyncio.sleep(0)
    if inflater and not inflater.eof:
        raise ConnectionResetError
