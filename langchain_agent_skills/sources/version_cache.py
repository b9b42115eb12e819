"""One origin's folder in the cache. Each version appears whole, by a rename, and never changes afterwards."""

import contextlib
import hashlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from langchain_agent_skills._util.cache import cache_dir
from langchain_agent_skills._util.lru import LRU
from langchain_agent_skills.skill.diagnostic import Diagnostic
from langchain_agent_skills.skill.listing import Listing
from langchain_agent_skills.sources.scan import Scan
from langchain_agent_skills.sources.unpack import LEFT_OUT

_KEPT_SECONDS = 30 * 24 * 3600


def fingerprint(*parts: object) -> str:
    """A name for a file that stands for `parts` and shows nothing of them."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


class VersionCache:
    """The cached versions of the origin that `identity` tells from all others. `label` is for people."""

    def __init__(self, label: str, *identity: object) -> None:
        name = re.sub(r"[^a-z0-9]+", "-", label.lower())[:40]
        self.path = cache_dir() / "sources" / f"{name}-{fingerprint(*identity)}"
        self._listings: LRU[Listing] = LRU(1)

    def has(self, version: str) -> bool:
        """Whether `version` is here. Asking counts as a use, which keeps it from being removed."""
        try:
            os.utime(self.path / version)
        except FileNotFoundError:
            return False
        except OSError:  # a read-only cache still serves
            return (self.path / version).is_dir()
        return True

    @contextlib.contextmanager
    def staging(self, timeout: float) -> Iterator[Path]:
        """Lock out other writers, and lend an empty folder to build a version in."""
        from filelock import FileLock

        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A search for local skills skips virtual environments, so cached skills never pass for local ones.
        (self.path.parent / "pyvenv.cfg").touch()
        (work := self.path / "work").mkdir(parents=True, exist_ok=True)
        with FileLock(self.path / "lock", timeout=timeout):
            for leftover in work.iterdir():  # from a process that was killed
                shutil.rmtree(leftover, ignore_errors=True)
            with tempfile.TemporaryDirectory(prefix="staging-", dir=work, ignore_cleanup_errors=True) as folder:
                yield Path(folder)

    def add(self, version: str, folder: Path) -> None:
        """Move in a finished folder from `staging`."""
        if not self.has(version):
            folder.rename(self.path / version)

    def remove_unused(self, staging: Path) -> None:
        """Move the versions that no process has used for a month into `staging`, which is then deleted."""
        for folder in self.path.iterdir():
            with contextlib.suppress(OSError):
                if folder.is_dir() and time.time() - folder.stat().st_mtime > _KEPT_SECONDS:
                    folder.rename(staging / folder.name)

    def current(self) -> str | None:
        """What `set_current` last wrote, in any process."""
        try:
            return (self.path / "current").read_text("utf-8")
        except FileNotFoundError:
            return None

    def set_current(self, text: str, staging: Path) -> None:
        (staging / "current").write_text(text, "utf-8")
        (staging / "current").replace(self.path / "current")
        self.remove_unused(staging)

    def listing(self, version: str, origin: str) -> Listing:
        """The skills in `version`, as the same object each time."""
        return self._listings.get_or_make(version, lambda: _read_version(self.path / version, origin))

    def find(self, version: str | None, origin: str) -> Listing | None:
        """Like `listing`, for a version that may not be here."""
        return self.listing(version, origin) if version and self.has(version) else None


def _read_version(folder: Path, origin: str) -> Listing:
    """List the skills in a folder that `unpack` made."""
    found = Scan(folder).listing
    diagnostics = list(found.diagnostics)
    if (folder / LEFT_OUT).exists():
        for note in (folder / LEFT_OUT).read_text("utf-8").splitlines():
            diagnostics.append(Diagnostic("error", f"Left out of {origin}: {note}.", "Commit the files themselves."))
    if not found:
        diagnostics.append(Diagnostic("warning", f"No skill was found in {origin}.", "A skill needs a SKILL.md."))
    return Listing((replace(skill, origin=origin) for skill in found), diagnostics)
