"""Requests that the proxy answers itself, from the services of a run's policy."""

import asyncio
import io
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import h11

from langchain_agent_skills._util import Host
from langchain_agent_skills.sandbox.api import Answer, Receiver, Service
from langchain_agent_skills.sandbox.proxy.channel import CHUNK
from langchain_agent_skills.sandbox.proxy.peer import Peer, header
from langchain_agent_skills.sandbox.proxy.upstream import DEFAULT_PORTS

T = TypeVar("T")
_CALLS_AT_ONCE = 32


class Services:
    """The services of one run. They block on threads of their own, so a slow one holds up no other run."""

    def __init__(self, services: tuple[Service, ...]) -> None:
        self._services = services
        self._threads = ThreadPoolExecutor(_CALLS_AT_ONCE, thread_name_prefix="skills-service")  # none starts yet

    async def at(self, host: Host) -> list[Service]:
        """Return the services that stand at `host`."""
        return [service for service in self._services if await self._call(service.stands_at, host)]

    async def answer(self, client: Peer, request: h11.Request, scheme: str, host: Host, path: bytes) -> bool:
        """Answer a request whose head has been read, and tell whether a service did."""
        if request.method == b"POST":
            return await self._receive(client, host)
        if request.method not in (b"GET", b"HEAD"):
            return False
        named = Host(host.name) if host.port == DEFAULT_PORTS[scheme] else host
        url = f"{scheme}://{named}{path.decode('latin-1')}"
        for service in await self.at(host):
            if answer := await self._call(service.answer, url, header(request, b"accept").decode("latin-1")):
                await _send(client, answer, has_body=request.method == b"GET")
                return True
        return False

    async def _receive(self, client: Peer, host: Host) -> bool:
        receiver = next((service for service in await self.at(host) if isinstance(service, Receiver)), None)
        if receiver is None:
            return False
        body = bytearray()
        async for piece in client.body():  # to its end, or the client would not get to read the answer
            if len(body) <= receiver.largest_body:
                body += piece
        answer = await self._call(receiver.receive, bytes(body) if len(body) <= receiver.largest_body else None)
        await _send(client, answer, has_body=True)
        return True

    def close(self) -> None:
        """Drop the calls that have not started."""
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _call(self, method: Callable[..., T], *arguments: object) -> T:
        call = self._threads.submit(method, *arguments)
        try:
            return await asyncio.wrap_future(call)
        except asyncio.CancelledError:
            call.add_done_callback(lambda _: call.cancelled() or call.exception() or _discard(call.result()))
            raise


def _discard(result: object) -> bool:
    if isinstance(result, Answer) and not isinstance(result.body, bytes):
        result.body.close()
    return True


async def _send(client: Peer, answer: Answer, *, has_body: bool) -> None:
    with io.BytesIO(answer.body) if isinstance(answer.body, bytes) else answer.body as body:
        if client.http.their_state is h11.SEND_BODY:
            async for _ in client.body():
                pass
        start = body.tell()
        length = body.seek(0, os.SEEK_END) - start
        body.seek(start)
        # A service decides anew for each run, so no client may keep its answers.
        headers = [
            ("Content-Type", answer.content_type),
            ("Content-Length", str(length)),
            ("Cache-Control", "no-store"),
        ]
        await client.send(h11.Response(status_code=answer.status, headers=headers))
        while has_body and (data := body.read(CHUNK)):
            await client.send(h11.Data(data))
            await asyncio.sleep(0)  # a quick reader would otherwise keep the loop from other runs
        await client.send(h11.EndOfMessage())
