"""Linux system call numbers, for x86-64 and for 64-bit Arm, which lacks some older calls."""

import os

# fmt: off
_NUMBERS: dict[str, tuple[int, int | None]] = {
    "access": (21, None), "add_key": (248, 217), "bind": (49, 200), "bpf": (321, 280), "chdir": (80, 49),
    "chmod": (90, None), "chown": (92, None), "clone": (56, 220), "clone3": (435, 435), "connect": (42, 203),
    "creat": (85, None), "dup": (32, 23), "execve": (59, 221), "execveat": (322, 281), "faccessat": (269, 48),
    "faccessat2": (439, 439), "fallocate": (285, 47), "fanotify_init": (300, 262), "fchmod": (91, 52),
    "fchmodat": (268, 53), "fchown": (93, 55), "fchownat": (260, 54), "fcntl": (72, 25), "fremovexattr": (199, 16),
    "fsetxattr": (190, 7), "futimesat": (261, None), "getxattr": (191, 8), "inotify_add_watch": (254, 27),
    "io_uring_setup": (425, 425), "ioctl": (16, 29), "ioprio_set": (251, 30), "keyctl": (250, 219), "kill": (62, 129),
    "lchown": (94, None), "lgetxattr": (192, 9), "link": (86, None), "linkat": (265, 37), "listxattr": (194, 11),
    "llistxattr": (195, 12), "lremovexattr": (198, 15), "lsetxattr": (189, 6), "lstat": (6, None), "mkdir": (83, None),
    "mkdirat": (258, 34), "mknod": (133, None), "mknodat": (259, 33), "mount_setattr": (442, 442),
    "mq_open": (240, 180), "mq_unlink": (241, 181), "msgctl": (71, 187), "msgget": (68, 186), "msgrcv": (70, 188),
    "msgsnd": (69, 189), "newfstatat": (262, 79), "open": (2, None), "openat": (257, 56), "openat2": (437, 437),
    "perf_event_open": (298, 241), "pidfd_send_signal": (424, 424), "pivot_root": (155, 41), "prlimit64": (302, 261),
    "process_vm_readv": (310, 270), "process_vm_writev": (311, 271), "ptrace": (101, 117), "readlink": (89, None),
    "readlinkat": (267, 78), "removexattr": (197, 14), "rename": (82, None), "renameat": (264, 38),
    "renameat2": (316, 276), "request_key": (249, 218), "rmdir": (84, None), "rt_sigqueueinfo": (129, 138),
    "rt_tgsigqueueinfo": (297, 240), "sched_setaffinity": (203, 122), "sched_setattr": (314, 274),
    "sched_setparam": (142, 118), "sched_setscheduler": (144, 119), "seccomp": (317, 277), "semctl": (66, 191),
    "semget": (64, 190), "semop": (65, 193), "semtimedop": (220, 192), "sendmmsg": (307, 269), "sendmsg": (46, 211),
    "sendto": (44, 206), "setns": (308, 268), "setpriority": (141, 140), "setxattr": (188, 5), "shmat": (30, 196),
    "shmctl": (31, 195), "shmget": (29, 194), "socket": (41, 198), "socketpair": (53, 199), "stat": (4, None),
    "statfs": (137, 43), "statx": (332, 291), "symlink": (88, None), "symlinkat": (266, 36), "syslog": (103, 116),
    "tgkill": (234, 131), "tkill": (200, 130), "truncate": (76, 45), "unlink": (87, None), "unlinkat": (263, 35),
    "unshare": (272, 97), "userfaultfd": (323, 282), "utime": (132, None), "utimensat": (280, 88),
    "utimes": (235, None),
}
# fmt: on
LANDLOCK_CREATE_RULESET, LANDLOCK_ADD_RULE, LANDLOCK_RESTRICT_SELF = 444, 445, 446
FIRST_UNKNOWN = 452
_OWN: dict[str, int] = {}
MACHINES = ("x86_64", "aarch64")

RECEIVE_MARK = 0x5AFE0FD5
"""As the second argument of `dup`, it turns the call into a wait for a descriptor from the supervisor."""

PATH_CALLS = {
    **dict.fromkeys(("access", "chdir", "execve", "lstat", "readlink", "stat", "statfs"), ("look", "p")),
    **dict.fromkeys(("execveat", "faccessat", "faccessat2", "newfstatat", "readlinkat", "statx"), ("look", "dp")),
    "chmod": ("chmod", "pn"),
    "creat": ("create", "pn"),
    "fchmod": ("chmod", "fn"),
    "fchmodat": ("chmod", "dpn"),
    "link": ("link", "pp"),
    "linkat": ("link", "dpdpn"),
    "mkdir": ("mkdir", "pn"),
    "mkdirat": ("mkdir", "dpn"),
    "mknod": ("mknod", "pn"),
    "mknodat": ("mknod", "dpn"),
    "open": ("open", "pnn"),
    "openat": ("open", "dpnn"),
    "rename": ("rename", "pp"),
    "renameat": ("rename", "dpdp"),
    "renameat2": ("rename", "dpdpn"),
    "rmdir": ("rmdir", "p"),
    "symlink": ("symlink", "tp"),
    "symlinkat": ("symlink", "tdp"),
    "truncate": ("truncate", "pn"),
    "unlink": ("unlink", "p"),
    "unlinkat": ("unlink", "dpn"),
    "utimensat": ("utime", "dpsn"),
}
"""The calls that name a file: what each does, and a letter for each argument that matters.

`p` is a path, `d` the folder that the next path starts from, `f` an open file, `t` a link's target, `s` a pair of
times, and `n` a number.
"""


def numbers() -> dict[str, int]:
    """Return this machine's number for each call that it has."""
    if not _OWN:
        _OWN.update(numbers_on(os.uname().machine))
    return _OWN


def numbers_on(machine: str) -> dict[str, int]:
    """Return the same for one of `MACHINES`."""
    column = MACHINES.index(machine)
    return {name: number for name, row in _NUMBERS.items() if (number := row[column]) is not None}
