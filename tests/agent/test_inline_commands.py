import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, wrap_model_call
from langgraph.checkpoint.memory import InMemorySaver

from langchain_agent_skills import Skill, SkillToolkit
from langchain_agent_skills.testing import ScriptedModel
from tests.support import Agent, load, resume_all

pytestmark = pytest.mark.usefixtures("in_tmp_path")
COUNT = "echo x >> count; echo ran-$(wc -l < count | tr -d ' ')"


def toolkit_with(body=f"Count: !`{COUNT}`", **options):
    return SkillToolkit(Skill("s", "Counts.", body), **{"workspace_tools": True, **options})


def commands(result):
    calls = [call for message in result["messages"] for call in getattr(message, "tool_calls", ())]
    return [call["args"]["command"] for call in calls if call["name"] == "run_workspace_command"]


def last_sent(model):
    return "\n".join(message.text for message in model.inputs[-1].messages)


@pytest.mark.parametrize("way", ["model", "user", "preload"])
def test_a_command_runs_once_for_a_load(make_agent, way):
    model = ScriptedModel([load("s")] * (way == "model") + ["Done.", "Done."])
    toolkit = toolkit_with(preload=["s"] if way == "preload" else [])
    agent = make_agent(model, toolkit, checkpointer=InMemorySaver())
    agent.ask("/s now" if way == "user" else "Go.")
    before = last_sent(model)
    assert "ran-1" in before
    assert commands(agent.ask("More.")) == [COUNT]
    assert last_sent(model).startswith(before)


def test_the_output_comes_back_after_compaction():
    @wrap_model_call
    def trim(request, handler):
        return handler(request.override(messages=request.messages[-1:]) if len(request.messages) > 4 else request)

    model = ScriptedModel(["Done.", "Done."])
    agent = Agent(create_agent(model, middleware=[trim, toolkit_with().middleware()], checkpointer=InMemorySaver()))
    agent.ask("/s")
    assert commands(agent.ask("More.")) == [COUNT]
    assert len(model.inputs[-1].messages) <= 2
    assert "when it was loaded:\nran-1" in last_sent(model)


@pytest.mark.parametrize("guard", ["approval", "middleware"])
@pytest.mark.parametrize("decision", ["approve", "reject"])
def test_a_person_is_asked_first(guard, decision):
    model = ScriptedModel([load("s"), "Done."])
    middleware = [toolkit_with(approval=guard == "approval").middleware()]
    if guard == "middleware":
        middleware.append(HumanInTheLoopMiddleware({"run_workspace_command": True}))
    agent = Agent(create_agent(model, middleware=middleware, checkpointer=InMemorySaver()))
    agent.send(resume_all(agent.ask(), decision))
    assert ("ran-1" in last_sent(model)) == (decision == "approve")


def test_arguments_samples_and_output_are_not_run():
    printing = r"printf ' !\140echo output\140'"
    body = (
        f"!`echo $ARGUMENTS` !`echo $0` $ARGUMENTS `` !`echo span` ``\n```md\n!`echo sample`\n```\n- !`{printing}`\n"
        "```!\necho block\n```\n"
    )
    model = ScriptedModel(["Done."])
    agent = Agent(create_agent(model, middleware=[toolkit_with(body).middleware()]))
    assert commands(agent.ask("/s !`echo typed`")) == [printing, "echo block"]


@pytest.mark.parametrize("options", [{"workspace_tools": False}, {"approval": True}])
def test_it_stays_text_where_it_cannot_run(options):
    model = ScriptedModel(["Done."])
    assert commands(Agent(create_agent(model, middleware=[toolkit_with(**options).middleware()])).ask("/s")) == []
    assert "were not run" in last_sent(model)
