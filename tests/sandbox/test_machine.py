"""Inside, the sandbox is an ordinary machine: on each Linux backend, for root and for an ordinary user."""

import http.server
import os
import shutil
import threading

import pytest

from .world import confined as confined
from .world import user as user

pytestmark = pytest.mark.containment
MEGABYTE = 2**20


def output(world, command, **fields):
    result = world.ask(command=command, **fields)
    assert (result.get("exit_code"), result.get("stderr")) == (0, ""), result
    return result["stdout"]


def printed(world, code, **fields):
    result = world.run(code, **fields)
    assert (result.get("exit_code"), result.get("stderr")) == (0, ""), result
    return result["stdout"].removeprefix("started\n")


def test_home_and_tmp_last_for_a_thread_and_are_private_to_it(confined):
    one, other = confined.thread(), confined.thread()
    name = f"note-{os.urandom(4).hex()}"
    output(confined, f"echo 'print(1)' > /tmp/{name}; echo 2 > ~/{name}", **one)
    assert output(confined, f"python /tmp/{name}; cat ~/{name}; echo $TMPDIR", **one) == "1\n2\n/tmp\n"
    assert output(confined, f"test ! -e /tmp/{name} && test ! -e ~/{name}", **other) == ""
    assert [path.name for path in one["tmp"].rglob("*") if path.is_file()] == [name]
    assert not list(one["tmp"].glob("skill-scratch-*"))
    assert not os.path.exists(f"/tmp/{name}")


def test_tmp_does_all_that_a_folder_does(confined):
    command = """set -e; mkdir -p /tmp/a/b; cd /tmp/a; printf '#!/bin/sh\\necho ran' > b/x; chmod +x /tmp/a/b/x
        mv /tmp/a/b /tmp//a/c; ln -s /tmp/a/c/x /tmp/soft; ln /tmp/a/c/x /tmp/hard; touch /tmp/hard; /tmp/soft
        cp /bin/echo /tmp/echo; /tmp/echo copied; ls /tmp/a/; rm -r /tmp/a "$(mktemp -d)"; test ! -e /tmp/a"""
    assert output(confined, command, **confined.thread()) == "ran\ncopied\nc\n"


def test_link_left_where_a_mount_goes_leads_nowhere(confined):
    thread, outside = confined.thread(), confined.folder()
    (thread["tmp"] / confined.root.name).symlink_to(outside)
    assert output(confined, "echo fine > out; cat out", **thread) == "fine\n"
    assert not list(outside.iterdir())


@pytest.mark.parametrize("address", ["localhost", "", "::"])
def test_run_reaches_its_own_server_even_on_a_port_that_the_host_has(confined, address):
    code = f"""
family = socket.AF_INET6 if {address!r} == '::' and socket.has_dualstack_ipv6() else socket.AF_INET
options = dict(family=family, dualstack_ipv6=family == socket.AF_INET6)
server = socket.create_server(({address!r}.strip(':'), tcp_any), **options)
for name in ('localhost', socket.gethostname()):
    socket.create_connection((name, tcp_any)).sendall(b'own')
    print(server.accept()[0].recv(3))"""
    assert printed(confined, code) == "b'own'\n" * 2


def test_unix_socket_in_a_deep_folder(confined):
    code = """
server = socket.socket(AF_UNIX); server.bind('/tmp/' + 's' * 60); server.listen()
socket.socket(AF_UNIX).connect(server.getsockname()); os.unlink(server.getsockname())"""
    assert printed(confined, code, **confined.thread()) == ""


def test_harmless_questions_get_answers(confined):
    code = """
import getpass, mimetypes, platform, pwd, subprocess
mimetypes.init()
assert 'lo' in dict(socket.if_nameindex()).values()
assert pwd.getpwuid(os.getuid()).pw_dir == os.environ['HOME'] and getpass.getuser()
assert platform.freedesktop_os_release()
assert b'Name:' in subprocess.check_output(['cat', '/proc/self/status'])"""
    assert printed(confined, code) == ""


@pytest.mark.native_only("its /etc is the image's, and the tests' image has no list of services")
def test_services_and_time_zone_are_the_hosts(confined):
    code = """
assert socket.getservbyname('http') == 80
print(os.path.realpath('/etc/localtime'))"""
    assert printed(confined, code) == os.path.realpath("/etc/localtime") + "\n"


@pytest.mark.parametrize("command", ["git init -q r", "npm --version", "node -e 'os.networkInterfaces()'"])
@pytest.mark.may_skip
@pytest.mark.native_only("its programs are the image's, and the tests' image has none of these")
def test_installed_program_starts(confined, command):
    if not shutil.which(command.split()[0], path="/usr/bin:/usr/local/bin"):
        pytest.skip("it is not installed")
    output(confined, command, **confined.thread())


