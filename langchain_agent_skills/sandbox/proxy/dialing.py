"""Connections from the proxy to servers."""

import asyncio
import socket
import ssl
from dataclasses import dataclass

import h11

from langchain_agent_skills._util import Host, is_address, is_listed
from langchain_agent_skills.sandbox.proxy.addresses import is_loopback, may_connect
from langchain_agent_skills.sandbox.proxy.channel import Channel, PlainChannel, TlsChannel, until_readable
from langchain_agent_skills.sandbox.proxy.peer import Peer
from langchain_agent_skills.sandbox.proxy.refusal import NotListed, Refusal, Refusals
from langchain_agent_skills.sandbox.proxy.upstream import Upstream, upstream_for

_SECONDS_FOR_EACH_ADDRESS = 15


@dataclass
class Line:
    """An open connection that leads to `host`."""

    host: Host
    channel: Channel
    address: Host | None = None
    """The checked address at its other end, unless that is the host's own proxy or the run's own server."""
    forwarder: Upstream | None = None
    """The host's own proxy, if that takes whole URLs on this line instead of being a tunnel."""
    has_tls: bool = False
    """Whether TLS to `host` itself has been started."""


class Dialer:
    """Opens one run's connections, to the hosts of its policy alone."""

    def __init__(
        self, entries: tuple[str, ...], context: ssl.SSLContext | None, refusals: Refusals, *, is_open: bool = False
    ) -> None:
        self._entries = entries
        self._is_open = is_open
        """Whether the run has the whole network anyway."""
        self._context = context
        self._refusals = refusals
        self._asking = asyncio.Lock()
        self.run_loopback: Channel | None = None
        """Leads to the sandbox's helper, which is sent a port and answers with a connection to it inside the run."""

    def check(self, host: Host) -> None:
        """Raise `NotListed` unless `dial` could succeed. No name is looked up, since a lookup can carry data out."""
        if not self._may_reach(host) and not (self.run_loopback and is_loopback(host.name)):
            raise NotListed(host)

    async def dial(self, scheme: str, host: Host) -> Line:
        """Connect to `host`, without starting TLS. Raises `Refusal`."""
        self.check(host)
        if not self._may_reach(host):
            return await self._dial_inside_run(host)
        upstream = upstream_for(scheme, host)
        addresses = await _resolve(host)
        allowed = [address for address in addresses if self._is_open or may_connect(address, self._entries)]
        # Another proxy looks the name up for itself, and might choose any of the addresses.
        if allowed != addresses and (upstream or not allowed):
            raise Refusal(403, "private_address", host, host=host.entry)
        if upstream:
            return await self._dial_through(upstream, scheme, host)
        channel, address = await _connect(allowed, host.entry)
        return Line(host, channel, address)

    async def start_tls(self, channel: Channel, host: Host, called: str | None) -> Channel:
        """Start TLS, and verify the server as the host would. Raises `Refusal`, which names it as `called`."""
        assert self._context  # only a run that may reach no host has none
        try:
            return await TlsChannel(channel, self._context, host.name).shake_hands()
        except ssl.SSLCertVerificationError as error:
            raise Refusal(502, "untrusted", host=called, problem=error.verify_message) from None
        except OSError:
            raise Refusal(502, "no_handshake", host=called) from None

    def _may_reach(self, host: Host) -> bool:
        return self._is_open or is_listed(host, self._entries)

    async def _dial_through(self, upstream: Upstream, scheme: str, host: Host) -> Line:
        called = None  # its address stays with the application
        channel, _ = await _connect(await _resolve(upstream.host), called)
        try:
            if upstream.uses_tls:
                channel = await self.start_tls(channel, upstream.host, called)
            if scheme == "http":
                return Line(host, channel, forwarder=upstream)
            return Line(host, await _tunnel(channel, upstream, host))
        except BaseException:
            channel.close()
            raise

    async def _dial_inside_run(self, host: Host) -> Line:
        assert self.run_loopback and host.port
        async with self._asking:
            await self.run_loopback.send(host.port.to_bytes(2))
            sock = await _received_socket(self.run_loopback.sock)
        if sock is None:
            raise NotListed(host)
        self._refusals.withdraw(host)
        return Line(host, PlainChannel(sock))


async def _resolve(host: Host) -> list[Host]:
    if is_address(host.name):
        return [host]
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host.name, host.port, type=socket.SOCK_STREAM)
    except OSError:
        return []
    addresses = dict.fromkeys(Host(str(address[0]), int(address[1])) for *_, address in found)
    return sorted(addresses, key=lambda address: ":" in address.name)  # a broken IPv6 route is the commoner fault


async def _connect(addresses: list[Host], called: str | None) -> tuple[Channel, Host]:
    if not addresses:
        raise Refusal(502, "name_not_found", host=called)
    for address in addresses:
        try:
            return await _connect_to(address), address
        except OSError as error:
            problem = type(error).__name__
    raise Refusal(502, "no_connection", host=called, problem=problem)


async def _connect_to(address: Host) -> Channel:
    channel = PlainChannel(socket.socket(socket.AF_INET6 if ":" in address.name else socket.AF_INET))
    try:
        async with asyncio.timeout(_SECONDS_FOR_EACH_ADDRESS):
            await asyncio.get_running_loop().sock_connect(channel.sock, (address.name, address.port))
    except BaseException:
        channel.close()
        raise
    return channel


async def _tunnel(channel: Channel, upstream: Upstream, host: Host) -> Channel:
    peer = Peer(channel, h11.CLIENT)
    request = h11.Request(method="CONNECT", target=str(host), headers=[(b"Host", str(host).encode()), *upstream.login])
    try:
        await peer.send(request, h11.EndOfMessage())
        reply = await peer.receive()
    except (OSError, h11.ProtocolError):
        raise Refusal(502, "upstream_silent", host=host.entry) from None
    if not 200 <= reply.status_code < 300:
        raise Refusal(502, "upstream_refused", host=host.entry, answer=reply.status_code)
    return peer.leave_http()


async def _received_socket(carrier: socket.socket) -> socket.socket | None:
    await until_readable(carrier)
    _, descriptors, _, _ = socket.recv_fds(carrier, 1, 1)
    received = None
    for descriptor in descriptors[1:]:  # padding leaves room for a second
        socket.close(descriptor)
    for descriptor in descriptors[:1]:
        try:
            received = socket.socket(fileno=descriptor)
        except OSError:
            socket.close(descriptor)
    return received
