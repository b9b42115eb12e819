"""An application in a container that has no home, and only a temporary folder to write in."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from langchain_agent_skills import SkillToolkit
from langchain_agent_skills._util import cache_dir, spare_folder, writable_cache_dir
from langchain_agent_skills.workspace import default_root

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="containers are Linux")
UNWRITABLE = "/proc/sys"  # even for root


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    return tmp_path / "tmp"


@pytest.fixture
def skill(tmp_path):
    folder = tmp_path / "s"
    folder.mkdir()
    (folder / "SKILL.md").write_text("---\nname: s\ndescription: A skill.\n---\nBody\n")
    (folder / "x.py").write_text("print('ran')")
    return folder


def freeze(monkeypatch, folder):
    access = os.access
    monkeypatch.setattr(os, "access", lambda path, *a, **k: Path(path) != folder and access(path, *a, **k))


def test_scripts_run_and_the_application_is_told_once(skill, temporary, monkeypatch, caplog):
    monkeypatch.delenv("LANGCHAIN_AGENT_SKILLS_CACHE")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", UNWRITABLE)
    monkeypatch.chdir(UNWRITABLE)
    for thread in "ab":
        assert SkillToolkit(skill).run("s", "x.py", thread_id=thread).stdout == "ran\n"
    assert caplog.text.count("will not outlast") == 1
    assert cache_dir().is_relative_to(temporary)


@pytest.mark.parametrize("kind", ["link", "open"])
def test_a_spare_folder_that_is_not_private_is_passed_over(kind, tmp_path):
    taken = spare_folder()
    if kind == "link":
        taken.symlink_to(taken.rename(tmp_path / "elsewhere"))
    else:
        taken.chmod(0o777)
    assert taken != spare_folder() == spare_folder()
    assert spare_folder().stat().st_mode & 0o777 == 0o700


def test_a_root_that_has_files_is_never_left(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with monkeypatch.context() as patch:
        freeze(patch, tmp_path)
        spare = default_root()
    (spare / "files").mkdir(parents=True)
    assert default_root() == spare

    usual = tmp_path / ".skill-workspaces"
    (usual / "files").mkdir(parents=True)
    freeze(monkeypatch, usual)
    assert default_root() == usual != spare


def test_a_filled_read_only_cache_is_kept_and_added_to_elsewhere(tmp_path, temporary, monkeypatch):
    monkeypatch.delenv("LANGCHAIN_AGENT_SKILLS_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    filled = cache_dir()
    (filled / "packages").mkdir(parents=True)
    freeze(monkeypatch, filled)
    assert cache_dir() == filled
    assert writable_cache_dir().is_relative_to(temporary)


@pytest.mark.slow
def test_python_may_be_started_by_a_relative_path(skill, tmp_path):
    program = (
        "import os; os.chdir('..'); from langchain_agent_skills import *\n"
        "print(SkillToolkit('s').run('s', 'x.py', check=True).stdout, end='')"
    )
    (tmp_path / "app").mkdir()
    argv = [os.path.relpath(sys.executable, tmp_path / "app"), "-c", program]
    done = subprocess.run(argv, cwd=tmp_path / "app", capture_output=True, text=True, check=False)
    assert done.stdout == "ran\n", done.stderr
