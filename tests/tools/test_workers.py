"""Threads that move between processes, on a real PostgreSQL."""

import contextlib
import fcntl
import json
import os
import subprocess
import sys
import uuid

import pytest

from langchain_agent_skills import SkillToolkit
from tests.support import ROOT, wait_until, write_skill


@pytest.fixture
def thread(in_tmp_path):
    return uuid.uuid4().hex


@pytest.fixture(params=["middleware", "graph"])
def worker(request, postgres_url, thread):
    @contextlib.contextmanager
    def start(step):
        argv = [sys.executable, "-m", "tests.tools.worker", postgres_url, thread, request.param, step]
        env = {**os.environ, "PYTHONPATH": str(ROOT)}
        with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env) as process:
            try:
                yield lambda: json.loads(process.stdout.readline())
            finally:
                process.kill()

    return start


def test_paused_in_one_process_and_finished_in_another(worker, thread, tmp_path):
    write_skill(tmp_path / "kit", files={"job.sh": "cat in.txt; echo ran >> log"})
    workspace = SkillToolkit().workspace(thread)
    workspace.write("in.txt", "input")
    with worker("ask") as outcome:
        assert outcome()["paused"]
    with worker("approve") as outcome:
        finished = outcome()
    assert (finished["paused"], finished["skills"]) == (False, ["kit"])
    assert finished["answers"][-1].startswith("input")
    assert workspace.read("log") == b"ran\n"


def is_locked(path):
    with open(path) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def test_killed_in_the_middle_of_an_approved_script(worker, thread, tmp_path):
    hold = "import fcntl, time; f = open('lock', 'w'); fcntl.flock(f, 2); open('log', 'a').write('ran'); time.sleep(99)"
    write_skill(tmp_path / "kit", files={"job.sh": f'python3 -c "{hold}" & wait'})
    workspace = SkillToolkit().workspace(thread)
    with worker("ask") as outcome:
        assert outcome()["paused"]
    with worker("approve"):
        wait_until(lambda: "log" in workspace.files() and workspace.read("log"))
        lock = workspace.path / "lock"
        assert is_locked(lock)
    wait_until(lambda: not is_locked(lock))
    with worker("resume") as outcome:
        resumed = outcome()
    if resumed["paused"]:  # the answer had not reached the database
        with worker("approve") as outcome:
            resumed = outcome()
    assert "was not started again" in resumed["answers"][-1]
    assert workspace.read("log") == b"ran"
