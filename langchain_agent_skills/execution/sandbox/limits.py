"""Limits on memory, file size and process count."""

import math
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from langchain_agent_skills.execution.process import TICK
from langchain_agent_skills.execution.standalone.tree import ProcessTable, descendants, process_table

MEGABYTE = 2**20


@dataclass(frozen=True)
class Limits:
    """The kernel holds each process to its limits. The totals of a run are checked at each tick."""

    memory_mb: int
    file_mb: int
    processes: int

    def applied_to(self, argv: Sequence[str]) -> list[str]:
        """Return `argv` behind a shell that sets the limits, and stays if it is process 1, which ignores signals."""
        # The data limit, not the address space: Node and the JVM reserve far more than they use.
        limits = f"ulimit -c 0; ulimit -f {self.file_mb * 2048}; ulimit -d {self.memory_mb * 1024}"
        return ["/bin/sh", "-c", f'{{ {limits}; }} 2>&-; [ $$ = 1 ] || exec "$@"; "$@"; exit', "sh", *argv]

    def broken_by(self, leader: int) -> str | None:
        """Say which total the processes below `leader` exceed. RLIMIT_NPROC cannot: it counts by user, and not root."""
        table = _shared_table(math.floor(time.monotonic() / TICK))
        processes = descendants(leader, table)
        if len(processes) > self.processes + 1:
            return f"Stopped at the limit of {self.processes} processes. SandboxRunner(max_processes=...) raises it."
        limit = self.memory_mb * MEGABYTE
        resident = {pid: table[pid][2] for pid in processes}
        if sum(resident.values()) > limit and sum(_share(pid, size) for pid, size in resident.items()) > limit:
            return f"Stopped at the limit of {self.memory_mb} MB of memory. SandboxRunner(max_memory_mb=...) raises it."
        return None


@lru_cache(maxsize=1)
def _shared_table(tick: int) -> ProcessTable:
    return process_table()


def _share(pid: int, resident: int) -> int:
    """Count the pages that forked processes have in common only once."""
    try:
        found = re.search(rb"Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_bytes())
    except OSError:
        return resident
    return int(found[1]) * 1024 if found else 0
