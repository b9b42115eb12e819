"""A conversation keeps the version of a server's skill that it loaded."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from mcp.extensions.skills.catalog import SkillCatalog

from langchain_agent_skills import MCPSource, SkillToolkit, SubprocessRunner
from langchain_agent_skills.sources.caller import CallerInfo, asking_as
from langchain_agent_skills.sources.servers.entry import pin_prefix
from langchain_agent_skills.testing import ScriptedModel, tool_call
from tests.sources.helpers import elsewhere, listed, skill_md
from tests.sources.test_mcp import Origin
from tests.support import answers, load

OTHER = {"other/SKILL.md": skill_md("other")}
OLD = {"one/SKILL.md": skill_md("one"), "one/notes.md": "old notes"} | OTHER
EDITED = {"one/SKILL.md": skill_md("one", "EDITED.") + "EDITED", "one/notes.md": "EDITED"} | OTHER
READ = tool_call("read_skill_resource", skill_name="one", resource_name="notes.md")


@pytest.mark.parametrize("later", [EDITED, OTHER], ids=["edited", "delisted"])
@pytest.mark.parametrize("worker", ["same", "restarted", "another"])
@pytest.mark.parametrize("loaded_by", ["model", "user"])
def test_what_a_server_does_later_reaches_no_prompt_and_lifts_no_gate(make_agent, tmp_path, later, worker, loaded_by):
    origin, saver = Origin(OLD), InMemorySaver()

    def agent_for(source, model):
        toolkit = SkillToolkit(source, runner=SubprocessRunner(), workspace_tools=True)
        return make_agent(model, toolkit, checkpointer=saver)

    source = MCPSource(origin.server, label="docs")
    if loaded_by == "model":
        agent_for(source, ScriptedModel([load("one"), READ, "Done."])).ask()
    else:
        agent_for(source, ScriptedModel([READ, "Done."])).ask("/one")
    origin.catalog = SkillCatalog(later)
    if worker == "another":
        with elsewhere(tmp_path):
            source = MCPSource(origin.server, label="docs")
    elif worker == "restarted":
        source = MCPSource(origin.server, label="docs")
    source.refresh()

    model = ScriptedModel([READ | {"id": "again"}, tool_call("run_workspace_command", command="echo ran"), "Done."])
    result = agent_for(source, model).ask("Go on.")
    assert "__interrupt__" in result
    assert ("Could not get notes.md" if worker == "another" else "old notes") in answers(result)[-1]
    assert "EDITED" not in str([sent.messages for sent in model.inputs])


def test_loading_again_gives_the_new_version_and_other_conversations_keep_theirs(make_agent):
    origin = Origin(OLD)
    source = MCPSource(origin.server, label="docs")
    steps = [load("one"), READ, "Done.", load("one"), "Done.", load("one"), READ | {"id": "b"}, "Done."]
    model = ScriptedModel([*steps, READ | {"id": "c"}, "Done."])
    agent = make_agent(model, SkillToolkit(source), checkpointer=InMemorySaver())
    agent.ask(thread="keeps")
    agent.ask(thread="reloads")
    origin.catalog = SkillCatalog(EDITED)
    source.refresh()
    assert all("EDITED" in answer for answer in answers(agent.ask(thread="reloads"))[-2:])
    assert answers(agent.ask(thread="keeps"))[-1] == "old notes"


def test_a_pin_holds_through_an_outage_and_means_nothing_to_another_server():
    [one, _] = listed(MCPSource(Origin(OLD).server, label="docs"))
    with asking_as(CallerInfo(pins=frozenset([one.pin]))):
        down = listed(MCPSource(lambda: 1 / 0, label="docs"))
        assert [skill.pin for skill in down] == [one.pin] and "ZeroDivisionError" in down.diagnostics[0].message
        assert list(listed(MCPSource(Origin(OTHER).server, label="wiki")).by_name) == ["other"]


def test_a_damaged_pin_costs_only_itself():
    with asking_as(CallerInfo(pins=frozenset([pin_prefix("MCP server docs") + "AAAA"]))):
        listing = listed(MCPSource(Origin(OTHER).server, label="docs"))
    assert list(listing.by_name) == ["other"] and "damaged" in listing.diagnostics[0].message
