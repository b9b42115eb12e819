"""Who is asking a source for its skills, beyond what LangGraph's runtime says."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True)
class Asker:
    """The caller as the toolkit knows it."""

    tenant: str | None = None
    pins: frozenset[str] = frozenset()
    """The `Skill.pin` of each skill that the conversation has loaded."""


_asker: ContextVar[Asker] = ContextVar("asker")


def current_asker() -> Asker:
    """Return who the running `get_skills` is for."""
    return _asker.get(Asker())


@contextlib.contextmanager
def asking_as(asker: Asker) -> Iterator[None]:
    """Ask sources for `asker` inside this block. It reaches them through every decorator, a user's own included."""
    token = _asker.set(asker)
    try:
        yield
    finally:
        _asker.reset(token)
