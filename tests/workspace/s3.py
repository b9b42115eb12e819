"""S3-compatible servers on loopback: two real ones, and a mock whose faults a test chooses."""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest

from tests.support import wait_until

KEY, SECRET = "test-key", "test-secret"


def free_ports(count):
    probes = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [probe.getsockname()[1] for probe in probes]
    for probe in probes:
        probe.close()
    return ports


def program(variable, name):
    found = os.environ.get(variable) or shutil.which(name)
    if not found:
        pytest.skip(f"No S3 server: put `{name}` on PATH, or set {variable} to that program.")
    return found


def seaweedfs(folder):
    """Returns the command, its environment and its port."""
    user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    options = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = free_ports(len(options))
    command = [program("TEST_SEAWEEDFS", "weed"), "server", "-s3", "-s3.config=s3.json", "-dir=."]
    command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
    command += ["-master.telemetry=false", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=64", "-volume.max=32"]
    command += ["-volume.minFreeSpace=10MiB", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    command += [f"-{option}={port}" for option, port in zip(options, ports, strict=True)]
    return command, {}, ports[0]


def minio(folder):
    """Returns the command, its environment and its port."""
    [port] = free_ports(1)
    command = [program("TEST_MINIO", "minio"), "server", "data", "--address", f"127.0.0.1:{port}"]
    settings = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
    return command, settings, port


@contextlib.contextmanager
def reaching(port):
    """Points this process's S3 clients at a port, and yields the environment that does so."""
    s3fs = pytest.importorskip("s3fs")
    environment = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "no_proxy": "127.0.0.1",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()  # a client keeps the address that it first had
        yield environment


@contextlib.contextmanager
def running(kind, folder):
    """Yields a bucket's URL, the environment that reaches it, and a client."""
    s3fs = pytest.importorskip("s3fs")
    command, settings, port = kind(folder)
    settings |= {"HOME": str(folder), "PATH": os.defpath}
    bucket = f"agents-{uuid.uuid4().hex[:8]}"

    def is_up():
        assert server.poll() is None, (folder / "log").read_text()
        try:
            socket.create_connection(("127.0.0.1", port)).close()
        except OSError:
            return False
        return True

    with (
        reaching(port) as environment,
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, env=settings) as server,
    ):
        try:
            wait_until(is_up)
            endpoint = environment["AWS_ENDPOINT_URL"]
            client = s3fs.S3FileSystem(key=KEY, secret=SECRET, endpoint_url=endpoint, use_listings_cache=False)
            client.mkdir(bucket)
            yield f"s3://{bucket}", environment, client
        finally:
            server.kill()


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with running(seaweedfs, tmp_path_factory.mktemp("s3")) as reached:
        yield reached


class MockBucket(BaseHTTPRequestHandler):
    """Its server has `objects`, the `faults` of the next writes, and the `locked` keys that cannot be deleted."""

    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    @property
    def key(self):
        return unquote(urlsplit(self.path).path).lstrip("/").partition("/")[2]

    def body(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def answer(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Last-Modified", self.date_time_string())
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def refuse(self, status, code):
        self.answer(status, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode())

    def do_PUT(self):
        data, objects = self.body(), self.server.objects
        fault = self.server.faults.pop(0) if self.server.faults else None
        if fault == "conflict":
            return self.refuse(409, "ConditionalRequestConflict")
        if fault == "denied":
            return self.refuse(403, "AccessDenied")
        if self.headers.get("If-None-Match") and self.key in objects:
            return self.refuse(412, "PreconditionFailed")
        objects[self.key] = data
        if fault == "stored, then 500":
            return self.refuse(500, "InternalError")
        if fault == "stored, then silence":
            self.close_connection = True
            return None
        return self.answer(200)

    def do_GET(self):
        objects = dict(self.server.objects)
        if self.key:
            return self.answer(200, objects[self.key]) if self.key in objects else self.refuse(404, "NoSuchKey")
        query = dict(parse_qsl(urlsplit(self.path).query))
        prefix, rows = query.get("prefix", ""), set()
        for key in filter(lambda key: key.startswith(prefix), objects):
            first, slash, _ = key.removeprefix(prefix).partition("/")
            if slash and query.get("delimiter"):
                rows.add(f"<CommonPrefixes><Prefix>{prefix}{first}/</Prefix></CommonPrefixes>")
            else:
                rows.add(f"<Contents><Key>{key}</Key><Size>{len(objects[key])}</Size></Contents>")
        listing = f"<ListBucketResult><KeyCount>{len(rows)}</KeyCount>{''.join(sorted(rows))}</ListBucketResult>"
        return self.answer(200, listing.encode())

    def do_HEAD(self):
        self.do_GET()

    def do_DELETE(self):
        if self.key in self.server.locked:
            return self.refuse(403, "AccessDenied")
        self.server.objects.pop(self.key, None)
        return self.answer(204)

    def do_POST(self):
        failures = ""
        for key in re.findall("<Key>(.*?)</Key>", self.body().decode()):
            if key in self.server.locked:
                failures += f"<Error><Key>{key}</Key><Code>AccessDenied</Code></Error>"
            else:
                self.server.objects.pop(key, None)
        self.answer(200, f"<DeleteResult>{failures}</DeleteResult>".encode())


@pytest.fixture
def mock_s3(monkeypatch):
    """Yields the server of a `MockBucket`, which has its `url`."""
    monkeypatch.setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required")
    with ThreadingHTTPServer(("127.0.0.1", 0), MockBucket) as server, reaching(server.server_port):
        server.objects, server.faults, server.locked = {}, [], set()
        server.url = f"s3://mock-{uuid.uuid4().hex[:8]}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
