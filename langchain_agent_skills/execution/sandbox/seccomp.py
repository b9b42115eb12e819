"""The seccomp filters of the two Linux backends."""

import errno
import os
import socket
import stat
import struct
import sys
from functools import cache

from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.execution.standalone.syscalls import FIRST_UNKNOWN, MACHINES, numbers

Test = tuple[int, int, int]
"""Holds when the argument at this position, under this mask, has this value."""
Rule = tuple[str, int, *tuple[Test, ...]]
"""System calls, the verdict, and the tests that must all hold. The first rule that matches decides."""

ALLOW, BROKER, KILL, _ERRNO = 0x7FFF0000, 0x7FC00000, 0x80000000, 0x00050000
DENY, ABSENT, UNSUPPORTED, IGNORE = (_ERRNO | code for code in (errno.EPERM, errno.ENOSYS, errno.ENOTSUP, 0))
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_ARCHITECTURES = dict(zip(MACHINES, (0xC000003E, 0xC00000B7), strict=True))
CLONE_NEWUSER, AT_FDCWD, SOCKET_TYPE = 0x10000000, -100, 0xF
# FIOSETOWN and SIOCSPGRP aim signals. The rest set a file's flags, attributes, version or verity.
_IOCTLS = (0x8901, 0x8902, 0x40086602, 0x401C5820, 0x40087602, 0x40806685)
_FCNTLS = (8, 15, 1024)  # F_SETOWN, F_SETOWN_EX, F_SETLEASE


def _is(position: int, value: int) -> Test:
    return position, 0xFFFFFFFF, value & 0xFFFFFFFF


def _has(position: int, bits: int) -> Test:
    return position, bits, bits


def _common(network: bool) -> list[Rule]:
    # With the host's network come its abstract Unix sockets, so a run has one kind of socket or the other.
    families = (socket.AF_INET, socket.AF_INET6) if network else (socket.AF_UNIX,)
    return [
        ("io_uring_setup clone3 openat2", ABSENT),  # their arguments are out of a filter's sight
        ("ptrace process_vm_readv process_vm_writev add_key request_key keyctl unshare setns", DENY),
        ("bpf perf_event_open userfaultfd syslog fanotify_init", DENY),
        ("clone", DENY, _has(0, CLONE_NEWUSER)),
        ("chmod fchmod", DENY, _has(1, stat.S_ISUID)),
        ("fchmodat", DENY, _has(2, stat.S_ISUID)),
        ("chown fchown lchown fchownat", IGNORE),  # a run has one user, and `tar` as root insists
        ("socketpair", ALLOW, _is(0, socket.AF_UNIX), (1, SOCKET_TYPE, socket.SOCK_STREAM)),
        ("socketpair", ALLOW, _is(0, socket.AF_UNIX), (1, SOCKET_TYPE, socket.SOCK_SEQPACKET)),
        ("socket", ALLOW, _is(0, families[0]), (1, SOCKET_TYPE, socket.SOCK_STREAM)),
        *(("socket", ALLOW, _is(0, family)) for family in families if network),
    ]


@cache
def bubblewrap_filter(network: bool) -> bytes:
    """Return the filter for what namespaces leave open."""
    loopback: list[Rule] = [("socket", ALLOW, _is(0, family)) for family in (socket.AF_INET, socket.AF_INET6)]
    return _assemble([*_common(network), *loopback, ("socket socketpair", DENY)])


@cache
def landlock_filter(abi: int, network: bool, lists_folders: bool) -> bytes:
    """Return the filter for what this version of Landlock leaves open."""
    rules: list[Rule] = [
        *_common(network),
        ("socket socketpair utime utimes futimesat inotify_add_watch", DENY),
        ("shmget shmat shmctl semget semop semctl semtimedop msgget msgsnd msgrcv msgctl mq_open mq_unlink", DENY),
        ("setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr", UNSUPPORTED),
        ("getxattr lgetxattr listxattr llistxattr", UNSUPPORTED),
        *(("ioctl", DENY, _is(1, request)) for request in _IOCTLS),
        *(("fcntl", DENY, _is(1, command)) for command in _FCNTLS),
        ("prlimit64 sched_setaffinity sched_setattr sched_setparam sched_setscheduler", ALLOW, _is(0, 0)),
        ("setpriority", ALLOW, _is(0, os.PRIO_PROCESS), _is(1, 0)),
        ("prlimit64 sched_setaffinity sched_setattr sched_setparam sched_setscheduler setpriority ioprio_set", DENY),
        ("chmod fchmod fchmodat utimensat link linkat unlink", BROKER),
        ("unlinkat", BROKER, _is(0, AT_FDCWD), _is(2, 0)),
    ]
    if not network:
        rules.append(("bind connect", BROKER))
    if abi < 6:
        rules += [("kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo", BROKER), ("pidfd_send_signal", ABSENT)]
    if abi < 3:
        rules.append(("truncate", DENY))
    for name, flags in (("open", 1), ("openat", 2)):
        if abi < 3:  # these truncate a file without asking for the right to write it
            rules += [(name, DENY, (flags, os.O_TRUNC | os.O_ACCMODE, os.O_TRUNC | mode)) for mode in (0, 3)]
        rules.append((name, ALLOW, _has(flags, os.O_PATH)))
        if lists_folders:
            rules.append((name, BROKER, _has(flags, os.O_DIRECTORY)))
        # The ways in which sem_open and shm_open open a file.
        rules += [(name, BROKER, _has(flags, os.O_RDWR)), (name, BROKER, _has(flags, os.O_NOFOLLOW))]
    return _assemble(rules)


def require_known_machine() -> None:
    """Refuse a system for which no filter can be written."""
    if sys.platform != "linux":
        raise SkillError("it needs Linux")
    if os.uname().machine not in MACHINES or sys.maxsize < 2**32:
        raise SkillError("it needs a 64-bit Python on x86-64 or Arm")


def _assemble(rules: list[Rule]) -> bytes:
    known = numbers()
    program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, _ARCHITECTURES[os.uname().machine]), (_RETURN, 0, 0, KILL)]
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
