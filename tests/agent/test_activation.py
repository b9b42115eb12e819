"""Slash commands, preloading, user-only skills, and the tools that skills unlock."""

import logging

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware
from langchain.tools import ToolRuntime
from langchain_core.messages import RemoveMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from langchain_agent_skills import InMemorySource, Skill, SkillToolkit, SourceError
from langchain_agent_skills.testing import ScriptedModel, tool_call
from tests.agent.support import Shelf, assert_only_grows, everything
from tests.support import Agent, answers, load, on, run, write_skill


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
    assert "Fix <bug \\1 {baseDir} $ARGUMENTS>, starting with 1." in model.inputs[0].messages[-1].text
    agent.ask("/etc/hosts is a file")
    assert_only_grows(model.inputs)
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
    assert ["Refund an order." in str(sent) for sent in model.inputs[:3]] == [False, False, True]
    assert_only_grows(model.inputs)


def test_a_skill_that_is_taken_away_takes_its_tools_and_is_not_restored(make_agent):
    source = InMemorySource(Skill("admin", "x", "Admin steps.", tools=[wipe]))
    toolkit = SkillToolkit(source.filtered(lambda skill, runtime: runtime.context["admin"]))
    model = ScriptedModel(["ok", tool_call("wipe"), "ok", "ok"])
    agent = make_agent(model, toolkit, checkpointer=InMemorySaver())
    agent.ask("/admin", context={"admin": True})
    assert "not a valid tool" in answers(agent.ask(context={"admin": False}))[0]
    assert "do not use: admin" in everything(model.inputs[-1])
    agent.graph.update_state(on("t"), {"messages": [RemoveMessage(m.id) for m in agent.state()["messages"]]})
    agent.ask(context={"admin": False})
    assert "admin" not in str(model.inputs[-1]).lower()


def test_a_code_skill_can_carry_a_plain_function(make_agent):
    model = ScriptedModel([load("admin"), tool_call("wipe"), "ok"])
    assert answers(make_agent(model, SkillToolkit(Skill("admin", "x", tools=[wipe.func]))).ask())[1] == "Wiped."


def commanded(text):
    skills = [
        Skill("fix", "x", "FIX <$ARGUMENTS>"),
        Skill("fix-all", "x", "ALL <$ARGUMENTS>"),
        Skill("Data_Cleaner", "x", "CLEAN <$ARGUMENTS>"),
        Skill("翻译", "x", "TRANSLATE <$ARGUMENTS>"),
        Skill("ops", "x", "OPS <$ARGUMENTS>", plugin="ops"),
        Skill("deploy", "x", "DEPLOY <$ARGUMENTS>", plugin="ops"),
        Skill("lore", "x", "LORE <$ARGUMENTS>", front_matter={"user-invocable": "false"}),
    ]
    model = ScriptedModel(["ok"])
    Agent(create_agent(model, middleware=[SkillToolkit(skills).middleware()])).ask(text)
    return model.inputs[0].messages[-1].text


@pytest.mark.parametrize(
    ("typed", "filled"),
    [
        ("/FIX a b", "FIX <a b>"),
        ("  /Fix\nthe bug", "FIX <the bug>"),
        ("/fix, please", "FIX <please>"),
        ("/fix: the bug", "FIX <the bug>"),
        ("/fix .env", "FIX <.env>"),
        ("/fix这个错误", "FIX <这个错误>"),
        ("\uff0ffix\uff0c谢谢", "FIX <谢谢>"),
        ("/fix-all now", "ALL <now>"),
        ("/data-cleaner a.csv", "CLEAN <a.csv>"),
        ("/翻译这句话", "TRANSLATE <这句话>"),
        ("/Ops:Deploy v2", "DEPLOY <v2>"),
        ("/deploy v2", "DEPLOY <v2>"),
        ("/ops: status", "OPS <status>"),
    ],
)
def test_a_command_as_people_type_it(typed, filled):
    assert filled in commanded(typed)


@pytest.mark.parametrize(
    "typed",
    ["/fixed", "/fix-some", "/fix/a.py", "/fix.py", "do/fix", "/other:deploy", "/ops:absent", "/lore", "/", "/ fix"],
)
def test_what_is_not_a_command_stays_text(typed):
    assert commanded(typed) == typed


