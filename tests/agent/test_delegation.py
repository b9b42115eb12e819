import asyncio
from dataclasses import replace

import pytest
from deepagents import create_deep_agent
from deepagents.middleware.subagents import GENERAL_PURPOSE_SUBAGENT
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command

from langchain_agent_skills import ConfigurationError, Skill, SkillToolkit
from langchain_agent_skills.agent.subagent import MAX_SUBAGENTS
from langchain_agent_skills.testing import ScriptedModel, tool_call
from tests.support import Agent, answers, load, run, write_skill

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def forking(**front_matter):
    return Skill("dig", "Digs.", "Dig into $ARGUMENTS now.", front_matter={"context": "fork", **front_matter})


def delegate(task="Work.", **more):
    return tool_call("delegate_task", task=task, **more)


def seen(model):
    return "\n".join(message.text for sent in model.inputs for message in sent.messages)


def echo(sent):
    return sent[-1].text


def test_loading_a_forking_skill_returns_only_its_result(make_agent):
    worker, model = ScriptedModel(["Found it."]), ScriptedModel(["Noted.", load("dig"), "ok", "bye"])
    agent = make_agent(model, SkillToolkit(forking(), subagents=worker), checkpointer=InMemorySaver())
    agent.ask("A private remark.")
    assert answers(agent.ask("moles"))[0].endswith("Found it.")
    agent.ask("Thanks.")
    assert "Dig into moles now." in seen(worker)
    assert "private" not in seen(worker)
    assert "Dig into" not in seen(model)


@pytest.mark.parametrize("front_matter", [{}, {"disable-model-invocation": "true"}])
def test_a_command_forks(make_agent, front_matter):
    worker, model = ScriptedModel(["Found it."]), ScriptedModel([echo, "bye"])
    agent = make_agent(model, SkillToolkit(forking(**front_matter), subagents=worker), checkpointer=InMemorySaver())
    assert agent.ask("/dig moles")["messages"][-1].text == "Found it."
    agent.ask("Thanks.")
    assert "Dig into moles now." in seen(worker)
    assert "Dig into" not in seen(model)


def test_without_subagents_a_forking_skill_loads(make_agent):
    model = ScriptedModel([load("dig"), "ok"])
    assert "Dig into" in answers(make_agent(model, SkillToolkit(forking())).ask())[0]
    assert "delegate_task" not in model.inputs[0].tool_names


def test_a_model_cannot_reach_a_users_skill_through_a_subagent(make_agent):
    worker = ScriptedModel(["No."])
    toolkit = SkillToolkit(forking(**{"disable-model-invocation": "true"}), subagents=worker)
    result = make_agent(ScriptedModel([delegate(skill_name="dig"), delegate("/dig moles"), "ok"]), toolkit).ask()
    assert "no skill named" in answers(result)[0]
    assert "Dig into" not in seen(worker)


def test_depth_is_limited_and_the_deepest_agent_loads_a_forking_skill(make_agent):
    worker = ScriptedModel([delegate(), delegate(), load("dig"), "deep", echo])
    result = make_agent(ScriptedModel([delegate(), "ok"]), SkillToolkit(forking(), subagents=worker)).ask()
    assert answers(result) == ["deep"]
    assert "limit of depth" in seen(worker)
    assert "Dig into" in seen(worker)


def test_the_number_is_limited_for_each_request(make_agent):
    calls = [{"name": "delegate_task", "args": {"task": "Go."}, "id": f"c{n}"} for n in range(MAX_SUBAGENTS + 1)]
    model = ScriptedModel([AIMessage("", tool_calls=calls), "ok", delegate(), echo])
    toolkit = SkillToolkit(forking(), subagents=ScriptedModel(["done"] * len(calls)))
    agent = make_agent(model, toolkit, checkpointer=InMemorySaver())
    *done, refused = answers(agent.ask())
    assert done == ["done"] * MAX_SUBAGENTS
    assert "Do the rest yourself" in refused
    assert agent.ask()["messages"][-1].text == "done"


