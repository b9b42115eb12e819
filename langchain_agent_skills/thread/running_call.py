"""The tool call on whose behalf code is running, be it a sub-agent or another library's tool that uses our files."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from langgraph.runtime import Runtime

from langchain_agent_skills.sources import current_runtime
from langchain_agent_skills.thread import compat
from langchain_agent_skills.thread.config import ToolkitConfig
from langchain_agent_skills.thread.identity import current_thread_id


@dataclass
class RunningCall:
    """A tool call in progress."""

    config: ToolkitConfig
    tool_runtime: Any
    runtime: Runtime[Any] = field(default_factory=current_runtime)
    thread_id: str | None = field(default_factory=current_thread_id)
    has_checkpointer: bool = field(default_factory=lambda: compat.checkpointer() is not None)
    outermost_step: str | None = field(default_factory=compat.outermost_step)
    parent: "RunningCall | None" = field(default_factory=lambda: _running.get())
    facts: dict[str, Any] = field(default_factory=dict)
    """What the thread is to remember when the call ends."""

    def outermost(self) -> "RunningCall":
        """Return the call that has the same workspace, and on whose behalf this one runs. It may be this one."""
        parent = self.parent
        if parent is None or parent.thread_id != self.thread_id:
            return self
        if (parent.config.workspace_root, parent.config.tenant) != (self.config.workspace_root, self.config.tenant):
            return self
        return parent.outermost()


_running: ContextVar[RunningCall | None] = ContextVar("running_call", default=None)


def running_call() -> RunningCall | None:
    """Return the innermost call in progress, or None."""
    return _running.get()


@contextlib.contextmanager
def on_behalf_of(config: ToolkitConfig, tool_runtime: Any) -> Iterator[dict[str, Any]]:
    """Count what this block does to the workspace as the work of one call, so that it follows checkpoints.

    Yields what the thread is to remember, which is complete when the block ends.
    """
    call = RunningCall(config, tool_runtime)
    token = _running.set(call)
    try:
        yield call.facts
    finally:
        _running.reset(token)
