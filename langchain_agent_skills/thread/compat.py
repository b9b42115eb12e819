"""Everything that leans on what LangGraph does not promise. No other file may.

Nothing here is imported from LangGraph's private modules, so the package imports whatever becomes of them. Each
function says what it does when its part is gone, and `tests/tools/test_compat.py` fails on that day.
"""

import asyncio
import inspect
import re
import uuid
import weakref
import zlib
from collections.abc import AsyncIterator, Callable, Hashable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple, empty_checkpoint
from langgraph.errors import GraphInterrupt
from langgraph.runtime import Runtime
from langgraph.types import Command, Interrupt

from langchain_agent_skills._util import has_sync_caller
from langchain_agent_skills.workspace import Lane

_CHECKPOINTER = "__pregel_checkpointer"
_TASK_SCHEDULER = "__pregel_call"
_SCRATCHPAD = "__pregel_scratchpad"
_CHECKPOINTS_BY_GRAPH = "checkpoint_map"
_READ = "__pregel_read"
_RUNTIME = "__pregel_runtime"


def _setting(key: str) -> Any:
    return ensure_config()["configurable"].get(key)


def thread_id() -> str | None:
    """Return the running graph's thread id as text, or None."""
    given = _setting("thread_id")
    return None if given in (None, "") else str(given)


def checkpointer() -> BaseCheckpointSaver[Any] | None:
    """Return the running graph's checkpointer. Without one, runs that need approval are refused."""
    saver = _setting(_CHECKPOINTER)
    return saver if isinstance(saver, BaseCheckpointSaver) else None


def outermost_step() -> str | None:
    """Return an id that all nodes share in this step of the outermost graph, or None."""
    checkpoint_id: str | None = (_setting(_CHECKPOINTS_BY_GRAPH) or {}).get("")
    return checkpoint_id


_run_ids: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()


def run_id() -> str | None:
    """Return an id that all steps of this run of the running graph share, or None."""
    with suppress(AttributeError, KeyError, TypeError):
        return _run_ids.setdefault(_setting(_TASK_SCHEDULER).keywords["schedule_task"].__self__, uuid.uuid4().hex)
    return None


def graph_state() -> Any:
    """Return the state of the graph whose node is running. Without it, a wrapped model knows only what it is given."""
    read = _setting(_READ)
    with suppress(AttributeError, IndexError, TypeError):
        return read(list(read.args[1]), False)
    return None


async def earlier_states(runtime: Runtime[Any]) -> AsyncIterator[Mapping[str, Any]]:
    """Yield the saved states that led to this step, latest first. A graph inside another has none of its own."""
    info, saver = runtime.execution_info, checkpointer()
    if info is None or saver is None or "|" in info.checkpoint_ns:
        return
    start: str | None = info.checkpoint_id
    if await _read_checkpoint(saver, _address(info.thread_id, "", start)) is None:  # it is still being saved
        jump = jump_of_run()
        start = jump.to if jump else None
    async for saved in checkpoints_back_from(runtime, start):
        yield saved.checkpoint["channel_values"]


def call_with_state(call: Mapping[str, Any], state: Any) -> dict[str, Any]:
    """Return the input by which a `ToolNode` runs one call and shows it `state`."""
    return {"__type": "tool_call_with_context", "tool_call": call, "state": state}


def with_stream_writer(config: RunnableConfig, writer: Callable[[Any], None]) -> RunnableConfig:
    """Return a node's config with another graph's writer. Without it, events are heard only with `subgraphs=True`."""
    settings = dict(config["configurable"])
    if _RUNTIME in settings:
        settings[_RUNTIME] = settings[_RUNTIME].override(stream_writer=writer)
    return {**config, "configurable": settings}


def is_inside_tool_call(runtime: Runtime[Any]) -> bool:
    """Tell whether this agent was started by a tool, and so gets its "user" message from another model."""
    info = runtime.execution_info
    return info is not None and re.search(r"(?:^|\|)tools:[^|]*\|", info.checkpoint_ns) is not None


def agent_place(runtime: Runtime[Any]) -> str:
    """Tell apart the agents that share one list of messages, in the same way on every worker and in every turn."""
    info = runtime.execution_info
    steps = info.checkpoint_ns.split("|") if info else []
    nodes = [step.partition(":")[0] for step in steps if ":" in step]
    if nodes[-1:] == ["model"]:  # an agent's only model node; a graph of the application's own may have several
        nodes.pop()
    return "|".join([*nodes, ensure_config()["metadata"].get("lc_agent_name") or ""])


