"""The copies of agents that run side by side.

Each task of a parallel step is a lane, with a copy of the working folder and of `/tmp` that lasts for all its calls.
Its changes go through the gate after each call. It sees what the application and earlier steps made, and never what
the other lanes of its step write, so the result does not depend on who was faster. A lane inside a lane has a copy of
that lane's copy.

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
from langchain_agent_skills.workspace.gate.passage import Held, Reason, pass_gate, put
from langchain_agent_skills.workspace.gate.private_copy import FileChange, PrivateCopy, fingerprint, parents_of
from langchain_agent_skills.workspace.links import outward_links
from langchain_agent_skills.workspace.paths import key_of
from langchain_agent_skills.workspace.tree import Tree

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
        self._copies: list[_LaneCopy] = []
        self._steps: list[Path] = []
        for lane in lanes:
            step = home / _LANES / key_of(lane.step)[-12:]
            remove_idle_lanes(home, but=step)
            home = step / key_of(lane.task)[-12:]
            if not home.is_dir():
                home.mkdir(mode=0o700, parents=True)
                lane.when_ended(partial(_discard, home))
            self._steps.append(step)
            for area, origin in self.folders.items():
                self._copies.append(_LaneCopy(Tree(origin), home, area, lane))
                self.folders[area] = home / area
        remove_idle_lanes(home)

    def in_use(self) -> contextlib.ExitStack:
        """Keep the lanes from being removed until the result is closed, or this process dies."""
        marks = contextlib.ExitStack()
        for step in self._steps:
            path = step / f"busy-{uuid.uuid4().hex}"
            marks.callback(path.unlink, missing_ok=True)
            marks.enter_context(filelock.FileLock(path, thread_local=False))
        return marks

    def bring_back(self) -> Merge:
        """Take the call's changes through the gate, from the innermost lane to the workspace."""
        merge = Merge()
        for copy in reversed(self._copies):
            copy.bring_back(merge)
        return merge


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


class _LaneCopy:
    """One lane's copy of one folder, brought up to date."""

    def __init__(self, origin: Tree, lane_folder: Path, area: str, lane: Lane) -> None:
        self._area = area
        self._id = lane_folder.name
        self._before = Tree(lane_folder.parent / f"{area}.before")
        """What the step's lanes have replaced, for those that start later."""
        self._writes_file = lane_folder.parent / f"{area}.writes.json"
        """Each name that a lane of the step wrote, with that lane and the number of the merge."""
        self._own_file = lane_folder / f"{area}.lane.json"
        writes = _read(self._writes_file)
        self._own = _read(self._own_file)
        self._state_file = lane_folder / f"{area}.json"
        folder = lane_folder / area
        if not self._own:
            self._own = {"since": _latest(writes) if lane.may_follow_others else 0, "apart": {}}
            if not lane.may_follow_others:
                PrivateCopy(self._before, folder, self._state_file).refresh(self._before.scan())
            _write(self._own_file, self._own)
        since = self._own["since"]
        others = {name for name, (writer, number) in writes.items() if writer != self._id and number > since}
        self._copy = PrivateCopy(origin, folder, self._state_file)
        self._copy.refresh(origin.scan(), frozen=others | {parent for name in others for parent in parents_of(name)})

    def bring_back(self, merge: Merge) -> None:
        # The lanes inside this one share it, and may have used it meanwhile.
        self._copy = PrivateCopy(self._copy.origin, self._copy.tree.root, self._state_file)
        self._own = _read(self._own_file)
        writes = _read(self._writes_file)
        number = _latest(writes) + 1

        def note_write(change: FileChange) -> None:
            if change.name not in writes:
                self._keep_for_later_lanes(change)
            writes[change.name] = self._id, number

        merge.removed_links += [(self._area, name) for name in self._mend_links()]
        held = pass_gate(self._copy, before_change=note_write).held
        clashing = [each for each in held if each.reason in _CONFLICTS and each.change.after]
        self._drop_copies_apart(but={each.name for each in clashing})
        for each in clashing:
            with contextlib.suppress(OSError, SkillError):  # it is then held
                other_name, is_new = self._keep_apart(each.change)
                writes[other_name] = None, number
                held.remove(each)
                if is_new:
                    merge.kept_apart.append((self._area, each.name, other_name))
        merge.held += [(self._area, self._copy, each) for each in held]
        _write(self._writes_file, writes)
        _write(self._own_file, self._own)

    def _keep_for_later_lanes(self, change: FileChange) -> None:
        self._before.root.mkdir(exist_ok=True)
        if change.before:
            put(self._copy.origin, change.name, change.before, self._before, change.name)
        for parent in parents_of(change.name):
            if parent in self._copy.given:  # it was empty
                with contextlib.suppress(NotADirectoryError):
                    self._before.make_folder(parent)

    def _mend_links(self) -> list[str]:
        """Make the new links within the copy relative, so that they hold in the origin. Remove those that lead out."""
        tree = self._copy.tree
        found = tree.scan()
        new = {name for name, status in found.items() if status.target and name not in self._copy.given}
        leading_out = sorted(new.intersection(outward_links(tree, found)))
        for name in new:
            if name in leading_out:
                tree.remove(name)
            elif os.path.isabs(found[name].target):
                tree.link(name, os.path.relpath(found[name].target, (tree.root / name).parent))
        return leading_out

    def _keep_apart(self, change: FileChange) -> tuple[str, bool]:
        """Put this lane's content beside the other's. Return its name, and whether it was not there before."""
        assert change.after is not None
        origin = self._copy.origin
        known_name, content = self._own["apart"].get(change.name, (None, None))
        other_name = known_name or self._free_name(change.name)
        if content != fingerprint(self._copy.tree, change.name, change.after) or not origin.status(other_name):
            content = put(self._copy.tree, change.name, change.after, origin, other_name)
        self._own["apart"][change.name] = other_name, content
        return other_name, known_name is None

    def _free_name(self, name: str) -> str:
        """Change the part of a name that is taken, which may be a folder's."""
        taken = next((part for part in (name, *parents_of(name)) if self._copy.origin.status(part)), name)
        if taken != name and (self._copy.origin.root / taken).is_dir():
            taken = name
        stem, suffix = posixpath.splitext(taken)
        return f"{stem}.conflict-{uuid.uuid4().hex[:6]}{suffix}{name.removeprefix(taken)}"

    def _drop_copies_apart(self, but: set[str]) -> None:
        """Remove the second copy of a file that this lane has since deleted, or that no longer clashes."""
        origin = self._copy.origin
        for name in self._own["apart"].keys() - but:
            other_name, content = self._own["apart"].pop(name)
            if fingerprint(origin, other_name, origin.status(other_name)) == content:
                origin.remove(other_name)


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
