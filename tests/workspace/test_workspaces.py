import asyncio
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from langchain_agent_skills import DirectorySource, SkillError, SkillToolkit, create_skill_graph
from langchain_agent_skills.testing import ScriptedModel, tool_call
from tests.support import answers, on, run, use, wait_until, write_skill
from tests.workspace.support import command

UPPER = "import sys\ntext = open('in.txt').read().upper()\nopen('out.txt', 'w').write(text)\nprint(text)"


@pytest.fixture
def folder(tmp_path, in_tmp_path):
    files = {
        "scripts/upper.py": UPPER,
        "scripts/key.py": "import os\nprint(len(os.environ['KEY']), os.environ['KEY'])",
        "core/shapes.py": "SIDES = 4",
    }
    return write_skill(tmp_path / "kit", files=files)


@pytest.fixture
def toolkit(folder):
    return SkillToolkit(folder, workspace_tools=True)


def test_files_in_files_out_and_across_a_restart(toolkit, folder, tmp_path):
    (tmp_path / "in.txt").write_text("hello")
    toolkit.workspace("t").add(tmp_path / "in.txt")
    message = use(toolkit, "run_skill_script", skill_name="kit", script_name="upper")
    assert message.text == "HELLO\nCreated in the workspace: out.txt"
    assert SkillToolkit(folder).workspace("t").read("out.txt") == b"HELLO"
    artifact = command(toolkit, "echo more >> out.txt; rm in.txt; mkdir d; touch d/new").artifact
    assert (artifact["created"], artifact["changed"], artifact["deleted"]) == (["d/new"], ["out.txt"], ["in.txt"])


@pytest.mark.skipif(not shutil.which("git"), reason="Needs git.")
def test_workspaces_are_made_when_needed_ignored_by_git_listed_and_deleted(toolkit, tmp_path):
    use(toolkit, "load_skill", skill_name="kit")
    assert not (tmp_path / ".skill-workspaces").exists()
    subprocess.run(["git", "init", "-q"], check=True)
    for thread in ("a", "b/../c"):
        command(toolkit, "mkdir d; touch d/f; chmod 500 d", thread=thread)
    assert b"workspace" not in subprocess.check_output(["git", "status", "--porcelain"])
    toolkit.workspace("a").delete()
    assert [(workspace.thread_id, workspace.files()) for workspace in toolkit.workspaces()] == [("b/../c", ["d/f"])]


def test_a_root_that_holds_the_users_files_is_not_hidden_from_git(folder, tmp_path):
    assert SkillToolkit(workspace_root=tmp_path).workspace("t").path.parent == tmp_path
    assert not (tmp_path / ".gitignore").exists()


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(st.sets(st.text(min_size=1) | st.sampled_from(["..", "/", "A", "a", "a" * 999, "con"]), min_size=2, max_size=2))
def test_any_thread_id_is_a_safe_key(toolkit, tmp_path, ids):
    paths = [toolkit.workspace(thread).path for thread in ids]
    assert {path.parent for path in paths} == {tmp_path / ".skill-workspaces"}
    assert len({path.name.lower() for path in paths}) == 2


def test_a_run_with_no_thread_has_a_workspace_of_its_own(toolkit, make_agent):
    write, look = tool_call("write_workspace_file", path="a", content="A"), tool_call("read_workspace_file", path=".")
    agent = make_agent(ScriptedModel([write, look, "ok", look, "ok"]), toolkit)
    assert answers(agent.ask(thread=None))[1] == "a"
    assert answers(agent.ask(thread=None)) == ["(empty folder)"]


