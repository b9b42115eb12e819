"""Saying how far a long job has come."""

import logging
import time
from collections.abc import Collection, Iterator
from typing import TypeVar

T = TypeVar("T")
logger = logging.getLogger("langchain_agent_skills.progress")
_EVERY_SECONDS = 2.0
_LEAST_ITEMS = 1000


def with_progress(items: Collection[T], activity: str) -> Iterator[T]:
    """Yield `items`. When there are many, log the count every few seconds, at the level that shows by default."""
    due = time.monotonic() + _EVERY_SECONDS
    for done, item in enumerate(items):
        if len(items) >= _LEAST_ITEMS and time.monotonic() >= due:
            logger.warning("%s: %s of %s", activity, f"{done:,}", f"{len(items):,}")
            due = time.monotonic() + _EVERY_SECONDS
        yield item