def leave_graph() -> None:
    """Make a graph that this task starts an outermost one: it has the application's config, but no saved answers."""
    config = ensure_config()
    settings = config["configurable"].items()
    config["configurable"] = {key: value for key, value in settings if not key.startswith(("__pregel_", "checkpoint_"))}
    var_child_runnable_config.set(config)


def reviewed_tools() -> set[str]:
    """Return the tools that the running agent's `HumanInTheLoopMiddleware` asks about. Without its nodes, none."""
    schedule = getattr(_setting(_TASK_SCHEDULER), "keywords", {}).get("schedule_task")
    nodes = getattr(getattr(schedule, "__self__", None), "nodes", {})
    names: set[str] = set()
    for node in nodes.values():
        for kind in ("func", "afunc"):
            hook = getattr(node.bound, kind, None)
            middleware = getattr(hook and inspect.unwrap(hook), "__self__", None)
            if isinstance(middleware, HumanInTheLoopMiddleware):
                names.update(middleware.interrupt_on)
    return names


def wait_for_resume() -> NoReturn:
    """Leave this call unfinished, with no question, so that it starts again when the graph is resumed."""
    raise GraphInterrupt(())


@dataclass(frozen=True)
class SavedPause:
    """An interrupt that was saved in this step."""

    interrupt: Interrupt
    is_own: bool | None
    """Whether the running task raised it. None when `update_state` has since replaced the tasks."""


async def saved_pauses(runtime: Runtime[Any]) -> AsyncIterator[SavedPause]:
    """Yield the interrupts of this step, since a resumed call is not told what it asked."""
    info, saver = runtime.execution_info, checkpointer()
    if info is None or saver is None:
        return
    # A `@task` has a namespace below its caller's, but is saved in the checkpoint of the graph around them both.
    graphs = _setting(_CHECKPOINTS_BY_GRAPH) or {}
    sharing = [namespace for namespace, checkpoint_id in graphs.items() if checkpoint_id == info.checkpoint_id]
    namespace = min(sharing, key=len, default=info.checkpoint_ns.rpartition("|")[0])
    saved = await _read_checkpoint(saver, _address(info.thread_id, namespace, info.checkpoint_id))
    has_same_tasks = True
    while saved:
        for task_id, interrupt in interrupts_in(saved):
            is_own = task_id == info.task_id if has_same_tasks else None
            yield SavedPause(interrupt, is_own)
        # `update_state` during a pause makes a new checkpoint, and leaves the question in its parent.
        if saved.metadata.get("source") != "update" or saved.parent_config is None:
            return
        saved = await _read_checkpoint(saver, saved.parent_config)
        has_same_tasks = False


def interrupts_in(saved: CheckpointTuple) -> list[tuple[str, Interrupt]]:
    """Return the interrupts that were saved with a checkpoint, each after the id of the task that raised it."""
    found = []
    for task_id, _, written in saved.pending_writes or ():
        if isinstance(written, list | tuple):
            found += [(task_id, value) for value in written if isinstance(value, Interrupt)]
    return found


@dataclass(frozen=True)
class Jump:
    """That the application named the checkpoint `to` to go on from, at the moment `at`."""

    at: str
    to: str
    leaves_later_checkpoints: bool = True


_jumps: weakref.WeakKeyDictionary[Any, Jump] = weakref.WeakKeyDictionary()


def now() -> str:
    """Return an id that sorts after every checkpoint made so far, and before every later one."""
    return empty_checkpoint()["id"]


def jump_of_run() -> Jump | None:
    """Return the jump by which this run started, if it was given a `checkpoint_id` other than to resume there.

    Without it, files go back only for the jumps that `saved_jump` finds.
    """
    with suppress(AttributeError, KeyError, TypeError):
        loop = _outermost_loop()
        if not loop._addressed or not loop._has_persisted_parent:
            return None
        is_earlier = loop._addressed_checkpoint_superseded
        is_answer = isinstance(loop.input, Command) and loop.input.resume is not None
        if is_earlier or not is_answer:
            return _jumps.setdefault(loop, Jump(now(), _start_of(loop), is_earlier))
    return None


