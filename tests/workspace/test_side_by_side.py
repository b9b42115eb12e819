"""Agents that run side by side each work on a copy of their own."""

import asyncio
from typing import TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Send

from langchain_agent_skills import SkillToolkit
from langchain_agent_skills.testing import ScriptedModel
from tests.support import write_skill

THREAD = {"configurable": {"thread_id": "t"}}


class State(TypedDict):
    name: str


@pytest.fixture
def toolkit(tmp_path, in_tmp_path):
    return SkillToolkit(write_skill(tmp_path / "kit", files={"go.sh": ""}), workspace_tools=True)


def call(name, **args):
    return {"name": name, "args": args}


def play(toolkit, *calls):
    """Have a new agent make these calls one after another, and return its tools' messages."""
    replies = [AIMessage("", tool_calls=[{**each, "id": f"c{n}"}]) for n, each in enumerate(calls)]
    model = ScriptedModel(lambda messages: [*replies, "Done."][sum(each.type == "tool" for each in messages)])
    messages = create_agent(model, middleware=[toolkit.middleware()]).invoke({"messages": ["Go."]})["messages"]
    return [message for message in messages if message.type == "tool"]


def command(text):
    return call("run_workspace_command", command=text)


def fan_out(work, names, then=lambda: None):
    graph = StateGraph(State).add_node("work", lambda state: work(state["name"])).add_node("then", lambda _: then())
    graph.add_conditional_edges(START, lambda _: [Send("work", {"name": name}) for name in names])
    return graph.add_edge("work", "then").compile()


def contents(workspace):
    return sorted((name.split(".")[0], workspace.read(name).decode()) for name in workspace.files())


@pytest.mark.parametrize("way", ["at once", "one at a time", "async"])
def test_each_agent_keeps_its_own_files_across_calls_and_a_later_step_sees_all(toolkit, way):
    workspace, seen = toolkit.workspace("t"), {}
    workspace.write("log.txt", "0")
    (workspace.path / "out").mkdir()

    def work(name):
        seen[name] = play(
            toolkit,
            call("write_workspace_file", path="scratch.txt", content=name),
            command(f"cp scratch.txt /tmp/x; printf {name} >> log.txt"),
            call("read_workspace_file", path="/tmp/x"),
            command(f"cp scratch.txt out/{name}; rm scratch.txt"),
        )

    graph = fan_out(work, "ab", lambda: seen.update(later=play(toolkit, command("cat out/*"))))
    if way == "async":
        asyncio.run(graph.ainvoke({"name": ""}, THREAD))
    else:
        graph.invoke({"name": ""}, {**THREAD, "max_concurrency": 1 if way == "one at a time" else 2})
    assert [seen[name][2].text for name in "ab"] == ["a", "b"]
    assert [seen[name][3].artifact["created"] for name in "ab"] == [["out/a"], ["out/b"]]
    assert sorted("log.conflict-" in seen[name][1].text for name in "ab") == [False, True]
    assert seen["later"][0].text == "ab"
    assert contents(workspace) == [("log", "0a"), ("log", "0b"), ("out/a", "a"), ("out/b", "b")]
    assert not list(workspace.root.rglob("lanes/*/*/work"))


def test_a_single_agent_works_in_the_workspace_itself(toolkit):
    seen = []
    fan_out(lambda _: seen.extend(play(toolkit, command("pwd"))), "a").invoke({"name": ""}, THREAD)
    assert seen[0].text == str(toolkit.workspace("t").path)


def test_lanes_inside_lanes_reach_the_workspace(toolkit):
    def write(name):
        play(toolkit, call("write_workspace_file", path="x.txt", content=name))

    def outer(name):
        fan_out(write, [f"{name}1", f"{name}2"]).invoke({"name": ""})

    fan_out(outer, "ab").invoke({"name": ""}, THREAD)
    assert contents(toolkit.workspace("t")) == [("x", name) for name in ("a1", "a2", "b1", "b2")]


def test_tasks_that_follow_one_another_see_each_others_files(toolkit):
    append = task(lambda name: play(toolkit, command(f"printf {name} >> x")), name="append")

    @entrypoint()
    def flow(names):
        for name in names:
            append(name).result()

    flow.invoke("abc", THREAD)
    assert contents(toolkit.workspace("t")) == [("x", "abc")]


@pytest.mark.parametrize("node", ["create_agent", "ToolNode"])
def test_agents_that_one_reply_starts_have_copies_of_their_own(toolkit, node):
    folders = []

    @tool
    def helper():
        """Work."""
        folders.append(play(toolkit, command("pwd"))[0].text)

    reply = AIMessage("", tool_calls=[{**call("helper"), "id": name} for name in "ab"])
    if node == "ToolNode":
        graph = StateGraph(MessagesState).add_node("tools", ToolNode([helper])).add_edge(START, "tools").compile()
        graph.invoke({"messages": [reply]}, THREAD)
    else:
        create_agent(ScriptedModel([reply, "Done."]), [helper]).invoke({"messages": ["Go."]}, THREAD)
    assert len({*folders, str(toolkit.workspace("t").path)}) == 3


def test_what_another_agent_is_still_writing_is_in_no_version(toolkit):
    workspace, versions = toolkit.workspace("t"), []
    slow = "printf half | tee x /tmp/x ~/x; until [ -e ~/go ]; do sleep .02; done; printf whole | tee x /tmp/x ~/x"

    def work(name):
        if name == "a":
            play(toolkit, command(slow))
            return
        waiting = command("until [ -s ~/x ]; do sleep .02; done; ls > seen")
        versions.append(play(toolkit, waiting, command("touch ~/go"))[0].artifact["version"])

    fan_out(work, "ab").invoke({"name": ""}, THREAD)
    assert workspace.read("seen", versions[0]) == b"seen\n"
    latest = len(workspace.history_at_hand(None).versions)
    for name in ("x", "/tmp/x", "~/x"):
        assert workspace.read(name, latest) == b"whole"
        with pytest.raises(FileNotFoundError):
            workspace.read(name, versions[0])
