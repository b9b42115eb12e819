"""Taking a workspace's lock, making and removing it, and noting who is at work in it."""

import contextlib
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock

from langchain_agent_skills._util import LRU, remove_tree
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.workspace.history import History
from langchain_agent_skills.workspace.index import Index
from langchain_agent_skills.workspace.mirror import AROUND, Mirror
from langchain_agent_skills.workspace.place import IDENTITY, Place
from langchain_agent_skills.workspace.storage import make_private_folder

USED = "used"


class WorkspaceDeletedError(SkillError):
    """The workspace was deleted while it was in use."""


@dataclass
class _Known:
    """What this process has read of one workspace. All of it can be read again."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    history: History | None = None
    index: Index = field(default_factory=Index)
    marked_at: float = 0


_known: LRU[_Known] = LRU(256)
_writers: dict[threading.Event, Place] = {}
_writers_lock = threading.Lock()


@contextlib.contextmanager
def opened(place: Place, max_bytes: int, workspace_id: str | None = None) -> Iterator[Mirror]:
    """Lock a workspace against other threads and processes, with its history up to date.

    Without `workspace_id` it is made if need be. With one, `WorkspaceDeletedError` says that it is gone.
    """
    known = _known.get_or_make(place, _Known)
    with known.lock:
        current_id = place.find() if workspace_id else place.create()
        if current_id is None:
            remove_local_folders(place)  # the run that was using them may have made them again
        if current_id is None or workspace_id not in (None, current_id):
            raise WorkspaceDeletedError("The workspace was deleted meanwhile, with all its files.")
        with _file_lock(place):
            is_first_use = id_of_copy(place.machine) != current_id
            _prepare_folders(place, current_id, is_first_use)
            mirror = Mirror(place, _latest_history(known, place, current_id), known.index, max_bytes)
            if is_first_use:
                mirror.scan(allowed_links={})  # format 1 let some outward links through
            yield mirror


def history_at_hand(place: Place) -> History | None:
    """Return a workspace's history as far as this machine has it. It writes nothing, and asks no remote storage."""
    if place.is_remote:
        known = _known.get(place)
        return known.history if known else None
    workspace_id = place.find()
    if workspace_id is None:
        return None
    known = _known.get_or_make(place, _Known)
    with known.lock:
        return _latest_history(known, place, workspace_id)


def mark_used(place: Place, history: History, remote_slack_seconds: float = 1) -> None:
    """Keep `prune` from taking a workspace that is read but not changed. A remote mark that recent is left alone."""
    known = _known.get_or_make(place, _Known)
    latest = max(known.marked_at, history.versions[-1].time if history.versions else 0)
    if not place.is_remote or time.time() - latest > remote_slack_seconds:
        with contextlib.suppress(OSError):  # a full disk must not stop the command that frees it
            place.storage.write(f"{place.records}/{USED}", b"")
        known.marked_at = time.time()


def delete(place: Place) -> None:
    """Remove a workspace from the storage and from this machine."""
    known = _known.get_or_make(place, _Known)
    with known.lock, _file_lock(place) if place.machine.is_dir() else contextlib.nullcontext():
        remove_tree(place.work)
        place.storage.remove(f"{place.records}/{IDENTITY}")  # from here on, no worker saves to it
        place.storage.remove_folder(place.records)
        known.history = None
    remove_local_folders(place)


def remove_local_folders(place: Place) -> None:
    """Remove what this machine has of a workspace, apart from the storage itself."""
    remove_tree(place.work)
    remove_tree(place.machine)


def id_of_copy(machine: Path) -> str | None:
    """Return the id of the workspace whose local folders go with `machine`, a folder in `MACHINE`."""
    return next((mark.suffix[1:] for mark in machine.glob("id.*")), None)


@contextlib.contextmanager
def writing(place: Place) -> Iterator[threading.Event]:
    """Mark a time in which files may change. The event is set if another writer in this process shares any of it."""
    overlapped = threading.Event()
    with _writers_lock:
        for other in (event for event, where in _writers.items() if where == place):
            other.set()
            overlapped.set()
        _writers[overlapped] = place
    try:
        yield overlapped
    finally:
        with _writers_lock:
            del _writers[overlapped]


def is_being_written(place: Place) -> bool:
    """Tell whether a writer in this process is at work in a workspace."""
    with _writers_lock:
        return place in _writers.values()


def _latest_history(known: _Known, place: Place, workspace_id: str) -> History:
    if known.history is None or known.history.id != workspace_id:
        known.history = History(place, workspace_id)
    known.history.catch_up()
    return known.history


def _file_lock(place: Place) -> contextlib.AbstractContextManager[object]:
    make_private_folder(place.machine)
    return FileLock(place.machine / "lock").acquire(poll_interval=0.005)


def _prepare_folders(place: Place, workspace_id: str, is_first_use: bool) -> None:
    if is_first_use:
        if place.is_remote:  # a copy of one that has since been deleted
            remove_tree(place.work)
            remove_tree(place.machine / AROUND)
        for stale in (*place.machine.glob("id.*"), *place.machine.glob("index-*")):
            stale.unlink()
        (place.machine / f"id.{workspace_id}").touch()
    elif place.is_remote and not place.work.is_dir():
        remove_tree(place.machine / AROUND)
        (place.machine / f"index-{workspace_id}.jsonl").unlink(missing_ok=True)
    for folder in (place.work, place.machine / AROUND, place.machine / "drafts"):
        make_private_folder(folder)
    for left_by_a_dead_worker in (place.machine / "drafts").iterdir():
        left_by_a_dead_worker.unlink()
