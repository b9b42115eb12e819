"""A run reaches the hosts of its grant and no other."""

import json
import socket
import ssl
import threading

import httpx
import pytest

from langchain_agent_skills._util.hosts import Host
from langchain_agent_skills.sandbox.proxy.addresses import is_public, may_connect
from langchain_agent_skills.sandbox.proxy.certificates import Authority
from tests.proxy.servers import KEY, Server, read_all

with_and_without_a_secret = pytest.mark.parametrize("key", [KEY, None], ids=["read", "tunnelled"])
NOT_PUBLIC = """
    127.0.0.1 127.8.8.8 0.0.0.0 10.0.0.5 172.16.0.1 192.168.1.1 169.254.169.254 100.100.100.200 168.63.129.16
    192.0.0.192 224.0.0.1 255.255.255.255 :: ::1 fe80::1 fe80::1%eth0 fd00:ec2::254 fec0::1 ff02::1 ::ffff:127.0.0.1
    ::ffff:169.254.169.254 ::10.0.0.5 64:ff9b::a9fe:a9fe 2002:a00:5:: 2001::1
""".split()  # noqa: SIM905


@pytest.mark.parametrize("address", NOT_PUBLIC)
def test_addresses_that_are_not_public(address):
    assert not is_public(address)


@pytest.mark.parametrize("address", ["93.184.216.34", "172.32.0.1", "2606:2800:220:1::1", "64:ff9b::5db8:d822"])
def test_addresses_that_are_public(address):
    assert is_public(address)


@pytest.mark.parametrize(
    ("entry", "allowed"),
    [
        ("10.0.0.5:8443", True),
        ("10.0.0.5", True),
        ("10.0.0.5:8000", False),
        ("10.0.0.50", False),
        ("a.test:8443", False),
    ],
)
def test_a_private_address_must_be_spelt_out(entry, allowed):
    assert may_connect(Host("10.0.0.5", 8443), [entry]) == allowed


@with_and_without_a_secret
def test_a_wildcard_covers_the_names_below_it_on_its_port(api, other, client_for, dns, key):
    client = client_for(f"*.api.test:{api.port}", api.entry, key=key)
    assert client.fetch(f"https://cdn.api.test:{api.port}").status == 200
    refused = (f"api.test:{api.port}", f"cdnapi.test:{api.port}", f"cdn.api.test:{other.port}", "other.test:443")
    for target in refused:
        with pytest.raises(ConnectionRefusedError, match=f"403 .* reach {target.removesuffix(':443')}"):
            client.tunnel(target)
    assert client.refused == (*refused[:3], "other.test")
    assert (dns.asked, other.connections) == (("cdn.api.test",), 0)


def test_a_name_that_leads_to_loopback_needs_its_address_listed(api, client_for):
    client = client_for(f"api.test:{api.port}")
    with pytest.raises(ConnectionRefusedError, match="loopback or private"):
        client.tunnel(f"api.test:{api.port}")
    assert (client.refused, api.connections) == ((f"api.test:{api.port}",), 0)
    assert "must list the address too" in client.notes[0]


@pytest.mark.parametrize(
    "spelling", ["127.1", "0x7f000001", "2130706433", "0177.0.0.1", "[::ffff:127.0.0.1]", "0.0.0.0"]
)
def test_no_other_spelling_reaches_an_address(api, client_for, dns, spelling):
    with pytest.raises(ConnectionRefusedError):
        client_for(f"api.test:{api.port}").tunnel(f"{spelling}:{api.port}")
    assert (api.connections, dns.asked) == (0, ())


@with_and_without_a_secret
def test_it_connects_to_the_address_that_it_checked_and_checks_again_next_time(api, client_for, dns, stack, key):
    second = stack.enter_context(Server(address=("127.0.0.2", api.port)))
    dns["api.test"] = ["127.0.0.1", "127.0.0.2"]
    client = client_for(f"api.test:{api.port}", api.entry, key=key)
    assert client.fetch(f"https://api.test:{api.port}").status == 200
    with pytest.raises(ConnectionRefusedError):
        client.tunnel(f"api.test:{api.port}")
    assert (api.connections, second.connections) == (1, 0)


@with_and_without_a_secret
def test_the_tls_name_must_be_the_tunnels(api, client_for, key):
    client = client_for(f"api.test:{api.port}", api.entry, key=key)
    with pytest.raises((ssl.SSLError, ConnectionError)), client.https(f"api.test:{api.port}", tls_name="other.test"):
        pass
    assert f"cannot ask for other.test:{api.port}" in client.notes[0]


def test_the_host_header_and_the_url_must_be_the_tunnels(api, client_for):
    client = client_for(f"api.test:{api.port}", f"other.test:{api.port}", api.entry)
    for target, host in [("/", "other.test"), ("/", "api.test:1"), (f"https://other.test:{api.port}/", "api.test")]:
        with client.https(f"api.test:{api.port}") as connection:
            connection.request("GET", target, headers={"Host": host, **client.bearer})
            with connection.getresponse() as reply:
                assert reply.status == 403
    assert api.seen == []


