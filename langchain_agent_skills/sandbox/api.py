"""The sandbox's interface. A backend opens a sandbox, which starts processes, each with rights of its own.

```python
sandbox = await backend.open(Folders(work))
process = await sandbox.start(Command(["ls"], work), Policy(write=(work,)))
result = await process.wait()
await sandbox.close()
```
"""

import os
import socket
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Literal, Protocol, runtime_checkable

from langchain_agent_skills._util import Host
from langchain_agent_skills.sandbox.events import Event, RequestRefused
from langchain_agent_skills.sandbox.interpreters import Interpreters

MEGABYTE = 2**20
Stream = Literal["stdout", "stderr"]


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What a backend can do. The defaults promise nothing."""

    host_lists: bool = False
    """Whether it can hold a process to a list of hosts."""
    services: bool = False
    """Whether its processes can reach `Policy.services`. If not, they run without them."""
    interactive: bool = False
    """Whether a running process can be written to, and its output read as it arrives."""
    background: bool = False
    """Whether a process can go on beside later ones, and its servers be reached. See `Command.is_background`."""
    has_module: Callable[[str], bool] = lambda name: False
    """Tells whether its processes can import a top-level Python module with nothing installed for them."""
    hides_module: Callable[[str], bool] = lambda name: False
    """Tells whether the host has a top-level Python module that `host_packages=True` would let them import."""


@dataclass(frozen=True)
class Folders:
    """The folders that a sandbox's processes have in common, as absolute paths of the host."""

    work: Path
    """The folder above it holds other sandboxes' folders, and is hidden."""
    home: Path | None = None
    """With None, each process gets an empty one that is removed afterwards. The same goes for `tmp`."""
    tmp: Path | None = None


@dataclass(frozen=True)
class Limits:
    """How much a process may use, with all that it starts."""

    memory_mb: int = 4096
    file_bytes: int = 1024 * MEGABYTE
    processes: int = 256
    disk_bytes: int | None = None
    """The most that its writable folders may hold together."""
    used_disk_bytes: int | None = None
    """About how much they hold at its start, if that is known. It only spares counting them."""


@dataclass(frozen=True)
class Secret:
    """A value that the process never sees. It holds a stand-in, which the proxy replaces on the way to `hosts`."""

    value: str = field(repr=False)
    hosts: tuple[str, ...]


class Servers(Protocol):
    """What some processes listen to on their own `localhost`. Both methods block."""

    def ports(self) -> set[int]:
        """Return the TCP ports that listen now."""

    def connect(self, port: int) -> socket.socket:
        """Return a stream of bytes to and from a port, or raise `OSError`. It is never to be handed to a process."""


@dataclass(frozen=True)
class Route:
    """How a process reaches its services."""

    proxy: str = field(repr=False)
    """The URL of its proxy."""
    authorities: Path
    """The file of certificates that its clients must trust."""
    folder: Path
    """For files of configuration. The process can read it, and it is removed afterwards."""


@dataclass(frozen=True)
class Answer:
    """A service's reply. A file is sent from where it stands to its end, and then closed."""

    status: int
    body: bytes | BinaryIO = b""
    content_type: str = "text/plain"


class Service(Protocol):
    """A web site that the proxy answers itself. Its methods may block, and run on many threads at once."""

    def variables(self, route: Route) -> Mapping[str, str]:
        """Return the variables that send its clients along `route`. This is called as the process starts."""

    def stands_at(self, host: Host) -> bool:
        """Tell whether it wants to see the requests to this host."""

    def answer(self, url: str, accept: str) -> Answer | None:
        """Answer a GET or HEAD, of which it learns no more. With None, the policy's hosts decide as usual."""


@runtime_checkable
class Receiver(Protocol):
    """A `Service` that also takes every POST to its host."""

    largest_body: int

    def receive(self, body: bytes | None) -> Answer:
        """Answer a POST. The body is None if it had more than `largest_body` bytes."""


@dataclass(frozen=True)
class Policy:
    """The rights of one process. Beyond them it has only the system's programs and the sandbox's home and `/tmp`."""

    read: tuple[Path, ...] = ()
    write: tuple[Path, ...] = ()
    hosts: tuple[str, ...] = ()
    """What it may reach through the proxy. This needs `Capabilities.host_lists`."""
    secrets: Mapping[str, Secret] = field(default_factory=dict)
    """By the name of the variable that holds the stand-in."""
    services: tuple[Service, ...] = ()
    """What it may read through the proxy, whatever `hosts` and `network` say."""
    limits: Limits = Limits()
    code: tuple[Path, ...] = ()
    """Like `read`, but without the files that are named like secrets, and without git's history."""
    hidden: tuple[Path, ...] = ()
    """Folders that it must not see, even inside one that it may read."""
    network: bool = False
    """Whether it has the host's whole network."""
    servers: Servers | None = None
    """Other processes' servers, which it finds at the same ports of its own `localhost`. Not with `network`."""
    explain: Callable[[RequestRefused], str] = repr
    """Words the answer that the proxy gives to a request that it refuses."""
    owner: str | None = None
    """Any name. Processes with the same one have one share of the proxy's connections between them."""


