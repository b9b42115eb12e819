"""The host's own proxy is used as the host would use it."""

import base64
import json
import socket
import threading

import pytest

from langchain_agent_skills._util.hosts import Host
from langchain_agent_skills.sandbox.proxy.upstream import upstream_for
from tests.proxy.servers import KEY, Server

LOGIN = "Basic " + base64.b64encode(b"corp:p@ss").decode()


def tunnel_to(server):
    """Return a route that answers any CONNECT with a tunnel to `server`."""

    def copy(source, target):
        try:
            while data := source.recv(65536):
                target.sendall(data)
        except OSError:
            return

    def tunnel(handler):
        with socket.create_connection(server.server_address) as sock:
            handler.start()
            threading.Thread(target=copy, args=(sock, handler.connection), daemon=True).start()
            copy(handler.connection, sock)
            sock.shutdown(socket.SHUT_RDWR)
        handler.close_connection = True

    return tunnel


@pytest.mark.parametrize("key", [KEY, None])
@pytest.mark.parametrize("uses_tls", [False, True])
def test_a_name_that_only_the_hosts_proxy_knows(api, stack, trusted, client_for, monkeypatch, dns, uses_tls, key):
    corporate = stack.enter_context(Server(trusted[0] if uses_tls else None))
    corporate.routes["CONNECT"] = tunnel_to(api)
    monkeypatch.setenv("HTTPS_PROXY", corporate.url.replace("//", "//corp:p%40ss@"))
    client = client_for("far.test", key=key)
    assert json.loads(client.fetch("https://far.test:443", headers=client.bearer).data) == {"authorised": bool(key)}
    assert [(seen.path, seen.headers["Proxy-Authorization"]) for seen in corporate.seen] == [("far.test:443", LOGIN)]
    assert api.seen[0].headers["Proxy-Authorization"] is None
    assert "corp" not in str(client.env)


def test_plain_http_is_forwarded_but_with_no_secret(plain, client_for, monkeypatch):
    monkeypatch.setenv("http_proxy", f"corp:p%40ss@{plain.entry}")
    client = client_for("far.test")
    assert client.fetch("http://far.test/a?b").status == 200
    with client.tunnel("far.test:80") as sock:
        sock.sendall(b"GET /c HTTP/1.1\r\nHost: far.test\r\n\r\n")
        assert sock.recv(12) == b"HTTP/1.1 200"
    assert client.fetch("http://far.test/", headers=client.bearer).status == 403
    assert [seen.path for seen in plain.seen] == ["http://far.test/a?b", "http://far.test/c"]
    assert plain.seen[0].headers["Proxy-Authorization"] == LOGIN


def test_the_rules_hold_behind_the_hosts_proxy(plain, client_for, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", plain.url)
    client = client_for("api.test")
    for target in ("far.test:443", "api.test:443"):  # one is not listed, and one leads to loopback
        with pytest.raises(ConnectionRefusedError, match="403"):
            client.tunnel(target)
    assert plain.connections == 0


def test_its_refusal_is_reported_without_its_password(plain, client_for, monkeypatch):
    plain.routes["CONNECT"] = lambda h: h.reply(b"p@ss is wrong", 407)
    for url, said in [(plain.url, "answered 407 for far.test"), (f"socks5://{plain.entry}", "must be an http")]:
        monkeypatch.setenv("HTTPS_PROXY", url.replace("//", "//corp:p%40ss@"))
        with pytest.raises(ConnectionRefusedError, match=said) as refused:
            client_for("far.test").tunnel("far.test:443")
        assert "corp" not in str(refused.value)


@pytest.mark.parametrize(
    ("no_proxy", "name", "is_direct"),
    [
        ("a.test, b.test", "b.test", True),
        (".B.test", "x.b.test", True),
        ("*.b.test", "x.b.test", True),
        ("b.test", "ab.test", False),
        ("b.test:443", "b.test", True),
        ("b.test:8443", "b.test", False),
        ("10.0.0.0/8", "10.1.2.3", True),
        ("10.0.0.0/8", "b.test", False),
        ("*", "b.test", True),
        ("", "127.0.0.1", True),
        ("", "b.test", False),
    ],
)
def test_no_proxy(monkeypatch, no_proxy, name, is_direct):
    monkeypatch.setenv("ALL_PROXY", "http://corporate.test:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert (upstream_for("https", Host(name, 443)) is None) == is_direct