def test_model_written_code_gets_the_skills_modules_but_not_its_secrets(folder):
    toolkit = SkillToolkit(DirectorySource(folder).granted("kit", env={"KEY": "hunter2-secret"}), workspace_tools=True)
    code = "import os\nfrom core.shapes import SIDES\nprint(SIDES, os.environ.get('KEY'))"
    use(toolkit, "write_workspace_file", path="src/mine.py", content=code)
    assert command(toolkit, "python src/mine.py", skill_name="kit").text == "4 None"
    text = use(toolkit, "run_skill_script", skill_name="kit", script_name="key").text
    assert text.startswith("14 ")
    assert "hunter2" not in text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_edit_keeps_the_files_encoding_and_line_ends(toolkit, encoding):
    toolkit.workspace("t").write("a.txt", "one\r\ntwo\r\ntwo\r\n".encode(encoding))

    def edit(old):
        return use(toolkit, "edit_workspace_file", path="a.txt", old_text=old, new_text="é\n2").text

    assert "2 times" in edit("two")
    assert "0 times" in edit("three")
    assert edit("one\ntwo") == "Edited a.txt."
    assert toolkit.workspace("t").read("a.txt") == "é\r\n2\r\ntwo\r\n".encode(encoding)


def test_a_batch_runs_in_order_and_each_run_reports_its_own_files(toolkit, make_agent):
    batch = [
        tool_call("write_workspace_file", path="make.sh", content="sleep 0.2; echo hi > in.txt"),
        tool_call("run_workspace_command", command="bash make.sh"),
        tool_call("run_workspace_command"),
        run("kit", "upper"),
        tool_call("read_workspace_file", path="out.txt"),
    ]
    _, made, _, upper, read = answers(make_agent(ScriptedModel([batch, "ok"]), toolkit).ask())
    assert made == "(no output)\nCreated in the workspace: in.txt"
    assert (upper, read) == ("HI\nCreated in the workspace: out.txt", "HI\n")


def test_a_run_does_not_claim_a_parallel_agents_files_as_its_own(toolkit):
    lines = [f"touch {mine}; until test -e {other}; do sleep 0.01; done" for mine, other in ("ab", "ba")]
    with ThreadPoolExecutor(2) as pool:
        assert all("may be its work" in message.text for message in pool.map(partial(command, toolkit), lines))


def test_a_folder_goes_in_and_a_script_can_start_there(toolkit, tmp_path):
    (tmp_path / "project/.git").mkdir(parents=True)
    (tmp_path / "project/in.txt").write_text("hi")
    (tmp_path / "project/link").symlink_to(tmp_path)
    assert toolkit.workspace("t").add(tmp_path / "project") == "project"
    call = partial(use, toolkit, "run_skill_script", skill_name="kit", script_name="upper")
    assert call(cwd="project").text == "HI\nCreated in the workspace: project/out.txt"
    assert "outside the workspace" in call(cwd="..").text
    assert command(toolkit, "touch project/.git/{a,b}").text.endswith("workspace: project/.git/…")


@pytest.mark.parametrize("line", ["uv run scripts/upper.py", "uv run -q python -m scripts.upper"])
def test_uv_commands_start_what_is_already_there(toolkit, line):
    toolkit.workspace("t").write("in.txt", "hi")
    assert command(toolkit, line, skill_name="kit").text.startswith("HI")


def test_the_model_is_told_about_packages(folder):
    toolkit = SkillToolkit(DirectorySource(folder).granted("kit", packages=["pypdf"]), workspace_tools=True)
    assert "packages provided: pypdf" in use(toolkit, "load_skill", skill_name="kit").text


def test_parallel_edits_all_land(toolkit, make_agent):
    toolkit.workspace("t").write("a.txt", "abcdefgh")
    edits = [tool_call("edit_workspace_file", path="a.txt", old_text=c, new_text=c.upper()) for c in "abcdefgh"]
    make_agent(ScriptedModel([edits, "ok"]), toolkit).ask()
    assert toolkit.workspace("t").read("a.txt") == b"ABCDEFGH"


