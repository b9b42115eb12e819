"""The harness of `make bench-model`, against a scripted server. No model is involved."""

import json
import re
import shlex
import socket
import subprocess
import sys

import pytest

from benchmarks.model.__main__ import HERE, REQUESTS, ROOT, is_right, main
from tests.openai_server import openai_server, raw_call

BY_TEXT = {request["request"]: request for request in REQUESTS}


@pytest.fixture(autouse=True)
def private_folders(in_tmp_path, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))


def calls_for(library, request, system):
    """The shortest way to a script's answer in each library."""
    skill, script, args = request["skill"], request["script"], request["args"]
    run = {"skill_name": skill, "script_name": script, "args": args}
    if library == "deepagents":
        folder = re.search(rf"(/[^\s`]+/{skill})/SKILL.md", system)[1]
        command = shlex.join(["python", f"{folder}/{script}", *args])
        return [("read_file", {"file_path": f"{folder}/SKILL.md"}), ("execute", {"command": command})]
    if library == "pydantic-ai-skills":
        named = {name.lstrip("-"): value for name, value in zip(args[::2], args[1::2], strict=True)}
        return [("load_capability", {"id": skill}), ("run_skill_script", run | {"args": named})]
    return [("load_skill", {"skill_name": skill}), ("run_skill_script", run)]


def playing(library):
    def answer(messages):
        results = [message["content"] for message in messages if message["role"] == "tool"]
        calls = calls_for(library, BY_TEXT[messages[1]["content"]], str(messages[0]["content"]))
        return raw_call(*calls[len(results)]) if len(results) < len(calls) else {"content": results[-1]}

    return answer


def saved(tmp_path, name):
    [file] = tmp_path.glob(f".bench-model/*/*/{name}.json")
    return json.loads(file.read_text("utf-8"))


@pytest.mark.parametrize(
    "library",
    ["ours", *(pytest.param(name, marks=pytest.mark.slow) for name in ("cb2f164", "deepagents", "pydantic-ai-skills"))],
)
def test_each_library_can_run_a_script_and_is_not_asked_twice(library, tmp_path, capsys):
    if library == "pydantic-ai-skills":
        pytest.importorskip("pydantic_ai_skills")
    if library == "cb2f164" and subprocess.run(["git", "-C", ROOT, "cat-file", "-e", library]).returncode:
        pytest.skip("This clone lacks that commit.")
    with openai_server(playing(library)) as (url, requests):
        for _ in range(2):
            main(["--base-url", url, "--libraries", library, "--only", "parcel-quote-3"])
    assert len(requests) == len(saved(tmp_path, "parcel-quote-3")["transcript"]) == 3
    assert capsys.readouterr().out.count(f"| {library} | 1 of 1 | 1 of 1 | 0 of 0 | 0 of 0 | 1 of 1 | 3.0 |") == 2


@pytest.mark.slow
def test_the_cap_ends_a_request_and_an_outage_is_not_scored(tmp_path):
    with openai_server(playing("ours")) as (url, requests):
        main(["--base-url", url, "--libraries", "ours", "--only", "locker-pin-1", "--max-calls", "2"])
    result = saved(tmp_path, "locker-pin-1")
    assert (len(requests), result["right"], "cap of 2" in result["error"]) == (2, False, True)
    with socket.socket() as closed, pytest.raises(SystemExit, match="resume"):
        closed.bind(("127.0.0.1", 0))
        main(["--base-url", f"http://127.0.0.1:{closed.getsockname()[1]}", "--libraries", "ours"])
    assert len(list(tmp_path.glob(".bench-model/*/*/*"))) == 1


@pytest.mark.parametrize("request_", REQUESTS, ids=lambda request: request["id"])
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
    assert {other["half"] for other in REQUESTS if other["skill"] == request_["skill"]} == {request_["half"]}


def test_only_a_whole_number_counts():
    replies = ["积分是12,345。", "12345.", "112345", "12345.6", "0.12345"]
    assert [is_right(reply, "12345") for reply in replies] == [True, True, False, False, False]
