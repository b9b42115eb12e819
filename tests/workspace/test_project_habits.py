"""A project as people really have one: half staged, detached, with CRLF, and with several agents at work."""

import subprocess
import sys
from pathlib import Path

import pytest
from langchain_core.messages import HumanMessage

from langchain_agent_skills import prompts
from langchain_agent_skills.workspace.gate import Reason
from tests.support import use

from . import test_project
from . import test_side_by_side as lanes
from .repositories import git, own_git_settings, repository, write_files
from .support import simple_agent, toolkit_on
from .test_project import subjects, succeed, while_the_user

pytestmark = pytest.mark.usefixtures(own_git_settings.__name__)
shop, toolkit = test_project.shop, test_project.toolkit


def status(folder):
    return git(folder, "status", "--short")


def side_by_side(work, names, then=lambda: None, at_once=1):
    lanes.fan_out(lambda name: work(name) and None, names, then).invoke(
        {"name": ""}, {**lanes.THREAD, "max_concurrency": at_once}
    )


@pytest.mark.parametrize("at_once", [1, 2])
def test_agents_side_by_side_have_their_own_files_and_a_clash_keeps_both(toolkit, shop, at_once):
    seen = {}

    def work(name):
        seen[name] = lanes.play(
            toolkit,
            lanes.call("write_workspace_file", path="scratch.txt", content=name),
            lanes.command(f"printf {name} >> a.txt"),
            lanes.call("read_workspace_file", path=str(shop / "scratch.txt")),
            lanes.command(f"mv scratch.txt .out-{name}"),
        )

    side_by_side(work, "xy", lambda: seen.update(later=lanes.play(toolkit, lanes.command("cat .out-*"))), at_once)
    assert [seen[name][2].text for name in "xy"] == ["x", "y"]
    assert [seen[name][3].artifact["created"] for name in "xy"] == [[".out-x"], [".out-y"]]
    assert sorted("a.conflict-" in seen[name][1].text for name in "xy") == [False, True]
    assert sorted(file.read_text() for file in shop.glob("a.*")) == ["a\nx", "a\ny"]
    assert (seen["later"][0].text, list(shop.glob("scratch*"))) == ("xy", [])
    toolkit.workspace("t").undo()
    assert status(shop) == ""


def test_one_agents_commit_does_not_take_back_anothers(toolkit, shop):
    lines = {"x": "echo x >> a.txt; git commit -qam x", "y": "echo y >> src/b.txt; git commit -qam y"}
    side_by_side(lambda name: lanes.play(toolkit, lanes.command(lines[name])), "xy")
    assert (sorted(subjects(shop)), status(shop)) == (["one", "x", "y"], "")
    toolkit.workspace("t").undo()
    assert (subjects(shop), status(shop)) == (["one"], "")


def test_lanes_inside_lanes_keep_every_content(toolkit, shop):
    def write(name):
        lanes.play(toolkit, lanes.call("write_workspace_file", path="x.txt", content=name))

    side_by_side(lambda name: lanes.fan_out(write, [f"{name}1", f"{name}2"]).invoke({"name": ""}), "ab", at_once=2)
    assert sorted(file.read_text() for file in shop.glob("x.*")) == ["a1", "a2", "b1", "b2"]


def test_attachments_stay_out_of_git_and_can_be_purged(toolkit, shop, tmp_path):
    line = "cp .skill-attachments/q.csv .skill-attachments/out.csv; git add -A; git status --short; echo done"
    file = {"type": "file", "base64": "YSxi", "mime_type": "text/csv", "filename": "q.csv"}
    simple_agent(toolkit).send({"messages": [HumanMessage([{"type": "text", "text": line}, file])]})
    assert (toolkit.workspace("t").read("/tmp/attachments/out.csv"), status(shop)) == (b"a,b", "")
    toolkit.workspace("t").purge(".skill-attachments/q.csv")
    assert not list(tmp_path.rglob("q.csv"))


@pytest.mark.parametrize("reason", Reason)
def test_each_reason_for_holding_has_words(reason):
    assert "a.txt" in prompts.held.notes({"a.txt": str(reason)})[0]


