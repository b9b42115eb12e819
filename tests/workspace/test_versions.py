"""Files follow checkpoints, in a folder and under a URL."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain.agents import create_agent
from langchain_core.messages import RemoveMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from langchain_agent_skills import SubprocessRunner
from langchain_agent_skills.testing import ScriptedModel, tool_call
from tests.support import Agent, on, write_skill
from tests.workspace.support import first_line, obey, simple_agent, toolkit_on


def here(agent, thread="t"):
    return agent.graph.get_state(on(thread)).config


def ask_at(agent, checkpoint, text):
    return agent.graph.invoke({"messages": [text]}, checkpoint)["messages"][-1].text


def test_going_back_gives_the_files_of_then_and_the_other_branch_stays_reachable(root, make_agent):
    toolkit = toolkit_on(root)
    agent, workspace = make_agent(ScriptedModel(obey), toolkit, checkpointer=InMemorySaver()), toolkit.workspace("t")
    agent.ask("echo A >> log")
    after_a = here(agent)
    version_of_b = agent.ask("echo B >> log; mkdir d; echo b > d/b")["messages"][-2].artifact["version"]
    after_b = here(agent)
    workspace.write("upload.txt", "mine")

    ask_at(agent, after_a, "echo C >> log")
    assert workspace.read("log") == b"A\nC\n"
    assert sorted(path.name for path in workspace.path.iterdir()) == ["log", "upload.txt"]
    assert workspace.read("log", version=version_of_b) == b"A\nB\n"
    assert ask_at(agent, after_b, "cat log d/b upload.txt").startswith("A\nB\nb\nmine")


def test_going_back_to_before_the_first_call_and_replaying_a_call(root):
    toolkit = toolkit_on(root)
    agent = simple_agent(toolkit)
    agent.ask("echo A >> log")
    history = list(agent.graph.get_state_history(on("t")))
    agent.graph.invoke(None, next(state.config for state in history if state.next == ("tools",)))
    assert toolkit.workspace("t").read("log") == b"A\n"
    edited = agent.graph.update_state(history[-2].config, {"messages": ["echo Z >> log"]})
    agent.graph.invoke(None, edited)
    assert toolkit.workspace("t").read("log") == b"Z\n"


def test_nothing_is_rolled_back_by_a_restart_another_agent_or_a_summary(root):
    toolkit = toolkit_on(root)
    first, second = simple_agent(toolkit), simple_agent(toolkit)
    forgetful = Agent(create_agent(ScriptedModel(obey), middleware=[toolkit.middleware()]))
    for number, agent in enumerate([first, second, first, forgetful, second]):
        agent.ask(f"echo {number} >> log")
    second.graph.update_state(on("t"), {"messages": [RemoveMessage(each.id) for each in second.state()["messages"]]})
    second.ask("echo 5 >> log")
    assert toolkit.workspace("t").read("log").split() == [b"0", b"1", b"2", b"3", b"4", b"5"]


def test_nothing_is_rolled_back_when_a_parent_graph_drops_its_agents_messages(root):
    toolkit = toolkit_on(root)
    inner = create_agent(ScriptedModel(obey), middleware=[toolkit.middleware()])
    builder = StateGraph(MessagesState).add_node("work", lambda state: inner.invoke(state) and {})
    agent = Agent(builder.add_edge(START, "work").compile(checkpointer=InMemorySaver()))
    agent.ask("echo A >> log")
    agent.ask("echo B >> log")
    assert toolkit.workspace("t").read("log") == b"A\nB\n"


def test_an_agent_that_is_a_node_follows_its_parents_checkpoints_but_keeps_a_forgetful_siblings_files(root):
    toolkit = toolkit_on(root)
    inner = create_agent(ScriptedModel(obey), middleware=[toolkit.middleware()])

    def aside(state):
        inner.invoke({"messages": [*state["messages"], "echo aside >> other"]})

    builder = StateGraph(MessagesState).add_sequence([("work", inner), aside]).add_edge(START, "work")
    agent = Agent(builder.compile(checkpointer=InMemorySaver()))
    agent.ask("echo A >> log")
    after_a = here(agent)
    agent.ask("echo B >> log")
    assert toolkit.workspace("t").read("other") == b"aside\n" * 2
    ask_at(agent, after_a, "echo C >> log")
    assert toolkit.workspace("t").read("log") == b"A\nC\n"


def test_a_batch_that_waits_for_approval_keeps_the_files_of_its_earlier_calls(make_agent):
    toolkit = toolkit_on(".skill-workspaces", approval=True)
    batch = [
        tool_call("write_workspace_file", path="a", content="A"),
        tool_call("run_workspace_command", command="cp a b"),
    ]
    agent = make_agent(ScriptedModel([batch, "ok"]), toolkit, checkpointer=InMemorySaver())
    agent.ask()
    agent.graph.invoke(Command(resume={"decisions": [{"type": "approve"}]}), here(agent))
    assert toolkit.workspace("t").files() == ["a", "b"]


@pytest.mark.parametrize("helper", ["ask_kit", "delegate"])
def test_a_sub_agents_files_follow_its_parents_checkpoints(tmp_path, helper):
    toolkit = toolkit_on(tmp_path / "root", write_skill(tmp_path / "kit"))
    inner = create_agent(ScriptedModel(obey), middleware=[toolkit.middleware()])

    @tool
    def delegate(task: str) -> str:
        """Hand a task on."""
        return inner.invoke({"messages": [task]})["messages"][-1].text

    model = ScriptedModel(
        lambda sent: "ok" if sent[-1].type == "tool" else tool_call(helper, task=first_line(sent[-1]))
    )
    agent = simple_agent(toolkit, model, tools=[delegate, toolkit.subagent("kit", ScriptedModel(obey))])
    agent.ask("echo A >> log")
    after_a = here(agent)
    agent.ask("echo B >> log")
    assert toolkit.workspace("t").read("log") == b"A\nB\n"
    ask_at(agent, after_a, "echo C >> log")
    assert toolkit.workspace("t").read("log") == b"A\nC\n"


def test_state_copied_to_a_new_thread_brings_its_files_but_not_to_another_tenant(root):
    toolkit = toolkit_on(root, tenant=lambda runtime: runtime.context)
    agent = simple_agent(toolkit)
    agent.ask("echo A >> log", context="acme")
    state = agent.state()
    agent.ask("echo B >> log", context="acme")
    mark = {"loaded_skills": {"remember": state["loaded_skills"]["remember"]}}
    for thread, tenant, copied in [("copy", "acme", state), ("theirs", "globex", mark)]:
        agent.graph.update_state(on(thread), copied)
        agent.ask("echo C >> log", thread, context=tenant)
        agent.ask("echo D >> log", thread, context=tenant)
    assert toolkit.workspace("copy", tenant="acme").read("log") == b"A\nC\nD\n"
    assert toolkit.workspace("theirs", tenant="globex").read("log") == b"C\nD\n"
    assert toolkit.workspace("t", tenant="acme").read("log") == b"A\nB\n"


def test_the_oldest_versions_make_way_and_going_back_to_them_says_so(tmp_path):
    toolkit = toolkit_on(tmp_path / "root", max_workspace_bytes=350_000)
    agent = simple_agent(toolkit)
    agent.ask("head -c 100000 /dev/urandom > data")
    at_first = here(agent)
    for _ in range(6):
        agent.ask("head -c 100000 /dev/urandom > data")
    assert sum(path.stat().st_size for path in (tmp_path / "root").rglob("contents/*")) == 300_000
    assert 'could not be restored as they were at this point of the conversation: "data"' in ask_at(
        agent, at_first, ":"
    )


def test_a_project_is_never_rolled_back(tmp_path):
    (tmp_path / "shop").mkdir()
    agent = simple_agent(toolkit_on(tmp_path / "root", project=tmp_path / "shop"))
    agent.ask("echo A >> log")
    after_a = here(agent)
    agent.ask("echo B >> log")
    ask_at(agent, after_a, "echo C >> log")
    assert (tmp_path / "shop/log").read_text() == "A\nB\nC\n"


def summarise(agent):
    agent.graph.update_state(on("t"), {"messages": [RemoveMessage(each.id) for each in agent.state()["messages"]]})


def test_a_summary_loses_no_file_of_a_sub_agent_that_ended_after_its_sibling(tmp_path):
    toolkit, is_done = toolkit_on(tmp_path / "root"), threading.Event()
    inner = create_agent(ScriptedModel(obey), middleware=[toolkit.middleware()])

    @tool
    def delegate(name: str) -> str:
        """Hand a task on."""
        assert name == "quick" or is_done.wait(60)
        inner.invoke({"messages": [f"touch {name}"]})
        is_done.set()
        return "done"

    steps = [[tool_call("delegate", name="slow"), tool_call("delegate", name="quick")], "ok", *[obey] * 4]
    agent = simple_agent(toolkit, ScriptedModel(steps), tools=[delegate])
    agent.ask()
    summarise(agent)
    summarised = here(agent)
    agent.ask("touch later")
    assert toolkit.workspace("t").files() == ["later", "quick", "slow"]
    ask_at(agent, summarised, "true")
    assert toolkit.workspace("t").files() == ["quick", "slow"]


@pytest.mark.parametrize("is_overlapping", [True, False])
def test_two_turns_at_once_on_one_thread_lose_nothing(root, is_overlapping):
    """The second turn starts and ends inside the first one's run, or else inside its model call."""
    saver, runner = InMemorySaver(), SubprocessRunner()
    other = create_agent(ScriptedModel(obey), middleware=[toolkit_on(root).middleware()], checkpointer=saver)
    other.invoke({"messages": ["touch a"]}, on("t"))
    start = other.get_state(on("t")).config

    def other_turn():
        with ThreadPoolExecutor(1) as pool:  # outside this turn's context
            pool.submit(other.invoke, {"messages": ["touch theirs"]}, start).result()

    async def overtaken(request):
        if is_overlapping:
            await asyncio.to_thread(other_turn)
        return await runner(request)

    def think(sent):
        if not is_overlapping:
            other_turn()
        return obey(sent)

    toolkit = toolkit_on(root, runner=overtaken)
    first = create_agent(ScriptedModel([think, obey]), middleware=[toolkit.middleware()], checkpointer=saver)
    first.invoke({"messages": ["touch ours"]}, on("t"), durability="sync")
    other.invoke({"messages": ["true"]}, on("t"))
    assert toolkit.workspace("t").files() == ["a", "ours", "theirs"]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_branch_that_waited_gets_none_of_the_files_that_another_made_meanwhile(tmp_path, durability):
    toolkit = toolkit_on(tmp_path, approval=lambda run: "C" in run.command)
    agent, workspace = simple_agent(toolkit), toolkit.workspace("t")
    agent.ask("echo A >> log", durability=durability)
    after_a = here(agent)
    agent.ask("echo C >> log", durability=durability)
    paused = here(agent)
    edited = agent.graph.update_state(after_a, {"messages": ["echo D >> log"]}, as_node=START)
    agent.graph.invoke({"messages": ["echo B >> log"]}, after_a, durability=durability)
    agent.graph.invoke(Command(resume={"decisions": [{"type": "approve"}]}), paused, durability=durability)
    assert workspace.read("log") == b"A\nC\n"
    agent.graph.invoke(None, edited, durability=durability)
    assert workspace.read("log") == b"A\nD\n"


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_going_back_counts_though_the_files_are_first_used_turns_later(tmp_path, durability):
    toolkit = toolkit_on(tmp_path)
    agent = simple_agent(toolkit, ScriptedModel(lambda sent: "Hello." if sent[-1].text == "Hi" else obey(sent)))
    agent.ask("echo A >> log", durability=durability)
    after_a = here(agent)
    agent.ask("echo B >> log", durability=durability)
    agent.graph.invoke({"messages": ["Hi"]}, after_a, durability=durability)
    after_hi = here(agent)
    agent.ask("echo C >> log", durability=durability)
    assert toolkit.workspace("t").read("log") == b"A\nC\n"
    assert ask_at(agent, after_hi, "cat log; echo end").startswith("A\nend")


