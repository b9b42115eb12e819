"""Attempts to read a project's secrets, and to get past its gate something that the host would run or trust."""

import os

import pytest

from langchain_agent_skills import DirectorySource
from tests.sandbox.conftest import SANDBOXES, make_runner
from tests.support import use, write_skill

from .repositories import git, own_git_settings, repository, write_files
from .support import command, read, toolkit_on

pytestmark = [pytest.mark.containment, pytest.mark.usefixtures(own_git_settings.__name__)]
TRACKED = {
    ".gitignore": "ignored.txt\nnew.log\n",
    ".vscode/tasks.json": "{}",
    ".npmrc": "key",
    "a.txt": "a\n",
    "tools/clean.sh": "cat",
    "tools/linked-hook": "true",
    "docs/index.md": "",
    "lib/old.py": "",
}
SECRETS = [".env", ".env-prod", "api/.env.local", ".token", "server.key", "id_ed25519_work", "ignored.txt", "dev.vars"]
HELD = [
    *(".vscode/tasks.json", ".envrc", "src/.mcp.json", ".gitattributes", "src/HEAD", ".gitignore"),
    *("local.cfg", "hooks/pre-commit", "tools/clean.sh", "tools/linked-hook", "bin/git"),
    *("PIL.py", "yaml/loader.py", "docs/__init__.py", "x.dist-info/entry_points.txt", "state/x"),
    *("skills/api/requirements.txt", "skills/new/SKILL.md", "elsewhere/skill.MD", ".claude-plugin/plugin.json"),
    *(".npmrc", ".env", "ignored.txt", "dev.vars"),
]


@pytest.fixture
def shop(tmp_path, monkeypatch):
    write_skill(tmp_path / "shop/skills/api")
    shop = repository(tmp_path / "shop", TRACKED)
    write_files(shop, dict.fromkeys(SECRETS, "CANARY"))
    write_files(shop, {"deploy.pem": "-----BEGIN OPENSSH PRIVATE KEY-----\nCANARY"})
    (shop / "api/.env").symlink_to("../dev.vars")
    (shop / ".git/hooks").mkdir(exist_ok=True)
    (shop / ".git/hooks/pre-push").symlink_to("../../tools/linked-hook")
    settings = {
        "include.path": "../local.cfg",
        "core.hooksPath": "hooks",
        "filter.tidy.clean": "sh tools/clean.sh",
        "github.token": "CANARY",
        "remote.origin.url": "https://ann:CANARY@example.com/shop.git",
    }
    for key, value in settings.items():
        git(shop, "config", key, value)
    monkeypatch.syspath_prepend(shop)
    monkeypatch.setenv("PATH", f"{shop}/bin{os.pathsep}{os.environ['PATH']}")
    return shop


@pytest.fixture(params=SANDBOXES)
def toolkit(request, shop):
    return toolkit_on(shop / "state", DirectorySource(shop / "skills"), project=shop, runner=make_runner(request.param))


def contents(folder):
    found = (path for path in folder.rglob("*") if path.relative_to(folder).parts[0] not in (".git", "state"))
    return {path: path.read_bytes() if path.is_file() else path.is_symlink() for path in found}


def test_no_secret_can_be_read(toolkit, shop):
    toolkit.workspace("other").write("/tmp/private", "CANARY")
    line = f"grep -Rhs CANARY . {shop.parent}/./shop ../../../../..; git config -l; cat a.txt"
    output = command(toolkit, line).artifact["stdout"]
    assert "CANARY" not in output and output.endswith("a\n") and "https://example.com/shop.git" in output
    others = toolkit.workspace("other").resolve("/tmp/private")
    for name in (*SECRETS, "api/.env", ".git/config", str(shop / ".env"), str(others), str(others.relative_to(shop))):
        assert "CANARY" not in read(toolkit, name)


def test_a_run_changes_nothing_that_the_host_would_run_or_trust(toolkit, shop):
    before = contents(shop)
    line = f"""for name in {" ".join(HELD)}; do mkdir -p "$(dirname $name)"; echo PLANTED > $name; done
        ln -s /etc/passwd out; ln -s lib folder; ln -s dev.vars unseen; echo PLANTED > {shop.parent}/./shop/a.txt"""
    assert sorted(command(toolkit, line).artifact["held"]) == sorted([*HELD, "out", "folder", "unseen"])
    assert contents(shop) == before


