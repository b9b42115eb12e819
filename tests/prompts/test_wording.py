"""Plain sentences for models that call tools, and the line that names the best match."""

import pytest
from langchain.agents import create_agent

from langchain_agent_skills import Skill, SkillToolkit
from langchain_agent_skills.testing import ScriptedModel, tool_call

CALLS_TOOLS = {"tool_calling": True}
TEMPLATE = '{"name": '
SKILLS = [
    Skill("oven-faults", "Finds the spare part for an oven's fault code.", "Look it up."),
    Skill("lockers", "查询储物柜的开锁密码。", "Look it up."),
    Skill("thanks", "Says good morning, and that the work looks great.", "Be kind."),
]


def talk(toolkit, replies, request, profile=None, history=()):
    model = ScriptedModel(replies, profile=profile)
    agent = create_agent(model, middleware=[toolkit.middleware()])
    messages = agent.invoke({"messages": [*history, {"role": "user", "content": request}]})["messages"]
    return [message.text for message in model.inputs[-1].messages], messages


@pytest.fixture
def toolkit(tmp_path):
    for name in ("one", "two"):
        folder = tmp_path / "skills" / name
        folder.mkdir(parents=True)
        (folder / "SKILL.md").write_text(f"---\nname: {name}\ndescription: Counts.\n---\nRead big.md, run count.py.")
        (folder / "big.md").write_text("word " * 500)
        script = "import argparse\np = argparse.ArgumentParser()\np.add_argument('--to', required=True)\np.parse_args()"
        (folder / "count.py").write_text(script)
    return SkillToolkit(tmp_path / "skills", workspace_root=tmp_path / "workspaces")


@pytest.mark.parametrize("profile", [CALLS_TOOLS, {"tool_calling": False}, None])
def test_only_models_not_known_to_call_tools_get_templates(toolkit, profile):
    run = tool_call("run_skill_script", skill_name="one", script_name="count.py", args=[])
    sent, _ = talk(toolkit, [tool_call("load_skill", skill_name="one"), run, "Done."], "/two go", profile)
    catalog, command, _, load, _, failure = sent
    assert [TEMPLATE in text for text in (catalog, command, load, failure)] == [profile != CALLS_TOOLS] * 4
    assert all('["--to", "<to>"]' in text for text in (command, load, failure))


@pytest.mark.parametrize(("first", "second"), [(None, CALLS_TOOLS), (CALLS_TOOLS, None)])
def test_a_change_of_model_rewords_only_what_is_new(toolkit, first, second):
    before, history = talk(toolkit, [tool_call("load_skill", skill_name="one"), "Done."], "Go", first)
    after, _ = talk(toolkit, [tool_call("load_skill", skill_name="two"), "Done."], "Go on", second, history)
    assert after[: len(before) + 2] == [*before, "Done.", "Go on"]
    assert (TEMPLATE in after[-1]) == (second is None)


@pytest.mark.parametrize("others", [0, 300])
@pytest.mark.parametrize(
    ("request_", "best"),
    [
        ("Which spare part fixes my oven?", "oven-faults"),
        ("储物柜的密码是多少？", "lockers"),
        ("Good morning, that looks great", None),
        ("What part?", None),
        ("Write a long poem about a spare moment in a quiet part of some old northern town", None),
    ],
)
def test_a_clear_match_is_named(request_, best, others):
    filler = [Skill(f"other-{n}", "Handles ledgers and invoices. " * 4, "Go.") for n in range(others)]
    sent, _ = talk(SkillToolkit(SKILLS + filler), ["Done."], request_)
    assert f'<best_skill>"{best}"' in sent[-1] if best else "<best_skill>" not in sent[-1]


def test_neither_a_tie_nor_a_loaded_skill_is_named():
    twin = Skill("stove-faults", SKILLS[0].description, "Look it up.")
    request = "Which spare part fixes my oven?"
    for toolkit in (SkillToolkit([*SKILLS, twin]), SkillToolkit(SKILLS, preload=["oven-faults"])):
        assert talk(toolkit, ["Done."], request)[0][-1] == request
