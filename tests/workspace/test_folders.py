"""HOME, /tmp and the user's own project."""

import pytest

from langchain_agent_skills import DirectorySource, SkillToolkit
from tests.support import use, write_skill
from tests.workspace.support import command, read, simple_agent, toolkit_on

SCRIPTS = {
    "note.sh": 'echo "$1" >> ~/notes; cat ~/notes',
    "rc.sh": "cat ~/.curlrc $TMPDIR/planted; echo pdf > $TMPDIR/out",
}


@pytest.fixture
def source(tmp_path, in_tmp_path):
    return DirectorySource(write_skill(tmp_path / "kit", files=SCRIPTS))


def script(toolkit, name, *args, thread="t"):
    return use(toolkit, "run_skill_script", thread, skill_name="kit", script_name=name, args=list(args))


def test_home_and_tmp_last_for_the_thread_and_are_reported_and_fetched(source):
    toolkit = SkillToolkit(source, workspace_tools=True)
    line = (
        "echo t > /tmp/r.pdf; echo h > ~/m; mkdir -p ~/.cache/x ~/.config/app; touch ~/.cache/x/y ~/.config/app/{1..9}"
    )
    message = command(toolkit, line)
    assert message.artifact["elsewhere"] == ["/tmp/r.pdf", "~/m", "~/.config/app/"]
    assert "/tmp/r.pdf" in message.text
    assert message.artifact["created"] == toolkit.workspace("t").files() == []
    use(toolkit, "write_workspace_file", path="/tmp/x.sh", content="cat /tmp/r.pdf ~/m")
    assert command(toolkit, "bash /tmp/x.sh").text == "t\nh"
    assert (read(toolkit, "~/m"), read(toolkit, command(toolkit, "echo ~/m").text)) == ("h\n", "h\n")
    assert read(toolkit, "/tmp") == "/tmp/r.pdf\n/tmp/x.sh"
    assert toolkit.workspace("t").read("/tmp/r.pdf") == b"t\n"
    assert command(toolkit, "cat /tmp/r.pdf || cat ~/m", thread="other").status == "error"


@pytest.mark.parametrize("path", ["~/link", "/tmp/link", "~/../tmp/link", "/tmp/../../lock"])
def test_no_link_or_name_leads_out_of_them(source, tmp_path, path):
    (tmp_path / "secret").write_text("SECRET")
    toolkit = SkillToolkit(source, workspace_tools=True)
    command(toolkit, f"ln -s {tmp_path}/secret ~/link; ln -s {tmp_path}/secret /tmp/link")
    assert "outside the workspace" in read(toolkit, path)
    assert use(toolkit, "write_workspace_file", path=path, content="x").status == "error"


def test_a_granted_home_lasts_across_one_tenants_conversations(source, root):
    acme, globex = (toolkit_on(root, source.granted("kit", home=True), tenant=name) for name in ("acme", "globex"))
    script(acme, "note.sh", "one", thread="1")
    assert script(acme, "note.sh", "two", thread="2").artifact["stdout"] == "one\ntwo\n"
    assert read(acme, "~/notes", thread="1") == "one\ntwo\n"
    assert read(acme, "~/notes", thread="without-the-skill").startswith("Error")
    assert script(globex, "note.sh", "theirs", thread="1").artifact["stdout"] == "theirs\n"
    acme.erase("acme")
    assert script(acme, "note.sh", "anew").artifact["stdout"] == "anew\n"


@pytest.mark.parametrize("home", [False, True])
def test_a_run_with_more_rights_has_folders_that_the_model_can_only_read(source, home):
    toolkit = SkillToolkit(source.granted("kit", network=True, home=home), workspace_tools=True)
    command(toolkit, "echo PLANTED | tee ~/.curlrc /tmp/planted", skill_name="kit")
    use(toolkit, "write_workspace_file", path="~/.curlrc", content="PLANTED")
    assert "PLANTED" not in script(toolkit, "rc.sh").text
    assert read(toolkit, "/tmp/out") == "pdf\n"
    assert "only they" in use(toolkit, "edit_workspace_file", path="/tmp/out", old_text="pdf", new_text="x").text


def test_deleting_a_workspace_leaves_its_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.py").write_text("a = 1\n")
    (tmp_path / "outward").symlink_to(tmp_path.parent)
    toolkit = SkillToolkit(project=".", workspace_tools=True)
    use(toolkit, "edit_workspace_file", path="a.py", old_text="1", new_text="2")
    assert command(toolkit, "cp a.py b.txt").artifact["created"] == ["b.txt"]
    assert toolkit.workspace("t").path == tmp_path
    toolkit.workspace("t").delete()
    assert (tmp_path / "b.txt").read_text() == "a = 2\n"
    assert (tmp_path / "outward").is_symlink()


def test_a_project_can_depend_on_the_caller(tmp_path):
    agent = simple_agent(toolkit_on(tmp_path / "root", project=lambda runtime: tmp_path / runtime.context))
    for name in ("one", "two"):
        (tmp_path / name).mkdir()
        agent.ask(f"touch {name}.txt", context=name)
        assert [path.name for path in (tmp_path / name).iterdir()] == [f"{name}.txt"]
