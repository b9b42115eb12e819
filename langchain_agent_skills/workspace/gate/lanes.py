"""The copies of agents that run side by side.

Each task of a parallel step is a lane, with a copy of the working folder and of `/tmp` that lasts for all its calls.
Its changes go through the gate after each call. It sees what the application and earlier steps made, and never what
the other lanes of its step write, so the result does not depend on who was faster. A lane inside a lane has a copy of
that lane's copy. In a project, each lane has a copy of the user's folder instead (`ProjectCopy`).

All that a lane changed is in the workspace too, so removing an idle lane loses no file.
"""

import contextlib
import json
import os
import posixpath
import threading
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import filelock

from langchain_agent_skills._util import remove_tree
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.workspace.gate.passage import BeforeChange, Held, Passage, Reason, Rule, pass_gate, put
from langchain_agent_skills.workspace.gate.private_copy import FileChange, PrivateCopy, fingerprint, parents_of
from langchain_agent_skills.workspace.links import outward_links
from langchain_agent_skills.workspace.paths import key_of
from langchain_agent_skills.workspace.tree import Status, Tree

_LANES = "lanes"
_CONFLICTS = (Reason.CHANGED_MEANWHILE, Reason.NOT_GIVEN, Reason.DATABASE_IN_USE)


@dataclass(frozen=True)
class Lane:
    """One of the tasks that a step of a graph runs side by side."""

    step: str
    task: str
    may_follow_others: bool = False
    """True if the step can also run its tasks one after another. The lane then starts with what they have made."""
    when_ended: Callable[[Callable[[], None]], None] = field(default=lambda _: None, compare=False)
    """Takes a function to call once the task has succeeded."""


Entered = Sequence[tuple[Lane, Path]]
"""Lanes with their folders, outermost first."""


@dataclass
class Merge:
    """What is to be said of bringing a lane's changes back. Each name comes after the name of its area."""

    kept_apart: list[tuple[str, str, str]] = field(default_factory=list)
    """A file that another lane wrote too, and the name under which the workspace has this lane's content."""
    held: list[tuple[str, PrivateCopy, Held]] = field(default_factory=list)
    removed_links: list[tuple[str, str]] = field(default_factory=list)


class LaneCopies:
    """One call's use of its lanes. The workspace must be locked for making it and for `bring_back`. It blocks.

    Args:
        home: A folder of the workspace's that no run can reach.
        lanes: The lanes that the call is in, outermost first. With none, it works in the real folders.
        areas: The real folders, each under a name of its own.

    Attributes:
        folders: Where the call works, for each area.
    """

    def __init__(self, home: Path, lanes: Sequence[Lane], areas: Mapping[str, Path]) -> None:
        self.folders = dict(areas)
        self._entered = enter_lanes(home, lanes)
        self._copies: list[tuple[str, Callable[[], PrivateCopy], LaneGate]] = []
        for lane, folder in self._entered:
            for area, origin in self.folders.items():
                # The lanes inside this one share its copy, so that is opened anew for each use.
                open_copy = partial(PrivateCopy, Tree(origin), folder / area, folder / f"{area}.json")
                gate = LaneGate([(lane, folder)], area)
                gate.refresh(open_copy(), Tree(origin).scan())
                self._copies.append((area, open_copy, gate))
                self.folders[area] = folder / area

    def in_use(self) -> contextlib.ExitStack:
        """Keep the lanes from being removed until the result is closed, or this process dies."""
        return mark_in_use(self._entered)

    def bring_back(self) -> Merge:
        """Take the call's changes through the gate, from the innermost lane to the workspace."""
        merge = Merge()
        for area, open_copy, gate in reversed(self._copies):
            copy = open_copy()
            merge.removed_links += [(area, name) for name in _mend_links(copy)]
            passage = gate.bring_back(copy)
            merge.kept_apart += [(area, *pair) for pair in passage.kept_apart.items()]
            merge.held += [(area, copy, each) for each in passage.held]
        return merge


