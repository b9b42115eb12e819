"""A Python index and an npm registry on the loopback, and a way to run real installers against them."""

import base64
import hashlib
import io
import json
import os
import sys
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import uv

from langchain_agent_skills._util import run_sync
from langchain_agent_skills.packages import Gateway
from langchain_agent_skills.sandbox import Command, Folders, Policy

PIP = f"{sys.executable} -m pip"
UV = uv.find_uv_bin()


class Index(ThreadingHTTPServer):
    """Serves `pages`, to those who send `login` if that is set, and keeps the paths that were `asked` for."""

    def __init__(self, context=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if context:
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if context else 'http'}://127.0.0.1:{self.server_port}"
        self.pages, self.asked, self.login = {}, [], None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        pass

    def wheel(self, name, *needs, version="1.0", extras=()):
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        lines += [f"Provides-Extra: {extra}" for extra in extras] + [f"Requires-Dist: {need}" for need in needs]
        data, info = io.BytesIO(), f"{name}-{version}.dist-info"
        with zipfile.ZipFile(data, "w") as archive:
            archive.writestr(f"{name}.py", f"version = {version!r}")
            archive.writestr(f"{info}/METADATA", "\n".join(lines) + "\n")
            archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            archive.writestr(f"{info}/RECORD", "")
        return self.list_file(name, f"{name}-{version}-py3-none-any.whl", data.getvalue())

    def list_file(self, name, file_name, data):
        self.pages[f"/files/{file_name}"] = data
        link = f'<a href="../../files/{file_name}#sha256={hashlib.sha256(data).hexdigest()}">{file_name}</a>'
        self.pages[f"/simple/{name}/"] = self.pages.get(f"/simple/{name}/", b"") + link.encode()
        return data

    def npm(self, name, **fields):
        manifest = {"name": name, "version": "1.0.0", **fields}
        path = f"/npm/{name}/-/{name.rpartition('/')[2]}-1.0.0.tgz"
        data = self.pages[path] = tarball({"package/package.json": json.dumps(manifest), "package/index.js": ""})
        integrity = "sha512-" + base64.b64encode(hashlib.sha512(data).digest()).decode()
        versions = {"1.0.0": {**manifest, "dist": {"tarball": self.url + path, "integrity": integrity}}}
        page = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": versions}
        self.pages[f"/npm/{name}"] = json.dumps(page).encode()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.asked.append(self.path)
        body = self.server.pages.get(unquote(self.path))
        status = 404 if body is None else 200
        if self.server.login and self.headers["Authorization"] != self.server.login:
            status, body = 401, None
        self.send_response(status)
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        self.wfile.write(body or b"")

    do_POST = do_PUT = do_GET


def tarball(files):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as tar:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            tar.addfile(entry, io.BytesIO(text.encode()))
    return data.getvalue()


def use_only(index, monkeypatch, folder):
    """Make `index` the user's only index and registry, and give them an empty cache."""
    for name in list(os.environ):
        if name.lower().startswith(("pip_", "uv_", "npm_config_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("PIP_INDEX_URL", f"{index.url}/simple")
    monkeypatch.setenv("npm_config_userconfig", str(folder / "npmrc"))
    monkeypatch.setenv("npm_config_globalconfig", str(folder / "global-npmrc"))
    monkeypatch.setenv("npm_config_registry", f"{index.url}/npm/")
    monkeypatch.setenv("LANGCHAIN_AGENT_SKILLS_CACHE", str(folder / "cache"))


def run_behind_gateway(backend, work, script, allowed, **rights):
    """Return the result of a shell script, the gateway's record, and the names that it asked about."""
    asked = []
    work.mkdir(parents=True, exist_ok=True)

    async def allows(registry, name):
        asked.append(name)
        return name in allowed

    async def run():
        gateway = Gateway(allows, projects=[work])
        policy = Policy(read=(Path(UV),), write=(work,), services=(gateway,), **rights)
        sandbox = await backend.open(Folders(work))
        try:
            machine = await sandbox.prepare(policy)
            env = {"PATH": os.pathsep.join(machine.search_path), "HOME": machine.home, "TMPDIR": machine.tmp}
            env["UV_PYTHON"] = sys.executable
            process = await sandbox.start(Command(["sh", "-ec", script], work, env, machine=machine), policy)
            return await process.wait(), gateway.record, asked
        finally:
            await sandbox.close()

    return run_sync(run())
