import shutil
import subprocess
import sys

import pytest

from langchain_agent_skills import SkillToolkit, SubprocessRunner
from langchain_agent_skills.cli.browse import OWN_TOOLS
from langchain_agent_skills.cli.options import open_toolkit
from langchain_agent_skills.tools import all_actions
from tests.sources.helpers import git
from tests.support import use, write_skill

NOISY = "[bold]x[/nope] :smile: \x1b[2J \x9b1m \u202e"
SPELT_OUT = r"[bold]x[/nope] :smile: \x1b[2J \x9b1m \u202e"


@pytest.fixture
def skills(tmp_path):
    write_skill(tmp_path / "skills/forms", description="Fills in PDF forms.", files={"notes.md": "A note."})
    write_skill(tmp_path / "skills/charts", description="Draws charts.")
    return tmp_path / "skills"


def names(outcome):
    return [skill["name"] for skill in outcome.json]


def test_list_keeps_diagnostics_out_of_its_result(cli, skills):
    write_skill(skills / "folder", name="other")
    write_skill(skills / "empty", files={"SKILL.md": ""})
    outcome = cli("list", "--json")
    assert names(outcome) == ["charts", "forms", "other"]
    assert outcome.err.count("differs from the folder") == outcome.err.count("the file is empty") == 1
    assert cli("list").out.startswith("charts\tDraws charts.\n")


def test_archives_and_git_refs_are_sources_and_are_current(cli, skills, tmp_path):
    assert names(cli("list", shutil.make_archive("all", "gztar", skills), "--json")) == ["charts", "forms"]

    for args in (["init"], ["add", "."], ["commit", "-m", "one"], ["tag", "v1"]):
        git(skills, *args)
    url = skills.as_uri()
    assert names(cli("list", url, "--json")) == ["charts", "forms"]
    git(skills, "rm", "-r", "forms")
    git(skills, "commit", "-m", "two")
    assert names(cli("list", url, "--json")) == ["charts"]
    assert names(cli("list", f"{url}#v1:forms", "--json")) == ["forms"]
    assert cli("validate", f"{url}#v1").out == "2 of 2 valid.\n"


@pytest.mark.parametrize("command", [["list"], ["search", "x"], ["show", "x"], ["validate"], ["serve"], ["pack"]])
@pytest.mark.parametrize("path", ["missing", "missing.skill", "empty"])
def test_a_wrong_path_is_one_line(cli, tmp_path, command, path):
    (tmp_path / "empty").mkdir()
    assert path in cli(*command, path).error


@pytest.mark.parametrize("name", ["skills.git", "skills.zip"])
def test_an_unreachable_source_is_one_line_without_its_password(cli, closed_port, name):
    error = cli("list", f"http://ann:hunter22@127.0.0.1:{closed_port}/{name}").error
    assert name in error
    assert "hunter22" not in error


def test_search(cli, skills):
    assert names(cli("search", "fill a form", "-k", 1, "--json")) == ["forms"]
    nothing = cli("search", "zebra", "--json")
    assert (nothing.code, nothing.json) == (1, [])


def test_show_prints_the_tools_own_answer(cli, skills):
    text = use(SkillToolkit(skills), "load_skill", skill_name="forms").text
    outcome = cli("show", "forms")
    assert outcome.out == f"{text}\n"
    assert outcome.err.startswith(f"{len(text)} characters")
    assert cli("show", "forms", "--resource", "notes.md", "--json").json["text"] == "A note."
    assert "Nearest: forms" in cli("show", "form").error


def test_show_reaches_a_skill_that_only_users_may_load(cli, tmp_path):
    write_skill(tmp_path / "deploy", body="Ship it.", extra="disable-model-invocation: true\n")
    assert "Ship it." in cli("show", "deploy").out


@pytest.mark.parametrize("terminal", ["0", "1"])
def test_a_skills_text_stays_text(cli, tmp_path, monkeypatch, terminal):
    monkeypatch.setenv("TTY_COMPATIBLE", terminal)
    write_skill(tmp_path / "noisy", description=NOISY, body=NOISY)
    for command in (["list"], ["show", "noisy"]):
        assert SPELT_OUT in cli(*command).out


def test_list_warns_of_the_tools_that_a_toolkit_would(cli, tmp_path):
    (tmp_path / "caller").mkdir()
    header = f"name: caller\ndescription: Calls.\nallowed-tools: {' '.join(OWN_TOOLS)} look_up"
    (tmp_path / "caller/SKILL.md").write_text(f"---\n{header}\n---\nCall.")
    toolkit = SkillToolkit(tmp_path / "caller", runner=SubprocessRunner())
    assert {action.name for action in all_actions(toolkit._config)} == OWN_TOOLS
    [warning] = toolkit.diagnostics()
    assert "look_up" in warning.message
    assert cli("list", "caller").err == f"{warning}\n"


def test_help_imports_no_command():
    program = """
import sys
from langchain_agent_skills.cli import main
try:
    main(["--help"])
finally:
    print({"langchain", "langchain_core", "langgraph", "pydantic", "rich"} & set(sys.modules))
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert "validate" in printed
    assert printed.endswith("set()\n")


def test_every_form_of_grant(skills, monkeypatch):
    monkeypatch.setenv("API_KEY", "k" * 20)
    monkeypatch.setenv("UNITS", "metric")
    rights = ["secrets=API_KEY", "npm=docx@9", "network=127.0.0.1:8000", "network=*.example.org", "home", "env=UNITS"]
    toolkit = open_toolkit(
        [str(skills)],
        [*(f"forms:{right}" for right in rights), "charts:network", "charts:settings=UNITS", "charts:settings=A=b=c"],
    )
    charts, forms = (skill.grant for skill in toolkit.list_skills())
    assert (forms.npm, forms.hosts, forms.home) == (("docx@9",), ("127.0.0.1:8000", "*.example.org"), True)
    assert (forms.secrets, forms.env, forms.network) == ({"API_KEY": "k" * 20}, {"UNITS": "metric"}, False)
    assert (charts.network, charts.secrets, charts.settings) == (True, {}, {"UNITS": "metric", "A": "b=c"})
