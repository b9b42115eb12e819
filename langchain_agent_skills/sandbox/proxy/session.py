"""One connection from a run: where it may lead, and whether it is tunnelled or read."""

import asyncio
import hmac
import logging
import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import h11

from langchain_agent_skills._util import Host, parse_host
from langchain_agent_skills.sandbox.events import RequestRefused
from langchain_agent_skills.sandbox.proxy.addresses import is_loopback
from langchain_agent_skills.sandbox.proxy.certificates import Authority
from langchain_agent_skills.sandbox.proxy.channel import Channel, TlsChannel, requested_tls_name, speaks_first, splice
from langchain_agent_skills.sandbox.proxy.dialing import Dialer, Line
from langchain_agent_skills.sandbox.proxy.peer import Peer, header
from langchain_agent_skills.sandbox.proxy.refusal import NotListed, Refusal, Refusals
from langchain_agent_skills.sandbox.proxy.relay import Relay
from langchain_agent_skills.sandbox.proxy.services import Services
from langchain_agent_skills.sandbox.proxy.stand_ins import StandIns
from langchain_agent_skills.sandbox.proxy.upstream import DEFAULT_PORTS

_URL = re.compile(rb"(?P<scheme>https?)://(?:[^/?#@]*@)?(?P<host>[^/?#]+)/?(?P<rest>[^#]*).*", re.IGNORECASE)
_TLS_START = re.compile(rb"[\x14-\x18]")  # any kind of record, since a server may skip those before the greeting
_HTTP_START = re.compile(rb"(?!SSH-)[A-Za-z\r\n]")
_SECONDS_TO_READ_A_REFUSAL = 5
logger = logging.getLogger(__name__)


@dataclass
class ProxyRules:
    """What the connections of one run have in common."""

    dialer: Dialer
    stand_ins: StandIns
    authority: Authority
    refusals: Refusals
    explain: Callable[[RequestRefused], str]
    services: Services
    login: bytes | None = field(default=None, repr=False)
    """The `Proxy-Authorization` that is needed where other processes can connect too."""


