"""The image of examples/service, built with no image registry and run as Docker and Kubernetes would run it."""

import json
import os
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from filelock import FileLock

from tests.containers import BASE_IMAGE, call
from tests.support import ROOT

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not os.environ.get("TEST_INSTALL"), reason="Downloads packages: set TEST_INSTALL=1."),
]

IMAGE = "localhost/service"
JOB = Path(__file__).with_name("job.py")

# Packages come from wherever this machine gets them.
BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
ONLINE = ["--network", "host", "--volume", f"{BUNDLE}:{BUNDLE}:ro"]
INDEX = [f"{name}={BUNDLE}" for name in ("PIP_CERT", "SSL_CERT_FILE")]
INDEX += [f"{name}={os.environ[name]}" for name in ("PIP_INDEX_URL", "UV_DEFAULT_INDEX") if name in os.environ]
INDEX_VARIABLES = [f"--env={setting}" for setting in INDEX]
INSTALLING = [*ONLINE, *INDEX_VARIABLES]

RESTRICTED = [
    *("--read-only", "--read-only-tmpfs=false", "--tmpfs", "/tmp:rw,exec,mode=1777"),
    *("--cap-drop", "all", "--security-opt", "no-new-privileges", "--user", "54321:54321", "--passwd=false"),
]

# podman allows these to any container, and Docker only to one that has CAP_SYS_ADMIN, or to none.
DENIED = {
    *("unshare", "setns", "mount", "umount", "umount2", "pivot_root", "keyctl"),
    *("fsconfig", "fsmount", "fsopen", "fspick", "mount_setattr", "move_mount", "open_tree"),
}
NAMESPACE_FLAGS = 0x7E020000  # every CLONE_NEW* that clone takes


def dockers_profile():
    profile = json.loads(Path("/usr/share/containers/seccomp.json").read_text())
    for rule in profile["syscalls"]:
        rule["names"] = [name for name in rule["names"] if name not in {*DENIED, "clone", "clone3"}]
    no_namespace = {"index": 0, "value": NAMESPACE_FLAGS, "valueTwo": 0, "op": "SCMP_CMP_MASKED_EQ"}
    profile["syscalls"] = [
        *(rule for rule in profile["syscalls"] if rule["names"]),
        {"names": sorted(DENIED), "action": "SCMP_ACT_ERRNO", "errnoRet": 1},
        {"names": ["clone"], "action": "SCMP_ACT_ALLOW", "args": [no_namespace]},
        {"names": ["clone3"], "action": "SCMP_ACT_ERRNO", "errnoRet": 38},  # ENOSYS, so libc uses clone
    ]
    return profile


@pytest.fixture(scope="session")
def run(podman, tmp_path_factory):
    """The start of a command that runs a container under Docker's profile. One process builds the image for all."""
    folder = tmp_path_factory.getbasetemp()
    archive = (folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / "service.tar"
    with FileLock(f"{archive}.lock"):
        is_built = archive.exists()
        if not is_built:
            arguments = [f"--build-arg={setting}" for setting in (f"BASE_IMAGE={BASE_IMAGE}", *INDEX)]
            options = [*ONLINE, *arguments, "--layers=false", "--pull=never", "--tag", IMAGE]
            call(podman, "build", *options, "--file", ROOT / "examples/service/Dockerfile", ROOT)
            if "PYTEST_XDIST_WORKER" in os.environ:
                call(podman, "save", "--output", f"{archive}.part", IMAGE)
                os.rename(f"{archive}.part", archive)
    if is_built:
        call(podman, "load", "--input", archive)
    profile = folder / "seccomp.json"
    profile.write_text(json.dumps(dockers_profile()))
    return [podman, "run", "--rm", "--init", "--pull=never", "--security-opt", f"seccomp={profile}"]


def job(run, options, *scripts):
    return json.loads(call(*run, *options, IMAGE, "python", "-c", JOB.read_text(), *scripts))


def test_the_profile_refuses_namespaces(run):
    options = ["--network", "none", IMAGE, "sh", "-c", "unshare --user true 2>&1; true"]
    assert "Operation not permitted" in call(*run, *options)


@pytest.mark.parametrize("settings", [[], RESTRICTED], ids=["docker", "kubernetes"])
def test_a_job_that_needs_a_package_finishes(run, settings):
    done = job(run, [*INSTALLING, *settings], "table.py")
    assert done["table"] == "total  42", done


@pytest.mark.parametrize("settings", [[], RESTRICTED], ids=["docker", "kubernetes"])
def test_doctor_passes(run, settings):
    said = call(*run, "--network", "none", *settings, IMAGE, "langchain-agent-skills", "doctor")
    assert "runs are traced" in said
    assert "A real run worked" in said


def test_a_warm_cache_serves_a_container_that_is_offline(run, tmp_path):
    tmp_path.chmod(0o777)
    cache = ["--env", "LANGCHAIN_AGENT_SKILLS_CACHE=/cache", *INDEX_VARIABLES]
    job(run, [*ONLINE, *cache, "--volume", f"{tmp_path}:/cache"], "table.py")
    done = job(run, ["--network", "none", *cache, "--volume", f"{tmp_path}:/cache:ro"], "table.py")
    assert done["table"] == "total  42", done


@pytest.mark.usefixtures("in_tmp_path")  # podman leaves a file named oom in the current folder
def test_at_the_memory_limit_the_run_ends_and_the_application_goes_on(run):
    options = ["--network", "none", "--memory", "512m", "--memory-swap", "512m"]
    *stopped, later = job(run, options, *["workers.py"] * 3, "small.py")["results"]
    assert len(stopped) == 3
    for result in stopped:
        assert "memory" in result.lower()
        assert "all joined" not in result
    assert later == "42"


@contextmanager
def serving(run, database):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = {"UVICORN_HOST": "127.0.0.1", "UVICORN_PORT": port, "DATABASE_URL": database}
    settings |= {"WORKSPACE_ROOT": "/tmp/workspaces", "API_KEYS": '{"key": "acme"}'}
    options = [*RESTRICTED, "--network", "host", *(f"--env={name}={value}" for name, value in settings.items())]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([*run, *options, "--timeout", "200", IMAGE], text=True, **pipes) as service:
        try:
            log = ""
            while "Uvicorn running" not in log:
                line = service.stdout.readline()
                assert line, log
                log += line
            headers = {"Authorization": "Bearer key"}
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=120) as client:
                yield client
        finally:
            service.terminate()
            service.communicate()


def test_the_service_runs_an_approved_command(run, postgres_url):
    with serving(run, postgres_url) as client:
        events = client.post("/threads/image/messages", json={"content": "expr 6 \\* 7 > answer.txt"}).text
        pause = json.loads(events.splitlines()[-1])["interrupt"]
        said = client.post("/threads/image/decisions", json={pause: {"type": "approve"}}).text
        assert client.get("/threads/image/files/answer.txt").text == "42\n", said
