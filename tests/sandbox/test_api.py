import subprocess
import sys
from typing import get_args

import pytest

from langchain_agent_skills import prompts
from langchain_agent_skills.sandbox import (
    Bubblewrap,
    Command,
    Containers,
    Folders,
    Landlock,
    LeftRunning,
    LimitReached,
    Limits,
    Policy,
    SandboxError,
    TracedLandlock,
    Unconfined,
    events,
)
from tests.containers import BASE_IMAGE

from .conftest import eventually

pytestmark = pytest.mark.containment


@pytest.fixture(
    scope="module", params=[Bubblewrap, Landlock, TracedLandlock, pytest.param(Containers, marks=pytest.mark.slow)]
)
def confining(request):
    if request.param is Containers:
        backend = Containers(BASE_IMAGE, [request.getfixturevalue("podman")])
        request.addfinalizer(backend.close)
        return backend
    backend = request.param()
    if not backend.works():
        pytest.skip(backend.problem)
    return backend


@pytest.fixture
async def opened(confining, bench):
    sandbox = await confining.open(Folders(bench.workspace))
    yield sandbox
    await sandbox.close()


async def test_rights_belong_to_a_process(opened, bench):
    work, command = bench.workspace, Command(["sh", "-c", "echo more >> file"], bench.workspace)
    writer, reader = (
        await opened.start(command, Policy(write=(work,))),
        await opened.start(command, Policy(read=(work,))),
    )
    assert (await writer.wait()).exit_code == 0
    assert (await reader.wait()).exit_code != 0
    assert (work / "file").read_text() == "more\n"


async def test_a_process_is_written_to_while_it_runs_and_ends_with_its_sandbox(opened, bench):
    process = await opened.start(
        Command(["cat"], bench.workspace, is_interactive=True), Policy(read=(bench.workspace,))
    )
    process.write("hello\n")
    await eventually(lambda: process.output() == "hello\n")
    await opened.close()
    assert (await process.wait()).exit_code == 137


async def test_events_are_data(opened, bench):
    policy = Policy(write=(bench.workspace,), limits=Limits(processes=3))
    many = await opened.start(
        Command(["sh", "-c", "for _ in 1 2 3 4 5 6; do sleep 60 & done; wait"], bench.workspace), policy
    )
    one = await opened.start(Command(["sh", "-c", "sleep 60 &"], bench.workspace), policy)
    assert (await many.wait()).events[0] == LimitReached("processes", 3)
    assert (await one.wait()).events == (LeftRunning(),)


async def test_a_backend_refuses_hosts_that_it_cannot_enforce(bench):
    sandbox = await Unconfined().open(Folders(bench.workspace))
    with pytest.raises(SandboxError) as raised:
        await sandbox.start(Command(["true"], bench.workspace), Policy(hosts=("api.test",)))
    assert raised.value.reason == "no_host_lists"


def test_every_failure_and_refusal_has_words():
    assert {*prompts.sandbox._FAILURES, "no_sandbox"} == set(get_args(events.Failure))
    assert set(prompts.sandbox._REFUSALS) == set(get_args(events.Cause))


def test_the_proxy_is_not_imported_until_it_is_needed():
    code = "import sys, langchain_agent_skills.sandbox; print(*{'cryptography', 'h11'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "\n"
