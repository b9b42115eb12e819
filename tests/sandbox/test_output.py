import base64
import json
from urllib.parse import quote, urlencode

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from langchain_agent_skills.sandbox.capture import Capture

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


def in_pieces(data, size):
    return [data[i : i + size] for i in range(0, len(data), size)]


def test_a_broken_character_garbles_no_other():
    assert captured([b"\xad" + "中文 résumé ✓".encode() + b"\xe4"])[0] == "\ufffd中文 résumé ✓\ufffd"


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("10 of 100\rdone\r", "done"),
        ("a,b\r\nc,d\r\r\n", "a,b\nc,d\n"),
        ("working\r\x1b[Kok\n", "ok\n"),
        ("wait |\b/\b-\bok", "wait ok"),
        ("top\na 1\nb 1\n\x1b[2Aa 2\nb 2\n", "top\na 2\nb 2\n"),
        ("\x1b]8;;https://a.example\x1b\\link\x1b]8;;\x07\x1b(B", "link"),
        ("\x1b]never ended\nnext", "never ended\nnext"),
        ("kept\n\x1b[2J\x1b[Hnew\tpage\f", "kept\nnew\tpage\f"),
        ("./a.txt\0./b.txt\0", "./a.txt\n./b.txt\n"),
    ],
)
def test_output_is_what_a_terminal_shows(written, shown):
    assert captured([written.encode()])[0] == captured(in_pieces(written.encode(), 1))[0] == shown


CODES = ["\x1b[31m", "\x1b[0m", "\x1b[?25l", "\x1b]0;title\x07", "\x1b[K", "\x07"]
seeded = settings(deadline=None, database=None, derandomize=True)


@seeded
@given(
    st.lists(st.sampled_from([*CODES, *"\r\n\b\x1b[]2Aé", "\x1b[A", "\x1b[J", "abab", "\n" * 60])), st.integers(1, 9)
)
def test_no_code_is_left_wherever_the_chunks_end(parts, size):
    data = "".join(parts).encode()
    kept, streamed = captured(in_pieces(data, size))
    assert (kept, streamed) == captured([data])
    assert not set(kept) & set("\x1b\r\b\x07")
    assert "abab" not in kept + streamed


@seeded
@given(st.lists(st.sampled_from(["", *CODES]), min_size=20, max_size=20), st.integers(1, 9))
def test_a_key_with_codes_inside_is_masked(codes, size):
    written = "old frame\r" + "".join(code + letter for code, letter in zip(codes, SECRETS[-1], strict=True))
    assert captured(in_pieces(written.encode(), size)) == ("[secret]", "old frame\r[secret]")


def test_the_current_frame_can_be_read_while_it_runs_but_not_the_start_of_a_key():
    capture = Capture(100, ["hunter2"])
    capture.feed(b"1%\r2% hunX\bte")
    assert capture.so_far() == "2% "
    capture.feed(b"r2")
    assert capture.finish() == "2% [secret]"


def test_each_take_has_only_what_is_new_and_splits_no_key():
    capture, taken = Capture(100, ["hunter2"]), []
    for data in (b"1%\r2% hun\x1b[1m", b"ter2\n", "wide text\n".encode("utf-16"), bytes(50), "é".encode()):
        capture.feed(data)
        taken.append(capture.take())
    assert taken == ["2% ", "[secret]\n", "wide text\n", "(binary, 50 bytes of application/octet-stream)", "é"]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32", "cp1252"])
def test_other_encodings_are_read_and_masked(encoding):
    text = "Le café est fermé à côté de l'hôtel, et la clé est hunter2.\n"
    kept, streamed = captured(in_pieces(text.encode(encoding), 7), secrets=["hunter2"])
    assert kept == text.replace("hunter2", "[secret]")
    assert ("hunter2" in streamed, "\0" in streamed) == (False, False)


@pytest.mark.parametrize(
    ("text", "encoding"), [("今天的销售报告已经生成，请查收。", "gbk"), ("本日の売上報告を作成しました。", "cp932")]
)
def test_an_east_asian_encoding_is_not_taken_for_utf8(text, encoding):
    assert captured([text.encode(encoding)])[0] == text


def test_the_end_of_a_long_stream_in_another_encoding_is_kept():
    assert captured([("a line\n" * 400_000 + "the end").encode("utf-16")], secrets=[])[0].endswith("line\nthe end")


@seeded
@given(st.binary(max_size=40))
def test_no_bytes_give_a_nul(data):
    assert "\0" not in "".join(captured([data]))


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
