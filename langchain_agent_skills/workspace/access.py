"""Taking a workspace's lock, making and removing it, and noting who is at work in it."""

import contextlib
import os
import threading
import time
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from cachetools import LRUCache
from filelock import FileLock

from langchain_agent_skills._util import remove_tree
from langchain_agent_skills.workspace import background, marks
from langchain_agent_skills.workspace.events import DeletedError
from langchain_agent_skills.workspace.history import Author, History
from langchain_agent_skills.workspace.index import Index
from langchain_agent_skills.workspace.local_copy import LocalCopy
from langchain_agent_skills.workspace.paths import AROUND, IDENTITY, WorkspacePaths
from langchain_agent_skills.workspace.storage import make_private_folder

USED = "used"
_IDLE_BYTES = 128 * 2**20
_BYTES_FOR_A_WORKSPACE, _BYTES_FOR_A_RECORD, _BYTES_FOR_A_FILE = 8000, 1000, 800
_SMALL_BYTES = 2**18


@dataclass
class _Cached:
    """What this process has read of one workspace. All of it can be read again."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    history: History | None = None
    index: Index = field(default_factory=Index)
    marked_at: float = 0
    uses: int = 0

    def weight(self) -> int:
        """Return about how many bytes it takes. One that is over the limit is kept alone."""
        records = self.history.records if self.history else 0
        weight = _BYTES_FOR_A_WORKSPACE + records * _BYTES_FOR_A_RECORD + len(self.index.entries) * _BYTES_FOR_A_FILE
        return min(weight, _IDLE_BYTES)


class _Cache:
    """The workspaces that are in use, and as many idle ones as fit in `_IDLE_BYTES`."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._lock = threading.Lock()
        self._all: weakref.WeakValueDictionary[WorkspacePaths, _Cached] = weakref.WeakValueDictionary()
        self._idle: LRUCache[WorkspacePaths, _Cached] = LRUCache(_IDLE_BYTES, _Cached.weight)
        self._newcomer: _Cached | None = None

    def get(self, paths: WorkspacePaths) -> _Cached:
        with self._lock:
            return self._all.get(paths) or self._all.setdefault(paths, _Cached())

    def keep(self, paths: WorkspacePaths, cached: _Cached) -> None:
        with self._lock:
            cached.uses += 1
            # An application that fills many workspaces must not push out those whose conversations go on.
            if cached.uses == 1 and cached.weight() > _SMALL_BYTES:
                self._newcomer = cached
                return
            self._idle[paths] = cached
            if self._newcomer is cached:
                self._newcomer = None


_cache = _Cache()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_cache.clear)  # another thread may have been changing it
_writers: dict[threading.Event, WorkspacePaths] = {}
_writers_lock = threading.Lock()


@contextlib.contextmanager
def opened(paths: WorkspacePaths, max_bytes: int, workspace_id: str | None = None) -> Iterator[LocalCopy]:
    """Lock a workspace against other threads and processes, with its history up to date.

    Without `workspace_id` it is made if need be. With one, `DeletedError` says that it is gone.
    """
    cached = _cache.get(paths)
    with cached.lock:
        current_id = paths.upgrade() if workspace_id else paths.create()
        if current_id is None:
            remove_local_folders(paths)  # the run that was using them may have made them again
        if current_id is None or workspace_id not in (None, current_id):
            raise DeletedError
        with _file_lock(paths):
            is_first_use = id_of_copy(paths.machine) != current_id
            _prepare_folders(paths, current_id, is_first_use)
            local = LocalCopy(paths, _latest_history(cached, paths, current_id), cached.index, max_bytes)
            try:
                if is_first_use:
                    found = local.scan(allowed_links={})  # format 1 let some outward links through
                    with contextlib.suppress(OSError):  # and had no versions
                        local.save(Author("found"), found)
                local.recover()
                yield local
            finally:
                _cache.keep(paths, cached)


def hold(paths: WorkspacePaths) -> object:
    """Return what keeps a workspace's history in memory, as one and the same object, for as long as it is held."""
    return _cache.get(paths)


def history_at_hand(paths: WorkspacePaths) -> History | None:
    """Return a workspace's history as far as this machine has it. It writes nothing, and asks no remote storage."""
    cached = _cache.get(paths)
    if paths.is_remote:
        return cached.history
    workspace_id = paths.find()
    if workspace_id is None:
        return None
    with cached.lock:
        history = _latest_history(cached, paths, workspace_id)
        _cache.keep(paths, cached)
        return history


def mark_used(paths: WorkspacePaths, history: History, remote_slack_seconds: float = 1) -> None:
    """Keep `prune` from taking a workspace that is read but not changed. A remote mark that recent is left alone."""
    cached = _cache.get(paths)
    latest = max(cached.marked_at, history.versions[-1].time if history.versions else 0)
    if not paths.is_remote or time.time() - latest > remote_slack_seconds:
        with contextlib.suppress(OSError):  # a full disk must not stop the command that frees it
            paths.storage.write(f"{paths.records}/{USED}", b"")
        cached.marked_at = time.time()


def delete(paths: WorkspacePaths) -> None:
    """Remove a workspace from the storage and from this machine, having ended its background runs."""
    background.end_all(paths)
    cached = _cache.get(paths)
    with cached.lock, _file_lock(paths) if paths.machine.is_dir() else contextlib.nullcontext():
        remove_tree(paths.work)
        paths.storage.remove(f"{paths.records}/id")  # or a workspace made anew would get the versions that stay behind
        paths.storage.remove(f"{paths.records}/{IDENTITY}")  # from here on, no worker saves to it
        paths.storage.remove_folder(paths.records)
        cached.history = None
        cached.index = Index()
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


def _latest_history(cached: _Cached, paths: WorkspacePaths, workspace_id: str) -> History:
    if cached.history is None or cached.history.id != workspace_id:
        cached.history = History(paths, workspace_id)
        cached.index = Index()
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
        # A cache can be cleaned, a home is shared, and a folder that is there already may be known to anyone.
        marks.set_private(paths, not paths.is_remote and not paths.is_home and not paths.work.exists())
        (paths.machine / f"id.{workspace_id}").touch()
    elif paths.is_remote and not paths.work.is_dir():
        remove_tree(paths.machine / AROUND)
        (paths.machine / f"index-{workspace_id}.jsonl").unlink(missing_ok=True)
    for folder in (paths.work, paths.machine / AROUND):
        make_private_folder(folder)
