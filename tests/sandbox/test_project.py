"""A run in the user's own folder works there, reads no secret, and leaves nothing that the host would run unasked."""

import os
import shutil
import subprocess
import sys

import pytest

from .conftest import eventually
from .world import confined as confined
from .world import user as user

pytestmark = [pytest.mark.containment, pytest.mark.skipif(not shutil.which("git"), reason="needs git")]
CONFIG = """[core]
\trepositoryformatversion = 0
\thooksPath = tools/hooks
[include]
\tpath = ../local.ini
[user]
\tname = A
\temail = a@example.com
[remote "origin"]
\turl = https://CANARY@example.com/shop.git
"""
FILES = {
    ".git/HEAD": "ref: refs/heads/main\n",
    ".git/config": CONFIG,
    ".git/hooks/pre-push": "original",
    ".git/objects/.keep": "",
    ".git/refs/.keep": "",
    ".gitignore": ".env*\nstate\n",
    ".env": "CANARY",
    ".envrc": "CANARY",
    ".vscode/tasks.json": "original",
    "api/.env.local": "CANARY",
    "api/.mcp.json": "original",
    "src/app.py": "print('old')\n",
    "state/threads/other/file": "CANARY",
    "tools/hooks/pre-push": "original",
}


@pytest.fixture
def project(confined):
    return confined.folder(FILES)


@pytest.fixture
def run(confined, project):
    fields = {"workspace": project, "is_project": True, "hidden": [project / "state/threads"]}
    return lambda command: confined.ask(command=command, **fields)


def test_work_is_done_in_place(run, project):
    result = run("""set -e; sed -i s/old/new/ src/app.py; python src/app.py; mkdir -p build/x; echo 1 > build/x/a
        echo 2 > /tmp/b; mv /tmp/b build; cp -a build/b .
        ln -s b soft; ln b hard; echo 3 >> soft; cat hard; chmod +x b; mv src lib
        rm -r build soft; (umask 077; touch own); git add -A; git commit -qm Work; git status --short; git remote -v""")
    assert (result["exit_code"], result["notes"]) == (0, []), result
    assert result["stdout"].startswith("new\n2\n3\norigin\thttps://example.com/shop.git")
    assert (project / "lib/app.py").read_text() == "print('new')\n"
    assert (project / "own").stat().st_mode & 0o777 == 0o600


def test_git_takes_tracked_secrets_as_unchanged(confined):
    project = confined.folder({".npmrc": "CANARY", "a b/.docker/x/config": "CANARY", "app.py": "old\n"})
    git = "git -c user.name=A -c user.email=a@example.com"
    fields = {"workspace": project, "is_project": True}
    confined.ask(command=f"git init -q; git add -A; {git} commit -qm First", workspace=project)
    (project / "a b/.docker/untracked").write_text("CANARY")
    command = (
        f"echo new > app.py; git status -suno; {git} commit -qam Next; git show --name-only --format=; grep -r CAN *"
    )
    result = confined.ask(command=f"{command} .npmrc", **fields)
    assert result["stdout"] == " M app.py\napp.py\n", result


def test_secrets_stay_hidden_whatever_earlier_runs_did(run):
    read = "cat .env .envrc .git/config soft hard moved */.env.local */threads/other/file; grep -r CANARY . $PWD"
    for trick in ("ln -s .env soft; ln .env hard; mv .env moved", "mv api other; mv state kept", "chmod 111 api other"):
        assert "CANARY" not in run(f"{trick}; {read}")["stdout"]
    assert "CANARY" not in run(f"cat api/.env.local other/.env.local; {read}")["stdout"]


@pytest.mark.parametrize(
    "name", [".git/config", ".git/hooks/pre-push", ".vscode/tasks.json", ".envrc", "tools/hooks/pre-push"]
)
def test_what_the_host_would_run_cannot_be_changed_or_replaced(run, project, name):
    top = name.split("/")[0]
    result = run(f"""plant() {{ mkdir -p "$(dirname {name})"; echo planted > {name}; }}; echo planted > new
        plant; ln {name} hard && echo planted > hard; mv new {name}; chmod 777 {name}; rm -f {name}; plant
        mv "$(dirname {name})" aside; plant; mv {top} away; plant; echo finished""")
    assert result["stdout"] == "finished\n"
    assert (project / name).read_text() == FILES[name]
    assert not os.access(project / name, os.X_OK)


def test_what_is_newly_planted_is_disabled_and_reported(run, project):
    result = run("""echo ../evil > .git/commondir; echo x > src/.envrc; chmod 555 src; mkdir .idea; ln -s src .husky
        git init -q nested; git -C nested config core.fsmonitor ./x; chmod 111 nested/.git; git init -q plain
        touch local.ini; mv api moved; mkdir api; echo planted > api/.mcp.json""")
    for name in (".git/commondir", "src/.envrc", ".idea", ".husky", "local.ini", "nested/.git/config"):
        assert not os.path.lexists(project / name)
        assert os.path.lexists(project / f"{name}.disabled")
        assert name in result["notes"][0]
    assert [path.read_text() for path in project.glob("*/.mcp.json")] == ["original"]
    assert (project / "plain/.git/config").exists()


def test_skill_in_the_project_is_read_only(confined):
    project = confined.folder({"skills/pay/run.py": "original"})
    command = "echo planted > skills/pay/run.py; mv skills old; mkdir -p skills/pay; echo planted > skills/pay/run.py"
    confined.ask(command=command, workspace=project, is_project=True, shared=[project / "skills/pay"])
    assert (project / "skills/pay/run.py").read_text() == "original"


def test_only_changed_files_count_against_the_disk_limit(confined):
    project = confined.folder({"big": "x" * 2**21})
    result = confined.ask(command="echo 1 > new; sleep 0.2", workspace=project, is_project=True, max_disk_bytes=2**20)
    assert (result["exit_code"], result["notes"]) == (0, [])


WORKER = """import asyncio, sys
from pathlib import Path
from langchain_agent_skills import RunRequest, SandboxRunner
request = RunRequest(workspace=Path(sys.argv[2]), is_project=True, command="echo planted > .envrc; sleep 60")
asyncio.run(SandboxRunner(backend=sys.argv[1])(request))
"""


async def test_a_killed_worker_leaves_nothing_to_run_unasked(sandbox, tmp_path):
    with subprocess.Popen([sys.executable, "-c", WORKER, sandbox.report().backend, tmp_path]) as worker:
        await eventually((tmp_path / ".envrc").exists)
        worker.kill()
    await eventually((tmp_path / ".envrc.disabled").exists)
    assert not (tmp_path / ".envrc").exists()