async def saved_jump(runtime: Runtime[Any], after: str, until: str | None) -> Jump | None:
    """Return the last replay or `update_state` of an earlier checkpoint, among the ancestors later than `after`.

    The search starts at the checkpoint `until`, or else at the one from which this run started.
    """
    with suppress(AttributeError, KeyError, TypeError):
        until = until or _start_of(_outermost_loop())
    if until and until <= after:
        return None
    async for saved in checkpoints_back_from(runtime, until):
        if saved.checkpoint["id"] <= after:
            break
        if saved.metadata.get("source") in ("fork", "update") and saved.parent_config:
            parent = saved.parent_config["configurable"]["checkpoint_id"]
            if await _id_before(saved) not in (None, parent):
                return Jump(saved.checkpoint["id"], parent)
    return None


async def take_back_run() -> None:
    """Make the thread again what it was before this run, whose input LangGraph saves before any node can refuse it.

    The checkpoint that it started from is saved once more, as the latest. Without this, the input stays in the thread.
    """
    saver, start = checkpointer(), None
    with suppress(AttributeError, KeyError, TypeError):
        loop = _outermost_loop()
        start = _start_of(loop) if loop._has_persisted_parent else None
    if saver is None or start is None:
        return
    thread = thread_id()
    saved = await _read_checkpoint(saver, _address(thread, "", start))
    if saved is None:
        return
    fresh = empty_checkpoint()
    copy = saved.checkpoint.copy()
    copy["id"], copy["ts"] = fresh["id"], fresh["ts"]
    parent = saved.parent_config or _address(thread, "", None)
    if has_sync_caller():
        await asyncio.to_thread(saver.put, parent, copy, saved.metadata, {})
    else:
        await saver.aput(parent, copy, saved.metadata, {})


def _outermost_loop() -> Any:
    """Return the object that runs the outermost graph of this thread."""
    loop = _setting(_TASK_SCHEDULER).keywords["schedule_task"].__self__
    while scheduler := loop.config["configurable"].get(_TASK_SCHEDULER):
        outer = scheduler.keywords["schedule_task"].__self__
        if str(outer.config["configurable"].get("thread_id")) != thread_id():
            break
        loop = outer
    return loop


def _start_of(loop: Any) -> str:
    return str(loop._initial_checkpoint_config["configurable"]["checkpoint_id"])


async def _id_before(saved: CheckpointTuple) -> str | None:
    """Return the checkpoint that was the thread's latest when this one was made."""
    saver = checkpointer()
    if saver is None:
        return None
    thread = _address(saved.config["configurable"]["thread_id"], "", None)
    if has_sync_caller():
        found = await asyncio.to_thread(lambda: list(saver.list(thread, before=saved.config, limit=1)))
    else:
        found = [each async for each in saver.alist(thread, before=saved.config, limit=1)]
    return found[0].checkpoint["id"] if found else None


async def checkpoints_back_from(runtime: Runtime[Any], checkpoint_id: str | None) -> AsyncIterator[CheckpointTuple]:
    """Yield a saved checkpoint of this thread's outermost graph, or with None its latest, and then each ancestor."""
    info, saver = runtime.execution_info, checkpointer()
    if info is None or saver is None:
        return
    config: RunnableConfig | None = _address(info.thread_id, "", checkpoint_id)
    while config and (saved := await _read_checkpoint(saver, config)):
        yield saved
        config = saved.parent_config


def _address(thread: object, namespace: str, checkpoint_id: str | None) -> RunnableConfig:
    # Checkpoints are saved under the id as text, but the runtime has it as the application gave it.
    place = {"thread_id": str(thread), "checkpoint_ns": namespace, "checkpoint_id": checkpoint_id}
    return RunnableConfig(configurable=place)


async def _read_checkpoint(saver: BaseCheckpointSaver[Any], config: RunnableConfig) -> CheckpointTuple | None:
    if has_sync_caller():  # a sync application's checkpointer may have no async methods
        return await asyncio.to_thread(saver.get_tuple, config)
    return await saver.aget_tuple(config)


@dataclass(frozen=True)
class Step:
    """The tasks that LangGraph is running side by side. It is the only witness of a call that middleware holds."""

    attempt: Hashable
    """Differs each time that the step is resumed."""
    _own: Any
    _tasks: list[Any]
    _futures: Mapping[Any, Any]

    @property
    def has_task_for_each_call(self) -> bool:
        """False in a plain `ToolNode`, where one task runs the whole batch."""
        return bool(_call_ids(self._own))

    def ending_of(self, call_id: str | None) -> Future[bool] | None:
        """Return a future that says whether that call finished, or None if it was not started before this one."""
        position = [task is self._own for task in self._tasks].index(True)
        task = next((task for task in self._tasks[:position] if call_id in _call_ids(task)), None)
        if task is None:
            return None
        ending: Future[bool] = Future()
        ending.set_running_or_notify_cancel()

        def settle(_: object = None) -> None:
            # A task that paused or failed has written to LangGraph's own channels at most.
            ending.set_result(any(not channel.startswith("__") for channel, _ in list(task.writes)))

        running = next((future for future, other in dict(self._futures).items() if other is task), None)
        if running is None:
            settle()
        elif isinstance(running, asyncio.Future):
            running.get_loop().call_soon_threadsafe(running.add_done_callback, settle)
        else:
            running.add_done_callback(settle)
        return ending


