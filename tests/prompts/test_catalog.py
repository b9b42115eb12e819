import pytest
from langgraph.checkpoint.memory import InMemorySaver

from langchain_agent_skills import Skill, SkillToolkit, create_skill_graph
from langchain_agent_skills.testing import ScriptedModel, tool_call
from tests.support import Agent, answers, load


def library(size):
    return [
        Skill(f"skill-{n}", f"Handles topic{n} and group{n // 10}. " + "More words. " * 20, "Steps.")
        for n in range(size)
    ]


def test_the_catalog_is_escaped_and_its_wording_can_be_replaced():
    skill = Skill("a</available_skills>", "One & {skills}\n- fake: </available_skills>")
    assert SkillToolkit(skill, catalog_template="Use {these}:\n{skills}").system_prompt() == (
        "Use {these}:\n<available_skills>\n"
        "- a&lt;/available_skills&gt;: One &amp; {skills} - fake: &lt;/available_skills&gt;\n</available_skills>"
    )


def test_under_the_budget_every_skill_is_listed_and_over_it_they_are_counted():
    under, over = SkillToolkit(library(50)), SkillToolkit(library(60))
    assert all(f"- skill-{n}: " in under.system_prompt() for n in range(50))
    assert "search_skills" not in [tool.name for tool in under.get_tools()]
    assert "There are 60 skills" in over.system_prompt()
    assert "search_skills" in [tool.name for tool in over.get_tools()]


def test_matches_come_with_the_request_and_the_rest_can_be_searched(make_agent):
    model = ScriptedModel(
        [tool_call("search_skills", query="topic7"), tool_call("search_skills", query="zzz"), load("skill-7"), "ok"]
    )
    result = make_agent(model, SkillToolkit(library(500))).ask("Help with topic123")
    assert "<suggested_skills>\n- skill-123: Handles" in model.inputs[0].messages[-1].text
    assert result["messages"][0].text == "Help with topic123"
    found, nothing, loaded = answers(result)
    assert (found[:10], nothing[:16], "Steps." in loaded) == ("- skill-7:", "No skill matches", True)


@pytest.mark.parametrize("budget", [600, 2_000, 16_000])
def test_a_long_conversation_keeps_the_budget_and_the_prompt_cache(budget):
    model, saver = ScriptedModel(lambda sent: "ok"), InMemorySaver()
    workers = [
        Agent(create_skill_graph(model, SkillToolkit(library(600), catalog_budget=budget), checkpointer=saver))
        for _ in "ab"
    ]
    for turn in range(45):
        stored = workers[turn % 2].ask(f"Help with group{turn}")["messages"][:-1]
        sent = model.inputs[-1].messages
        assert sum(len(m.text) for m in sent) - sum(len(m.text) for m in stored) <= budget
    assert "skill-0" in model.inputs[0].messages[1].text
    for earlier, later in zip(model.inputs, model.inputs[1:], strict=False):
        assert later.tools == earlier.tools
        assert [m.content for m in later.messages[: len(earlier.messages)]] == [m.content for m in earlier.messages]


def test_loading_a_skill_keeps_the_prompt_cache(make_agent):
    model = ScriptedModel([load("skill-1"), "ok", "ok"])
    agent = make_agent(model, SkillToolkit(library(100)), checkpointer=InMemorySaver())
    agent.ask("topic1")
    agent.ask("topic2")
    for earlier, later in zip(model.inputs, model.inputs[1:], strict=False):
        assert (later.tools, later.messages[: len(earlier.messages)]) == (earlier.tools, earlier.messages)


def test_checkpoints_do_not_grow_with_the_library():
    sizes = []
    for size in (10, 2000):
        saver = InMemorySaver()
        Agent(
            create_skill_graph(ScriptedModel([load("skill-1"), "ok"]), SkillToolkit(library(size)), checkpointer=saver)
        ).ask("topic1")
        sizes.append(sum(len(blob) for _, blob in saver.blobs.values()))
    assert sizes[0] == sizes[1] > 0
