"""Builds what bubblewrap would, where the kernel lets a process have namespaces of its own."""

import os
import struct

from .libc import call
from .syscalls import numbers

NEW_MOUNTS, NEW_IPC, NEW_USERS, NEW_PROCESSES, NEW_NETWORK = 0x20000, 0x8000000, 0x10000000, 0x20000000, 0x40000000
READ_ONLY, NO_SETUID, NO_DEVICES, NO_PROGRAMS = 1, 2, 4, 8  # the same for `mount` and `mount_setattr`
BIND, RECURSIVE, PRIVATE, DETACH = 0x1000, 0x4000, 0x40000, 2
AT_FDCWD, AT_RECURSIVE, PR_SET_PDEATHSIG, SIGKILL = -100, 0x8000, 1, 9
AF_INET, SOCK_DGRAM, SIOCSIFFLAGS, IFF_UP = 2, 2, 0x8914, 1
HOST = "/.host"
"""Where the host's files are while the new root is built."""

_ATTRIBUTES = {
    "read": READ_ONLY | NO_DEVICES,
    "write": NO_DEVICES,
    "device": READ_ONLY,  # it can still be written, but its mode and times cannot
}
_DEVICE_LINKS = {
    "fd": "/proc/self/fd",
    "stdin": "/proc/self/fd/0",
    "stdout": "/proc/self/fd/1",
    "stderr": "/proc/self/fd/2",
    "ptmx": "pts/ptmx",
}


def fork(network: bool) -> int:
    """Fork as `os.fork` does. The child is the first process of new namespaces, and dies with its parent."""
    user, group = os.geteuid(), os.getegid()
    call("unshare", NEW_USERS | NEW_MOUNTS | NEW_PROCESSES | NEW_IPC | (0 if network else NEW_NETWORK))
    for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
        _write(f"/proc/self/{name}", text.encode())
    if not network:
        any_socket = call("socket", AF_INET, SOCK_DGRAM, 0)
        call("ioctl", any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
        os.close(any_socket)
    # A process whose children go to another namespace can start no thread, so it asks to end with the host.
    call("prctl", PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0)
    child = os.fork()
    if child == 0:
        call("prctl", PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0)
    return child


def build_root(mounts: list[tuple[str, str, str]], devices: list[str]) -> None:
    """Replace the root folder with one that holds only `mounts`, `devices` and the run's own /proc."""
    call("mount", None, b"/", None, RECURSIVE | PRIVATE, None)
    _mount_new("tmpfs", "/tmp", NO_DEVICES)
    os.mkdir("/tmp" + HOST)
    call("syscall", numbers()["pivot_root"], b"/tmp", os.fsencode("/tmp" + HOST))
    _mount_new("proc", "/proc", READ_ONLY | NO_DEVICES | NO_PROGRAMS)
    _mount_new("devpts", "/dev/pts", NO_PROGRAMS, b"ptmxmode=0666")
    for name, target in _DEVICE_LINKS.items():
        os.symlink(target, f"/dev/{name}")
    for device in devices:
        _bind(device, device, _ATTRIBUTES["device"])
    for kind, source, target in mounts:
        if kind == "empty":
            _mount_new("tmpfs", target, NO_DEVICES)
        elif kind == "link":
            os.makedirs(os.path.dirname(target), exist_ok=True)
            os.symlink(source, target)
        elif kind == "copy":
            os.makedirs(os.path.dirname(target), exist_ok=True)
            with open(HOST + source, "rb", buffering=0) as file:
                _write(target, file.readall())
        else:
            _bind(source, target, _ATTRIBUTES[kind])
    call("umount2", HOST.encode(), DETACH)
    os.rmdir(HOST)
    for folder in ("/", *(target for kind, _, target in mounts if kind == "empty")):
        _set_attributes(folder, READ_ONLY, 0)


def _mount_new(kind: str, target: str, flags: int, options: bytes | None = None) -> None:
    os.makedirs(target, exist_ok=True)
    call("mount", kind.encode(), os.fsencode(target), kind.encode(), flags | NO_SETUID, options)


def _bind(source: str, target: str, attributes: int) -> None:
    try:
        fd = os.open(HOST + source, os.O_PATH)
    except FileNotFoundError:
        return  # it was removed after the policy was made
    pinned = f"/proc/self/fd/{fd}"
    if os.readlink(pinned) != HOST + source:
        raise OSError(f"{source} was replaced by a link")
    if os.path.isdir(fd):
        os.makedirs(target, exist_ok=True)
    elif not os.path.lexists(target):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        _write(target, b"")
    call("mount", pinned.encode(), os.fsencode(target), None, BIND | RECURSIVE, None)
    _set_attributes(target, attributes | NO_SETUID, AT_RECURSIVE)
    os.close(fd)


def _set_attributes(target: str, attributes: int, flags: int) -> None:
    change = struct.pack("4Q", attributes, 0, 0, 0)
    call("syscall", numbers()["mount_setattr"], AT_FDCWD, os.fsencode(target), flags, change, len(change))


def _write(path: str, data: bytes) -> None:
    with open(path, "wb", buffering=0) as file:
        file.write(data)
