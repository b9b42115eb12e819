"""Puts a program under Landlock and seccomp, with no capabilities: in namespaces of its own, or else traced."""

import _thread
import ctypes
import os
import struct

from .libc import call
from .syscalls import LANDLOCK_ADD_RULE, LANDLOCK_CREATE_RULESET, LANDLOCK_RESTRICT_SELF, numbers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .tracer import Tracer

EXECUTE, WRITE_FILE, READ_FILE, READ_DIR, TRUNCATE = 1, 2, 4, 8, 1 << 14
READ = EXECUTE | READ_FILE | READ_DIR
FOR_FILES = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE
EVERYTHING = (1 << 15) - 1
SCOPE_SOCKETS_AND_SIGNALS, PR_SET_NO_NEW_PRIVS, CAPABILITY_VERSION_3 = 3, 38, 0x20080522
SET_MODE_FILTER, NEW_LISTENER = 1, 8


def fork_into_namespaces(settings: "dict[str, Any]") -> int:
    """Fork as `os.fork` does. The child is confined, and is the first process of its own namespaces."""
    from . import namespaces

    folder = os.getcwd()
    if child := namespaces.fork(settings["network"]):
        return child
    namespaces.build_root(settings["mounts"], settings["devices"])
    os.chdir(folder)
    _drop_privileges()
    rights = {"/": READ, "/dev": EVERYTHING}
    rights |= {target: EVERYTHING for kind, _, target in settings["mounts"] if kind == "write"}
    _restrict(_ruleset(settings["abi"], rights))
    install_filter(settings["filter"], 0)
    return 0


def scope_sockets() -> None:
    """Keep this process and its children from the abstract Unix sockets of all others."""
    _restrict(call("syscall", LANDLOCK_CREATE_RULESET, struct.pack("QQQ", 0, 0, SCOPE_SOCKETS_AND_SIGNALS), 24, 0))


def start_traced(settings: "dict[str, Any]", become: "Callable[[], object]") -> "tuple[int, Tracer]":
    """Fork a confined process that calls `become`. Return its id, and the tracer that must now follow it."""
    from .broker import Broker
    from .tracer import Tracer
    from .view import View

    view = View(**settings["traced"])
    _drop_privileges()
    # The supervisor acts for the run. Whatever it is led to do, it can change only what the run may change.
    own_rights = {"/": READ} | dict.fromkeys(view.writable, EVERYTHING)
    _restrict(_ruleset(settings["abi"], own_rights | dict.fromkeys(settings["devices"], FOR_FILES)))
    rights = dict.fromkeys(view.readable, READ) | dict.fromkeys(settings["devices"], FOR_FILES)
    rights |= dict.fromkeys(view.writable, EVERYTHING)
    ruleset = _ruleset(settings["abi"], rights)
    wait_for_tracer, tracer_is_ready = os.pipe()

    def confine() -> None:
        os.close(tracer_is_ready)
        _restrict(ruleset)
        if os.read(wait_for_tracer, 1):
            become()

    child, listener = _fork_filtered(settings["filter"], confine)
    broker = Broker(view, settings.get("proxy"), settings.get("offer"), settings.get("reach"), settings["network"])
    tracer = Tracer(child, listener, broker.answer)
    os.write(tracer_is_ready, b"1")
    return child, tracer


def _fork_filtered(program: bytes, in_child: "Callable[[], None]") -> tuple[int, int]:
    """Return the child's id and the filter's listener. A filter binds only its own thread, so this one stays free."""
    started: list[int] = []
    done = _thread.allocate_lock()

    def fork() -> None:
        try:
            listener = install_filter(program, NEW_LISTENER)
            if child := os.fork():
                started.extend((child, listener))
                done.release()
                return
            os.close(listener)
            in_child()
        except OSError as error:
            os.write(2, os.fsencode(f"The sandbox could not be set up: {error}\n"))
        os._exit(126)

    done.acquire()
    _thread.start_new_thread(fork, ())
    done.acquire()
    return started[0], started[1]


def _drop_privileges() -> None:
    call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    call("capset", struct.pack("Ii", CAPABILITY_VERSION_3, 0), bytes(24))


def install_filter(program: bytes, flags: int) -> int:
    code = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(code))
    return call("syscall", numbers()["seccomp"], SET_MODE_FILTER, flags, header)


def _ruleset(abi: int, rights: dict[str, int]) -> int:
    """Return a Landlock ruleset that denies all that `rights` does not allow, as far as this ABI can."""
    handled = {1: EVERYTHING >> 2, 2: EVERYTHING >> 1}.get(abi, EVERYTHING)
    scopes = SCOPE_SOCKETS_AND_SIGNALS if abi >= 6 else 0
    ruleset = call("syscall", LANDLOCK_CREATE_RULESET, struct.pack("QQQ", handled, 0, scopes), 24, 0)
    for path, allowed in rights.items():
        try:
            fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            continue  # what cannot be opened stays denied
        if not os.path.isdir(fd):
            allowed &= FOR_FILES
        call("syscall", LANDLOCK_ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed & handled, fd), 0)
        os.close(fd)
    return ruleset


def _restrict(ruleset: int) -> None:
    call("syscall", LANDLOCK_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
