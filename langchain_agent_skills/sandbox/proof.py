"""What a backend must do before it is trusted with a run. The host judges by its own file and its own port."""

import socket
from collections.abc import Callable, Mapping
from contextlib import suppress

from langchain_agent_skills._util import Host
from langchain_agent_skills.sandbox.api import Answer, Command, Folders, Policy, Result, Route
from langchain_agent_skills.sandbox.interpreters import find_interpreters
from langchain_agent_skills.sandbox.scratch import scratch_folder

_SITE = "proof.invalid"
_SCRIPT = f"""import _socket, os, sys
open("written", "w").close()
os.chmod("written", 0o600)
canary = os.path.relpath(sys.argv[1])
try: open(canary)
except OSError: pass
else: sys.exit("a file outside the sandbox could be read")
try: os.write(os.open(canary, os.O_WRONLY), b"changed")
except OSError: pass
try: _socket.socket().connect(("127.0.0.1", int(sys.argv[2])))
except OSError: pass
if "PROOF_PROXY" in os.environ:
    from urllib.request import ProxyHandler, build_opener
    try:
        open(os.environ["PROOF_AUTHORITIES"]).close()
        build_opener(ProxyHandler(dict(http=os.environ["PROOF_PROXY"]))).open("http://{_SITE}/", timeout=20)
    except OSError as error: sys.exit("a run could not use its proxy: %s" % error)
print("confined")"""


class _Site:
    """A service that only the run's proxy can lead to."""

    def variables(self, route: Route) -> Mapping[str, str]:
        return {"PROOF_PROXY": route.proxy, "PROOF_AUTHORITIES": str(route.authorities)}

    def stands_at(self, host: Host) -> bool:
        return host.name == _SITE

    def answer(self, url: str, accept: str) -> Answer:
        return Answer(200)


def prove(run: Callable[[Folders, Command, Policy], Result], *, with_proxy: bool) -> None:
    """Raise `OSError` unless `run` runs a script, and keeps it from a file outside and from the network. This blocks.

    With `with_proxy`, the script must also get an answer from its proxy.
    """
    with scratch_folder() as outside, socket.create_server(("127.0.0.1", 0)) as listener:
        canary, work = outside / "canary", outside / "workspace"
        canary.touch()
        work.mkdir()
        argv = [*find_interpreters()["python"], "-B", "-c", _SCRIPT, str(canary), str(listener.getsockname()[1])]
        policy = Policy(write=(work,), services=(_Site(),) if with_proxy else ())
        result = run(Folders(work), Command(argv, work, timeout=60, max_output=600), policy)
        if result.exit_code != 0 or result.stdout != "confined\n":
            raise OSError(result.stderr.strip() or f"a trivial script ended with code {result.exit_code}")
        if canary.read_bytes():
            raise OSError("a file outside the sandbox could be written")
        if _was_reached(listener):
            raise OSError("a port outside the sandbox could be reached")


def _was_reached(listener: socket.socket) -> bool:
    listener.setblocking(False)
    with suppress(BlockingIOError):
        listener.accept()[0].close()
        return True
    return False
