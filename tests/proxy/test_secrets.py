"""Real values go into requests, and come out of replies."""

import base64
import gzip
import html
import http.client
import json
import threading
import zlib
from urllib.parse import parse_qs, quote, quote_plus, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from langchain_agent_skills.sandbox.proxy.relay import SMALL_BODY
from langchain_agent_skills.sandbox.proxy.scrubbing import Scrubber, spellings_of
from langchain_agent_skills.skill.grant import make_grant
from tests.proxy.servers import KEY

AWKWARD = 'pä ss"wo\\rd&=+/<9f8e7d6c'
ENCODINGS = {
    "plain": str,
    "url": lambda text: quote(text, safe=""),
    "url, slashes kept": quote,
    "url twice": lambda text: quote(quote(text, safe=""), safe=""),
    "form": quote_plus,
    "json": json.dumps,
    "json twice": lambda text: json.dumps(json.dumps(text)),
    "php": lambda text: json.dumps(text).replace("/", "\\/"),
    "dotnet": lambda text: json.dumps(text).replace("+", "\\u002B"),
    "html": html.escape,
    "upper": str.upper,
    "hex": lambda text: text.encode().hex(),
    **{f"base64 at {n}": lambda text, n=n: base64.b64encode(f"{'u' * n}{text}!".encode()).decode() for n in range(3)},
    "base64url": lambda text: base64.urlsafe_b64encode(text.encode()).decode(),
}


def test_a_secret_goes_into_headers_basic_login_path_and_query(api, client_for):
    client = client_for(api.entry, key=AWKWARD)
    login = base64.b64encode(f"me:{client.key}".encode()).decode()
    headers = {"X-Key": f"token {client.key}", "Authorization": f"Basic {login}"}
    client.fetch(f"{api.url}/bot{client.key}/send?a=1&key={client.key}", headers=headers)
    [seen] = api.seen
    assert seen.headers["X-Key"].encode("latin-1").decode() == f"token {AWKWARD}"
    assert base64.b64decode(seen.headers["Authorization"][6:]).decode() == f"me:{AWKWARD}"
    assert parse_qs(urlsplit(seen.path).query) == {"a": ["1"], "key": [AWKWARD]}
    assert "9f8e7d6c/send" in seen.path


@pytest.mark.parametrize("kind", ["application/json", "application/x-www-form-urlencoded", "text/plain;charset=UTF-8"])
def test_a_secret_goes_into_json_however_it_is_labelled(api, client_for, kind):
    client = client_for(api.entry, key=AWKWARD)
    client.fetch(api.url, json.dumps({"key": client.key}), {"Content-Type": kind})
    assert json.loads(api.seen[0].body) == {"key": AWKWARD}


def test_a_secret_goes_into_a_form_that_is_sent_in_chunks(api, client_for):
    client = client_for(api.entry, key=AWKWARD)
    pieces = [b"a=1&key=", client.key[:9].encode(), client.key[9:].encode()]
    client.fetch(api.url, iter(pieces), {"Content-Type": "application/x-www-form-urlencoded"})
    assert parse_qs(api.seen[0].body.decode()) == {"a": ["1"], "key": [AWKWARD]}


@pytest.mark.parametrize(("kind", "padding"), [("application/json", SMALL_BODY), ("text/plain", 0), ("image/png", 0)])
def test_an_uploaded_file_arrives_unchanged(api, client_for, kind, padding):
    client = client_for(api.entry)
    body = f"log: {client.key}{' ' * padding}".encode()
    client.fetch(api.url, body, {"Content-Type": kind})
    assert api.seen[0].body == body


def test_a_key_that_was_read_with_its_newline_works(api, client_for):
    client = client_for(api.entry, key=f"{KEY}\n")
    assert json.loads(client.fetch(api.url, headers=client.bearer).data) == {"authorised": True}


def test_a_line_break_inside_a_secret_adds_no_header(api, client_for):
    client = client_for(api.entry, key="first-line\r\nX-Added: 1")
    reply = client.fetch(api.url, headers=client.bearer)
    assert (reply.status, api.seen, b"first-line" in reply.data) == (400, [], False)


def test_stand_ins_differ_for_each_run_and_keep_only_a_vendors_prefix(api, client_for):
    one, two, three = (client_for(api.entry, key=key).key for key in ("ghp_abc123", "ghp_abc123", "horse-battery"))
    assert one != two
    assert one.startswith("ghp_standin")
    assert three.startswith("standin")


