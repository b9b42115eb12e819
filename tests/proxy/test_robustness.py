"""Broken requests, broken servers, many runs and forks."""

import hashlib
import http.client
import json
import logging
import os
import random
import socket
import ssl
import tempfile
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from langchain_agent_skills.sandbox.proxy import open_proxy, places, server
from langchain_agent_skills.skill.grant import make_grant
from tests.proxy.servers import KEY, Client, proxy_policy, read_all
from tests.support import wait_until

JUNK = [
    b"\r\n",
    b"\n",
    b"\0",
    b" ",
    b":",
    b"@",
    b"\xff",
    b"%",
    b"/",
    b"[",
    b"-1",
    b"9" * 5000,
    b"a" * 70_000,
    b"\x16\3\1",
]
JUNK += [
    b"Transfer-Encoding: chunked\r\n",
    b"Content-Length: 7\r\n",
    b"Host: other.test\r\n",
    b"Upgrade: websocket\r\n",
]


def mutated(rng, data):
    for _ in range(rng.randint(1, 3)):
        at = rng.choice([rng.randrange(len(data) + 1), data.find(b"\n") + 1])
        data = data[:at] + rng.choice([*JUNK, rng.randbytes(3), b""]) + data[at + rng.choice([0, 0, 1, 9, 999]) :]
    return data


def open_sockets():
    with os.scandir("/dev/fd") as descriptors:
        return len(list(descriptors))


@pytest.mark.parametrize("seed", range(3))
def test_broken_requests_hang_nothing_and_leak_nothing(api, plain, other, client_for, caplog, seed):
    rng, client = random.Random(seed), client_for(api.entry, plain.entry)
    api.routes["/"] = plain.routes["/"] = lambda h: h.reply(str(h.seen).encode())
    key, before, answers = client.key, open_sockets(), []
    rest = f"HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {key}\r\nContent-Type: application/json\r\n"
    requests = [
        f'POST {plain.url}/?k={key} {rest}Content-Length: {len(key) + 4}\r\n\r\n["{key}"]',
        f"POST {api.url}/ {rest}Expect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n[]\r\n0\r\n\r\n",
        f"CONNECT {plain.entry} HTTP/1.1\r\nHost: x\r\n\r\nGET / {rest}\r\nGET / {rest}\r\n",
        f"CONNECT {api.entry} HTTP/1.1\r\nHost: x\r\n\r\n\x16\3\1\0\5hello",
    ]
    context = ssl.create_default_context(cafile=client.env["SSL_CERT_FILE"])
    for _ in range(150):
        answers.append(client.raw(mutated(rng, rng.choice(requests).encode())))
    for _ in range(25):
        with context.wrap_socket(client.tunnel(api.entry), server_hostname="127.0.0.1") as tls, suppress(ssl.SSLError):
            tls.sendall(mutated(rng, f"GET / {rest}\r\n".encode()))
            socket.socket.shutdown(tls, socket.SHUT_WR)
            answers.append(read_all(tls))

    assert {b"200", b"400"} <= {answer[9:12] for answer in answers}
    assert "9f8e7d6c" not in f"{answers}{client.notes}{client.refused}"
    assert [record.message for record in caplog.records if record.levelno >= logging.WARNING] == []
    assert other.connections == 0
    assert json.loads(client.fetch(f"{api.url}/check", headers=client.bearer).data) == {"authorised": True}
    wait_until(lambda: open_sockets() <= before)


def test_broken_replies_hang_nothing_and_leak_nothing(plain, client_for, caplog):
    rng, client = random.Random(0), client_for(plain.entry)
    key = KEY.encode()
    whole = b"HTTP/1.1 200 %s\r\nX: %s\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\nY: %s\r\n\r\n"

    def answer(handler):
        handler.wfile.write(mutated(rng, whole % (key, key, len(key), key, key)))
        handler.close_connection = True

    plain.routes["/"] = answer
    answers = [client.raw(f"GET {plain.url} HTTP/1.1\r\nHost: {plain.entry}\r\n\r\n".encode()) for _ in range(200)]
    assert {b"200", b"502"} <= {answer[9:12] for answer in answers}
    assert not any(key in answer for answer in answers)
    assert caplog.records == []


def test_a_length_and_chunks_together_make_one_request(plain, client_for):
    inner = b"GET /second HTTP/1.1\r\nHost: other.test\r\n\r\n"
    head = f"POST {plain.url} HTTP/1.1\r\nHost: {plain.entry}\r\nContent-Type: a/b\r\n"
    head += "Content-Length: 4\r\nTransfer-Encoding: chunked\r\n\r\n"
    client_for(plain.entry).raw(head.encode() + b"%x\r\n%s\r\n0\r\n\r\n" % (len(inner), inner))
    assert [(seen.headers["Content-Length"], seen.body) for seen in plain.seen] == [(None, inner)]


def test_a_server_that_closes_after_each_reply_is_connected_to_again(api, client_for):
    api.routes["/"] = lambda h: h.reply(b"ok", headers={"Connection": "close"})
    with client_for(api.entry).https(api.entry) as connection:
        for method, body in [("GET", b"ok"), ("HEAD", b""), ("GET", b"ok")]:
            connection.request(method, "/")
            assert connection.getresponse().read() == body
    assert api.connections == 3


def test_a_reply_that_is_cut_short_does_not_look_whole(api, client_for):
    def cut(handler):
        handler.start(200, {"Content-Length": 100, "Connection": "close"})
        handler.wfile.write(b"part")

    api.routes["/"] = cut
    with pytest.raises((http.client.HTTPException, OSError)):
        client_for(api.entry).fetch(api.url)


