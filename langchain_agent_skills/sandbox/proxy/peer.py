"""HTTP/1.1 messages on a channel."""

from collections.abc import AsyncIterator, Iterable
from typing import Any

import h11

from langchain_agent_skills.sandbox.proxy.channel import Channel

Headers = list[tuple[bytes, bytes]]
Head = h11.Request | h11.Response | h11.InformationalResponse
_LONGEST_HEAD = 256 * 1024


class Peer:
    """The other end of a connection, to which the proxy speaks in `role`: as `h11.CLIENT` or `h11.SERVER`."""

    def __init__(self, channel: Channel, role: Any) -> None:
        self.channel = channel
        self.http = h11.Connection(role, max_incomplete_event_size=_LONGEST_HEAD)

    async def receive(self) -> Any:
        """Return the next h11 event."""
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.channel.receive())
        return event

    async def body(self) -> AsyncIterator[bytes]:
        """Yield the pieces of the current message's body."""
        while isinstance(event := await self.receive(), h11.Data):
            yield bytes(event.data)

    async def send(self, *events: h11.Event) -> None:
        """Send h11 events in one write."""
        await self.channel.send(b"".join(self.http.send(event) or b"" for event in events))

    def start_next_request(self) -> bool:
        """Get ready for another request, and tell whether the connection can carry one."""
        if self.http.our_state is not h11.DONE or self.http.their_state is not h11.DONE:
            return False
        self.http.start_next_cycle()
        return True

    def leave_http(self) -> Channel:
        """Return the channel, with what was read past the last message put back."""
        self.channel.unread(self.http.trailing_data[0])
        return self.channel


def header(head: Head, name: bytes) -> bytes:
    """Return the values of the header with this lower-case name, joined. It is empty if there is none."""
    return b",".join(value for key, value in head.headers if key == name)


def without(headers: Iterable[tuple[bytes, bytes]], *names: bytes) -> Headers:
    """Return the headers except those with these lower-case names."""
    return [(name, value) for name, value in headers if name.lower() not in names]
