"""What we lean on in LangGraph is still there, and the package stands without it."""

import re
import subprocess
import sys

from langgraph.checkpoint.memory import InMemorySaver

from langchain_agent_skills import Skill, SkillToolkit
from langchain_agent_skills.testing import ScriptedModel
from langchain_agent_skills.thread import compat
from tests.support import ROOT, answers, run


def test_langgraph_still_shows_what_we_look_at(make_agent):
    skill, saver = Skill("kit", "x"), InMemorySaver()

    @skill.script
    def look():
        step = compat.current_step()
        return [compat.checkpointer() is saver, step.has_task_for_each_call, bool(compat.outermost_step())]

    agent = make_agent(
        ScriptedModel([[run("kit", "look"), run("kit", "look")], "Done."]), SkillToolkit(skill), checkpointer=saver
    )
    assert answers(agent.ask()) == ["[true,true,true]"] * 2


def test_the_package_imports_without_the_checkpointer_constant():
    program = """
import langchain.agents, langgraph.constants as constants
del constants.CONFIG_KEY_CHECKPOINTER, constants.__getattr__
from langchain_agent_skills import *
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_no_other_file_reaches_into_langgraph():
    private = re.compile(r"__pregel|CONFIG_KEY_|langgraph\._|langgraph\.pregel\._|checkpoint_map")
    files = (ROOT / "langchain_agent_skills").rglob("*.py")
    assert [file.name for file in files if private.search(file.read_text("utf-8"))] == ["compat.py"]