def current_step() -> Step | None:
    """Return the running step. Without it, calls are put in order by what our own tools see of each other."""
    scheduler = _setting(_TASK_SCHEDULER)
    with suppress(AttributeError, IndexError, KeyError, TypeError):
        loop = scheduler.keywords["schedule_task"].__self__
        own, tasks = scheduler.args[0](), list(loop.tasks.values())
        if any(task is own for task in tasks):
            return Step(weakref.ref(loop), own, tasks, scheduler.keywords["futures"]())
    return None


def subgraph_config(call_id: str | None) -> RunnableConfig | None:
    """Return the config for a graph that a tool call starts, or None if it needs none.

    A plain `ToolNode` runs a whole batch in one task. LangGraph numbers a task's subgraphs as they start, so after a
    pause one call could be given another's checkpoints. Here the number comes from the call's id.
    """
    step = current_step()
    if step is None or _batch_size(step._own) < 2:
        return None
    with suppress(KeyError, TypeError):
        settings = ensure_config()["configurable"]
        namespace = f"{settings['checkpoint_ns']}|{zlib.crc32(str(call_id).encode())}"
        uncounted = replace(settings[_SCRATCHPAD], subgraph_counter=lambda: 0)
        return RunnableConfig(configurable=settings | {"checkpoint_ns": namespace, _SCRATCHPAD: uncounted})
    return None


def lanes() -> list[Lane]:
    """Return the tasks around this code that have others beside them, outermost first.

    Without LangGraph's scheduler there are none, and all agents work in one folder.
    """
    found: list[Lane] = []
    scheduler, inner_graph = _setting(_TASK_SCHEDULER), None
    with suppress(AttributeError, IndexError, KeyError, TypeError):
        while scheduler:
            loop, own = scheduler.keywords["schedule_task"].__self__, scheduler.args[0]()
            when_ended = partial(_when_succeeded, own, scheduler.keywords["futures"]() or {})
            step = f"{'|'.join(loop.checkpoint_ns)} {loop.checkpoint['id']}"
            # The `@task`s of a function are listed as it starts them, which may be one after another.
            is_function = own.path[-1] is True
            peers = [task for task in list(loop.tasks.values()) if (task.path[-1] is True) == is_function]
            if inner_graph is not None and _batch_size(own) > 1:  # a plain `ToolNode`, whose calls start agents
                found.append(Lane(own.id, inner_graph, may_follow_others=True, when_ended=when_ended))
            # The calls of one reply are one agent's, and take turns.
            if len(peers) > 1 and (inner_graph is not None or not _call_ids(own)):
                found.append(Lane(step, own.id, is_function, when_ended))
            inner_graph = "|".join(loop.checkpoint_ns)
            scheduler = loop.config["configurable"].get(_TASK_SCHEDULER)
    return found[::-1]


def _when_succeeded(task: Any, futures: Mapping[Any, Any], callback: Callable[[], None]) -> None:
    def check(ended: Any) -> None:
        if not ended.cancelled() and ended.exception() is None:
            callback()

    running = next((future for future, other in dict(futures).items() if other is task), None)
    if isinstance(running, asyncio.Future):
        running.get_loop().call_soon_threadsafe(running.add_done_callback, check)
    elif running is not None:
        running.add_done_callback(check)


def _batch_size(task: Any) -> int:
    """Return how many tool calls a task is to answer."""
    if sent := _call_ids(task):
        return len(sent)
    state = task.input
    messages = state.get("messages") if isinstance(state, dict) else getattr(state, "messages", state)
    return len(getattr(messages[-1], "tool_calls", ())) if isinstance(messages, list) and messages else 0


def _call_ids(task: Any) -> list[str]:
    """Return the tool calls that were sent to a task, in either form that `ToolNode` takes."""
    sent = task.input
    if isinstance(sent, dict):
        sent = [sent.get("tool_call")]
    if not isinstance(sent, list):
        return []
    return [call["id"] for call in sent if isinstance(call, dict) and "args" in call and "id" in call]