def test_an_edit_of_an_earlier_checkpoint_takes_the_files_back(make_agent):
    toolkit = toolkit_on(".skill-workspaces")
    agent = make_agent(ScriptedModel(obey), toolkit, checkpointer=InMemorySaver())
    agent.ask("echo A >> log")
    after_a = here(agent)
    agent.ask("echo B >> log")
    agent.graph.update_state(after_a, {"messages": ["A note."]})
    agent.ask("echo C >> log")
    assert toolkit.workspace("t").read("log") == b"A\nC\n"


def test_a_missing_checkpoint_and_trimmed_messages_are_no_reason_to_go_back(tmp_path):
    toolkit = toolkit_on(tmp_path)
    agent = simple_agent(toolkit)
    for name in "abc":
        agent.ask(f"touch {name}", durability="exit")
        later = agent.state()["messages"][4:]
        agent.graph.update_state(on("t"), {"messages": [RemoveMessage(each.id) for each in later]})
    assert toolkit.workspace("t").files() == ["a", "b", "c"]


def test_files_stay_whole_once_the_application_has_changed_them_in_place_and_the_model_is_told_once(tmp_path):
    toolkit = toolkit_on(tmp_path)
    agent, workspace = simple_agent(toolkit), toolkit.workspace("t")
    agent.ask("echo A >> log")
    after_a = here(agent)
    agent.ask("echo B >> log")
    (workspace.path / "index").write_text("log has two lines")
    assert 'the application has changed: "index"' in ask_at(agent, after_a, "echo C >> log")
    assert "the application has changed" not in agent.ask("true")["messages"][-1].text
    assert (workspace.read("log"), workspace.files()) == (b"A\nB\nC\n", ["index", "log"])


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_an_approval_that_is_replayed_and_rejected_leaves_nothing_of_the_run(tmp_path, durability):
    toolkit = toolkit_on(tmp_path, approval=True)
    agent = simple_agent(toolkit)
    agent.ask("touch a", durability=durability)
    paused = here(agent)
    agent.graph.invoke(Command(resume={"decisions": [{"type": "approve"}]}), on("t"), durability=durability)
    assert toolkit.workspace("t").files() == ["a"]
    agent.graph.invoke(None, paused, durability=durability)
    agent.graph.invoke(Command(resume={"decisions": [{"type": "reject"}]}), on("t"), durability=durability)
    assert toolkit.workspace("t").files() == []


def test_a_copied_thread_whose_files_are_gone_is_told_once(root):
    toolkit = toolkit_on(root)
    agent = simple_agent(toolkit)
    agent.ask("touch a")
    agent.graph.update_state(on("copy"), agent.state())
    toolkit.workspace("t").delete()
    answers = [agent.ask("true", "copy")["messages"][-1].text for _ in range(2)]
    assert ["that it had there are gone" in answer for answer in answers] == [True, False]