@with_and_without_a_secret
def test_the_host_header_of_plain_http_is_checked_too(plain, client_for, key):
    client = client_for(plain.entry, key=key)
    assert client.fetch(plain.url, headers={"Host": "other.test"}).status == 403
    with client.tunnel(plain.entry) as sock:
        sock.sendall(b"GET / HTTP/1.1\r\nHost: other.test\r\n\r\n")
        assert read_all(sock).startswith(b"HTTP/1.1 403")
    assert plain.seen == []


def test_each_request_on_one_connection_is_checked(plain, client_for):
    with client_for(plain.entry).plain() as connection:
        statuses = []
        for url in (plain.url, plain.url, f"http://other.test:{plain.port}"):
            connection.request("GET", url)
            with connection.getresponse() as reply:
                statuses.append((reply.status, bool(reply.read())))
    assert (statuses, plain.connections) == ([(200, True), (200, True), (403, True)], 1)


@pytest.mark.parametrize("fault", ["unknown authority", "wrong name"])
def test_a_server_that_the_host_would_not_trust_gets_nothing(stack, trusted, client_for, fault):
    server = stack.enter_context(Server(Authority() if fault == "unknown authority" else trusted[0]))
    server.context.sni_callback = None
    client = client_for(f"api.test:{server.port}", server.entry)
    reply = client.fetch(f"https://api.test:{server.port}", headers=client.bearer)
    assert (reply.status, server.seen) == (502, [])
    assert "is not trusted" in client.notes[0]


def test_another_runs_stand_in_and_authority_are_worth_nothing(api, client_for):
    one, two = client_for(api.entry), client_for(api.entry)
    assert json.loads(two.fetch(api.url, headers=one.bearer).data) == {"authorised": False}
    two.env["SSL_CERT_FILE"] = one.env["SSL_CERT_FILE"]
    with pytest.raises(ssl.SSLCertVerificationError):
        two.fetch(api.url)


def test_a_port_on_the_hosts_loopback_needs_that_runs_password(plain, client_for):
    one, two = client_for(plain.entry).proxy, client_for(plain.entry).proxy
    port = one.listen_on_loopback()
    two.listen_on_loopback()
    urls = [f"http://127.0.0.1:{port}", two.environment(port)["HTTP_PROXY"], one.environment(port)["HTTP_PROXY"]]
    assert [httpx.get(plain.url, proxy=url).status_code for url in urls] == [407, 407, 200]
    assert [seen.headers["Proxy-Authorization"] for seen in plain.seen] == [None]


def test_the_runs_files_hold_no_private_key(api, client_for, trusted, tmp_path, monkeypatch):
    combined = tmp_path / "combined.pem"
    combined.write_bytes(Authority().pem + b"-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(combined))
    client = client_for(api.entry)
    client.fetch(api.url)
    contents = b"".join(file.read_bytes() for file in client.proxy.socket_path.parent.rglob("*") if file.is_file())
    assert (contents.count(b"BEGIN CERTIFICATE"), b"PRIVATE" in contents) == (3, False)


@pytest.mark.parametrize("greeting", [b"", b"220 ready\r\n"])
def test_a_tunnel_carries_protocols_other_than_http(client_for, stack, greeting):
    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))

    def serve():
        with listener.accept()[0] as sock:
            sock.sendall(greeting)
            sock.sendall(read_all(sock)[::-1])

    threading.Thread(target=serve, daemon=True).start()
    entry = f"127.0.0.1:{listener.getsockname()[1]}"
    with client_for(entry, key=None).tunnel(entry) as sock:
        assert sock.recv(len(greeting)) == greeting
        sock.sendall(b"\0\1\2")
        sock.shutdown(socket.SHUT_WR)
        assert read_all(sock) == b"\2\1\0"


def test_a_host_with_a_secret_is_never_tunnelled(plain, client_for):
    plain.routes["/"] = lambda h: h.reply(KEY.encode())
    with client_for(plain.entry).tunnel(plain.entry) as sock:
        sock.sendall(b" GET / HTTP/1.0\r\n\r\n")  # not HTTP to us, though it is to this server
        assert read_all(sock).startswith(b"HTTP/1.1 400")
    assert plain.seen == []


def test_websockets_pass_unless_the_host_has_a_secret(plain, client_for):
    def switch(handler):
        handler.start(101, {"Connection": "Upgrade", "Upgrade": "websocket"})
        handler.wfile.write(handler.rfile.read(4).upper())
        handler.close_connection = True

    plain.routes["/"] = switch
    request = (
        f"GET {plain.url} HTTP/1.1\r\nHost: {plain.entry}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nping"
    )
    assert client_for(plain.entry, key=None).raw(request.encode()).endswith(b"\r\n\r\nPING")
    assert client_for(plain.entry).raw(request.encode()).startswith(b"HTTP/1.1 501 WebSockets")
