"""The harness of `make bench-model`, against a scripted server. No model is involved."""

import json
import socket
import subprocess
import sys

import pytest

from benchmarks.model.__main__ import HERE, REQUESTS, is_right, main
from tests.openai_server import openai_server, raw_call

BY_TEXT = {request["request"]: request for request in REQUESTS}


@pytest.fixture(autouse=True)
def private_folders(in_tmp_path, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))


def playing(messages):
    """Take the shortest way to a script's answer."""
    request = BY_TEXT[messages[1]["content"].partition("\n")[0]]
    run = {"skill_name": request["skill"], "script_name": request["script"], "args": request["args"]}
    calls = [("load_skill", {"skill_name": request["skill"]}), ("run_skill_script", run)]
    results = [message["content"] for message in messages if message["role"] == "tool"]
    return raw_call(*calls[len(results)]) if len(results) < len(calls) else {"content": results[-1]}


def saved(tmp_path, name):
    [file] = tmp_path.glob(f".bench-model/*/*/{name}.json")
    return json.loads(file.read_text("utf-8"))


@pytest.mark.slow
def test_each_setup_is_reported_and_is_not_asked_twice(capsys):
    with openai_server(playing) as (url, requests):
        for _ in range(2):
            main(["--base-url", url, "--only", "parcel-quote-3"])
    assert ["helpful assistant" in str(request) for request in requests] == [False] * 3 + [True] * 3
    table = capsys.readouterr().out
    for setup in ("no-system-prompt", "system-prompt"):
        assert table.count(f"| {setup} | 1 of 1 | 1 of 1 | 0 of 0 | 0 of 0 | 0 of 0 | 1 of 1 | 3.0 |") == 2


@pytest.mark.slow
def test_the_cap_ends_a_request_and_an_outage_is_not_scored(tmp_path):
    with openai_server(playing) as (url, requests):
        main(["--base-url", url, "--setups", "system-prompt", "--only", "locker-pin-1", "--max-calls", "2"])
    result = saved(tmp_path, "locker-pin-1")
    assert (len(requests), result["right"], "cap of 2" in result["error"]) == (2, False, True)
    with socket.socket() as closed, pytest.raises(SystemExit, match="resume"):
        closed.bind(("127.0.0.1", 0))
        main(["--base-url", f"http://127.0.0.1:{closed.getsockname()[1]}", "--setups", "system-prompt"])
    assert len(list(tmp_path.glob(".bench-model/*/*/*"))) == 1


@pytest.mark.parametrize(
    "request_", [request for request in REQUESTS if request["skill"]], ids=lambda request: request["id"]
)
def test_an_answer_is_found_only_where_its_kind_says(request_):
    folder = HERE / "skills" / request_["skill"]
    texts = {
        "request": request_["request"],
        "instructions": (folder / "SKILL.md").read_text("utf-8"),
        "resource": "".join(file.read_text("utf-8") for file in folder.glob("references/*")),
    }
    if "script" in request_:
        command = [sys.executable, folder / request_["script"], *request_["args"]]
        texts["script"] = subprocess.check_output(command, text=True)
    assert [kind for kind, text in texts.items() if is_right(text, request_["answer"])] == [request_["kind"]]


def test_only_a_whole_number_counts():
    replies = ["积分是12,345。", "12345.", "112345", "12345.6", "0.12345"]
    assert [is_right(reply, "12345") for reply in replies] == [True, True, False, False, False]
