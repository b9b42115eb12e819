"""Hints come from what was recorded about a run, and never from what it printed."""

import shutil
import socket

import pytest

from langchain_agent_skills import DirectorySource, RunResult, SandboxRunner, SkillToolkit
from tests.support import use, write_skill


@pytest.fixture
def folder(tmp_path, in_tmp_path):
    return write_skill(tmp_path / "kit", files={"x.py": "import argparse\nargparse.ArgumentParser().parse_args()"})


def ending_with(folder, grant=None, **facts):
    source = DirectorySource(folder).granted("kit", **grant or {})
    return SkillToolkit(source, runner=lambda _: RunResult(**facts), workspace_tools=True, preload=["kit"])


@pytest.mark.parametrize(
    "printed",
    [
        "could not resolve profile 'work'",
        "MemoryError",
        "MAPS_KEY is not set",
        "cat: /srv/a.txt: No such file or directory",
        "usage: 93% of the quota",
        "EOFError",
    ],
)
def test_what_a_script_prints_draws_no_hint(folder, printed):
    toolkit = ending_with(folder, stderr=printed, exit_code=1, backend="bubblewrap")
    assert "Hint" not in use(toolkit, "run_skill_script", skill_name="kit", script_name="x.py").text


@pytest.mark.parametrize("exit_code", [0, 1, None])
def test_a_refused_host_is_explained_however_the_run_ended(folder, exit_code):
    facts = {"exit_code": exit_code, "timed_out": exit_code is None, "hint": "From the runner."}
    toolkit = ending_with(folder, refused_hosts=("a.example",), **facts)
    hint = use(toolkit, "run_skill_script", skill_name="kit", script_name="x.py").artifact["hint"]
    assert hint.startswith("From the runner.")
    assert 'granted("kit", network=["a.example"])' in hint
    assert ("time limit" in hint) == (exit_code is None)


@pytest.mark.parametrize(("host", "expected"), [("a.example", 'skill_name="kit"'), ("b.example", '["b.example"]')])
def test_a_command_is_sent_to_a_skill_only_if_that_has_the_host(folder, host, expected):
    toolkit = ending_with(folder, {"network": ["a.example"]}, refused_hosts=(host,))
    assert expected in use(toolkit, "run_workspace_command", command="true").artifact["hint"]


def test_a_load_tells_what_was_granted_but_no_value_of_a_key(folder, tmp_path):
    grant = {"network": ["a.example"], "secrets": {"API": "CANARY-1"}, "env": {"DB": "CANARY-2"}, "read": [tmp_path]}
    plain, granted = (
        use(SkillToolkit(DirectorySource(folder).granted("kit", **rights)), "load_skill", skill_name="kit").text
        for rights in ({}, grant)
    )
    added = [line.rpartition(": ")[2] for line in granted.splitlines() if line not in plain.splitlines()]
    assert added == ["a.example", "API", "DB", str(tmp_path)]
    assert "CANARY" not in granted


def test_a_load_tells_only_this_callers_grants(folder):
    source = DirectorySource(folder).granted("kit", network=["a.example"], when=lambda runtime: is_allowed)
    toolkit = SkillToolkit(source)
    for is_allowed in (True, False):
        text = use(toolkit, "load_skill", thread=str(is_allowed), skill_name="kit").text
        assert ("a.example" in text) == is_allowed


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
@pytest.mark.parametrize("grant", [{}, {"network": ["other.example"]}])
def test_a_host_that_curl_is_refused_is_reported_and_never_looked_up(folder, monkeypatch, grant):
    reached = []

    def refuse(*arguments, **_):
        reached.append(arguments)
        raise OSError("This test reaches nothing.")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    source = DirectorySource(folder).granted("kit", **grant)
    toolkit = SkillToolkit(source, workspace_tools=True)
    message = use(toolkit, "run_workspace_command", skill_name="kit", command="curl -s https://some.example; true")
    assert (message.artifact["refused_hosts"], message.artifact["exit_code"], reached) == (["some.example"], 0, [])
    assert 'granted("kit", network=["some.example"])' in message.artifact["hint"]


def test_no_call_outlasts_the_applications_longest_timeout(folder):
    toolkit = SkillToolkit(folder, workspace_tools=True, runner=SandboxRunner(max_timeout=0.3))
    message = use(toolkit, "run_workspace_command", command="sleep 200", timeout=300)
    assert message.artifact["timed_out"]
    assert "the most that this application allows" in message.text


@pytest.mark.parametrize(("recorded", "hint"), [(None, "no cause was recorded"), ("Too many processes.", "Too many")])
def test_a_killed_run_is_explained_once(folder, recorded, hint):
    message = use(ending_with(folder, exit_code=137, hint=recorded), "run_workspace_command", command="true")
    assert hint in message.artifact["hint"]
    assert ("memory" in message.artifact["hint"]) == (recorded is None)