@pytest.mark.parametrize("path", ["../../secret.txt", "link", "folder/secret.txt", "ABSOLUTE", "pipe", "a\0b"])
def test_no_tool_leaves_the_workspace_or_hangs(toolkit, tmp_path, path):
    secret, workspace = tmp_path / "secret.txt", toolkit.workspace("t")
    secret.write_text("SECRET")
    (workspace.path / "link").symlink_to(secret)
    (workspace.path / "folder").symlink_to(tmp_path)
    os.mkfifo(workspace.path / "pipe")
    path = path.replace("ABSOLUTE", str(secret))
    messages = [
        use(toolkit, "read_workspace_file", path=path),
        use(toolkit, "write_workspace_file", path=path, content="x"),
        use(toolkit, "edit_workspace_file", path=path, old_text="SECRET", new_text="x"),
    ]
    assert [message.status for message in messages] == ["error"] * 3
    assert secret.read_text() == "SECRET"
    with pytest.raises(SkillError):
        workspace.read("link")


def test_a_run_cannot_leave_a_link_for_the_application_to_follow(toolkit, tmp_path):
    message = command(toolkit, f"touch real; ln -s real inside; ln -s {tmp_path}/secret.txt out.pdf")
    assert message.artifact["removed_links"] == ["out.pdf"]
    assert sorted(os.listdir(toolkit.workspace("t").path)) == ["inside", "real"]


def descendants():
    tasks = Path("/proc/self/task").iterdir()
    return {child for task in tasks for child in (task / "children").read_text().split()}


@pytest.mark.skipif(sys.platform != "linux", reason="Counts processes and descriptors through /proc.")
@pytest.mark.slow
async def test_200_concurrent_conversations(toolkit):
    model = ScriptedModel(lambda sent: run("kit", "upper") if sent[-1].type == "human" else sent[-1].text.split()[0])
    graph = create_skill_graph(model, toolkit)

    async def converse(name):
        toolkit.workspace(name).write("in.txt", name)
        return (await graph.ainvoke({"messages": ["Go."]}, on(name)))["messages"][-1].text

    await converse("warm-up")
    children, descriptors = descendants(), len(os.listdir("/proc/self/fd"))
    threads = [f"user-{number}" for number in range(200)]
    assert await asyncio.gather(*map(converse, threads)) == [name.upper() for name in threads]
    assert all(toolkit.workspace(name).read("out.txt").decode() == name.upper() for name in threads)
    assert descendants() <= children
    assert len(os.listdir("/proc/self/fd")) <= descriptors


def test_ctrl_c_in_a_sync_agent_stops_the_script(tmp_path, in_tmp_path):
    write_skill(tmp_path / "kit", files={"slow.sh": "touch started; sleep 50; touch finished"})
    program = """
import signal
from langchain_agent_skills import SkillToolkit, create_skill_graph
from langchain_agent_skills.testing import ScriptedModel, tool_call
signal.signal(signal.SIGINT, signal.default_int_handler)
model = ScriptedModel([tool_call("run_skill_script", skill_name="kit", script_name="slow.sh"), "ok"])
create_skill_graph(model, SkillToolkit("kit")).invoke({"messages": ["Go."]}, {"configurable": {"thread_id": "t"}})
"""
    workspace = SkillToolkit().workspace("t")
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.PIPE) as host:
        wait_until(workspace.files)
        host.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in host.communicate()[1]
    assert workspace.files() == ["started"]


def test_an_edit_matches_across_mixed_line_ends(toolkit):
    toolkit.workspace("t").write("a.txt", "one\ntwo\r\nthree\rfour")
    use(toolkit, "edit_workspace_file", path="a.txt", old_text="two\nthree\nfour", new_text="\\1")
    assert toolkit.workspace("t").read("a.txt") == b"one\n\\1"


def test_version_1_of_the_layout_opens(toolkit, tmp_path):
    key = "chat-1-d56d98b9a9d2445e1b8359ee"
    (tmp_path / f".skill-workspaces/{key}.skill-workspace").mkdir(parents=True)
    (tmp_path / f".skill-workspaces/{key}.skill-workspace/kept.txt").write_text("Kept.")
    (records := tmp_path / f".skill-workspaces/.records.skill-workspace/{key}").mkdir(parents=True)
    (records / "workspace.json").write_text('{"version": 1, "thread_id": "Chat 1", "anonymous": false}')
    assert toolkit.workspaces() == [toolkit.workspace("Chat 1")]
    assert toolkit.workspace("Chat 1").read("kept.txt") == b"Kept."
