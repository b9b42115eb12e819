"""The shared sets: folders of the cache that are filled once, named after what they hold, and only read by runs.

A run holds a shared lock on each set that it uses, and a set is removed only under an exclusive one.
"""

import asyncio
import hashlib
import json
import logging
import math
import os
import re
import sys
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from langchain_agent_skills._util import cache_dir, remove_tree, writable_cache_dir
from langchain_agent_skills.errors import ConfigurationError, SkillError
from langchain_agent_skills.packages.package import Package
from langchain_agent_skills.skill import Emit

INSTALL_TIMEOUT = 900
LIMIT_VARIABLE = "LANGCHAIN_AGENT_SKILLS_MAX_INSTALL_MB"
TOTAL_VARIABLE = "LANGCHAIN_AGENT_SKILLS_MAX_PACKAGES_MB"
_DEFAULT_MEGABYTES = {LIMIT_VARIABLE: 2048, TOTAL_VARIABLE: 8192}
_INVENTORY = ".inventory.json"
"""Lists a set's folders and its size. Its own time is that of the set's last use."""
_SECONDS_BETWEEN_MARKS = 600
logger = logging.getLogger("langchain_agent_skills.execution.packages")
Fill = Callable[[Path], Awaitable[None]]
"""Fills an empty folder, whose parent is free for its temporary files."""


class InstallError(SkillError):
    """Packages could not be installed, so the run did not start.

    Args:
        message: What failed, and why.
        packages: Those that were tried together. A remote runner names none.
        cause: The reason alone, in the installer's words.
    """

    def __init__(self, message: str, packages: Sequence[Package] = (), cause: str | None = None) -> None:
        super().__init__(message)
        self.packages = packages
        self.cause = message if cause is None else cause


@dataclass(frozen=True)
class Install:
    """One install: what it is of, who watches it, and how it is stopped."""

    names: str
    emit: Emit
    cancelled: threading.Event
    in_use: ExitStack
    """No set that it returns is removed until this is closed."""
    packages: Sequence[Package] = ()

    async def folder(self, identity: object, fill: Fill) -> Path:
        """Return the set for `identity`. If no thread or process has yet made it whole, `fill` a new one."""
        places = await asyncio.to_thread(_folders_for, identity)
        for folder in places:
            if await asyncio.to_thread(self._take, folder):
                return folder
        folder = places[-1]
        try:
            async with self._turn(folder):
                if not await asyncio.to_thread(self._take, folder):
                    await self._make(folder, fill)
        except OSError as error:
            advice = "LANGCHAIN_AGENT_SKILLS_CACHE must name a folder that can be written."
            raise self.failure(f"{error.strerror or error}. {advice}") from error
        return folder

    def progress(self, text: str) -> None:
        """Tell the application how it is going."""
        logger.info("%s", _without_credentials(text).rstrip())
        self.emit("progress", _without_credentials(text))

    def failure(self, cause: str) -> InstallError:
        """Return the error to raise."""
        cause = _without_credentials(cause)
        return InstallError(f"Could not install {self.names}: {cause}", self.packages, cause)

    def too_large(self) -> InstallError:
        """Return the error for a set that is over the limit."""
        limit = limit_in_bytes(LIMIT_VARIABLE) / 2**20
        return self.failure(f"they take over {limit:g} MB. The application can raise {LIMIT_VARIABLE}.")

    def _take(self, folder: Path) -> bool:
        """Start to use a set, if it is whole."""
        with ExitStack() as held, suppress(OSError):
            _lock(folder, held, to_remove=False)
            if not _is_whole(folder):
                return False
            self.in_use.enter_context(held.pop_all())
            with suppress(OSError):  # a warm cache may be read-only
                if time.time() - _last_use(folder) > _SECONDS_BETWEEN_MARKS:
                    os.utime(folder / _INVENTORY)
            return True
        return False

    @asynccontextmanager
    async def _turn(self, folder: Path) -> AsyncIterator[None]:
        import filelock

        await asyncio.to_thread(folder.parent.mkdir, parents=True, exist_ok=True)
        lock = filelock.FileLock(folder.with_suffix(".lock"), thread_local=False)
        while not lock.is_locked:
            if self.cancelled.is_set():
                raise SkillError("The run was cancelled.")
            with suppress(filelock.Timeout):
                await asyncio.to_thread(lock.acquire, timeout=0.2)
        try:
            yield
        finally:
            await asyncio.to_thread(lock.release)

    async def _make(self, folder: Path, fill: Fill) -> None:
        staging = folder.with_suffix(".partial")
        try:
            await fill(await asyncio.to_thread(_empty_target, staging))
            await asyncio.to_thread(self._publish, staging / "target", folder)
        finally:
            await asyncio.to_thread(remove_tree, staging)

    def _publish(self, target: Path, folder: Path) -> None:
        if _write_inventory(target) > limit_in_bytes(LIMIT_VARIABLE):
            raise self.too_large()
        _lock(target, self.in_use, to_remove=False)
        remove_tree(folder)  # one that has lost files
        target.rename(folder)
        _evict(folder.parent)


