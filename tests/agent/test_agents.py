"""The middleware, the graph and the bare tools."""

import asyncio
import json
from typing import NotRequired

import pytest
from langchain.agents import create_agent
from langchain_core.messages import SystemMessage, ToolMessage
from langchain_core.tools import BaseToolkit, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, ToolRuntime, tools_condition
from langgraph.types import Command

import langchain_agent_skills
from langchain_agent_skills import (
    BUNDLED_SKILLS,
    ConfigurationError,
    Skill,
    SkillNodes,
    SkillState,
    SkillToolkit,
    create_skill_graph,
)
from langchain_agent_skills.testing import ScriptedModel, tool_call
from langchain_agent_skills.thread import recorded_loads
from langchain_agent_skills.thread.caller import running_call
from langchain_agent_skills.thread.state import remembered
from tests.support import Agent, answers, load, on, run, write_skill

CONVERT = ["--value", "26.2", "--factor", "1.60934"]


@pytest.fixture
def toolkit(in_tmp_path):
    return SkillToolkit(BUNDLED_SKILLS / "unit-converter")


def converting():
    return ScriptedModel(
        [load("unit-converter"), run("unit-converter", "convert", CONVERT), lambda sent: sent[-1].text]
    )


def test_the_public_names():
    assert set(langchain_agent_skills.__all__) == {
        "OutputFile",
        "ScriptResult",
        *(
            "SkillToolkit",
            "create_skill_graph",
            "SkillNodes",
            "SkillState",
            "PendingRun",
            "PermissionRequest",
            "Workspace",
        ),
        *("Skill", "Diagnostic", "BUNDLED_SKILLS", "SkillError", "SourceError", "ConfigurationError"),
        *("SkillSource", "DirectorySource", "InMemorySource", "ArchiveSource", "GitSource", "StoreSource", "MCPSource"),
        "WellKnownSource",
        *(
            "SandboxRunner",
            "ContainerRunner",
            "SubprocessRunner",
            "RemoteRunner",
            "ScriptRunner",
            "RunRequest",
            "RunResult",
        ),
    }


def test_a_conversation_discloses_step_by_step_and_is_remembered(toolkit, make_agent):
    model = converting()
    agent = make_agent(model, toolkit, checkpointer=InMemorySaver(), system_prompt="Be brief.")
    result = agent.ask()
    assert json.loads(result["messages"][-1].text)["result"] == 42.1647
    first = model.inputs[0]
    assert first.system.startswith("Be brief.\n\n")
    assert "- unit-converter: 用换算系数" in first.system
    assert "conversion-table" not in first.system
    assert first.tool_names == ["load_skill", "read_skill_resource", "run_skill_script", "manage_process"]
    loads = recorded_loads(agent.state())
    if not make_agent.has_only_messages:
        assert agent.state()["loaded_skills"]["version"] == 3
        loads = agent.state()["loaded_skills"]["skills"]
    assert [(load["name"], load["id"]) for load in loads] == [("unit-converter", result["messages"][2].tool_call_id)]


def test_streaming_shows_steps_and_live_output(toolkit, make_agent):
    events = make_agent(converting(), toolkit).stream(stream_mode=["messages", "custom"])
    output = [event for mode, event in events if mode == "custom"]
    assert "42.1647" in "".join(event["text"] for event in output)
    assert {(e["type"], e["skill"], e["script"], e["stream"]) for e in output} == {
        ("skill_output", "unit-converter", "scripts/convert.py", "stdout")
    }
    assert "42.1647" in "".join(
        event[0].text for mode, event in events if mode == "messages" and event[0].type != "tool"
    )


def test_output_arrives_while_the_script_still_runs(tmp_path, in_tmp_path):
    waiting = "import os, time\nprint('ready')\nwhile not os.path.exists('go'): time.sleep(0.01)\nprint('done')"
    toolkit = SkillToolkit(write_skill(tmp_path / "slow", files={"wait.py": waiting}))
    graph = create_skill_graph(ScriptedModel([run("slow", "wait"), "ok"]), toolkit)
    text = ""
    for event in graph.stream({"messages": ["Go."]}, on("t"), stream_mode="custom"):
        text += event["text"]
        toolkit.workspace("t").write("go", "")
    assert text == "ready\ndone\n"


async def test_sync_calls_work_inside_a_running_loop(toolkit):
    assert "42.1647" in Agent(create_skill_graph(converting(), toolkit)).ask()["messages"][-1].text
    assert toolkit.list_skills() == await toolkit.alist_skills()
    replies = await asyncio.gather(*(toolkit.get_tools()[0].ainvoke({"skill_name": "unit-converter"}) for _ in "ab"))
    assert all("Unit converter" in reply for reply in replies)


def test_the_graphs_nodes(toolkit):
    graph = create_skill_graph(converting(), toolkit, name="helper")
    assert isinstance(toolkit, BaseToolkit)
    assert graph.name == "helper"
    steps = [next(iter(update)) for update in Agent(graph).stream(stream_mode="updates")]
    assert Agent(create_skill_graph(converting(), toolkit, name="bo")).ask()["messages"][-1].name == "bo"
    assert steps == ["model", "tools", "model", "script_runner", "model"]


