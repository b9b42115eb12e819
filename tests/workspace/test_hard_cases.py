"""Links, modes, depth, full disks and kills: nothing leaks, is lost or ends the run."""

import os
import shutil
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from langchain_agent_skills import DirectorySource, SkillError, SkillToolkit
from langchain_agent_skills._util.trees import remove_tree
from langchain_agent_skills.workspace.links import outward_links
from langchain_agent_skills.workspace.tree import Tree
from tests.support import use, wait_until, write_skill
from tests.workspace.support import command, read, toolkit_on

PRELUDE = """
import os
from tests.workspace.support import *
toolkit = SkillToolkit(workspace_tools=True)
workspace = toolkit.workspace("t")
"""


@pytest.fixture
def toolkit(in_tmp_path):
    return SkillToolkit(workspace_tools=True)


def program(code):
    return [
        sys.executable,
        "-c",
        f"import sys; sys.path.append({os.path.abspath(__file__ + '/../../..')!r}){PRELUDE}{code}",
    ]


def test_a_link_that_a_later_run_aims_outward_is_removed(toolkit):
    command(toolkit, "mkdir -p a/b/c; ln -s a/b/c hop; ln -s hop/../../.env out.txt")
    assert command(toolkit, "rm hop; ln -s . hop").artifact["removed_links"] == ["out.txt"]


def test_an_outward_link_is_removed_after_its_worker_is_killed(toolkit, tmp_path):
    folder = toolkit.workspace("t").path
    (folder / "ours").symlink_to(tmp_path)
    with subprocess.Popen(program("command(toolkit, 'ln -s /etc/passwd out.txt; sleep 50')")) as worker:
        wait_until((folder / "out.txt").is_symlink)
        worker.kill()
    assert os.listdir(toolkit.workspace("t").path) == ["ours"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.dictionaries(
        st.sampled_from(["p", "q", "d/p", "d/e/q"]),
        st.lists(st.sampled_from(["..", ".", "p", "q", "d", "e"]), min_size=1, max_size=5).map("/".join),
    )
)
def test_no_link_that_stays_leads_outside(tmp_path, links):
    remove_tree(tmp_path / "w")
    (tmp_path / "w/d/e").mkdir(parents=True)
    for name, target in links.items():
        (tmp_path / "w" / name).symlink_to(target)
    tree = Tree(tmp_path / "w")
    for name in outward_links(tree, tree.scan()):
        tree.remove(name)
    assert all(os.path.realpath(tree.root / name).startswith(str(tree.root)) for name in links)


def test_an_ordinary_user_survives_any_mode(in_tmp_path):
    code = """
assert os.getuid()
toolkit = toolkit_on(".skill-workspaces")
for mode in ("555", "111", "000"):
    line = f"mkdir -p o; ln -s /etc/passwd o/r; chmod {mode} o"
    assert command(toolkit, line).artifact["removed_links"] == ["o/r"]
command(toolkit, "mkdir -p a/b ~/c; echo kept > a/b/f; echo x > locked; chmod 0 locked; chmod -R 644 ~ .")
assert command(toolkit, "cat a/b/f").text == "kept"
assert workspace.read("locked") == b"x\\n"
command(toolkit, "chmod -R 0 a; chmod 0 .")
workspace.delete()
assert toolkit.workspaces() == [] and not workspace._paths.work.exists()
"""
    as_user = ["unshare", "-U", "--map-user=1000", "--map-group=1000"] if os.getuid() == 0 else []
    if as_user and (not shutil.which("unshare") or subprocess.run([*as_user, "true"]).returncode):
        pytest.skip("Root cannot become an ordinary user here.")
    subprocess.run([*as_user, *program(code)], check=True)


def test_folders_thousands_deep_stop_nothing_and_hide_no_link(root):
    toolkit = toolkit_on(root)
    dig = "import os\nfor _ in range(2500): os.mkdir('d'); os.chdir('d')\nopen('f', 'w'); os.symlink('/etc', 'l')"
    toolkit.workspace("t").write("dig.py", dig)
    artifact = command(toolkit, "python dig.py").artifact
    assert (artifact["created"], artifact["removed_links"]) == (["d/" * 2500 + "f"], ["d/" * 2500 + "l"])
    assert read(toolkit, ".").startswith("dig.py")
    assert command(toolkit, "echo on").text == "on"
    folder = toolkit.workspace("t").path
    toolkit.workspace("t").delete()
    assert not folder.exists()


