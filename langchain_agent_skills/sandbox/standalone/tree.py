"""Finding and ending the descendants of a process."""

import os
import stat

SIGKILL, SIGTERM = 9, 15  # importing `signal` would cost more than the rest of the supervisor


def descendants(root: int) -> dict[int, tuple[int, int]]:
    """Return the group and the resident bytes of each process below `root`."""
    table = _process_table(root)
    children: dict[int, list[int]] = {}
    for pid, (parent, _, _) in table.items():
        children.setdefault(parent, []).append(pid)
    found = children.pop(root, [])
    for pid in found:
        found += children.pop(pid, [])
    return {pid: table[pid][1:] for pid in found}


def _process_table(root: int) -> dict[int, tuple[int, int, int]]:
    """Return the parent, group and resident bytes of at least the processes below `root`."""
    if not os.path.exists("/proc/self/stat"):
        with os.popen("/bin/ps -axo pid=,ppid=,pgid=,rss=") as listing:
            rows = [[int(field) for field in line.split()] for line in listing]
        return {pid: (parent, group, kilobytes * 1024) for pid, parent, group, kilobytes in rows}
    table, page = {}, os.sysconf("SC_PAGE_SIZE")
    lists_children = os.path.exists("/proc/thread-self/children")  # far cheaper on a busy machine
    pids = [root] if lists_children else [int(name) for name in os.listdir("/proc") if name.isdigit()]
    for pid in pids:
        try:
            fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
            table[pid] = (int(fields[1]), int(fields[2]), int(fields[21]) * page)
            for thread in os.listdir(f"/proc/{pid}/task") if lists_children else ():
                pids += map(int, _read(f"/proc/{pid}/task/{thread}/children").split())
        except (OSError, IndexError):
            continue  # it has just ended
    return table


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()


def exceeded_total(leader: int, processes: int, memory: int) -> "str | None":
    """Name the total that the processes below `leader` exceed. RLIMIT_NPROC cannot: it counts by user, and not root."""
    resident = {pid: size for pid, (_, size) in descendants(leader).items()}
    if len(resident) > processes + 1:
        return "processes"
    if sum(resident.values()) > memory and sum(_share(pid, size) for pid, size in resident.items()) > memory:
        return "memory"
    return None


def _share(pid: int, resident: int) -> int:
    """Count the pages that forked processes have in common only once."""
    try:
        words = _read(f"/proc/{pid}/smaps_rollup").split()
    except OSError:
        return resident
    return int(words[words.index(b"Pss:") + 1]) * 1024 if b"Pss:" in words else 0


def is_running(pid: int) -> bool:
    """Say whether a process on Linux still has an address space, which it gives up on its way out.

    Resident memory cannot tell: it also reads as zero just after `exec`.
    """
    try:
        return _read(f"/proc/{pid}/statm").split()[0] != b"0"
    except OSError:
        return False


def is_left_running(pid: int) -> bool:
    """Say whether a process is worth a note. The servers of `multiprocessing` end by themselves, just after Python."""
    try:
        return b"from multiprocessing." not in _read(f"/proc/{pid}/cmdline") and is_running(pid)
    except OSError:
        return False


def written_inodes(leader: int) -> set[int]:
    """Return the inodes of the files that the processes below `leader` have open for writing. Only Linux says."""
    if not os.path.exists("/proc/self/fd"):
        return set()
    inodes = set()
    for pid in descendants(leader):
        try:
            links = [f"/proc/{pid}/fd/{name}" for name in os.listdir(f"/proc/{pid}/fd")]
        except OSError:
            continue  # it has just ended
        for link in links:
            try:
                status = os.stat(link)
                if stat.S_ISREG(status.st_mode) and os.lstat(link).st_mode & stat.S_IWUSR:
                    inodes.add(status.st_ino)
            except OSError:
                continue  # it has just been closed
    return inodes


def deleted_but_open(leader: int) -> int:
    """Return the bytes in files that have no name, but that the processes below `leader` have open."""
    sizes = {}
    for pid in descendants(leader):
        try:
            names = os.listdir(f"/proc/{pid}/fd")
        except OSError:
            continue  # it has just ended
        for name in names:
            try:
                status = os.stat(f"/proc/{pid}/fd/{name}")
            except OSError:
                continue  # it has just been closed
            if stat.S_ISREG(status.st_mode) and status.st_nlink == 0:
                sizes[status.st_dev, status.st_ino] = status.st_blocks * 512
    return sum(sizes.values())


def ask_to_end(leader: int) -> None:
    """Give everything below `leader` the signal on which a server removes its lock and pid files."""
    for pid in descendants(leader):
        kill(pid, SIGTERM)


def kill(pid: int, signal: int = SIGKILL) -> None:
    """End a process, or with a negative number a group, unless it is already gone."""
    try:
        os.kill(pid, signal)
    except (ProcessLookupError, PermissionError):
        return


def kill_descendants(leader: int) -> None:
    """End everything below a session leader. Whole groups go first, because no fork can outrun that."""
    below = descendants(leader)
    for group in {group for group, _ in below.values() if group > 1} - {leader}:
        kill(-group)
    for pid in below:
        kill(pid)