def test_the_users_staged_and_unstaged_work_outlasts_a_commit_and_its_undoing(toolkit, shop):
    write_files(shop, {"a.txt": "staged\n"})
    git(shop, "add", "a.txt")
    write_files(shop, {"a.txt": "unstaged\n"})
    succeed(toolkit, "echo c >> src/b.txt; git commit -qm two src/b.txt")
    assert (subjects(shop), status(shop), git(shop, "show", ":a.txt")) == (["two", "one"], "MM a.txt", "staged")
    toolkit.workspace("t").undo()
    assert (subjects(shop), status(shop)) == (["one"], "MM a.txt")


def test_the_users_work_that_a_run_stashes_is_in_the_users_repository(toolkit, shop):
    write_files(shop, {"a.txt": "mine\n"})
    text = succeed(toolkit, "git stash -q").text
    ref = git(shop, "for-each-ref", "--format=%(refname)", "refs/skills")
    assert ref in text and status(shop) == ""
    git(shop, "stash", "apply", ref)
    assert (shop / "a.txt").read_text() == "mine\n"


def test_a_switch_to_the_users_other_branch_comes_back(toolkit, shop):
    git(shop, "checkout", "-qb", "side")
    git(shop, "rm", "-q", "a.txt")
    git(shop, "commit", "-qm", "side")
    succeed(toolkit, "git checkout -q main")
    assert (git(shop, "branch", "--show-current"), status(shop)) == ("main", "")


def test_a_detached_head_gains_commits_and_loses_none_of_the_users(toolkit, shop):
    git(shop, "checkout", "-q", "--detach")
    git(shop, "commit", "-q", "--allow-empty", "-m", "mine")
    assert "refs/skills/" in succeed(toolkit, "git commit -q --amend --allow-empty -m other").text
    succeed(toolkit, "echo b >> a.txt; git commit -qam two")
    succeed(toolkit, "git commit -q --amend -m better")
    assert (subjects(shop), status(shop)) == (["better", "mine", "one"], "")


def test_files_with_crlf_are_committed_under_autocrlf(toolkit, shop):
    git(shop, "config", "core.autocrlf", "true")
    succeed(toolkit, r"printf 'dist/\r\n*.log\r\n' > .gitignore; printf 'b\r\n' > a.txt; git commit -qam two")
    assert (subjects(shop), status(shop), (shop / "a.txt").read_bytes()) == (["two", "one"], "", b"b\r\n")


def test_a_file_and_a_folder_change_places(toolkit, shop):
    succeed(toolkit, "rm -r a.txt src; mkdir a.txt; echo x | tee a.txt/x src; git add -A; git commit -qm two")
    assert (subjects(shop), status(shop)) == (["two", "one"], "")
    toolkit.workspace("t").undo()
    assert (subjects(shop), status(shop)) == (["one"], "")


def test_commits_in_a_submodule_come_back(toolkit, shop, tmp_path):
    library = repository(tmp_path / "library", {"l.txt": "l\n"})
    git(shop, "-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "lib")
    git(shop, "commit", "-qm", "two")
    succeed(toolkit, "cd lib; echo m >> l.txt; git commit -qam inner; cd ..; git commit -qam three")
    assert (subjects(shop / "lib"), subjects(shop), status(shop)) == (["inner", "one"], ["three", "two", "one"], "")


def test_two_conversations_do_not_overwrite_each_other(toolkit, shop, tmp_path):
    other = toolkit_on(tmp_path / "other", project=shop)
    runner = while_the_user(lambda: use(other, "write_workspace_file", path="a.txt", content="other"))
    first = toolkit_on(tmp_path / "root", project=shop, runner=runner)
    assert list(succeed(first, "echo first > a.txt").artifact["held"]) == ["a.txt"]
    assert (shop / "a.txt").read_text() == "other"


def test_after_a_worker_is_killed_in_the_gate_the_rest_arrives_and_all_can_be_undone(toolkit, shop, tmp_path):
    script = f"""
import os
from langchain_agent_skills.workspace.gate import passage
from tests.workspace.support import command, toolkit_on
put = passage.put
passage.put = lambda *given: (put(*given), os._exit(9))
toolkit = toolkit_on({str(tmp_path / "root")!r}, project={str(shop)!r})
command(toolkit, "echo x | tee -a a.txt src/b.txt; git commit -qam two")
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2]).returncode == 9
    assert status(shop) == " M a.txt"
    succeed(toolkit, "true")
    assert (subjects(shop), status(shop)) == (["two", "one"], "")
    toolkit.workspace("t").undo()
    assert (subjects(shop), status(shop)) == (["one"], "")
