"""The host's side of a container with Windows' paths. This is no run on Windows."""

import json
import ntpath
import os
import sys
from pathlib import PurePath, PureWindowsPath
from types import SimpleNamespace

import pytest

from langchain_agent_skills import ContainerRunner
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.sandbox import Folders, Machine, Policy, SandboxError
from langchain_agent_skills.sandbox.container import backend, mounts
from langchain_agent_skills.skill.grant import make_grant
from tests.containers import BASE_IMAGE

from .test_container import site  # noqa: F401

SKILL, WORK = PureWindowsPath(r"C:\app\my skill"), PureWindowsPath(r"C:\app\spaces\one")


def module(name):
    return sys.modules[f"langchain_agent_skills.{name}"]


def as_windows(monkeypatch, *names):
    for name in names:
        monkeypatch.setattr(module(name), "sys", SimpleNamespace(**vars(sys) | {"platform": "win32"}))


@pytest.fixture
def drive(tmp_path, monkeypatch):
    """Makes `tmp_path` the drive C:, and returns what gives the rules of a run there."""

    def on_drive(function):
        return lambda path: function(tmp_path / str(path).removeprefix("C:").replace("\\", "/").lstrip("/"))

    for folder in ("app/my skill/inner", "app/spaces/one", "app/spaces/two", "berth/scratch", "berth/tmp"):
        (tmp_path / folder).mkdir(parents=True)
    asks = {name: on_drive(getattr(os.path, name)) for name in ("exists", "lexists", "isdir", "isfile", "islink")}
    path = SimpleNamespace(**vars(ntpath) | asks | dict.fromkeys(("abspath", "realpath"), ntpath.normpath))
    windows = {"path": path, "sep": "\\", "lstat": on_drive(os.lstat), "scandir": on_drive(os.scandir)}
    for name in ("system", "policy", "survey", "container.mounts"):
        monkeypatch.setattr(module(f"sandbox.{name}"), "os", SimpleNamespace(**vars(os) | windows))
    as_windows(monkeypatch, "sandbox.policy", "sandbox.survey", "sandbox.container.mounts")
    monkeypatch.setattr(mounts, "PurePath", PureWindowsPath)
    # These are cached for the process, and must not learn of the drive.
    monkeypatch.setattr(module("sandbox.system"), "application", lambda cwd: [r"C:\app"])
    monkeypatch.setattr(module("sandbox.system"), "package_folders", dict)
    monkeypatch.setattr(module("sandbox.system"), "private_settings", list)
    monkeypatch.setattr(module("sandbox.user_programs"), "not_programs", list)
    own = {"scratch": r"C:\berth\scratch", "home": r"C:\berth\scratch", "tmp": r"C:\berth\tmp"}
    machine = Machine(interpreters={}, search_path=[], variables={}, **own)
    return lambda **rights: backend.rules_for(
        Policy(code=(SKILL,), write=(WORK,), **rights), Folders(WORK), machine, has_own_programs=True
    )


def test_only_the_runs_own_folders_are_mounted(drive):
    rules = drive()
    assert (rules.level(rf"{WORK}\a\b"), rules.level(r"C:\app\spaces\two")) == ("write", "hidden")
    assert mounts.plan_for(rules) == {
        "/c/app/my skill": ("read", str(SKILL)),
        "/c/app/spaces/one": ("write", str(WORK)),
        "/c/berth/scratch": ("write", r"C:\berth\scratch"),
        "/c/berth/tmp": ("write", r"C:\berth\tmp"),
        "/tmp": ("write", r"C:\berth\tmp"),
    }


@pytest.mark.parametrize("name", [".env", "inner/.env", ".git"])
def test_run_that_would_need_a_secret_covered_is_refused(drive, tmp_path, name):
    (tmp_path / "app/my skill" / name).touch()
    assert drive().paths("hidden") == [str(SKILL / name)]
    with pytest.raises(SandboxError, match="cannot_hide"):
        mounts.plan_for(drive())


@pytest.mark.parametrize(
    ("rights", "hidden"),
    [
        ({"hidden": (SKILL / "inner",)}, SKILL / "inner"),
        ({"read": (PureWindowsPath(r"C:\app"),)}, WORK.parent / "two"),
        ({"read": (PureWindowsPath("C:\\"),)}, WORK.parent / "two"),
    ],
)
def test_other_skills_and_conversations_are_never_mounted(drive, rights, hidden):
    assert drive(**rights).level(str(hidden / "file")) == "hidden"
    with pytest.raises(SandboxError, match="cannot_hide"):
        mounts.plan_for(drive(**rights))


def test_paths_in_a_text_are_translated(drive):
    translate = mounts.translator([SKILL, WORK])
    assert (
        translate(rf"cat '{SKILL}\a\b.txt' {WORK}2; printf '\n'")
        == rf"cat '/c/app/my skill/a/b.txt' {WORK}2; printf '\n'"
    )
    assert translate(json.dumps(str(WORK / "a.js"))) == '"/c/app/spaces/one/a.js"'


@pytest.mark.slow
async def test_runs_work_where_the_container_has_other_names(podman, bench, site, monkeypatch):  # noqa: F811
    runner = ContainerRunner(BASE_IMAGE, engine=podman)
    runner._containers.prove()  # as Linux, whose files have owners
    for each in (mounts, backend):
        monkeypatch.setattr(each, "inside", lambda path: f"/c{PurePath(path)}")
    as_windows(monkeypatch, "sandbox.container.backend", "sandbox.container.mounts", "packages.sets")
    as_windows(monkeypatch, "runners.container", "runners.packages", "packages.programs.desk")
    code = f"""
        import os, urllib.request as u
        print(__file__, os.path.isfile(os.environ['SSL_CERT_FILE']), os.path.isfile(os.environ['PIP_CERT']))
        u.urlopen(u.Request('http://{site.host}/', headers={{'X-Key': os.environ['KEY']}})).read()
    """
    try:
        grant = make_grant("demo", network=[site.host], secrets={"KEY": "real-secret-value"})
        result = await runner(bench.script(code, grant=grant))
        assert (result.stdout, site.keys) == (f"/c{bench.skill}/scripts/run.py True True\n", ["real-secret-value"])
        result = await runner(bench.command(f"python -c 'print(1)' > {bench.workspace}/made && touch ~/a && pwd"))
        assert (result.stdout, (bench.workspace / "made").read_text()) == (f"/c{bench.workspace}\n", "1\n")
        with pytest.raises(SkillError, match="gets no packages or programs"):
            await runner(bench.command("true", grant=make_grant("demo", programs=["node"])))
        bench.file(".env", "KEY=1")
        with pytest.raises(SkillError, match=r"cannot hide .*\.env"):
            await runner(bench.command("true"))
    finally:
        runner.close()


def test_a_secret_that_the_disk_opens_in_another_case_is_not_left_to_a_blank(tmp_path):
    secret = tmp_path / ".env"
    secret.write_text("KEY=1")
    (tmp_path / ".ENV").hardlink_to(secret)  # as a disk that ignores case would answer
    with pytest.raises(SandboxError) as refusal:
        mounts.plan_for(SimpleNamespace(paths=lambda level: [str(secret)]))
    assert refusal.value.reason == "cannot_hide"
