"""A project is worked on through a private copy, and the user's files and repository end up right."""

import contextlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import sysconfig
import venv

import pytest

from langchain_agent_skills import RemoteRunner, SkillError, SkillToolkit, SubprocessRunner
from tests.sandbox.conftest import SANDBOXES, make_runner
from tests.sandbox.test_remote import LocalBackend
from tests.support import use, write_skill

from .repositories import git, own_git_settings, repository, write_files
from .support import command, read, toolkit_on

pytestmark = pytest.mark.usefixtures(own_git_settings.__name__)


@pytest.fixture
def shop(tmp_path):
    return repository(tmp_path / "shop", {"a.txt": "a\n", "src/b.txt": "b\n", ".gitignore": "dist/\n"})


@pytest.fixture
def toolkit(tmp_path, shop):
    return toolkit_on(tmp_path / "root", project=shop)


def succeed(toolkit, line):
    message = command(toolkit, f"set -e; {line}")
    assert message.artifact["exit_code"] == 0, message.text
    return message


def subjects(folder, *arguments):
    return git(folder, "log", "--format=%s", *arguments).split("\n")


def while_the_user(action):
    """A runner for which the user acts after the copy was made, and before the changes come back."""

    async def runner(request):
        result = await SubprocessRunner()(request)
        while actions:
            actions.pop()()
        return result

    actions = [action]
    return runner


@pytest.mark.parametrize("backend", ["subprocess", "remote", *SANDBOXES])
def test_edits_and_commits_come_back_on_every_runner(tmp_path, shop, backend):
    runner = RemoteRunner(LocalBackend()) if backend == "remote" else make_runner(backend)
    toolkit = toolkit_on(shop / ".skill-workspaces", project=shop, runner=runner)
    message = succeed(toolkit, f"echo more >> {shop}/a.txt; git rm -q src/b.txt; echo c > c.txt; pwd")
    artifact = message.artifact
    assert (artifact["created"], artifact["changed"], artifact["deleted"]) == (["c.txt"], ["a.txt"], ["src/b.txt"])
    assert artifact["stdout"] == f"{shop}\n"
    assert succeed(toolkit, "git commit -qam two; git status --short").artifact["stdout"] == "?? c.txt\n"
    assert git(shop, "log", "--format=%s by %an") == "two by Ann\none by Ann"
    assert git(shop, "status", "--short") == "?? c.txt"
    git(shop, "fsck", "--strict")


def test_what_the_user_does_between_calls_reaches_the_copy(toolkit, shop):
    succeed(toolkit, "true")
    write_files(shop, {"a.txt": "mine\n", "new.txt": "new\n"})
    git(shop, "rm", "-q", "src/b.txt")
    git(shop, "commit", "-qam", "by the user")
    assert read(toolkit, str(shop / "a.txt")) == "mine\n"
    output = succeed(toolkit, "git log -1 --format=%s; git status --short; ls").artifact["stdout"]
    assert output == "by the user\n?? new.txt\na.txt\nnew.txt\n"


def test_a_new_branch_an_amend_and_a_tag_come_back(toolkit, shop):
    succeed(toolkit, "git checkout -qb fix; echo b >> a.txt; git commit -qam two")
    succeed(toolkit, "git commit -q --amend -m better; git tag -a v1 -m v1")
    assert (git(shop, "branch", "--show-current"), git(shop, "describe")) == ("fix", "v1")
    assert (subjects(shop), subjects(shop, "main"), git(shop, "status", "--short")) == (["better", "one"], ["one"], "")


def test_the_users_commits_are_not_rewritten(toolkit, shop):
    assert "refs/skills/" in succeed(toolkit, "git commit -q --amend -m mine").text
    assert subjects(shop) == ["one"]
    assert succeed(toolkit, "git log --format=%s").artifact["stdout"] == "one\n"


