import asyncio
import io
import json
import os
import shutil
import subprocess
import sys
import threading
import uuid
import zipfile
from pathlib import Path

import pytest
from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox

from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.runners import SubprocessRunner
from langchain_agent_skills.runners.remote import RemoteRunner
from langchain_agent_skills.skill.grant import Grant
from tests.support import wait_until

from .conftest import eventually, processes_with


class LocalBackend(BaseSandbox):
    """The protocol, served by this machine."""

    def __init__(self, **env):
        self.uploaded = []
        self.env = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", **env}

    @property
    def id(self):
        return str(id(self))

    def execute(self, command, *, timeout=None):
        merged = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(command, shell=True, env=self.env, timeout=timeout, **merged)
        return ExecuteResponse(output=done.stdout, exit_code=done.returncode)

    def upload_files(self, files):
        for path, data in files:
            Path(path).write_bytes(data)
            self.uploaded.append(Path(path))
        return [FileUploadResponse(path=path) for path, _ in files]

    def download_files(self, paths):
        return [
            FileDownloadResponse(path, Path(path).read_bytes())
            if os.path.exists(path)
            else FileDownloadResponse(path, error="file_not_found")
            for path in paths
        ]


async def test_files_in_files_out(bench):
    bench.file("core.py", "def shout(text): return text.upper()")
    template = bench.file("assets/end.txt", "!")
    (bench.workspace / "in.txt").write_text("hello")
    (kept := bench.workspace / "kept.txt").touch()
    before = kept.stat().st_ino, kept.stat().st_mtime_ns
    code = """
        import os, sys, core
        assert "my skill" not in sys.argv[1]
        os.makedirs("out/empty")
        open("out/结果.txt", "w").write(core.shout(open("in.txt").read()) + open(sys.argv[1]).read() + input())
        os.remove("in.txt")
        os.symlink(sys.argv[1], "link")
        print(os.path.abspath("out"), os.environ["KEY"])
        sys.exit("warning")
    """
    backend = LocalBackend()
    request = bench.script(code, args=(str(template),), stdin="?", grant=Grant(env={"KEY": "hunter2"}))
    result = await RemoteRunner(backend)(request)
    assert (result.stdout, result.stderr) == (f"{bench.workspace}/out [secret]\n", "warning\n")
    assert (result.exit_code, result.backend) == (1, "remote")
    assert sorted(path.name for path in bench.workspace.rglob("*")) == ["empty", "kept.txt", "out", "结果.txt"]
    assert (bench.workspace / "out/结果.txt").read_text() == "HELLO!?"
    assert (kept.stat().st_ino, kept.stat().st_mtime_ns) == before
    assert not backend.uploaded[-1].parent.exists()


async def test_command_sees_the_skill_and_grants_but_nothing_private(bench, tmp_path):
    for name in ("assets/a.txt", ".env", "spaces/other/canary"):
        bench.file(name, "a")
    (data := tmp_path / "data").write_text("b")
    (workspace := bench.skill / "spaces/own").mkdir()
    (workspace / "link").symlink_to(data)
    (bench.skill / "assets/alias").symlink_to("a.txt")
    (bench.skill / "leak").symlink_to("spaces/other/canary")
    command = f"cat assets/alias {data}; ls -A; ls -A '{bench.skill}'"
    result = await RemoteRunner(LocalBackend())(bench.command(command, workspace=workspace, grant=Grant(read=(data,))))
    assert (result.stdout, result.stderr) == ("abassets\n", "")


async def test_conversations_on_one_backend_never_overlap(bench):
    class Watched(LocalBackend):
        def download_files(self, paths):
            assert {path.parent for path in self.uploaded if path.name == "in.zip" and path.exists()} == {
                Path(paths[0]).parent
            }
            return super().download_files(paths)

    backend = Watched()
    runner = RemoteRunner(lambda request: backend)
    results = await asyncio.gather(*(runner(bench.command(f"echo {number}")) for number in range(3)))
    assert [result.stdout for result in results] == ["0\n", "1\n", "2\n"]


async def test_timeout_keeps_output_and_files(bench):
    marker = f"90.{uuid.uuid4().int % 10**12}"
    result = await RemoteRunner(LocalBackend(), timeout=1)(bench.command(f"echo a | tee a; sleep {marker}"))
    assert (result.stdout, result.timed_out, (bench.workspace / "a").read_text()) == ("a\n", True, "a\n")
    assert not processes_with(marker)


async def test_cancellation_reaches_the_remote_run(bench):
    marker = f"90.{uuid.uuid4().int % 10**12}"
    task = asyncio.ensure_future(RemoteRunner(LocalBackend())(bench.command(f"sleep {marker}")))
    await eventually(lambda: processes_with(marker))
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()
    assert not processes_with(marker)


