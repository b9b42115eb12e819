import random

import pytest
from langchain.agents import create_agent

from langchain_agent_skills import Skill, SkillToolkit
from langchain_agent_skills.testing import ScriptedModel

pytestmark = pytest.mark.usefixtures("in_tmp_path")
SHIP = Skill("ship", "Ships.", "Tag <$ARGUMENTS>.", front_matter={"disable-model-invocation": True})
LINT = Skill("lint", "Lints.", "Lint <$ARGUMENTS>.")
NO_COMMANDS = [
    "a/ship",
    "/ship/a",
    "/ship.py",
    "~/ship",
    "https://example.com/ship",
    "[link](/ship)",
    "`cd /ship`",
    "`` ` /ship ``",
    "\n```sh\ncd /ship\n```\n",
    "\n~~~~\n~~~\n/ship\n~~~~\n",
    "\n\n    cd /ship\n",
]


def sent(text, *skills, **options):
    model = ScriptedModel(["Done."])
    create_agent(model, middleware=[SkillToolkit(SHIP, LINT, *skills, **options).middleware()]).invoke(
        {"messages": [text]}
    )
    return model.inputs[-1].messages[-1].text


def test_names_anywhere_and_several_at_once():
    assert "Tag <now>." in sent("Please run /ship now")
    both = sent("/lint /ship 1.2")
    assert "Lint <1.2>." in both
    assert "Tag <1.2>." in both
    assert sent("Do /ship and again /ship").count("Tag <") == 1


@pytest.mark.parametrize("seed", range(5))
def test_paths_urls_and_code_hold_no_command(seed):
    parts = random.Random(seed).sample(NO_COMMANDS, len(NO_COMMANDS))
    text = sent(" ".join(["See", *parts, "and /lint it"]))
    assert "Lint <it>." in text
    assert "Tag <" not in text


def test_a_forking_skill_gets_the_whole_message():
    worker = ScriptedModel(["Found."])
    dig = Skill("dig", "Digs.", "Dig: $ARGUMENTS", front_matter={"context": "fork"})
    assert "Found." in sent("In the logs, /dig for errors", dig, subagents=worker)
    assert "Dig: In the logs" in worker.inputs[0].messages[-1].text