def enter_lanes(home: Path, lanes: Sequence[Lane]) -> Entered:
    """Give each lane its folder, and remove those of steps that have ended. The workspace must be locked."""
    entered = []
    for lane in lanes:
        step = home / _LANES / key_of(lane.step)[-12:]
        remove_idle_lanes(home, but=step)
        home = step / key_of(lane.task)[-12:]
        if not home.is_dir():
            home.mkdir(mode=0o700, parents=True)
            lane.when_ended(partial(_discard, home))
        entered.append((lane, home))
    remove_idle_lanes(home)
    return entered


def mark_in_use(lanes: Entered) -> contextlib.ExitStack:
    """Keep lanes from being removed until the result is closed, or this process dies."""
    marks = contextlib.ExitStack()
    for _, folder in lanes:
        path = folder.parent / f"busy-{uuid.uuid4().hex}"
        marks.callback(path.unlink, missing_ok=True)
        marks.enter_context(filelock.FileLock(path, thread_local=False))
    return marks


def has_lanes(home: Path) -> bool:
    """Tell whether any lane's copy may still be there."""
    return (home / _LANES).exists()


def remove_idle_lanes(home: Path, but: Path | None = None) -> None:
    """Remove the lanes of other steps. The workspace must be locked."""
    with contextlib.suppress(OSError):
        for step in list((home / _LANES).iterdir()):
            if step != but and not any(map(_is_locked, step.glob("busy-*"))):
                remove_tree(step)
        (home / _LANES).rmdir()


class LaneGate:
    """The gate for a lane's copy of one folder. It keeps out what the lanes beside it write. It blocks.

    Args:
        lanes: The lanes that lie between the copy and its origin, outermost first.
        area: A name for the folder.
    """

    def __init__(self, lanes: Entered, area: str) -> None:
        self._steps = [_Step(lane, folder, area) for lane, folder in lanes]
        self._apart_file = lanes[-1][1] / f"{area}.apart.json"
        """The other name and the fingerprint of each file that was kept apart."""

    def written_by_others(self) -> set[str]:
        """Return the names that the copy keeps as they were."""
        return {name for step in self._steps for name in step.written_by_others()}

    def refresh(self, copy: PrivateCopy, wanted: Mapping[str, Status]) -> None:
        """Do as `PrivateCopy.refresh` does."""
        if not self._apart_file.exists():
            for step in self._steps:
                if not step.lane.may_follow_others:
                    copy.start_from(step.before)
            _write(self._apart_file, {})
        copy.refresh(wanted, frozen=_with_parents(self.written_by_others()))

    def bring_back(
        self,
        copy: PrivateCopy,
        rule: Rule | None = None,
        *,
        changes: Sequence[FileChange] | None = None,
        before_change: BeforeChange = lambda *_: None,
    ) -> Passage:
        """Do as `pass_gate` does. Of a file that two wrote, this lane's content gets another name.

        With a `rule`, the origin has files that are not for the copy. So only a clash with another lane counts.
        """
        for step in self._steps:
            step.load()
        others = _with_parents(self.written_by_others())

        def note_write(name: str, content: Callable[[], str | None]) -> None:
            before_change(name, content)
            for step in self._steps:
                step.note_write(copy, name)

        def is_clash(each: Held) -> bool:
            if each.reason not in _CONFLICTS or each.change.after is None:
                return False
            return rule is None or each.name in others or not self.written_by_others().isdisjoint(parents_of(each.name))

        passage = pass_gate(copy, rule or (lambda _: None), changes=changes, before_change=note_write)
        clashing = list(filter(is_clash, passage.held))
        apart = _read(self._apart_file)
        for name in apart.keys() - {each.name for each in clashing}:
            other_name, content = apart.pop(name)  # this lane has deleted the file, or it no longer clashes
            if fingerprint(copy.origin, other_name, copy.origin.status(other_name)) == content:
                before_change(other_name, lambda: None)
                copy.origin.remove(other_name)
        for each in clashing:
            name, after = each.name, each.change.after
            other_name, content = apart.get(name) or (_free_name(copy.origin, name), None)
            if rule and rule(FileChange(other_name, None, after)):
                continue
            with contextlib.suppress(OSError, SkillError):  # it is then held
                ours = partial(fingerprint, copy.tree, name, after)
                if content != ours() or not copy.origin.status(other_name):
                    before_change(other_name, ours)
                    content = put(copy.tree, name, after, copy.origin, other_name)
                if name not in apart:
                    passage.kept_apart[name] = other_name
                apart[name] = other_name, content
                passage.held.remove(each)
                for step in self._steps:
                    step.note_for_nobody(other_name)
        for step in self._steps:
            step.save()
        _write(self._apart_file, apart)
        return passage


