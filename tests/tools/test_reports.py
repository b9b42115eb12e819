"""A run's report never lets a wrong result pass for a right one."""

import json
import re
import unicodedata

import pytest

from langchain_agent_skills import RemoteRunner, SandboxRunner, Skill, SkillToolkit
from langchain_agent_skills.testing import ScriptedModel
from tests.sandbox.conftest import SANDBOXES, make_runner
from tests.sandbox.test_remote import LocalBackend
from tests.support import ECHO, command, run, use, write_skill

PARSER = """
import argparse, json
parser = argparse.ArgumentParser()
parser.add_argument("input_file")
parser.add_argument("--dry-run", action="store_true")
parser.add_argument("--size", required=True)
print(json.dumps(list(vars(parser.parse_args()).values())))
"""
SUBCOMMANDS = """
import argparse, json
parser = argparse.ArgumentParser()
commands = parser.add_subparsers(dest="action", required=True)
commands.add_parser("list")
add = commands.add_parser("add")
add.add_argument("title")
add.add_argument("--due")
print(json.dumps(list(vars(parser.parse_args()).values())))
"""


@pytest.fixture
def folder(tmp_path, in_tmp_path):
    files = {
        "scripts/cat.sh": 'cat "$1"',
        "scripts/lint.sh": 'ls "$1"/*.py 2>/dev/null; echo passed',
        "scripts/echo.py": ECHO,
        "scripts/parse.py": PARSER,
        "scripts/todo.py": SUBCOMMANDS,
        "scripts/count.sh": "seq 100000",
        "data.csv": "sample",
    }
    return write_skill(tmp_path / "kit", files=files)


@pytest.fixture
def toolkit(folder):
    return SkillToolkit(folder, workspace_tools=True)


def script(toolkit, name, args=()):
    return use(toolkit, "run_skill_script", skill_name="kit", script_name=name, args=args)


def shell(toolkit, line):
    return use(toolkit, "run_workspace_command", skill_name="kit", command=line)


@pytest.mark.parametrize("line", [None, "cat data.csv 2>/dev/null", "bash scripts/cat.sh data.csv"])
def test_a_path_taken_from_the_skill_is_reported(toolkit, line):
    def read():
        return shell(toolkit, line) if line else script(toolkit, "cat", ["data.csv"])

    taken = read()
    assert taken.text == "sample\nNote: not in the workspace, so the skill's own copy was used: data.csv"
    assert "data.csv" in taken.artifact["from_skill"]
    toolkit.workspace("t").write("data.csv", "mine")
    own = read()
    assert (own.text, "data.csv" in own.artifact["from_skill"]) == ("mine", False)


@pytest.mark.parametrize("backend", SANDBOXES)
def test_a_host_path_that_the_run_cannot_see_is_reported_whether_or_not_it_exists(folder, tmp_path, backend):
    toolkit = SkillToolkit(folder, runner=make_runner(backend), workspace_tools=True)
    (tmp_path / "project").mkdir()
    texts = {}
    outside = ["/home/ann/shop", "~/shop", "~/.shop", "../../project", "../../.."]
    for path in (str(tmp_path / "project"), str(tmp_path / "nothing"), *outside):
        for message in (script(toolkit, "lint", [path]), shell(toolkit, f"bash scripts/lint.sh {path}")):
            assert message.artifact["unseen"] == [path]
            texts[message.text.replace(path, "PATH")] = message.status
    [(text, status)] = texts.items()
    assert (text.startswith("passed\nNote: this run cannot see"), status) == (True, "success")


@pytest.mark.parametrize(
    "line",
    [
        "ls /usr/bin/env >/dev/null",
        "echo a | awk '/a/'",
        "echo a | sed -n '/GAP LIST/,/end/p' | grep -A 2 /api/users",
        "echo a > /tmp/a; cat /tmp/a",
        "echo https://example.com/a/b a/b",
        "cat <<'EOF'\n/home/ann/quoted\nEOF",
        "mkdir -p d; cd d; ls ..",
        'cat "$SKILL_DIR"/data.csv',
    ],
)
def test_ordinary_commands_draw_no_such_note(toolkit, line):
    assert shell(toolkit, line).artifact["unseen"] == []


@pytest.mark.parametrize(("line", "status"), [("true", "success"), ("exit 3", "error"), ("sleep 60", "error")])
def test_a_failed_or_timed_out_run_is_an_error_with_its_artifact(folder, make_agent, line, status):
    toolkit = SkillToolkit(folder, workspace_tools=True, runner=SandboxRunner(timeout=0.2 if "sleep" in line else 60))
    message = make_agent(ScriptedModel([command(line), "Done."]), toolkit).ask()["messages"][2]
    assert (message.status, message.artifact["command"]) == (status, line)
    assert use(toolkit, "run_workspace_command", command=line).status == status


