"""Skills in a local folder, kept up to date as it is edited."""

import os
import time
import warnings
from pathlib import Path
from typing import Any

from langgraph.runtime import Runtime

from langchain_agent_skills._util.bridge import call_maybe_async
from langchain_agent_skills._util.locks import Lock
from langchain_agent_skills.errors import SourceError
from langchain_agent_skills.skill.diagnostic import Diagnostic
from langchain_agent_skills.skill.listing import Listing
from langchain_agent_skills.sources.base import SkillSource, logger
from langchain_agent_skills.sources.remote import public_url
from langchain_agent_skills.sources.scan import Scan, stamp
from langchain_agent_skills.sources.watch import Watcher

_FRESH_SECONDS = 1.0
# Below this many paths, comparing time stamps takes about a millisecond, and works on network drives too.
_WATCH_ABOVE = 500


class DirectorySource(SkillSource):
    """Every skill at or below `path`, which is a folder or one `SKILL.md`. Edits show within two seconds."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        if not self.path.exists():
            place = public_url(os.fspath(path)) if "://" in os.fspath(path) else self.path
            raise SourceError(f"There is no skill folder at {place}.")
        self._scan: Scan | None = None
        self._listing = Listing()
        self._fresh_until = 0.0
        self._watcher: Watcher | None = None
        self._lock = Lock()

    async def get_skills(self, runtime: Runtime[Any]) -> Listing:
        if time.monotonic() >= self._fresh_until:
            await call_maybe_async(self._refresh)
        return self._listing

    def _refresh(self) -> None:
        with self._lock:
            started = time.monotonic()
            if started < self._fresh_until:
                return
            previous = self._scan
            if previous is None or self._has_changed(previous):
                self._scan = Scan(self.path, previous)
                if previous is None or self._scan.listing is not previous.listing:
                    self._listing = self._report(self._scan.listing)
            self._fresh_until = min(time.monotonic(), started + _FRESH_SECONDS / 2) + _FRESH_SECONDS

    def _has_changed(self, scan: Scan) -> bool:
        root = str(self.path)
        if stamp(root) != scan.stamps[root]:
            self._watcher = None  # the folder may have been replaced, and its watch gone with it
            return True
        if len(scan.stamps) > _WATCH_ABOVE:
            # Set here, not at the first scan, so that a short-lived program never pays for a watch.
            real = os.path.realpath(root)
            paths = sorted({real, *(target for target in scan.linked if not target.startswith(real + os.sep))})
            if self._watcher is None or self._watcher.paths != paths:
                self._watcher = Watcher(paths)
            elif self._watcher.is_quiet:
                return False
            self._watcher.reset()
        return not scan.is_current()

    def _report(self, listing: Listing) -> Listing:
        for diagnostic in listing.diagnostics:
            if diagnostic.level == "error" and diagnostic not in self._listing.diagnostics:
                logger.warning("%s", diagnostic)
        if listing.skills:
            return listing
        empty = Diagnostic("warning", "No skill was found here.", "A skill is a folder with a SKILL.md.", self.path)
        warnings.warn(str(empty), stacklevel=1)
        return Listing((), (*listing.diagnostics, empty))