def test_the_users_cache_markers_are_kept(toolkit, make_agent):
    block = {"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}
    model = ScriptedModel(["ok"])
    make_agent(model, toolkit, system_prompt=SystemMessage([block])).ask()
    kept, added = model.inputs[0].messages[0].content
    assert kept == block
    assert "unit-converter" in added["text"]


def test_a_system_message_in_the_conversation_stays_the_only_one(toolkit, make_agent):
    model = ScriptedModel(["ok"])
    result = make_agent(model, toolkit).send({"messages": [("system", "Be brief."), ("user", "Hi")]})
    assert [message.type for message in model.inputs[0].messages] == ["system", "human"]
    assert "unit-converter" in model.inputs[0].system
    assert result["messages"][0].text == "Be brief."


def test_with_no_skills_nothing_is_added(make_agent):
    model = ScriptedModel(["ok"])
    make_agent(model, SkillToolkit()).ask()
    assert ([message.type for message in model.inputs[0].messages], model.inputs[0].tools) == (["human"], [])


def test_the_script_tool_is_offered_only_when_there_may_be_a_script(tmp_path):
    skill = Skill("code", "x")
    toolkit = SkillToolkit(skill, write_skill(tmp_path / "plain"))
    assert [tool.name for tool in toolkit.get_tools()] == ["load_skill", "read_skill_resource"]
    skill.script(lambda: 1, name="one")
    assert toolkit.get_tools()[-1].name == "run_skill_script"


def test_the_users_own_tools(toolkit, make_agent):
    @tool(return_direct=True)
    def finish() -> str:
        """Finish."""
        return "Finished."

    assert (
        make_agent(ScriptedModel([tool_call("finish")]), toolkit, tools=[finish]).ask()["messages"][-1].text
        == "Finished."
    )


def test_our_nodes_in_a_graph_of_your_own(toolkit):
    class State(SkillState):
        audited: NotRequired[bool]

    nodes = SkillNodes(converting(), toolkit)
    graph = StateGraph(State).add_edge(START, "model").add_conditional_edges("model", nodes.route)
    graph.add_node("model", nodes.model).add_node("tools", nodes.tools).add_node("script_runner", nodes.script_runner)
    graph.add_node("audit", lambda state: {"audited": True})
    graph.add_edge("tools", "model").add_edge("script_runner", "audit").add_edge("audit", "model")
    result = Agent(graph.compile()).ask()
    assert result["audited"]
    assert "42.1647" in result["messages"][-1].text


def test_bare_tools_in_a_plain_tool_node(in_tmp_path):
    toolkit = SkillToolkit(Skill("notes", "x", "Steps."), workspace_tools=True)
    write, read = tool_call("write_workspace_file", path="a", content="A"), tool_call("read_workspace_file", path="a")
    model = ScriptedModel([load("notes"), load("notes"), write, read, "ok", read, "ok"])
    graph = StateGraph(MessagesState).add_node("tools", ToolNode(toolkit.get_tools()))
    graph.add_node("model", lambda state: {"messages": model.invoke([toolkit.system_prompt(), *state["messages"]])})
    agent = Agent(
        graph.add_edge(START, "model")
        .add_conditional_edges("model", tools_condition)
        .add_edge("tools", "model")
        .compile()
    )
    loaded, again, _, content = answers(agent.ask(thread=None))
    assert (again, content) == (loaded, "A")  # nothing shows that the model still has the first
    assert answers(agent.ask(thread=None))[0].startswith("Error")


def test_state_from_a_newer_release_is_refused(toolkit):
    graph = create_agent(ScriptedModel(["ok", "ok"]), middleware=[toolkit.middleware()], checkpointer=InMemorySaver())
    graph.update_state(on("t"), {"loaded_skills": {"version": 4}}, "model")
    with pytest.raises(ConfigurationError, match="newer"):
        Agent(graph).ask()


@pytest.mark.parametrize(
    "options", [{"approval": "yes"}, {"catalog_budget": 10}, {"catalog_template": "No place for them."}]
)
def test_wrong_options_are_refused_at_once(options):
    with pytest.raises(ConfigurationError, match=next(iter(options))):
        SkillToolkit(**options)


@pytest.mark.parametrize("as_command", [False, True])
def test_what_ran_on_a_calls_behalf_is_remembered_in_the_state_and_the_messages(toolkit, make_agent, as_command):
    @tool
    def other(runtime: ToolRuntime):
        """Another library's tool."""
        running_call().facts["version"] = 2
        answer = ToolMessage("Done.", tool_call_id=runtime.tool_call_id)
        return Command(update={"messages": [answer]}) if as_command else answer

    agent = make_agent(ScriptedModel([tool_call("other"), "ok"]), toolkit, tools=[other], checkpointer=InMemorySaver())
    messages = agent.ask()["messages"]
    assert remembered(messages) == {"version": 2}
    if not make_agent.has_only_messages:
        assert remembered({"loaded_skills": agent.state()["loaded_skills"]}) == {"version": 2}
