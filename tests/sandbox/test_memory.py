"""A run at the memory limit of a container. The kernel's records are files here, so no memory is used up."""

import sys

import pytest

from langchain_agent_skills import SandboxRunner, SkillToolkit
from langchain_agent_skills.sandbox.memory import ControlGroup

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="control groups are Linux's")
KILLED = "open('memory.events', 'w').write('oom_kill 1')\n"
WORKER = "import os, subprocess, time\nworker = subprocess.Popen(['sleep', '60']); time.sleep(0.5)\n"


@pytest.fixture
def run(tmp_path, monkeypatch):
    skill = tmp_path / "s"
    skill.mkdir()
    (skill / "SKILL.md").write_text("---\nname: s\ndescription: A skill.\n---\nBody\n")
    toolkit = SkillToolkit(skill, runner=SandboxRunner(timeout=20), workspace_root=tmp_path / "root")

    def run(code, **records):
        (skill / "x.py").write_text(code)
        workspace = toolkit.workspace("t")
        for name, text in {"max": str(64 * 2**20), "events": "oom_kill 0", **records}.items():
            workspace.write(f"memory.{name}", text)
        folder = next((tmp_path / "root").glob("*/memory.max")).parent
        monkeypatch.setattr("langchain_agent_skills.sandbox.local.own_group", lambda: ControlGroup(folder))
        return toolkit.run("s", "x.py", thread_id="t")

    return run


@pytest.mark.parametrize(
    "code", [f"{WORKER}{KILLED}worker.kill(); time.sleep(60)", f"import os\n{KILLED}os.kill(os.getpid(), 9)"]
)
def test_a_kill_for_memory_ends_the_run_and_is_explained(run, code):
    result = run(code)
    assert result.exit_code == 137
    assert "ran out of memory. Its 64 MB" in str(result.text)


def test_a_run_is_stopped_early_where_the_group_dies_together(run):
    result = run("import time; time.sleep(60)", **{"oom.group": "1", "stat": f"anon {60 * 2**20}"})
    assert "ran out of memory" in str(result.text)


def test_another_kill_is_not_reported_as_one_for_memory(run):
    text = run("import os; os.kill(os.getpid(), 9)").text
    assert "no cause was recorded" in text
    assert "ran out of memory" not in text


def test_a_run_that_lost_nothing_goes_on(run):
    assert run(f"import time\n{KILLED}time.sleep(0.5)").exit_code == 0
