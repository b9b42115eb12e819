"""What every remote source shares: refresh in the background, the last good copy, and backing off."""

from __future__ import annotations

import asyncio
import atexit
import contextlib
import importlib
import itertools
import math
import os
import re
import threading
import time
from abc import abstractmethod
from concurrent.futures import Future, wait
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from langchain_agent_skills.errors import ConfigurationError, SourceError
from langchain_agent_skills.skill import Diagnostic, Listing
from langchain_agent_skills.sources.base import SkillSource, logger
from langchain_agent_skills.sources.redaction import Redactor

if TYPE_CHECKING:
    from langgraph.runtime import Runtime

# Without these two waits, a short-lived program would never get past the copy that its first run left.
_START_WAIT_SECONDS = 1.0
_EXIT_WAIT_SECONDS = 3.0
_MAX_BACKOFF_SECONDS = 60

_running: set[Future[Listing]] = set()
atexit.register(lambda: wait(_running.copy(), _EXIT_WAIT_SECONDS))
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_running.clear)  # a fork copies no thread


class RemoteSource(SkillSource):
    """Serves a copy of an origin, and checks the origin on a thread when a call finds that a check is due.

    Args:
        origin: The name that messages, the model and the approver see.
        refresh: The seconds between checks.
        timeout: The most seconds that a check may take.
        url: The origin's address. Its credentials are kept out of every message.
        options: Headers or the like. Their values are kept out of every message.
    """

    def __init__(self, origin: str, *, refresh: float, timeout: float, url: str = "", options: Any = None) -> None:
        self.origin = origin
        self._url = url
        if url and os.path.exists(place := url.removeprefix("file://")):
            self.local_path = Path(place).absolute()
        self._interval = refresh
        self._timeout = timeout
        self._redactor = Redactor(url, options, origin)

        self._lock = threading.Lock()
        self._good: Listing | None = None  # the last listing that the origin gave
        self._served: Listing | None = None  # the same, with a warning while the origin is down
        self._error = ""
        self._failures = 0
        self._due = 0.0
        self._is_expired = False
        self._process = os.getpid()
        self._check_numbers = itertools.count(1)
        self._newest_recorded = 0
        self._may_go_on: Future[None] = Future()  # done when callers need wait no longer for the latest check

    @abstractmethod
    def _fetch(self) -> Listing:
        """Ask the origin, blocking. Return the same object while nothing has changed."""

    def _restore(self) -> Listing | None:
        """Return the copy that an earlier process left."""
        return None

    def _patience(self, overdue: float) -> float:
        """Return how long a call that has a copy waits for a check that starts `overdue` seconds late."""
        return 0

    async def get_skills(self, runtime: Runtime[Any]) -> Listing:
        """Return the copy's skills. A call waits for the origin only if there is no copy, or it has expired.

        Raises:
            SourceError: There is no copy, and the origin cannot give one.
        """
        may_go_on = self._check_if_due()
        if not may_go_on.done():
            await asyncio.wrap_future(may_go_on)
        if self._served is None:
            raise SourceError(self._error)
        return self._served

    def refresh(self) -> None:
        """Check the origin now, and wait. Call it at start-up when an old copy will not do.

        Raises:
            SourceError: The check failed, even if there is a copy to serve.
        """
        self.expire()
        self._check_if_due().result()
        if self._error:
            raise SourceError(self._error)

    def expire(self) -> None:
        """Make the next call wait for a new check, because the copy is known to be out of date."""
        with self._lock:
            self._due = 0.0
            self._is_expired = True

    def _check_if_due(self) -> Future[None]:
        with self._lock:
            was_forked = self._process != os.getpid()  # the parent's running check will never end here
            if was_forked or time.monotonic() >= self._due:
                self._start_check()
            return self._may_go_on

    def _start_check(self) -> None:
        patience = self._patience(time.monotonic() - self._due)
        if self._is_expired:
            patience = math.inf
        elif self._served is None:
            patience = max(patience, _START_WAIT_SECONDS)

        may_go_on: Future[None] = Future()
        may_go_on.set_running_or_notify_cancel()  # so that one cancelled caller cancels no other
        if not patience:
            may_go_on.set_result(None)
        arguments = (next(self._check_numbers), may_go_on, patience)
        threading.Thread(target=self._check, args=arguments, name="skills-check", daemon=True).start()
        self._may_go_on = may_go_on
        self._due = math.inf
        self._is_expired = False
        self._process = os.getpid()

    def _check(self, number: int, may_go_on: Future[None], patience: float) -> None:
        self._restore_once()
        outcome: Future[Listing] = Future()
        _running.add(outcome)
        try:
            # On a thread of its own, so that the timeout holds even for a client that hangs.
            threading.Thread(target=self._fetch_into, args=(outcome,), name="skills-fetch", daemon=True).start()
            has_an_answer = self._served is not None or self._error
            if has_an_answer and 0 < patience < math.inf and wait([outcome], patience).not_done:
                may_go_on.set_result(None)
            self._record(number, outcome.result(self._timeout), "")
        except Exception as error:
            self._record(number, None, f"Could not get skills from {self.origin}: {self._explain(error)}")
        finally:
            _running.discard(outcome)
            if not may_go_on.done():
                may_go_on.set_result(None)

    def _restore_once(self) -> None:
        if self._newest_recorded:
            return
        with contextlib.suppress(Exception):  # a damaged copy is as good as none
            restored = self._restore()
            with self._lock:
                if not self._newest_recorded:
                    self._good = self._served = restored

    def _fetch_into(self, outcome: Future[Listing]) -> None:
        try:
            outcome.set_result(self._fetch())
        except Exception as error:
            outcome.set_exception(error)

    def _record(self, number: int, listing: Listing | None, error: str) -> None:
        with self._lock:
            if number < self._newest_recorded:  # a check that started later has overtaken this one
                return
            self._newest_recorded = number
            if listing is None:
                self._record_failure(error)
                pause = min(2**self._failures, _MAX_BACKOFF_SECONDS, self._interval)
            else:
                self._good = self._served = listing
                self._error, self._failures = "", 0
                pause = self._interval
            if not self._is_expired:
                self._due = time.monotonic() + pause

    def _record_failure(self, error: str) -> None:
        self._failures += 1
        if re.sub(r"\d+", "", error) == re.sub(r"\d+", "", self._error):
            return  # the same failure, but for a timing or a port
        self._error = error
        if self._good is not None:
            stale = Diagnostic("warning", error, "The last good copy is served until it answers.")
            logger.warning("%s", stale)
            self._served = Listing(self._good, (*self._good.diagnostics, stale))

    def _explain(self, error: BaseException) -> str:
        """Return one line for `error`, without credentials."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, TimeoutError):
            return f"It took over {self._timeout:g} seconds. Raise `timeout` if it is only slow."
        text = str(error)
        if not isinstance(error, SourceError):
            text = f"{type(error).__name__}: {text}"
        one_line = " ".join(self._redactor.redact(text).split())
        return one_line[:500].rstrip(".:") + "."


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module that one of this package's extras installs.

    Raises:
        ConfigurationError: The extra is not installed.
    """
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ConfigurationError(
            f"{error}. Install this package's `{extra}` extra: pip install '.[{extra}]' in its clone."
        ) from error
