"""Calls as models really make them."""

import json
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.agents.structured_output import ProviderStrategy
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver

from langchain_agent_skills import RunResult, SkillToolkit
from langchain_agent_skills.runs.arguments import parse_arguments, to_argv
from langchain_agent_skills.testing import ScriptedModel, tool_call
from tests.support import ECHO, Agent, answers, load, run, use, write_skill


@pytest.fixture
def folder(tmp_path, in_tmp_path):
    files = {
        "scripts/echo.py": ECHO,
        "scripts/cat.py": "import sys\nprint(open(sys.argv[1]).read(), open('data.txt').read())",
        "scripts/data.txt": "beside",
        "scripts/fail.sh": "echo out; cat; echo err >&2; exit 3",
        "scripts/quiet.py": "",
        "assets/template.txt": "bundled",
    }
    return write_skill(tmp_path / "kit", files=files)


@pytest.fixture
def toolkit(folder):
    return SkillToolkit(folder)


def script(toolkit, name="scripts/echo.py", **args):
    return use(toolkit, "run_skill_script", skill_name="kit", script_name=name, **args)


@pytest.mark.parametrize(
    ("args", "argv"),
    [
        (["in.docx", "--out", "a b.txt", "$(id)", "", "*"], ["in.docx", "--out", "a b.txt", "$(id)", "", "*"]),
        (
            {"value": 26.2, "--factor": 2, "fast": True, "slow": False, "x": None, "zero": 0},
            ["--value", "26.2", "--factor", "2", "--fast", "--zero", "0"],
        ),
        ('["a", "[\\"b\\"]"]', ["a", '["b"]']),
        ('{"n": [1, 2]}', ["--n", "1", "2"]),
        ("--value 26.2 --unit 'sq ft' $HOME #1", ["--value", "26.2", "--unit", "sq ft", "$HOME", "#1"]),
        (["--n", 3], ["--n", "3"]),
        (None, []),
        ("", []),
    ],
)
def test_arguments(toolkit, args, argv):
    assert json.loads(script(toolkit, args=args).artifact["stdout"]) == argv


@given(st.lists(st.text(max_size=8), max_size=4))
def test_any_argv_survives_each_spelling(argv):
    assert to_argv(parse_arguments(argv)) == to_argv(parse_arguments(json.dumps(argv))) == argv
    if not any("\\\n" in word for word in argv):
        assert parse_arguments(shlex.join(["run", *argv])) == ["run", *argv]


@pytest.mark.parametrize(
    "call", [{"args": '["a", "b'}, {"args": '{"a": '}, {"args": "'open"}, {"arguments": ["a"]}, {"args": ["a\0"]}]
)
def test_broken_arguments_never_become_an_empty_run(toolkit, call):
    message = script(toolkit, **call)
    assert (message.status, message.artifact) == ("error", None)
    assert message.text.startswith("Error: ")


@pytest.mark.parametrize(
    "name",
    [
        "echo",
        "./scripts/echo",
        "{baseDir}/scripts/echo.py",
        "python3 $SKILL_DIR/scripts/echo.py",
        "python -m scripts.echo",
    ],
)
def test_script_names_as_instructions_spell_them(toolkit, name):
    assert script(toolkit, name, args=["x"]).text == '["x"]'


def test_a_whole_command_line_as_the_script_name(toolkit):
    assert script(toolkit, "python scripts/echo.py in.pdf 'a b'").text == '["in.pdf", "a b"]'
    assert script(toolkit, "python scripts/echo.py in.pdf", args=["in.pdf", "out"]).text == '["in.pdf", "out"]'
    assert "Nearest: scripts/echo.py" in script(toolkit, "python scripts/ecoh.py in.pdf").text


def test_arguments_find_bundled_files_but_the_workspace_and_outputs_win(toolkit, folder):
    bundled = str(folder / "assets/template.txt")
    args = ["assets/template.txt", "--in=assets/template.txt", "scripts", "-o", "assets/template.txt", "{baseDir}/x"]
    expected = [bundled, f"--in={bundled}", "scripts", "-o", "assets/template.txt", f"{folder}/x"]
    assert json.loads(script(toolkit, args=args).artifact["stdout"]) == expected
    toolkit.workspace("t").write("assets/template.txt", "mine")
    assert json.loads(script(toolkit, args=args[:1]).artifact["stdout"]) == args[:1]


def test_a_script_can_start_in_its_own_folder_and_still_get_the_users_file(toolkit):
    toolkit.workspace("t").write("in.txt", "mine")
    assert script(toolkit, "cat", args=["in.txt"], cwd="script").text == "mine beside"


