"""Finding and ending the descendants of a process."""

import os

SIGKILL = 9  # importing `signal` would cost more than the rest of the supervisor
ProcessTable = dict[int, tuple[int, int, int]]
"""For each process: its parent, its group and its resident bytes."""


def process_table() -> ProcessTable:
    """Return every process that can be seen now."""
    table: ProcessTable = {}
    if not os.path.exists("/proc/self/stat"):
        with os.popen("/bin/ps -axo pid=,ppid=,pgid=,rss=") as listing:
            rows = [[int(field) for field in line.split()] for line in listing]
        return {pid: (parent, group, kilobytes * 1024) for pid, parent, group, kilobytes in rows}
    page = os.sysconf("SC_PAGE_SIZE")
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb", buffering=0) as file:
                fields = file.read(2048).rpartition(b")")[2].split()
            table[int(name)] = (int(fields[1]), int(fields[2]), int(fields[21]) * page)
        except (OSError, IndexError):
            continue  # it has just ended
    return table


def descendants(root: int, table: ProcessTable) -> list[int]:
    """Return the processes below `root`, parents first."""
    children: dict[int, list[int]] = {}
    for pid, (parent, _, _) in table.items():
        children.setdefault(parent, []).append(pid)
    found = children.pop(root, [])
    for pid in found:
        found += children.pop(pid, [])
    return found


def kill(pid: int) -> None:
    """End a process, or with a negative number a group, unless it is already gone."""
    try:
        os.kill(pid, SIGKILL)
    except (ProcessLookupError, PermissionError):
        return


def kill_descendants(leader: int) -> None:
    """End everything below a session leader. Whole groups go first, because no fork can outrun that."""
    table = process_table()
    below = descendants(leader, table)
    for group in {table[pid][1] for pid in below if table[pid][1] > 1} - {leader}:
        kill(-group)
    for pid in below:
        kill(pid)