class Session:
    """Serves one connection until either side ends it."""

    def __init__(self, channel: Channel, rules: ProxyRules) -> None:
        self._client = Peer(channel, h11.SERVER)
        self._rules = rules
        self._tunnel: tuple[str, Host] | None = None
        """The scheme and the host of every request, once the client has sent CONNECT."""
        self._line: Line | None = None
        self._relay: Relay | None = None

    async def serve(self) -> None:
        """Carry the client's requests. Whatever goes wrong ends this connection alone."""
        try:
            await self._serve_requests()
        except* Refusal as refusals:
            await self._refuse(refusals.exceptions[0])
        except* (OSError, h11.ProtocolError, zlib.error):
            pass  # one side broke off, and the other learns of it as it would with no proxy
        except* Exception as errors:
            # Only its type, because its text may quote a secret.
            logger.error("The proxy dropped a connection: %s", type(errors.exceptions[0]).__name__)
        finally:
            self._hang_up_on_server()

    async def _serve_requests(self) -> None:
        while isinstance(request := await self._next_request(), h11.Request):
            if self._tunnel is None:
                self._check_login(request)
            if request.method == b"CONNECT" and self._tunnel is None:
                if not await self._open_tunnel(_host_in(request.target, 443)):
                    return
                continue
            scheme, host, path = await self._destination(request)
            if not await self._rules.services.answer(self._client, request, scheme, host, path):
                relay = await self._relay_to(scheme, host)
                await relay.carry(request, path)
            if not self._client.start_next_request():
                await self._client.channel.send_end()
                return

    async def _next_request(self) -> object:
        try:
            return await self._client.receive()
        except h11.RemoteProtocolError:
            raise Refusal(400, "not_http") from None

    def _check_login(self, request: h11.Request) -> None:
        login = self._rules.login
        if login and not hmac.compare_digest(header(request, b"proxy-authorization"), login):
            raise Refusal(407, "no_login")

    async def _open_tunnel(self, host: Host) -> bool:
        """Answer CONNECT, and tell whether HTTP requests follow. If not, the tunnel has run its course."""
        await self._client.receive()
        is_served = bool(await self._rules.services.at(host))
        if not is_served:
            self._rules.dialer.check(host)
            if host.port != DEFAULT_PORTS["http"]:  # another proxy would refuse a tunnel to that port
                self._line = await self._rules.dialer.dial("https", host)
        await self._client.send(h11.Response(status_code=200, headers=[], reason="Connection established"))
        client = self._client.leave_http()

        has_secrets = bool(self._rules.stand_ins.for_host(host))
        if self._line and not has_secrets and not await _starts_plain_http(client, self._line.channel, host):
            await splice(client, self._line.channel)
            return False
        # All else is read as HTTP, so nothing passes to or from a host with a secret unseen.
        if not await _starts_tls(client, host):
            self._client, self._tunnel = Peer(client, h11.SERVER), ("http", host)
            return True
        tls = TlsChannel(client, self._rules.authority.context_for(host.name))
        self._client, self._tunnel = Peer(tls, h11.SERVER), ("https", host)
        if is_served:
            await tls.shake_hands()
            return True
        # Both handshakes at once. The client's must finish even if the server's fails, to carry the refusal.
        for outcome in await asyncio.gather(tls.shake_hands(), self._line_to("https", host), return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
        return True

    async def _destination(self, request: h11.Request) -> tuple[str, Host, bytes]:
        if url := _URL.fullmatch(request.target):
            scheme = url["scheme"].decode().lower()
            host, path = _host_in(url["host"], DEFAULT_PORTS[scheme]), b"/" + url["rest"]
        elif self._tunnel and request.target.startswith(b"/"):
            (scheme, host), path = self._tunnel, request.target
        else:
            raise Refusal(400, "not_a_url")
        if request.method == b"CONNECT":
            raise Refusal(400, "nested_tunnel")
        if self._tunnel:
            _check_is_same(host, self._tunnel[1])
            scheme = self._tunnel[0]
        if not await self._rules.services.at(host):
            self._rules.dialer.check(host)
        if named := header(request, b"host"):
            _check_is_same(_host_in(named, host.port), host)
        return scheme, host, path

    async def _relay_to(self, scheme: str, host: Host) -> Relay:
        if self._relay and not self._relay.reuse_for(scheme, host):
            self._hang_up_on_server()
        if self._relay is None:
            line = await self._line_to(scheme, host)
            self._relay = Relay(self._client, scheme, line, self._rules.stand_ins, self._rules.refusals)
        return self._relay

    async def _line_to(self, scheme: str, host: Host) -> Line:
        self._line = line = self._line or await self._rules.dialer.dial(scheme, host)
        if scheme == "https" and not line.has_tls:
            line.channel = await self._rules.dialer.start_tls(line.channel, host, host.entry)
            line.has_tls = True
        return line

    def _hang_up_on_server(self) -> None:
        if self._line:
            self._line.channel.close()
        self._line = self._relay = None

    async def _refuse(self, refusal: BaseException) -> None:
        assert isinstance(refusal, Refusal)
        if refusal.status != 407:  # git first asks without a login, and a stranger's attempt is not the run's
            self._rules.refusals.add(refusal)
        if isinstance(refusal, NotListed) and refusal.host and is_loopback(refusal.host.name):
            return  # to a script that waits for its own server to start, any answer would look like success
        text = self._rules.explain(refusal.event).encode("ascii", "replace")
        headers = [("Content-Type", "text/plain"), ("Content-Length", str(len(text) + 1)), ("Connection", "close")]
        if refusal.status == 407:
            headers.append(("Proxy-Authenticate", 'Basic realm="sandbox"'))
        with suppress(OSError, h11.ProtocolError):
            async with asyncio.timeout(_SECONDS_TO_READ_A_REFUSAL):
                # The text is the reason phrase too, because clients show no more than that of a refused CONNECT.
                await self._client.send(h11.Response(status_code=refusal.status, headers=headers, reason=text))
                await self._client.send(h11.Data(text + b"\n"), h11.EndOfMessage())
                await self._client.channel.send_end()
                while await self._client.channel.receive():  # closing on an upload would discard the answer
                    pass


async def _starts_plain_http(client: Channel, server: Channel, host: Host) -> bool:
    if await speaks_first(client, server) is server or await _starts_tls(client, host):
        return False
    return bool(_HTTP_START.match(await client.peek()))


async def _starts_tls(client: Channel, host: Host) -> bool:
    """Tell whether the client starts TLS. It may not name another site, which the same address might also serve."""
    if not _TLS_START.match(await client.peek()):
        return False
    name = await requested_tls_name(client)
    if name is not None:
        _check_is_same(_host_in(name.encode(), host.port), host)
    return True


def _host_in(text: bytes, default_port: int | None) -> Host:
    try:
        return parse_host(text.decode("ascii"), default_port)
    except ValueError:
        raise Refusal(400, "not_a_host") from None


def _check_is_same(named: Host, destination: Host) -> None:
    if named != destination:
        raise Refusal(403, "other_host", host=destination.entry, other=named.entry)