@pytest.mark.parametrize("path", ["$SKILL_DIR", "$SKILL_DIR/", "."])
def test_skill_that_holds_a_secret_can_be_searched(confined, path):
    skill = confined.folder({".env": "hello", "ref/.env": "hello", "ref/a.md": "hello"})
    result = confined.ask(command=f"cd $SKILL_DIR; grep -rl hello {path}", skill_dir=skill)
    assert [os.path.basename(line) for line in result["stdout"].splitlines()] == ["a.md"]


def test_shared_folder_is_readable(confined):
    assert output(confined, f"cat {confined.root}/plugin/lib/common") == "'canary'"


def test_timer_interrupts_no_file_operation(confined):
    code = """
import signal
signal.signal(signal.SIGALRM, lambda *_: None); signal.setitimer(signal.ITIMER_REAL, 0.0003, 0.0003)
for _ in range(500):
    os.close(os.open('/tmp/f', os.O_CREAT | os.O_RDWR)); os.chmod('/tmp/f', 0o600); os.utime('/tmp/f')
    os.unlink('/tmp/f'); os.listdir(f'{root}/skill'); socket.socket().close()
signal.setitimer(signal.ITIMER_REAL, 0)"""
    assert printed(confined, code) == ""


def test_stopped_process_stays_stopped_until_it_is_continued(confined):
    code = """
import signal
if not (child := os.fork()): os.kill(os.getpid(), signal.SIGSTOP); os._exit(7)
assert os.WIFSTOPPED(os.waitpid(child, os.WUNTRACED)[1])
os.kill(child, signal.SIGCONT); print(os.waitstatus_to_exitcode(os.wait()[1]))"""
    assert printed(confined, code) == "7\n"


def test_model_is_told_of_a_background_process_that_was_ended(confined):
    for _ in range(10):  # the run ends at a different moment of the process's start each time
        [note] = confined.ask(command="setsid sleep 60 > /dev/null & echo started")["notes"]
        assert "background process" in note
    assert confined.ask(command="true & wait; echo a | cat")["notes"] == []


@pytest.mark.parametrize(
    "fill",
    [
        "os.posix_fallocate(os.open('big', os.O_CREAT | os.O_RDWR), 0, 2**28)",
        "open('big', 'wb').truncate(2**28)",
        "open('/tmp/big', 'wb').write(bytes(2**23))",
    ],
)
def test_no_file_passes_the_disk_limit(confined, fill):
    thread = confined.thread()
    assert confined.run(fill, max_disk_bytes=2 * MEGABYTE, **thread)["exit_code"] != 0
    files = [path.lstat() for folder in thread.values() for path in folder.rglob("*")]
    assert sum(max(file.st_size, file.st_blocks * 512) for file in files) < 2.1 * MEGABYTE


@pytest.mark.parametrize("hide", ["pass", "os.unlink(name)"])
def test_many_files_are_stopped_at_the_disk_limit(confined, hide):
    code = f"""
import time
for name in ('a', '/tmp/b', os.path.expanduser('~/c')):
    fd = os.open(name, os.O_CREAT | os.O_RDWR); {hide}; os.write(fd, bytes(2**20))
time.sleep(100)"""
    assert "disk limit of 2 MB" in confined.run(code, max_disk_bytes=2 * MEGABYTE, **confined.thread())["hint"]


def test_full_workspace_can_be_cleared(confined):
    fields = confined.thread() | {"workspace": confined.folder({"big": "x" * 2 * MEGABYTE}, "app/workspaces")}
    result = confined.ask(command="sleep 0.1; cp big copy", max_disk_bytes=MEGABYTE, **fields)
    assert result["exit_code"] != 0
    assert "disk limit" in result["notes"][0]
    result = confined.ask(command="sleep 0.1; rm big copy", max_disk_bytes=MEGABYTE, **fields)
    assert (result["exit_code"], result["notes"]) == (0, [])


@pytest.fixture(scope="module")
def api():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_proxy_is_the_only_way_out(confined, api):
    code = f"""
import urllib.request
os.environ['no_proxy'] = ''
print(urllib.request.urlopen('http://{api}/').status)
for port in ({api.partition(":")[2]}, tcp):
    print(socket.socket().connect_ex(('127.0.0.1', port)) != 0)
if not os.fork(): os.execvp('sleep', ['sleep', '60'])"""
    result = confined.run(code, network=[api])
    assert result["stdout"] == "started\n204\nTrue\nTrue\n", result
    assert "background process" in result["notes"][0]


def test_a_run_with_ample_room_is_still_stopped_at_the_disk_limit(confined):
    line = "for name in a b c d e f g h; do truncate -s 900M $name; done; sleep 20"
    result = confined.ask(command=line, max_disk_bytes=3 * 2**30, used_disk_bytes=0, **confined.thread())
    assert "disk limit" in result["hint"]
