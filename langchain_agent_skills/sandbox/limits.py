"""Enforcing limits. The kernel holds each process to its own, and the totals of a run are checked at each tick."""

import os
import shutil
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from langchain_agent_skills.sandbox.api import (
    MEGABYTE,
    Limits,
)
from langchain_agent_skills.sandbox.events import (
    LimitReached,
)
from langchain_agent_skills.sandbox.policy import Rules
from langchain_agent_skills.sandbox.standalone.tree import exceeded_total

_SMALL_FILE = 2**16  # what a run in a full workspace may still write, since even `rm` may need a here-document
_IDLE_FACTOR = 5  # after a count, wait this many times as long as it took
_AMPLE_ROOM = 2**31  # more than a run can write before its first count
_FIRST_COUNT_SECONDS = 0.25


class DiskLimit:
    """Counts a run's writable folders, now and again."""

    def __init__(self, rules: Rules, limit: int) -> None:
        self.limit = limit
        self._folders = rules.paths("write")
        self._free_at_start = self._free()
        self._next_count = 0.0
        self._is_roomy = False
        self.largest_file = _SMALL_FILE
        """The size to which the kernel should hold each file, so that one file cannot pass the limit between counts."""
        used = rules.limits.used_disk_bytes
        if used is not None and limit - used >= _AMPLE_ROOM:  # then a short run need not be counted at all
            self._at_start, self.largest_file, self._is_roomy = used, limit, True
            self._next_count = time.monotonic() + _FIRST_COUNT_SECONDS
            return
        sizes = [_size(status) for folder in self._folders for status in _walk(folder)]
        self._at_start = sum(sizes)
        if self._at_start < limit:
            self.largest_file = limit - self._at_start + max(sizes, default=0)

    def broken_by(self, deleted_but_open: Callable[[], int]) -> LimitReached | None:
        """Say so if the run has added to its folders, and they are over the limit."""
        now = time.monotonic()
        if now < self._next_count:
            return None
        used = self._used() + deleted_but_open()
        self._next_count = now + _IDLE_FACTOR * (time.monotonic() - now)
        if used > max(self.limit, self._at_start + _SMALL_FILE):
            return LimitReached("disk", self.limit)
        return None

    def is_full(self) -> bool:
        """Tell whether the folders are at the limit, once the run has ended."""
        if self._is_roomy and self._at_start + self._free_at_start - self._free() < self.limit - _AMPLE_ROOM / 2:
            return False
        is_unchanged = self._at_start < self.limit and self._free() == self._free_at_start
        return not is_unchanged and self._used() >= self.limit

    def _used(self) -> int:
        used, unseen = 0, list[OSError]()
        for folder in self._folders:
            used += sum(_size(status) for status in _walk(folder, unseen))
        if unseen:  # a folder that is locked or too deep may hold all that the disk has lost
            return max(used, self._at_start + self._free_at_start - self._free())
        return used

    def _free(self) -> int:
        disks = {}
        for folder in self._folders:
            with suppress(OSError):
                disk = shutil.disk_usage(folder)
                disks[os.stat(folder).st_dev] = disk.total - disk.used
        return sum(disks.values())


def _size(status: os.stat_result) -> int:
    """Count a sparse file in full, as its copies will, and a file with several names once."""
    names = status.st_nlink if stat.S_ISREG(status.st_mode) else 1
    return max(status.st_size, getattr(status, "st_blocks", 0) * 512) // max(names, 1)


def _walk(root: str, unseen: list[OSError] | None = None) -> Iterator[os.stat_result]:
    pending = [root]
    while pending:
        try:
            with os.scandir(pending.pop()) as entries:
                for entry in entries:
                    with suppress(FileNotFoundError):
                        yield entry.stat(follow_symlinks=False)
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            if unseen is not None:
                unseen.append(error)


def rlimits(limits: Limits) -> dict[int, int]:
    """Return Linux's RLIMIT_FSIZE, RLIMIT_DATA and RLIMIT_CORE."""
    # The data limit, not the address space: Node and the JVM reserve far more than they use.
    return {1: limits.file_bytes, 2: limits.memory_mb * MEGABYTE, 4: 0}


def in_shell(limits: Limits, script: str, argv: Sequence[str]) -> list[str]:
    """Return the command line of a shell that sets the same limits, and runs `script` with `argv` as "$@"."""
    ulimit = f"ulimit -c 0; ulimit -f {-(-limits.file_bytes // 512)}; ulimit -d {limits.memory_mb * 1024}"
    return ["/bin/sh", "-c", f"{{ {ulimit}; }} 2>&-; {script}", "sh", *argv]


def broken_total(limits: Limits, leader: int) -> LimitReached | None:
    """Say which total the processes below `leader` exceed."""
    return total_reached(limits, exceeded_total(leader, limits.processes, limits.memory_mb * MEGABYTE))


def total_reached(limits: Limits, resource: str | None) -> LimitReached | None:
    """Return the event for an answer of `exceeded_total`."""
    if resource == "processes":
        return LimitReached("processes", limits.processes)
    return LimitReached("memory", limits.memory_mb * MEGABYTE) if resource == "memory" else None
