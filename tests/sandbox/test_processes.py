import asyncio
import json
import os
import subprocess
import sys
import tempfile
import tracemalloc
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from langchain_agent_skills.runners import SandboxRunner, SubprocessRunner

from .conftest import eventually, make_runner, processes_with

pytestmark = pytest.mark.containment


@pytest.fixture
def marker():
    return f"90.{uuid.uuid4().int % 10**12}"


def family(marker, then):
    """A child, and a grandchild that leaves the session, is orphaned and ignores SIGTERM."""
    orphan = f"(trap '' TERM; setsid sh -c 'touch ready; exec sleep {marker}' &)"
    return f"sleep {marker} & {orphan}; until [ -e ready ]; do sleep 0.01; done; echo partial; {then}"


async def test_nothing_outlives_a_finished_run(runner, bench, marker):
    result = await runner(bench.command(family(marker, "exit 3")))
    assert (result.stdout, result.exit_code) == ("partial\n", 3)
    assert not processes_with(marker)


async def test_timeout_ends_the_tree_and_keeps_output(backend, bench, marker):
    result = await make_runner(backend, timeout=1)(bench.command("echo first; " + family(marker, "wait")))
    assert (result.timed_out, result.exit_code) == (True, None)
    assert result.stdout.startswith("first\n")
    assert not processes_with(marker)


async def test_cancellation_ends_the_tree(runner, bench, marker):
    started = asyncio.Event()
    task = asyncio.ensure_future(runner(bench.command(family(marker, "wait"), on_output=lambda *_: started.set())))
    await eventually(started.is_set)
    assert processes_with(marker)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert not processes_with(marker)


@pytest.mark.parametrize("signal", [9, 2], ids=["SIGKILL", "Ctrl-C"])
async def test_death_of_the_host_ends_the_tree(backend, runner, bench, marker, signal, tmp_path, monkeypatch):
    argv, env = [sys.executable, Path(__file__).with_name("host.py"), backend], {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, env=env) as host:
        request = {"workspace": str(bench.workspace), "command": family(marker, "wait")}
        print(json.dumps(request), file=host.stdin, flush=True)
        await eventually((bench.workspace / "ready").exists)
        assert processes_with(marker)
        host.send_signal(signal)
        await eventually(lambda: host.poll() is not None)
    await eventually(lambda: not processes_with(marker))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    await runner(bench.command("true"))
    assert not list(tmp_path.glob("skill-*"))


async def test_huge_output_costs_no_memory(bench):
    streamed = []
    code = "import sys\nprint('head')\nfor _ in range(200): sys.stdout.write('x' * 10**6)\nprint('tail')"
    request = bench.script(code, on_output=lambda _, text: streamed.append(len(text)))
    tracemalloc.start()
    try:
        result = await SubprocessRunner(max_output=100)(request)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.stdout == f"head\n{'x' * 45}\n[... 199,999,910 characters cut ...]\n{'x' * 45}tail\n"
    assert sum(streamed) < 1_000_100
    assert result.overflow["stdout"].endswith("xx\n[... 196,000,010 more characters were not kept ...]\n")
    assert peak < 20_000_000


@pytest.mark.slow
async def test_200_conversations_stay_apart_and_leak_nothing(bench):
    runner = SandboxRunner()
    if not runner.report().backend:
        pytest.skip("no sandbox works here")
    script = bench.file("own.sh", 'echo "$1" >> mine; cat *')
    descriptors = len(os.listdir("/dev/fd"))

    async def converse(number):
        (workspace := bench.workspace.with_name(str(number))).mkdir()
        return (await runner(bench.request(workspace=workspace, script=script, args=(str(number),)))).stdout

    assert await asyncio.gather(*map(converse, range(200))) == [f"{number}\n" for number in range(200)]
    assert len(os.listdir("/dev/fd")) <= descriptors
    assert not processes_with(str(script))


def test_one_bound_holds_across_threads_and_loops(bench):
    runner, request = SubprocessRunner(max_concurrency=1), bench.command("mkdir turn && sleep 0.05 && rmdir turn")
    with ThreadPoolExecutor(4) as threads:
        codes = list(threads.map(lambda _: asyncio.run(runner(request)).exit_code, range(4)))
    assert codes == [0] * 4


async def test_cancelled_while_waiting_never_starts(bench):
    runner = SubprocessRunner(max_concurrency=1)
    first = asyncio.ensure_future(runner(bench.command("until [ -e go ]; do sleep 0.01; done")))
    second = asyncio.ensure_future(runner(bench.command("touch second")))
    await asyncio.sleep(0)
    second.cancel()
    await asyncio.wait([second])
    (bench.workspace / "go").touch()
    await first
    assert (await runner(bench.command("ls"))).stdout == "go\n"
