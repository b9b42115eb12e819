"""Files follow checkpoints: a conversation that goes back, or is copied, gets the files that it had then.

Files go back only after a `Jump`: the application named a checkpoint to go on from. They then become the one version
that the workspace had when that checkpoint was made. Moments are checkpoint ids, which sort by time.
"""

import asyncio
from dataclasses import replace
from typing import Any, TypedDict

from langchain_agent_skills.thread import compat
from langchain_agent_skills.thread.caller import RunningCall
from langchain_agent_skills.thread.compat import Jump
from langchain_agent_skills.thread.state import remembered
from langchain_agent_skills.workspace import Author, History, OpenWorkspace, Workspace

FILES, NEWS = "workspace_files", "workspace_news"
_JUMP = "jump:"
"""Before the moment of a jump. The fact has the thread, and the checkpoint that it went to."""


class Mark(TypedDict):
    """What a thread remembers of its workspace: under `FILES` from its latest call, under `NEWS` from a model call."""

    thread_id: str
    anonymous: bool
    tenant: str | None
    id: str
    version: int
    told: int
    """The latest version whose files from the application the model knows of."""


def mark_of(workspace: Workspace, history: History, version: int, told: int) -> Mark:
    """Return what the thread is to remember."""
    return Mark(
        thread_id=workspace.thread_id,
        anonymous=workspace.anonymous,
        tenant=workspace.tenant,
        id=history.id,
        version=version,
        told=told,
    )


def marks_in(state: Any) -> list[Mark]:
    """Return the thread's marks, that of its latest call first."""
    facts = remembered(state)
    return [facts[key] for key in (FILES, NEWS) if key in facts]


def jump_to_remember(call: RunningCall) -> dict[str, Any]:
    """Return the fact that this run went back. The next call that uses the files may be many turns away."""
    jump = compat.jump_of_run()
    if jump is None or not jump.leaves_later_checkpoints:
        return {}
    key = f"{_JUMP}{jump.at}"
    return {} if key in remembered(call.state) else {key: [call.thread_id, jump.to]}


def author_of(call: RunningCall) -> Author:
    """Describe a call as the maker of a version."""
    if not call.has_checkpointer:
        return Author("agent")
    compat.jump_of_run()  # a jump is dated when it is first seen, which must be before its run's calls
    return Author("agent", started=compat.now())


async def go_to_checkpoint(call: RunningCall, opened: OpenWorkspace) -> None:
    """Put this checkpoint's files in place. What could not be done is in the events of `opened`."""
    marks = marks_in(call.state)
    if opened.author.started:
        await _follow_jumps(call, opened)
    if marks and marks[0]["id"] != opened.history.id:
        await asyncio.to_thread(_bring_files, opened, marks)


async def _follow_jumps(call: RunningCall, opened: OpenWorkspace) -> None:
    history = opened.history
    mark = remembered(call.state).get(FILES)
    known = mark["version"] if mark and mark["id"] == history.id else 0
    moments = [version.author.moment for version in history.versions]
    if not any(moments[known:]):
        return
    # A jump that a call has since followed, or written after, is over.
    first = jump = await _latest_jump(call, after=max(moments), until=None)
    if first is None:
        return
    while jump:  # the conversation may have come to that checkpoint by a jump too, and not used its files since
        moment = jump.to
        latest_change = max((each for each in moments if each < moment), default="")
        jump = await _latest_jump(call, after=latest_change, until=moment)
    version = next((number for number, each in enumerate(moments) if each >= moment), len(moments))
    if any(moments[max(version, known) :]):
        await asyncio.to_thread(opened.go_back, max(version, known), first.at)


async def _latest_jump(call: RunningCall, after: str, until: str | None) -> Jump | None:
    """Return the last jump on the way to the checkpoint `until`, or to this call, if it came later than `after`."""
    jumps = [compat.jump_of_run(), await compat.saved_jump(call.runtime, after, until)]
    for key, fact in remembered(call.state).items():
        if key.startswith(_JUMP) and fact[0] == call.thread_id:
            jumps.append(Jump(at=key.removeprefix(_JUMP), to=fact[1]))
    found = [jump for jump in jumps if jump and jump.at > after]
    if until:
        found = [jump for jump in found if jump.at <= until and jump.to < until]
    return max(found, key=lambda jump: jump.at, default=None)


def _bring_files(opened: OpenWorkspace, marks: list[Mark]) -> None:
    """Copy in the files of the thread that this state came from. The id proves that the state did come from it."""
    mark = marks[0]
    origin = f"{mark['id']}@{mark['version']}"
    if origin in opened.history.received:
        return
    opened.copy_from(
        replace(opened.paths, thread_id=mark["thread_id"], anonymous=mark["anonymous"], tenant=mark["tenant"]),
        workspace_id=mark["id"],
        version=mark["version"],
        uploads_until=max(each["told"] for each in marks if each["id"] == mark["id"]),
        author=replace(opened.author, received=(origin,)),
    )