def test_a_failure_is_an_answer(make_agent, caplog):
    def fail(_):
        raise RuntimeError("key sk-123")

    result = make_agent(
        ScriptedModel([load("dig"), "ok"]), SkillToolkit(forking(), subagents=ScriptedModel([fail]))
    ).ask()
    answer = result["messages"][-2]
    assert answer.status == "error"
    assert "RuntimeError" in answer.text
    assert "sk-123" not in answer.text
    assert "sk-123" in caplog.text


@pytest.mark.parametrize(
    ("request_text", "steps"), [("/log", []), ("Go.", [load("log")]), ("Go.", [delegate(skill_name="log")])]
)
def test_approvals_pause_the_parent_and_nothing_is_repeated(make_agent, tmp_path, request_text, steps):
    write_skill(tmp_path / "skills/log", extra="context: fork\n", files={"go.sh": "echo x >> log.txt"})
    worker = ScriptedModel([run("log", "go.sh"), run("log", "go.sh"), "Logged."])
    toolkit = SkillToolkit(tmp_path / "skills", approval=True, subagents=worker, tenant="acme")
    agent = make_agent(ScriptedModel([*steps, "ok"]), toolkit, checkpointer=InMemorySaver())
    assert agent.ask(request_text, "t")["__interrupt__"]
    assert agent.decide({"type": "approve"})["__interrupt__"]
    assert answers(agent.decide({"type": "approve"}))[0].endswith("Logged.")
    assert len(worker.inputs) == 3
    assert (toolkit.workspace("t").path / "log.txt").read_text() == "x\nx\n"


def test_delegating_does_not_escape_the_approval_that_a_loaded_skill_brings(make_agent):
    gated = replace(Skill("remote", "x", "Steps."), needs_approval=True)
    worker = ScriptedModel([tool_call("run_workspace_command", command="true"), "done"])
    toolkit = SkillToolkit(gated, workspace_tools=True, subagents=worker)
    agent = make_agent(ScriptedModel([load("remote"), delegate(), "ok"]), toolkit, checkpointer=InMemorySaver())
    assert "true" in str(agent.ask()["__interrupt__"])
    assert len(worker.inputs) == 1


@pytest.mark.parametrize("is_async", [False, True])
def test_subagents_in_one_plain_tool_node_each_resume_their_own_work(is_async):
    def work(sent):
        if sent[-1].type == "tool":
            return sent[-1].text
        return tool_call("run_workspace_command", command=f"echo {sent[-1].text}")

    toolkit = SkillToolkit(forking(), approval=True, workspace_tools=True, subagents=ScriptedModel([work] * 6))
    builder = StateGraph(MessagesState).add_node("tools", ToolNode(toolkit.get_tools())).add_edge(START, "tools")
    graph, config = builder.compile(InMemorySaver()), {"configurable": {"thread_id": "t"}}

    def invoke(given):
        return asyncio.run(graph.ainvoke(given, config)) if is_async else graph.invoke(given, config)

    calls = [{"name": "delegate_task", "args": {"task": name}, "id": name} for name in "abc"]
    result = invoke({"messages": [AIMessage("", tool_calls=calls)]})
    for _ in calls:
        [pause] = result["__interrupt__"]
        result = invoke(Command(resume={pause.id: {"decisions": [{"type": "approve"}]}}))
    assert answers(result) == ["a", "b", "c"]


def test_subagents_must_be_a_model():
    with pytest.raises(ConfigurationError, match="chat model"):
        SkillToolkit(forking(), subagents=True)


@pytest.mark.parametrize("is_set_up", [True, False])
def test_deepagents_built_in_subagent_has_skills_or_a_warning(is_set_up, caplog):
    toolkit = SkillToolkit(forking())
    model = ScriptedModel([tool_call("task", subagent_type="general-purpose", description="Dig."), "Tried.", "ok"])
    subagents = [{**GENERAL_PURPOSE_SUBAGENT, "middleware": [toolkit.middleware()]}] if is_set_up else []
    Agent(
        create_deep_agent(model, backend=toolkit.backend(), middleware=[toolkit.middleware()], subagents=subagents)
    ).ask()
    assert ("load_skill" in model.inputs[1].tool_names) == is_set_up
    assert ("general-purpose" in caplog.text) != is_set_up
