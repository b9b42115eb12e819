"""A Windows job object, which ends a process tree when it is closed or the host dies."""

import sys
from collections.abc import Callable


def end_tree_on_close(pid: int) -> Callable[[], object]:
    """Put a process in a new job, and return the function that closes the job."""
    if sys.platform != "win32":
        raise OSError("Job objects exist only on Windows.")
    import ctypes
    from ctypes.wintypes import HANDLE

    kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    kernel.CreateJobObjectW.restype = kernel.OpenProcess.restype = HANDLE
    extended_limits, kill_on_close, set_quota_and_terminate = 9, 0x2000, 0x0101
    limits = (ctypes.c_uint32 * (36 if sys.maxsize > 2**32 else 28))()  # JOBOBJECT_EXTENDED_LIMIT_INFORMATION
    limits[4] = kill_on_close
    job = HANDLE(kernel.CreateJobObjectW(None, None))
    kernel.SetInformationJobObject(job, extended_limits, limits, ctypes.sizeof(limits))
    process = HANDLE(kernel.OpenProcess(set_quota_and_terminate, False, pid))
    kernel.AssignProcessToJobObject(job, process)
    kernel.CloseHandle(process)
    return lambda: kernel.CloseHandle(job)
