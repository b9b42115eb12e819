"""Skills in a local folder, kept up to date as it is edited."""

from __future__ import annotations

import os
import threading
import time
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from langchain_agent_skills._util import call_maybe_async
from langchain_agent_skills.errors import SourceError
from langchain_agent_skills.skill import Diagnostic, Listing
from langchain_agent_skills.sources.base import SkillSource, logger
from langchain_agent_skills.sources.folder.folders import stamp
from langchain_agent_skills.sources.folder.scan import Scan
from langchain_agent_skills.sources.folder.watch import Watcher
from langchain_agent_skills.sources.redaction import public_url

if TYPE_CHECKING:
    from langgraph.runtime import Runtime

# How long a look is good for where a large library cannot be watched, so that each costs a comparison of every stamp.
_FRESH_SECONDS = 1.0
_SWEEP_SECONDS = 60.0


class DirectorySource(SkillSource):
    """Every skill at or below a local folder. An edit shows at the next call.

    A library of over 200 skills keeps its parsed entries and its search index in the cache,
    so a new process only compares time stamps.

    Args:
        path: A folder of skills at any depth, a plugin, one skill's folder, or one `SKILL.md`.

    Raises:
        SourceError: There is nothing at `path`.

    Example:
        ```python
        toolkit = SkillToolkit(DirectorySource("skills").granted("weather", network=["api.example.com"]))
        ```
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = self.local_path = Path(path).expanduser().absolute()
        if not os.path.exists(self.path):
            place = public_url(os.fspath(path)) if "://" in os.fspath(path) else self.path
            raise SourceError(f"There is no skill folder at {place}.")
        self._scan: Scan | None = None
        self._identity: object = None
        self._scanned: Listing | None = None
        self._listing = Listing()
        self._fresh_until = self._sweep_at = 0.0
        self._looks_begun = self._last_look = 0
        self._swept: set[str] = set()
        self._watcher = Watcher()
        self._lock = threading.Lock()
        self._is_updating = False

    async def get_skills(self, runtime: Runtime[Any]) -> Listing:
        """Return the skills as they are now. They are the same for every caller."""
        if time.monotonic() >= self._fresh_until:
            await call_maybe_async(self._look_after, self._looks_begun)
        return self._listing

    def refresh(self) -> None:
        """Compare every time stamp now, which finds the edits that no watch has reported. It blocks."""
        with self._lock:
            self._look(trust_watch=False)

    def _look_after(self, looks_begun: int) -> None:
        """Calls that arrive together share one look, provided that it began after they did."""
        with self._lock:
            if self._last_look <= looks_begun and time.monotonic() >= self._fresh_until:
                self._look(trust_watch=True)

    def _look(self, *, trust_watch: bool) -> None:
        self._looks_begun += 1
        listing = self._current_scan(trust_watch).listing
        if listing is not self._scanned:
            self._scanned, self._listing = listing, self._report(listing)
        self._last_look = self._looks_begun
        if self._watcher.has_failed:
            self._fresh_until = time.monotonic() + _FRESH_SECONDS

    def _current_scan(self, trust_watch: bool) -> Scan:
        # The folder may have been replaced, or a link to it aimed elsewhere, and no watch tells of that.
        known = stamp(str(self.path))
        identity = os.path.realpath(self.path), known and known[0]
        # An update that an error cut short has lost its events.
        scan = self._scan if identity == self._identity and not self._is_updating else None
        self._is_updating = True
        if scan is None:
            self._watcher = Watcher()
            scan = Scan(self.path, keep=True, look_above=True, watch=self._watcher.add)
            self._sweep_at = time.monotonic() + _SWEEP_SECONDS
        else:
            touched = self._watcher.touched()
            if touched is not None:
                touched.update(self._sweep(scan))
            scan.update(touched if trust_watch else None)
        self._scan, self._identity, self._is_updating = scan, identity, False
        return scan

    def _sweep(self, scan: Scan) -> list[str]:
        """Compare every time stamp now and then, on a thread, and return what the last sweep found.

        No watch hears of an edit that another machine makes on a network drive.
        """
        if time.monotonic() >= self._sweep_at:
            self._sweep_at = time.monotonic() + _SWEEP_SECONDS
            threading.Thread(target=lambda: self._swept.update(scan.stale_folders()), daemon=True).start()
        return [self._swept.pop() for _ in range(len(self._swept))]

    def _report(self, listing: Listing) -> Listing:
        if listing.diagnostics is not self._listing.diagnostics:
            reported = set(self._listing.diagnostics)
            for diagnostic in listing.diagnostics:
                if diagnostic.level == "error" and diagnostic not in reported:
                    logger.warning("%s", diagnostic)
        if listing.for_model or listing.skills:  # sorted here, which spares the event loop
            return listing
        empty = Diagnostic("warning", "No skill was found here.", "A skill is a folder with a SKILL.md.", self.path)
        warnings.warn(str(empty), stacklevel=1)
        return Listing((), (*listing.diagnostics, empty))
