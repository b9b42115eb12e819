"""Files follow checkpoints: a conversation that goes back, or is copied, gets the files that it had then.

The thread remembers the version that its latest call left. A later version is left out only if it came from a call
of this same conversation that is not in its past, and did not run while this branch did. Whatever is in doubt stays.
"""

import asyncio
import hashlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypedDict

from langchain_core.messages import AIMessage
from langgraph.checkpoint.base import CheckpointTuple

from langchain_agent_skills.thread import compat
from langchain_agent_skills.thread.caller import RunningCall
from langchain_agent_skills.thread.state import KEY, latest_calls, messages_of, remembered
from langchain_agent_skills.workspace import Author, History, OpenWorkspace, Version, Workspace

FILES, NEWS = "workspace_files", "workspace_news"


class Mark(TypedDict):
    """What a thread remembers of its workspace: under `FILES` from its latest call, under `NEWS` from a model call."""

    thread_id: str
    anonymous: bool
    tenant: str | None
    id: str
    version: int
    told: int
    """The latest version whose files from the application the model knows of."""
    conversation: str | None


def mark_of(workspace: Workspace, history: History, version: int, told: int, conversation: str | None) -> Mark:
    """Return what the thread is to remember."""
    return Mark(
        thread_id=workspace.thread_id,
        anonymous=workspace.anonymous,
        tenant=workspace.tenant,
        id=history.id,
        version=version,
        told=told,
        conversation=conversation,
    )


def marks_in(state: Any) -> list[Mark]:
    """Return the thread's marks, that of its latest call first."""
    facts = remembered(state)
    return [facts[key] for key in (FILES, NEWS) if key in facts]


def author_of(call: RunningCall) -> Author:
    """Describe a call as the maker of a version. Without a `step`, it cannot tell which branch it is on."""
    info, state = call.runtime.execution_info, call.tool_runtime.state
    reply = next((each for each in reversed(messages_of(state)) if isinstance(each, AIMessage)), None)
    if info is None or reply is None or not call.has_checkpointer:
        return Author("agent")
    key, mark = _call_key(reply, call.tool_runtime.tool_call_id), remembered(state).get(FILES)
    # A graph of the user's own remembers only through its messages, which it may have cleared.
    may_have_forgotten = mark is None and not (isinstance(state, Mapping) and KEY in state)
    node = compat.enclosing_nodes(call.runtime)
    step = call.outermost_step if node else info.checkpoint_id
    conversation = (mark and mark["conversation"]) or step
    return Author("agent", key, None if may_have_forgotten else step, conversation, node)


async def go_to_checkpoint(call: RunningCall, workspace: Workspace, opened: OpenWorkspace) -> list[str]:
    """Put this checkpoint's files in place. Return the names of those that are no longer kept."""
    history, author = opened.history, opened.author
    mark = remembered(call.tool_runtime.state).get(FILES)
    known = mark["version"] if mark and mark["id"] == history.id else 0
    later = dict(enumerate(history.versions[known:], known + 1))
    # Such a mark is of another toolkit's root, or from before a deletion, and says nothing of these versions.
    is_in_doubt = mark and mark["id"] != history.id and mark["thread_id"] == workspace.thread_id
    abandoned, missing = set(), []
    if later and author.step is not None and not is_in_doubt:
        abandoned = await _abandoned(call, author, history, later)
    if abandoned:
        missing += await asyncio.to_thread(opened.go_back, known, abandoned)

    marks = marks_in(call.tool_runtime.state)
    if marks and marks[0]["id"] != history.id and marks[0]["tenant"] == workspace.tenant:
        origin = f"{marks[0]['id']}@{marks[0]['version']}"
        if origin not in history.received:
            missing += await asyncio.to_thread(_bring_files, opened, marks, replace(author, received=(origin,)))
    return missing


async def _abandoned(call: RunningCall, ours: Author, history: History, later: Mapping[int, Version]) -> set[int]:
    past = _past_calls(call)
    # A parent graph may drop a node's messages. Only if it has kept some does the lack of others mean anything.
    earlier = (version.author for version in history.versions if version.author.step != ours.step)
    trusted_nodes = {author.node for author in earlier if author.call in past}
    if not ours.node:
        trusted_nodes.add("")
    abandoned = set()
    for number, version in later.items():
        theirs = version.author
        if theirs.call not in past and theirs.node in trusted_nodes and await _is_on_another_branch(call, theirs, ours):
            abandoned.add(number)
    steps = {later[number].author.step for number in abandoned}
    alongside = await _reached_while_running(call, str(ours.step), {step for step in steps if step})
    return {number for number in abandoned if later[number].author.step not in alongside}


async def _reached_while_running(call: RunningCall, own_step: str, steps: set[str]) -> set[str]:
    """Return those of `steps` that are this branch's own, or were reached while it was running.

    A summary may have removed such a call, or two turns may have run at once. Checkpoint ids sort by time.
    """
    if not steps:
        return set()
    found = {step for step in steps if step > own_step}
    child: CheckpointTuple | None = None
    async for saved in compat.checkpoints_back_from(call.runtime, own_step):
        start = saved.checkpoint["id"]
        if child is None and _has_waited(saved):
            found.clear()
        if child and child.metadata.get("source") in ("loop", "input"):  # a fork does its parent's calls anew
            found |= steps & {start}
        if child and _ran_straight_on(saved, child):
            found |= {step for step in steps if start < step < child.checkpoint["id"]}
        if start <= min(steps):
            break
        child = saved
    return found


def _ran_straight_on(parent: CheckpointTuple, child: CheckpointTuple) -> bool:
    is_next = child.metadata.get("step") == parent.metadata.get("step", 0) + 1  # some durabilities skip steps
    return is_next and child.metadata.get("source") == "loop" and not _has_waited(parent)


def _has_waited(saved: CheckpointTuple) -> bool:
    """Tell whether the graph stood still at a checkpoint, until someone went on from it."""
    if saved.metadata.get("source") in ("update", "fork"):
        return True
    return bool(compat.interrupts_in(saved))


async def _is_on_another_branch(call: RunningCall, theirs: Author, ours: Author) -> bool:
    if theirs.call is None or theirs.step == ours.step:
        return False
    if theirs.conversation == ours.conversation:
        return True
    if theirs.step is None or theirs.node or ours.node:
        return False
    # With no call in common, the other may be a conversation that a restart wiped from an in-memory checkpointer.
    return await compat.is_saved(call.runtime, theirs.step)


def _past_calls(call: RunningCall) -> set[str]:
    """Return the calls in this conversation, except those that are still to be answered."""
    replies = [message for message in messages_of(call.tool_runtime.state) if isinstance(message, AIMessage)]
    past = {_call_key(reply, made["id"]) for reply in replies[:-1] for made in reply.tool_calls}
    _, answered = latest_calls(messages_of(call.tool_runtime.state))
    return past | {_call_key(replies[-1], call_id) for call_id in answered}


def _call_key(reply: AIMessage, call_id: str | None) -> str:
    return hashlib.sha256(repr((reply.id, call_id)).encode()).hexdigest()[:24]  # some providers repeat call ids


def _bring_files(opened: OpenWorkspace, marks: list[Mark], author: Author) -> list[str]:
    """Copy in the files of the thread that this state came from. The id proves that the state did come from it."""
    mark = marks[0]
    return opened.copy_from(
        mark["thread_id"],
        anonymous=mark["anonymous"],
        workspace_id=mark["id"],
        version=mark["version"],
        uploads_until=max(each["told"] for each in marks if each["id"] == mark["id"]),
        author=author,
    )