def test_what_the_model_and_the_application_get(toolkit):
    message = script(toolkit, "fail", stdin="typed\n")
    assert message.text == "out\ntyped\n[stderr]\nerr\nError: exit code 3"
    artifact = json.loads(json.dumps(message.artifact))
    assert (artifact["skill"], artifact["script"], artifact["exit_code"]) == ("kit", "scripts/fail.sh", 3)
    assert (artifact["stdout"], artifact["stderr"]) == ("out\ntyped\n", "err\n")
    assert artifact["backend"] in ("bubblewrap", "landlock", "seatbelt")
    assert artifact["duration"] > 0
    assert script(toolkit, "quiet").text == "(no output)"


def test_a_runner_is_any_function(folder):
    toolkit = SkillToolkit(folder, runner=lambda request: RunResult(stdout=request.script.name, timed_out=True))
    assert script(toolkit).text.startswith("echo.py\nError: timed out and was stopped. Any output above is partial.")


def test_mistakes_get_errors_and_the_run_goes_on(toolkit, make_agent):
    malformed = AIMessage("", invalid_tool_calls=[{"name": "run_skill_script", "args": "{oops", "id": "bad"}])
    out_of_tokens = AIMessage("", tool_calls=[run("kit", "echo")], response_metadata={"stop_reason": "max_tokens"})
    steps = [load("kti"), tool_call("nonsense"), tool_call("load_skill"), malformed, out_of_tokens]
    result = make_agent(ScriptedModel([*steps, "Done."]), toolkit).ask()
    expected = ["Nearest: kit", "not a valid tool", "skill_name", "cut", "cut"]
    for answer, part in zip(answers(result), expected, strict=True):
        assert answer.startswith("Error")
        assert part in answer
    assert result["messages"][-1].text == "Done."


def test_a_broken_call_does_not_stop_the_whole_one_beside_it(toolkit, make_agent):
    broken = [{"name": "load_skill", "args": "[", "id": "bad"}]
    model = ScriptedModel([AIMessage("", tool_calls=[run("kit", "echo", "a")], invalid_tool_calls=broken), "Done."])
    error, output = answers(make_agent(model, toolkit).ask())
    assert (error[:6], output) == ("Error:", '["a"]')


def test_loading_twice_gives_a_reminder(toolkit, make_agent):
    first, twin, again = answers(
        make_agent(ScriptedModel([[load("kit"), load("kit")], load("kit"), "ok"]), toolkit).ask()
    )
    assert "Do it." in first
    assert twin == again == "'kit' is already loaded. Follow its instructions above."


@pytest.mark.parametrize("stray", ["config", "run_manager", "callbacks", "self"])
def test_names_that_langchain_reserves_are_errors_too(toolkit, make_agent, stray):
    call = tool_call("run_skill_script", skill_name="kit", script_name="echo", **{stray: {"n": 1}})
    assert f"{stray}: Extra inputs" in answers(make_agent(ScriptedModel([call, "ok"]), toolkit).ask())[0]


def test_traces_get_the_arguments_and_the_artifact_but_not_the_state(toolkit):
    seen = {}

    class Tracer(BaseCallbackHandler):
        def on_tool_start(self, serialized, text, *, inputs, **_):
            seen["inputs"] = inputs

        def on_tool_end(self, output, **_):
            seen["artifact"] = output.artifact

    agent = create_agent(ScriptedModel([run("kit", "echo"), "ok"]), middleware=[toolkit.middleware()])
    agent.invoke({"messages": ["Go."]}, {"callbacks": [Tracer()]})
    assert seen["inputs"] == {"skill_name": "kit", "script_name": "echo", "args": []}
    assert seen["artifact"]["exit_code"] == 0


def test_a_broken_call_beside_other_langchain_features(toolkit):
    broken = AIMessage("", invalid_tool_calls=[{"name": "run_skill_script", "args": "{", "id": "bad"}])
    model = ScriptedModel([broken, '{"n": 1}'])
    middleware = [toolkit.middleware(), HumanInTheLoopMiddleware({"run_skill_script": True})]
    answer = ProviderStrategy({"title": "Answer", "type": "object", "properties": {"n": {"type": "integer"}}})
    agent = Agent(create_agent(model, middleware=middleware, response_format=answer, checkpointer=InMemorySaver()))
    agent.ask()
    assert agent.decide({"type": "reject"})["structured_response"] == {"n": 1}
    assert [message.type for message in model.inputs[-1].messages] == ["system", "human", "ai", "tool"]


def test_an_output_can_always_be_kept_in_the_workspace(toolkit, folder):
    (folder / "README.md").touch()
    argv = json.loads(script(toolkit, args=["README.md", "$WORKSPACE/assets/template.txt"]).artifact["stdout"])
    assert argv == ["README.md", str(toolkit.workspace("t").path / "assets/template.txt")]
    assert "$WORKSPACE/name" in script(toolkit, "fail", args=["assets/template.txt"]).text
