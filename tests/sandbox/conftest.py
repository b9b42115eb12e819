import asyncio
import os
import textwrap
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest

from langchain_agent_skills.runners import ContainerRunner, SandboxRunner, SubprocessRunner
from langchain_agent_skills.skill.request import RunRequest
from tests.containers import BASE_IMAGE

SANDBOXES = ("bubblewrap", "landlock")


def pytest_collection_modifyitems(config, items):
    """Leave out what cannot apply to a container, since a containment test that skips fails in CI."""
    left_out = {item for item in items if _cannot_apply(item)}
    items[:] = [item for item in items if item not in left_out]
    config.hook.pytest_deselected(items=list(left_out))


def _cannot_apply(item):
    params = item.callspec.params if hasattr(item, "callspec") else {}
    if "container" not in (params.get("world"), params.get("confined")):
        return False
    # The tests run podman as root, so an ordinary user has no engine.
    return params["user"] != "root" or item.get_closest_marker("native_only") is not None


@cache
def shared_runner(name):
    return SubprocessRunner() if name == "subprocess" else SandboxRunner(backend=name)


_container_runners = []


@cache
def shared_container_runner():
    return ContainerRunner(BASE_IMAGE)


def make_runner(name, **options):
    if name == "container":
        _container_runners.append(ContainerRunner(BASE_IMAGE, **options) if options else shared_container_runner())
        return _container_runners[-1]
    runner = shared_runner(name)
    if name == "subprocess":
        return SubprocessRunner(**options)
    if (report := runner.report()).backend is None:
        pytest.skip(f"{name} does not work here: {report.passed_over[name]}")
    return SandboxRunner(backend=name, **options) if options else runner


@pytest.fixture(params=("subprocess", *SANDBOXES, pytest.param("container", marks=pytest.mark.slow)))
def backend(request, monkeypatch):
    if request.param == "container":
        monkeypatch.setenv("LANGCHAIN_AGENT_SKILLS_ENGINE", request.getfixturevalue("podman"))
    yield request.param
    while _container_runners:
        _container_runners.pop().close()


@pytest.fixture
def runner(backend):
    return make_runner(backend)


@pytest.fixture(params=SANDBOXES)
def sandbox(request):
    return make_runner(request.param)


@dataclass
class Bench:
    """A skill and a workspace, and requests that use them."""

    skill: Path
    workspace: Path

    def file(self, name, content):
        path = self.skill / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        return path

    def request(self, **fields):
        return RunRequest(**{"workspace": self.workspace, "skill_dir": self.skill, "skill_name": "demo", **fields})

    def script(self, content, name="scripts/run.py", **fields):
        return self.request(script=self.file(name, content), **fields)

    def command(self, command, **fields):
        return self.request(command=command, **fields)


@pytest.fixture
def bench(tmp_path):
    made = Bench(tmp_path / "my skill", tmp_path / "workspaces" / "one")
    made.skill.mkdir()
    made.workspace.mkdir(parents=True)
    return made


def processes_with(marker):
    """Return the live processes whose command line holds `marker`."""
    if not os.path.exists("/proc/self"):
        pytest.skip("finding processes needs /proc")
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            if marker.encode() in Path(f"/proc/{pid}/cmdline").read_bytes():
                found.append(int(pid))
        except OSError:
            continue
    return found


async def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        await asyncio.sleep(0.02)
