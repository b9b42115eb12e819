"""An on-disk cache of the downloaded versions of one remote source."""

import contextlib
import hashlib
import json
import os
import re
import shutil
import stat
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from langchain_agent_skills._util import cache_dir
from langchain_agent_skills.errors import SourceError
from langchain_agent_skills.sources.fetched.unpacking import Unpacked

_MONTH_SECONDS = 30 * 24 * 3600
_MANIFEST = "manifest.json"
_WORK = "work"


def fingerprint(*parts: object) -> str:
    """Return a file name that stands for `parts` and shows nothing of them."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Manifest:
    """What a version held when it was added. Any process can tell from it that files have gone since."""

    root_name: str
    sizes: dict[str, int]
    """The size of each file, by its name below the root."""
    left_out: dict[str, str]
    garbled: list[str]


def are_intact(root: Path, sizes: Mapping[str, int]) -> bool:
    """Tell whether each of these files is below `root`, with its size."""
    try:
        return all(os.lstat(f"{root}/{name}").st_size == size for name, size in sizes.items())
    except OSError:
        return False


class VersionCache:
    """The downloaded versions of one remote source. Each appears whole, by a rename, and is never edited.

    Every method blocks.

    Args:
        label: Starts the folder's name, for people who look at the cache.
        identity: Whatever tells this source from all others, credentials included. Only its hash is stored.
    """

    def __init__(self, label: str, *identity: object) -> None:
        name = re.sub(r"[^a-z0-9]+", "-", label.lower())[:40]
        self._preferred = cache_dir() / "sources" / f"{name}-{fingerprint(*identity)}"
        self._folder: Path | None = None
        self._verified: set[str] = set()

    def folder(self) -> Path:
        """Return the folder that holds the versions. If the cache is read-only, that is a private copy of it."""
        if self._folder is None:
            self._folder = _writable(self._preferred)
        return self._folder

    def has(self, version: str) -> bool:
        """Tell whether `version` is here. Every file is looked at the first time, and again after `doubt`."""
        self.touch(version)
        if version in self._verified and (self.folder() / version / _MANIFEST).exists():
            return True
        self.doubt(version)
        try:
            manifest = self.manifest(version)
        except (OSError, ValueError, TypeError):
            return False
        if not are_intact(self.folder() / version / manifest.root_name, manifest.sizes):
            return False
        self._verified.add(version)
        return True

    def doubt(self, version: str) -> None:
        """Make the next `has` look at every file of `version`."""
        self._verified.discard(version)

    def touch(self, version: str) -> None:
        """Count `version` as used now, which keeps it from being removed."""
        with contextlib.suppress(OSError):
            os.utime(self.folder() / version)

    def manifest(self, version: str) -> Manifest:
        """Return the manifest of a version that is here."""
        return Manifest(**json.loads((self.folder() / version / _MANIFEST).read_bytes()))

    @contextlib.contextmanager
    def staging(self, timeout: float) -> Iterator[Path]:
        """Lock out other writers, and lend an empty folder that is deleted afterwards."""
        from filelock import FileLock

        folder = self.folder()
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A search for local skills skips virtual environments, so cached skills never pass for local ones.
        (folder.parent / "pyvenv.cfg").touch()
        work = folder / _WORK
        work.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "lock", timeout=timeout):
            for leftover in work.iterdir():  # from a process that was killed
                shutil.rmtree(leftover, ignore_errors=True)
            with _scratch_in(work) as staging:
                yield staging

    def add(self, version: str, unpacked: Unpacked, staging: Path) -> None:
        """Move in what was unpacked in `staging`, in place of a damaged copy if there is one."""
        if self.has(version):
            return
        root = unpacked.root
        sizes = {path.relative_to(root).as_posix(): path.lstat().st_size for path in root.rglob("*") if path.is_file()}
        manifest = Manifest(root.name, sizes, unpacked.left_out, unpacked.garbled)
        (root.parent / _MANIFEST).write_text(json.dumps(asdict(manifest)), "utf-8")
        self.remove([version], staging)
        root.parent.rename(self.folder() / version)

    def versions(self) -> list[str]:
        """List the versions that are here, whole or not."""
        try:
            with os.scandir(self.folder()) as entries:
                return [entry.name for entry in entries if entry.is_dir() and entry.name != _WORK]
        except FileNotFoundError:
            return []

    def is_unused(self, version: str, seconds: float) -> bool:
        """Tell whether no process has used `version` in the last `seconds`."""
        try:
            return time.time() - (self.folder() / version).stat().st_mtime > seconds
        except FileNotFoundError:
            return False

    def remove(self, versions: Iterable[str], staging: Path) -> None:
        """Move `versions` into `staging`, so that each goes at once, and is deleted with it."""
        for version in versions:
            self.doubt(version)
            with contextlib.suppress(FileNotFoundError):
                (self.folder() / version).rename(staging / f"removed-{version}")

    def current(self) -> str | None:
        """Return what `set_current` last wrote, in any process."""
        try:
            return (self.folder() / "current").read_text("utf-8")
        except FileNotFoundError:
            return None

    def set_current(self, text: str, staging: Path) -> None:
        """Record what the origin has now, and remove the versions that nobody has used for a month."""
        (staging / "current").write_text(text, "utf-8")
        (staging / "current").replace(self.folder() / "current")
        self.remove([version for version in self.versions() if self.is_unused(version, _MONTH_SECONDS)], staging)


def remove_caches(label: str) -> None:
    """Delete the folder of every `VersionCache` with this label."""
    for cache in (cache_dir() / "sources", _spare_cache()):
        for folder in cache.glob(f"{label}-*"):
            shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def _scratch_in(parent: Path) -> Iterator[Path]:
    """Lend an empty folder. A `TemporaryDirectory` would also be deleted when a forked child exits."""
    folder = Path(tempfile.mkdtemp(prefix="staging-", dir=parent))
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _writable(preferred: Path) -> Path:
    nearest = next(folder for folder in (preferred, *preferred.parents) if os.path.exists(folder))
    if os.access(nearest, os.W_OK):
        return preferred
    try:
        return _private_copy(preferred)
    except OSError:  # nothing can be written anywhere, but what is cached can still be served
        return preferred


def _spare_cache() -> Path:
    """One place for each cache and user, so that restarts do not pile up temporary folders."""
    user = 0 if sys.platform == "win32" else os.getuid()  # on Windows, each user has a temporary folder
    return Path(tempfile.gettempdir(), f"langchain-agent-skills-{fingerprint(cache_dir(), user)}")


def _private_copy(read_only: Path) -> Path:
    cache = _spare_cache()
    cache.mkdir(mode=0o700, exist_ok=True)
    status = cache.lstat()
    if sys.platform != "win32" and (status.st_uid, status.st_mode) != (os.getuid(), stat.S_IFDIR | 0o700):
        raise SourceError(f"The cache is read-only, and {cache}, which would stand in for it, is not private.")
    copy = cache / read_only.name
    if read_only.is_dir() and not copy.exists():
        with _scratch_in(cache) as aside:
            copied = Path(shutil.copytree(read_only, aside / "copy", symlinks=True))
            for path in (copied, *copied.rglob("*")):
                if not path.is_symlink():
                    path.chmod(path.stat().st_mode | stat.S_IWUSR)
            with contextlib.suppress(OSError):  # another process got there first
                copied.rename(copy)
    return copy
