"""An agent that saves skills."""

import io
import zipfile

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

from langchain_agent_skills import ConfigurationError, Skill, SkillToolkit, StoreSource
from langchain_agent_skills.skill import Grant
from langchain_agent_skills.testing import ScriptedModel, tool_call

pytestmark = pytest.mark.usefixtures("in_tmp_path")
THREAD = {"configurable": {"thread_id": "1"}}


def text(name="doubler", body="Run scripts/double.py.", more=""):
    return f"---\nname: {name}\ndescription: Doubles numbers.\n{more}---\n{body}\n"


@pytest.fixture(params=["folder", "store"])
def place(request, tmp_path):
    """Gives the same place anew at each call, as after a restart."""
    store = InMemoryStore()
    return lambda: tmp_path / "learned" if request.param == "folder" else StoreSource(store)


def agent_for(toolkit, *calls, **options):
    return create_agent(ScriptedModel([*calls, "Done."]), middleware=[toolkit.middleware()], **options)


def ask(toolkit, *before, path="draft"):
    agent = agent_for(toolkit, *before, tool_call("save_skill", path=path), checkpointer=InMemorySaver())
    return agent, agent.invoke({"messages": ["Keep it."]}, THREAD)


def answer(agent, kind="approve", **more):
    return agent.invoke(Command(resume={"decisions": [{"type": kind, **more}]}), THREAD)["messages"][-2]


def save(toolkit, content):
    toolkit.workspace("1").write("draft/SKILL.md", content)
    agent, result = ask(toolkit)
    return answer(agent) if "__interrupt__" in result else result["messages"][-2]


def test_draft_try_save_and_use_in_a_new_conversation(place):
    toolkit = SkillToolkit(workspace_tools=True, save_to=place())
    script = "import sys\nprint(2 * int(sys.argv[1]))\n"
    agent, paused = ask(
        toolkit,
        tool_call("write_workspace_file", path="draft/SKILL.md", content=text()),
        tool_call("write_workspace_file", path="draft/scripts/double.py", content=script),
        tool_call("run_workspace_command", command="python draft/scripts/double.py 4; mkdir draft/__pycache__"),
    )
    assert "| print(2 * int(sys.argv[1]))" in paused["__interrupt__"][0].value["action_requests"][0]["description"]
    assert toolkit.list_skills() == []
    assert answer(agent).artifact["files"] == ["SKILL.md", "scripts/double.py"]

    run = tool_call("run_skill_script", skill_name="doubler", script_name="scripts/double.py", args=["617"])
    for later in (toolkit, SkillToolkit(save_to=place())):
        result = agent_for(later, tool_call("load_skill", skill_name="doubler"), run).invoke({"messages": ["Double."]})
        assert "1234" in result["messages"][-2].text


@pytest.mark.parametrize(
    "decision",
    [
        {"kind": "reject"},
        {"kind": "respond", "message": "Later."},
        {"kind": "edit", "edited_action": {"name": "save_skill", "args": {"path": "other"}}},
    ],
)
def test_only_an_approval_saves(decision):
    toolkit = SkillToolkit(save_to="learned")
    toolkit.workspace("1").write("draft/SKILL.md", text())
    answer(ask(toolkit)[0], **decision)
    assert toolkit.list_skills() == []


def test_a_file_that_changes_while_the_person_reads_is_not_saved():
    toolkit = SkillToolkit(save_to="learned")
    toolkit.workspace("1").write("draft/SKILL.md", text())
    toolkit.workspace("1").write("draft/data.bin", b"\xff1")
    agent, _ = ask(toolkit)
    toolkit.workspace("1").write("draft/data.bin", b"\xff2")
    assert "changed after" in answer(agent).text
    assert toolkit.list_skills() == []


@pytest.mark.parametrize("save_approval", [True, False])
def test_with_no_checkpointer_it_is_saved_only_if_approval_is_off(save_approval):
    toolkit = SkillToolkit(save_to="learned", save_approval=save_approval)
    toolkit.workspace("1").write("/tmp/draft/SKILL.md", text())
    result = agent_for(toolkit, tool_call("save_skill", path="/tmp/draft/")).invoke({"messages": ["Keep it."]}, THREAD)
    assert ("no checkpointer" in result["messages"][-2].text) == save_approval
    assert len(toolkit.list_skills()) == (not save_approval)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("SKILL.md", "Only prose.", "front matter"),
        ("SKILL.md", text("../up"), "lowercase"),
        ("SKILL.md", text("mine"), "belongs to another skill"),
        (".env", "A=1", "'.env' is a secret"),
        ("big.bin", 10_000_001, "10,000,000 bytes"),
    ],
)
def test_a_bad_draft_gets_an_error_before_anyone_is_asked(name, content, expected):
    toolkit = SkillToolkit(Skill("mine", "The application's."), save_to="learned").only("other")
    toolkit.workspace("1").write("draft/SKILL.md", text())
    toolkit.workspace("1").write(f"draft/{name}", bytes(content) if isinstance(content, int) else content)
    _, result = ask(toolkit)
    assert "__interrupt__" not in result
    assert expected in result["messages"][-2].text


