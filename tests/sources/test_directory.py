import os
import shutil
import time

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver

from langchain_agent_skills import DirectorySource, SkillToolkit, SourceError
from langchain_agent_skills.testing import ScriptedModel
from tests.support import Agent, load, names, use, write_skill

PROMISED_SECONDS = 2


def read(toolkit, skill, resource):
    return use(toolkit, "read_skill_resource", skill_name=skill, resource_name=resource).text


@pytest.mark.parametrize("tail", ["", "SKILL.md"])
def test_the_path_may_be_one_skill(tmp_path, tail):
    folder = write_skill(tmp_path / "one", files={"a.md": "A"})
    assert read(SkillToolkit(folder / tail), "one", "a.md") == "A"


def test_a_missing_path_is_an_error_and_an_empty_one_a_warning(tmp_path):
    with pytest.raises(SourceError, match=str(tmp_path / "nowhere")):
        SkillToolkit(tmp_path / "nowhere")
    with pytest.warns(UserWarning, match=str(tmp_path)):
        [diagnostic] = SkillToolkit(tmp_path).diagnostics()
    assert diagnostic.path == tmp_path


def test_where_skills_are_and_are_not_looked_for(tmp_path):
    found = ["a/b/c/d/deep", ".agents/skills/agents", ".claude/claude", ".curated/curated", "outer", "outer/x/inner"]
    for place in [*found, ".git/g", "node_modules/n", "env/lib/v"]:
        write_skill(tmp_path / place)
    write_skill(tmp_path, name="root")
    (tmp_path / "env/pyvenv.cfg").touch()
    assert names(SkillToolkit(tmp_path)) == sorted(["root", *(place.split("/")[-1] for place in found)])


@pytest.mark.parametrize("spelling", ["skill.md", "SKILL.MD"])
def test_the_files_case_does_not_matter(tmp_path, spelling):
    (write_skill(tmp_path / "one") / "SKILL.md").rename(tmp_path / "one" / spelling)
    toolkit = SkillToolkit(tmp_path)
    assert (names(toolkit), toolkit.diagnostics()) == (["one"], [])


def test_one_bad_skill_stops_no_other(tmp_path, caplog):
    write_skill(tmp_path / "good")
    write_skill(tmp_path / "bad", files={"SKILL.md": "---\nname: x\n"})
    (tmp_path / "pipe").mkdir()
    os.mkfifo(tmp_path / "pipe/SKILL.md")
    toolkit = SkillToolkit(tmp_path)
    assert names(toolkit) == ["good"]
    assert [diagnostic.path for diagnostic in toolkit.diagnostics()] == [tmp_path / "bad/SKILL.md"]
    assert "bad/SKILL.md" in caplog.text


def test_links_are_followed_once(tmp_path):
    library = tmp_path / "library"
    (library / "by-file").mkdir(parents=True)
    (library / "by-folder").symlink_to(write_skill(tmp_path / "away/by-folder", files={"a.md": "A"}))
    (library / "again").symlink_to(tmp_path / "away/by-folder")
    (library / "by-file/SKILL.md").symlink_to(write_skill(tmp_path / "away/by-file", files={"b.md": "B"}) / "SKILL.md")
    (library / "loop").symlink_to(library)
    (library / "self").symlink_to(library / "self")
    (library / "broken").symlink_to(tmp_path / "gone")
    toolkit = SkillToolkit(library)
    assert names(toolkit) == ["by-file", "by-folder"]
    assert sorted(diagnostic.path.name for diagnostic in toolkit.diagnostics()) == ["broken", "self"]
    assert (read(toolkit, "by-folder", "a.md"), read(toolkit, "by-folder", "../by-file/b.md")) == ("A", "B")


def test_copies_collapse_and_namesakes_stay_reachable(tmp_path):
    for team, script in [("a", "one"), ("b", "one"), ("c", "two"), ("d/e", "three")]:
        write_skill(tmp_path / team / "pdf", files={"run.py": script})
    toolkit = SkillToolkit(tmp_path)
    assert {name: read(toolkit, name, "run.py") for name in names(toolkit)} == {
        "pdf": "one",
        "c/pdf": "two",
        "d/e/pdf": "three",
    }
    assert len(toolkit.diagnostics()) == 2


def test_a_skill_written_in_a_workspace_is_never_found(tmp_path):
    write_skill(tmp_path / "real")
    workspace = SkillToolkit(workspace_root=tmp_path / "work").workspace("t")
    (tmp_path / "link").symlink_to(write_skill(workspace.path / "planted"))
    assert names(SkillToolkit(tmp_path)) == ["real"]


@pytest.mark.parametrize("others", [0, 300], ids=["small", "watched"])
def test_edits_reach_a_running_thread(tmp_path, others, monkeypatch):
    for number in range(others):
        write_skill(tmp_path / f"group/other-{number}")
    for name in ("edited", "removed", "halved"):
        write_skill(tmp_path / "group" / name, description=f"Old {name}.", body="Old steps.")
    model = ScriptedModel([load("edited"), "ok", "ok", "ok", "ok"])
    toolkit = SkillToolkit(tmp_path)
    agent = Agent(create_agent(model, middleware=[toolkit.middleware()], checkpointer=InMemorySaver()))
    agent.ask()
    time.sleep(PROMISED_SECONDS)
    with monkeypatch.context() as patched:
        patched.setattr(os, "scandir", lambda path: pytest.fail("an unchanged library was scanned again"))
        agent.ask()

    write_skill(tmp_path / "group/edited", description="New edited.", body="New steps.")
    write_skill(tmp_path / "group/new/added", description="New added.")
    shutil.rmtree(tmp_path / "group/removed")
    (tmp_path / "group/halved/SKILL.md").write_text("---\nname: hal")
    time.sleep(PROMISED_SECONDS)
    agent.ask()
    sent = "".join(message.text for message in model.inputs[-1].messages)
    assert all(text in sent for text in ("New edited.", "New added.", "New steps."))
    assert not {"removed", "halved"} & set(names(toolkit))


@pytest.mark.parametrize("url", ["https://ann:hunter2@host.invalid/x", "https://host.invalid/x?sig=hunter2"])
def test_a_url_given_as_a_folder_is_refused_without_its_credentials(url):
    with pytest.raises(SourceError) as refusal:
        DirectorySource(url)
    assert str(refusal.value) == "There is no skill folder at https://host.invalid/x."
