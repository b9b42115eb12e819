import io

import pytest
from prompt_toolkit.application import create_app_session
from prompt_toolkit.input import create_pipe_input
from prompt_toolkit.output import DummyOutput

from langchain_agent_skills import SkillError
from langchain_agent_skills.cli import main
from langchain_agent_skills.cli.models import failures_of
from tests.openai_server import openai_server, raw_call
from tests.support import write_skill


@pytest.fixture(autouse=True)
def skill(tmp_path):
    write_skill(tmp_path / "greeter", body="Greet warmly.", files={"hi.py": "print(input())"})


def calling(*calls):
    """A model that makes these calls at once, and then reports their results."""

    def answer(messages):
        if messages[-1]["role"] == "user":
            return {"tool_calls": [raw_call(*call)["tool_calls"][0] for call in calls]}
        return {"content": "Got: " + " | ".join(m["content"] for m in messages if m["role"] == "tool")}

    return answer


def command(text):
    return "run_workspace_command", {"command": text}


def test_a_file_goes_in_and_the_outputs_path_comes_last(cli, tmp_path):
    (tmp_path / "in.txt").write_text("data")
    with openai_server(calling(command("cp in.txt out.txt"))) as (url, requests):
        options = ["--base-url", url, "--model", "qwen3:8b", "-f", "in.txt", "-o", "results", "--yes"]
        outcome = cli("chat", *options, stdin="\ufeff/greeter copy it\r\n\r\n/exit\r\nunsent\r\n")
    assert outcome.err.endswith(f"Output: {tmp_path / 'results/out.txt'}\n")
    assert (tmp_path / "results/out.txt").read_text() == "data"
    assert [(request["model"], request["stream"]) for request in requests] == [("qwen3:8b", True)] * 2
    sent = str(requests[0]["messages"][-1]["content"])
    assert "in.txt" in sent
    assert "Greet warmly." in sent


def test_parallel_runs_are_each_asked_about_and_decided_apart(cli, tmp_path):
    calls = [command(f"touch {name}") for name in "abc"] + [("load_skill", {"skill_name": "greeter"})]
    with openai_server(calling(*calls)) as (url, _):
        outcome = cli("chat", "--base-url", url, "-o", "results", stdin="Go.\nn\ny\nUse d.\n")
    asked = [line[-1] for line in outcome.err.splitlines() if line.startswith("touch ")]
    assert sorted(asked) == ["a", "b", "c"]
    assert [path.name for path in (tmp_path / "results").iterdir()] == [asked[1]]
    assert "Use d." in outcome.out.partition("Got: ")[2]
    assert outcome.out.count("    Greet warmly.") == 1


def test_the_question_shows_stdin_and_no_answer_means_no(cli):
    call = "run_skill_script", {"skill_name": "greeter", "script_name": "hi.py", "stdin": "\x1b[1Aspoof"}
    with openai_server(calling(call)) as (url, _):
        outcome = cli("chat", "--base-url", url, stdin="Go.\n")
    assert r"stdin: \x1b[1Aspoof" in outcome.err
    assert "nothing was run" in outcome.out


def test_a_models_text_stays_text(cli):
    with openai_server(lambda messages: {"content": "[/b]\x1b[2J"}) as (url, _):
        assert cli("chat", "--base-url", url, stdin="Go.\n").out == "[/b]\\x1b[2J\n"


def test_a_missing_key_and_an_unknown_provider_are_one_line(cli):
    assert "Set OPENAI_API_KEY" in cli("chat").error
    assert "nowhere:model" in cli("chat", "--model", "nowhere:model").error


def test_an_unreachable_endpoint_is_one_line(cli, closed_port, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{closed_port}/v1")
    outcome = cli("chat", stdin="Go.\n")
    _, error = outcome.err.splitlines()
    assert outcome.code == 2
    assert f"127.0.0.1:{closed_port}/v1 failed" in error


def test_a_key_that_an_error_quotes_is_masked(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-hunter22")
    with pytest.raises(SkillError, match=r": \[secret\] is wrong"), failures_of("local"):
        raise ValueError("sk-hunter22 is wrong")


def test_on_a_terminal_a_failed_turn_does_not_end_the_chat(cli, monkeypatch, capsys):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr("sys.stdin", Terminal())
    monkeypatch.setattr("tests.openai_server.problem_with", lambda messages: len(messages) == 2 and "busy")
    with (
        openai_server(lambda messages: {"content": "Hello."}) as (url, _),
        create_pipe_input() as keys,
        create_app_session(keys, DummyOutput()),
        pytest.raises(SystemExit, match="0"),
    ):
        keys.send_text("dropped\x03one\rtwo\r\x04")
        main(["chat", "--base-url", url])
    out, err = capsys.readouterr()
    assert (out, "400" in err) == ("Hello.\n", True)


def test_permission_is_asked_even_with_yes_and_the_grants_are_printed(cli):
    request = {"skill_name": "greeter", "reason": "To greet.", "hosts": ["*.example.com"], "npm": ["demo-js"]}
    with openai_server(calling(("request_permission", request))) as (url, _):
        allowed = cli("chat", "--base-url", url, "--yes", stdin="Go.\ny\n")
        refused = cli("chat", "--base-url", url, "--yes", stdin="Go.\n")
    assert "--grant 'greeter:network=*.example.com' --grant greeter:npm=demo-js" in allowed.err
    assert 'granted("greeter", network=["*.example.com"], npm=["demo-js"])' in allowed.err
    assert ("Got: Refused" in refused.out, "--grant" in refused.err) == (True, False)


def test_a_project_is_changed_in_place_and_gains_no_attachment(cli, tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "app.txt").write_text("old\n")
    (tmp_path / "in.txt").write_text("new\n")
    with openai_server(calling(command("cat .skill-attachments/in.txt >> app.txt"))) as (url, _):
        outcome = cli("chat", "--base-url", url, "--project", project, "-f", "in.txt", "--yes", stdin="Go.\n")
    assert {file.name: file.read_text() for file in project.iterdir()} == {"app.txt": "old\nnew\n"}
    assert "Output:" not in outcome.err
