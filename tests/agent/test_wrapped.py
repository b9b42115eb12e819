"""A wrapped model and its tool node, and the bare tools in nodes of one's own. `make_agent` covers conversations."""

import asyncio

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_stream_writer
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, ToolRuntime, tools_condition
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from langchain_agent_skills import ConfigurationError, Skill, SkillToolkit
from langchain_agent_skills.testing import ScriptedModel, tool_call
from tests.agent.support import assert_only_grows, everything, refund
from tests.support import Agent, answers, load, on, resume_all, run, wrapped_graph, write

pytestmark = pytest.mark.usefixtures("in_tmp_path")
RULE = "Never refund over 40 euros."


def refunds(**options):
    skill = Skill("refunds", "Handles refunds.", RULE, tools=[refund])
    skill.script(lambda: "shipped", name="ship")
    return SkillToolkit(skill, **options)


def loop(model_node, tool_node, saver=None):
    builder = StateGraph(MessagesState).add_node("model", model_node).add_node("tools", tool_node)
    builder.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return builder.compile(saver)


def this_turn(state):
    messages = state["messages"]
    return messages[max(index for index, message in enumerate(messages) if message.type == "human") :]


def streamed(llm, given, mode):
    async def collect():
        return [chunk async for chunk in llm.astream(given)]

    return list(llm.stream(given)) if mode == "sync" else asyncio.run(collect())


def test_a_loop_outside_any_graph():
    toolkit, model = refunds(), ScriptedModel([load("refunds"), tool_call("refund", order=7), "Done."])
    llm, tools, messages = toolkit.wrap(model), toolkit.tool_node(), [HumanMessage("Go.")]
    while (reply := llm.invoke(messages)).tool_calls:
        messages += [reply, *tools.invoke([*messages, reply])]
    assert messages[-1].text == "Refunded 7."
    assert_only_grows(model.inputs)


def test_after_a_prompt_with_tools_that_were_bound_before():
    model = ScriptedModel(["ok"])
    prompt = ChatPromptTemplate([("system", "Be brief."), ("human", "{question}")])
    chain = prompt | refunds().wrap(model.bind_tools([{"name": "mine", "parameters": {}}]))
    assert chain.invoke({"question": "/refunds 7"}).text == "ok"
    assert model.inputs[0].system.startswith("Be brief.\n\n")
    assert RULE in model.inputs[0].messages[-1].text
    assert {"load_skill", "mine"} <= set(model.inputs[0].tool_names)


def test_structured_output():
    class Verdict(BaseModel):
        euros: int

    model = ScriptedModel([tool_call("Verdict", euros=40), tool_call("Verdict", euros="many")])
    llm = refunds().wrap(model).with_structured_output(Verdict)
    assert llm.invoke("/refunds") == Verdict(euros=40)
    assert RULE in everything(model.inputs[0])
    with pytest.raises(ValueError, match="euros"):
        llm.invoke("Again.")


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("can_stream", [True, False])
def test_chunks_add_up_to_the_reply_as_it_is_to_run(mode, can_stream):
    script = [AIMessage("Looking.", tool_calls=[tool_call("refunds")])]
    llm = refunds().wrap(ScriptedModel(script, disable_streaming=not can_stream))
    first, *rest = streamed(llm, "Go.", mode)
    reply = sum(rest, first)
    assert first.text == reply.text == "Looking."
    assert [(call["name"], call["args"]) for call in reply.tool_calls] == [("load_skill", {"skill_name": "refunds"})]
    assert "opening" in reply.response_metadata["agent_skills"]
    with pytest.raises(AssertionError, match="run out"):
        streamed(llm, "Go.", mode)


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_graph_streams_each_token_and_each_answer_once(mode):
    model = ScriptedModel([[load("refunds"), tool_call("refund", order=1)], "Done."])
    events = Agent(wrapped_graph(model, refunds(), [refund]), mode).stream(stream_mode="messages")
    assert [(message.type, about["langgraph_node"]) for message, about in events if message.text] == [
        ("tool", "tools"),
        ("tool", "tools"),
        ("AIMessageChunk", "model"),
    ]


def test_a_batch_gives_one_update_and_its_events_are_heard():
    @tool
    def shout(word: str) -> str:
        """Shout."""
        get_stream_writer()(word)
        return word

    model = ScriptedModel([[tool_call("shout", word="a"), tool_call("shout", word="b")], "Done."])
    events = Agent(wrapped_graph(model, refunds(), [shout])).stream(stream_mode=["custom", "updates"])
    assert sorted(event for kind, event in events if kind == "custom") == ["a", "b"]
    [update] = [event["tools"] for kind, event in events if kind == "updates" and "tools" in event]
    assert answers(update) == ["a", "b"]


