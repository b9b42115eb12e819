"""What every remote source shares: refresh in the background, the last good copy, and backing off."""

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
from types import ModuleType
from typing import Any
from urllib.parse import unquote

from langgraph.runtime import Runtime

from langchain_agent_skills._util.locks import Lock
from langchain_agent_skills.errors import ConfigurationError, SourceError
from langchain_agent_skills.skill.diagnostic import Diagnostic
from langchain_agent_skills.skill.listing import Listing
from langchain_agent_skills.sources.base import SkillSource, logger

# Without these two waits, a short-lived program would never get past the copy that its first run left.
_START_WAIT_SECONDS = 1.0
_EXIT_WAIT_SECONDS = 3.0
_MAX_BACKOFF_SECONDS = 60
# The first form is a password with a raw `/`, `?` or `#`, which is told from a port by not being a number.
_USER = re.compile(r"(?<=://)(?:[^/:@\[]*:(?!\d+[/?#]).*|[^/?#]*)@")
_running: set[Future[Listing]] = set()
atexit.register(lambda: wait(_running.copy(), _EXIT_WAIT_SECONDS))


class RemoteSource(SkillSource):
    """Serves a copy of an origin, and checks the origin on a thread when a call finds the copy due."""

    def __init__(self, origin: str, *, refresh: float, timeout: float, url: str = "", options: Any = None) -> None:
        """`url` and the values in `options` may hold credentials, which are kept out of every message."""
        self.origin = origin
        private = _words([_USER.findall(url), url.partition("?")[2], options])
        self._secrets = sorted({word for word in private if len(word) > 3 and word not in origin}, key=len)[::-1]
        self._interval, self._timeout, self._url = refresh, timeout, url
        self._good: Listing | None = None
        self._served: Listing | None = None
        self._error = ""
        self._failures = self._newest = 0
        self._due = 0.0
        self._is_expired = False
        self._process = os.getpid()
        self._numbers = itertools.count(1)
        self._released: Future[None] = Future()
        self._lock = Lock()

    @abstractmethod
    def _fetch(self) -> Listing:
        """Ask the origin, blocking. Return the same object while nothing has changed."""

    def _restore(self) -> Listing | None:
        """Return the copy that an earlier process left."""
        return None

    async def get_skills(self, runtime: Runtime[Any]) -> Listing:
        released = self._check_if_due()
        if not released.done():
            await asyncio.wrap_future(released)
        if self._served is None:
            raise SourceError(self._error)
        return self._served

    def refresh(self) -> None:
        """Check the origin now and wait. Raise `SourceError` if that fails, even with a copy to serve."""
        self.expire()
        self._check_if_due().result()
        if self._error:
            raise SourceError(self._error)

    def expire(self) -> None:
        """Make the next call wait for a new check, because the copy is known to be out of date."""
        with self._lock:
            self._due, self._is_expired = 0.0, True

    def _patience(self, overdue: float) -> float:
        """How long a call that has a copy waits for the check that it starts, `overdue` seconds late."""
        return 0

    def _check_if_due(self) -> Future[None]:
        with self._lock:
            now = time.monotonic()
            if now >= self._due or self._process != os.getpid():  # a fork does not copy a running check
                patience = _START_WAIT_SECONDS if self._served is None else 0
                patience = math.inf if self._is_expired else max(patience, self._patience(now - self._due))
                released: Future[None] = Future()
                released.set_running_or_notify_cancel()  # so that one cancelled caller cancels no other
                if not patience:
                    released.set_result(None)
                arguments = (next(self._numbers), released, patience)
                threading.Thread(target=self._check, args=arguments, name="skills-check", daemon=True).start()
                self._released, self._due, self._is_expired, self._process = released, math.inf, False, os.getpid()
            return self._released

    def _check(self, number: int, released: Future[None], patience: float) -> None:
        if not self._newest:
            with contextlib.suppress(Exception):  # a damaged copy is as good as none
                restored = self._restore()
                with self._lock:
                    if not self._newest:
                        self._good = self._served = restored
        outcome: Future[Listing] = Future()
        _running.add(outcome)
        try:
            # On a thread of its own, so that the timeout holds even for a client that hangs.
            threading.Thread(target=self._fetch_into, args=(outcome,), name="skills-fetch", daemon=True).start()
            has_answer = self._served is not None or self._error
            if has_answer and 0 < patience < math.inf and wait([outcome], patience).not_done:
                released.set_result(None)
            self._record(number, outcome.result(self._timeout), "")
        except Exception as error:
            self._record(number, None, f"Could not get skills from {self.origin}: {self._explain(error)}")
        finally:
            _running.discard(outcome)
            if not released.done():
                released.set_result(None)

    def _fetch_into(self, outcome: Future[Listing]) -> None:
        try:
            outcome.set_result(self._fetch())
        except Exception as error:
            outcome.set_exception(error)

    def _record(self, number: int, listing: Listing | None, error: str) -> None:
        with self._lock:
            if number < self._newest:
                return
            self._newest = number
            self._failures = self._failures + 1 if error else 0
            backoff = min(2**self._failures, _MAX_BACKOFF_SECONDS, self._interval)
            self._due = 0.0 if self._is_expired else time.monotonic() + (backoff if error else self._interval)
            if listing is not None:
                self._good, self._served, self._error = listing, listing, ""
            elif re.sub(r"\d+", "", error) != re.sub(r"\d+", "", self._error):  # timings and ports are no news
                self._error = error
                if self._good is not None:
                    stale = Diagnostic("warning", error, "The last good copy is served until it answers.")
                    logger.warning("%s", stale)
                    self._served = Listing(self._good, (*self._good.diagnostics, stale))

    def _explain(self, error: BaseException) -> str:
        """One line for `error`, without credentials."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, TimeoutError):
            return f"It took over {self._timeout:g} seconds. Raise `timeout` if it is only slow."
        text = str(error) if isinstance(error, SourceError) else f"{type(error).__name__}: {error}"
        text = text.replace(self._url, public_url(self._url))
        text = re.sub(r"\w+://[^\s'\"]+", lambda url: public_url(url[0]), text)
        for secret in self._secrets:
            text = text.replace(secret, "***").replace(unquote(secret), "***")
        return " ".join(text.split())[:500].rstrip(".:") + "."


def _words(value: Any) -> list[str]:
    if isinstance(value, dict | list):
        return [word for item in (value.values() if isinstance(value, dict) else value) for word in _words(item)]
    return re.split(r"[\s:@&=/?#]", value) if isinstance(value, str) else []


def public_url(url: str) -> str:
    """Return `url` without its user, password and query, any of which may be a credential."""
    return re.split(r"[?#]", _USER.sub("", url))[0] if "://" in url else url


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module that one of this package's extras installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ConfigurationError(
            f"{error}. Install this package's `{extra}` extra: pip install '.[{extra}]' in its clone."
        ) from error
