import re
import shutil

import pytest

from langchain_agent_skills import BUNDLED_SKILLS, SandboxRunner
from langchain_agent_skills.models import DEFAULT_MODEL
from tests.openai_server import openai_server


@pytest.fixture
def converter(tmp_path, monkeypatch):
    monkeypatch.setattr("langchain_agent_skills.cli.demo.BUNDLED_SKILLS", tmp_path / "skills")
    return shutil.copytree(BUNDLED_SKILLS / "unit-converter", tmp_path / "skills/unit-converter")


def edit_table(converter, old, new):
    table = converter / "references/conversion-table.md"
    table.write_text(table.read_text("utf-8").replace(old, new), "utf-8-sig", newline="\r\n")


def results(outcome):
    return re.findall(r"^Scripted answer: .* = (\S+) ", outcome.out, re.MULTILINE)


def test_both_skills_answer_and_nothing_is_left(cli, tmp_path):
    outcome = cli("demo")
    assert (outcome.code, results(outcome)) == (0, ["42.1647", "165.3465"] * 2)
    assert outcome.out.startswith("A scripted model is standing in")
    assert outcome.out.count("> load_skill") == 2
    assert len(set(re.findall(r"Read at (\S+)", outcome.out))) == 2
    assert list(tmp_path.iterdir()) == []


def test_one_edit_to_the_table_changes_both_answers(cli, converter):
    edit_table(converter, "2.20462", "2")
    assert results(cli("demo")) == ["42.1647", "150.0"] * 2


@pytest.mark.parametrize(
    ("old", "new", "cause"), [("miles", "yards", "no factor"), ("1.60934", "many", "invalid float")]
)
def test_a_broken_table_gives_no_answer(cli, converter, old, new, cause):
    edit_table(converter, old, new)
    assert cause in cli("demo").error


def test_a_missing_script_stops_the_demo(cli, converter):
    (converter / "scripts/convert.py").unlink()
    assert "stopped at run_skill_script" in cli("demo").error


def test_without_a_sandbox_it_says_why_and_how_to_go_on(cli, monkeypatch):
    foreign = "bubblewrap" if SandboxRunner().report().backend == "seatbelt" else "seatbelt"
    monkeypatch.setattr("langchain_agent_skills.cli.demo.SandboxRunner", lambda: SandboxRunner(backend=foreign))
    assert re.search(f"No sandbox works here .{foreign}: .*--unconfined", cli("demo").error)
    assert results(cli("demo", "--unconfined")) == ["42.1647", "165.3465"] * 2


def test_a_base_url_alone_selects_a_real_client(cli, monkeypatch):
    with openai_server(lambda messages: {"content": "From the endpoint."}) as (url, requests):
        monkeypatch.setenv("OPENAI_BASE_URL", url)
        outcome = cli("demo")
    assert outcome.out.count("From the endpoint.") == 4
    assert "scripted" not in outcome.out.lower()
    assert [(r["model"], len(r["messages"])) for r in requests] == [(DEFAULT_MODEL, 2), (DEFAULT_MODEL, 4)] * 2
