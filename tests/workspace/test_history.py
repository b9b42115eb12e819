"""Stored versions: restoring, purging, the limit, chunks, and what a call costs."""

import json
import os
import random
import stat
import subprocess

import pytest

from langchain_agent_skills import ConfigurationError, RunResult, SkillError
from langchain_agent_skills.workspace import Author, access, marks, paths
from langchain_agent_skills.workspace.tree import Tree
from tests.support import use, wait_until
from tests.workspace.support import command, read, toolkit_on
from tests.workspace.test_hard_cases import program


def stored(workspace):
    storage, folder = workspace._paths.storage, f"{workspace._paths.records}/contents"
    return [storage.read(f"{folder}/{name}") for name in storage.names_in(folder)]


def history(workspace):
    return workspace.history_at_hand(None)


def everything_in(folder):
    return {
        str(path.relative_to(folder)): (stat.filemode(path.lstat().st_mode), path.is_file() and path.read_bytes())
        for path in folder.rglob("*")
    }


def test_restore_gives_exactly_one_version_and_can_be_taken_back(root):
    toolkit = toolkit_on(root)
    workspace = toolkit.workspace("t")
    first = command(toolkit, "mkdir -p empty x; echo 1 > x/a; chmod 750 x/a; ln -s x/a link").artifact["version"]
    then = everything_in(workspace.path)
    workspace.write("empty/filled", "F")
    command(toolkit, "rm -r x link; echo 2 > x; mkdir -p new/deep $TMPDIR/d; touch $TMPDIR/d/f")
    (workspace.path / "direct").write_text("mine")
    later = everything_in(workspace.path)

    workspace.restore(first)
    assert everything_in(workspace.path) == then
    assert command(toolkit, "ls $TMPDIR/d 2>/dev/null || echo gone").text == "gone"
    workspace.restore(len(history(workspace).versions) - 1)
    assert everything_in(workspace.path) == later
    with pytest.raises(FileNotFoundError):
        workspace.restore(99)


def test_the_limit_never_takes_an_upload_for_a_runs_sake_and_a_part_of_a_version_is_not_restored(root):
    toolkit = toolkit_on(root, max_workspace_bytes=2500)
    workspace = toolkit.workspace("t")
    workspace.write("data", "a" * 1000)
    versions = [command(toolkit, "head -c 1000 /dev/urandom > data").artifact["version"] for _ in range(3)]
    latest = workspace.read("data")
    with pytest.raises(FileNotFoundError, match="data"):
        workspace.restore(versions[0])
    assert workspace.read("data") == latest
    workspace.restore(1)
    assert workspace.read("data") == b"a" * 1000


def test_purge_erases_a_file_from_every_version_and_the_storage(root):
    workspace = toolkit_on(root).workspace("t")
    large = random.Random(0).randbytes(600_000)
    workspace.write("kept", large)
    workspace.write("hr/pay", large + b"SECRET 1")
    workspace.write("hr/pay", "SECRET 2")
    workspace.write("hr2", "other")
    workspace.purge("./hr/")
    assert not any(b"SECRET" in data for data in stored(workspace))
    access._cache.clear()
    with pytest.raises(FileNotFoundError):
        workspace.read("hr/pay", version=2)
    assert workspace.files() == ["hr2", "kept"]
    workspace.restore(3)
    assert (workspace.files(), workspace.read("kept", version=1)) == (["kept"], large)
    with pytest.raises(SkillError):
        workspace.purge("../x")


@pytest.mark.parametrize("size", [300_000, 2_200_000])
def test_small_edits_of_a_large_file_store_little(root, size):
    workspace, rng = toolkit_on(root).workspace("t"), random.Random(size)
    contents = [rng.randbytes(size)]
    for _ in range(10):
        contents.append(contents[-1] + b"row\n")
    contents.append(b"header" + contents[-1])
    for content in contents:
        workspace.write("data", content)
    assert sum(map(len, stored(workspace))) < 2.5 * size
    access._cache.clear()
    assert [workspace.read("data", version=at + 1) == each for at, each in enumerate(contents)] == [True] * 12


def test_a_write_of_the_same_content_is_a_version(root):
    toolkit = toolkit_on(root)
    command(toolkit, "printf same > a")
    toolkit.workspace("t").write("a", "same")
    latest = history(toolkit.workspace("t")).versions[-1]
    assert (latest.author.kind, list(latest.changes)) == ("application", ["work/a"])


def test_reads_and_writes_walk_nothing_and_a_command_walks_once(tmp_path, monkeypatch):
    toolkit, walks, scan = toolkit_on(tmp_path), [], Tree.scan
    toolkit.workspace("t").write("a", "A")
    work = toolkit.workspace("t")._paths.work
    monkeypatch.setattr(Tree, "scan", lambda tree, *args, **kw: walks.append(tree.root) or scan(tree, *args, **kw))
    assert read(toolkit, "a") == "A"
    use(toolkit, "write_workspace_file", path="b", content="B")
    assert walks == []
    command(toolkit, "true")
    assert walks.count(work) == 1


