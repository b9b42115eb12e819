"""Who is asking a source for its skills: LangGraph's runtime, and what the toolkit knows beyond it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from langchain_agent_skills.errors import ConfigurationError

if TYPE_CHECKING:
    from langgraph.runtime import Runtime
    from langgraph.store.base import BaseStore


@dataclass(frozen=True)
class CallerInfo:
    """What a source may need to know of its caller, and the runtime does not say."""

    tenant: str | None = None
    pins: frozenset[str] = frozenset()
    """The `Skill.pin` of each skill that the conversation has loaded."""


_caller_info: ContextVar[CallerInfo] = ContextVar("caller_info")


def current_caller_info() -> CallerInfo:
    """Return who the running `get_skills` is for."""
    return _caller_info.get(CallerInfo())


@contextlib.contextmanager
def asking_as(caller: CallerInfo) -> Iterator[None]:
    """Ask sources for `caller` inside this block. It reaches them through every decorator, a user's own included."""
    token = _caller_info.set(caller)
    try:
        yield
    finally:
        _caller_info.reset(token)


def current_runtime(context: Any = None, store: BaseStore | None = None) -> Runtime[Any]:
    """Return the running graph's runtime, or an empty one outside a graph. Another `context` is another caller."""
    from langgraph.runtime import Runtime, get_runtime  # here, so that listing a folder needs no LangGraph

    try:
        running = get_runtime() or Runtime()
    except (RuntimeError, KeyError):
        running = Runtime()
    if store is not None:
        running = running.override(store=store)
    if context is not None:
        return Runtime(context=context, store=running.store)
    return running


def callback_error(what: str, error: Exception, runtime: Runtime[Any]) -> ConfigurationError:
    """Report that an application's function of the runtime raised, which a missing context often explains."""
    advice = " This call has no context: pass `context=`." if runtime.context is None else ""
    return ConfigurationError(f"{what} raised {error!r}.{advice}")