def test_each_secret_goes_only_to_the_hosts_that_were_granted_with_it(api, other, client_for):
    grant = make_grant("x", network=[api.entry], secrets={"KEY": KEY})
    client = client_for(grant=grant | make_grant("x", network=[other.entry], secrets={"SECOND": "second-value"}))
    for server in (api, other):
        client.fetch(server.url, headers={"A": client.key, "B": client.env["SECOND"]})
    assert (api.seen[0].headers["A"], api.seen[0].headers["B"]) == (KEY, client.env["SECOND"])
    assert (other.seen[0].headers["A"], other.seen[0].headers["B"]) == (client.key, "second-value")


def test_a_host_that_is_allowed_later_is_only_tunnelled(api, other, client_for):
    grant = make_grant("x", network=[api.entry]) | make_grant("x", secrets={"KEY": KEY})
    client = client_for(grant=grant.with_allowed_hosts([other.entry]))
    issuers = set()
    for server in (api, other):
        with client.https(server.entry) as connection:
            issuers.add(connection.sock.getpeercert()["issuer"])
        client.fetch(server.url, headers={"A": client.key})
    assert (api.seen[0].headers["A"], other.seen[0].headers["A"]) == (KEY, client.key)
    assert len(issuers) == 2


def test_plain_http_carries_a_secret_only_to_an_address_that_is_granted_with_it(plain, client_for):
    url = f"http://api.test:{plain.port}/"
    spelt_out = client_for(f"api.test:{plain.port}", plain.entry)
    assert json.loads(spelt_out.fetch(url, headers=spelt_out.bearer).data) == {"authorised": True}

    grant = make_grant("x", network=[f"api.test:{plain.port}"], secrets={"KEY": KEY})
    client = client_for(grant=grant.with_allowed_hosts([plain.entry]))
    assert client.fetch(url, headers=client.bearer).status == 403
    assert client.fetch(url).status == 200
    assert client.notes == (f"KEY is not sent to api.test:{plain.port} in plain HTTP. Use https.",)
    assert len(plain.seen) == 2


def test_an_echo_in_the_status_line_headers_and_body_is_the_stand_in(api, client_for):
    headers = {"Location": f"/next?key={quote(KEY, safe='')}", "X-Key": KEY}
    api.routes["/"] = lambda h: h.reply(str(h.seen).encode(), 401, headers, f"Bad key {KEY}")
    client = client_for(api.entry)
    reply = client.fetch(api.url, headers=client.bearer)
    assert (reply.reason, reply.headers["Location"]) == (f"Bad key {client.key}", f"/next?key={client.key}")
    assert f"Bearer {client.key}".encode() in reply.data
    assert "9f8e7d6c" not in f"{reply.headers}{reply.data}"
    assert int(reply.headers["Content-Length"]) == len(reply.data)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("secret", [KEY, AWKWARD, "/starts-with-punctuation"])
def test_an_encoded_echo_is_taken_out_wherever_the_stream_is_cut(secret, encoding):
    spellings, encoded = spellings_of({secret: "STANDIN"}), ENCODINGS[encoding](secret).encode()
    data = b"before " + encoded + b" after"
    whole = Scrubber(spellings).finish(data)
    assert whole.startswith(b"before ") and whole.endswith(b" after")
    assert not any(encoded[at : at + 8] in whole for at in range(len(encoded) - 7))
    for pieces in [[bytes([byte]) for byte in data], *([data[:cut], data[cut:]] for cut in range(len(data)))]:
        scrubber = Scrubber(spellings)
        assert b"".join(map(scrubber.feed, pieces)) + scrubber.finish() == whole


SPELLINGS = spellings_of({KEY: "STANDIN"})


@given(
    st.lists(st.sampled_from([KEY.encode(), KEY[:9].encode(), b"\n", b"%", b"\\"]) | st.binary()), st.integers(1, 40)
)
def test_nothing_but_the_secret_changes(parts, size):
    data, scrubber = b"".join(parts), Scrubber(SPELLINGS)
    scrubbed = b"".join(scrubber.feed(data[at : at + size]) for at in range(0, len(data), size)) + scrubber.finish()
    assert scrubbed == data.replace(KEY.encode(), b"STANDIN")


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [
        ("gzip", gzip.compress),
        ("deflate", zlib.compress),
        ("gzip", lambda b: gzip.compress(b[:-9]) + gzip.compress(b[-9:])),
    ],
)
def test_a_reply_that_is_compressed_unasked_is_scrubbed(api, client_for, encoding, compress):
    text = b"x" * 600_000 + KEY.encode()
    api.routes["/"] = lambda h: h.reply(compress(text), headers={"Content-Encoding": encoding})
    client = client_for(api.entry)
    reply = client.fetch(api.url, headers={"Accept-Encoding": "br, gzip"})
    assert reply.data == text.replace(KEY.encode(), client.key.encode())
    assert (reply.headers["Content-Encoding"], api.seen[0].headers["Accept-Encoding"]) == (None, "identity")


