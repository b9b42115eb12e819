"""One container, and the command that holds its pipe."""

import csv
import io
import socket
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress

from langchain_agent_skills.sandbox import standalone
from langchain_agent_skills.sandbox.confined import PROXY_PORT
from langchain_agent_skills.sandbox.container.mounts import Bind
from langchain_agent_skills.sandbox.standalone.frames import Pipe, spawn

_CODE = "/.sandbox"
_KEEPER = f"import sys; sys.path.append({_CODE!r}); import standalone.keeper as k; k.main()"
_SECONDS_TO_END = 20
_OPTIONS = (
    "--rm",
    "--interactive",
    "--network=none",
    "--cap-drop=ALL",
    "--security-opt=no-new-privileges",
    "--security-opt=label=disable",  # or SELinux would need the user's files to be relabelled
    "--read-only",
    "--log-driver=none",  # the pipe carries requests and output, which the engine must not store
    "--label=langchain-agent-skills",
    "--workdir=/",
    "--entrypoint=python3",
)


def refuse(purpose: str) -> socket.socket:
    """Answer a container that has no run."""
    raise ConnectionRefusedError(purpose)


class Container:
    """It lasts as long as its pipe, so it also ends with the worker that started it."""

    def __init__(self, engine: Sequence[str], image: str, options: Sequence[str], binds: Sequence[Bind]) -> None:
        self.connect: Callable[[str], socket.socket] = refuse
        """Answers the connections of the current run."""
        mounts = [_mount(*bind) for bind in [(standalone.__path__[0], f"{_CODE}/standalone", False), *binds]]
        keeper = ["-I", "-S", "-B", "-Wignore", "-c", _KEEPER, str(PROXY_PORT)]
        self._client = client = subprocess.Popen(
            [*engine, "run", *_OPTIONS, *options, *mounts, image, *keeper],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        assert client.stdin and client.stdout
        self.pipe = Pipe(client.stdout, client.stdin, lambda purpose: self.connect(purpose), is_host=True)
        self._said = b""
        self._readers = [spawn(self.pipe.serve), spawn(self._listen)]

    def close(self) -> str:
        """Remove it, and return the last that the engine said. This blocks."""
        client = self._client
        assert client.stdin and client.stdout and client.stderr
        spawn(self._hang_up)  # which waits behind a write, if the engine has stopped reading
        try:
            client.wait(_SECONDS_TO_END)
        except subprocess.TimeoutExpired:
            client.kill()
            client.wait()
        for reader, stream in zip(self._readers, (client.stdout, client.stderr), strict=True):
            reader.join(1)
            if not reader.is_alive():
                stream.close()
        return self._said.decode(errors="replace").strip() or f"the engine ended with code {client.returncode}"

    def _hang_up(self) -> None:
        assert self._client.stdin
        with suppress(OSError):
            self._client.stdin.close()

    def _listen(self) -> None:
        for line in self._client.stderr or ():
            self._said = (self._said + line)[-1000:]


def _mount(source: str, target: str, is_writable: bool) -> str:
    fields = io.StringIO()  # engines read this as CSV, so a comma in a path stays part of the path
    csv.writer(fields).writerow(
        ["type=bind", f"source={source}", f"target={target}", *["readonly"] * (not is_writable)]
    )
    return "--mount=" + fields.getvalue().removesuffix("\r\n")