class _Step:
    """What the lanes of one step have written to one folder, as one of them sees it."""

    def __init__(self, lane: Lane, folder: Path, area: str) -> None:
        self.lane = lane
        self.before = Tree(folder.parent / f"{area}.before")
        """What the lanes have replaced, for those that start later."""
        self._id = folder.name
        self._file = folder.parent / f"{area}.writes.json"
        """Each name that a lane wrote, with that lane and the number of the merge."""
        self.load()
        own_file = folder / f"{area}.lane.json"
        if not own_file.exists():
            _write(own_file, {"since": _latest(self._writes) if lane.may_follow_others else 0})
        self._since = _read(own_file)["since"]

    def load(self) -> None:
        self._writes = _read(self._file)
        self._number = _latest(self._writes) + 1

    def save(self) -> None:
        _write(self._file, self._writes)

    def written_by_others(self) -> set[str]:
        return {name for name, (writer, number) in self._writes.items() if writer != self._id and number > self._since}

    def note_write(self, copy: PrivateCopy, name: str) -> None:
        if name not in self._writes:
            self._keep_for_later_lanes(copy, name)
        self._writes[name] = self._id, self._number

    def note_for_nobody(self, name: str) -> None:
        self._writes[name] = None, self._number

    def _keep_for_later_lanes(self, copy: PrivateCopy, name: str) -> None:
        self.before.root.mkdir(exist_ok=True)
        if name in copy.given:
            put(copy.origin, name, copy.origin.status(name), self.before, name)
        for parent in parents_of(name):
            if parent in copy.given:  # it was empty
                with contextlib.suppress(NotADirectoryError):
                    self.before.make_folder(parent)


def _mend_links(copy: PrivateCopy) -> list[str]:
    """Make the new links within a copy relative, so that they hold in the origin. Remove those that lead out."""
    tree = copy.tree
    found = tree.scan()
    new = {name for name, status in found.items() if status.target and name not in copy.given}
    leading_out = sorted(new.intersection(outward_links(tree, found)))
    for name in new:
        if name in leading_out:
            tree.remove(name)
        elif os.path.isabs(found[name].target):
            tree.link(name, os.path.relpath(found[name].target, (tree.root / name).parent))
    return leading_out


def _free_name(origin: Tree, name: str) -> str:
    """Change the part of a name that is taken, which may be a folder's."""
    taken = next((part for part in (name, *parents_of(name)) if origin.status(part)), name)
    if taken != name and (origin.root / taken).is_dir():
        taken = name
    stem, suffix = posixpath.splitext(taken)
    return f"{stem}.conflict-{uuid.uuid4().hex[:6]}{suffix}{name.removeprefix(taken)}"


def _with_parents(names: set[str]) -> set[str]:
    return names | {parent for name in names for parent in parents_of(name)}


def _latest(writes: Mapping[str, Any]) -> int:
    return max((number for _, number in writes.values()), default=0)


def _read(file: Path) -> dict[str, Any]:
    return json.loads(file.read_bytes()) if file.exists() else {}


def _write(file: Path, value: Mapping[str, Any]) -> None:
    Tree(file.parent).write(file.name, [json.dumps(value).encode()])


def _is_locked(path: Path) -> bool:
    with contextlib.suppress(filelock.Timeout), filelock.FileLock(path, timeout=0):
        return False
    return True


def _discard(folder: Path) -> None:
    """Remove a lane without keeping the graph waiting."""
    with contextlib.suppress(OSError):
        moved = folder.rename(folder.with_name(f"ended-{uuid.uuid4().hex}"))
        threading.Thread(target=remove_tree, args=[moved], name="remove-lane").start()
