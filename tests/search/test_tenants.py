"""Many callers with different filters. Work is counted, since time is the benchmark's business."""

import tracemalloc

import pytest

from langchain_agent_skills import InMemorySource, Skill, SkillSource, SkillToolkit
from langchain_agent_skills.prompts.catalog import Catalog
from langchain_agent_skills.search import keywords, shards
from langchain_agent_skills.skill.listing import Listing
from langchain_agent_skills.sources.base import list_source
from langchain_agent_skills.sources.caller import current_runtime
from langchain_agent_skills.sources.listings import room_for_views
from langchain_agent_skills.testing import ScriptedModel
from tests.counting import count_calls

SKILLS = [Skill(f"s{n}", f"Handles topic{n}.") for n in range(2000)]


def all_but_its_own_number(skill, runtime):
    return skill is not SKILLS[runtime.context]


@pytest.fixture
def work(monkeypatch):
    """Counts the listings, catalogs, search views and documents that are made."""
    makers = [(Listing, "__init__"), (Catalog, "_describe"), (keywords, "_Part"), (shards, "document")]
    return count_calls(monkeypatch, *makers)


@pytest.mark.slow
def test_a_returning_tenant_costs_nothing_however_many_there_are(make_agent, work):
    source = (InMemorySource(*SKILLS).filtered(all_but_its_own_number) + InMemorySource()).granted("s99", home=True)
    model = ScriptedModel(lambda sent: "Done.")
    agent = make_agent(model, SkillToolkit(source, catalog_budget=2000))
    for tenant in range(1, 71):
        agent.ask("Help with topic3.", context=tenant)
    assert (work["_describe"], work["document"]) == (70, len(SKILLS))
    work.clear()
    for tenant in range(1, 6):
        agent.ask("Now topic3 again.", context=tenant)
        assert ("Handles topic3." in str(model.inputs[-1].messages)) == (tenant != 3)
    assert not work


async def test_five_thousand_views_are_kept():
    few = InMemorySource(*SKILLS[:13])

    async def has_bit(skill, runtime):
        return runtime.context >> int(skill.name[1:]) & 1

    source = few.filtered(has_bit).deduplicated()
    first = await list_source(source, current_runtime(1))
    for tenant in range(2, 5001):
        await list_source(source, current_runtime(tenant))
    assert await list_source(source, current_runtime(1)) is first
    assert room_for_views(2000) >= 5000


def test_a_tenants_view_takes_a_few_bytes_a_skill():
    toolkit = SkillToolkit(sorted(SKILLS, key=lambda skill: skill.name)).filtered(all_but_its_own_number)
    for tenant in (0, 1):
        toolkit.search("topic5", context=tenant)
    tracemalloc.start()
    for tenant in range(2, 22):
        toolkit.search("topic5", context=tenant)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held / 20 / len(SKILLS) < 12


def test_a_source_of_plain_lists_has_no_cliff_either(work):
    class Sliced(SkillSource):
        def get_skills(self, runtime):
            return SKILLS[runtime.context : runtime.context + 3]

    toolkit = SkillToolkit(Sliced())
    for _ in range(3):
        work.clear()
        for tenant in range(100):
            toolkit.list_skills(context=tenant)
    assert not work
