"""A private copy, its change set and the gate, against a plain model of two folders."""

import os
import random
import shutil
import sqlite3
from contextlib import closing

import pytest

from langchain_agent_skills.workspace.gate import HeldChanges, PrivateCopy, pass_gate
from langchain_agent_skills.workspace.tree import Tree

NAMES = ["a", "b", "d/a", "d/b", "d/e/a", "held/a"]


@pytest.fixture
def origin(tmp_path):
    (tmp_path / "origin").mkdir()
    return Tree(tmp_path / "origin", is_ours=False)


def copy_of(origin):
    copy = PrivateCopy(origin, origin.root.parent / "copy", origin.root.parent / "state.json")
    copy.refresh(origin.scan())
    return copy


def files_in(tree):
    files = (path for path in tree.root.rglob("*") if path.is_file())
    return {path.relative_to(tree.root).as_posix(): (path.read_text(), path.stat().st_mode & 0o777) for path in files}


def edit(tree, model, chance):
    name = chance.choice(NAMES)
    path = tree.root / name
    if chance.random() < 0.3:
        path.unlink(missing_ok=True)
        model.pop(name, None)
        return
    model[name] = chance.choice("xyz"), chance.choice([0o644, 0o644, 0o755])
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(model[name][0])
    path.chmod(model[name][1])
    os.utime(path, (1, 1))  # neither its size nor its time gives the change away


@pytest.mark.parametrize("seed", range(25))
def test_the_gate_agrees_with_a_plain_model(origin, seed):
    chance = random.Random(seed)
    theirs, ours, base = {}, {}, {}

    def set_in(model, name, value):
        model.pop(name, None)
        model.update({name: value} if value else {})

    for _ in range(12):
        copy = copy_of(origin)
        for name in NAMES:
            if ours.get(name) in (base.get(name), theirs.get(name)):
                set_in(ours, name, theirs.get(name))
                set_in(base, name, theirs.get(name))
        assert files_in(copy.tree) == ours
        for _ in range(4):
            edit(*chance.choice([(origin, theirs), (copy.tree, ours), (copy.tree, ours)]), chance)

        passage = pass_gate(copy, lambda change: "rule" if change.name == "held/a" else None)
        held = set()
        for name in (name for name in NAMES if ours.get(name) != base.get(name)):
            if ours.get(name) == theirs.get(name) or (name != "held/a" and theirs.get(name) == base.get(name)):
                set_in(theirs, name, ours.get(name))
                set_in(base, name, ours.get(name))
            else:
                held.add(name)
        assert files_in(origin) == theirs
        assert {each.name for each in passage.held if not each.change.is_folder} == held


def test_files_and_folders_change_places(origin):
    for name in ("file", "folder/inner/x", "gone/x"):
        origin.write(name, [b"1"])
    copy = copy_of(origin)
    copy.tree.remove("file")
    shutil.rmtree(copy.tree.root / "folder")
    shutil.rmtree(copy.tree.root / "gone")
    copy.tree.write("file/x", [b"2"])
    copy.tree.write("folder", [b"3"])
    copy.tree.make_folder("empty/inner")
    assert pass_gate(copy).held == []
    assert sorted(origin.scan()) == ["empty/inner", "file/x", "folder"]
    assert copy.changes() == []


def test_no_link_is_followed_or_let_out(origin, tmp_path):
    (tmp_path / "outside").mkdir()
    copy = copy_of(origin)
    origin.link("door", str(tmp_path / "outside"))
    copy.tree.write("door/x", [b"1"])
    links = {"out": "../outside", "through": "door/x", "sub/up": "..", "chain": "sub/up/..", "fine": "sub"}
    for name, target in links.items():
        copy.tree.link(name, target)
    held = {each.name: each.reason for each in pass_gate(copy).held}
    assert held == {"door/x": "not_given", "out": "link_out", "through": "link_out", "chain": "link_out"}
    assert list((tmp_path / "outside").iterdir()) == []


def test_what_was_not_given_is_kept_until_its_replacement_is_accepted(origin, tmp_path):
    origin.write("unseen", [b"old"])
    copy = PrivateCopy(origin, tmp_path / "copy")
    copy.tree.write("unseen", [b"new"])
    held = HeldChanges(tmp_path / "held")
    assert len(held.keep(copy, pass_gate(copy).held)) == 1
    assert held.keep(copy, pass_gate(copy).held) == []
    shutil.rmtree(copy.tree.root)
    assert (held.reasons(), (origin.root / "unseen").read_text()) == ({"unseen": "not_given"}, "old")
    held.accept("unseen", origin)
    assert (held.reasons(), (origin.root / "unseen").read_text()) == ({}, "new")


def test_a_copy_that_is_gone_has_deleted_nothing(origin):
    origin.write("a", [b"1"])
    shutil.rmtree(copy_of(origin).tree.root)
    assert pass_gate(copy_of(origin)).passed == []
    assert list(origin.scan()) == ["a"]


@pytest.mark.parametrize("journal", ["wal", "delete"])
@pytest.mark.parametrize("name", ["app.db", "store"])
@pytest.mark.parametrize("user_writes_meanwhile", [False, True])
def test_an_open_database_loses_no_row(origin, journal, name, user_writes_meanwhile):
    with closing(sqlite3.connect(origin.root / name)) as users:
        users.executescript(f"pragma journal_mode={journal}; create table t(x); insert into t values ('first')")
        copy = copy_of(origin)
        assert copy.changes() == []
        with closing(sqlite3.connect(copy.tree.root / name)) as scripts:
            scripts.executescript("insert into t select 'saw ' || x from t")
        if user_writes_meanwhile:
            users.executescript("insert into t values ('meanwhile')")
        held = [each.name for each in pass_gate(copy).held]
        users.executescript("insert into t values ('last')")
        rows = [row for (row,) in users.execute("select x from t")]
    assert rows == ["first", "meanwhile" if user_writes_meanwhile else "saw first", "last"]
    assert held == ([name] if user_writes_meanwhile else [])
    assert sorted(origin.scan()) == [name]