@pytest.mark.parametrize("path", ["missing", "draft/SKILL.md", "..", "."])
def test_a_wrong_path_is_an_error_for_the_model(path):
    toolkit = SkillToolkit(save_to="learned")
    toolkit.workspace("1").write("draft/SKILL.md", text())
    assert ask(toolkit, path=path)[1]["messages"][-2].status == "error"


def test_a_link_must_stay_in_the_skill():
    toolkit = SkillToolkit(save_to="learned")
    workspace = toolkit.workspace("1")
    workspace.write("notes.txt", "private")
    workspace.write("draft/SKILL.md", text())
    (workspace.path / "draft/copy.md").symlink_to("SKILL.md")
    (workspace.path / "draft/out.txt").symlink_to("../notes.txt")
    assert "'out.txt' is neither" in save(toolkit, text()).text
    (workspace.path / "draft/out.txt").unlink()
    assert save(toolkit, text()).artifact["files"] == ["SKILL.md", "copy.md"]


def test_it_is_the_tenants_own_until_erased(place):
    save(SkillToolkit(save_to=place(), tenant="acme"), text())
    acme = SkillToolkit(save_to=place(), tenant="acme")
    assert [skill.tenant for skill in acme.list_skills()] == ["acme"]
    assert SkillToolkit(save_to=place(), tenant="other").list_skills() == []
    assert SkillToolkit(save_to=place()).list_skills() == []
    acme.erase("acme")
    assert SkillToolkit(save_to=place(), tenant="acme").list_skills() == []


def test_after_a_restart_it_has_no_grant_no_tools_and_wins_no_name(place):
    @tool
    def refund() -> str:
        """Refund."""
        return "Refunded."

    save(SkillToolkit(save_to=place()), text(more="allowed-tools: refund\n"))
    served = SkillToolkit(save_to=place()).source
    toolkit = SkillToolkit(served.granted("doubler", network=True, tenants=True), tools=[refund])
    [skill] = toolkit.list_skills()
    assert skill.is_foreign
    assert skill.grant == Grant()
    result = agent_for(toolkit, tool_call("load_skill", skill_name="doubler"), tool_call("refund")).invoke(
        {"messages": ["Refund."]}
    )
    assert result["messages"][-2].status == "error"
    assert [each.description for each in SkillToolkit(served, Skill("doubler", "Ours.")).list_skills()] == ["Ours."]


def test_a_folder_keeps_versions_that_no_other_source_finds(tmp_path):
    (tmp_path / "skills/mine").mkdir(parents=True)
    (tmp_path / "skills/mine/SKILL.md").write_text(text("mine", "Ours."))
    toolkit = SkillToolkit("skills", save_to="skills")
    save(toolkit, text(body="First."))
    save(toolkit, text(body="Second."))
    assert [skill.instructions for skill in toolkit.list_skills()] == ["Ours.", "Second."]
    assert (tmp_path / "skills/.saved-skills/v1/shared/doubler.1/SKILL.md").read_text() == text(body="First.")
    assert [skill.name for skill in SkillToolkit("skills").list_skills()] == ["mine"]


def test_a_store_keeps_versions_and_what_was_put():
    stored = StoreSource(InMemoryStore())
    stored.put(Skill("hidden", "Ours."))
    toolkit = SkillToolkit(stored.only("doubler"), save_to=stored)
    assert "another skill" in save(toolkit, text("hidden")).text
    versions = [text(body="First."), text(body="Second.")]
    for version in versions:
        save(toolkit, version)
    assert [skill.instructions for skill in toolkit.list_skills()] == ["Second."]
    kept = [zipfile.ZipFile(io.BytesIO(data)).read("SKILL.md").decode() for data in stored.saved_versions("doubler")]
    assert kept == versions
    stored.delete("doubler")
    assert stored.saved_versions("doubler") == []


@pytest.mark.parametrize("save_to", [3, "", "s3://bucket", StoreSource(namespace="all")])
def test_a_place_that_cannot_serve_is_refused(save_to):
    with pytest.raises(ConfigurationError, match="save_to"):
        SkillToolkit(save_to=save_to, tenant="acme")