def test_when_the_user_commits_meanwhile_the_edits_arrive_uncommitted(tmp_path, shop):
    runner = while_the_user(lambda: git(shop, "commit", "-q", "--allow-empty", "-m", "by the user"))
    toolkit = toolkit_on(tmp_path / "root", project=shop, runner=runner)
    text = succeed(toolkit, "echo b >> a.txt; git commit -qam two").text
    ref = git(shop, "for-each-ref", "--format=%(refname)", "refs/skills")
    assert ref and ref in text
    assert (subjects(shop), subjects(shop, ref)) == (["by the user", "one"], ["two", "one"])
    assert git(shop, "status", "--short") == " M a.txt"
    succeed(toolkit, "git commit -qam again")
    assert subjects(shop) == ["again", "by the user", "one"]


def test_a_file_that_the_user_saved_meanwhile_is_held_until_accepted(tmp_path, shop):
    runner = while_the_user(lambda: write_files(shop, {"a.txt": "the user's\n"}))
    toolkit = toolkit_on(tmp_path / "root", project=shop, runner=runner)
    assert list(succeed(toolkit, "echo model > a.txt").artifact["held"]) == ["a.txt"]
    assert read(toolkit, "a.txt") == "the user's\n"
    toolkit.workspace("t").accept("a.txt")
    assert read(toolkit, "a.txt") == (shop / "a.txt").read_text() == "model\n"
    toolkit.workspace("t").undo()
    assert (shop / "a.txt").read_text() == "the user's\n"


def test_git_works_in_a_worktree(tmp_path, shop):
    git(shop, "worktree", "add", "-q", "../side", "-b", "side")
    toolkit = toolkit_on(tmp_path / "root", project=tmp_path / "side")
    succeed(toolkit, "echo b >> a.txt; git commit -qam two")
    assert (subjects(shop, "side"), git(tmp_path / "side", "status", "--short")) == (["two", "one"], "")
    succeed(toolkit, "git branch -f main")  # the other work tree has it checked out
    assert subjects(shop) == ["one"]


def test_git_works_in_a_subfolder_and_shows_nothing_else(tmp_path, shop):
    write_files(shop, {"a.txt": "CANARY\n"})
    git(shop, "commit", "-qam", "outside")
    toolkit = toolkit_on(tmp_path / "root", project=shop / "src")
    assert "CANARY" not in succeed(toolkit, "git cat-file --batch --batch-all-objects").text
    succeed(toolkit, "echo c >> b.txt; git commit -qam two")
    write_files(shop, {"src/new.txt": "new\n", "a.txt": "later\n"})
    git(shop, "add", "-A")
    git(shop, "commit", "-qm", "three")
    output = succeed(toolkit, "echo d >> b.txt; git commit -qam four; git log --format=%s").artifact["stdout"]
    assert output == "four\nthree\ntwo\none\n"
    assert subjects(shop) == ["four", "three", "two", "outside", "one"]
    assert (git(shop, "status", "--short"), git(shop, "show", "HEAD:a.txt")) == ("", "later")


def test_git_works_in_a_repository_below_the_project_and_before_a_first_commit(tmp_path):
    api, new = repository(tmp_path / "all/api", {"a.txt": "a\n", ".npmrc": "key"}), tmp_path / "all/new"
    git(tmp_path, "init", "-q", new)
    toolkit = toolkit_on(tmp_path / "root", project=tmp_path / "all")
    succeed(toolkit, "cd api; echo b >> a.txt; git commit -qam two; cd ../new; touch x; git add x; git commit -qm x")
    assert (subjects(api), git(api, "status", "--short"), git(api, "show", "HEAD:.npmrc")) == (
        ["two", "one"],
        "",
        "key",
    )
    assert (subjects(new), git(new, "status", "--short")) == (["x"], "")


def test_removing_the_repository_harms_nothing(toolkit, shop):
    succeed(toolkit, "rm -rf .git; git init -q; git -c user.name=M -c user.email=m@x commit -q --allow-empty -m new")
    assert subjects(shop, "--all") == ["one"]
    assert succeed(toolkit, "git log --format=%s; git status --short").artifact["stdout"] == "one\n"