@pytest.mark.parametrize("is_code", [False, True])
def test_output_past_the_cap_can_be_paged_whole(folder, make_agent, is_code):
    expected = "".join(f"{number}\n" for number in range(1, 100_001))
    skill = Skill("kit", "x")
    skill.script(lambda: expected, name="count")
    toolkit = SkillToolkit(skill if is_code else folder)
    message = make_agent(ScriptedModel([run("kit", "count"), "Done."]), toolkit).ask()["messages"][2]
    name = message.artifact["saved_output"]["stdout"]
    assert (name in message.text, "\n50000\n" in message.text) == (True, False)
    assert toolkit.workspace("t").read(name).decode() == expected

    offset = expected.index("\n50000\n") + 1
    read = {"skill_name": "kit", "resource_name": name, "offset": offset}
    assert use(toolkit, "read_skill_resource", **read).text.startswith("50000\n50001\n")
    assert use(toolkit, "read_skill_resource", thread="other", **read).status == "error"


def test_thousands_of_new_files_keep_the_artifact_small(toolkit):
    made = shell(toolkit, "mkdir -p node_modules/p; touch out.js; cd node_modules/p; seq 3000 | xargs touch")
    assert "out.js" in made.artifact["created"]
    assert len(json.dumps(made.artifact)) < 20_000


@pytest.mark.parametrize(
    ("name", "args", "values"),
    [
        ("parse", {"size": 2, "input_file": "a b.txt", "dry_run": True}, ["a b.txt", True, "2"]),
        ("parse", {"input-file": "a.txt", "--size": "2"}, ["a.txt", False, "2"]),
        ("parse", ["a.txt", "--size 2 --dry-run"], ["a.txt", True, "2"]),
        ("parse", ["a.txt", "--size very big"], ["a.txt", False, "very big"]),
        ("todo", {"due": "May", "title": "Pay", "action": "add"}, ["add", "Pay", "May"]),
    ],
)
def test_named_values_find_their_places(toolkit, name, args, values):
    assert json.loads(script(toolkit, name, args).text) == values


@pytest.mark.parametrize(
    ("name", "args", "first"), [("parse", ["--file", "a"], "<input_file>"), ("todo", ["add"], "add")]
)
def test_a_usage_error_answers_with_a_call_that_works(toolkit, name, args, first):
    call = json.loads(re.search(r"\{.*\}", script(toolkit, name, args).text.partition("Hint:")[2])[0])["arguments"]
    assert call["args"][0] == first
    assert use(toolkit, "run_skill_script", **call).status == "success"


@pytest.mark.parametrize("name", ["a" * 10**6, "a " * 10**6, "a/" * 10**6, "'" + "a b" * 10**6])
def test_an_absurd_script_name_gets_a_short_refusal(toolkit, name):
    assert re.fullmatch(r"Error: A file's name has at most .{,80}", script(toolkit, name).text)


@pytest.mark.parametrize(("saved", "typed"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_file_names_work_in_either_normal_form(folder, toolkit, saved, typed):
    def form(kind, text):
        return unicodedata.normalize(kind, text)

    (folder / form(saved, "résumé.md")).write_text("Bundled.")
    (folder / form(saved, "scripts/é.sh")).write_text('cat "$@"')
    toolkit.workspace("t").write(form(saved, "한글.txt"), "Mine.")
    read = use(toolkit, "read_skill_resource", skill_name="kit", resource_name=form(typed, "résumé.md"))
    ran = script(toolkit, form(typed, "scripts/é.sh"), [form(typed, "résumé.md"), form(typed, "한글.txt")])
    assert (read.text, ran.artifact["stdout"]) == ("Bundled.", "Bundled.Mine.")


PICTURE = b"\x89PNG\r\n\x1a\n" + bytes(range(256))


def returning(data):
    return lambda: data


@pytest.mark.parametrize("where", ["sandbox", "remote", "code"])
def test_output_that_is_not_utf8_is_decoded_or_saved(folder, where):
    outputs = {"picture": PICTURE, "wide": "Total: 42\n".encode("utf-16"), "bar": b"1%\r\x1b[1m100%"}
    skill = Skill("kit", "x")
    for name, data in outputs.items():
        skill.script(returning(data), name=name)
        (folder / f"scripts/{name}.py").write_text(f"import sys; sys.stdout.buffer.write({data!r})")
    options = {"runner": RemoteRunner(LocalBackend())} if where == "remote" else {}
    toolkit = SkillToolkit(skill if where == "code" else folder, **options)
    assert (script(toolkit, "wide").text, script(toolkit, "bar").text) == ("Total: 42", "100%")
    picture = script(toolkit, "picture")
    name = picture.artifact["saved_output"]["stdout"]
    assert picture.text.startswith(
        f"(binary, 264 bytes of image/png)\nNote: stdout is not text, so it was saved as {name}"
    )
    assert toolkit.workspace("t").read(name) == PICTURE
