"""The seccomp filters of the two Linux backends."""

import os
import socket
import stat
import struct
import sys
from functools import cache

from langchain_agent_skills.sandbox.standalone.syscalls import (
    FIRST_UNKNOWN,
    MACHINES,
    PATH_CALLS,
    RECEIVE_MARK,
    numbers_on,
)

Test = tuple[int, int, int]
"""Holds when the argument at this position, under this mask, has this value."""
Rule = tuple[str, int, *tuple[Test, ...]]
"""System calls, the verdict, and the tests that must all hold. The first rule that matches decides."""

ALLOW, TRACE, NOTIFY, KILL, _ERRNO = 0x7FFF0000, 0x7FF00000, 0x7FC00000, 0x80000000, 0x00050000
# Linux's own numbers, since a Mac writes filters for its containers too.
EPERM, ENOSYS, ENOTSUP, AF_INET6 = 1, 38, 95, 10
DENY, ABSENT, UNSUPPORTED, IGNORE = (_ERRNO | code for code in (EPERM, ENOSYS, ENOTSUP, 0))
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_ARCHITECTURES = dict(zip(MACHINES, (0xC000003E, 0xC00000B7), strict=True))
CLONE_NEWUSER, AT_EMPTY_PATH, SOCKET_TYPE = 0x10000000, 0x1000, 0xF
AF_NETLINK, NETLINK_ROUTE, MSG_FASTOPEN = 16, 0, 0x20000000
_PREALLOCATIONS = (0x40305828, 0x4030582A, 0x40305839, 0x4030580A, 0x40305824)  # RESVSP, ZERO_RANGE and ALLOCSP
# FIOSETOWN and SIOCSPGRP aim signals. The rest set a file's flags, attributes, version or verity.
_IOCTLS = (0x8901, 0x8902, 0x40086602, 0x401C5820, 0x40087602, 0x40806685)
_FCNTLS = (8, 15, 1024)  # F_SETOWN, F_SETOWN_EX, F_SETLEASE


def _is(position: int, value: int) -> Test:
    return position, 0xFFFFFFFF, value & 0xFFFFFFFF


def _has(position: int, bits: int) -> Test:
    return position, bits, bits


def _common(network: bool) -> list[Rule]:
    rules: list[Rule] = [
        ("io_uring_setup clone3 openat2", ABSENT),  # their arguments are out of a filter's sight
        ("ptrace process_vm_readv process_vm_writev add_key request_key keyctl unshare setns", DENY),
        ("bpf perf_event_open userfaultfd syslog fanotify_init", DENY),
        ("clone", DENY, _has(0, CLONE_NEWUSER)),
        ("chmod fchmod", DENY, _has(1, stat.S_ISUID)),
        ("fchmodat", DENY, _has(2, stat.S_ISUID)),
        ("chown fchown lchown fchownat", IGNORE),  # a run has one user, and `tar` as root insists
        # These take any amount of disk at once. The C library then writes the blocks, which the limit can follow.
        ("fallocate", UNSUPPORTED),
        *(("ioctl", UNSUPPORTED, _is(1, request)) for request in _PREALLOCATIONS),
        ("socketpair", ALLOW, _is(0, socket.AF_UNIX), (1, SOCKET_TYPE, socket.SOCK_STREAM)),
        ("socketpair", ALLOW, _is(0, socket.AF_UNIX), (1, SOCKET_TYPE, socket.SOCK_SEQPACKET)),
        ("socket", ALLOW, _is(0, AF_NETLINK), _is(2, NETLINK_ROUTE)),  # lists interfaces
    ]
    # With the host's network come its abstract Unix sockets, so each filter must then decide on Unix sockets itself.
    if network:
        return [*rules, *_internet(ALLOW)]
    return [*rules, _unix_stream(ALLOW)]


def _unix_stream(verdict: int) -> Rule:
    return ("socket", verdict, _is(0, socket.AF_UNIX), (1, SOCKET_TYPE, socket.SOCK_STREAM))


def _internet(verdict: int) -> list[Rule]:
    return [("socket", verdict, _is(0, family)) for family in (socket.AF_INET, AF_INET6)]