def test_workspaces_are_private_to_the_user(tmp_path):
    (tmp_path / "mine.txt").touch()
    toolkit = toolkit_on(tmp_path)
    command(toolkit, "touch a ~/b")
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir() if path.is_dir()} == {0o700}


@pytest.mark.skipif(not shutil.which("git"), reason="Needs git.")
def test_a_clean_repository_arrives_clean(root, tmp_path):
    (tmp_path / "repo").mkdir()
    make = "git init -q; echo true > run.sh; chmod +x run.sh; mkdir d; ln -s ../run.sh d/go; ln -s d e; git add -A"
    subprocess.run(f"{make}; git -c user.name=a -c user.email=a@b commit -qm x", shell=True, cwd=tmp_path / "repo")
    toolkit = toolkit_on(root)
    toolkit.workspace("t").add(tmp_path / "repo")
    assert command(toolkit, "cd repo; e/go && git status --porcelain").artifact["stdout"] == ""
    assert command(toolkit, "repo/e/go").status == "success"


@pytest.mark.parametrize(
    "rights", [{"env": {"API_KEY": "hunter2-key"}}, {"secrets": lambda _: {"API_KEY": "hunter2-key"}}]
)
def test_a_credential_that_a_script_logged_is_masked_for_the_model(tmp_path, in_tmp_path, rights):
    folder = write_skill(tmp_path / "api", files={"log.sh": 'echo "key=$API_KEY in $YEAR" > debug.log'})
    source = DirectorySource(folder).granted("api", network=True, **rights).granted("api", env={"YEAR": "2025"})
    toolkit = SkillToolkit(source, workspace_tools=True)
    use(toolkit, "run_skill_script", skill_name="api", script_name="log.sh")
    assert read(toolkit, "debug.log") == "key=[secret] in 2025\n"
    assert command(toolkit, "cat debug.log").text == "key=[secret] in 2025"
    assert toolkit.workspace("t").read_held("debug.log") == b"key=hunter2-key in 2025\n"


def test_a_full_disk_damages_nothing(in_tmp_path):
    code = """
import resource
workspace.write("doc.txt", "title\\n" + "line\\n" * 3000)
resource.setrlimit(resource.RLIMIT_FSIZE, (0, -1))
assert use(toolkit, "edit_workspace_file", path="doc.txt", old_text="title", new_text="new").status == "error"
assert use(toolkit, "write_workspace_file", thread="new", path="a", content="A").status == "error"
assert read(toolkit, "doc.txt").startswith("title")
resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
assert workspace.read("doc.txt").count(b"line") == 3000
assert os.listdir(workspace.path) == ["doc.txt"]
assert toolkit.workspaces() == [workspace]
assert use(toolkit, "write_workspace_file", thread="new", path="a", content="A").status == "success"
"""
    subprocess.run(program(code), check=True)


def test_the_file_tools_and_the_application_keep_to_the_disk_limit(root, tmp_path):
    toolkit = toolkit_on(root, max_workspace_bytes=1000)
    workspace = toolkit.workspace("t")
    workspace.write("a", "x" * 600)
    workspace.write("a", "y" * 900)
    assert "limit of 1,000" in use(toolkit, "write_workspace_file", path="/tmp/b", content="x" * 200).text
    with pytest.raises(SkillError, match="max_workspace_bytes"):
        workspace.add(write_skill(tmp_path / "folder", body="x" * 200))
    assert "were not stored" in command(toolkit, "truncate -s 1G sparse").text
    assert command(toolkit, "rm sparse").status == "success"
    assert workspace.files() == ["a"]


def test_a_listing_gives_node_modules_one_line(toolkit):
    command(toolkit, "mkdir -p node_modules/p src; touch z.js src/a.js node_modules/p/{1..50}")
    assert read(toolkit, ".") == "z.js\nnode_modules/ (50 files)\nsrc/a.js"
    assert len(read(toolkit, "node_modules").splitlines()) == 50


def test_a_workspace_that_is_deleted_during_a_run_stays_deleted(root):
    toolkit = toolkit_on(root)
    workspace = toolkit.workspace("t")
    folder = workspace.path
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(command, toolkit, "touch started; while test -e started; do sleep 0.02; done")
        wait_until((folder / "started").exists)
        workspace.delete()
        assert "was deleted" in answer.result().text
    assert toolkit.workspaces() == []
    assert not folder.exists()
