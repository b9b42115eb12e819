"""Opening the caller's workspace for one tool call, and the news of files that the application put in."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from langchain_core.messages import AnyMessage, HumanMessage

from langchain_agent_skills import prompts
from langchain_agent_skills._util import has_sync_caller
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.skill import Grant, Skill
from langchain_agent_skills.sources import origins_in
from langchain_agent_skills.thread import compat
from langchain_agent_skills.thread.caller import Caller, on_behalf_of
from langchain_agent_skills.thread.files import branches, masking, outputs
from langchain_agent_skills.thread.files.attachments import Attachments, carries_files
from langchain_agent_skills.thread.state import messages_of, remembered
from langchain_agent_skills.workspace import (
    AgentFiles,
    Checkout,
    History,
    OpenWorkspace,
    Records,
    Rights,
    Workspace,
    WorkspaceError,
    keep_outputs,
    own_copy,
)


def workspace_of(caller: Caller) -> Workspace:
    """Return the workspace that the caller's thread and tenant name. Nothing is read or created."""
    thread_id = caller.thread_id
    if thread_id is None:
        return caller.config.workspace(caller.anonymous_id, caller.tenant, anonymous=True)
    return caller.config.workspace(thread_id, caller.tenant)


def records_of(caller: Caller) -> Records:
    """Return the records that go with the caller's files, which no client and no script can write. It blocks."""
    workspace = workspace_of(caller)
    if user := _server_user(caller):
        workspace = workspace.for_user(user)
    return workspace.records


async def files_of(caller: Caller) -> "CallFiles":
    """Find the caller's files. They are put in place by the result's `open` or `checkout`."""
    workspace = replace(workspace_of(caller), project=await caller.config.project_of(caller.runtime))
    if user := _server_user(caller):
        workspace = await asyncio.to_thread(workspace.for_user, user)
    return CallFiles(caller, workspace)


class CallFiles:
    """The caller's workspace during one tool call, and what the model and the thread are to learn of it."""

    opened: OpenWorkspace
    """Set by `open` and `checkout`, once the workspace is there."""

    def __init__(self, caller: Caller, workspace: Workspace) -> None:
        self.caller = caller
        self.workspace = workspace
        self.attachments: Attachments | None = None
        """What opening is to save. By default, the files in the thread's messages."""
        self._call = caller.outermost  # the files change on its behalf
        self._author = branches.author_of(self._call)
        self._notes: list[str] = []
        self._events_worded = 0
        self._told = 0

    async def open(self) -> None:
        """Put the files of the caller's checkpoint in place, making the workspace if need be."""
        with worded_errors():
            await self._prepare(await asyncio.to_thread(self.workspace.open_for, self._author, compat.lanes()))

    @contextlib.asynccontextmanager
    async def checkout(self, skill: Skill | None, grant: Grant) -> AsyncIterator[Checkout]:
        """Give the files of the caller's checkpoint to one run of `skill`, or of a command."""
        rights = Rights(grant, skill.name if skill else None, _server_user(self.caller), self.skill_places())
        rights = replace(rights, lanes=compat.lanes())
        files = None
        try:
            with worded_errors():
                async with self.workspace.checkout(self._author, rights, self._prepare) as files:
                    files.request = replace(files.request, masked=await self.credentials())
                    yield files
            written = [name for kind in ("created", "changed", "elsewhere") for name in files.changes.get(kind, ())]
            deleted = files.changes.get("deleted", [])
            if written or deleted:
                await asyncio.to_thread(self.note_outputs, written, deleted, files.held)
        finally:
            if files:  # a run that failed has left a version too
                self.remember()

    async def own_copy(self) -> AgentFiles | None:
        """Return the files of an agent that runs beside others, once they are open. Any other agent has None."""
        with worded_errors():
            return await asyncio.to_thread(own_copy, self.opened, compat.lanes())

    async def credentials(self) -> tuple[str, ...]:
        """Return the keys that an earlier release may have left in these files, and that the model must not read."""
        return await masking.keys_left_in(self.opened, self.caller)

    def as_the_model_reads(self) -> Workspace:
        """Return the workspace without the homes of the scripts that hold a key."""
        return replace(self.workspace, readable_homes=masking.skills_with_readable_homes(self.caller.listing))

    def skill_places(self) -> list[Path]:
        """Return the files and folders that the application's skills come from, which a project must not change."""
        project = self.workspace.project
        if project is None:
            return []
        places = {place for skill in self.caller.listing for place in (skill.path, skill.shared_root) if place}
        origins = (origin.local_path for origin in origins_in(self.caller.config.source))
        # Of a source that holds the whole project, only the skills count.
        return [*places, *(path for path in origins if path and not project.is_relative_to(path.resolve()))]

    def notes(self) -> list[str]:
        """Return what the model must know of the files so far."""
        self._word_events()
        return list(self._notes)

    def note_outputs(self, written: Sequence[str], deleted: Sequence[str], held: Collection[str]) -> None:
        """Keep what the call has written for `toolkit.outputs`, unless the gate held it back. It blocks."""
        names, unlisted = prompts.report.outputs_among([name for name in written if name not in held])
        gone, _ = prompts.report.outputs_among(deleted)
        kept = keep_outputs(self.opened, names)
        if kept or gone:
            outputs.record(self.caller, kept, gone, unlisted)
            self.remember()

    def remember(self) -> dict[str, Any]:
        """Have the thread remember the latest version, and return what the call's artifact says of the files."""
        version = self.opened.version
        mark = branches.mark_of(self.workspace, self.opened.history, version, self._told)
        self._call.facts[branches.FILES] = mark
        return {"version": version, "remember": {branches.FILES: mark, **outputs.to_remember(self.caller)}}

    async def _prepare(self, opened: OpenWorkspace) -> None:
        self.opened = opened
        await branches.go_to_checkpoint(self._call, opened)
        self._word_events()
        if attachments := self.attachments or await _attachments_of(self.caller):
            self._notes += await attachments.save(self.workspace, opened)
        if opened.project:
            await asyncio.to_thread(opened.project.place_attachments)
        self._told = opened.version
        outputs.recall(self.caller)
        if outputs.to_remember(self.caller):  # which is read with the mark
            self.remember()
        if self.caller.runtime.execution_info and (news := _untold(self.caller, opened.history)):
            self._notes.append(prompts.files.put_in(news))

    def _word_events(self) -> None:
        self._notes += map(prompts.files.note, self.opened.events[self._events_worded :])
        self._events_worded = len(self.opened.events)


