"""Starts a program under Landlock and seccomp, with no capabilities."""

import _thread
import ctypes
import marshal
import os
import struct

from .broker import Broker
from .libc import call, libc
from .syscalls import LANDLOCK_ADD_RULE, LANDLOCK_CREATE_RULESET, LANDLOCK_RESTRICT_SELF, numbers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

EXECUTE, WRITE_FILE, READ_FILE, READ_DIR, MAKE_SOCK, REFER, TRUNCATE = 1, 2, 4, 8, 1 << 9, 1 << 13, 1 << 14
READ = EXECUTE | READ_FILE | READ_DIR
FOR_FILES = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE
SCOPE_SOCKETS_AND_SIGNALS, PR_SET_NO_NEW_PRIVS, CAPABILITY_VERSION_3 = 3, 38, 0x20080522
SET_MODE_FILTER, NEW_LISTENER = 1, 8


def start_jailed(encoded: str, become: "Callable[[], int]") -> int:
    """Fork a confined process that calls `become`, start its broker, and return its id."""
    abi, readable, writable, devices, listable, program, rlimits = marshal.loads(bytes.fromhex(encoded))
    everything = (1 << {1: 13, 2: 14}.get(abi, 15)) - 1
    call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    call("capset", struct.pack("Ii", CAPABILITY_VERSION_3, 0), bytes(24))
    # The broker binds sockets by name. This layer keeps a swapped link from leading it elsewhere.
    _restrict(everything & (MAKE_SOCK | REFER), 0, dict.fromkeys(writable, everything))
    rights = dict.fromkeys([*readable, "/proc/self"], READ) | dict.fromkeys(devices, FOR_FILES)
    started: list[int] = []
    done = _thread.allocate_lock()

    def fork_filtered() -> None:
        try:
            code = ctypes.create_string_buffer(program)
            header = struct.pack("HP", len(program) // 8, ctypes.addressof(code))
            listener = call("syscall", numbers()["seccomp"], SET_MODE_FILTER, NEW_LISTENER, header)
            if (child := os.fork()) == 0:
                os.close(listener)
                scopes = SCOPE_SOCKETS_AND_SIGNALS if abi >= 6 else 0
                _restrict(everything, scopes, rights | dict.fromkeys(writable, everything))
                for resource, limit in rlimits.items():  # this fails only where the host's own limit is lower
                    libc.setrlimit(resource, struct.pack("QQ", limit, limit))
                become()
            started.extend((child, listener))
            done.release()
        except BaseException as error:
            os.write(2, os.fsencode(f"The sandbox could not be set up: {error}\n"))
            os._exit(126)

    # A filter binds only the thread that installs it, so the child inherits it and the broker stays free.
    done.acquire()
    _thread.start_new_thread(fork_filtered, ())
    done.acquire()
    _thread.start_new_thread(Broker(started[1], writable, listable).serve, ())
    return started[0]


def _restrict(handled: int, scopes: int, rights: dict[str, int]) -> None:
    ruleset = call("syscall", LANDLOCK_CREATE_RULESET, struct.pack("QQQ", handled, 0, scopes), 24, 0)
    for path, allowed in rights.items():
        try:
            fd = os.open(path, os.O_PATH | (0 if path == "/proc/self" else os.O_NOFOLLOW))
        except OSError:
            continue  # what cannot be opened stays denied
        allowed &= handled if os.path.isdir(path) else handled & FOR_FILES
        call("syscall", LANDLOCK_ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed, fd), 0)
        os.close(fd)
    call("syscall", LANDLOCK_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
