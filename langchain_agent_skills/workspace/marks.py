"""Marks on this machine's disk that say who else may have changed a workspace's folders.

While there is none, the folders are as the index says, and nobody need walk them.
"""

import contextlib
import json
import os
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from langchain_agent_skills.workspace.paths import WorkspacePaths

_RUN, _STARTED, _LOCK = "running-", ".started", "alive-"
_PRIVATE = "private"


class RunMark:
    """The time of one run. The mark outlives a worker that is killed, and its lock does not.

    It lists the outward links that the application had made, since any other is the run's.
    """

    def __init__(self, paths: WorkspacePaths, applications_links: Mapping[str, str]) -> None:
        self.path = paths.machine / f"{_RUN}{uuid.uuid4().hex}{_STARTED}"
        self.started_ns = 0
        """By the clock of the file system, or 0 if the mark could not be made."""
        self._lock = _lock_of(self.path)
        with contextlib.suppress(OSError):  # a full disk must not stop the command that frees it
            self._lock.acquire()
            self.path.write_text(json.dumps(applications_links))
            self.started_ns = self.path.stat().st_ctime_ns

    def end(self, *, is_saved: bool) -> None:
        """Say that the run is over. What was not saved is left for the next call to find."""
        with contextlib.suppress(FileNotFoundError):
            if is_saved:
                self.path.unlink()
            else:
                self.path.rename(self.path.with_suffix(""))
        _drop(self._lock)


@dataclass
class Runs:
    """The marks of the runs whose changes are not saved."""

    at_work: list[Path] = field(default_factory=list)
    killed: list[Path] = field(default_factory=list)
    ended: list[Path] = field(default_factory=list)


def runs_in(paths: WorkspacePaths) -> Runs:
    """Find the runs of every process on this machine."""
    runs = Runs()
    for mark in _marks_in(paths):
        if mark.suffix != _STARTED:
            runs.ended.append(mark)
            continue
        lock = _lock_of(mark)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            runs.at_work.append(mark)
            continue
        _drop(lock)
        if mark.exists():  # otherwise it has just ended
            runs.killed.append(mark)
    return runs


def is_applications(paths: WorkspacePaths, name: str, target: str) -> bool:
    """Tell whether an outward link was there before every run that has not been seen to end."""
    for mark in _marks_in(paths):
        try:
            if json.loads(mark.read_text()).get(name) != target:
                return False
        except (OSError, ValueError):
            return False
    return True


def is_private(paths: WorkspacePaths) -> bool:
    """Tell whether nobody is known to change the folders between runs."""
    return (paths.machine / _PRIVATE).exists()


def set_private(paths: WorkspacePaths, private: bool) -> None:
    """Record that the folders are new, or else that someone has their path."""
    if private:
        (paths.machine / _PRIVATE).touch()
    else:
        (paths.machine / _PRIVATE).unlink(missing_ok=True)


def _marks_in(paths: WorkspacePaths) -> list[Path]:
    return [paths.machine / name for name in os.listdir(paths.machine) if name.startswith(_RUN)]


def _drop(lock: FileLock) -> None:
    lock.release()
    with contextlib.suppress(FileNotFoundError, PermissionError):  # Windows removes no file that another has open
        Path(lock.lock_file).unlink()


def _lock_of(mark: Path) -> FileLock:
    return FileLock(mark.with_name(_LOCK + mark.stem.removeprefix(_RUN)), thread_local=False)
