import threading
from dataclasses import dataclass

import pytest

from langchain_agent_skills import ConfigurationError, InMemorySource, Skill, SkillSource, SkillToolkit, SourceError
from langchain_agent_skills.testing import ScriptedModel
from tests.support import names


def source(*skill_names):
    return InMemorySource(*(Skill(name, f"About {name}.") for name in skill_names))


@dataclass
class Tenant:
    allowed: list


class PerTenant(SkillSource):
    calls = 0

    def get_skills(self, runtime):
        self.calls += 1
        yield from (Skill(name, "x") for name in runtime.context.allowed)


class Down(SkillSource):
    async def get_skills(self, runtime):
        raise ConnectionError("database is down")


async def allowed_async(skill, runtime):
    return skill.name in runtime.context.allowed


@pytest.mark.parametrize("predicate", [lambda skill, runtime: skill.name in runtime.context.allowed, allowed_async])
def test_a_filter_is_asked_at_each_call(predicate):
    toolkit, tenant = SkillToolkit(source("a", "b").filtered(predicate)), Tenant(["a"])
    assert names(toolkit, context=tenant) == ["a"]
    tenant.allowed[:] = ["b"]
    assert names(toolkit, context=tenant) == ["b"]
    with pytest.raises(ConfigurationError, match="pass `context=`"):
        toolkit.list_skills()
    assert "load_skill" in [tool.name for tool in toolkit.get_tools()]


def test_the_first_source_wins_and_the_diagnostic_names_both(tmp_path):
    first, second = Skill("pdf", "First.", origin="one"), Skill("pdf", "Second.", origin="two")
    toolkit = SkillToolkit(InMemorySource(first), [second, Skill("x", "x")])
    [diagnostic] = toolkit.diagnostics()
    assert toolkit.list_skills()[0] is first
    assert "from two is shadowed by the one from one" in diagnostic.message


def test_a_servers_skill_never_takes_a_name():
    local, served = Skill("pdf", "Mine."), Skill("pdf", "Theirs.", origin="server", needs_approval=True)
    listed = {skill.name: skill.description for skill in SkillToolkit(served, local).list_skills()}
    assert listed == {"pdf": "Mine.", "server/pdf": "Theirs."}


def test_a_prefix_keeps_namesakes_apart():
    assert names(SkillToolkit(source("pdf") + source("pdf").prefixed("vendor"))) == ["pdf", "vendor-pdf"]


def test_a_grant_travels_with_the_skill_not_the_name():
    granted = source("pdf").granted("pdf", env={"KEY": "s3cret"}, packages="pypdf").granted("pdf", network=True)
    [kept] = SkillToolkit(granted.prefixed("v")).list_skills()
    [other] = SkillToolkit(source("pdf") + granted).list_skills()
    assert (kept.grant.env, kept.grant.packages, kept.grant.network) == ({"KEY": "s3cret"}, ("pypdf",), True)
    assert (other.grant.env, other.grant.network) == ({}, False)
    assert "s3cret" not in repr(kept.grant)


def test_mistaken_grants_are_reported():
    assert "'pfd'" in SkillToolkit(source("pdf").granted("pfd")).diagnostics()[0].message
    with pytest.raises(ConfigurationError, match="KEY"):
        source("pdf").granted("pdf", env={"KEY": None})


def test_a_cache_never_serves_one_callers_skills_to_another():
    inner, tenant = PerTenant(), Tenant(["a"])
    toolkit = SkillToolkit(inner.cached())
    assert [names(toolkit, context=Tenant([name])) for name in "abab"] == [["a"], ["b"], ["a"], ["b"]]
    assert inner.calls == 2
    tenant.allowed[:] = ["c"]
    assert names(toolkit, context=tenant) == ["c"]
    for name in "de":
        tenant = Tenant([name])
        tenant.client = threading.Lock()
        assert names(toolkit, context=tenant) == [name]


def test_a_cache_keeps_threads_apart(make_agent):
    class PerThread(SkillSource):
        def get_skills(self, runtime):
            return [Skill(f"for-{runtime.execution_info.thread_id}", "x")]

    model = ScriptedModel(["ok", "ok"])
    agent = make_agent(model, SkillToolkit(PerThread().cached()))
    agent.ask(thread="one")
    agent.ask(thread="two")
    assert "for-two" in model.inputs[1].system


@pytest.mark.parametrize(("ttl", "calls"), [(60, 1), (0, 2)])
def test_a_cache_with_a_key_and_a_lifetime(ttl, calls):
    inner = PerTenant()
    toolkit = SkillToolkit(inner.cached(ttl, key=lambda runtime: runtime.context.allowed[0]))
    for other in "xy":
        toolkit.list_skills(context=Tenant(["a", other]))
    assert inner.calls == calls


def test_a_failing_source_costs_the_others_nothing():
    toolkit = SkillToolkit(Down(), source("a"))
    assert names(toolkit) == ["a"]
    assert "database is down" in toolkit.diagnostics()[0].message
    with pytest.raises(SourceError, match="database is down"):
        SkillToolkit(Down(), Down()).list_skills()