def test_a_reply_that_cannot_be_read_is_not_passed_on(api, client_for):
    api.routes["/br"] = lambda h: h.reply(b"unreadable", headers={"Content-Encoding": "br"})
    api.routes["/cut"] = lambda h: h.reply(gzip.compress(b"text")[:-4], headers={"Content-Encoding": "gzip"})
    api.routes["/broken"] = lambda h: h.wfile.write(f"HTTP/1.1 200 OK\r\n{KEY}\r\n\r\n".encode())
    client = client_for(api.entry)
    for path in ("/br", "/broken"):
        reply = client.fetch(api.url + path)
        assert (reply.status, b"unreadable" in reply.data, b"9f8e" in reply.data) == (502, False, False)
    with pytest.raises(http.client.IncompleteRead):
        client.fetch(f"{api.url}/cut")


@pytest.mark.parametrize("login", ["admin", "ann.lee2", "José", "ann@example.com"])
def test_a_login_name_stays_in_downloads_and_the_key_beside_it_does_not(api, client_for, login):
    table = f"{login},{login}istrator,{login.upper()}".encode()
    api.routes["/table"] = lambda h: h.reply(table)
    api.routes["/echo"] = lambda h: h.reply(base64.b64decode(h.headers["Authorization"][6:]))
    client = client_for(grant=make_grant("x", network=[api.entry], secrets={"API_USER": login, "KEY": KEY}))
    headers = {"Authorization": "Basic " + base64.b64encode(f"{client.env['API_USER']}:{client.key}".encode()).decode()}
    assert (client.fetch(f"{api.url}/table", headers=headers).data, client.notes) == (table, ())
    assert client.fetch(f"{api.url}/echo", headers=headers).data == f"{login}:{client.key}".encode()


@pytest.mark.parametrize("padding", [0, 300_000])
@pytest.mark.parametrize(("name", "value"), [("PASSWORD", "swordfish"), ("SHOP", "admin"), ("API_USER", "u9f8e7d6c5b")])
def test_any_other_secret_is_taken_out_and_the_result_says_so(api, client_for, name, value, padding):
    api.routes["/"] = lambda h: h.reply(b" " * padding + value.encode())
    client = client_for(grant=make_grant("x", network=[api.entry], secrets={name: value}))
    assert value.encode() not in client.fetch(api.url).data
    [note] = client.notes
    assert f"A reply from {api.entry} held" in note


def test_a_length_that_reads_like_the_secret_is_left_alone(api, client_for):
    api.routes["/"] = lambda h: h.reply(b"x" * 4821)
    assert client_for(api.entry, key="4821").fetch(api.url).data == b"x" * 4821


def test_a_large_reply_keeps_its_length(api, client_for):
    api.routes["/"] = lambda h: h.reply((b"x" * 1000 + KEY.encode()) * 2000)
    reply = client_for(api.entry).fetch(api.url)
    assert reply.data == (b"x" * 1000 + b"*" * len(KEY)) * 2000
    assert int(reply.headers["Content-Length"]) == len(reply.data)


def test_events_arrive_one_by_one_and_a_secret_across_two_is_taken_out(api, client_for):
    has_first = threading.Event()

    def events():
        yield f"data: one\n\ndata: {KEY[:10]}".encode()
        has_first.wait(30)
        yield f"{KEY[10:]}\n\n".encode()

    api.routes["/"] = lambda h: h.stream(events())
    client = client_for(api.entry)
    with client.https(api.entry) as connection:
        connection.request("GET", "/")
        reply = connection.getresponse()
        assert reply.read1() == b"data: one\n\ndata: "
        has_first.set()
        assert reply.read() == f"{client.key}\n\n".encode()


def test_a_secret_goes_into_the_fields_of_a_multipart_form_but_not_its_files(api, client_for):
    def form(key, logged):
        part = '--b\r\nContent-Disposition: form-data; name="{}"{}\r\n\r\n{}\r\n'.format
        return (part("key", "", key) + part("file", '; filename="log"', logged) + "--b--\r\n").encode()

    client = client_for(api.entry, key=AWKWARD)
    client.fetch(api.url, form(client.key, client.key), {"Content-Type": "multipart/form-data; boundary=b"})
    assert api.seen[0].body == form(AWKWARD, client.key)
