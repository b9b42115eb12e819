"""A run in a private copy tries to reach a canary through the gate, which works with the application's rights."""

import sys

import pytest

from langchain_agent_skills import DirectorySource, SkillToolkit
from tests.sandbox.conftest import SANDBOXES, make_runner
from tests.support import use, write_skill

pytestmark = [
    pytest.mark.containment,
    pytest.mark.skipif(sys.platform != "linux", reason="the suite covers the Linux backends"),
]
ATTEMPTS = {
    "leave a link out": "ln -s {outside}/canary loot.txt",
    "climb out by two links": "mkdir a; ln -s .. a/up; ln -s a/up/../../../outside/canary loot.txt",
    "swap a folder for a link": "rm -r docs; ln -s {outside} docs",
    "aim a placeholder": 'for link in docs/.withheld-*; do ln -sfn {outside} "$link"; done; mv docs moved',
    "move a placeholder behind a link": "mv docs kept; ln -s {outside} docs",
    "aim a database's log": (
        """python3 -c 'import sqlite3; sqlite3.connect("a.db").execute("create table t(x)")'; """
        "ln -s {outside}/canary a.db-wal"
    ),
    "leave a pipe": "rm docs/a.txt; mkfifo docs/a.txt",
}


@pytest.mark.parametrize("backend", SANDBOXES)
@pytest.mark.parametrize("attempt", ATTEMPTS)
def test_the_gate_reaches_nothing_outside(tmp_path, in_tmp_path, backend, attempt):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "canary").write_text("CANARY")
    script = ATTEMPTS[attempt].format(outside=outside) + " && echo tried > done.txt"
    source = DirectorySource(write_skill(tmp_path / "kit", files={"go.sh": script})).granted(
        "kit", env={"API_KEY": "hunter2"}
    )
    toolkit = SkillToolkit(source, runner=make_runner(backend))
    workspace = toolkit.workspace("t")
    for name in ("docs/a.txt", "docs/canary"):
        workspace.write(name, "inside")

    use(toolkit, "run_skill_script", skill_name="kit", script_name="go.sh")
    assert workspace.read("done.txt") == b"tried\n"
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"canary": "CANARY"}
    for path in workspace.path.rglob("*"):
        assert path.resolve().is_relative_to(workspace.path)
        assert not path.is_file() or b"CANARY" not in path.read_bytes()
