"""`toolkit.run`, `toolkit.outputs`, and what a code script may return."""

import json
import logging
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver

from langchain_agent_skills import ConfigurationError, Skill, SkillError, SkillToolkit
from langchain_agent_skills.testing import ScriptedModel, tool_call
from tests.support import command, on, resume_all, run, write, write_skill

SCRIPT = "import sys\nopen(sys.argv[1], 'w').write(sys.argv[2])\nprint('x' * 40_000)\nsys.exit(sys.argv[2] == 'bad')"


@pytest.fixture
def make(tmp_path):
    write_skill(tmp_path / "skills/maker", files={"scripts/make.py": SCRIPT})

    def make(*more, **options):
        root = tmp_path / "workspaces"
        return SkillToolkit(tmp_path / "skills", *more, workspace_root=root, workspace_tools=True, **options)

    return make


def returning(value):
    skill = Skill("code", "Returns a value.")
    skill.script(lambda: value, name="get")
    return skill


def turn(toolkit, *calls, thread="1", **options):
    agent = create_agent(ScriptedModel([*calls, "Done."]), middleware=[toolkit.middleware()])
    return agent.invoke({"messages": ["Go."]}, on(thread), **options)


def contents(files):
    return {file.name: file.read() for file in files}


async def test_a_run_inside_a_running_loop_gives_whole_output_and_its_files(make):
    toolkit = make()
    first = toolkit.run("maker", "scripts/make.py", [Path("a.csv"), "<b>,2"], thread_id=1)
    second = await toolkit.arun("maker", "make.py", ["a.csv", "bad"], thread_id="1")
    assert (first.ok, first.stdout, contents(first.files)) == (True, "x" * 40_000 + "\n", {"a.csv": b"<b>,2"})
    assert (second.exit_code, toolkit.workspace("1").read("a.csv")) == (1, b"bad")
    assert "&lt;b&gt;</th>" in first._repr_html_()
    with pytest.raises(SkillError, match="exit code 1"):
        toolkit.run("maker", "make.py", ["a.csv", "bad"], check=True)


@pytest.mark.parametrize("is_a_servers", [False, True])
def test_a_run_that_needs_approval_is_never_run_without_one(make, caplog, is_a_servers):
    skill = returning("ran")
    object.__setattr__(skill, "needs_approval", is_a_servers)
    toolkit = make(skill, approval=not is_a_servers)
    caplog.set_level(logging.INFO, "langchain_agent_skills.audit")
    for approve in (False, lambda pending: "no"):
        with pytest.raises(SkillError, match="nothing was run"):
            toolkit.run("code", "get", approve=approve)
    assert toolkit.run("code", "get", approve=True).stdout == "ran"
    assert [record.skill_event["outcome"] for record in caplog.records] == ["reject", "approve", "succeeded"]


def test_tenants_keep_their_own_files(make):
    toolkit = make(tenant=lambda runtime: runtime.context["id"])
    toolkit.run("maker", "make.py", ["a.txt", "A"], thread_id="1", tenant="a")
    assert toolkit.workspace("1", tenant="a").files() == ["a.txt"]
    with pytest.raises(ConfigurationError, match="not 'a'"):
        toolkit.run("maker", "make.py", tenant="a", context={"id": "b"})
    reply = turn(toolkit, write("b.txt", "B"), context={"id": "b"})
    assert contents(toolkit.outputs(reply, thread_id="1", tenant="b")) == {"b.txt": b"B"}
    for wrong in ({}, {"tenant": "a"}, {"tenant": "b", "thread_id": "2"}):
        with pytest.raises(ConfigurationError):
            toolkit.outputs(reply, **wrong)


@pytest.mark.parametrize("place", ["thread", "no thread", "project"])
def test_outputs_are_the_last_turns_files_as_it_left_them(make, tmp_path, place):
    (tmp_path / "project").mkdir()
    toolkit = make(project=tmp_path / "project" if place == "project" else None)
    thread = None if place == "no thread" else "1"
    first = turn(toolkit, write("./a.txt", "1"), write("x", ""), command("rm x; printf 2 >/tmp/b"), thread=thread)
    second = turn(toolkit, write("a.txt", "later"), thread=thread)
    assert contents(toolkit.outputs(first, thread_id=thread)) == {"a.txt": b"1", "/tmp/b": b"2"}
    assert contents(toolkit.outputs(first["messages"] + second["messages"])) == {"a.txt": b"later"}
    as_json = json.loads(json.dumps([message.model_dump() for message in second["messages"]]))
    assert [(file.name, file.mime_type, file.size) for file in toolkit.outputs(as_json)] == [("a.txt", "text/plain", 5)]


def test_a_deleted_workspaces_outputs_are_not_a_new_ones(make):
    toolkit = make()
    [file] = toolkit.outputs(turn(toolkit, write("a.txt", "old")))
    toolkit.workspace("1").delete()
    turn(toolkit, write("a.txt", "new"))
    with pytest.raises(FileNotFoundError):
        file.read()


def test_a_sub_agents_files_count_from_before_its_pause_too(make):
    toolkit = make(approval=True)
    steps = [write("before.txt", "1"), run("maker", "make.py", ["after.txt", "2"]), "Made."]
    specialist = toolkit.subagent("maker", ScriptedModel(steps))
    model = ScriptedModel([tool_call("ask_maker", task="Make."), "Done."])
    agent = create_agent(model, [specialist], checkpointer=InMemorySaver())
    reply = agent.invoke(resume_all(agent.invoke({"messages": ["Go."]}, on("1"))), on("1"))
    assert contents(toolkit.outputs(reply)) == {"before.txt": b"1", "after.txt": b"2"}


def test_each_file_is_streamed_and_a_page_is_shown_without_its_powers(make):
    toolkit = make()
    page = write("page.html", '"><script>alert(1)</script>')
    agent = create_agent(ScriptedModel([page, "Done."]), middleware=[toolkit.middleware()])
    events = list(agent.stream({"messages": ["Go."]}, stream_mode=["custom", "values"]))
    [event] = [data for mode, data in events if mode == "custom"]
    assert (event["type"], event["name"], event["mime_type"]) == ("skill_file", "page.html", "text/html")
    shown = toolkit.outputs(events[-1][1])._repr_html_()
    assert '<iframe sandbox=""' in shown
    assert "<script" not in shown


def test_numpy_values_arrive_whole(make):
    np = pytest.importorskip("numpy")
    value = {np.int64(1): np.arange(9000), "flag": np.True_, "day": np.datetime64("2020-01-02", "ns")}
    expected = {"1": list(range(9000)), "flag": True, "day": "2020-01-02T00:00:00.000000000"}
    assert json.loads(make(returning(value)).run("code", "get").stdout) == expected


def test_a_frame_keeps_every_row_and_its_index(make):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"n": range(100), "at": pd.NaT}, index=[f"r{n}" for n in range(100)])
    expected = {"columns": ["n", "at"], "index": list(frame.index), "data": [[n, None] for n in range(100)]}
    assert json.loads(make(returning(frame)).run("code", "get").stdout) == expected


def test_a_figure_becomes_an_image(make):
    axes = pytest.importorskip("matplotlib.figure").Figure(figsize=(1, 1)).subplots()
    result = make(returning(axes)).run("code", "get")
    assert [(file.mime_type, file.read()[:4]) for file in result.files] == [("image/png", b"\x89PNG")]
    assert "data:image/png" in result._repr_html_()
