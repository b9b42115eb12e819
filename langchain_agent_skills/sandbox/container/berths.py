"""Keeps a conversation's containers between its runs.

A container's mounts are fixed, and its processes can reach each other. So it serves one process at a time, and only
those with the same mounts. A process that starts beside another gets another berth.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from langchain_agent_skills._util import cache_dir, remove_tree
from langchain_agent_skills.sandbox.api import Folders
from langchain_agent_skills.sandbox.container.engine import Container
from langchain_agent_skills.sandbox.scratch import scratch_folder
from langchain_agent_skills.sandbox.standalone.frames import spawn

MOST_IDLE_BERTHS = 16
MOST_CONTAINERS_IN_A_BERTH = 3


def shared_folder() -> AbstractContextManager[Path]:
    """Lend a folder of the cache. An engine in a virtual machine sees the user's home, but not always /tmp."""
    parent = cache_dir() / "containers"
    parent.mkdir(parents=True, exist_ok=True)
    return scratch_folder(parent)


class Berth:
    """A scratch folder that is emptied after each process, and the containers that mount it."""

    def __init__(self, folders: Folders) -> None:
        self.folders = folders
        self.idle_since = 0.0
        self.mount_points: set[str] = set()
        """The names in `tmp` that must stay."""
        self._cleanup = ExitStack()
        self.root = self._cleanup.enter_context(shared_folder())
        self.scratch, self.tmp = self.root / "scratch", self.root / "tmp"
        self.scratch.mkdir()
        self.tmp.mkdir()
        self._containers: dict[object, Container] = {}

    def container(self, identity: object, start: Callable[[], Container]) -> Container:
        """Return the container for `identity`, and start it if need be."""
        container = self._containers.pop(identity, None)
        if container and container.pipe.has_ended:
            container.close()
            container = None
        if len(self._containers) >= MOST_CONTAINERS_IN_A_BERTH:
            self._containers.pop(next(iter(self._containers))).close()
        self._containers[identity] = container or start()
        return self._containers[identity]

    def empty(self) -> bool:
        """Remove what a process left, and tell whether the berth can serve another."""
        try:
            left = [*self.scratch.iterdir(), *(p for p in self.tmp.iterdir() if p.name not in self.mount_points)]
            for path in left:
                _remove(path)
        except OSError:
            return False
        return bool(self._containers) and not any(map(os.path.lexists, left))

    def close(self) -> None:
        """Remove the containers and the folder. This blocks."""
        while self._containers:
            self._containers.popitem()[1].close()
        self._cleanup.close()


class Berths:
    """The berths of one worker. One that has been idle for `idle_seconds` is closed."""

    def __init__(self, idle_seconds: float) -> None:
        self._idle_seconds = idle_seconds
        self._idle: list[Berth] = []
        self._changed = threading.Condition()
        self._is_watched = False

    @contextmanager
    def lend(self, folders: Folders, *, is_shared: bool) -> Iterator[Berth]:
        """Lend a berth to one process. One that is not shared is new, and is closed afterwards."""
        with self._changed:
            found = next((each for each in reversed(self._idle) if is_shared and each.folders == folders), None)
            if found:
                self._idle.remove(found)
        berth = found or Berth(folders)
        try:
            yield berth
        finally:
            if is_shared and berth.empty():
                self._keep(berth)
            else:
                berth.close()

    def close(self) -> None:
        """Close the idle berths now. This blocks."""
        with self._changed:
            idle, self._idle = self._idle, []
            self._changed.notify()
        for thread in [spawn(berth.close) for berth in idle]:
            thread.join()

    def _keep(self, berth: Berth) -> None:
        with self._changed:
            berth.idle_since = time.monotonic()
            self._idle.append(berth)
            self._changed.notify()
            if not self._is_watched:
                self._is_watched = True
                spawn(self._close_when_idle)

    def _close_when_idle(self) -> None:
        with self._changed:
            while self._idle:
                left = self._idle[0].idle_since + self._idle_seconds - time.monotonic()
                if left > 0 and len(self._idle) <= MOST_IDLE_BERTHS:
                    self._changed.wait(min(left, threading.TIMEOUT_MAX))
                else:
                    spawn(self._idle.pop(0).close)
            self._is_watched = False


def _remove(path: Path) -> None:
    if path.is_symlink() or not path.is_dir():
        path.unlink()
    else:
        remove_tree(path)