@dataclass(frozen=True)
class Image:
    """A system that is not the host's, so that the host's Python says nothing about it."""

    identity: str
    """What tells it from systems for which other packages would be installed."""
    python: str
    python_version: str


@dataclass(frozen=True, kw_only=True)
class Machine:
    """Where one process will run. Every path is spelt as the process knows it."""

    interpreters: Interpreters
    search_path: Sequence[str]
    scratch: str
    """A private folder that is removed after the process."""
    home: str
    tmp: str
    variables: Mapping[str, str]
    """What any program on this machine expects, such as `LANG`."""
    python_path: Sequence[str] = ()
    site_packages: Sequence[str] = ()
    """The folders of Python packages that it may use, which a new venv would not find."""
    node_path: Sequence[str] = ()
    path_separator: str = os.pathsep
    translate: Callable[[str], str] = str
    """Rewrites the host's paths in a text as the process's."""
    image: Image | None = None
    spare: Path | None = None
    """Where the host should make folders that serve this process alone. With None, among its temporary files."""


@dataclass(frozen=True)
class Command:
    """What to start, and what to keep of it. Paths are spelt as the process knows them."""

    argv: Sequence[str]
    """The program is looked up in the `PATH` of `env`."""
    cwd: Path | str
    env: Mapping[str, str] = field(default_factory=lambda: {"PATH": os.defpath}, repr=False)
    stdin: str | None = None
    timeout: float = 120
    is_interactive: bool = False
    """Whether its input stays open for `Process.write`."""
    is_background: bool = False
    """Whether it offers `Process.servers`, gets a moment to end by itself when killed, and keeps no host alive."""
    machine: Machine | None = None
    """The answer of `Sandbox.prepare`, if the command was made from one. Each serves one process."""
    files: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    """What is first written to its scratch folder, by name."""
    setup: Sequence[Sequence[str]] = ()
    """Programs that a remote backend runs first, in the scratch folder and with the network."""
    collect: tuple[str, ...] = ()
    """The names of small files that it may leave in its scratch folder, to be read afterwards."""
    max_output: int = 30_000
    masked: tuple[str, ...] = field(default=(), repr=False)
    """Values that are masked in its output."""
    on_output: Callable[[Stream, str], None] = lambda stream, text: None
    """Called on another thread with text as it arrives."""
    attend: Callable[[], bool] = lambda: False
    """Called often while it runs on this machine. While that returns True, its time limit stands still."""


@dataclass(frozen=True, kw_only=True)
class Result:
    """How a process ended."""

    stdout: str
    stderr: str
    exit_code: int | None
    """None when it was stopped at its time limit."""
    events: tuple[Event, ...] = ()
    overflow: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The longer text of `"stdout"` or `"stderr"`, where that was cut."""
    binary: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    """The bytes of `"stdout"` or `"stderr"`, where that was no text and is only described."""
    collected: Mapping[str, str] = field(default_factory=dict)
    """The text of each file in `Command.collect`, which is empty if there was none."""
    sees: Callable[[str], bool] | None = None
    """Tells from an absolute path of the host alone whether the process could see it. None if nothing was hidden."""


class Process(Protocol):
    """A program and all that it starts."""

    @property
    def servers(self) -> Servers:
        """What a background command listens to. Its proxy is never among them."""

    async def wait(self) -> Result:
        """Return once all of it is gone. Raises `SandboxError` or `OSError` if it could not be run."""

    def output(self, stream: Stream = "stdout") -> str:
        """Return what it has printed so far."""

    def take_output(self, stream: Stream = "stdout") -> str:
        """Like `output`, but what it returns is left out of every later answer, and of the result."""

    def open_files(self) -> set[int]:
        """Return the host's inodes of the files that it has open for writing, as far as is known. It blocks."""

    def write(self, text: str) -> None:
        """Add to the input of an interactive command."""

    def kill(self) -> None:
        """Have all of it ended soon."""


class Sandbox(Protocol):
    """A set of folders in which processes run. It has no rights of its own."""

    async def prepare(self, policy: Policy) -> Machine:
        """Make room for one process, and say what it will find, for a command that depends on that."""

    async def start(self, command: Command, policy: Policy) -> Process:
        """Start a process. Raises `SandboxError` if the policy lists hosts that the backend cannot enforce."""

    async def close(self) -> None:
        """End its processes, and remove what it made."""


class Backend(Protocol):
    """A way to run processes."""

    name: str
    capabilities: Capabilities

    async def open(self, folders: Folders) -> Sandbox:
        """Return a sandbox, which the caller must close. Raises `SandboxError` if the backend does not work here."""
