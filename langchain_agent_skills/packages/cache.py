"""Each set of packages is installed once, into a folder of the cache that is named after it."""

import hashlib
import json
import logging
import math
import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from langchain_agent_skills._util import cache_dir, remove_tree
from langchain_agent_skills.errors import ConfigurationError, SkillError
from langchain_agent_skills.packages.package import Package
from langchain_agent_skills.sandbox import Capture, Launch, run_process, supervised
from langchain_agent_skills.skill import Emit

INSTALL_TIMEOUT = 900
LIMIT_VARIABLE = "LANGCHAIN_AGENT_SKILLS_MAX_INSTALL_MB"
_DEFAULT_LIMIT_MB = 2048
_INVENTORY = ".inventory.json"
logger = logging.getLogger("langchain_agent_skills.execution.packages")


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
    packages: Sequence[Package] = ()

    def folder(self, identity: object, fill: Callable[[Path], None]) -> Path:
        """Return the folder for `identity`. If no thread or process has yet made it whole, `fill` a new one.

        `fill` gets an empty folder, whose parent is free for its temporary files.
        """
        folder = cache_dir() / "packages" / hashlib.sha256(ascii(identity).encode()).hexdigest()[:32]
        if _is_whole(folder):
            return folder
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with self._turn(folder):
                if not _is_whole(folder):
                    _remove_leftovers(folder.parent)
                    self._make(folder, fill)
        except OSError as error:
            advice = "LANGCHAIN_AGENT_SKILLS_CACHE must name a folder that can be written."
            raise self.failure(f"{error.strerror or error}. {advice}") from error
        return folder

    def run(
        self, argv: Sequence[str], env: Mapping[str, str], cwd: Path, watched: Callable[[], Iterable[Path]]
    ) -> None:
        """Run an installer, and stop it if the `watched` folders outgrow the limit."""
        limit, next_look, is_too_large = _limit_mb(), 0.0, False

        def should_stop(_: int) -> bool:
            nonlocal next_look, is_too_large
            if time.monotonic() > next_look:
                is_too_large = _megabytes(watched()) > limit
                next_look = time.monotonic() + 1
            return is_too_large or self.cancelled.is_set()

        output = [Capture(3000, emit=self.progress) for _ in ("stdout", "stderr")]
        launch = Launch(supervised(argv), env, cwd)
        code = run_process(launch, output[0], output[1], timeout=INSTALL_TIMEOUT, should_stop=should_stop)
        if self.cancelled.is_set():
            raise SkillError("The run was cancelled.")
        if is_too_large or _megabytes([cwd]) > limit:
            raise self.failure(f"they take over {limit:g} MB. The application can raise {LIMIT_VARIABLE}.")
        if code is None:
            raise self.failure(f"it took over {INSTALL_TIMEOUT} seconds.")
        if code != 0:
            raise self.failure(output[1].finish().strip())

    def progress(self, text: str) -> None:
        """Tell the application how it is going."""
        logger.info("%s", _without_credentials(text).rstrip())
        self.emit("progress", _without_credentials(text))

    def failure(self, cause: str) -> InstallError:
        """Return the error to raise."""
        cause = _without_credentials(cause)
        return InstallError(f"Could not install {self.names}: {cause}", self.packages, cause)

    @contextmanager
    def _turn(self, folder: Path) -> Iterator[None]:
        import filelock

        lock = filelock.FileLock(folder.with_suffix(".lock"))
        while not lock.is_locked:
            if self.cancelled.is_set():
                raise SkillError("The run was cancelled.")
            with suppress(filelock.Timeout):
                lock.acquire(timeout=0.2)
        try:
            yield
        finally:
            lock.release()

    def _make(self, folder: Path, fill: Callable[[Path], None]) -> None:
        staging = folder.with_suffix(".partial")
        remove_tree(staging)
        target = staging / "target"
        target.mkdir(parents=True)
        try:
            fill(target)
            _write_inventory(target)
            remove_tree(folder)
            target.rename(folder)
        finally:
            remove_tree(staging)


def _write_inventory(target: Path) -> None:
    """Note how many entries each folder has, and its time, which changes when one is removed."""
    (target / _INVENTORY).unlink(missing_ok=True)  # a package's file of this name may be linked elsewhere
    (target / _INVENTORY).touch()
    inventory = {
        os.path.relpath(folder, target): (os.stat(folder).st_mtime_ns, len(folders) + len(files))
        for folder, folders, files in os.walk(target)
        if not folder.endswith("__pycache__")
    }
    (target / _INVENTORY).write_text(json.dumps(inventory), "utf-8")


def _is_whole(folder: Path) -> bool:
    """Tell whether a folder still has all its files. A cleaner of old files takes some and leaves the rest."""
    try:
        for name, (changed, entries) in json.loads((folder / _INVENTORY).read_bytes()).items():
            inner = f"{folder}/{name}"
            if os.stat(inner).st_mtime_ns != changed and len(os.listdir(inner)) < entries:
                return False
    except (OSError, ValueError):
        return False
    return True


def _remove_leftovers(parent: Path) -> None:
    """Remove what killed workers were installing. A live install holds its lock."""
    import filelock

    for staging in parent.glob("*.partial"):
        with suppress(filelock.Timeout, RuntimeError), filelock.FileLock(staging.with_suffix(".lock"), timeout=0):
            remove_tree(staging)


def _limit_mb() -> float:
    try:
        limit = float(os.environ.get(LIMIT_VARIABLE) or _DEFAULT_LIMIT_MB)
    except ValueError:
        limit = math.nan
    if not limit > 0:
        raise ConfigurationError(f"{LIMIT_VARIABLE} must be a number of megabytes above zero.")
    return limit


def _megabytes(folders: Iterable[Path]) -> float:
    sizes = {}  # by inode, since a file may be linked from the installer's own cache
    for top in folders:
        for folder, _, files in os.walk(top):
            for name in files:
                with suppress(OSError):
                    status = os.lstat(os.path.join(folder, name))
                    sizes[status.st_ino] = status.st_size
    return sum(sizes.values()) / 2**20


def _without_credentials(text: str) -> str:
    return re.sub(r"://[^/\s@]+@", "://", text)
