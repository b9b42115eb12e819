"""A batch of calls gives what it would give one call at a time."""

import asyncio
import threading
import time

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt

from langchain_agent_skills import Skill, SkillNodes, SkillState, SkillToolkit
from langchain_agent_skills.testing import ScriptedModel, tool_call
from langchain_agent_skills.thread import compat, order
from tests.support import Agent, answers, command, resume_all, run, write, write_skill


class AroundWrites(AgentMiddleware):
    """Calls `before` ahead of each write. What that returns, if anything, answers the call."""

    def __init__(self, before):
        self.before = before

    def wrap_tool_call(self, request, handler):
        is_write = request.tool_call["name"] == "write_workspace_file"
        return (is_write and self.before(request.tool_call)) or handler(request)

    async def awrap_tool_call(self, request, handler):
        is_write = request.tool_call["name"] == "write_workspace_file"
        return (is_write and await asyncio.to_thread(self.before, request.tool_call)) or await handler(request)


@pytest.fixture
def toolkit(tmp_path, in_tmp_path):
    toolkit = SkillToolkit(write_skill(tmp_path / "kit"), workspace_tools=True)
    toolkit.workspace("t").write("a.txt", "OLD")
    return toolkit


@pytest.fixture(params=["outside", "inside", "graph"])
def wrapped_agent(request, toolkit, mode):
    """Builds an agent in which other code wraps each tool call."""

    def make(steps, other, **options):
        model = ScriptedModel([*steps, "Done."])
        if request.param != "graph":
            pair = [other, toolkit.middleware()]
            middleware = pair if request.param == "outside" else pair[::-1]
            return Agent(create_agent(model, middleware=middleware, **options), mode)
        nodes, builder = SkillNodes(model, toolkit), StateGraph(SkillState)
        wrappers = {"wrap_tool_call": other.wrap_tool_call, "awrap_tool_call": other.awrap_tool_call}
        builder.add_node("model", nodes.model).add_node("script_runner", nodes.script_runner)
        builder.add_node("tools", ToolNode(toolkit.get_tools(), **wrappers))
        builder.add_edge(START, "model").add_conditional_edges("model", nodes.route)
        return Agent(builder.add_edge("tools", "model").add_edge("script_runner", "model").compile(**options), mode)

    return make


@pytest.fixture(params=["sync", "async"])
def mode(request):
    return request.param


def test_a_write_that_middleware_holds_is_waited_for(wrapped_agent):
    agent = wrapped_agent([[write("a.txt", "NEW"), command("cat a.txt")]], AroundWrites(lambda _: time.sleep(0.8)))
    assert answers(agent.ask())[1] == "NEW"


def test_a_write_that_middleware_answers_holds_nothing_up(wrapped_agent, monkeypatch):
    monkeypatch.setattr(order, "DEADLOCK_SECONDS", 3600)
    denying = AroundWrites(lambda call: ToolMessage("Denied.", tool_call_id=call["id"]))
    assert answers(wrapped_agent([[write("a.txt", "NEW"), command("cat a.txt")]], denying).ask()) == ["Denied.", "OLD"]


def test_a_write_that_middleware_pauses_is_waited_for(wrapped_agent):
    pausing = AroundWrites(lambda _: interrupt("May it write?") and None)
    agent = wrapped_agent([[write("a.txt", "NEW"), command("cat a.txt")]], pausing, checkpointer=InMemorySaver())
    paused = agent.ask()
    assert ([pause.value for pause in paused["__interrupt__"]], answers(paused)) == (["May it write?"], [])
    assert answers(agent.send(Command(resume="Yes.")))[1] == "NEW"


def test_a_call_that_cannot_wait_is_not_run_and_the_model_is_told(toolkit, mode, monkeypatch):
    monkeypatch.setattr(order, "DEADLOCK_SECONDS", 0.05)
    later_call_ended = threading.Event()

    class LaterCallFirst(AroundWrites):
        def wrap_tool_call(self, request, handler):
            return (super().wrap_tool_call(request, handler), later_call_ended.set())[0]

        async def awrap_tool_call(self, request, handler):
            return (await super().awrap_tool_call(request, handler), later_call_ended.set())[0]

    model = ScriptedModel([[write("a.txt", "NEW"), command("cat a.txt; touch ran")], "Done."])
    middleware = [LaterCallFirst(lambda _: later_call_ended.wait() and None), toolkit.middleware()]
    assert "was not run" in answers(Agent(create_agent(model, middleware=middleware), mode).ask())[1]
    assert toolkit.workspace("t").files() == ["a.txt"]


def test_a_later_write_waits_for_an_earlier_run(toolkit, make_agent):
    batch = [command("sleep 0.2; cat a.txt"), tool_call("read_workspace_file", path="a.txt"), write("a.txt", "NEW")]
    assert answers(make_agent(ScriptedModel([batch, "Done."]), toolkit).ask())[:2] == ["OLD", "OLD"]


@pytest.fixture
def greeting(tmp_path, make_agent):
    folder = write_skill(tmp_path / "kit", files={"greet.sh": "cat name.txt"})
    batch = [write("name.txt", "ann"), run("kit", "greet"), write("name.txt", "bob"), run("kit", "greet")]
    toolkit = SkillToolkit(folder, approval=True, workspace_tools=True)
    return make_agent(ScriptedModel([batch, "Done."]), toolkit, checkpointer=InMemorySaver())


def test_a_pause_for_approval_holds_the_calls_behind_it(greeting):
    paused = greeting.ask()
    assert len(paused["__interrupt__"]) == 2
    assert answers(greeting.send(resume_all(paused)))[1::2] == ["ann", "bob"]


@pytest.mark.parametrize("step", [1, -1], ids=["in order", "reversed"])
def test_approvals_can_come_one_by_one_in_any_order(greeting, step):
    greeting.ask()
    tasks = greeting.graph.get_state({"configurable": {"thread_id": "t"}}).tasks
    for pause in [pause for task in tasks for pause in task.interrupts][::step]:
        result = greeting.send(resume_all({"__interrupt__": [pause]}))
    assert (answers(result)[1::2], result["messages"][-1].text) == (["ann", "bob"], "Done.")


def test_code_scripts_run_side_by_side_but_after_a_write(in_tmp_path, make_agent):
    skill, both = Skill("code", "x"), threading.Barrier(2, timeout=60)
    toolkit = SkillToolkit(skill, workspace_tools=True)
    skill.script(lambda: (both.wait(), toolkit.workspace("t").read("a.txt"))[1], name="read")
    batch = [command("sleep 0.2; printf NEW > a.txt"), run("code", "read"), run("code", "read")]
    assert answers(make_agent(ScriptedModel([batch, "Done."]), toolkit).ask())[1:] == ["NEW", "NEW"]


@pytest.mark.parametrize("sees_the_step", [True, False])
def test_a_plain_tool_node_keeps_the_order(toolkit, mode, monkeypatch, sees_the_step):
    if not sees_the_step:
        monkeypatch.setattr(compat, "_TASK_SCHEDULER", "gone")
    slow = AroundWrites(lambda _: time.sleep(0.2))
    node = ToolNode(toolkit.get_tools(), wrap_tool_call=slow.wrap_tool_call, awrap_tool_call=slow.awrap_tool_call)
    graph = StateGraph(MessagesState).add_node("tools", node).add_edge(START, "tools").compile()
    batch = AIMessage("", tool_calls=[write("a.txt", "NEW"), command("cat a.txt")])
    assert answers(Agent(graph, mode).send({"messages": [batch]}))[1].splitlines()[0] == "NEW"