@pytest.mark.parametrize("replace_it", ["command", "tool"])
def test_a_direct_edit_is_saved_before_it_is_replaced(tmp_path, replace_it):
    toolkit = toolkit_on(tmp_path)
    workspace = toolkit.workspace("t")
    folder = workspace.path
    command(toolkit, "true")
    (folder / "a").write_text("mine")
    if replace_it == "command":
        command(toolkit, "echo theirs > a")
    else:
        use(toolkit, "write_workspace_file", path="a", content="theirs")
    assert workspace.read("a", version=1) == b"mine"


def test_a_file_from_someone_who_never_asked_for_the_path_is_not_the_runs_but_a_moved_folder_is(tmp_path):
    toolkit = toolkit_on(tmp_path)
    command(toolkit, "mkdir d; touch d/f")
    dropped = toolkit.workspace("t")._paths.work / "dropped"
    dropped.write_text("mine")
    clock = tmp_path / "clock"
    wait_until(lambda: clock.touch() or clock.stat().st_ctime_ns > dropped.stat().st_ctime_ns)
    assert command(toolkit, "mv d e").artifact["created"] == ["e/f"]
    found = history(toolkit.workspace("t")).versions[-2]
    assert (found.author.kind, list(found.changes)) == ("found", ["work/dropped"])


@pytest.mark.slow
def test_what_a_killed_worker_left_is_taken_back_and_can_be_recovered(in_tmp_path):
    toolkit = toolkit_on(".skill-workspaces")
    workspace = toolkit.workspace("t")
    workspace.write("data", "whole")
    with subprocess.Popen(program("command(toolkit, 'printf half > data; sleep 20')")) as worker:
        wait_until(lambda: workspace.read("data") == b"half")
        assert read(toolkit, "data") == "half"  # a run that is alive is left alone
        worker.kill()
    assert read(toolkit, "data") == "whole"
    assert workspace.read("data", version=2) == b"half"


def test_idle_workspaces_take_a_bounded_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(access, "_IDLE_BYTES", 50_000)
    monkeypatch.setattr(access, "_cache", access._Cache())
    toolkit = toolkit_on(tmp_path)
    for thread in range(20):
        toolkit.workspace(str(thread)).write("a", str(thread))
    assert 0 < len(access._cache._all) <= 5
    assert toolkit.workspace("0").read("a", version=1) == b"0"


def test_the_index_does_not_grow_with_the_number_of_writes(tmp_path, monkeypatch):
    monkeypatch.setattr("langchain_agent_skills.workspace.index._SPARE_RECORDS", 5)
    toolkit = toolkit_on(tmp_path)
    for number in range(30):
        toolkit.workspace("t").write("a", str(number))
    assert len(next(tmp_path.rglob("index-*.jsonl")).read_bytes().splitlines()) < 12
    access._cache.clear()
    assert command(toolkit, "cat a").artifact["version"] == 30


def test_an_older_workspace_is_marked_so_that_an_older_release_refuses_it(tmp_path, monkeypatch):
    workspace = toolkit_on(tmp_path).workspace("t")
    workspace.write("a", "A")
    identity = next(tmp_path.rglob("workspace.json"))
    identity.write_text(json.dumps(json.loads(identity.read_text()) | {"version": 2}))
    workspace.write("b", os.urandom(10))
    monkeypatch.setattr(paths, "FORMAT", 2)
    with pytest.raises(ConfigurationError, match="newer"):
        workspace.write("c", "C")


@pytest.mark.parametrize("seed", range(3))
def test_any_mix_of_changes_kills_and_restarts_agrees_with_a_plain_model(root, seed):
    rng, files, saved = random.Random(seed), {}, {}

    def run(request):
        if name in files and rng.random() < 0.5:
            (request.workspace / name).unlink()
            del files[name]
        else:
            (request.workspace / name).parent.mkdir(exist_ok=True)
            (request.workspace / name).write_bytes(data)
            files[name] = data
        return RunResult()

    toolkit = toolkit_on(root, runner=run)
    workspace, large = toolkit.workspace("t"), rng.randbytes(300_000)
    command(toolkit_on(root), "true")
    for step in rng.choices(["upload", "run", "run", "restore", "purge", "kill", "restart"], k=30):
        name, data = rng.choice(["a", "b", "d/a", "d/b"]), rng.choice([b"", large]) + rng.randbytes(rng.randrange(2))
        if step == "upload":
            workspace.write(name, data)
            files[name] = data
        elif step == "run":
            command(toolkit, "true")
        elif step == "restore" and saved:
            version = rng.choice(list(saved))
            workspace.restore(version)
            files = dict(saved[version])
        elif step == "purge":
            workspace.purge(name)
            for each in (files, *saved.values()):
                each.pop(name, None)
        elif step == "kill":
            mark = marks.RunMark(workspace._paths, {})
            (workspace._paths.work / name[-1]).write_bytes(b"half")
            mark._lock.release()  # as the kernel does
        elif step == "restart":
            access._cache.clear()
        version = workspace.open_for(Author("agent")).version
        assert {each: workspace.read(each) for each in workspace.files()} == files
        saved[version] = dict(files)
