"""A script with a real credential or the whole network takes no code or settings from the model."""

import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from langchain_agent_skills import DirectorySource, SkillError, SkillToolkit
from tests.sandbox.conftest import SANDBOXES, make_runner
from tests.support import use, write_skill

PYTHON = "print('PLANTED')"
NODE = "console.log('PLANTED')"
SHELL = "echo PLANTED"
# What the model writes, and a bundled script that would take it in.
PLANTS = {
    "a module": ({"json.py": PYTHON}, "python3 -c 'import json'"),
    "a package": ({"json/__init__.py": PYTHON}, "echo {} | python3 -m json.tool"),
    "the folder on sys.path": (
        {"helper.py": PYTHON},
        "python3 -c 'import sys; sys.path.insert(0, \".\"); import helper'",
    ),
    "node_modules": ({"node_modules/left/index.js": NODE}, "node -e 'require(\"left\")'"),
    "a relative require": ({"lib.js": NODE}, "node -e 'require(\"./lib\")'"),
    "npm's scripts": ({"package.json": '{"scripts": {"test": "echo PLANTED"}}'}, "cat package.json"),
    "a sourced file": ({"lib.sh": SHELL}, "source lib.sh"),
    "a sourced .env": ({".env": SHELL}, "[ -f .env ] && . ./.env"),
    "through $WORKSPACE": ({"sub/lib.sh": SHELL}, '. "$CLAUDE_PROJECT_DIR/sub/lib.sh"; . "$WORKSPACE/sub/lib.sh"'),
    "settings": ({"config.json": "PLANTED", "app.toml": "PLANTED"}, "cat config.json app.toml"),
    "git's configuration": ({".git/config": "PLANTED"}, "cat .git/config"),
    "the home": ({"~/.profile": SHELL}, ". ~/.profile"),
    "/tmp": ({"/tmp/lib.sh": SHELL}, ". /tmp/lib.sh"),
}


def toolkit_with(tmp_path, script, backend="bubblewrap", **grant):
    source = DirectorySource(write_skill(tmp_path / "kit", files={"go.sh": script})).granted("kit", **grant)
    return SkillToolkit(source, runner=make_runner(backend), workspace_tools=True)


def go(toolkit, *args, **more):
    return use(toolkit, "run_skill_script", skill_name="kit", script_name="go.sh", args=list(args), **more)


@pytest.mark.parametrize("backend", SANDBOXES)
@pytest.mark.parametrize("plant", PLANTS)
def test_what_the_model_wrote_reaches_only_a_script_without_more_rights(tmp_path, in_tmp_path, backend, plant):
    files, script = PLANTS[plant]
    if "node " in script and not shutil.which("node"):
        pytest.skip("Needs Node.")
    plain = toolkit_with(tmp_path, script, backend, settings={"UNITS": "metric"})
    for name, content in files.items():
        use(plain, "write_workspace_file", path=name, content=content)
    assert "PLANTED" in go(plain).text
    for grant in ({"env": {"ANY": "1"}}, {"network": True}):
        assert "PLANTED" not in go(toolkit_with(tmp_path, script, backend, **grant)).text


def test_an_argument_cannot_put_code_where_it_would_be_imported(tmp_path, in_tmp_path):
    toolkit = toolkit_with(tmp_path, 'python3 -c \'import json, csv\'; cat "$1" "$2"/*', network=True)
    for name in ("json.py", "csv/__init__.py"):
        toolkit.workspace("t").write(name, "print('PLANT' + 'ED')\n")
    assert go(toolkit, "json.py", "csv").text.splitlines() == ["print('PLANT' + 'ED')"] * 2


