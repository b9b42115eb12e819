"""Real origins on this machine, and short ways to ask a source."""

import contextlib
import hashlib
import io
import os
import shutil
import socket
import subprocess
import threading
import zipfile
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from langgraph.runtime import Runtime

from langchain_agent_skills._util.bridge import run_sync
from langchain_agent_skills._util.lru import LRU
from langchain_agent_skills.sources.base import list_source
from tests.support import wait_until


def skill_md(name, description="Does a thing."):
    return f"---\nname: {name}\ndescription: {description}\n---\n\nInstructions of {name}.\n"


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def listed(source, **runtime):
    return run_sync(list_source(source, Runtime(**runtime)))


def names(source, **runtime):
    return [skill.name for skill in listed(source, **runtime)]


@contextlib.contextmanager
def elsewhere(folder):
    """Act as a worker on another machine: with another cache, and with writes that this process does not hear of."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LANGCHAIN_AGENT_SKILLS_CACHE", str(folder / "other-cache"))
        patch.setattr("langchain_agent_skills.sources.store.source._writes", LRU())
        yield


def cached_text(cache):
    return "".join(file.read_text("latin-1") for file in (cache / "sources").rglob("*") if file.is_file())


def git(folder, *arguments):
    if not shutil.which("git"):
        pytest.skip("Needs git.")
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    environment = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
    command = ["git", "-C", str(folder), *identity, *arguments]
    return subprocess.run(command, env=environment, check=True, capture_output=True, text=True).stdout.strip()


def commit(folder, files=None):
    if not (write(folder, files or {}) / ".git").exists():
        git(folder, "init", "--initial-branch=main")
    git(folder, "add", "--all")
    git(folder, "commit", "--message=Change")
    return git(folder, "rev-parse", "HEAD")


class WebServer(ThreadingHTTPServer):
    """Serves `body` at any path. While `flowing` is clear, it stops half way through."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.body, self.status, self.requests = b"", 200, []
        self.flowing, self.stalled = threading.Event(), threading.Event()
        self.flowing.set()

    def downloads(self):
        return [request for request in self.requests if request.command == "GET"]


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.body = self.server.body
        self.server.requests.append(self)
        self.send_response(self.server.status)
        self.send_header("Content-Length", str(len(self.body)))
        self.send_header("WWW-Authenticate", "Basic")
        self.send_header("ETag", hashlib.sha256(self.body).hexdigest())
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(self.body[: len(self.body) // 2])
            if not self.server.flowing.is_set():
                self.server.stalled.set()
                self.server.flowing.wait()
            self.wfile.write(self.body[len(self.body) // 2 :])

    def log_message(self, *arguments):
        return


class _SiteHandler(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self)
        path, _, query = self.path.partition("?")
        if path in self.server.redirects:
            self.send_response(302)
            self.send_header("Location", self.server.redirects[path])
            self.end_headers()
        elif self.server.speaks_git and "git-upload-pack" in self.path:
            self.answer_as_git(path, query)
        else:
            super().do_GET()

    do_POST = do_GET

    def answer_as_git(self, path, query):
        environment = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": self.directory,
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        request = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = subprocess.run(["git", "http-backend"], input=request, env=environment, capture_output=True).stdout
        self.send_response(404 if answer.startswith(b"Status: 404") else 200)
        self.flush_headers()
        self.wfile.write(answer)

    def log_message(self, *arguments):
        return


@contextlib.contextmanager
def site(folder, speaks_git=False):
    """Serve a folder's files, and its repositories as a forge does, on a loopback port."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_SiteHandler, directory=folder)) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.requests, server.redirects, server.speaks_git = [], {}, speaks_git
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextlib.contextmanager
def serving(app):
    """Run an MCP server's ASGI app on a loopback port, and give its URL."""
    import uvicorn

    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            wait_until(lambda: server.started)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        finally:
            server.should_exit = True
            thread.join()
