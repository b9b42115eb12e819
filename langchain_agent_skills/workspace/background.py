"""The runs that go on writing to a workspace after their call has ended, as far as this process has started them."""

import os
import threading
from collections.abc import Mapping
from concurrent.futures import wait

from cachetools import LRUCache

from langchain_agent_skills.skill import BackgroundRun
from langchain_agent_skills.workspace.paths import WorkspacePaths
from langchain_agent_skills.workspace.tree import Status

_SECONDS_TO_END = 30
_runs: dict[BackgroundRun, WorkspacePaths] = {}
_unreported: LRUCache[WorkspacePaths, dict[str, Status | None]] = LRUCache(200)
"""What the files were like that a run changed last, and that were saved between two calls."""
_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_runs.clear)


def add(run: BackgroundRun, paths: WorkspacePaths) -> None:
    """Note that a run works in a workspace, until `remove`."""
    _runs[run] = paths


def remove(run: BackgroundRun) -> None:
    """Note that a run has ended."""
    _runs.pop(run, None)


def runs_in(paths: WorkspacePaths) -> list[BackgroundRun]:
    """Return a workspace's background runs."""
    return [run for run, where in _runs.copy().items() if where == paths]


def being_written(paths: WorkspacePaths) -> set[int]:
    """Return the inodes of the files that may be half written. Ask after a scan, not before. It blocks."""
    return {inode for run in runs_in(paths) for inode in run.process.open_files()}


def end_all(paths: WorkspacePaths) -> None:
    """End a workspace's background runs, and return once they are gone."""
    runs = runs_in(paths)
    for run in runs:
        run.process.kill()
    wait([run.ended for run in runs], _SECONDS_TO_END)


def keep_unreported(paths: WorkspacePaths, before: Mapping[str, Status], after: Mapping[str, Status]) -> None:
    """Leave the changes between two states for the next call to report."""
    changed = {name: before.get(name) for name in {*before, *after} if before.get(name) != after.get(name)}
    with _lock:
        _unreported[paths] = changed


def without_unreported(paths: WorkspacePaths, found: dict[str, Status]) -> dict[str, Status]:
    """Return `found` as it was before the changes that no call has reported. They then count as reported."""
    with _lock:
        changed = _unreported.pop(paths, None)
    if not changed:
        return found
    return {name: status for name, status in (found | changed).items() if status}
