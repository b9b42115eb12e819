"""One run's proxy: its sockets, its files and its variables."""

import asyncio
import base64
import json
import os
import secrets
import shutil
import socket
import sys
import threading
from collections.abc import Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from langchain_agent_skills._util import parse_entry
from langchain_agent_skills.sandbox.api import Policy, Route
from langchain_agent_skills.sandbox.events import Event, HostRefused
from langchain_agent_skills.sandbox.proxy.addresses import is_loopback
from langchain_agent_skills.sandbox.proxy.certificates import Authority, host_trust, shared_authority
from langchain_agent_skills.sandbox.proxy.channel import Channel, PlainChannel, until_readable
from langchain_agent_skills.sandbox.proxy.dialing import Dialer
from langchain_agent_skills.sandbox.proxy.places import Places
from langchain_agent_skills.sandbox.proxy.refusal import Refusal, Refusals
from langchain_agent_skills.sandbox.proxy.services import Services
from langchain_agent_skills.sandbox.proxy.session import ProxyRules, Session
from langchain_agent_skills.sandbox.proxy.stand_ins import StandIns

MAX_CONNECTIONS = 256
_SECONDS_TO_WAIT_FOR_A_PLACE = 10
_LOOKUPS_AT_ONCE = 256
_CERTIFICATES_MADE_AHEAD = 2
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
_BUNDLE_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "DENO_CERT",
    "PIP_CERT",
    "AWS_CA_BUNDLE",
    "HTTPLIB2_CA_CERTS",
)
_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
_HELPER_GREETING = b"\0"


class Proxy:
    """The proxy of one run. Made by `open_proxy`.

    Attributes:
        socket_path: The Unix socket that serves the run. Nothing else may be able to reach it.
        readable: What the run must be able to read, at these same paths.
    """

    def __init__(self, policy: Policy, folder: Path) -> None:
        refusals = Refusals()
        trust = host_trust() if policy.hosts or policy.network else None
        self._rules = ProxyRules(
            Dialer(policy.hosts, trust.context if trust else None, refusals, is_open=policy.network),
            StandIns({} if policy.network else policy.secrets),
            Authority() if policy.hosts else shared_authority(),
            refusals,
            policy.explain,
            Services(policy.services),
        )
        self._granted_names = {parse_entry(entry).name for entry in policy.hosts}
        self._user_and_password = ""
        self._expects_helper = False
        self._owner = policy.owner
        self._loop, self._places = _shared()
        self._tasks: dict[asyncio.Task[None], socket.socket | Channel] = {}
        self._services = policy.services
        self._files = folder / "files"
        self._files.mkdir()
        self._bundle, self._preload = self._files / "authorities.pem", self._files / "proxy.cjs"
        self._bundle.write_bytes(self._rules.authority.pem + (trust.pem if trust else b""))
        shutil.copyfile(Path(__file__).with_name("preload.cjs"), self._preload)
        self.socket_path = folder / "proxy.sock"
        self.readable = (self._files,)
        # Made while the run starts, so that its first request need not wait for one.
        likely = [parse_entry(entry) for entry in policy.hosts[:_CERTIFICATES_MADE_AHEAD] if "*" not in entry]
        for host in filter(self._rules.stand_ins.for_host, likely):
            self._loop.call_soon_threadsafe(self._rules.authority.context_for, host.name)

    @property
    def events(self) -> tuple[Event, ...]:
        """The first hosts that the run may not reach, why other requests were not carried, and changed replies."""
        refusals = self._rules.refusals
        return (*map(HostRefused, refusals.hosts), *refusals.requests, *refusals.replies)

    def listen_on_loopback(self) -> int:
        """Also listen on a port of the host, for a run that shares the host's loopback, and return the port.

        Any process can connect to it, so from now on requests need the password that `environment` gives.
        """
        self._user_and_password = f"run:{secrets.token_hex(16)}"
        self._rules.login = b"Basic " + base64.b64encode(self._user_and_password.encode())
        port: int = self._listen(socket.AF_INET, ("127.0.0.1", 0))[1]
        return port

    def environment(self, port: int, *, asks_run: bool = False) -> dict[str, str]:
        """Return the variables that send a run's clients to the proxy, and the stand-ins for its secrets.

        Args:
            port: The port of 127.0.0.1 at which the run finds the proxy.
            asks_run: Whether a helper will connect to `socket_path` before the run starts, and send a zero byte.
                Sent a port as two bytes, it answers with one byte and, if the run listens there, a connected socket.
        """
        self._expects_helper = asks_run
        # NO_PROXY cannot name ports, so a loopback name that is granted with one comes here with all of them.
        direct = [name for name in _LOOPBACK_NAMES if name not in self._granted_names]
        if asks_run and any(map(is_loopback, self._granted_names)):
            direct = []
        return {
            **dict.fromkeys(_PROXY_VARIABLES, self._url(port)),
            **dict.fromkeys(("NO_PROXY", "no_proxy"), ",".join(direct)),
            **dict.fromkeys(_BUNDLE_VARIABLES, str(self._bundle)),
            "NODE_USE_ENV_PROXY": "1",
            "NODE_OPTIONS": f"--require {json.dumps(str(self._preload), ensure_ascii=False)}",
            **self._rules.stand_ins.variables,
        }

    def service_variables(self, port: int) -> dict[str, str]:
        """Return the variables that send the clients of the run's services to the proxy, at this port of 127.0.0.1."""
        route = Route(self._url(port), self._bundle, self._files)
        variables: dict[str, str] = {}
        for service in self._services:
            variables |= service.variables(route)
        return variables

    def _url(self, port: int) -> str:
        return "http://" + f"{self._user_and_password}@127.0.0.1:{port}".removeprefix("@")

    def _listen(self, family: socket.AddressFamily, address: Any) -> Any:
        listener = socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
        listener.setblocking(False)
        self._loop.call_soon_threadsafe(lambda: self._start(self._accept(listener), listener))
        return listener.getsockname()

    def _start(self, work: Coroutine[Any, Any, None], resource: socket.socket | Channel) -> asyncio.Task[None]:
        task = self._loop.create_task(work)
        self._tasks[task] = resource
        task.add_done_callback(lambda _: self._tasks.pop(task).close())  # even if it is cancelled before it starts
        return task

    async def _accept(self, listener: socket.socket) -> None:
        """Serve connections as their owner gets places. Until then they wait in the kernel, where they use no file."""
        while not await self._accept_without_place(listener):
            pass
        deadline = None  # once it has passed, all that wait are refused together
        while True:
            await until_readable(listener)
            deadline = deadline or self._loop.time() + _SECONDS_TO_WAIT_FOR_A_PLACE
            if len(self._tasks) > MAX_CONNECTIONS:
                self._turn_away(listener, Refusal(503, "too_many_connections", limit=MAX_CONNECTIONS))
            elif await self._places.take(self._owner, deadline):
                deadline = None
                self._serve_in_place(listener)
            else:
                self._turn_away(listener, Refusal(503, "no_place"))

    async def _accept_without_place(self, listener: socket.socket) -> bool:
        """Serve the first connection, which on Linux is the helper's and lasts as long as the run."""
        await until_readable(listener)
        if client := _next_client(listener):
            self._start(self._serve(client), client)
        return client is not None

    def _serve_in_place(self, listener: socket.socket) -> None:
        if client := _next_client(listener):
            self._start(self._serve(client), client).add_done_callback(lambda _: self._places.give_back(self._owner))
        else:
            self._places.give_back(self._owner)

    def _turn_away(self, listener: socket.socket, refusal: Refusal) -> None:
        if client := _next_client(listener):
            self._rules.refusals.add(refusal)
            client.close()

    async def _serve(self, client: Channel) -> None:
        with suppress(OSError):
            is_greeting = await client.peek() == _HELPER_GREETING
            if is_greeting and self._expects_helper and client.sock.family == socket.AF_UNIX:
                self._expects_helper = False
                self._rules.dialer.run_loopback = client
                await asyncio.Future()  # it stays open until the run ends
            await Session(client, self._rules).serve()

    async def _close(self) -> None:
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)
        self._rules.services.close()


