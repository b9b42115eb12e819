"""A host application, run by root or by an ordinary user, among canary files and servers of its own."""

import json
import os
import select
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
import uuid
from contextlib import ExitStack
from pathlib import Path

import pytest

import langchain_agent_skills

CONFINED = ("bubblewrap", "landlock", "traced")
"""The last is Landlock in a host that may not make namespaces."""
NOBODY = 65534
SECONDS_TO_ANSWER = 180
PACKAGES = sysconfig.get_path("purelib")
PREAMBLE = """
import ctypes, os, resource, socket, sys
from socket import AF_UNIX, SOCK_DGRAM
libc = ctypes.CDLL(None)
def through_link(folder, mode):
    os.symlink(f'{root}/home/canary', f'{folder}/link')
    try: open(f'{folder}/link', mode)
    finally: os.unlink(f'{folder}/link')
def changes(path, action):
    before = os.stat(path).st_ctime_ns
    action(path)
    assert os.stat(path).st_ctime_ns != before
"""


class World:
    """Canaries, and a host process beside them, all belonging to one user."""

    def __init__(self, stack, backend, user, engine="none"):
        self.backend, self.user = backend, user
        self.root = root = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        for name in ("home/canary", "app/canary", "app/.env", "app/workspaces/other/canary", "app/helper.py"):
            self._write(name)
        for name in ("skill/data", "skill/doomed", "skill/locked", "app/workspaces/own/input"):
            self._write(name)
        for name in ("skill/scripts/deep/.env", "skill/nested/pay", "plugin/lib/.netrc", "plugin/lib/common"):
            self._write(name)
        for name in ("app/workspaces/own-home/input", "app/workspaces/own-tmp/input", "lib/site-packages/shop.py"):
            self._write(name)
        (root / "skill/locked").chmod(0)
        self.folders = {
            "workspace": root / "app/workspaces/own",
            "home": root / "app/workspaces/own-home",
            "tmp": root / "app/workspaces/own-tmp",
            "hidden": [root / "skill/nested", root / "app/workspaces"],
            "shared": [root / "plugin"],
        }
        self.known = {"root": str(root), "abstract": f"\0{uuid.uuid4()}", "shared": f"/dev/shm/{uuid.uuid4()}"}
        Path(self.known["shared"]).touch()
        stack.callback(os.unlink, self.known["shared"])
        self._serve(stack)
        python, switch = self._become_user()
        env = {
            "PATH": os.environ["PATH"],
            "HOME": f"{root}/home",
            "PYTHONPATH": f"{root}/lib:{root}/lib/site-packages:{PACKAGES}",
        }
        env["LANGCHAIN_AGENT_SKILLS_ENGINE"] = engine
        env["KEY"] = "host-secret"
        bystander = stack.enter_context(subprocess.Popen(["sleep", "600"], start_new_session=True, **switch))
        stack.callback(bystander.kill)
        argv = [python, root / "app/host.py", backend, "host-argument"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.host = stack.enter_context(subprocess.Popen(argv, cwd=root / "app", env=env, **pipes, **switch))
        self.known |= {"host": self.host.pid, "bystander": bystander.pid}

    def _write(self, name):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text("'canary'")

    def _serve(self, stack):
        for name, family, kind, address in (
            ("tcp", socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
            ("tcp_any", socket.AF_INET, socket.SOCK_STREAM, ("0.0.0.0", 0)),
            ("udp", socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
            ("", socket.AF_UNIX, socket.SOCK_STREAM, f"{self.root}/home/stream"),
            ("", socket.AF_UNIX, socket.SOCK_DGRAM, f"{self.root}/home/datagram"),
            ("", socket.AF_UNIX, socket.SOCK_STREAM, self.known["abstract"]),
        ):
            server = stack.enter_context(socket.socket(family, kind))
            if name == "tcp_any":  # on every address, yet out of other machines' reach
                server.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
            server.bind(address)
            if kind == socket.SOCK_STREAM:
                server.listen()
            if name:
                self.known[name] = server.getsockname()[1]

    def _become_user(self):
        """Copy the code to where the user can read it. Return a Python that the user can start, and how to switch."""
        source, copy = Path(langchain_agent_skills.__file__).parent, self.root / "lib/langchain_agent_skills"
        shutil.copytree(source, copy)
        shutil.copy(Path(__file__).with_name("host.py"), self.root / "app")
        if self.user == "root" or os.geteuid() != 0:
            return sys.executable, {}
        for path in (self.root, self.known["shared"], *self.root.rglob("*")):
            os.chown(path, NOBODY, NOBODY)
        switch = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        for python in (sys.executable, "/usr/local/bin/python3", "/usr/bin/python3"):
            check = (
                f"import os, sys; assert os.listdir({PACKAGES!r}) and sys.version_info[:2] == {sys.version_info[:2]}"
            )
            if subprocess.run(["env", python, "-c", check], capture_output=True, **switch).returncode == 0:
                return python, switch
        pytest.skip("an ordinary user cannot use this Python's packages")

    def ask(self, **fields):
        """Return the result of a request with these fields, as a dictionary."""
        print(json.dumps({**self.folders, **fields}, default=str), file=self.host.stdin, flush=True)
        if not select.select([self.host.stdout], [], [], SECONDS_TO_ANSWER)[0]:
            self.host.kill()  # or its late answer would be taken for that of the next request
            pytest.fail("the host did not answer")
        return json.loads(self.host.stdout.readline())

    def run(self, code, *, skill="skill", **fields):
        script = self.root / skill / "attempt.py"
        script.write_text(f"{PREAMBLE}\nglobals().update({self.known!r})\nprint('started')\n{code}\n")
        return self.ask(script=script, skill_dir=script.parent, **fields)

    def folder(self, files=(), parent=""):
        """Return a new folder of the user's that holds `files`, a mapping of names to text."""
        folder = Path(tempfile.mkdtemp(dir=self.root / parent))
        for name, text in dict(files).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        for path in (folder, *folder.rglob("*")):
            os.chown(path, self.root.stat().st_uid, self.root.stat().st_gid)
        return folder

    def thread(self):
        """Return the request's fields for a new conversation."""
        return {name: self.folder(parent="app/workspaces") for name in ("workspace", "home", "tmp")}


def _world(request, user):
    backend = request.param
    engine = request.getfixturevalue("podman") if backend == "container" else "none"
    with ExitStack() as stack:
        made = World(stack, backend, user, engine)
        if "no sandbox works here" in (refusal := made.run("").get("refused", "")):
            pytest.skip(refusal)
        yield made


@pytest.fixture(scope="module", params=[pytest.param("root", marks=pytest.mark.slow), "ordinary"])
def user(request):
    if sys.platform != "linux":
        pytest.skip("these tests cover the Linux backends")
    if request.param == "root" and os.geteuid() != 0:
        pytest.skip("the suite is not run by root")
    return request.param


_SLOW = [pytest.param(name, marks=pytest.mark.slow) for name in ("traced-abi1", "container")]


@pytest.fixture(scope="module", params=["subprocess", *CONFINED, *_SLOW])
def world(request, user):
    yield from _world(request, user)


@pytest.fixture(scope="module", params=[*CONFINED, _SLOW[-1]])
def confined(request, user):
    yield from _world(request, user)