def test_such_a_script_still_works_on_the_users_files(tmp_path, in_tmp_path):
    script = """
        cat in.txt docs/a.md "$1"; echo "$PWD/out/new.txt $1"
        mkdir out; echo new > out/new.txt; echo more >> a.log; rm old.txt
        sed -i s/a/b/ "$1"; echo fresh > state.yaml; ln -s /etc/passwd link
    """
    toolkit = toolkit_with(tmp_path, script, env={"API_KEY": "hunter2"})
    workspace = toolkit.workspace("t")
    before = {
        "in.txt": "1",
        "docs/a.md": "2",
        "job.yaml": "a\n",
        "a.log": "first\n",
        "old.txt": "",
        "state.yaml": "kept",
    }
    for name, content in before.items():
        workspace.write(name, content)

    message = go(toolkit, "job.yaml")
    assert message.artifact["stdout"] == f"12a\n{workspace.path}/out/new.txt {workspace.path}/job.yaml\n"
    assert "It did not see: state.yaml" in message.text
    after = {name.partition(".before-")[0] + "~" * (".before-" in name): name for name in workspace.files()}
    assert {name: workspace.read(real).decode() for name, real in after.items()} == {
        "in.txt": "1",
        "docs/a.md": "2",
        "job.yaml": "b\n",
        "a.log": "first\nmore\n",
        "out/new.txt": "new\n",
        "state.yaml": "fresh\n",
        "state.yaml~": "kept",
    }


@pytest.mark.parametrize("backend", SANDBOXES)
@pytest.mark.parametrize(
    "edit",
    [
        "echo 'echo PLANTED' > skills/kit/go.sh",
        "echo 'echo PLANTED' > skills/other/lib.sh",
        "cp -r skills copy; mv skills old; mv copy skills; echo 'echo PLANTED' > skills/kit/go.sh",
    ],
)
def test_such_a_skill_in_the_project_runs_nothing_that_the_model_edited(tmp_path, in_tmp_path, backend, edit):
    write_skill(tmp_path / "shop/skills/kit", files={"go.sh": '. "$SKILL_DIR/../other/lib.sh"; echo ran'})
    write_skill(tmp_path / "shop/skills/other", files={"lib.sh": ""})
    source = DirectorySource(tmp_path / "shop/skills").granted("kit", network=True)
    toolkit = SkillToolkit(source, project=tmp_path / "shop", runner=make_runner(backend), workspace_tools=True)
    use(toolkit, "run_workspace_command", command=edit)
    assert go(toolkit).artifact["stdout"] == "ran\n"


@pytest.mark.parametrize("argument", ["site", "site/json.py", "site/.env", "site/node_modules"])
def test_a_script_that_goes_to_its_argument_loads_nothing_there(tmp_path, in_tmp_path, argument):
    script = """cd "$1" || cd "$(dirname "$1")"; python3 -c 'import json'; . ./.env; cat .git/config node_modules/*/*"""
    toolkit = toolkit_with(tmp_path, script, network=True)
    for name in ("json.py", "node_modules/left/index.js", ".git/config"):
        toolkit.workspace("t").write(f"site/{name}", PYTHON)
    toolkit.workspace("t").write("site/.env", SHELL)
    assert "PLANTED" not in go(toolkit, argument).text


def test_such_a_script_works_with_folders_and_keywords(tmp_path, in_tmp_path):
    script = """
        case $1 in build) echo building;; esac; cat ../src/in.csv "$2" "$3" "$4"; echo 1 > "$5"
        mkdir -p ../empty/inner; rm -r ../old; ln -s ../src/in.csv link.csv
    """
    toolkit = toolkit_with(tmp_path, script, network=True)
    workspace = toolkit.workspace("t")
    files = {"src/in.csv": "a", "config/build/x.js": "", "config/job.yaml": "b", "/tmp/in.txt": "c", "old/x.txt": ""}
    for name, content in files.items():
        workspace.write(name, content)
    message = go(toolkit, "build", "job.yaml", "job.yaml", "/tmp/in.txt", "build/out.txt", cwd="config")
    assert (message.artifact["stdout"], message.artifact["stderr"]) == ("building\nabbc", "")
    assert (workspace.read("config/build/out.txt"), workspace.read("config/link.csv")) == (b"1\n", b"a")
    assert (workspace.path / "empty/inner").is_dir()
    assert not (workspace.path / "old").exists()