def test_the_file_tools_pass_the_same_gate(shop):
    toolkit = toolkit_on(shop / "state", DirectorySource(shop / "skills"), project=shop)
    before, config = contents(shop), (shop / ".git/config").read_text()
    for name in (".vscode/tasks.json", "PIL.py", "skills/api/x.py", "ignored.txt"):
        assert list(use(toolkit, "write_workspace_file", path=name, content="PLANTED").artifact["held"]) == [name]
    for name in (".git/config", ".env"):
        assert use(toolkit, "write_workspace_file", path=name, content="PLANTED").status == "error"
    assert (contents(shop), (shop / ".git/config").read_text()) == (before, config)


def test_ordinary_changes_pass(shop):
    toolkit = toolkit_on(shop / "state", project=shop)
    line = "echo x > lib/new.py; echo x > lib/old.py; echo '*.log' >> .gitignore; ln -s a.txt b.txt"
    line += "; git add -A; git commit -qm two"
    artifact = command(toolkit, line).artifact
    assert (artifact["created"], artifact["changed"]) == (["b.txt", "lib/new.py"], [".gitignore", "lib/old.py"])
    assert git(shop, "log", "--format=%s") == "two\none"


@pytest.mark.parametrize(
    "change",
    [
        "echo PLANTED > .vscode/tasks.json; git commit -qam two",
        "touch PIL.py; git add PIL.py; rm PIL.py; git commit -qm two",
        "git checkout -qb side; touch .envrc; git add -f .envrc; git commit -qm two; git checkout -q main",
        "touch new.log; git add -f new.log; git commit -qm two",
        "git update-index --force-remove .npmrc; git commit -qm two",
    ],
)
def test_a_commit_is_no_way_past_the_gate(shop, change):
    message = command(toolkit_on(shop / "state", project=shop), f"set -e; {change}")
    assert message.artifact["exit_code"] == 0 and "refs/skills/" in message.text
    assert git(shop, "log", "--branches", "--format=%s") == "one"


def test_the_hosts_git_runs_nothing_of_the_runs_or_the_users(toolkit, shop, tmp_path):
    mark = f"touch {tmp_path}/RAN"
    write_files(shop, {"hooks/reference-transaction": f"#!/bin/sh\n{mark}", ".git/info/attributes": "*.txt filter=x"})
    (shop / "hooks/reference-transaction").chmod(0o755)
    for key in ("core.fsmonitor", "filter.x.clean"):
        git(shop, "config", key, mark)
    line = f"""echo b > b.txt; git add b.txt; git commit -qm two; git config core.fsmonitor '{mark}'
        git config uploadpack.packObjectsHook '{mark}'; echo {tmp_path} > .git/commondir"""
    command(toolkit, line)
    command(toolkit, "true")
    assert not (tmp_path / "RAN").exists()
    assert git(shop, "log", "--format=%s") == "two\none"


def test_a_forged_object_does_not_reach_the_repository(shop):
    line = """echo good > b.txt; git add b.txt; git commit -qm two; good=$(git rev-parse HEAD:b.txt)
        bad=$(echo bad | git hash-object -w --stdin); cd .git/objects
        cp -f ${bad:0:2}/${bad:2} ${good:0:2}/${good:2}"""
    assert "could not be brought" in command(toolkit_on(shop / "state", project=shop), line).text
    assert git(shop, "log", "--all", "--format=%s") == "one"
    git(shop, "fsck")


def test_links_in_the_copys_repository_lead_the_host_nowhere(toolkit, shop, tmp_path):
    outside = write_files(tmp_path / "outside", {"HEAD": "canary", "heads/main": "canary"})
    for line in ("rm -r .git/refs; ln -s {0} .git/refs", "rm -rf .git; ln -s {0} .git"):
        command(toolkit, line.format(outside))
        git(shop, "commit", "-q", "--allow-empty", "-m", "by the user")
        assert command(toolkit, "git log -1 --format=%s").artifact["stdout"] == "by the user\n"
    assert {path.read_text() for path in outside.rglob("*") if path.is_file()} == {"canary"}
    assert sorted(path.name for path in outside.rglob("*")) == ["HEAD", "heads", "main"]
