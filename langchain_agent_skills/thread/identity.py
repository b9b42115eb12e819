"""Which conversation a call belongs to: its thread, or a made-up id when it has none."""

import contextlib
import hashlib
import uuid
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from langchain_core.runnables import ensure_config

from langchain_agent_skills.thread import compat
from langchain_agent_skills.thread.state import memory_of, messages_of

ANONYMOUS_ID = "anonymous_workspace"
"""The artifact key by which agents that share only their messages find each other's files."""
_parents_id: ContextVar[str | None] = ContextVar("parents_id", default=None)


def current_thread_id() -> str | None:
    """Return the running graph's thread id as text, or None."""
    thread_id = ensure_config()["configurable"].get("thread_id")
    return None if thread_id in (None, "") else str(thread_id)


def anonymous_id(state: Any) -> str:
    """Name the workspace of a run with no thread id, so that its agents share one and no other run does."""
    known = _parents_id.get() or memory_of(state).get("workspace") or _id_in_messages(state)
    if known:
        return known
    seed = compat.outermost_step() or uuid.uuid4().hex
    return hashlib.sha256(seed.encode()).hexdigest()[:32]


def _id_in_messages(state: Any) -> str | None:
    for message in messages_of(state):
        artifact = getattr(message, "artifact", None)
        if isinstance(artifact, dict) and ANONYMOUS_ID in artifact:
            return str(artifact[ANONYMOUS_ID])
    return None


@contextlib.contextmanager
def share_workspace(state: Any) -> Iterator[str | None]:
    """Let the agents and tools inside this block use one workspace, even if the run has no thread id.

    Yields the made-up id, or None where there is a thread.
    """
    shared = anonymous_id(state) if current_thread_id() is None else None
    token = _parents_id.set(shared)
    try:
        yield shared
    finally:
        _parents_id.reset(token)
