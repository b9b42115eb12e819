"""Stops a run at the system calls that its seccomp filter marks, and applies the broker's answers.

Seccomp's notifications would be faster, but they can neither change an argument nor wait out a signal. So they only
deliver descriptors, which ptrace cannot.
"""

import _thread
import ctypes
import errno
import os
import struct

from .libc import call, libc
from .syscalls import RECEIVE_MARK, numbers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

CONTINUE, TO_END_OF_CALL, SEIZE, LISTEN = 7, 24, 0x4206, 0x4208
GET_REGISTERS, SET_REGISTERS, GET_SIGNAL_MASK, SET_SIGNAL_MASK = 0x4204, 0x4205, 0x420A, 0x420B
# Follow forks, threads, exec and seccomp; mark the end of a call; end the run if the tracer dies.
OPTIONS = 0x2 | 0x4 | 0x8 | 0x10 | 0x80 | 0x1 | 0x100000
TO_BE_RESTARTED = -512
EVENT_EXEC, EVENT_SECCOMP, EVENT_STOP, SIGTRAP, END_OF_CALL, ALL_THREADS = 4, 7, 128, 5, 0x85, 0x40000000
GENERAL_REGISTERS, ARM_CALL_NUMBER, RED_ZONE = 1, 0x404, 128
RECEIVE, SEND, ADD_FD = 0xC0502100, 0xC0182101, 0x40182103

IS_ARM = os.uname().machine == "aarch64"
if IS_ARM:
    REGISTER_COUNT, NUMBER, RESULT, STACK, ARGUMENTS = 34, 8, 0, 31, (0, 1, 2, 3, 4, 5)
else:
    REGISTER_COUNT, NUMBER, RESULT, STACK, ARGUMENTS = 27, 15, 10, 19, (14, 13, 12, 7, 9, 8)
_Registers = ctypes.c_long * REGISTER_COUNT
_Span = ctypes.c_ulong * 2
libc.ptrace.argtypes = (ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)


class Descriptor:
    """An answer: `fd` goes to the caller, as the call's result or else in place of its descriptor `replacing`."""

    def __init__(self, fd: int, flags: int, replacing: int | None = None) -> None:
        self.fd, self.close_on_exec, self.replacing = fd, flags & os.O_CLOEXEC, replacing


Answer = int | Descriptor | dict[int, str] | None
"""The call's result; or new paths for the arguments at these positions; or None, to let it go on as it is."""


class Call:
    """A system call at which a thread is stopped."""

    def __init__(self, thread: int) -> None:
        self.thread = thread
        self.registers = _Registers()
        _transfer(GET_REGISTERS, thread, GENERAL_REGISTERS, self.registers)
        self.number: int = self.registers[NUMBER]
        self.arguments: list[int] = [self.registers[index] for index in ARGUMENTS]

    def read(self, address: int, size: int) -> bytes:
        """Return up to `size` bytes of the caller's memory."""
        buffer = ctypes.create_string_buffer(size)
        count = libc.process_vm_readv(self.thread, _Span(ctypes.addressof(buffer), size), 1, _Span(address, size), 1, 0)
        if count < 0:
            raise OSError(errno.EFAULT, "unreadable")
        return buffer.raw[:count]

    def text(self, address: int) -> str:
        """Return the string at `address`. A null pointer is an empty one."""
        if not address:
            return ""
        data = self.read(address, 256)
        if b"\0" not in data:
            data = self.read(address, 4096)
        return os.fsdecode(data.partition(b"\0")[0])

    def set_paths(self, paths: dict[int, str]) -> None:
        """Point arguments at new strings, which are put in the unused part of the caller's stack."""
        address = self.registers[STACK] - RED_ZONE
        for position, path in paths.items():
            data = ctypes.create_string_buffer(os.fsencode(path))
            address -= len(data)
            local, remote = _Span(ctypes.addressof(data), len(data)), _Span(address, len(data))
            call("process_vm_writev", self.thread, local, 1, remote, 1, 0)
            self.registers[ARGUMENTS[position]] = address
        self.store()

    def set_number(self, number: int) -> None:
        """Make it another call, or none with -1."""
        if IS_ARM:
            _transfer(SET_REGISTERS, self.thread, ARM_CALL_NUMBER, (ctypes.c_int * 1)(number))
        else:
            self.registers[NUMBER] = number
        self.store()

    def store(self) -> None:
        """Give the thread these registers."""
        _transfer(SET_REGISTERS, self.thread, GENERAL_REGISTERS, self.registers)


