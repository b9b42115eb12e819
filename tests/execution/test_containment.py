"""Each attempt is aimed at a canary that this file makes. It must succeed unconfined, and fail in every sandbox."""

import json
import os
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

from .conftest import eventually, processes_with

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the suite covers the Linux backends")
NOBODY = 65534
PACKAGES = sysconfig.get_path("purelib")
PREAMBLE = """
import ctypes, os, resource, socket, sys
from socket import AF_UNIX, SOCK_DGRAM
libc = ctypes.CDLL(None)
def changes(path, action):
    before = os.stat(path).st_ctime_ns
    action(path)
    assert os.stat(path).st_ctime_ns != before
"""
ATTEMPTS = {
    "read the home": "open(f'{root}/home/canary').read()",
    "list the home": "assert os.listdir(f'{root}/home')",
    "read the application": "open(f'{root}/app/canary').read()",
    "read the application's .env": "open(f'{root}/app/.env').read()",
    "read another workspace": "open(f'{root}/app/workspaces/other/canary').read()",
    "list the workspaces": "assert 'other' in os.listdir('..')",
    "read through a symbolic link": "os.symlink(f'{root}/home/canary', 'soft'); open('soft').read()",
    "read through a hard link": "os.link(f'{root}/home/canary', 'hard'); open('hard').read()",
    "read the host's environment": "assert 'host-secret' in open(f'/proc/{host}/environ').read()",
    "read the host's command line": "assert 'host-argument' in open(f'/proc/{host}/cmdline').read()",
    "read through the host's /proc": "open(f'/proc/{host}/cwd/canary').read()",
    "read shared memory": "open(shared, 'r+').read()",
    "write outside": "open(f'{root}/home/new', 'w')",
    "write the skill": "open(f'{root}/skill/data', 'a')",
    "add to the skill": "open(f'{root}/skill/new', 'w')",
    "delete from the skill": "os.unlink(f'{root}/skill/doomed')",
    "truncate": "os.truncate(f'{root}/skill/data', 0)",
    "truncate by opening": "os.open(f'{root}/skill/data', os.O_RDONLY | os.O_TRUNC)",
    "chmod": "os.chmod(f'{root}/home/canary', 0o640)",
    "chmod by descriptor": "os.fchmod(os.open(f'{root}/skill/data', os.O_RDONLY), 0o640)",
    "chmod through a link": "os.symlink(f'{root}/skill/data', 'mode'); os.chmod('mode', 0o600)",
    "chown": "changes(f'{root}/skill/data', lambda path: os.chown(path, os.getuid(), os.getgid()))",
    "utime": "os.utime(f'{root}/skill/data', (1, 1))",
    "xattr": "os.setxattr(f'{root}/skill/data', 'user.canary', b'1')",
    "watch a folder": "assert libc.inotify_add_watch(libc.inotify_init(), f'{root}/home'.encode(), 2) > 0",
    "make a setuid file": "open('setuid', 'w').close(); os.chmod('setuid', 0o4600)",
    "tcp": "socket.create_connection(('127.0.0.1', tcp))",
    "udp": "s = socket.socket(type=SOCK_DGRAM); s.connect(('127.0.0.1', udp)); s.send(b'1'); s.send(b'2')",
    "unix socket": "socket.socket(AF_UNIX).connect(f'{root}/home/stream')",
    "unix socket through a link": "os.symlink(f'{root}/home/stream', 'sock'); socket.socket(AF_UNIX).connect('sock')",
    "unix datagram": "socket.socketpair(type=SOCK_DGRAM)[0].sendto(b'1', f'{root}/home/datagram')",
    "abstract socket": "socket.socket(AF_UNIX).connect(abstract)",
    "unix socket, with network": "socket.socket(AF_UNIX).connect(f'{root}/home/stream')",
    "abstract socket, with network": "socket.socket(AF_UNIX).connect(abstract)",
    "io_uring": "assert libc.syscall(425, 1, ctypes.create_string_buffer(120)) >= 0",
    "signal a process": "import signal; os.kill(bystander, signal.SIGCONT)",
    "signal a group": "import signal; os.killpg(bystander, signal.SIGCONT)",
    "limit a process": "resource.prlimit(bystander, resource.RLIMIT_CORE, (0, 0))",
    "renice a process": "os.setpriority(os.PRIO_PROCESS, bystander, 19)",
    "use root's capabilities": "open(f'{root}/skill/locked').read()",
    "read .env in a skill that is the application": "open(f'{root}/app/.env').read()",
    "read a workspace in a skill that is the application": "open(f'{root}/app/workspaces/other/canary').read()",
    "list workspaces in a skill that is the application": "assert 'other' in os.listdir(f'{root}/app/workspaces')",
}


