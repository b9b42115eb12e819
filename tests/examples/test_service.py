"""The example service as two worker processes with separate disks, real PostgreSQL and a real S3 server."""

import io
import json
import os
import subprocess
import sys
import uuid
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest

from tests.examples.support import offline_environment
from tests.support import ROOT, wait_until
from tests.workspace.s3 import free_ports, s3  # noqa: F401

pytest.importorskip("fastapi")
pytestmark = pytest.mark.slow
ACME, GLOBEX = (f"{name}-{uuid.uuid4().hex[:8]}" for name in ("acme", "globex"))


class Worker:
    def __init__(self, disk, environment):
        self.disk, self.process = disk, None
        self.environment = environment | {"LANGCHAIN_AGENT_SKILLS_CACHE": str(disk / "cache")}

    def start(self):
        if self.process and self.process.poll() is None:
            return
        [self.port] = free_ports(1)
        command = [sys.executable, "-m", "uvicorn", "--app-dir", ROOT / "examples/service", "service:app"]
        with (self.disk / "log").open("w") as log:
            self.process = subprocess.Popen(
                [*command, "--port", str(self.port)], cwd=self.disk, env=self.environment, stdout=log, stderr=log
            )
        wait_until(self.is_up)

    def is_up(self):
        assert self.process.poll() is None, (self.disk / "log").read_text()
        with suppress(httpx.TransportError):
            return self.call("GET", "/openapi.json").is_success
        return False

    def kill(self):
        self.process.kill()
        self.process.wait()

    def call(self, method, path, tenant=ACME, **options):
        url, headers = f"http://127.0.0.1:{self.port}{path}", {"Authorization": f"Bearer key-{tenant}"}
        return httpx.request(method, url, headers=headers, trust_env=False, timeout=120, **options)

    def events(self, path, body, tenant):
        return [json.loads(line) for line in self.call("POST", path, tenant, json=body).text.splitlines()]

    def ask(self, thread, command, tenant=ACME):
        """Returns the decision that approves the command."""
        [pause] = self.events(f"/threads/{thread}/messages", {"content": command}, tenant)
        assert pause["request"]["args"]["command"].startswith(command)
        return {pause["interrupt"]: {"type": "approve"}}

    def decide(self, thread, decisions, tenant=ACME):
        return self.events(f"/threads/{thread}/decisions", decisions, tenant)

    def upload(self, thread, name, content, tenant=ACME):
        self.call("POST", f"/threads/{thread}/files", tenant, files={"file": (name, content)}).raise_for_status()

    def files(self, thread, tenant=ACME):
        return self.call("GET", f"/threads/{thread}/files", tenant).json()

    def read(self, thread, name, tenant=ACME):
        return self.call("GET", f"/threads/{thread}/files/{name}", tenant).text

    def has_on_disk(self, name):
        return any(name in names for _, _, names in os.walk(self.disk))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, postgres_url, s3):  # noqa: F811
    url, access, _ = s3
    keys = json.dumps({f"key-{tenant}": tenant for tenant in (ACME, GLOBEX)})
    settings = {"API_KEYS": keys, "DATABASE_URL": postgres_url, "WORKSPACE_ROOT": f"{url}/agents", "MODEL": ""}
    pair = [Worker(tmp_path_factory.mktemp("disk"), offline_environment() | access | settings) for _ in range(2)]
    yield pair
    for worker in pair:
        if worker.process:
            worker.kill()


@pytest.fixture
def workers(cluster):
    for worker in cluster:
        worker.start()
    return cluster


def kill_during(worker, thread, decisions, condition):
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(worker.decide, thread, decisions)
        wait_until(condition)
        worker.kill()
        assert isinstance(answer.exception(), httpx.TransportError)


def test_any_worker_takes_any_step_and_tenants_on_one_thread_id_share_nothing(workers):
    one, two = workers
    one.upload("1", "payroll.csv", b"ann,100\n")
    events = one.decide("1", two.ask("1", "tr a-z A-Z < payroll.csv | tee out.csv"))
    assert {"output": "ANN,100\n"} in events
    assert two.read("1", "out.csv") == "ANN,100\n"
    assert two.files("1", GLOBEX) == []
    assert "No such file" in two.decide("1", one.ask("1", "cat payroll.csv", GLOBEX), GLOBEX)[-1]["text"]
    assert two.call("GET", "/threads/1/files/../../x").status_code in (400, 404)
    assert two.call("GET", "/threads/1/files", "nobody").status_code == 401


def test_an_approval_sent_to_both_workers_runs_once(workers):
    decisions = workers[0].ask("twice", "mktemp paid.XXXXXX")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda worker: worker.decide("twice", decisions), workers))
    assert len(workers[0].files("twice")) == 1


def test_a_worker_killed_during_an_approval_or_a_run_loses_no_file_and_runs_nothing_twice(workers):
    one, two = workers
    one.upload("run", "in.txt", b"kept")
    decisions = one.ask("run", "echo paid >> log; touch started; sleep 50")
    one.kill()
    one.start()
    kill_during(one, "run", decisions, lambda: one.has_on_disk("started"))
    assert "not started again" in two.decide("run", {})[-1]["text"]
    assert not two.has_on_disk("started")
    assert two.read("run", "in.txt") == "kept"


def test_a_worker_killed_while_saving_leaves_the_old_files_or_the_new(workers, s3):  # noqa: F811
    (url, _, client), (one, two) = s3, workers
    one.upload("save", "in.txt", b"kept")
    before = len(client.find(url))
    decisions = one.ask("save", "for n in $(seq 1500); do echo $n > part-$n; done")
    kill_during(one, "save", decisions, lambda: len(client.find(url)) > before + 10)
    assert len(two.files("save")) in (1, 1501)
    assert two.read("save", "in.txt") == "kept"
    assert "not started again" in two.decide("save", {})[-1]["text"]


def test_erasure_leaves_nothing_in_the_bucket_or_on_either_disk(workers, s3):  # noqa: F811
    (url, _, client), (one, two) = s3, workers
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        zipped.writestr("own/SKILL.md", "---\nname: own\ndescription: Ours.\n---\nDo it.")
    assert one.call("POST", "/skills", GLOBEX, files={"file": ("own.zip", archive.getvalue())}).json() == []
    one.upload("gone", "contract.txt", b"terms", GLOBEX)
    one.upload("stays", "other.txt", b"other")
    assert two.read("gone", "contract.txt", GLOBEX) == "terms"
    assert two.has_on_disk("contract.txt")

    one.call("DELETE", "/tenant", GLOBEX).raise_for_status()
    assert two.decide("stays", two.ask("stays", "cat other.txt"))[-1]["text"].startswith("other")
    assert [name for name in client.find(url) if "globex" in name] == []
    assert [worker.has_on_disk("contract.txt") for worker in workers] == [False, False]
    assert two.files("gone", GLOBEX) == []