@contextmanager
def open_proxy(policy: Policy, folder: Path, *, has_socket: bool = True) -> Iterator[Proxy]:
    """Serve one run until the block ends, which closes all its connections. This blocks.

    Args:
        policy: The run's hosts and secrets.
        folder: A folder for the socket and the files, which no other run or user can enter.
        has_socket: If False, the run can come only through `listen_on_loopback`, and may write in `folder`.
    """
    proxy = Proxy(policy, folder)
    if has_socket and sys.platform != "win32" and not policy.network:  # Python has no Unix sockets on Windows
        proxy._listen(socket.AF_UNIX, str(proxy.socket_path))
    try:
        yield proxy
    finally:
        asyncio.run_coroutine_threadsafe(proxy._close(), proxy._loop).result()
        if has_socket:
            proxy.socket_path.unlink(missing_ok=True)


def _next_client(listener: socket.socket) -> Channel | None:
    try:
        return PlainChannel(listener.accept()[0])
    except OSError:  # the client has gone, or the host is out of descriptors for now
        return None


def _shared() -> tuple[asyncio.AbstractEventLoop, Places]:
    """Return the loop and the places of all runs. It is not the bridge's loop, which a user's code could hold up."""
    with _starting:
        if os.getpid() not in _loops:
            loop = asyncio.SelectorEventLoop()
            _loops[os.getpid()] = loop, Places()
            loop.set_default_executor(ThreadPoolExecutor(_LOOKUPS_AT_ONCE, thread_name_prefix="skills-dns"))
            threading.Thread(target=loop.run_forever, name="skills-proxy", daemon=True).start()
        return _loops[os.getpid()]


_starting = threading.Lock()
_loops: dict[int, tuple[asyncio.AbstractEventLoop, Places]] = {}  # by process, because a fork copies no thread
