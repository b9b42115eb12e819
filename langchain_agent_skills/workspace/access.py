"""Taking a workspace's lock, making and removing it, and noting who is at work in it."""

import contextlib
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock

from langchain_agent_skills._util import LRU, remove_tree
from langchain_agent_skills.workspace.events import DeletedError
from langchain_agent_skills.workspace.history import History
from langchain_agent_skills.workspace.local_copy import Index, LocalCopy
from langchain_agent_skills.workspace.paths import AROUND, IDENTITY, WorkspacePaths
from langchain_agent_skills.workspace.storage import make_private_folder

USED = "used"


@dataclass
class _Cached:
    """What this process has read of one workspace. All of it can be read again."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    history: History | None = None
    index: Index = field(default_factory=Index)
    marked_at: float = 0


_cache: LRU[_Cached] = LRU(256)
_writers: dict[threading.Event, WorkspacePaths] = {}
_writers_lock = threading.Lock()


@contextlib.contextmanager
def opened(paths: WorkspacePaths, max_bytes: int, workspace_id: str | None = None) -> Iterator[LocalCopy]:
    """Lock a workspace against other threads and processes, with its history up to date.

    Without `workspace_id` it is made if need be. With one, `DeletedError` says that it is gone.
    """
    cached = _cache.get_or_make(paths, _Cached)
    with cached.lock:
        current_id = paths.find() if workspace_id else paths.create()
        if current_id is None:
            remove_local_folders(paths)  # the run that was using them may have made them again
        if current_id is None or workspace_id not in (None, current_id):
            raise DeletedError
        with _file_lock(paths):
            is_first_use = id_of_copy(paths.machine) != current_id
            _prepare_folders(paths, current_id, is_first_use)
            local = LocalCopy(paths, _latest_history(cached, paths, current_id), cached.index, max_bytes)
            if is_first_use:
                local.scan(allowed_links={})  # format 1 let some outward links through
            yield local


def history_at_hand(paths: WorkspacePaths) -> History | None:
    """Return a workspace's history as far as this machine has it. It writes nothing, and asks no remote storage."""
    if paths.is_remote:
        cached = _cache.get(paths)
        return cached.history if cached else None
    workspace_id = paths.find()
    if workspace_id is None:
        return None
    cached = _cache.get_or_make(paths, _Cached)
    with cached.lock:
        return _latest_history(cached, paths, workspace_id)


def mark_used(paths: WorkspacePaths, history: History, remote_slack_seconds: float = 1) -> None:
    """Keep `prune` from taking a workspace that is read but not changed. A remote mark that recent is left alone."""
    cached = _cache.get_or_make(paths, _Cached)
    latest = max(cached.marked_at, history.versions[-1].time if history.versions else 0)
    if not paths.is_remote or time.time() - latest > remote_slack_seconds:
        with contextlib.suppress(OSError):  # a full disk must not stop the command that frees it
            paths.storage.write(f"{paths.records}/{USED}", b"")
        cached.marked_at = time.time()


def delete(paths: WorkspacePaths) -> None:
    """Remove a workspace from the storage and from this machine."""
    cached = _cache.get_or_make(paths, _Cached)
    with cached.lock, _file_lock(paths) if paths.machine.is_dir() else contextlib.nullcontext():
        remove_tree(paths.work)
        paths.storage.remove(f"{paths.records}/{IDENTITY}")  # from here on, no worker saves to it
        paths.storage.remove_folder(paths.records)
        cached.history = None
    remove_local_folders(paths)


def remove_local_folders(paths: WorkspacePaths) -> None:
    """Remove what this machine has of a workspace, apart from the storage itself."""
    remove_tree(paths.work)
    remove_tree(paths.machine)


def id_of_copy(machine: Path) -> str | None:
    """Return the id of the workspace whose local folders go with `machine`, a folder in `MACHINE`."""
    return next((mark.suffix[1:] for mark in machine.glob("id.*")), None)


@contextlib.contextmanager
def writing(paths: WorkspacePaths) -> Iterator[threading.Event]:
    """Mark a time in which files may change. The event is set if another writer in this process shares any of it."""
    overlapped = threading.Event()
    with _writers_lock:
        for other in (event for event, where in _writers.items() if where == paths):
            other.set()
            overlapped.set()
        _writers[overlapped] = paths
    try:
        yield overlapped
    finally:
        with _writers_lock:
            del _writers[overlapped]


def is_being_written(paths: WorkspacePaths) -> bool:
    """Tell whether a writer in this process is at work in a workspace."""
    with _writers_lock:
        return paths in _writers.values()


def _latest_history(cached: _Cached, paths: WorkspacePaths, workspace_id: str) -> History:
    if cached.history is None or cached.history.id != workspace_id:
        cached.history = History(paths, workspace_id)
    cached.history.catch_up()
    return cached.history


def _file_lock(paths: WorkspacePaths) -> contextlib.AbstractContextManager[object]:
    make_private_folder(paths.machine)
    return FileLock(paths.machine / "lock").acquire(poll_interval=0.005)


def _prepare_folders(paths: WorkspacePaths, workspace_id: str, is_first_use: bool) -> None:
    if is_first_use:
        if paths.is_remote:  # a copy of one that has since been deleted
            remove_tree(paths.work)
            remove_tree(paths.machine / AROUND)
        for stale in (*paths.machine.glob("id.*"), *paths.machine.glob("index-*")):
            stale.unlink()
        (paths.machine / f"id.{workspace_id}").touch()
    elif paths.is_remote and not paths.work.is_dir():
        remove_tree(paths.machine / AROUND)
        (paths.machine / f"index-{workspace_id}.jsonl").unlink(missing_ok=True)
    for folder in (paths.work, paths.machine / AROUND, paths.machine / "drafts"):
        make_private_folder(folder)
    for left_by_a_dead_worker in (paths.machine / "drafts").iterdir():
        left_by_a_dead_worker.unlink()