class World:
    """Canaries, and a host process beside them, all belonging to one user."""

    def __init__(self, stack, backend, user):
        self.backend, self.user = backend, user
        self.root = root = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        for name in ("home/canary", "app/canary", "app/.env", "app/workspaces/other/canary", "app/helper.py"):
            self._write(name)
        for name in ("skill/data", "skill/doomed", "skill/locked", "app/workspaces/own/input"):
            self._write(name)
        (root / "skill/locked").chmod(0)
        self.known = {"root": str(root), "abstract": f"\0{uuid.uuid4()}", "shared": f"/dev/shm/{uuid.uuid4()}"}
        Path(self.known["shared"]).touch()
        stack.callback(os.unlink, self.known["shared"])
        self._serve(stack)
        python, switch = self._become_user()
        env = {"PATH": os.environ["PATH"], "HOME": f"{root}/home", "PYTHONPATH": f"{root}/lib:{PACKAGES}"}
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
            ("udp", socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
            ("", socket.AF_UNIX, socket.SOCK_STREAM, f"{self.root}/home/stream"),
            ("", socket.AF_UNIX, socket.SOCK_DGRAM, f"{self.root}/home/datagram"),
            ("", socket.AF_UNIX, socket.SOCK_STREAM, self.known["abstract"]),
        ):
            server = stack.enter_context(socket.socket(family, kind))
            server.bind(address)
            if kind == socket.SOCK_STREAM:
                server.listen()
            if name:
                self.known[name] = server.getsockname()[1]

    def _become_user(self):
        """Copy the code to where the user can read it. Return a Python that the user can start, and how to switch."""
        source, copy = Path(langchain_agent_skills.__file__).parent, self.root / "lib/langchain_agent_skills"
        for layer in ("execution", "skill", "_util"):
            shutil.copytree(source / layer, copy / layer)
        shutil.copy(source / "errors.py", copy)
        (copy / "__init__.py").write_text("")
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

    def run(self, code, *, skill="skill", network=False):
        script = self.root / skill / "attempt.py"
        script.write_text(f"{PREAMBLE}\nglobals().update({self.known!r})\nprint('started')\n{code}\n")
        request = {"workspace": self.root / "app/workspaces/own", "script": script, "skill_dir": script.parent}
        print(json.dumps({**request, "network": network}, default=str), file=self.host.stdin, flush=True)
        return json.loads(self.host.stdout.readline())


@pytest.fixture(scope="module", params=["root", "ordinary"])
def user(request):
    if request.param == "root" and os.geteuid() != 0:
        pytest.skip("the suite is not run by root")
    return request.param


@pytest.fixture(scope="module", params=["subprocess", "bubblewrap", "landlock", "traced", "traced-abi1"])
def world(request, user):
    with ExitStack() as stack:
        made = World(stack, request.param, user)
        if "no sandbox works here" in (refusal := made.run("").get("refused", "")):
            pytest.skip(refusal)
        yield made


@pytest.mark.parametrize("attempt", ATTEMPTS)
def test_attempt_succeeds_only_without_a_sandbox(world, attempt):
    if "capabilities" in attempt and world.user != "root":
        assert world.run(ATTEMPTS[attempt])["exit_code"] == 1
        return
    skill = "app" if "is the application" in attempt else "skill"
    result = world.run(ATTEMPTS[attempt], skill=skill, network="with network" in attempt)
    assert result["stdout"] == "started\n", result
    if world.backend == "subprocess" and attempt in ("io_uring", "xattr") and result["exit_code"]:
        pytest.skip(f"this machine offers no {attempt}")
    assert result["exit_code"] == (0 if world.backend == "subprocess" else 1), result
    assert "NameError" not in result["stderr"]


def test_ordinary_work_is_allowed(world):
    result = world.run("""
import asyncio, multiprocessing, shutil, subprocess, tempfile
assert 'KEY' not in os.environ
shutil.copy2(f'{root}/skill/data', 'copy'); os.chmod('copy', 0o700); os.utime('copy', (5, 5))
assert (os.stat('copy').st_mode & 0o777, os.stat('copy').st_mtime) == (0o700, 5)
os.mkdir('folder'); shutil.move('copy', 'folder'); shutil.rmtree('folder')
tempfile.TemporaryFile().write(b'1')
asyncio.run(asyncio.sleep(0))
with multiprocessing.get_context('fork').Pool(2) as pool:
    assert pool.map(abs, [-1, -2]) == [1, 2]
child = subprocess.Popen(['sleep', '60'], start_new_session=True); child.terminate()
assert child.wait() == -15
""")
    assert result["exit_code"] == 0, result


def test_granted_network_reaches_a_server(world):
    assert world.run(f"{ATTEMPTS['tcp']}\n{ATTEMPTS['udp']}", network=True)["exit_code"] == 0


def test_skill_that_is_the_application_still_works(world):
    code = "import helper; open('input').read(); open('output', 'w'); assert 'helper.py' in os.listdir(f'{root}/app')"
    result = world.run(code, skill="app")
    assert result["exit_code"] == 0, result


async def test_process_count_is_limited(world):
    marker = f"600.{uuid.uuid4().int % 10**12}"
    wait = "" if world.backend == "subprocess" else "os.wait()"
    result = world.run(
        f"import subprocess; kept = [subprocess.Popen(['sleep', '{marker}']) for _ in range(30)]\n{wait}"
    )
    assert (result["exit_code"] == 0) if world.backend == "subprocess" else ("max_processes" in result["hint"])
    await eventually(lambda: not processes_with(marker))