def test_caches_are_not_reported_and_other_ignored_files_wait(toolkit, shop):
    line = "mkdir -p dist __pycache__ target; touch dist/out __pycache__/x.pyc target/{CACHEDIR.TAG,x}; echo x > .new"
    artifact = succeed(toolkit, line).artifact
    assert (artifact["created"], list(artifact["held"])) == ([".new"], ["dist/out"])
    assert not succeed(toolkit, "cat dist/out .new").artifact["held"]
    toolkit.workspace("t").accept("dist/out")
    assert sorted(os.listdir(shop)) == [".git", ".gitignore", ".new", "a.txt", "dist", "src"]
    with pytest.raises(SkillError):
        toolkit.workspace("t").accept("dist/out")


def test_undo_takes_back_files_and_commits_and_keeps_the_users_later_work(toolkit, shop):
    write_files(shop, {"draft.md": "the only copy", "notes.md": "first"})
    use(toolkit, "write_workspace_file", path="draft.md", content="new")
    succeed(toolkit, "git checkout -qb fix; git rm -qr src; git commit -qm two; mkdir -p x/y; touch x/y/z; rm draft.md")
    succeed(toolkit, "echo model > notes.md")
    write_files(shop, {"notes.md": "the user's"})
    assert toolkit.workspace("t").undo() == ["draft.md", "src/b.txt", "x/y/z"]
    assert ((shop / "draft.md").read_text(), (shop / "notes.md").read_text()) == ("the only copy", "the user's")
    assert (git(shop, "status", "--short"), git(shop, "branch")) == ("?? draft.md\n?? notes.md", "* main")
    assert not (shop / "x").exists()
    assert succeed(toolkit, "git branch; git status -suno; cat draft.md").artifact["stdout"] == "* main\nthe only copy"
    assert toolkit.workspace("t").undo() == []


def test_a_text_that_a_command_writes_names_the_project_and_not_the_copy(toolkit, shop):
    succeed(toolkit, f"echo {shop}/data > where.txt")
    assert (shop / "where.txt").read_text() == f"{shop}/data\n"


def test_undo_takes_back_rows(toolkit, shop):
    with contextlib.closing(sqlite3.connect(shop / "app.db", isolation_level=None)) as database:
        database.execute("create table t (x)")
    succeed(
        toolkit, """python -c 'import sqlite3; sqlite3.connect("app.db").executescript("insert into t values (1)")'"""
    )
    assert toolkit.workspace("t").undo() == ["app.db"]
    with contextlib.closing(sqlite3.connect(shop / "app.db")) as database:
        assert database.execute("select * from t").fetchall() == []


def test_deepagents_works_in_the_copy(toolkit, shop):
    write_files(shop, {"dist/key": "CANARY"})
    backend = toolkit.backend()
    assert backend.edit(f"{shop}/a.txt", "a", "b").error is None
    assert [match["path"] for match in backend.grep("b", "/src").matches] == ["/src/b.txt"]
    assert "held back" in backend.write("/.vscode/tasks.json", "x").error
    assert backend.download_files(["/dist/key"])[0].error == "file_not_found"
    assert git(shop, "status", "--short") == " M a.txt"


def test_a_project_needs_no_git(tmp_path, monkeypatch):
    folder = write_files(tmp_path / "plain", {"a.txt": "a", ".token": "CANARY"})
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))
    toolkit = toolkit_on(tmp_path / "root", project=folder)
    use(toolkit, "edit_workspace_file", path="a.txt", old_text="a", new_text="b")
    assert (read(toolkit, "."), (folder / "a.txt").read_text()) == ("a.txt", "b")


def fix_and_commit(tmp_path, project, runner, test):
    """Have a skill's script see a test fail, mend the code, see it pass, and commit."""
    script = (
        f"set -e; if {test}; then exit 9; fi; sed -i 's/a - b/a + b/' \"$1\"; {test}; git add -A; git commit -qm Fix"
    )
    skill = write_skill(tmp_path / "skills/fix", files={"fix.sh": script})
    toolkit = SkillToolkit(skill, project=project, workspace_root=project / ".skill-workspaces", runner=runner)
    name = git(project, "grep", "-l", "a - b")
    message = use(toolkit, "run_skill_script", skill_name="fix", script_name="fix.sh", args=[str(project / name)])
    artifact = message.artifact
    assert artifact["exit_code"] == 0, message.text
    assert (artifact["created"], artifact["changed"], list(artifact["held"])) == ([], [name], [])
    assert (subjects(project), git(project, "status", "--short")) == (["Fix", "one"], "")
    assert git(project, "show", "--name-only", "--format=") == name


