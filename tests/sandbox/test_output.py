import base64
import json
from urllib.parse import quote, urlencode

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from langchain_agent_skills.sandbox.standalone.output import Capture

SECRETS = ["sk-密钥-123", "sk-密钥-123456", "abab", "0123456789abcdefghij"]


def captured(chunks, limit=1000, secrets=SECRETS):
    streamed = []
    capture = Capture(limit, secrets, streamed.append)
    for chunk in chunks:
        capture.feed(chunk)
    return capture.finish(), "".join(streamed)


@settings(deadline=None, database=None)
@given(
    st.lists(st.sampled_from([*SECRETS, "sk-", "0123456789abc", "ab", "é", "\n"])),
    st.integers(1, 9),
    st.integers(1, 60),
)
def test_chunk_boundaries_change_nothing(parts, size, limit):
    data = "".join(parts).encode()
    kept, streamed = captured([data[i : i + size] for i in range(0, len(data), size)], limit)
    assert (kept, streamed) == captured([data], limit)
    assert not any(secret in streamed for secret in SECRETS)


def test_the_cut_cannot_expose_part_of_a_secret():
    kept, _ = captured([b"..hunter2hunter2" + b"-" * 50 + b"hunter2hunter2.."], 12, ["hunter2hunter2"])
    assert kept == "..[sec\n[... 58 characters cut ...]\nret].."


def test_bytes_that_are_not_utf8_lose_nothing_else():
    assert captured([b"a\xff\xe4\xb8", b"\xadb\xe4"])[0] == "a\ufffd中b\ufffd"


@pytest.mark.parametrize(
    "key", ["CANARY/K7MDENG+bPxRfiCY=", 'p"ä ss&CANARY', "-----BEGIN-----\nCANARYline\n-----END-----\n"]
)
@pytest.mark.parametrize(
    "written",
    [quote, json.dumps, repr, lambda key: urlencode({"k": key}), lambda key: key.replace("\n", "\r\n  ")],
)
def test_an_escaped_key_is_masked(key, written):
    kept, streamed = captured([bytes([byte]) for byte in written(key).encode()], secrets=[key])
    assert "[secret]" in kept
    assert "CANARY" not in kept + streamed


@pytest.mark.parametrize("user", ["", "a", "ab"])
def test_a_key_in_basic_authentication_is_masked(user):
    header = base64.b64encode(f"{user}:CANARY0123456789".encode())
    before, after = captured([header], secrets=["CANARY0123456789"])[0].split("[secret]")
    assert (len(before) <= 4, len(after) <= 4) == (True, True)


def test_a_token_that_is_cut_short_is_masked_but_not_the_start_of_an_address():
    secrets = ["CANARY0123456789abcdef", "https://api.example.com/v1"]
    assert captured([b"CANARY01234567... https://api.example.org"], secrets=secrets)[0] == (
        "[secret]... https://api.example.org"
    )


def test_short_settings_are_not_masked():
    assert captured([b"1 of 12"], secrets=["1", ""])[0] == "1 of 12"
