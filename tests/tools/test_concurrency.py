"""Many threads, forks, nested calls and sibling agents."""

import asyncio
import multiprocessing
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.graph import START, MessagesState, StateGraph

from langchain_agent_skills import RunResult, Skill, SkillState, SkillToolkit
from langchain_agent_skills._util import bridge
from langchain_agent_skills.testing import ScriptedModel, tool_call
from tests.support import Agent, answers, run, wait_until, write, write_skill


def test_waiting_costs_the_same_for_any_number_of_conversations(tmp_path, make_agent, monkeypatch):
    count, waiting, release, lookers = 40, [], threading.Event(), set()
    real_look = sys._current_exceptions
    monkeypatch.setattr(sys, "_current_exceptions", lambda: lookers.add(threading.get_ident()) or real_look())

    async def runner(request):
        waiting.append(request)
        await asyncio.to_thread(release.wait)
        return RunResult(stdout="ok")

    model = ScriptedModel(lambda sent: run("kit", "x.sh") if sent[-1].type == "human" else "Done.")
    agent = make_agent(model, SkillToolkit(write_skill(tmp_path / "kit", files={"x.sh": ""}), runner=runner))
    with ThreadPoolExecutor(count) as pool:
        results = pool.map(lambda number: answers(agent.ask(thread=f"t{number}")), range(count))
        try:
            wait_until(lambda: len(waiting) == count)
            bridge.run_sync(asyncio.sleep(0.25))
        finally:
            release.set()
    assert list(results) == [["ok"]] * count
    assert len(lookers) == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Needs fork.")
@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_a_child_forked_after_a_conversation_works(make_agent):
    toolkit = SkillToolkit(Skill("kit", "x"), workspace_tools=True)

    def converse(thread):
        edit = tool_call("edit_workspace_file", path="a", old_text="1", new_text="2")
        make_agent(ScriptedModel([[write("a", "1"), edit], "Done."]), toolkit).ask(thread=thread)

    converse("parent")
    child = multiprocessing.get_context("fork").Process(target=converse, args=["child"], daemon=True)
    child.start()
    child.join(60)
    child.kill()
    assert (child.exitcode, toolkit.workspace("child").read("a")) == (0, b"2")


def test_an_async_script_can_call_the_toolkits_sync_methods(make_agent):
    skill = Skill("kit", "x")
    toolkit = SkillToolkit(skill)

    @skill.script
    async def look():
        return [len(toolkit.diagnostics()), toolkit.list_skills()[0].name]

    assert answers(make_agent(ScriptedModel([run("kit", "look"), "Done."]), toolkit).ask()) == ['[0,"kit"]']


def test_sync_calls_work_in_the_applications_handler_of_ctrl_c():
    try:
        raise KeyboardInterrupt
    except KeyboardInterrupt:
        assert bridge.run_sync(asyncio.sleep(0.25, "saved")) == "saved"


@pytest.mark.parametrize("state", [MessagesState, SkillState])
@pytest.mark.parametrize("writers_are_parallel", [False, True])
def test_sibling_agents_with_no_thread_id_share_their_files(make_agent, state, writers_are_parallel):
    toolkit, parent = SkillToolkit(Skill("kit", "x"), workspace_tools=True), StateGraph(state)
    look = tool_call("read_workspace_file", path=".")
    scripts = {"a": [write("a", "1"), "ok", "ok"], "b": [write("b", "2"), "ok", "ok"], "reader": [look, "ok"] * 2}
    agents = {name: make_agent(ScriptedModel(steps), toolkit) for name, steps in scripts.items()}
    for name, agent in agents.items():
        parent.add_node(name, agent.graph)
    parent.add_edge(START, "a").add_edge(START if writers_are_parallel else "a", "b").add_edge(["a", "b"], "reader")
    team = Agent(parent.compile(), agents["a"].mode)
    assert answers(team.ask(thread=None))[-1] == "a\nb"
    assert answers(team.ask(thread=None)) == ["(empty folder)"]