@pytest.mark.slow
@pytest.mark.parametrize("backend", SANDBOXES)
def test_a_skill_edits_tests_and_commits_in_a_python_repository(tmp_path, backend):
    files = {
        ".gitignore": ".venv/\n",
        "pyproject.toml": "[tool.pytest.ini_options]\n",
        "src/sums/__init__.py": "def add(a, b):\n    return a - b\n",
        "tests/test_add.py": "from sums import add\n\ndef test_add():\n    assert add(1, 2) == 3\n",
    }
    project = repository(tmp_path / "sums", files)
    venv.create(project / ".venv", symlinks=True)
    packages = next(project.glob(".venv/lib/*/site-packages"))
    for name in ("pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments"):
        shutil.copytree(f"{sysconfig.get_path('purelib')}/{name}", packages / name)
    shutil.copy(f"{sysconfig.get_path('purelib')}/py.py", packages)
    (packages / "__editable__.sums.pth").write_text(f"{project}/src\n")
    launcher = f"#!{project}/.venv/bin/python\nimport sys, pytest\nsys.exit(pytest.console_main())\n"
    write_files(project, {".venv/bin/pytest": launcher})
    (project / ".venv/bin/pytest").chmod(0o755)
    fix_and_commit(tmp_path, project, make_runner(backend), ".venv/bin/pytest -q")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("npm") or sys.platform == "win32", reason="needs npm")
@pytest.mark.parametrize("backend", ["remote", *SANDBOXES])
def test_a_skill_edits_tests_and_commits_in_an_npm_repository(tmp_path, backend):
    checker = {"name": "checker", "version": "1.0.0", "bin": {"check": "cli.js"}}
    cli = "#!/usr/bin/env node\nrequire(process.cwd() + '/test.js')\n"
    write_files(
        tmp_path / "checker", {"package.json": json.dumps(checker), "cli.js": cli, "index.js": "exports.three = 3"}
    )
    files = {
        ".gitignore": "node_modules/\npackage-lock.json\n",
        "package.json": json.dumps({"workspaces": ["packages/*"], "scripts": {"test": "check"}}),
        "packages/sums/package.json": json.dumps({"name": "@shop/sums", "version": "1.0.0"}),
        "packages/sums/index.js": "exports.add = (a, b) => a - b\n",
        "test.js": "require('assert').equal(require('@shop/sums').add(1, 2), require('checker').three)\n",
    }
    project = repository(tmp_path / "shop", files)
    install = ["npm", "install", "--offline", "--no-save", "--install-links", "--no-audit", "../checker"]
    subprocess.run(install, cwd=project, check=True, capture_output=True)
    runner = RemoteRunner(LocalBackend()) if backend == "remote" else make_runner(backend)
    fix_and_commit(tmp_path, project, runner, "npm test")


def test_packages_that_git_does_not_ignore_are_not_committed(toolkit, shop):
    write_files(shop, {"node_modules/one/index.js": "1", "my env/pyvenv.cfg": "", "my env/bin/tool": ""})
    succeed(toolkit, "cat 'my env/bin/tool'; echo b >> a.txt; git add -A; git commit -qm two")
    assert git(shop, "show", "--name-only", "--format=%s") == "two\n\na.txt"


def test_packages_that_the_user_installs_later_can_be_read(toolkit, shop):
    write_files(shop, {"node_modules/one/index.js": "1"})
    succeed(toolkit, "cat node_modules/one/index.js")
    write_files(shop, {"node_modules/@two/two/index.js": "2"})
    assert succeed(toolkit, "cat node_modules/@two/two/index.js").artifact["stdout"] == "2"
    assert read(toolkit, "node_modules/one/index.js") == "1"
    assert use(toolkit, "write_workspace_file", path="node_modules/one/index.js", content="x").status == "error"
