"""A stand-in is swapped where it is a whole credential, and nowhere else."""

import json
from urllib.parse import parse_qsl, urlencode

import httpx
import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from langchain_agent_skills.sandbox.proxy.stand_ins import StandIn
from langchain_agent_skills.sandbox.proxy.swapping import Swap

FAKE, REAL = "sk-standin0123", 'pä ss"wo\\rd&=+/<9f8e'
FORM = b"application/x-www-form-urlencoded"
PIECES = st.sampled_from([FAKE, FAKE, '"', "\\", "&key=", ":", " ", "\r\n", "{", "}", "--b", "Bearer "])
TEXT = st.lists(PIECES | st.text(max_size=3), max_size=5).map("".join)
VALUE = st.just(FAKE) | TEXT
FIELDS = st.lists(st.tuples(st.sampled_from(["key", "a[b]", "filename", FAKE]), VALUE), min_size=1, max_size=4)
JSON = st.recursive(
    VALUE | st.integers() | st.none(), lambda inner: st.lists(inner) | st.dictionaries(VALUE, inner), max_leaves=8
)


def swap(real=REAL):
    return Swap([StandIn("KEY", FAKE, (), real)])


def expected(value):
    if isinstance(value, dict):
        return {name: expected(item) for name, item in value.items()}
    if isinstance(value, list):
        return [expected(item) for item in value]
    return REAL if value == FAKE else value


@seed(1)
@given(st.lists(JSON, max_size=3), st.sampled_from([None, 2]), st.sampled_from([b"application/json", FORM, b""]))
def test_json_changes_only_in_whole_values(data, indent, label):
    body = swap().in_body(json.dumps(data, indent=indent).encode(), label)
    assert body == json.dumps(expected(data), indent=indent).encode()


@seed(2)
@given(FIELDS)
def test_a_query_and_a_form_change_only_in_whole_values(fields):
    sent = urlencode(fields).encode()
    for received in (swap().in_body(sent, FORM), swap().in_target(b"/?" + sent)[2:]):
        assert parse_qsl(received.decode(), keep_blank_values=True) == [(n, expected(v)) for n, v in fields]


@seed(3)
@given(FIELDS, VALUE, st.sampled_from(["Edge42", '"Edge42"']))
def test_a_multipart_form_changes_only_in_whole_fields(fields, file, boundary):
    def form(fields):
        parts = [*((name, (None, value.encode())) for name, value in fields), ("file", ("log", file.encode()))]
        headers = {"Content-Type": "multipart/form-data; boundary=Edge42"}
        return httpx.Request("POST", "http://api.test", files=parts, headers=headers).read()

    body = swap().in_body(form(fields), f"Multipart/Form-Data; boundary={boundary}".encode())
    assert body == form([(name, expected(value)) for name, value in fields])


@seed(4)
@given(TEXT, TEXT, st.sampled_from([b"application/json", FORM, b"text/plain", b"multipart/form-data; boundary=b"]))
def test_plain_text_is_never_changed(before, after, label):
    text, swapper = f"the log says: {before}{FAKE}{after}".encode(), swap()
    assert (swapper.in_body(text, label), swapper.in_header(b"X-Title", text), swapper.used) == (text, text, set())


@pytest.mark.parametrize(
    ("place", "text", "is_swapped"),
    [
        ("Authorization", "DeepL-Auth-Key KEY", True),
        ("Authorization", 'Token token="KEY", v=2', True),
        ("Authorization", "Key id:KEY", True),
        ("Cookie", "a=b; session=KEY", True),
        ("X-Api-Key", "KEY", True),
        ("X-Auth", "Bearer KEY", True),
        ("X-Auth", "user=ann; key=KEY", True),
        ("X-Title", "rejected KEY", False),
        ("Referer", "https://api.test/?key=KEY", False),
        ("target", "/botKEY/send", True),
        ("target", "/v1/KEY.json?KEY", True),
        ("target", "/push/bad%20key%20KEY", False),
        ("target", "/files/log-KEY.txt?q=a+KEY&next=/x?key=KEY", False),
        ("body", '{"a": 1}\n{"key": "KEY"}\n', True),
        ("body", '{"chat": KEY}', True),
        ("body", '[info] sent {"key": "KEY"}', False),
        ("body", "GET /x?a=1&key=KEY&b=2", False),
        pytest.param("body", "[" * 100_000 + '"KEY"', False, id="deep"),
    ],
)
def test_what_counts_as_a_credential(place, text, is_swapped):
    sent, swapper = text.replace("KEY", FAKE).encode(), swap("4821")
    if place == "target":
        received = swapper.in_target(sent)
    elif place == "body":
        received = swapper.in_body(sent, FORM)
    else:
        received = swapper.in_header(place.encode(), sent)
    assert received.decode() == text.replace("KEY", "4821" if is_swapped else FAKE)