@contextlib.contextmanager
def worded_errors() -> Iterator[None]:
    """Turn the workspace's errors in this block into the ones that a model reads."""
    try:
        yield
    except WorkspaceError as error:
        raise SkillError(prompts.files.error(error)) from error


@contextlib.asynccontextmanager
async def shared_files(caller: Caller) -> AsyncIterator[dict[str, Any]]:
    """Let the agents inside this block work on the caller's files, on its behalf.

    Yields what to add to the call's artifact, which is filled in when the block ends.
    """
    artifact: dict[str, Any] = {}
    with on_behalf_of(caller.config, caller.tool_runtime) as facts:
        yield artifact
    if facts:
        artifact["remember"] = facts


async def prepare_files(caller: Caller) -> None:
    """Put the caller's files in place for a code script, which may use them, if the conversation has any."""
    if branches.marks_in(caller.state) or carries_files(messages_of(caller.state), caller.config):
        files = await files_of(caller)
        await files.open()


async def undo_abandoned_runs(caller: Caller) -> list[str]:
    """Put the caller's files in place for a call that will not use them. Return the notes for the model."""
    files = await files_of(caller)
    if not await asyncio.to_thread(files.workspace.exists):
        return []
    await files.open()
    files.remember()
    return files.notes()


@dataclass
class Received:
    """What a model call learns of the files in the user's messages."""

    facts: Mapping[str, Any] = field(default_factory=dict)
    """All that names them. It is empty if there are no files."""
    remember: dict[str, Any] = field(default_factory=dict)
    has_news: bool = False
    """Whether the workspace was opened, so that `text` has all that `files_news` would say."""
    text: str = ""


async def receive_attachments(caller: Caller, sent: Sequence[AnyMessage]) -> Received:
    """Save the files that no earlier model call has seen, in the thread's messages and in those to be `sent`."""
    attachments = await _attachments_of(caller, sent)
    if attachments is None:
        return Received()
    received = Received()
    if attachments.new:
        try:
            files = await files_of(caller)
            files.attachments = attachments
            await files.open()
        except (SkillError, OSError) as error:  # the model can answer all the same, and the next tool tries again
            attachments.give_up(error)
        else:
            marks = files.remember()["remember"] | branches.jump_to_remember(caller)
            received = Received(remember=marks, has_news=True, text="\n".join(files.notes()))
    received.remember |= attachments.new
    received.facts = {**attachments.facts, **attachments.new}
    return received


async def _attachments_of(caller: Caller, sent: Sequence[AnyMessage] = ()) -> Attachments | None:
    """Return the files in the caller's messages, and in those of the agent that it works for, if there are any."""
    outer = caller.outermost
    messages = list(messages_of(outer.state))
    for others in (messages_of(caller.state) if outer is not caller else (), sent):
        present = set(map(id, messages))
        messages += [each for each in others if id(each) not in present and isinstance(each, HumanMessage)]
    if not carries_files(messages, caller.config):
        return None
    facts = remembered(outer.state) | remembered(caller.state)
    return await asyncio.to_thread(Attachments, messages, facts, caller.config)


async def files_news(caller: Caller) -> tuple[str, dict[str, Any]]:
    """Return what to tell the model, if anything, of the application's files, and what the thread is to remember.

    No remote storage is asked. What another worker put there is told with the next answer of a workspace tool.
    """
    if caller.thread_id is None:
        return "", {}
    workspace = workspace_of(caller)
    history = None
    facts: dict[str, Any] = branches.jump_to_remember(caller)
    with contextlib.suppress(OSError, SkillError):  # a tool that needs the workspace will say what is wrong with it
        if _may_exist(workspace):
            history = await asyncio.to_thread(workspace.history_at_hand, _server_user(caller))
    if history is None:
        return "", facts
    told = len(history.versions)
    news = _untold(caller, history)
    if not news:
        return "", facts
    return prompts.files.put_in(news), facts | {branches.NEWS: branches.mark_of(workspace, history, 0, told)}


def _server_user(caller: Caller) -> str | None:
    """Return the user whom LangGraph Server has authenticated, where the application names no tenant."""
    info = caller.runtime.server_info
    if caller.tenant is not None or info is None or info.user is None:
        return None
    return str(info.user.identity) or None


def _may_exist(workspace: Workspace) -> bool:
    """Most turns have no workspace, and one look costs a tenth of a hand-over to a thread.

    The application's own event loop must never wait for a disk, so there it is not looked for.
    """
    if workspace.is_remote or not has_sync_caller():
        return True
    return workspace.exists()


def _untold(caller: Caller, history: History) -> list[str]:
    """Return the application's files that the model has not been told of."""
    marks = [mark for mark in branches.marks_in(caller.state) if mark["id"] == history.id]
    return history.uploads_since(max((mark["told"] for mark in marks), default=0))