def test_resuming_one_call_repeats_no_other():
    charged = []

    @tool
    def charge() -> str:
        """Charge."""
        charged.append(1)
        return "charged"

    @tool
    def confirm() -> str:
        """Confirm."""
        return interrupt("Sure?")

    model = ScriptedModel([[tool_call("charge"), tool_call("confirm")], "Done."])
    agent = Agent(wrapped_graph(model, refunds(), [charge, confirm], checkpointer=InMemorySaver()))
    agent.ask()
    assert answers(agent.send(Command(resume="yes"))) == ["charged", "yes"]
    assert charged == [1]


def test_a_skill_that_the_node_trims_is_restored_and_keeps_its_tools():
    toolkit, model = refunds(), ScriptedModel([load("refunds"), "ok", tool_call("refund", order=7), "ok"])
    llm = toolkit.wrap(model)
    agent = Agent(
        loop(lambda state: {"messages": [llm.invoke(this_turn(state))]}, toolkit.tool_node(), InMemorySaver())
    )
    agent.ask()
    assert answers(agent.ask())[-1] == "Refunded 7."
    assert RULE in everything(model.inputs[2])


def test_a_thread_stays_its_tenants_when_its_messages_are_removed():
    toolkit = refunds(tenant=lambda runtime: runtime.context)
    agent = Agent(wrapped_graph(ScriptedModel(["ok"]), toolkit, checkpointer=InMemorySaver()))
    reply = agent.ask(context="acme")["messages"][-1]
    agent.graph.update_state(on("t"), {"messages": [RemoveMessage(reply.id)]})
    with pytest.raises(ConfigurationError, match="another tenant"):
        agent.ask(context="zeta")


def test_two_model_nodes_each_have_their_own_catalog():
    toolkit, model = SkillToolkit(Skill("alpha", "x"), Skill("beta", "x")), ScriptedModel(["ok", "ok"])
    builder = StateGraph(MessagesState).add_edge(START, "alpha").add_edge("alpha", "beta")
    for name in ("alpha", "beta"):
        llm = toolkit.only(name).wrap(model)
        builder.add_node(name, lambda state, llm=llm: {"messages": [llm.invoke(state["messages"])]})
    Agent(builder.compile()).ask()
    assert "beta" in model.inputs[1].system
    assert "alpha" not in model.inputs[1].system


def test_with_the_bare_tools_a_trimmed_skill_can_be_loaded_again():
    model = ScriptedModel([load("refunds"), "ok", load("refunds"), "ok"])
    tools = ToolNode(refunds().get_tools())
    agent = Agent(loop(lambda state: {"messages": [model.invoke(this_turn(state))]}, tools, InMemorySaver()))
    agent.ask()
    agent.ask()
    assert RULE in everything(model.inputs[-1])


@pytest.mark.parametrize("by_node", [False, True])
def test_approval_inside_a_task(by_node):
    toolkit, call = refunds(approval=True), run("refunds", "ship")

    @task
    def act():
        if by_node:
            return toolkit.tool_node().invoke([AIMessage("", tool_calls=[call])])[0].text
        return {each.name: each for each in toolkit.get_tools()}[call["name"]].invoke(call).text

    @entrypoint(checkpointer=InMemorySaver())
    def flow(_):
        return act().result()

    assert flow.invoke(resume_all(flow.invoke("Go.", on("t"))), on("t")) == "shipped"


def test_a_hand_written_tool_node_keeps_its_files_for_one_run():
    tools = {each.name: each for each in refunds(workspace_tools=True).get_tools()}
    read = tool_call("read_workspace_file", path="note.txt")
    model = ScriptedModel([write("note.txt", "kept"), read, "ok", read, "ok"])

    def by_hand(state):
        [call] = state["messages"][-1].tool_calls
        return {"messages": [ToolMessage(tools[call["name"]].invoke(call["args"]), tool_call_id=call["id"])]}

    graph = loop(lambda state: {"messages": [model.invoke(state["messages"])]}, by_hand)
    assert "kept" in answers(graph.invoke({"messages": ["Go."]}))[-1]
    assert answers(graph.invoke({"messages": ["Go."]}))[-1].startswith("Error")


def test_a_tool_in_a_batch_can_hand_off_to_the_parent_graph():
    @tool
    def transfer(runtime: ToolRuntime):
        """Hand off."""
        answer = ToolMessage("Moved.", tool_call_id=runtime.tool_call_id)
        return Command(graph=Command.PARENT, goto="billing", update={"messages": [answer]})

    model = ScriptedModel([[load("refunds"), tool_call("transfer")]])
    parent = StateGraph(MessagesState).add_edge(START, "front")
    parent.add_node("front", wrapped_graph(model, refunds(), [transfer]))
    parent.add_node("billing", lambda state: {"messages": [AIMessage("Billing.")]})
    assert Agent(parent.compile(InMemorySaver())).ask()["messages"][-1].text == "Billing."


def test_a_model_with_fallbacks():
    spare = ScriptedModel(["ok"])
    assert refunds().wrap(ScriptedModel(lambda _: 1 / 0).with_fallbacks([spare])).invoke("Go.").text == "ok"
    assert "load_skill" in spare.inputs[0].tool_names
