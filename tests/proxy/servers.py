"""Servers of our own on loopback, and a client that speaks to a proxy byte by byte."""

import http.client
import json
import socket
import ssl
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

from langchain_agent_skills import prompts
from langchain_agent_skills.runners.translation import policy_of
from langchain_agent_skills.sandbox import (
    HostRefused,
    Limits,
)
from langchain_agent_skills.skill import RunRequest

KEY = "Zq7/real+KEY=9f8e7d6c5b4a"


@dataclass
class Seen:
    method: str
    path: str
    headers: http.client.HTTPMessage
    body: bytes

    def __str__(self):
        return f"{self.method} {self.path}\n{self.headers}{self.body.decode(errors='replace')}"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_any(self):
        route = self.server.routes.get(urlsplit(self.path).path if self.command != "CONNECT" else "CONNECT")
        body = b"" if getattr(route, "reads_body", False) else b"".join(self.pieces())
        self.seen = Seen(self.command, self.path, self.headers, body)
        self.server.seen.append(self.seen)
        if route:
            return route(self)
        return self.reply(json.dumps({"authorised": self.headers["Authorization"] == f"Bearer {KEY}"}).encode())

    do_GET = do_HEAD = do_POST = do_PUT = do_CONNECT = handle_any

    def pieces(self):
        if self.headers["Transfer-Encoding"]:
            while size := int(self.rfile.readline(), 16):
                yield self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        left = int(self.headers["Content-Length"] or 0)
        while left and (piece := self.rfile.read(min(left, 1 << 18))):
            left -= len(piece)
            yield piece

    def start(self, status=200, headers=(), reason=None):
        self.send_response(status, reason)
        for name, value in dict(headers).items():
            self.send_header(name, value)
        self.end_headers()

    def reply(self, body=b"", status=200, headers=(), reason=None):
        self.start(status, {"Content-Length": len(body), **dict(headers)}, reason)
        if self.command != "HEAD":
            self.wfile.write(body)

    def stream(self, pieces, headers=()):
        self.start(200, {"Transfer-Encoding": "chunked", **dict(headers)})
        for piece in pieces:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """Records what it is sent. With an authority it speaks HTTPS, under any name."""

    request_queue_size = 256

    def __init__(self, authority=None, address=("127.0.0.1", 0)):
        super().__init__(address, Handler)
        self.port, self.seen, self.routes, self.connections = self.server_address[1], [], {}, 0
        self.entry = f"{address[0]}:{self.port}"
        self.url = f"{'https' if authority else 'http'}://{self.entry}"
        self.context = authority and authority.context_for(address[0])
        if authority:
            self.context.sni_callback = lambda tls, name, _: (
                name and setattr(tls, "context", authority.context_for(name))
            )

    def server_bind(self):  # the inherited one looks its own name up
        self.socket.bind(self.server_address)
        self.server_address = self.socket.getsockname()

    def finish_request(self, request, address):
        self.connections += 1
        with suppress(OSError, ValueError):
            if self.context:
                request = self.context.wrap_socket(request, server_side=True)
            with request:
                super().finish_request(request, address)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def proxy_policy(grant):
    return policy_of(RunRequest(workspace=Path(), grant=grant), Limits())


class Client:
    """Stands where a run would."""

    def __init__(self, proxy):
        self.proxy = proxy
        self.env = proxy.environment(1)
        self.key = self.env.get("KEY")
        self.bearer = {"Authorization": f"Bearer {self.key}"}

    @property
    def refused(self):
        return tuple(event.host for event in self.proxy.events if isinstance(event, HostRefused))

    @property
    def notes(self):
        return tuple(prompts.sandbox.note(event) for event in self.proxy.events if not isinstance(event, HostRefused))

    def connect(self):
        sock = socket.socket(socket.AF_UNIX)
        sock.settimeout(30)
        sock.connect(str(self.proxy.socket_path))
        return sock

    def raw(self, data):
        """Send bytes, hang up, and return all that comes back."""
        with self.connect() as sock:
            with suppress(ConnectionError):
                sock.sendall(data)
                sock.shutdown(socket.SHUT_WR)
            return read_all(sock)

    def tunnel(self, target):
        sock = self.connect()
        sock.sendall(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n".encode())
        answer = b""
        while not answer.endswith(b"\r\n\r\n") and (byte := sock.recv(1)):
            answer += byte
        if not answer.startswith(b"HTTP/1.1 200"):
            sock.close()
            raise ConnectionRefusedError(answer.decode().partition("\r")[0])
        return sock

    @contextmanager
    def https(self, target, tls_name=None):
        name, _, port = target.rpartition(":")
        context = ssl.create_default_context(cafile=self.env["SSL_CERT_FILE"])
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        connection = http.client.HTTPConnection(name, int(port))
        connection.auto_open = False
        with context.wrap_socket(self.tunnel(target), server_hostname=tls_name or name) as connection.sock:
            yield connection

    @contextmanager
    def plain(self):
        connection = http.client.HTTPConnection("unused")
        connection.auto_open = False
        with self.connect() as connection.sock:
            yield connection

    def fetch(self, url, body=None, headers=None, method=None):
        """Return the reply, with its body as `data`."""
        parts = urlsplit(url)
        is_secure = parts.scheme == "https"
        with self.https(parts.netloc) if is_secure else self.plain() as connection:
            target = url.removeprefix(f"https://{parts.netloc}") or "/"
            connection.request(method or ("POST" if body else "GET"), target, body, headers or {})
            with connection.getresponse() as reply:
                reply.data = reply.read()
            return reply


def read_all(sock):
    data = b""
    with suppress(ConnectionError):
        while piece := sock.recv(65536):
            data += piece
    return data
