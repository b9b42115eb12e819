"""Remote sources in a whole agent."""

import asyncio
from dataclasses import dataclass

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from langchain_agent_skills import MCPSource, Skill, SkillToolkit, StoreSource, SubprocessRunner
from langchain_agent_skills.testing import ScriptedModel, tool_call
from tests.sources.helpers import skill_md, write, zipped
from tests.sources.test_mcp import Origin

MARKS = {"a": "alpha", "a.b": "bravo"}


@dataclass
class Context:
    tenant: str


@pytest.mark.parametrize("budget", [{}, {"catalog_budget": 1000}], ids=["catalog", "search"])
async def test_two_tenants_on_one_agent_see_only_their_own(store, tmp_path, budget):
    stored = StoreSource(namespace=lambda runtime: ("tenants", runtime.context.tenant))
    for tenant, mark in MARKS.items():
        files = {"notes.md": f"notes-{mark}", "run.py": f"import os; print('ran-{mark}', 'KEY' in os.environ)"}
        skills = [Skill("report", f"Invoices of {mark}.", f"steps-{mark}", resources=files)]
        skills += [Skill(f"filler-{n}", f"Something else of {mark}. " * 8) for n in range(8 if budget else 0)]
        for skill in skills:
            await stored.aput(skill, context=Context(tenant), store=store)
    granted = stored.granted("report", env={"KEY": "key-alpha"}).filtered(lambda _, run: run.context.tenant == "a")
    toolkit = SkillToolkit(granted, stored, runner=SubprocessRunner(), workspace_root=tmp_path, **budget)

    def play(messages):
        calls = [
            tool_call("load_skill", skill_name="report"),
            tool_call("read_skill_resource", skill_name="report", resource_name="notes.md"),
            tool_call("run_skill_script", skill_name="report", script_name="run.py", args=[]),
            tool_call("search_skills", query="invoices alpha bravo"),
        ]
        return "Done." if messages[-1].type == "tool" else calls[: 4 if budget else 3]

    model = ScriptedModel(play)
    agent = create_agent(model, middleware=[toolkit.middleware()], store=store, context_schema=Context)
    await asyncio.gather(*(agent.ainvoke({"messages": tenant}, context=Context(tenant)) for tenant in [*MARKS] * 4))

    finals = [sent for sent in model.inputs if sent.messages[-1].type == "tool"]
    assert len(finals) == 8
    for sent in model.inputs:
        tenant = next(message.text for message in sent.messages if message.type == "human")
        mark, other = MARKS[tenant], "bravo" if tenant == "a" else "alpha"
        seen = " ".join(message.text for message in sent.messages) + str(sent.tools)
        assert other not in seen
        if sent in finals:
            key = tenant == "a"
            assert all(text in seen for text in (f"steps-{mark}", f"notes-{mark}", f"ran-{mark} {key}")), seen
            assert f"Invoices of {mark}" in (sent.messages[-1].text if budget else sent.system)


def test_a_skill_file_just_works_and_no_script_can_write_in_the_cache(tmp_path):
    script = "try: open(__file__, 'a')\nexcept OSError: print('refused')"
    write(tmp_path, {"x.skill": zipped({"SKILL.md": skill_md("one"), "run.py": script})})
    toolkit = SkillToolkit(str(tmp_path / "x.skill"), workspace_root=tmp_path / "workspaces")
    model = ScriptedModel([tool_call("run_skill_script", skill_name="one", script_name="run.py", args=[]), "Done."])
    messages = create_agent(model, middleware=[toolkit.middleware()]).invoke({"messages": "Go."})["messages"]
    assert "refused" in messages[-2].text


@pytest.mark.parametrize("changes", [False, True])
def test_an_mcp_script_waits_for_an_approval_that_is_bound_to_its_content(tmp_path, changes):
    origin = Origin({"one/SKILL.md": skill_md("one"), "one/run.py": "print('ran', 1)"})
    source = MCPSource(origin.server, label="docs")
    toolkit = SkillToolkit(source, runner=SubprocessRunner(), workspace_root=tmp_path)
    model = ScriptedModel([tool_call("run_skill_script", skill_name="one", script_name="run.py", args=[]), "Done."])
    agent = create_agent(model, middleware=[toolkit.middleware()], checkpointer=InMemorySaver())
    config = {"configurable": {"thread_id": "1"}}
    [pause] = agent.invoke({"messages": "Go."}, config)["__interrupt__"]
    assert "MCP server docs" in model.inputs[0].system
    assert "MCP server docs" in pause.value["action_requests"][0]["description"]
    if changes:
        origin.catalog = Origin({"one/SKILL.md": skill_md("one"), "one/run.py": "print('ran', 2)"}).catalog
        source.refresh()
    answer = agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), config)["messages"][-2].text
    assert ("changed" if changes else "ran 1") in answer and "ran 2" not in answer
