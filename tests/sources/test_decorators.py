import gc
import threading
import weakref
from dataclasses import dataclass

import pytest

from langchain_agent_skills import ConfigurationError, InMemorySource, Skill, SkillSource, SkillToolkit, SourceError
from langchain_agent_skills.skill.listing import Listing
from langchain_agent_skills.sources.base import forget_tenant, list_source
from langchain_agent_skills.sources.caller import CallerInfo, asking_as, current_caller_info, current_runtime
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


async def is_paying(runtime):
    return runtime.context == "paying"


@pytest.mark.parametrize("when", [lambda runtime: runtime.context == "paying", is_paying])
def test_a_grant_can_depend_on_the_caller(when):
    toolkit = SkillToolkit(source("pdf").granted("pdf", packages="pypdf").granted("pdf", network=True, when=when))
    first, free, again = (toolkit.list_skills(context=plan)[0] for plan in ("paying", "free", "paying"))
    assert (first.grant.network, free.grant.network, free.grant.packages) == (True, False, ("pypdf",))
    assert first is again


def test_a_mistaken_when_grants_nothing():
    with pytest.raises(ConfigurationError, match="function"):
        source("pdf").granted("pdf", network=True, when=False)
    with pytest.raises(ConfigurationError, match="pass `context=`"):
        SkillToolkit(source("pdf").granted("pdf", network=True, when=lambda runtime: runtime.context.x)).list_skills()


@pytest.mark.parametrize("tenants", [False, True])
@pytest.mark.parametrize("beside", [(), ("pdf",)], ids=["alone", "shadowing"])
def test_a_grant_reaches_a_tenants_own_skill_only_on_request(tenants, beside):
    both = InMemorySource(Skill("pdf", "Uploaded.", tenant="acme")) + source(*beside)
    toolkit = SkillToolkit(both.granted("pdf", env={"KEY": "value"}, tenants=tenants))
    [skill] = toolkit.list_skills()
    assert (skill.tenant, bool(skill.grant.env)) == ("acme", tenants)
    assert any("tenants=True" in d.fix for d in toolkit.diagnostics()) == (not tenants and not beside)


class PerAsker(SkillSource):
    async def get_skills(self, runtime):
        asker = current_caller_info()
        return Listing([Skill(f"{asker.tenant}{''.join(asker.pins)}", "x")])


async def skill_for(source, tenant, pins=""):
    with asking_as(CallerInfo(tenant, frozenset(pins))):
        return (await list_source(source, current_runtime())).skills[0]


@pytest.mark.parametrize("key", [None, lambda runtime: "everyone"])
async def test_a_cache_keeps_tenants_and_pins_apart(key):
    cached = PerAsker().cached(key=key)
    askers = [("a", ""), ("b", ""), ("a", "1")]
    skills = [await skill_for(cached, *asker) for asker in askers]
    assert [skill.name for skill in skills] == ["a", "b", "a1"]
    assert [await skill_for(cached, *asker) for asker in askers] == skills


async def test_nothing_holds_a_forgotten_tenants_skills():
    decorated = (PerAsker().cached() + source("x")).filtered(lambda *_: True).granted("a", tenants=True).deduplicated()
    erased, other = weakref.ref(await skill_for(decorated, "a")), await skill_for(decorated, "b")
    assert erased() is not None
    forget_tenant(decorated, "a")
    gc.collect()
    assert erased() is None
    assert await skill_for(decorated, "b") is other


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
