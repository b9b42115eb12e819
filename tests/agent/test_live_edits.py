import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver

from langchain_agent_skills import DirectorySource, Skill, SkillSource, SkillToolkit, SourceError
from langchain_agent_skills.sources.folder import watch
from langchain_agent_skills.testing import ScriptedModel, tool_call
from tests.support import load, names, on, write_skill

pytestmark = pytest.mark.usefixtures("in_tmp_path")
READ = tool_call("read_skill_resource", skill_name="s", resource_name="limits.md")


@pytest.mark.parametrize("watch_above", [0, 250])
def test_a_new_skill_is_there_for_the_next_call(tmp_path, monkeypatch, watch_above):
    monkeypatch.setattr(watch, "_WATCH_ABOVE", watch_above)
    write_skill(tmp_path / "skills/first")
    toolkit = SkillToolkit("skills")
    for number in range(3):
        write_skill(tmp_path / f"skills/s{number}")
        assert f"s{number}" in names(toolkit)


def test_refresh_passes_caches_and_a_source_that_is_down(tmp_path):
    class Down(SkillSource):
        def get_skills(self, runtime):
            return [Skill("old", "Old.", "Go.")]

        def refresh(self):
            raise SourceError("It is down.")

    write_skill(tmp_path / "skills/first")
    toolkit = SkillToolkit(Down(), DirectorySource("skills").cached(600).prefixed("my"))
    names(toolkit)
    write_skill(tmp_path / "skills/second")
    assert "my-second" not in names(toolkit)
    with pytest.raises(SourceError, match="It is down"):
        toolkit.refresh()
    assert "my-second" in names(toolkit)


@pytest.mark.parametrize("way", ["load", "read", "command", "preload"])
def test_an_edited_reference_is_told_once(tmp_path, way):
    write_skill(tmp_path / "skills/s", body="Follow limits.md.", files={"limits.md": "Up to 50."})
    file = tmp_path / "skills/s/limits.md"
    model = ScriptedModel({"load": [load("s")], "read": [READ]}.get(way, []) + ["Done."] * 5)
    toolkit = SkillToolkit("skills", preload=["s"] if way == "preload" else [])
    agent = create_agent(model, middleware=[toolkit.middleware()], checkpointer=InMemorySaver())

    def say(text):
        agent.invoke({"messages": [text]}, on("t"))
        return model.inputs[-1].messages[-1].text

    say("/s order 7" if way == "command" else "Start.")
    file.write_text("Up to 5.")
    assert "limits.md of the skill s has changed" in say("Next.")
    before = [message.text for message in model.inputs[-1].messages]
    file.write_text("Up to 5.")
    assert say("Next.") == "Next."
    assert [message.text for message in model.inputs[-1].messages][: len(before)] == before
    file.unlink()
    assert "has been removed" in say("Next.")
