"""The memory that runs share with the application: a container's. When it is used up, the run must be what ends."""

import os
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from langchain_agent_skills.sandbox.events import LimitReached
from langchain_agent_skills.sandbox.standalone.tree import descendants

_KILLED = (-9, 128 + 9)
_SMALL_SHARE = 0.05  # a run that never held this much of the limit is not what used it up
_NEARLY_ALL = 0.9
_SECONDS_TO_DIE = 1.0  # the kernel counts a kill before the process is gone
_MOST_PASSES = 5


def mark_first_to_be_killed(leader: int) -> None:
    """Have the kernel kill a new process tree before the application, which it would choose for being larger."""
    if sys.platform != "linux":
        return
    marked: set[int] = set()
    unmarked = {leader}
    for _ in range(_MOST_PASSES):  # children inherit the mark, but some may have been started already
        for pid in unmarked:
            with suppress(OSError):
                Path(f"/proc/{pid}/oom_score_adj").write_bytes(b"1000")
        marked |= unmarked
        unmarked = descendants(leader).keys() - marked
        if not unmarked:
            return


@dataclass(frozen=True)
class ControlGroup:
    """The kernel's records of the application's memory, in a folder of cgroup v1 or v2."""

    folder: Path

    def kills(self) -> int:
        """Return how many processes the kernel has killed for lack of memory."""
        return (self._table("memory.events") or self._table("memory.oom_control")).get("oom_kill", 0)

    def limit(self) -> int:
        """Return the bytes that the group may hold, which are the machine's if it has no limit."""
        limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
        for folder in (self.folder, *self.folder.parents):
            for name in ("memory.max", "memory.limit_in_bytes"):
                with suppress(OSError, ValueError):
                    limits.append(int((folder / name).read_text()))
        return min(limits)

    def dies_together(self) -> bool:
        """Tell whether the kernel kills the whole group at once, as Kubernetes has it do."""
        with suppress(OSError):
            return (self.folder / "memory.oom.group").read_text().strip() == "1"
        return False

    def held(self) -> int:
        """Return the bytes that the kernel cannot take back, as it can cached files."""
        table = self._table("memory.stat")
        return table.get("anon", 0) + table.get("shmem", 0)

    def _table(self, name: str) -> dict[str, int]:
        with suppress(OSError, ValueError):
            rows = map(str.split, (self.folder / name).read_text().splitlines())
            return {key: int(value) for key, value in rows}
        return {}


@cache
def own_group() -> ControlGroup | None:
    """Return the application's group, or None where the kernel shows none."""
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers not in ("memory", ""):
                continue
            top = Path("/sys/fs/cgroup", controllers)
            for folder in (top / path.lstrip("/"), top):  # a container may have its own group mounted as the top
                if (folder / "memory.events").exists() or (folder / "memory.oom_control").exists():
                    return ControlGroup(folder)
    return None


class MemoryWatch:
    """Watches one run for the end of the group's memory."""

    def __init__(self, group: ControlGroup) -> None:
        self._group = group
        self._limit, self._dies_together = group.limit(), group.dies_together()
        self._kills_at_start = self._kills = group.kills()
        self._living: set[int] = set()
        self._peak = 0
        self._last_kill = float("-inf")

    def broken_by(self, leader: int) -> LimitReached | None:
        """Say so if the run below `leader` has to be stopped. A pool would wait for a killed worker for ever."""
        resident = {pid: size for pid, (_, size) in descendants(leader).items() if size}
        has_lost_one = bool(self._living - resident.keys())
        self._living, self._peak = set(resident), max(self._peak, sum(resident.values()))
        if (kills := self._group.kills()) > self._kills:
            self._kills, self._last_kill = kills, time.monotonic()
        if not self._is_large():
            return None
        was_hit = has_lost_one and time.monotonic() - self._last_kill < _SECONDS_TO_DIE
        # Where the kernel would take the application too, the run has to end before it acts.
        is_close = self._dies_together and self._group.held() > _NEARLY_ALL * self._limit
        return LimitReached("container_memory", self._limit) if was_hit or is_close else None

    def explains(self, exit_code: int | None) -> LimitReached | None:
        """Say so if a run that has ended did so as the kernel killed for lack of memory."""
        kills = self._group.kills()
        was_killed = exit_code in _KILLED and kills > self._kills_at_start
        has_just_failed = bool(exit_code) and kills > self._kills and self._is_large()
        return LimitReached("container_memory", self._limit) if was_killed or has_just_failed else None

    def _is_large(self) -> bool:
        return self._peak >= _SMALL_SHARE * self._limit