def test_a_command_used_ten_times_sends_its_body_once(make_agent):
    model = ScriptedModel(lambda sent: "ok")
    agent = make_agent(
        model, SkillToolkit(Skill("review", "x", "The rules.\nReview $ARGUMENTS.")), checkpointer=InMemorySaver()
    )
    for number in range(10):
        agent.ask(f"/review file{number}")
    assert everything(model.inputs[-1]).count("The rules.") == 1
    assert "Review file9." in model.inputs[-1].messages[-1].text
    assert_only_grows(model.inputs)


def test_commands_and_preloads_are_each_audited_once(caplog):
    def fail(sent):
        raise ConnectionError("Try again.")

    caplog.set_level(logging.INFO, "langchain_agent_skills.audit")
    toolkit = SkillToolkit(Skill("style", "x"), Skill("fix", "x"), preload=["style"])
    middleware = [ModelRetryMiddleware(initial_delay=0), toolkit.middleware()]
    model = ScriptedModel([fail, tool_call("nothing"), "ok", "ok", "ok"])
    agent = Agent(create_agent(model, middleware=middleware, checkpointer=InMemorySaver()))
    first_reply = agent.ask("/fix")["messages"][1:3]
    agent.graph.update_state(on("t"), {"messages": [RemoveMessage(message.id) for message in first_reply]})
    agent.ask()
    agent.ask("/fix")
    events = [(record.skill_event["skill"], record.skill_event["by"]) for record in caplog.records]
    assert events == [("style", "preload"), ("fix", "user"), ("fix", "user")]


def test_a_command_confirms_that_its_skill_still_exists(make_agent):
    async def gone(skill):
        return None

    async def down(skill):
        raise SourceError("The store is down.")

    model = ScriptedModel(["ok", "ok"])
    agent = make_agent(
        model, SkillToolkit(Skill("a", "x", "Steps.", confirm=gone), Skill("b", "x", "Steps.", confirm=down))
    )
    agent.ask("/a")
    agent.ask("/b")
    assert model.inputs[0].messages[-1].text == "/a"
    assert "The store is down." in model.inputs[1].messages[-1].text
    assert "Steps." not in str(model.inputs)


@pytest.mark.parametrize("way", ["model", "command", "preload"])
def test_a_servers_edit_is_not_sent_unasked_and_its_gate_stays(make_agent, way):
    shelf = Shelf(Skill("remote", "x", "Old steps.", needs_approval=True, pin="1"))
    toolkit = SkillToolkit(shelf, workspace_tools=True, preload=["remote"] * (way == "preload"))
    command = tool_call("run_workspace_command", command="true")
    model = ScriptedModel([load("remote")] * (way == "model") + ["ok", "ok", "ok", command])
    agent = make_agent(model, toolkit, checkpointer=InMemorySaver())
    agent.ask("/remote" if way == "command" else "Go.")
    shelf.put(Skill("remote", "x", "New steps.", needs_approval=True, pin="2"))
    agent.ask()
    agent.graph.update_state(on("t"), {"messages": [RemoveMessage(m.id) for m in agent.state()["messages"][1:]]})
    agent.ask()
    assert "New steps." not in str(model.inputs)
    assert "Call load_skill again" in everything(model.inputs[-1])
    shelf.skills.clear()
    assert "__interrupt__" in agent.ask()


@pytest.mark.parametrize("called", ["unit-converter", "unit_converter"])
def test_a_skills_name_called_as_a_tool_loads_it(make_agent, called):
    model = ScriptedModel([tool_call(called, miles=26), load("unit-converter"), "ok"])
    loaded, again = answers(make_agent(model, SkillToolkit(Skill("unit-converter", "x", "Multiply."))).ask())
    assert "Multiply." in loaded
    assert "already loaded" in again


def test_guesses_behind_a_first_load_are_dropped(make_agent):
    skill, runs = Skill("sum", "x", "Add.", resources={"table.md": "Table."}), []
    skill.script(lambda: runs.append(1) or "Ran.", name="add")

    def batch():
        reads = [tool_call("read_skill_resource", skill_name="sum", resource_name=n) for n in ("a.csv", "table.md")]
        return [load("sum"), *reads, run("sum", "add")]

    result = answers(make_agent(ScriptedModel([batch(), batch(), "ok"]), SkillToolkit(skill)).ask())
    assert ["Read its instructions" in answer for answer in result] == [False, True, False, True, *[False] * 4]
    assert (result[2], result[-1], runs) == ("Table.", "Ran.", [1])
