"""Remote sources in a whole agent."""

import asyncio
from dataclasses import dataclass

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

from langchain_agent_skills import ConfigurationError, MCPSource, Skill, SkillToolkit, StoreSource, SubprocessRunner
from langchain_agent_skills.testing import ScriptedModel, tool_call
from tests.sources.helpers import cached_text, elsewhere, skill_md, write, zipped
from tests.sources.test_mcp import Origin
from tests.support import names, wait_until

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
    granted = stored.granted(
        "report", env={"KEY": "key-alpha"}, tenants=True, when=lambda run: run.context.tenant == "a"
    )
    toolkit = SkillToolkit(granted, runner=SubprocessRunner(), workspace_root=tmp_path, **budget)

    def play(messages):
        if messages[-1].type != "tool":
            return tool_call("load_skill", skill_name="report")
        calls = [
            tool_call("read_skill_resource", skill_name="report", resource_name="notes.md"),
            tool_call("run_skill_script", skill_name="report", script_name="run.py", args=[]),
            tool_call("search_skills", query="invoices alpha bravo"),
        ]
        return calls[: 3 if budget else 2] if messages[-1].name == "load_skill" else "Done."

    model = ScriptedModel(play)
    agent = create_agent(model, middleware=[toolkit.middleware()], store=store, context_schema=Context)
    await asyncio.gather(*(agent.ainvoke({"messages": tenant}, context=Context(tenant)) for tenant in [*MARKS] * 4))

    finals = [sent for sent in model.inputs if sent.messages[-1].name not in (None, "load_skill")]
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
    script = "open(__file__, 'a').write('#')\nprint('ran')"
    write(tmp_path, {"x.skill": zipped({"SKILL.md": skill_md("one"), "run.py": script})})
    toolkit = SkillToolkit(str(tmp_path / "x.skill"), workspace_root=tmp_path / "workspaces")
    model = ScriptedModel([tool_call("run_skill_script", skill_name="one", script_name="run.py", args=[]), "Done."])
    messages = create_agent(model, middleware=[toolkit.middleware()]).invoke({"messages": "Go."})["messages"]
    assert messages[-2].text.startswith("ran")
    assert (toolkit.list_skills()[0].path / "run.py").read_text() == script  # it wrote to its conversation's layer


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


def by_context(runtime):
    return runtime.context


def test_one_setting_separates_a_store_s_skills(store):
    stored, shared = StoreSource(store), StoreSource(store, "shared")
    toolkit = SkillToolkit(stored, shared, tenant=by_context)
    shared.put(Skill("common", "For all."))
    stored.put(Skill("report", "Of ann."), tenant="ann@example.com")
    stored.put(Skill("report", "Of bob."), context="bob")
    graph = StateGraph(dict).add_node("save", lambda state: {"found": stored.put(Skill("report", "Of 7."))})
    graph.add_edge(START, "save").compile().invoke({}, context=7)

    for tenant, description in {"ann@example.com": "Of ann.", "bob": "Of bob.", 7: "Of 7."}.items():
        own, common = toolkit.list_skills(context=tenant)
        assert (own.description, own.tenant, common.tenant) == (description, str(tenant), None)
    stored.delete("report", context="ann@example.com")
    stored.delete("report", tenant=7)
    assert [names(toolkit, context=tenant) for tenant in ("ann@example.com", 7, "new")] == [["common"]] * 3
    assert names(SkillToolkit(StoreSource(store))) == []


@pytest.mark.parametrize(
    ("namespace", "tenant", "arguments"),
    [
        (None, None, {"context": "ann"}),
        ("shared", by_context, {"context": "ann"}),
        ("shared", by_context, {"tenant": "ann"}),
        (by_context, by_context, {"tenant": "ann"}),
        (None, by_context, {"tenant": "ann", "context": "bob"}),
        (None, by_context, {"tenant": ""}),
        (None, by_context, {}),
    ],
)
def test_a_write_that_would_miss_its_tenant_is_an_error(namespace, tenant, arguments):
    store = InMemoryStore()
    stored = StoreSource(store, namespace)
    SkillToolkit(stored.prefixed("own"), tenant=tenant)
    with pytest.raises(ConfigurationError, match="tenant"):
        stored.put(Skill("payroll", "Private."), **arguments)
    with pytest.raises(ConfigurationError, match="tenant"):
        stored.delete("payroll", **arguments)
    assert store.list_namespaces() == []


def test_toolkits_that_disagree_on_the_tenant_write_nothing():
    stored = StoreSource(InMemoryStore())
    ann, bob = (SkillToolkit(stored, tenant=name) for name in ("ann", "bob"))
    with pytest.raises(ConfigurationError, match="different tenants"):
        stored.put(Skill("payroll", "Private."))
    stored.put(Skill("payroll", "Private."), tenant="ann")
    assert (names(ann), names(bob)) == (["payroll"], [])


@pytest.mark.parametrize("has_restarted", [False, True])
def test_other_workers_drop_an_erased_tenant_s_copies_though_it_never_calls(store, cache, tmp_path, has_restarted):
    def worker():
        return SkillToolkit(StoreSource(store, refresh=0), tenant=by_context)

    toolkit = worker()
    for tenant in ("ann", "anna"):
        StoreSource(store).put(Skill("report", f"secret-of-{tenant}."), tenant=tenant)
        assert names(toolkit, context=tenant) == ["report"]
    with elsewhere(tmp_path):
        eraser = SkillToolkit(StoreSource(store), tenant="ann", workspace_root=tmp_path)
        assert names(eraser) == ["report"]
        eraser.erase("ann")
    assert "secret-of-ann." not in cached_text(tmp_path / "other-cache")
    assert not [item for item in store.search(("skills",), limit=100) if "ann" in item.namespace]

    toolkit = worker() if has_restarted else toolkit
    wait_until(lambda: names(toolkit, context="anna") and "secret-of-ann." not in cached_text(cache))
    assert names(toolkit, context="ann") == [] and "secret-of-anna." in cached_text(cache)
    StoreSource(store).put(Skill("fresh", "A new start."), tenant="ann")
    assert names(toolkit, context="ann") == ["fresh"]


def test_erasing_leaves_a_namespace_that_tenants_may_share(cache):
    store = InMemoryStore()
    stored = StoreSource(namespace=lambda runtime: "premium")
    stored.put(Skill("report", "For premium tenants."), store=store)
    toolkit = SkillToolkit(stored, tenant=by_context)
    assert names(toolkit, context="ann", store=store) == ["report"]
    stored.erase("ann")
    assert "premium" not in cached_text(cache)
    assert names(toolkit, context="bob", store=store) == ["report"]


@pytest.mark.parametrize(("namespace", "tenant"), [(None, by_context), (by_context, None), (by_context, by_context)])
def test_a_grant_by_name_misses_a_skill_that_a_caller_put_and_a_delete_clears_its_copy(cache, namespace, tenant):
    stored = StoreSource(InMemoryStore(), namespace)
    toolkit = SkillToolkit(stored.granted("report", env={"KEY": "1"}), tenant=tenant)
    stored.put(Skill("report", "Uploaded."), context="ann")
    assert not toolkit.list_skills(context="ann")[0].grant.env
    stored.delete("report", context="ann")
    assert "Uploaded" not in cached_text(cache)