class Tracer:
    """Follows a process and all that it starts."""

    def __init__(self, child: int, listener: int, answer: "Callable[[Call], Answer]") -> None:
        self._listener, self._answer = listener, answer
        self._changed: dict[int, Call] = {}
        self._signal_masks: dict[int, ctypes.Array[ctypes.c_char]] = {}
        self._descriptors: dict[int, Descriptor] = {}
        self._restarting: set[int] = set()
        if libc.ptrace(SEIZE, child, 0, OPTIONS) < 0:
            raise OSError("this machine allows neither namespaces nor ptrace")
        _thread.start_new_thread(self._deliver_descriptors, ())

    def follow(self, child: int) -> int:
        """Serve the run until `child` ends, and return its wait status."""
        while True:
            thread, status = os.waitpid(-1, ALL_THREADS)
            if os.WIFSTOPPED(status):
                try:
                    self._resume(thread, status >> 16, os.WSTOPSIG(status))
                except ProcessLookupError:
                    continue  # it was killed meanwhile
            elif thread == child:
                return status
            else:
                self._forget(thread)

    def _forget(self, thread: int) -> None:
        """Drop what is kept for a thread's call. A later thread may get the same number."""
        self._changed.pop(thread, None)
        self._signal_masks.pop(thread, None)
        self._restarting.discard(thread)
        if thread in self._descriptors:
            os.close(self._descriptors.pop(thread).fd)

    def _resume(self, thread: int, event: int, signal: int) -> None:
        if event == EVENT_STOP and signal != SIGTRAP:
            libc.ptrace(LISTEN, thread, 0, 0)  # stopped by a signal, until SIGCONT
            return
        if event == EVENT_SECCOMP:
            self._start_call(Call(thread))
        elif event == EVENT_EXEC:
            self._forget(thread)  # the new program has new registers
        elif signal == END_OF_CALL:
            self._end_call(thread)
        passed_on = 0 if event or signal == END_OF_CALL else signal
        libc.ptrace(TO_END_OF_CALL if thread in self._changed else CONTINUE, thread, 0, passed_on)

    def _start_call(self, stopped: Call) -> None:
        """Apply the answer. A call that it changes is put back as it was when it ends."""
        try:
            answer = self._answer(stopped)
            if answer is None:
                return
            if isinstance(answer, dict):
                stopped.set_paths(answer)
        except Exception as error:  # whatever a run passes, it gets an error and the tracer goes on
            answer = -(getattr(error, "errno", None) or errno.EPERM)
        if isinstance(answer, int):
            stopped.registers[RESULT] = answer
            stopped.set_number(-1)
            return
        if isinstance(answer, Descriptor):
            self._await_descriptor(stopped, answer)
        self._changed[stopped.thread] = stopped

    def _await_descriptor(self, stopped: Call, descriptor: Descriptor) -> None:
        # Signals are held back meanwhile, or a timer would make the call fail with EINTR.
        mask = self._signal_masks[stopped.thread] = ctypes.create_string_buffer(8)
        libc.ptrace(GET_SIGNAL_MASK, stopped.thread, 8, mask)
        libc.ptrace(SET_SIGNAL_MASK, stopped.thread, 8, b"\xff" * 8)
        self._descriptors[stopped.thread] = descriptor
        stopped.registers[ARGUMENTS[1]] = RECEIVE_MARK
        stopped.registers[NUMBER] = numbers()["dup"]
        stopped.set_number(numbers()["dup"])

    def _end_call(self, thread: int) -> None:
        if thread in self._restarting:  # this stop is at the start of the repeated call
            self._restarting.remove(thread)
            return
        now = Call(thread)
        if thread in self._descriptors and now.registers[RESULT] == TO_BE_RESTARTED:
            self._restarting.add(thread)  # a signal came just before it was held back, so the kernel repeats the wait
            return
        before = self._changed[thread]
        for index, value in zip(ARGUMENTS, before.arguments, strict=True):
            if index != RESULT:
                now.registers[index] = value
        now.registers[NUMBER] = before.number
        now.store()
        if thread in self._descriptors:
            libc.ptrace(SET_SIGNAL_MASK, thread, 8, self._signal_masks[thread])
        self._forget(thread)

    def _deliver_descriptors(self) -> None:
        while True:
            request = ctypes.create_string_buffer(80)
            if libc.ioctl(self._listener, ctypes.c_ulong(RECEIVE), request) < 0:
                continue  # the caller has ended
            identifier, thread = struct.unpack_from("QI", request)
            try:
                result, error = self._deliver(identifier, self._descriptors[thread]), 0
            except (OSError, KeyError) as failure:
                result, error = 0, getattr(failure, "errno", errno.EBADF)
            libc.ioctl(self._listener, ctypes.c_ulong(SEND), struct.pack("QqiI", identifier, result, -error, 0))

    def _deliver(self, identifier: int, given: Descriptor) -> int:
        replaces = given.replacing is not None
        request = struct.pack("QIIII", identifier, replaces, given.fd, given.replacing or 0, given.close_on_exec)
        number = call("ioctl", self._listener, ADD_FD, request)
        return 0 if replaces else number


def _transfer(request: int, thread: int, which: int, registers: "ctypes.Array[Any]") -> None:
    if libc.ptrace(request, thread, which, _Span(ctypes.addressof(registers), ctypes.sizeof(registers))) < 0:
        raise OSError(ctypes.get_errno(), "ptrace")
