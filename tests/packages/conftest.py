"""A Python index and an npm registry on loopback, and a toolkit that installs from them."""

import base64
import hashlib
import io
import json
import os
import shutil
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.sandbox.conftest import backend, bench, runner, sandbox  # noqa: F401


class FileServer(ThreadingHTTPServer):
    def __init__(self, folder):
        self.folder, self.requests = folder, []

        class Handler(SimpleHTTPRequestHandler):
            def log_request(handler, *_):
                self.requests.append(handler.path)

            def log_message(*_):
                pass

        super().__init__(("127.0.0.1", 0), partial(Handler, directory=folder))
        self.url = f"http://127.0.0.1:{self.server_port}"

    @contextmanager
    def serving(self):
        with self:
            threading.Thread(target=self.serve_forever, args=(0.01,)).start()
            try:
                yield self
            finally:
                self.shutdown()

    def was_asked_for(self, name):
        return any(name in path for path in self.requests)


class Index(FileServer):
    def publish(self, name, files, version="1.0", metadata=""):
        (folder := self.folder / name.replace("_", "-")).mkdir(parents=True, exist_ok=True)
        path = folder / f"{name}-{version}-py3-none-any.whl"
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
            info = f"{name}-{version}.dist-info"
            files = {
                **files,
                f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{metadata}",
                f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            }
            for file, text in {**files, f"{info}/RECORD": "".join(f"{file},,\n" for file in files)}.items():
                wheel.writestr(file, text)
        return path


class Registry(FileServer):
    def publish(self, name, files, **fields):
        manifest, archive = {"name": name, "version": "1.0.0", **fields}, io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w:gz") as tar:
            for file, text in {**files, "package.json": json.dumps(manifest)}.items():
                entry = tarfile.TarInfo(f"package/{file}")
                entry.size = len(text.encode())
                tar.addfile(entry, io.BytesIO(text.encode()))
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / f"{name}.tgz").write_bytes(archive.getvalue())
        digest = base64.b64encode(hashlib.sha512(archive.getvalue()).digest()).decode()
        versions = {
            "1.0.0": {**manifest, "dist": {"tarball": f"{self.url}/{name}.tgz", "integrity": f"sha512-{digest}"}}
        }
        (self.folder / name).write_text(
            json.dumps({"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": versions})
        )


@pytest.fixture
def index(tmp_path, monkeypatch):
    """`demo-lib` is not well known. `tabulate` and `python-docx` are."""
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_"))]:
        monkeypatch.delenv(name)
    with Index(tmp_path / "index").serving() as server:
        server.wheel = server.publish("demo_lib", {"demo_lib.py": "WORD = 'installed'"})
        server.publish("tabulate", {"tabulate.py": "WORD = 'tabulate 1'"})
        server.publish("python_docx", {"docx.py": "WORD = 'docx'"})
        monkeypatch.setenv("LANGCHAIN_AGENT_SKILLS_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
        monkeypatch.setenv("UV_DEFAULT_INDEX", server.url)
        yield server


@pytest.fixture
def registry(tmp_path, monkeypatch):
    """`demo-js` is not well known. `marked` is."""
    if not shutil.which("npm"):
        pytest.skip("npm is not installed")
    with Registry(tmp_path / "registry").serving() as server:
        server.publish("demo-js", {"index.js": "module.exports = 'demo-js'"})
        files = {"index.js": "module.exports = 'marked'", "cli.js": "#!/usr/bin/env node\nconsole.log('its command')"}
        server.publish("marked", files, bin={"marked": "cli.js"})
        monkeypatch.setenv("LANGCHAIN_AGENT_SKILLS_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("npm_config_registry", server.url)
        yield server
