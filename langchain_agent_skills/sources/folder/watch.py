"""Hearing from the operating system in which folders something happened."""

import errno
import logging
import os
import sys
import threading
import weakref
from typing import Any

from langchain_agent_skills.sources.folder.plugins import is_within

logger = logging.getLogger("langchain_agent_skills")
# Up to this many folders, comparing time stamps takes about a millisecond, and works on network drives too.
_WATCH_ABOVE = 250


class Watcher:
    """Watches the folders that it is given, once they are many, for as long as this object lives."""

    def __init__(self) -> None:
        self._folders: dict[str, None] = {}
        self._watch: _Inotify | _Recursive | None = None
        self._process = os.getpid()
        self.has_failed = False

    def add(self, folder: str) -> None:
        """Watch the entries of `folder` from now on."""
        if self.has_failed:
            return
        self._folders[folder] = None
        try:
            if self._watch is not None and self._process == os.getpid():
                self._watch.add(folder)
            elif len(self._folders) > _WATCH_ABOVE:
                self._process = os.getpid()  # a forked child would take its parent's events
                self._watch = _Inotify() if sys.platform == "linux" else _Recursive()
                self._watch.catch_up(list(self._folders))
        except OSError as error:
            self._watch, self.has_failed, self._folders = None, True, {}
            advice = "On Linux, raise fs.inotify.max_user_watches or max_user_instances."
            logger.warning("Skills cannot be watched (%s), so looking for edits is slower. %s", error.strerror, advice)

    def touched(self) -> set[str] | None:
        """Return the folders in which something has happened since the last call, or None if that is not known."""
        if self._watch is not None and self._process != os.getpid():
            self.add(next(iter(self._folders)))
        return None if self._watch is None else self._watch.touched()


class _Inotify:
    """Linux queues the events, so no thread is needed. `watchfiles` would stop every thread while it sets up."""

    def __init__(self) -> None:
        from inotify_simple import INotify, flags

        self._flags: Any = flags
        moves = flags.MOVED_FROM | flags.MOVED_TO | flags.MOVE_SELF | flags.DELETE | flags.CREATE
        self._mask = int(moves | flags.MODIFY | flags.CLOSE_WRITE | flags.ATTRIB | flags.ONLYDIR)
        self._queue = INotify()
        weakref.finalize(self, self._queue.close)
        self._folders: dict[int, str] = {}
        self._touched: set[str] = set()

    def add(self, folder: str) -> None:
        try:
            self._folders[self._queue.add_watch(folder, self._mask)] = folder
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.ENOMEM):
                raise
            # The folder is gone or unreadable. Its parent's watch tells when that changes.

    def catch_up(self, folders: list[str]) -> None:
        for folder in folders:
            self.add(folder)
        self._touched.update(folders)

    def touched(self) -> set[str] | None:
        touched, self._touched = self._touched, set()
        replaced = set()
        for event in self._queue.read(timeout=0):
            if event.mask & (self._flags.Q_OVERFLOW | self._flags.UNMOUNT):
                return None
            folder = self._folders.get(event.wd)
            if event.mask & self._flags.IGNORED:
                self._folders.pop(event.wd, None)
            elif folder is not None:
                touched.add(folder)
                if event.mask & self._flags.ISDIR and event.name:
                    touched.add(os.path.join(folder, event.name))
                    if event.mask & self._flags.MOVED_FROM:
                        replaced.add(os.path.join(folder, event.name, ""))
        if replaced:  # the folders inside a moved one get no event, and others may have taken their paths
            prefixes = tuple(replaced)
            touched.update(folder for folder in self._folders.values() if folder.startswith(prefixes))
        return touched


class _Recursive:
    """macOS and Windows watch a whole tree at no cost for its size, through `watchfiles` on a thread."""

    def __init__(self) -> None:
        self._roots: list[str] = []
        self._thread: _WatchThread | None = None

    def add(self, folder: str) -> None:
        if not any(is_within(folder, root) for root in self._roots):
            self._roots.append(folder)
            self._thread = None

    def catch_up(self, folders: list[str]) -> None:
        for folder in sorted(folders):
            self.add(folder)

    def touched(self) -> set[str] | None:
        if self._thread is None:
            self._thread = _WatchThread(list(self._roots))
            return None
        touched = self._thread.touched()
        if touched is None:  # a watch may not survive a folder's move
            self._thread = _WatchThread(list(filter(os.path.isdir, self._roots)))
        return touched


class _WatchThread:
    """Making one blocks until the watch is set."""

    def __init__(self, roots: list[str]) -> None:
        self._paths: set[str] = set()
        stop, ready = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=_watch, args=(roots, self._paths, stop, ready), daemon=True)
        self._thread.start()
        weakref.finalize(self, _stop, self._thread, stop)
        ready.wait()

    def touched(self) -> set[str] | None:
        paths = {self._paths.pop() for _ in range(len(self._paths))}
        if not self._thread.is_alive() or any(map(os.path.isdir, paths)):  # a folder may have moved, with all in it
            return None
        return paths | {os.path.realpath(os.path.dirname(path)) for path in paths}


def _watch(roots: list[str], paths: set[str], stop: threading.Event, ready: threading.Event) -> None:
    import watchfiles

    try:
        for changes in watchfiles.watch(
            *roots,
            watch_filter=None,
            debounce=200,
            rust_timeout=50,
            yield_on_timeout=True,
            stop_event=stop,
            ignore_permission_denied=True,
        ):
            paths.update([path for _, path in changes])
            ready.set()
    except (OSError, RuntimeError):
        return  # the source then compares time stamps instead
    finally:
        ready.set()


def _stop(thread: threading.Thread, stop: threading.Event) -> None:
    stop.set()
    if thread is not threading.current_thread():
        thread.join()  # native code that outlives the interpreter aborts the process
