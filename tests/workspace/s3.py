"""A real S3-compatible server on loopback, for the tests of workers that share no disk."""

import json
import os
import shutil
import socket
import subprocess
import uuid

import pytest

from tests.support import wait_until

KEY, SECRET = "test-key", "test-secret"


def free_ports(count):
    probes = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [probe.getsockname()[1] for probe in probes]
    for probe in probes:
        probe.close()
    return ports


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """Yields a bucket's URL, the environment that reaches it, and a client."""
    weed = os.environ.get("TEST_SEAWEEDFS") or shutil.which("weed")
    if not weed:
        pytest.skip("No S3 server: install SeaweedFS, and set TEST_SEAWEEDFS to its `weed` program.")
    s3fs = pytest.importorskip("s3fs")
    folder = tmp_path_factory.mktemp("s3")
    user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    options = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = free_ports(len(options))
    command = [weed, "server", "-s3", "-s3.config=s3.json", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
    command += ["-master.telemetry=false", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=64", "-volume.max=32"]
    command += ["-volume.minFreeSpace=10MiB", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    command += [f"-{option}={port}" for option, port in zip(options, ports, strict=True)]
    endpoint, bucket = f"http://127.0.0.1:{ports[0]}", f"agents-{uuid.uuid4().hex[:8]}"
    environment = {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "no_proxy": "127.0.0.1",
    }

    def is_up():
        assert server.poll() is None, (folder / "log").read_text()
        try:
            socket.create_connection(("127.0.0.1", ports[0])).close()
        except OSError:
            return False
        return True

    with (
        pytest.MonkeyPatch.context() as patch,
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, env={"HOME": str(folder)}) as server,
    ):
        try:
            for name, value in environment.items():
                patch.setenv(name, value)
            wait_until(is_up)
            client = s3fs.S3FileSystem(key=KEY, secret=SECRET, endpoint_url=endpoint, use_listings_cache=False)
            client.mkdir(bucket)
            yield f"s3://{bucket}", environment, client
        finally:
            server.kill()
