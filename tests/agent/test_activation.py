"""Slash commands, preloading, user-only skills, and the tools that skills unlock."""

import pytest
from langchain.tools import ToolRuntime
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from langchain_agent_skills import InMemorySource, Skill, SkillToolkit
from langchain_agent_skills.testing import ScriptedModel, tool_call
from tests.support import answers, load, write_skill


@tool
def refund(order: int, runtime: ToolRuntime) -> str:
    """Refund an order."""
    return f"Refunded {order} on {runtime.config['configurable']['thread_id']}."


@tool
def wipe() -> str:
    """Wipe everything."""
    return "Wiped."


@pytest.mark.parametrize("name", ["fix", "Fix It"])
def test_a_slash_command_loads_with_no_round_trip(make_agent, name):
    model = ScriptedModel(["ok", "ok"])
    toolkit = SkillToolkit(Skill(name, "x", "Fix <$ARGUMENTS>, starting with $ARGUMENTS[1]."))
    agent = make_agent(model, toolkit, checkpointer=InMemorySaver())
    typed = f"/{name} bug \\1 {{baseDir}} $ARGUMENTS"
    assert agent.ask(typed)["messages"][0].text == typed
    assert "Fix <bug \\1 {baseDir} $ARGUMENTS>, starting with \\1." in model.inputs[0].messages[-1].text
    agent.ask("/etc/hosts is a file")
    assert model.inputs[1].messages[:2] == model.inputs[0].messages
    assert model.inputs[1].messages[-1].text == "/etc/hosts is a file"


def test_preloaded_skills_are_always_there(make_agent):
    model = ScriptedModel([load("style"), "ok"])
    toolkit = SkillToolkit(Skill("style", "x", "Write plainly.", tools=[wipe]), preload=["style", "absent"])
    assert "already loaded" in answers(make_agent(model, toolkit).ask())[0]
    assert model.inputs[0].system.count("Write plainly.") == 1
    assert "wipe" in model.inputs[0].tool_names
    assert "'absent'" in toolkit.diagnostics()[0].message


def test_a_user_only_skill(make_agent, tmp_path):
    folder = write_skill(tmp_path / "deploy", extra="disable-model-invocation: true\n", files={"steps.md": "Steps."})
    toolkit = SkillToolkit(folder, Skill("other", "x"))

    def read():
        return tool_call("read_skill_resource", skill_name="deploy", resource_name="steps.md")

    model = ScriptedModel([[load("deploy"), read()], "ok", read(), "ok"])
    agent = make_agent(model, toolkit)
    assert all("no skill named 'deploy'" in answer for answer in answers(agent.ask()))
    assert "deploy" not in model.inputs[0].system
    assert toolkit.search("deploy") == []
    assert answers(agent.ask("/deploy")) == ["Steps."]


@pytest.mark.parametrize(
    "extra", ["metadata:\n  include_tools: refund rm\n", "allowed-tools: Bash(rm:*), refund\n", None]
)
def test_a_tool_is_hidden_and_locked_until_its_skill_is_loaded(make_agent, tmp_path, extra):
    skill = write_skill(tmp_path / "orders", extra=extra) if extra else Skill("orders", "x", tools=[refund])
    steps = [tool_call("refund", order=1), load("orders"), tool_call("refund", order=2), tool_call("wipe"), "ok"]
    model = ScriptedModel(steps)
    locked, _, unlocked, never = answers(make_agent(model, SkillToolkit(skill, tools=[refund, wipe])).ask())
    assert 'load_skill with skill_name="orders" first' in locked
    assert unlocked == "Refunded 2 on t."
    assert "not a valid tool" in never
    assert [sent.tool_names[2:] for sent in model.inputs[:3]] == [[], [], ["refund"]]


def test_a_skill_that_is_taken_away_takes_its_tools_and_instructions(make_agent):
    source = InMemorySource(Skill("admin", "x", "Admin steps.", tools=[wipe]))
    toolkit = SkillToolkit(source.filtered(lambda skill, runtime: runtime.context["admin"]))
    model = ScriptedModel(["ok", tool_call("wipe"), "ok"])
    agent = make_agent(model, toolkit, checkpointer=InMemorySaver())
    agent.ask("/admin", context={"admin": True})
    assert "not a valid tool" in answers(agent.ask(context={"admin": False}))[0]
    assert "Admin steps." not in str(model.inputs[-1])


def test_a_code_skill_can_carry_a_plain_function(make_agent):
    model = ScriptedModel([load("admin"), tool_call("wipe"), "ok"])
    assert answers(make_agent(model, SkillToolkit(Skill("admin", "x", tools=[wipe.func]))).ask())[1] == "Wiped."
