"""A run's private folder, which is removed even if its worker is killed."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from langchain_agent_skills._util import remove_tree

_PREFIX = "skill-scratch-"


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """Lend a new folder in `parent`, or else among the temporary files, and clear up after dead workers there."""
    parent = (parent or Path(tempfile.gettempdir())).resolve()
    _remove_abandoned(parent)
    with ExitStack() as cleanup:
        draft = Path(tempfile.mkdtemp(prefix="skill-", dir=parent))
        cleanup.enter_context(_locked(draft))
        # It gets the name that others look for only once it is locked.
        folder = draft.rename(parent / draft.name.replace("skill-", _PREFIX, 1))
        cleanup.callback(remove_tree, folder)
        yield folder


def _remove_abandoned(parent: Path) -> None:
    with suppress(OSError):
        for name in os.listdir(parent):
            if name.startswith(_PREFIX):
                with suppress(OSError), _locked(parent / name):
                    remove_tree(parent / name)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Hold a lock that the kernel frees when this process dies. Raise `OSError` if it is not ours to take."""
    if sys.platform == "win32":
        with _locked_beside(folder):
            yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        if os.fstat(descriptor).st_uid != os.geteuid():
            raise PermissionError(f"{folder} belongs to another user.")
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def _locked_beside(folder: Path) -> Iterator[None]:
    """Windows locks no folder, so lock a file named after the part of its name that the renaming keeps."""
    from filelock import FileLock

    file = folder.with_name(f"skill-{folder.name.rpartition('-')[2]}.lock")
    lock = FileLock(file, thread_local=False)
    lock.acquire(blocking=False)  # its `Timeout` is an `OSError`
    try:
        yield
    finally:
        lock.release()
        with suppress(OSError):
            file.unlink()
