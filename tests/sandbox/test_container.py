"""`ContainerRunner` with real engines. The containment suite and the backend tests run on it too."""

import asyncio
import http.server
import json
import os
import shlex
import socket
import subprocess
import sys
import threading
import urllib.request
from pathlib import Path, PureWindowsPath

import pytest

from langchain_agent_skills import ContainerRunner
from langchain_agent_skills.errors import NoSandboxError
from langchain_agent_skills.runners import DefaultRunner
from langchain_agent_skills.sandbox import Containers, forwarded
from langchain_agent_skills.sandbox.container.mounts import inside
from langchain_agent_skills.sandbox.standalone import frames
from langchain_agent_skills.skill.grant import make_grant
from tests.containers import BASE_IMAGE, call

from .conftest import eventually

slow = pytest.mark.slow


@pytest.fixture(scope="module", params=["podman", "docker"])
def engines_runner(request):
    return ContainerRunner(BASE_IMAGE, engine=request.getfixturevalue(request.param))


@pytest.fixture
def contained(engines_runner):
    yield engines_runner
    engines_runner.close()


@pytest.fixture
def site():
    """A server that answers with 3 MB, and notes each request's key."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.keys.append(self.headers["X-Key"])
            self.send_response(200)
            self.send_header("Content-Length", str(3 * 2**20))
            self.end_headers()
            self.wfile.write(b"x" * 3 * 2**20)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.keys, server.host = [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


def running(podman):
    return call(podman, "ps", "--all", "--quiet").split()


@slow
async def test_one_container_serves_a_conversation(contained, bench):
    folders = {name: bench.workspace.with_name(name) for name in ("home", "tmp")}
    for folder in folders.values():
        folder.mkdir()
    first = await contained(bench.command("cat > made; echo kept > /tmp/a; hostname", stdin="text", **folders))
    second = await contained(bench.command("cat /tmp/a >&2; hostname; exit 3", **folders))
    assert (second.stdout, second.stderr, second.exit_code) == (first.stdout, "kept\n", 3)
    assert (bench.workspace / "made").read_text() == "text"
    assert (bench.workspace / "made").stat().st_uid == os.geteuid()
    rights = await contained(bench.command("grep CapBnd /proc/self/status; ls /sys/class/net; pip -V >&2", **folders))
    assert (rights.stdout.split(), rights.exit_code) == (["CapBnd:", "0" * 16, "lo"], 0)
    with_key = await contained(bench.command("hostname", grant=make_grant("demo", env={"KEY": "a-key"}), **folders))
    assert with_key.stdout not in ("", first.stdout)


@slow
async def test_only_a_listed_host_is_reached_and_it_gets_the_secret(contained, bench, site):
    code = f"""
        import os, urllib.request as u
        key = os.environ.get('KEY', '')
        print('real' in key, len(u.urlopen(u.Request('http://{site.host}/', headers={{'X-Key': key}})).read()))
    """
    grant = make_grant("demo", network=[site.host], secrets={"KEY": "real-secret-value"})
    result = await contained(bench.script(code, grant=grant))
    assert (result.stdout, site.keys) == (f"False {3 * 2**20}\n", ["real-secret-value"]), result
    assert (await contained(bench.script(code))).exit_code == 1
    assert len(site.keys) == 1


@slow
async def test_the_whole_network_is_reached_through_the_proxy(contained, bench, site):
    code = f"""
        import os, urllib.request as u
        del os.environ['NO_PROXY'], os.environ['no_proxy']
        print(u.urlopen('http://{site.host}/').status)
    """
    assert (await contained(bench.script(code, grant=make_grant("demo", network=True)))).stdout == "200\n"


@slow
async def test_a_background_server_is_reached_by_later_runs_and_the_host(contained, bench):
    (bench.workspace / "page").write_text("served")
    started = []
    serving = asyncio.ensure_future(contained(bench.command("python -m http.server 8123", background=started.append)))
    await eventually(lambda: started and started[0].process.servers.ports() == {8123})
    process = started[0].process
    fetch = "import urllib.request as u; print(u.urlopen('http://localhost:8123/page').read().decode())"
    assert (await contained(bench.script(fetch, servers=process.servers))).stdout == "served\n"
    with forwarded(process.servers, 8123) as port:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert direct.open(f"http://127.0.0.1:{port}/page").read() == b"served"
    process.kill()
    await asyncio.wrap_future(started[0].ended)
    await serving
    assert process.servers.ports() == set()


@slow
async def test_limits_and_idle_containers(podman, bench):
    runner = ContainerRunner(BASE_IMAGE, engine=podman, max_memory_mb=100, max_processes=8, idle_timeout=1)
    hog = "python -c 'import time; a = b\"x\" * 60_000_000; time.sleep(60)'"
    assert "max_memory_mb" in (await runner(bench.command(f"{hog} & {hog}"))).hint
    assert "max_processes" in (await runner(bench.command("for _ in {1..20}; do sleep 60 & done; wait"))).hint
    late = await runner(bench.command("echo first; sleep 60", timeout=1))
    assert (late.stdout, late.timed_out) == ("first\n", True)
    await eventually(lambda: not running(podman))


@slow
@pytest.mark.parametrize("engine", ["podman", "docker"])
async def test_a_dead_workers_container_is_removed(request, engine, podman, bench):
    argv = [sys.executable, Path(__file__).with_name("host.py"), "container"]
    env = {**os.environ, "LANGCHAIN_AGENT_SKILLS_ENGINE": request.getfixturevalue(engine)}
    with subprocess.Popen(argv, stdin=subprocess.PIPE, text=True, env=env) as host:
        order = {"workspace": str(bench.workspace), "command": "touch ready; sleep 600"}
        print(json.dumps(order), file=host.stdin, flush=True)
        await eventually((bench.workspace / "ready").exists)
        assert running(podman)
        host.kill()
    await eventually(lambda: not running(podman))


@slow
async def test_the_default_turns_to_containers_where_no_sandbox_works(podman, bench):
    runner = DefaultRunner()
    runner._candidates, runner._containers = [], Containers(BASE_IMAGE, [podman])
    assert (await runner(bench.command("true"))).backend == "container"
    runner._containers.close()


async def test_with_no_sandbox_and_no_engine_nothing_runs(bench, monkeypatch):
    monkeypatch.setenv("LANGCHAIN_AGENT_SKILLS_ENGINE", shlex.quote(str(bench.skill / "absent")))
    runner = DefaultRunner()
    runner._candidates = []
    with pytest.raises(NoSandboxError, match="absent: it is not installed"):
        await runner(bench.command("touch ran"))
    assert not (bench.workspace / "ran").exists()


def test_a_drive_becomes_a_folder():
    assert inside(PureWindowsPath(r"C:\Users\me\my skill")) == "/c/Users/me/my skill"


def test_a_connection_that_is_not_read_holds_up_only_itself():
    one, other = socket.socketpair()
    unread, far = socket.socketpair()

    def connect(purpose):
        return far if purpose == "unread" else frames.answered(b"yes")

    with one, other, unread:
        host = frames.Pipe(one.makefile("rb"), one.makefile("wb"), connect, is_host=True)
        guest = frames.Pipe(other.makefile("rb"), other.makefile("wb"), connect, is_host=False)
        serving = [frames.spawn(host.serve), frames.spawn(guest.serve)]
        with host.open("unread") as flooded:
            flooded.settimeout(0.3)
            with pytest.raises(TimeoutError):
                flooded.sendall(bytes(50 * 2**20))
            assert host.ask("other") == b"yes"
        one.shutdown(socket.SHUT_RDWR)
        for thread in serving:
            thread.join()