@pytest.mark.parametrize("name", ["workspace/../other/x", "/x", "skill/x", "workspace/link/x", "workspace//x"])
@pytest.mark.parametrize("deleting", [False, True])
async def test_returned_names_cannot_leave_the_workspace(bench, name, deleting):
    (other := bench.workspace.with_name("other")).mkdir()
    (other / "x").write_text("canary")
    (bench.workspace / "link").symlink_to(other)
    name = str(other / "x") if name == "/x" else name

    class Lying(LocalBackend):
        def execute(self, command, *, timeout=None):
            return ExecuteResponse(output="", exit_code=0)

        def upload_files(self, files):
            return []

        def download_files(self, paths):
            with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
                archive.writestr("result.json", json.dumps({"deleted": [name] if deleting else []}))
                archive.writestr("workspace/fine" if deleting else name, "changed")
            return [FileDownloadResponse(paths[0], buffer.getvalue())]

    with pytest.raises(SkillError, match="leads out of the workspace"):
        await RemoteRunner(Lying())(bench.command("true"))
    assert (other / "x").read_text() == "canary"


async def test_failures_become_errors_for_the_model(bench):
    def down(request):
        raise ConnectionError("service is down")

    with pytest.raises(SkillError, match="service is down"):
        await RemoteRunner(down)(bench.command("true"))
    with pytest.raises(SkillError, match="max_transfer_mb"):
        await RemoteRunner(LocalBackend(), max_transfer_mb=1)(bench.command("head -c 2000000 /dev/zero > big"))
    with pytest.raises(SkillError, match="needs no-such-language"):
        await RemoteRunner(LocalBackend())(bench.script("#!/usr/bin/env no-such-language\n", "odd"))


@pytest.mark.parametrize("download_raises", [False, True])
async def test_a_backends_own_timeout_is_reported_and_no_running_job_loses_its_folder(bench, tmp_path, download_raises):
    class Impatient(LocalBackend):
        def execute(self, command, *, timeout=None):
            if timeout is None:
                return super().execute(command)
            self.job = subprocess.Popen(command, shell=True, env=self.env)
            threading.Thread(target=self.job.wait).start()
            wait_until((tmp_path / "started").exists)
            return ExecuteResponse(output="Gave up waiting after 120 s", exit_code=None)

        def download_files(self, paths):
            if download_raises:
                raise RuntimeError("no such file")
            return super().download_files(paths)

    watch = f'touch {tmp_path}/started; while [ -d "$WORKSPACE" ]; do sleep 0.01; done; touch {tmp_path}/lost'
    backend = Impatient()
    with pytest.raises(SkillError, match="Gave up waiting after 120 s") as failure:
        await RemoteRunner(backend)(bench.command(watch))
    assert "Python" not in str(failure.value)
    assert backend.job.wait() == 0
    assert not (tmp_path / "lost").exists()
    assert not backend.uploaded[-1].parent.exists()


async def test_a_backend_without_python_says_so(bench, tmp_path):
    (tmp_path / "bin").mkdir()
    for program in ("mkdir", "touch", "cat", "chmod", "rm"):
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    backend = LocalBackend(PATH=str(tmp_path / "bin"))
    with pytest.raises(SkillError, match=r"needs Python 3\.9"):
        await RemoteRunner(backend)(bench.command("true"))
    assert not backend.uploaded[-1].parent.exists()


async def test_the_home_and_shared_files_travel_but_hidden_ones_do_not(bench, tmp_path):
    for name in ("home", "engine", "engine/admin"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a").write_text(name)
    bench.file("scripts/.env", "SECRET")
    folders = {"home": tmp_path / "home", "shared": (tmp_path / "engine",), "hidden": (tmp_path / "engine/admin",)}
    command = 'cd "$SKILL_DIR"; cat ~/a ../engine/a; ls -A ../engine scripts; echo new > ~/b'
    result = await RemoteRunner(LocalBackend())(bench.command(command, **folders))
    assert result.stdout.split() == ["homeengine../engine:", "a", "scripts:"]
    assert (tmp_path / "home/b").read_text() == "new\n"


@pytest.mark.parametrize("runner", [RemoteRunner(LocalBackend()), SubprocessRunner()], ids=["remote", "subprocess"])
async def test_a_list_of_hosts_that_cannot_be_enforced_is_refused(bench, runner):
    with pytest.raises(SkillError, match="cannot hold a run to a list of hosts"):
        await runner(bench.command("touch ran", grant=Grant(hosts=("api.example.com",))))
    assert not (bench.workspace / "ran").exists()
