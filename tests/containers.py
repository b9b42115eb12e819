"""Real container engines, with no daemon and no image registry. `.ci/rootfs` builds the root that TEST_ROOTFS names.

Each test process has a store of its own, so it sees only its own containers. The base image is imported once, into a
store beside the root, which all of them read. Give a container pipes for all three streams: with `--user`, runc hands
whatever they are to that user, `/dev/null` included.
"""

import os
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from filelock import FileLock

BASE_IMAGE = "localhost/base"

# No bridge is made, and no limit is asked for that the machine may refuse.
CONFIGURATION = '[containers]\nnetns = "none"\ncgroups = "no-conmon"\ndefault_ulimits = []\n'

# A relative parent keeps containers inside the limits of whoever runs the tests.
COMMAND = """#!/bin/sh
case "$1" in run | create | build) verb=$1; shift; set -- "$verb" --cgroup-parent {cgroup} "$@" ;; esac
exec {words} "$@"
"""


def call(*words, timeout=240):
    """Return what a command prints, and fail with all that it said if it fails."""
    done = subprocess.run(words, input="", capture_output=True, text=True, timeout=timeout)
    assert done.returncode == 0, f"{words} exited with {done.returncode}:\n{done.stdout}\n{done.stderr}"
    return done.stdout


def installed(name):
    return shutil.which(name) or pytest.skip(f"Needs the {name} command.")


def write_command(path, words, cgroup):
    path.parent.mkdir()
    path.write_text(COMMAND.format(cgroup=cgroup, words=shlex.join(map(str, words))))
    path.chmod(0o755)
    return str(path)


@contextmanager
def private_podman(store=None, images=None):
    """Yield a `podman` command that shares nothing with the machine's, and then remove all that it started."""
    program = installed("podman")
    state = Path(tempfile.mkdtemp(prefix="podman-", dir="/tmp"))  # podman refuses a long path
    (state / "net").mkdir()
    (state / "containers.conf").write_text(CONFIGURATION)
    words = [
        *("/usr/bin/env", f"CONTAINERS_CONF={state / 'containers.conf'}", program),
        *("--root", store or state / "store", "--runroot", state / "run", "--tmpdir", state / "tmp"),
        *("--network-config-dir", state / "net", "--cgroup-manager", "cgroupfs", "--events-backend", "none"),
        *("--runtime", installed("runc"), "--storage-driver", "overlay"),
        *("--storage-opt", "overlay.skip_mount_home=true"),
        *(("--storage-opt", f"overlay.imagestore={images}") if images else ()),
    ]
    command = write_command(state / "podman" / "podman", words, cgroup=state.name)
    try:
        yield command
    finally:
        remove_containers(command, state)
        remove_cgroups(state.name)
        shutil.rmtree(state)


def remove_containers(command, state, patience=45):
    """A `podman run` can stall while it holds its container's lock, and only its death frees the lock."""
    remove = (command, "rm", "--all", "--force", "--time", "0")
    try:
        call(*remove, timeout=patience)
    except subprocess.TimeoutExpired:
        own = os.fsencode(f"\0--runroot\0{state / 'run'}\0")  # only this store's commands have it
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if own in (process / "cmdline").read_bytes():
                    os.kill(int(process.name), signal.SIGKILL)
        call(*remove)


def remove_cgroups(name):
    for folder, _, _ in os.walk("/sys/fs/cgroup", topdown=False):
        if name in Path(folder).parts:
            os.rmdir(folder)


def imported(root):
    """Return a store that holds the root as the base image."""
    images = root.with_name(f"{root.name}.images")
    with FileLock(f"{images}.lock"):
        if not (images / "complete").exists():
            shutil.rmtree(images, ignore_errors=True)
            with private_podman(store=images) as podman, tempfile.NamedTemporaryFile(suffix=".tar") as archive:
                call("tar", "-C", root, "-cf", archive.name, ".")
                call(podman, "import", archive.name, BASE_IMAGE)
            for database in ("libpod", "db.sql"):  # it names the state that has just been removed
                call("rm", "-rf", images / database)
            (images / "complete").touch()
    return images


@pytest.fixture(scope="session")
def podman():
    """The path of a `podman` command that has `BASE_IMAGE`. It is alone in its folder, which can go on PATH."""
    root = os.environ.get("TEST_ROOTFS")
    if not root:
        pytest.skip("No root for a container: build one with .ci/rootfs and set TEST_ROOTFS.")
    if os.geteuid():
        pytest.skip("The tests run podman as root.")
    with private_podman(images=imported(Path(root).resolve())) as command:
        yield command


@pytest.fixture(scope="session")
def docker(podman):
    """The same for the real `docker` client, which talks to the service of that podman."""
    state = Path(podman).parents[1]
    address = state / "api.sock"
    words = [installed("docker"), "--config", state / "docker", "--host", f"unix://{address}"]
    with socket.socket(socket.AF_UNIX) as listener, (state / "service.log").open("w") as log:
        # The service is handed a socket that already listens, so nobody has to wait for it to start.
        listener.bind(str(address))
        listener.listen()
        activate = 'LISTEN_PID=$$ LISTEN_FDS=1 exec "$0" system service --time 0 3<&0 </dev/null'
        service = subprocess.Popen(["sh", "-c", activate, podman], stdin=listener, stdout=log, stderr=log)
    try:
        yield write_command(state / "docker" / "docker", words, cgroup=state.name)
    finally:
        service.terminate()
        service.wait()