def limit_in_bytes(variable: str) -> int:
    """Return one of the two limits, which the environment gives in megabytes."""
    try:
        limit = float(os.environ.get(variable) or _DEFAULT_MEGABYTES[variable])
    except ValueError:
        limit = math.nan
    if not limit > 0:
        raise ConfigurationError(f"{variable} must be a number of megabytes above zero.")
    return int(min(limit, 2**40) * 2**20)


def _folders_for(identity: object) -> list[Path]:
    """Return where a set may be. A new one goes in the last."""
    name = hashlib.sha256(ascii(identity).encode()).hexdigest()[:32]
    return [cache / "packages" / name for cache in dict.fromkeys((cache_dir(), writable_cache_dir()))]


def _lock(folder: Path, held: ExitStack, *, to_remove: bool) -> None:
    """Lock a set until `held` is closed or this process dies. Raise `OSError` if that is not possible."""
    if sys.platform == "win32":  # folders cannot be locked there, so none is known to be unused
        if to_remove:
            raise PermissionError(folder)
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    held.callback(os.close, descriptor)
    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if to_remove else fcntl.LOCK_SH)
    if not os.path.samestat(os.fstat(descriptor), os.stat(folder)):  # it was replaced while this waited
        raise FileNotFoundError(folder)


def _empty_target(staging: Path) -> Path:
    """Make room for an install, and remove what killed workers were installing. A live install holds its lock."""
    import filelock

    for other in staging.parent.glob("*.partial"):
        with suppress(filelock.Timeout, RuntimeError), filelock.FileLock(other.with_suffix(".lock"), timeout=0):
            remove_tree(other)
    remove_tree(staging)
    (staging / "target").mkdir(parents=True)
    return staging / "target"


def _write_inventory(target: Path) -> int:
    """Note how many entries each folder has, and its time, which changes when one is removed. Return the size."""
    (target / _INVENTORY).unlink(missing_ok=True)  # a package's file of this name may be linked elsewhere
    (target / _INVENTORY).touch()
    folders = {
        os.path.relpath(folder, target): (os.stat(folder).st_mtime_ns, len(inner) + len(files))
        for folder, inner, files in os.walk(target)
        if not folder.endswith("__pycache__")
    }
    size = _measure(target)
    (target / _INVENTORY).write_text(json.dumps({"bytes": size, "folders": folders}), "utf-8")
    return size


def _is_whole(folder: Path) -> bool:
    """Tell whether a folder still has all its files. A cleaner of old files takes some and leaves the rest."""
    try:
        for name, (changed, entries) in json.loads((folder / _INVENTORY).read_bytes())["folders"].items():
            inner = f"{folder}/{name}"
            if os.stat(inner).st_mtime_ns != changed and len(os.listdir(inner)) < entries:
                return False
    except (OSError, ValueError, KeyError):
        return False
    return True


def _evict(parent: Path) -> None:
    """Remove the sets that have gone unused for longest, until the rest are within the limit."""
    sizes = {folder: _size(folder) for folder in parent.iterdir() if not folder.suffix}
    excess = sum(sizes.values()) - limit_in_bytes(TOTAL_VARIABLE)
    for folder in sorted(sizes, key=_last_use):
        if excess <= 0:
            return
        with suppress(OSError), ExitStack() as held:
            _lock(folder, held, to_remove=True)
            # Under this name, what is left if the worker dies now is removed later.
            remove_tree(folder.rename(folder.with_suffix(".evicted.partial")))
            excess -= sizes[folder]


def _last_use(folder: Path) -> float:
    try:
        return (folder / _INVENTORY).stat().st_mtime
    except OSError:
        return 0


def _size(folder: Path) -> int:
    try:
        return int(json.loads((folder / _INVENTORY).read_bytes())["bytes"])
    except (OSError, ValueError, KeyError, TypeError):
        return _measure(folder)


def _measure(top: Path) -> int:
    size = 0
    for folder, _, files in os.walk(top):
        for name in files:
            with suppress(OSError):
                size += os.lstat(os.path.join(folder, name)).st_size
    return size


def _without_credentials(text: str) -> str:
    return re.sub(r"://[^/\s@]+@", "://", text)