@cache
def namespaces_filter(network: bool, is_scoped: bool = False, machine: str | None = None) -> bytes:
    """Return the filter for what namespaces leave open. `is_scoped` says that Landlock guards abstract sockets."""
    rules = _common(network)
    if network and is_scoped:
        rules.append(_unix_stream(ALLOW))
    if not network:
        rules += [*_internet(ALLOW), ("socket socketpair", ALLOW, _is(0, socket.AF_UNIX))]
    return _assemble([*rules, ("socket socketpair", DENY)], machine)


@cache
def traced_filter(abi: int, network: bool) -> bytes:
    """Return the filter for all that Landlock, at this ABI, leaves open in a run that has no namespaces."""
    rules = _common(network)
    if network:
        rules += [_unix_stream(TRACE), ("bind connect", TRACE)]
    else:
        rules += [*_internet(TRACE), ("bind connect", TRACE)]
        # Fast open connects without `connect`.
        rules += [("sendto sendmmsg", DENY, _has(3, MSG_FASTOPEN)), ("sendmsg", DENY, _has(2, MSG_FASTOPEN))]
    rules += [
        ("socket socketpair utime utimes futimesat inotify_add_watch", DENY),
        ("shmget shmat shmctl semget semop semctl semtimedop msgget msgsnd msgrcv msgctl mq_open mq_unlink", DENY),
        ("setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr", UNSUPPORTED),
        ("getxattr lgetxattr listxattr llistxattr", UNSUPPORTED),
        *(("ioctl", DENY, _is(1, request)) for request in _IOCTLS),
        *(("fcntl", DENY, _is(1, command)) for command in _FCNTLS),
        ("prlimit64 sched_setaffinity sched_setattr sched_setparam sched_setscheduler", ALLOW, _is(0, 0)),
        ("setpriority", ALLOW, _is(0, os.PRIO_PROCESS), _is(1, 0)),
        ("prlimit64 sched_setaffinity sched_setattr sched_setparam sched_setscheduler setpriority ioprio_set", DENY),
    ]
    if abi < 6:
        rules += [("kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo", TRACE), ("pidfd_send_signal", ABSENT)]
    if abi < 3:  # these truncate a file without asking for the right to write it
        rules.append(("truncate", DENY))
        for name, flags in (("open", 1), ("openat", 2)):
            rules += [(name, DENY, (flags, os.O_TRUNC | os.O_ACCMODE, os.O_TRUNC | mode)) for mode in (0, 3)]
    rules += [
        ("newfstatat", ALLOW, _has(3, AT_EMPTY_PATH)),  # this is `fstat`, and each stop takes time
        ("statx", ALLOW, _has(2, AT_EMPTY_PATH)),
        (" ".join(PATH_CALLS), TRACE),
        ("dup", NOTIFY, _is(1, RECEIVE_MARK)),
    ]
    return _assemble(rules)


def require_known_machine() -> None:
    """Refuse a system for which no filter can be written."""
    if sys.platform != "linux":
        raise OSError("it needs Linux")
    if os.uname().machine not in MACHINES or sys.maxsize < 2**32:
        raise OSError("it needs a 64-bit Python on x86-64 or Arm")


def _assemble(rules: list[Rule], machine: str | None = None) -> bytes:
    machine = machine or os.uname().machine
    known = numbers_on(machine)
    program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, _ARCHITECTURES[machine]), (_RETURN, 0, 0, KILL)]
    program += [(_LOAD, 0, 0, 0), (_IF_AT_LEAST, 0, 1, FIRST_UNKNOWN), (_RETURN, 0, 0, ABSENT)]
    bodies: dict[int, list[tuple[int, int, int, int]]] = {}
    for names, verdict, *tests in rules:
        body = [(_RETURN, 0, 0, verdict)]
        for position, mask, value in tests:
            body = [(_LOAD, 0, 0, 16 + 8 * position), (_AND, 0, 0, mask), (_IF_EQUAL, 0, len(body), value), *body]
        for name in filter(known.__contains__, names.split()):
            bodies.setdefault(known[name], []).extend(body)
    for number, body in bodies.items():
        program += [(_IF_EQUAL, 0, len(body) + 1, number), *body, (_RETURN, 0, 0, ALLOW)]
    return b"".join(struct.pack("HBBI", *step) for step in [*program, (_RETURN, 0, 0, ALLOW)])
