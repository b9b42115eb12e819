"""A thread lock that is safe to hold while another thread forks."""

import os
import sys
import threading
import weakref
from functools import cached_property

_every_lock: "weakref.WeakSet[Lock]" = weakref.WeakSet()


class Lock:
    """A `threading.Lock` that is free in a forked child, where the thread that held it no longer exists."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        _every_lock.add(self)

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        """Take the lock, as `threading.Lock.acquire` does."""
        return self._lock.acquire(blocking, timeout)

    def release(self) -> None:
        """Give the lock up."""
        self._lock.release()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


def _free_every_lock() -> None:
    for lock in _every_lock:
        lock._lock = threading.Lock()
    if sys.version_info < (3, 12):
        _free_cached_properties()


def _free_cached_properties() -> None:
    """Python 3.11 gives each `cached_property` one lock for all instances, in LangChain's classes as in ours."""
    seen: set[int] = set()
    pending: list[type] = [object]
    while pending:
        kind = pending.pop()
        if id(kind) in seen:
            continue
        seen.add(id(kind))
        pending += type.__subclasses__(kind)
        for attribute in list(vars(kind).values()):
            if type(attribute) is cached_property:
                vars(attribute)["lock"] = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_every_lock)