def test_an_answer_that_comes_before_the_upload_ends_is_delivered(api, client_for):
    def too_large(handler):
        handler.reply(b"too large", 413, {"Connection": "close"})

    too_large.reads_body = True
    api.routes["/"] = too_large
    with client_for(api.entry).https(api.entry) as connection:
        connection.request("PUT", "/", headers={"Content-Length": 10**9, "Content-Type": "image/png"})
        with connection.getresponse() as reply:
            assert (reply.status, reply.read()) == (413, b"too large")


@pytest.mark.parametrize("key", [KEY, None], ids=["read", "tunnelled"])
def test_large_bodies_pass_both_ways_in_little_memory(api, client_for, key):
    block, count = random.Random(0).randbytes(1 << 18), 96

    def mirror(handler):
        size = sum(map(len, handler.pieces()))
        handler.stream(block for _ in range(size // len(block)))

    mirror.reads_body = True
    api.routes["/"] = mirror
    received, expected = hashlib.sha256(), hashlib.sha256(block * count)
    with client_for(api.entry, key=key).https(api.entry) as connection:
        tracemalloc.start()
        try:
            connection.request("PUT", "/", (block for _ in range(count)), {"Content-Type": "application/json"})
            reply = connection.getresponse()
            while piece := reply.read(1 << 18):
                received.update(piece)
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert received.digest() == expected.digest()
    assert peak < len(block) * count / 2


@pytest.mark.slow
def test_two_hundred_runs_at_once_each_with_its_own_secret(api):
    all_in_flight = threading.Barrier(200, timeout=120)
    api.routes["/"] = lambda h: (all_in_flight.wait(), h.reply(h.headers["X-Key"][::-1].encode()))

    def run(number):
        grant = make_grant("x", network=[api.entry], secrets={"KEY": f"tenant-{number}"})
        with tempfile.TemporaryDirectory() as folder, open_proxy(proxy_policy(grant), Path(folder)) as proxy:
            client = Client(proxy)
            return client.fetch(api.url, headers={"X-Key": client.key}).data[::-1].decode()

    with ThreadPoolExecutor(200) as pool:
        assert list(pool.map(run, range(200))) == [f"tenant-{number}" for number in range(200)]
    assert [thread.name for thread in threading.enumerate()].count("skills-proxy") == 1


def test_one_run_cannot_take_all_the_connections(plain, client_for, stack, monkeypatch):
    monkeypatch.setattr(server, "MAX_CONNECTIONS", 4)
    greedy, modest = client_for(plain.entry), client_for(plain.entry)
    held = [stack.enter_context(greedy.connect()) for _ in range(5)]
    assert held[-1].recv(1) == b""
    assert "only 4 connections" in greedy.notes[0]
    assert modest.fetch(plain.url).status == 200


@pytest.fixture
def open_as(plain, stack, monkeypatch):
    """Opens proxies for owners, with eight places between them."""
    monkeypatch.setattr(places, "_capacity", lambda: 8)

    def open_one(owner):
        policy = replace(proxy_policy(make_grant("x", network=[plain.entry])), owner=owner)
        client = Client(
            stack.enter_context(open_proxy(policy, Path(stack.enter_context(tempfile.TemporaryDirectory()))))
        )
        stack.enter_context(client.tunnel(plain.entry))  # as the helper's, it needs no place
        return client

    return open_one


def test_the_runs_of_one_owner_leave_places_for_another(plain, open_as, stack, monkeypatch):
    monkeypatch.setattr(server, "_SECONDS_TO_WAIT_FOR_A_PLACE", 0.01)
    for _ in range(4):
        stack.enter_context(open_as("acme").tunnel(plain.entry))
    fifth = open_as("acme")
    assert fifth.raw(b"") == b""
    assert "too many connections" in fifth.notes[0]
    assert open_as("zeta").fetch(plain.url).status == 200


def test_a_burst_beyond_an_owners_share_waits_its_turn(plain, open_as):
    client = open_as("acme")
    with ThreadPoolExecutor(30) as pool:
        assert set(pool.map(lambda _: client.fetch(plain.url).status, range(60))) == {200}
    assert client.notes == ()


def test_the_end_of_a_run_ends_its_connections_and_its_port(api):
    grant = make_grant("x", network=[api.entry])
    with tempfile.TemporaryDirectory() as folder, open_proxy(proxy_policy(grant), Path(folder)) as proxy:
        tunnel, idle = Client(proxy).tunnel(api.entry), Client(proxy).connect()
        proxy.listen_on_loopback()
        sockets = list(proxy._tasks.values())
    with tunnel, idle:
        assert (read_all(tunnel), read_all(idle)) == (b"", b"")
    assert {getattr(resource, "sock", resource).fileno() for resource in sockets} == {-1}


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_has_a_proxy_of_its_own_and_leaves_the_parents_alone(api, client_for):
    with client_for(api.entry).https(api.entry) as connection:
        if (pid := os.fork()) == 0:
            code = 1
            try:
                grant = make_grant("x", network=[api.entry], secrets={"KEY": KEY})
                with tempfile.TemporaryDirectory() as folder, open_proxy(proxy_policy(grant), Path(folder)) as proxy:
                    code = Client(proxy).fetch(api.url).status
            finally:
                os._exit(code)
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 200
        connection.request("GET", "/")
        assert connection.getresponse().read() == b'{"authorised": false}'
