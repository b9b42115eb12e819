from hypothesis import given, settings
from hypothesis import strategies as st

from langchain_agent_skills.sandbox.standalone.output import Capture

SECRETS = ["sk-密钥-123", "sk-密钥-123456", "abab"]


def captured(chunks, limit=1000, secrets=SECRETS):
    streamed = []
    capture = Capture(limit, secrets, streamed.append)
    for chunk in chunks:
        capture.feed(chunk)
    return capture.finish(), "".join(streamed)


@settings(deadline=None, database=None)
@given(st.lists(st.sampled_from([*SECRETS, "sk-", "ab", "é", "\n"])), st.integers(1, 9), st.integers(1, 60))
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


def test_short_settings_are_not_masked():
    assert captured([b"1 of 12"], secrets=["1", ""])[0] == "1 of 12"