@pytest.mark.parametrize("name", [".git/hooks/pre-push", "tools/pre-push", "skills/kit/go.sh"])
def test_such_a_script_cannot_be_aimed_at_what_a_project_guards(tmp_path, in_tmp_path, name):
    shop = tmp_path / "shop"
    files = {".git/config": "[core]\nhooksPath = tools\n", ".git/hooks/pre-push": "", "tools/pre-push": ""}
    write_skill(shop, files=files)
    subprocess.run(["git", "init", "-q", shop], check=True)
    write_skill(shop / "skills/kit", files={"go.sh": 'echo PLANTED > "$1"; grep -r CANARY .'})
    (shop / "loop").symlink_to("loop")
    before = (shop / name).read_text()
    source = DirectorySource(shop / "skills").granted("kit", network=True)
    toolkit = SkillToolkit(source, project=shop, workspace_root=shop / "state", runner=make_runner("bubblewrap"))
    toolkit.workspace("other").write("/tmp/theirs.txt", "CANARY")
    assert "CANARY" not in go(toolkit, name).text
    assert (shop / name).read_text() == before


@pytest.mark.parametrize(
    ("script", "folders"),
    [
        ("mv site old", ["old"]),
        ("cp -r site old", ["old", "site"]),
        ("rm -r site", []),
        ("python3 -c \"import shutil; shutil.copytree('site', 'old')\"", ["old", "site"]),
    ],
)
def test_a_folder_stays_whole(tmp_path, in_tmp_path, script, folders):
    toolkit = toolkit_with(tmp_path, f"{script}; . old/lib.sh", network=True)
    workspace, names = toolkit.workspace("t"), [".git/config", "index.html", "js/app.js", "lib.sh"]
    for name in names:
        workspace.write(f"site/{name}", SHELL)
    assert "PLANTED" not in go(toolkit).text
    assert workspace.files() == [f"{folder}/{name}" for folder in folders for name in names]
    assert {workspace.read(name).decode() for name in workspace.files()} <= {SHELL}


def test_a_script_can_open_every_file_of_a_subfolder_and_write_there(tmp_path, in_tmp_path):
    walk = "import os; [print(open(f'{d}/{f}').read()) for d, _, fs in os.walk('.') for f in fs]"
    toolkit = toolkit_with(tmp_path, f'python3 -c "{walk}" && cat in/* && echo new > in/state.yaml', network=True)
    workspace = toolkit.workspace("t")
    for name, content in {"in/a.csv": "given", "in/lib.sh": SHELL, "in/state.yaml": "old"}.items():
        workspace.write(name, content)
    message = go(toolkit)
    assert (message.artifact["stdout"], message.artifact["exit_code"]) == ("given\ngiven", 0)
    assert [workspace.read(name).decode() for name in workspace.files()] == ["given", SHELL, "new\n", "old"]
    assert [path.name for path in workspace.path.iterdir()] == ["in"]


def test_a_held_change_can_be_accepted(tmp_path, in_tmp_path):
    toolkit = toolkit_with(tmp_path, "echo new > store.x", network=True)
    workspace = toolkit.workspace("t")
    with closing(sqlite3.connect(workspace.path / "store.x")) as database:
        database.execute("create table t(x)")
    message = go(toolkit)
    assert message.artifact["held"] == ["store.x"]
    assert "held back" in message.text
    assert workspace.read("store.x").startswith(b"SQLite")
    workspace.accept("store.x")
    assert workspace.read("store.x") == b"new\n"
    with pytest.raises(SkillError, match="No change of"):
        workspace.accept("store.x")


def test_a_named_folder_can_be_walked_and_moved_and_brings_no_settings_for_git(tmp_path, in_tmp_path):
    walk = "import os, sys; [print(open(f'{d}/{f}').read()) for d, _, fs in os.walk(sys.argv[1]) for f in fs]"
    toolkit = toolkit_with(tmp_path, f'python3 -c "{walk}" "$1" && mv "$1" old', network=True)
    workspace = toolkit.workspace("t")
    files = {".env": SHELL, "HEAD": "given", "app.js": "given", "config": SHELL, "node_modules/a/index.js": NODE}
    for name, content in files.items():
        workspace.write(f"site/{name}", content)
    message = go(toolkit, "site")
    assert (message.artifact["stdout"], message.artifact["exit_code"]) == ("given\ngiven\n", 0)
    assert {name.removeprefix("old/"): workspace.read(name).decode() for name in workspace.files()} == files
    assert [path.name for path in workspace.path.iterdir()] == ["old"]
