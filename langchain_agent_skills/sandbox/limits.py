"""Limits on memory, file size and process count."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from langchain_agent_skills.sandbox.standalone.tree import descendants

MEGABYTE = 2**20


@dataclass(frozen=True)
class Limits:
    """The kernel holds each process to its limits. The totals of a run are checked at each tick."""

    memory_mb: int
    file_bytes: int
    processes: int

    def rlimits(self) -> dict[int, int]:
        """Return Linux's RLIMIT_FSIZE, RLIMIT_DATA and RLIMIT_CORE."""
        # The data limit, not the address space: Node and the JVM reserve far more than they use.
        return {1: self.file_bytes, 2: self.memory_mb * MEGABYTE, 4: 0}

    def in_shell(self, script: str, argv: Sequence[str]) -> list[str]:
        """Return the command line of a shell that sets the same limits, and runs `script` with `argv` as "$@"."""
        limits = f"ulimit -c 0; ulimit -f {-(-self.file_bytes // 512)}; ulimit -d {self.memory_mb * 1024}"
        return ["/bin/sh", "-c", f"{{ {limits}; }} 2>&-; {script}", "sh", *argv]

    def broken_by(self, leader: int) -> str | None:
        """Say which total the processes below `leader` exceed. RLIMIT_NPROC cannot: it counts by user, and not root."""
        resident = {pid: size for pid, (_, size) in descendants(leader).items()}
        if len(resident) > self.processes + 1:
            return f"Stopped at the limit of {self.processes} processes. SandboxRunner(max_processes=...) raises it."
        limit = self.memory_mb * MEGABYTE
        if sum(resident.values()) > limit and sum(_share(pid, size) for pid, size in resident.items()) > limit:
            return f"Stopped at the limit of {self.memory_mb} MB of memory. SandboxRunner(max_memory_mb=...) raises it."
        return None


def _share(pid: int, resident: int) -> int:
    """Count the pages that forked processes have in common only once."""
    try:
        found = re.search(rb"Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_bytes())
    except OSError:
        return resident
    return int(found[1]) * 1024 if found else 0
