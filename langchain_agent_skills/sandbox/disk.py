"""The limit on what a run's folders hold together."""

import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress

from langchain_agent_skills.sandbox.policy import Policy
from langchain_agent_skills.sandbox.standalone.tree import descendants

_SMALL_FILE = 2**16  # what a run in a full workspace may still write, since even `rm` may need a here-document
_IDLE_FACTOR = 5  # after a count, wait this many times as long as it took


class DiskLimit:
    """Counts a run's writable folders, now and again. Of a project, only the files that the run changed count."""

    def __init__(self, policy: Policy, limit: int) -> None:
        self._limit, self._project = limit, policy.project
        self._folders = policy.paths("write")
        self._started = time.time_ns()
        self._free_at_start = self._free()
        sizes = [_size(status) for folder in self._folders if folder != self._project for status in _walk(folder)]
        self._at_start = sum(sizes)
        self._next_count = 0.0
        self.largest_file = _SMALL_FILE
        """The size to which the kernel should hold each file, so that one file cannot pass the limit between counts."""
        if self._at_start < limit:
            self.largest_file = limit - self._at_start + max(sizes, default=0)

    def broken_by(self, leader: int) -> str | None:
        """Say so if the run below `leader` has added to its folders, and they are over the limit."""
        now = time.monotonic()
        if now < self._next_count:
            return None
        used = self._used() + _deleted_but_open(leader)
        self._next_count = now + _IDLE_FACTOR * (time.monotonic() - now)
        if used > max(self._limit, self._at_start + _SMALL_FILE):
            return f"Stopped at the disk limit of {self._limit / 2**20:,.0f} MB. Delete files that are not needed."
        return None

    def notes(self) -> list[str]:
        """Return what to tell the model once the run has ended."""
        is_unchanged = self._at_start < self._limit and self._free() == self._free_at_start
        if is_unchanged or self._used() < self._limit:
            return []
        return [
            f"The workspace, HOME and /tmp have reached the disk limit of {self._limit / 2**20:,.0f} MB, so a file "
            "may be cut short. Delete files before writing more."
        ]

    def _used(self) -> int:
        used, unseen = 0, list[OSError]()
        for folder in self._folders:
            since = self._started if folder == self._project else 0
            used += sum(_size(status) for status in _walk(folder, unseen) if status.st_ctime_ns >= since)
        if unseen:  # a folder that is locked or too deep may hold all that the disk has lost
            return max(used, self._at_start + self._free_at_start - self._free())
        return used

    def _free(self) -> int:
        disks = {}
        for folder in self._folders:
            with suppress(OSError):
                disk = os.statvfs(folder)
                disks[disk.f_fsid] = disk.f_bfree * disk.f_frsize
        return sum(disks.values())


def _size(status: os.stat_result) -> int:
    """Count a sparse file in full, as its copies will, and a file with several names once."""
    names = status.st_nlink if stat.S_ISREG(status.st_mode) else 1
    return max(status.st_size, status.st_blocks * 512) // max(names, 1)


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


def _deleted_but_open(leader: int) -> int:
    sizes = {}
    for pid in descendants(leader):
        with suppress(OSError):
            for fd in os.listdir(f"/proc/{pid}/fd"):
                with suppress(OSError):
                    status = os.stat(f"/proc/{pid}/fd/{fd}")
                    if stat.S_ISREG(status.st_mode) and status.st_nlink == 0:
                        sizes[status.st_dev, status.st_ino] = status.st_blocks * 512
    return sum(sizes.values())
