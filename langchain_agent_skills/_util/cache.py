"""Where downloaded skills, installed packages and vectors are kept, and what stands in where that cannot be written."""

import os
import stat
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs

_NAME = "langchain-agent-skills"


def cache_dir() -> Path:
    """Return the cache folder, which may not exist yet, or be read-only. No script can write in it."""
    if chosen := os.environ.get("LANGCHAIN_AGENT_SKILLS_CACHE"):
        return Path(chosen).expanduser().absolute()
    with suppress(RuntimeError):  # the user has no home
        usual = platformdirs.user_cache_path(_NAME)
        if usual.is_absolute() and (can_write(usual) or has_entries(usual)):
            return usual
    return spare_folder() / "cache"


def writable_cache_dir() -> Path:
    """Return where new entries go: the cache, unless that was filled and then made read-only, as in an image."""
    cache = cache_dir()
    if os.path.isdir(cache) and not can_write(cache):
        with suppress(OSError):  # nothing can be written anywhere, but what is cached can still be served
            return spare_folder() / "cache"
    return cache


def can_write(folder: Path) -> bool:
    """Tell whether files can be put in the absolute `folder`, once it is made."""
    nearest = _nearest(folder)
    return os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK)


def is_noexec(folder: Path) -> bool:
    """Tell whether the absolute `folder` is on a mount from which no program or compiled module can be loaded."""
    return sys.platform == "linux" and bool(os.statvfs(_nearest(folder)).f_flag & os.ST_NOEXEC)


def _nearest(folder: Path) -> Path:
    return next(filter(os.path.exists, (folder, *folder.parents)), folder)


def has_entries(folder: Path) -> bool:
    """Tell whether `folder` can be read and holds anything."""
    with suppress(OSError), os.scandir(folder) as entries:
        return next(entries, None) is not None
    return False


def spare_folder() -> Path:
    """Return this user's private folder among the temporary files, and make it if needed. A restart finds it again."""
    usual = _usual_spare_folder()
    if found := existing_spare_folder():
        return found
    with suppress(FileExistsError):
        usual.mkdir(mode=0o700)
    if _is_private(usual):
        return usual
    made = Path(tempfile.mkdtemp(prefix=f"{usual.name}-", dir=usual.parent))  # somebody else has taken the name
    if not _is_private(made):
        made.rmdir()
        raise PermissionError(f"No private folder can be made in {usual.parent}. Set TMPDIR to another folder.")
    return made


def existing_spare_folder() -> Path | None:
    """Return what `spare_folder` has made, or None."""
    with suppress(OSError):
        usual = _usual_spare_folder()
        if _is_private(usual):
            return usual
        return next(filter(_is_private, sorted(usual.parent.glob(f"{usual.name}-*"))), None)
    return None


def _usual_spare_folder() -> Path:
    user = 0 if sys.platform == "win32" else os.geteuid()  # on Windows, each user has a temporary folder
    return Path(tempfile.gettempdir(), f"{_NAME}-{user}")


def _is_private(folder: Path) -> bool:
    """Tell whether this is a real folder, and no link, that only this user can enter."""
    try:
        status = folder.lstat()
    except OSError:
        return False
    is_ours = sys.platform == "win32" or (status.st_uid == os.geteuid() and not status.st_mode & 0o077)
    return is_ours and stat.S_ISDIR(status.st_mode)
