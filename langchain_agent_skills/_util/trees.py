"""Removing a folder that untrusted code has filled."""

import itertools
import os
import stat
import sys
import uuid
from contextlib import suppress


def remove_tree(folder: str | os.PathLike[str]) -> None:
    """Remove `folder` as far as that can be done, whatever its depth and modes. No link is followed.

    `shutil.rmtree` recurses, and stops at a folder that its owner may not write.
    """
    top = os.fspath(folder)
    if os.path.islink(top):
        return
    names = (f"{uuid.uuid4().hex[:8]}-{number}" for number in itertools.count())
    pending = [top]
    while pending:
        here = pending.pop()
        with suppress(OSError):
            os.chmod(here, 0o700)
            with os.scandir(here) as listed:
                entries = list(listed)
            for entry in entries:
                with suppress(OSError):
                    if not entry.is_dir(follow_symlinks=False):
                        make_removable(entry.path)
                        os.unlink(entry.path)
                        continue
                    # Moved to the top, so that no path grows too long for the system.
                    os.chmod(entry.path, 0o700)
                    os.rename(entry.path, moved := os.path.join(top, next(names)))
                    pending.append(moved)
            if here != top:
                os.rmdir(here)
    with suppress(OSError):
        os.rmdir(top)


def make_removable(path: str) -> None:
    """Windows neither removes nor replaces a read-only file, and git makes all its objects so."""
    if sys.platform == "win32":
        with suppress(OSError):
            mode = os.lstat(path).st_mode
            if stat.S_ISREG(mode) and not mode & stat.S_IWRITE:
                os.chmod(path, mode | stat.S_IWRITE)
