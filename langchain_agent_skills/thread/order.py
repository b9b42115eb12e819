"""Making the calls of one reply give what they would give one at a time.

Models write a file and run it in one batch, but LangGraph starts all of a batch's calls at once. So a call that
shares the workspace waits until the earlier ones have ended. If one of them paused, it waits for the resume too.
"""

import asyncio
import contextlib
from collections.abc import Hashable, Iterator
from concurrent.futures import Future
from typing import Any, Literal, cast

from langchain_core.messages import ToolCall
from langgraph.errors import GraphInterrupt
from langgraph.runtime import Runtime

from langchain_agent_skills import prompts
from langchain_agent_skills._util import LRU
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.thread import compat
from langchain_agent_skills.thread.caller import Caller
from langchain_agent_skills.thread.state import unanswered_before

WorkspaceUse = Literal["none", "shared", "exclusive"]
"""Calls that are `shared`, such as two sub-agents, run side by side. An `exclusive` one runs beside neither kind."""

# Middleware can hold an earlier call until a later one ends, as a lock around all tools does, and no event tells
# of that. Giving up only ever refuses the later call: it is never run out of order.
DEADLOCK_SECONDS = 15.0
_endings: LRU[Future[bool]] = LRU(10_000)
_in_our_tools: set[Hashable] = set()


@contextlib.contextmanager
def in_progress(runtime: Runtime[Any], call_id: str | None) -> Iterator[None]:
    """Let the later calls of this step see that this one has started, and how it ends."""
    key = _key(runtime, call_id)
    ending = _ending(key)
    if ending.done():  # it is being tried again
        ending = _endings.put(key, _new_ending())
    has_finished = True
    _in_our_tools.add(key)
    try:
        yield
    except GraphInterrupt:
        has_finished = False
        raise
    finally:
        _in_our_tools.discard(key)
        if not ending.done():  # two calls may have been given one id
            ending.set_result(has_finished)


async def let_batch_end(runtime: Runtime[Any]) -> None:
    """Hold back a pause until our other calls in the same task have ended or paused. Call it after `in_progress`.

    An async `ToolNode` that runs a whole batch in one task leaves at the first pause, and abandons the other calls.
    """
    step, own = compat.current_step(), _key(runtime, None)
    if step is None or step.has_task_for_each_call or not isinstance(own, tuple):
        return
    for key in list(_in_our_tools):
        if isinstance(key, tuple) and key[:2] == own[:2]:
            await asyncio.wrap_future(_ending(key))


async def take_turn(caller: Caller, use: WorkspaceUse = "exclusive") -> None:
    """Return once this call may use the workspace."""
    if not await wait_for_earlier_calls(caller, use):
        compat.wait_for_resume()


async def wait_for_earlier_calls(caller: Caller, use: WorkspaceUse) -> bool:
    """Wait for the earlier calls that share the workspace. Return False if one of them has paused.

    Raises:
        SkillError: If an earlier call cannot be waited for.
    """
    for call in _earlier_calls(caller, use):
        if not await _has_finished(caller, call):
            return False
    return True


def _earlier_calls(caller: Caller, use: WorkspaceUse) -> list[ToolCall]:
    if caller.runtime.execution_info is None:
        return []
    clashing = ("exclusive", "shared") if use == "exclusive" else ("exclusive",)
    earlier = unanswered_before(caller.state, caller.tool_runtime.tool_call_id)
    return [call for call in earlier if _use_of(caller, call) in clashing]


def _use_of(caller: Caller, call: ToolCall) -> WorkspaceUse:
    tool = next((tool for tool in caller.tool_runtime.tools if tool.name == call["name"]), None)
    use = cast(WorkspaceUse, getattr(tool, "workspace_use", "none"))  # the application's tools do not say
    skill = caller.listing.by_name.get(str(call["args"].get("skill_name")))
    if call["name"] == "load_skill" and skill is not None and caller.config.forks(skill):
        return "shared"
    is_code_script = skill is not None and str(call["args"].get("script_name")) in skill.scripts
    return "shared" if use == "exclusive" and is_code_script else use


async def _has_finished(caller: Caller, call: ToolCall) -> bool:
    key = _key(caller.runtime, call["id"])
    step = compat.current_step()
    ending = step.ending_of(call["id"]) if step and step.has_task_for_each_call else _ending(key)
    if ending is None:
        raise SkillError(prompts.report.out_of_order(call["name"]))
    waiter = asyncio.wrap_future(ending)
    while True:
        # A call that is itself waiting is in our tools, so only the first in a queue can give up.
        was_in_our_tools = key in _in_our_tools
        await asyncio.wait([waiter], timeout=DEADLOCK_SECONDS)
        if waiter.done():
            return waiter.result()
        if not was_in_our_tools and key not in _in_our_tools:
            raise SkillError(prompts.report.out_of_order(call["name"]))


def _key(runtime: Runtime[Any], call_id: str | None) -> Hashable:
    if runtime.execution_info is None:
        return object()  # outside a graph there is no batch
    step = compat.current_step()
    return runtime.execution_info.checkpoint_id, step and step.attempt, call_id


def _ending(key: Hashable) -> Future[bool]:
    return _endings.get_or_make(key, _new_ending)


def _new_ending() -> Future[bool]:
    ending: Future[bool] = Future()
    ending.set_running_or_notify_cancel()  # so that a cancelled waiter cancels nothing
    return ending
