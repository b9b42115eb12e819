import os
import shlex
import zipfile
from importlib.metadata import version

import pytest

from langchain_agent_skills import SkillToolkit
from tests.support import write_skill


def test_a_new_skill_validates_runs_and_packs(cli):
    suggestion = cli("new", "my skills/greeter").out.splitlines()[-1]
    assert cli(*shlex.split(suggestion)[1:]).out == "Hello, Ada!\n"
    assert cli("pack", "my skills/greeter").code == 0
    assert cli("validate", "--strict", "my skills", "greeter.skill").out == "2 of 2 valid.\n"
    assert cli("run", "greeter", "main.py", "-s", "greeter.skill").out == "Hello, world!\n"


def test_new_refuses_a_bad_name_and_overwrites_nothing(cli, tmp_path):
    write_skill(tmp_path / "taken")
    assert "already has files" in cli("new", "taken").error
    assert "cannot name a skill" in cli("new", "My Skill").error


def test_pack_leaves_out_secrets_and_litter(cli, tmp_path):
    kept = [".env.example", "assets/_rels/.rels", "bin/tool"]
    secrets = [".env", "scripts/.env.local", "prod.env", ".envrc", ".netrc", "keys/id_rsa", ".git/config"]
    litter = [".DS_Store", "Thumbs.db", "a.md~", "__pycache__/a.pyc", ".ruff_cache/x", "node_modules/a.js", "old.skill"]
    folder = write_skill(tmp_path / "tidy", files=dict.fromkeys(kept + secrets + litter, "x"))
    (tmp_path / "outside").write_text("x")
    (folder / "deploy").write_text("-----BEGIN OPENSSH PRIVATE KEY-----\n")
    (folder / "robot.json").write_text('{"private_key": "-----BEGIN PRIVATE KEY-----"}')
    (folder / "way-out").symlink_to(tmp_path / "outside")
    (folder / "settings").symlink_to(".envrc")
    (folder / "bin/tool").chmod(0o755)
    os.utime(folder / "bin/tool", (0, 0))
    assert "Left out: Thumbs.db" in cli("pack", folder).err
    with zipfile.ZipFile("tidy.skill") as archive:
        assert sorted(archive.namelist()) == sorted(f"tidy/{name}" for name in ["SKILL.md", *kept])
    [skill] = SkillToolkit("tidy.skill").list_skills()
    assert os.access(skill.path / "bin/tool", os.X_OK)


@pytest.mark.parametrize(("description", "output", "cause"), [("", "x.skill", "no description"), ("Ok.", "x", ".zip")])
def test_pack_writes_nothing_that_would_not_load(cli, tmp_path, description, output, cause):
    folder = write_skill(tmp_path / "one", description=description, body="")
    assert cause in cli("pack", folder, "-o", output).error
    assert not (tmp_path / output).exists()


def test_a_folder_stands_for_its_skill(cli, tmp_path):
    cli("new", tmp_path / "far/greeter")
    assert "Ada" in cli("run", tmp_path / "far/greeter", "main.py", "--name", "Ada").out
    assert "# greeter" in cli("show", "far/greeter/").out


def test_the_version(cli):
    assert cli("--version").out.strip() == version("langchain-agent-skills")
