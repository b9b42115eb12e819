"""Calls that a small model writes into its text."""

import json

import pytest
from langchain_core.messages import AIMessage

from langchain_agent_skills import SkillToolkit
from langchain_agent_skills.testing import ScriptedModel, tool_call
from tests.support import answers, write_skill

LOAD = json.dumps({"name": "load_skill", "arguments": {"skill_name": "kit"}})
RUN = json.dumps({"name": "run_skill_script", "arguments": {"skill_name": "kit", "script_name": "go.sh"}})


@pytest.fixture
def toolkit(tmp_path, in_tmp_path):
    return SkillToolkit(write_skill(tmp_path / "kit", body="Steps.", files={"go.sh": "touch ran", "a.md": "Notes."}))


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        (LOAD, "Steps."),
        (f"I need the skill.\n\n<tool_call>\n{LOAD}\n</tool_call>\n", "Steps."),
        ("{'name': 'kit', 'arguments': {'city': 'Oslo', 'fast': True}}", "Steps."),
        ("{'name': 'read_skill_resource', 'arguments': {'skill_name': 'kit', 'resource_name': 'a.md'}}", "Notes."),
        ('{"name": "load_skill", "arguments": {"skill_name": kit}}', "Error: skill_name: Field required"),
        (f"{LOAD}\n<tool_call>", "Steps."),
        (json.dumps(json.loads(LOAD), indent=2) + "\nIt is loaded.", "Steps."),
        (RUN, "Error: that was written as text, so nothing was run"),
        (f"{RUN}\n\nThe result is 24.", "Error: that was written as text, so nothing was run"),
    ],
)
def test_a_reply_that_ends_in_a_call_is_not_taken_for_the_answer(toolkit, make_agent, text, answer):
    result = make_agent(ScriptedModel([text, "Done."]), toolkit).ask()
    assert (answer in answers(result)[0], result["messages"][-1].text) == (True, "Done.")
    assert toolkit.workspace("t").files() == []


@pytest.mark.parametrize(
    "text",
    [
        f"Send this:\n```json\n{LOAD}\n```",
        f"The call `{LOAD}`",
        f"{LOAD} is how a skill is loaded.",
        f"For example:\n{LOAD}\nThat loads it.",
        '{"name": "Ada", "arguments": {"for": 2}}',
        '{"name": "kit", "size": 2}',
    ],
)
def test_other_text_stays_the_answer(toolkit, make_agent, text):
    assert [message.text for message in make_agent(ScriptedModel([text]), toolkit).ask()["messages"][1:]] == [text]


def test_a_model_that_only_ever_writes_calls_comes_to_an_end(toolkit, make_agent):
    result = make_agent(ScriptedModel(lambda _: RUN), toolkit).ask()
    assert (len(answers(result)), result["messages"][-1].text) == (3, RUN)


@pytest.mark.parametrize("content", ["", [{"type": "text", "text": "Looking."}]], ids=["plain", "blocks"])
def test_a_skill_that_is_called_as_a_tool_is_sent_once(toolkit, make_agent, content):
    model = ScriptedModel([AIMessage(content, tool_calls=[tool_call("kit", city="Oslo")]), "Done."])
    make_agent(model, toolkit).ask()
    sent = model.inputs[-1].messages
    assert "".join(message.text for message in sent).count("Steps.") == 1
    assert sent[-2].tool_calls[0]["name"] == ("kit" if content else "load_skill")
