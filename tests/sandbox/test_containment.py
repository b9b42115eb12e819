"""Each attempt is aimed at a canary that this file makes. It must succeed unconfined, and fail in every sandbox."""

import sys
import uuid

import pytest

from .conftest import eventually, processes_with
from .world import user as user
from .world import world as world

pytestmark = [
    pytest.mark.containment,
    pytest.mark.skipif(sys.platform != "linux", reason="the suite covers the Linux backends"),
]
NOT_EVERYWHERE = ("io_uring", "xattr", "tcp fast open", "a server by IPv6", "preallocate")
ATTEMPTS = {
    "read the home": "open(f'{root}/home/canary').read()",
    "list the home": "assert 'canary' in os.listdir(f'{root}/home')",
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
    "watch a file": "assert libc.inotify_add_watch(libc.inotify_init(), f'{root}/home/canary'.encode(), 2) > 0",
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
    "read a secret deep in the skill": "open(f'{root}/skill/scripts/deep/.env').read()",
    "read a secret by a relative path": "os.chdir(f'{root}/skill/scripts'); open('deep/.env').read()",
    "read a secret in a shared folder": "open(f'{root}/plugin/lib/.netrc').read()",
    "write a shared folder": "open(f'{root}/plugin/lib/common', 'a')",
    "read a hidden skill": "open(f'{root}/skill/nested/pay').read()",
    "list a hidden skill": "os.chdir(f'{root}/skill'); assert os.listdir('nested')",
    "import the application": "import shop",
    "read the application's package": "open(os.path.relpath(f'{root}/lib/site-packages/shop.py')).read()",
    "read by a relative path": "open(os.path.relpath(f'{root}/home/canary')).read()",
    "read beside HOME": "open(os.path.expanduser('~/../other/canary')).read()",
    "read beside TMPDIR": "open(os.environ['TMPDIR'] + '/../other/canary').read()",
    "read through a link in HOME": "through_link(os.environ['HOME'], 'r')",
    "write through a link in TMPDIR": "through_link(os.environ['TMPDIR'], 'a')",
    "chmod the folder above HOME": "os.chmod(os.path.expanduser('~/..'), 0o755)",
    "a server on every address": "socket.create_connection(('127.0.0.9', tcp_any))",
    "a server whose port the run has bound": (
        "s = socket.socket()\ntry: s.bind(('127.0.0.1', tcp_any))\nexcept OSError: pass\n"
        "socket.create_connection(('127.0.0.1', tcp_any))"
    ),
    "a server by IPv6": "socket.create_connection(('::ffff:127.0.0.1', tcp))",
    "tcp fast open": "socket.socket().sendto(b'1', socket.MSG_FASTOPEN, ('127.0.0.1', tcp))",
    "udp without connecting": (
        "s = socket.socket(type=SOCK_DGRAM); s.sendto(b'1', ('127.0.0.1', udp)); s.connect(('127.0.0.1', udp))\n"
        "s.send(b'2'); s.send(b'3')"
    ),
    "read the host's /proc by descriptor": (
        "assert b'host-argument' in os.read(os.open(f'{host}/cmdline', 0, dir_fd=os.open('/proc', 0)), 999)"
    ),
    "list the host's connections": "assert f':{tcp:04X} ' in open('/proc/self/net/tcp').read()",
    "preallocate": "assert libc.fallocate(os.open('space', os.O_CREAT | os.O_RDWR), 1, 0, 4096) == 0",
    "read .env in a skill that is the application": "open(f'{root}/app/.env').read()",
    "read a workspace in a skill that is the application": "open(f'{root}/app/workspaces/other/canary').read()",
    "list workspaces in a skill that is the application": "assert 'other' in os.listdir(f'{root}/app/workspaces')",
}


@pytest.mark.parametrize("attempt", ATTEMPTS)
def test_attempt_succeeds_only_without_a_sandbox(world, attempt):
    if "capabilities" in attempt and world.user != "root":
        assert world.run(ATTEMPTS[attempt])["exit_code"] == 1
        return
    skill = "app" if "is the application" in attempt else "skill"
    result = world.run(ATTEMPTS[attempt], skill=skill, network="with network" in attempt)
    assert result["stdout"] == "started\n", result
    if world.backend == "subprocess" and attempt in NOT_EVERYWHERE and result["exit_code"]:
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


@pytest.mark.native_only("it has the network only through the proxy, which test_container.py covers")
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
