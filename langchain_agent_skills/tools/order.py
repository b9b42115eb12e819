"""Keeping one reply's calls in the model's order where they share the workspace.

Models write a file and run it in one batch, but LangGraph starts all of a batch's calls at once.
"""

import asyncio
import contextlib
import time
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any

from langgraph.errors import GraphInterrupt
from langgraph.runtime import Runtime

from langchain_agent_skills._util.lru import LRU
from langchain_agent_skills.tools.context import CallContext
from langchain_agent_skills.tools.state import latest_calls, messages_of

_WORKSPACE_USERS = {"run_skill_script", "run_workspace_command", "write_workspace_file", "edit_workspace_file"}
# An earlier call may never come: another middleware answered it, or it finished before a pause.
_ARRIVAL_SECONDS = 0.5
_calls: LRU[Future[None]] = LRU(10_000)


@contextlib.contextmanager
def in_progress(runtime: Runtime[Any], call_id: str | None) -> Iterator[None]:
    """Let the later calls of this step wait for this one."""
    key = (runtime.execution_info and runtime.execution_info.checkpoint_id, call_id)
    ended: Future[None] = _calls.put(key, Future())
    ended.set_running_or_notify_cancel()  # so that a cancelled waiter cancels nothing
    try:
        yield
    except GraphInterrupt:
        _calls.drop(key)  # it will come again when the step is resumed
        raise
    finally:
        ended.set_result(None)


async def after_earlier_calls(caller: CallContext) -> None:
    if (info := caller.runtime.execution_info) is None:
        return
    calls, answered = latest_calls(messages_of(caller.state))
    ids = [call["id"] for call in calls]
    own = caller.tool_runtime.tool_call_id
    deadline = time.monotonic() + _ARRIVAL_SECONDS
    for call in calls[: ids.index(own)] if own in ids else ():
        if call["name"] in _WORKSPACE_USERS and call["id"] not in answered:
            while (ended := _calls.get((info.checkpoint_id, call["id"]))) is None and time.monotonic() < deadline:
                await asyncio.sleep(0.002)
            if ended is not None:
                await asyncio.wrap_future(ended)
