"""Opening the caller's workspace for one tool call, and the news of files that the application put in."""

import asyncio
import contextlib
import stat
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field, replace
from typing import Any

from langchain_agent_skills import prompts
from langchain_agent_skills._util import has_sync_caller
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.thread import branches
from langchain_agent_skills.thread.caller import Caller, RunningCall, on_behalf_of
from langchain_agent_skills.thread.message_files import has_attachments, newly_attached, save_attachments
from langchain_agent_skills.workspace import WORK, Author, History, Mirror, Status, Workspace, access, names, roots

# Most calls end by storing a version, which shows `prune` that the workspace is in use. So only one that has lain idle
# is marked at a call's start too.
_IDLE_SECONDS = 3600


def workspace_of(caller: Caller) -> Workspace:
    """Return the workspace that the caller's thread and tenant name. Nothing is read or created."""
    thread_id = caller.thread_id
    if thread_id is None:
        return caller.config.workspace(caller.anonymous_id, caller.tenant, anonymous=True)
    return caller.config.workspace(thread_id, caller.tenant)


def server_user(caller: Caller) -> str | None:
    """Return the user whom LangGraph Server has authenticated, where the application names no tenant."""
    info = caller.runtime.server_info
    if caller.tenant is not None or info is None or info.user is None:
        return None
    return str(info.user.identity) or None


@dataclass
class Visit:
    """The caller's workspace, with the files of the caller's checkpoint in place."""

    workspace: Workspace
    call: RunningCall
    """The outermost call, on whose behalf the files change."""
    author: Author
    history: History
    user: str | None
    """The user whom LangGraph Server has authenticated, where there is no tenant."""
    removed_links: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    told: int = 0
    scan: tuple[int, dict[str, Status]] | None = None
    """The files as they were found, and the version until which that holds."""

    def artifact(self) -> dict[str, Any]:
        """Return what the artifact says of the files, once they are saved, and leave it for the outermost call."""
        version = len(self.history.versions)
        mark = branches.mark_of(self.workspace, self.history, version, self.told, self.author.conversation)
        self.call.facts[branches.FILES] = mark
        return {"version": version, "remember": {branches.FILES: mark}}


async def visit(caller: Caller, is_shared: Callable[[], bool] = lambda: False) -> Visit:
    """Open the caller's workspace, making it if need be. `is_shared` says whether another agent is at work in it."""
    workspace = replace(workspace_of(caller), project=await caller.config.project_of(caller.runtime))
    call = caller.outermost
    opened = await asyncio.to_thread(_open, caller, workspace, call, is_shared)
    if missing := await branches.go_to_checkpoint(call, opened.workspace, opened.history, opened.author):
        opened.notes.append(prompts.files.not_kept([names.shown(name) for name in missing]))
    opened.notes += await save_attachments(caller, call, opened.workspace, opened.author, opened.history.received)
    opened.told = len(opened.history.versions)
    if caller.runtime.execution_info and (news := _untold(caller, opened.history)):
        opened.notes.append(prompts.files.put_in(news))
    return opened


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
    if branches.marks_in(caller.state) or has_attachments(caller):
        await visit(caller)


async def files_news(caller: Caller) -> tuple[str, dict[str, Any]]:
    """Return what to tell the model, if anything, of the application's files, and what the thread is to remember.

    No remote storage is asked. What another worker put there is told with the next answer of a workspace tool.
    """
    if caller.thread_id is None:
        return "", {}
    workspace, history = workspace_of(caller), None
    facts: dict[str, Any] = newly_attached(caller)
    with contextlib.suppress(OSError, SkillError):  # a tool that needs the workspace will say what is wrong with it
        if _may_exist(workspace):
            history = await asyncio.to_thread(_history_at_hand, caller, workspace)
    if history is None:
        return "", facts
    told = len(history.versions)
    news = _untold(caller, history)
    if not news:
        return "", facts
    return prompts.files.put_in(news), facts | {branches.NEWS: branches.mark_of(workspace, history, 0, told, None)}


def save(mirror: Mirror, author: Author, found: dict[str, Status]) -> list[str]:
    """Store the changes in `found`, and return what the model must know of that. A failure only makes a note."""
    notes = []
    try:
        mirror.save(author, found)
    except OSError as error:
        notes.append(prompts.files.not_saved(error, is_remote=mirror.place.is_remote))
    if mirror.left_out:
        notes.append(prompts.files.over_limit([names.shown(name) for name in mirror.left_out], mirror.max_bytes))
    return notes + clashes(mirror)


def clashes(mirror: Mirror) -> list[str]:
    """Return the notes on files that another writer changed at the same time."""
    notes = [prompts.files.set_aside(names.shown(name), names.shown(other)) for name, other in mirror.set_aside.items()]
    if mirror.missing:
        notes.append(prompts.files.not_kept([names.shown(name) for name in mirror.missing]))
    return notes


def _open(caller: Caller, workspace: Workspace, call: RunningCall, is_shared: Callable[[], bool]) -> Visit:
    roots.drop_removed_copies(workspace.root)
    if user := server_user(caller):
        # A thread's files are its first user's. Another user who comes by the same thread id gets others.
        owner = workspace.records.read(roots.OWNER)
        if owner is None and not workspace.records.claim(roots.OWNER, user):
            owner = workspace.records.read(roots.OWNER)
        if owner not in (None, user):
            workspace = replace(workspace, tenant=user)
    author = branches.author_of(call)
    with workspace.opened() as mirror:
        unannounced = author if is_shared() else Author("found")
        found = mirror.scan()
        with contextlib.suppress(OSError):  # a full disk must not stop the command that frees it
            mirror.save(unannounced, found)
        if workspace.place.is_remote:
            mirror.fetch()  # if that failed while saving, the call must not go on with outdated files
        access.mark_used(workspace.place, mirror.history, _IDLE_SECONDS)
        opened = Visit(workspace, call, author, mirror.history, user, mirror.removed_links, clashes(mirror))
        if not mirror.has_fetched and not mirror.applications_links:
            opened.scan = len(mirror.history.versions), found
        return opened


def _may_exist(workspace: Workspace) -> bool:
    """Most turns have no workspace, and one look costs a tenth of a hand-over to a thread.

    The application's own event loop must never wait for a disk, so there it is not looked for.
    """
    if workspace.place.is_remote or not has_sync_caller():
        return True
    return workspace.exists()


def _history_at_hand(caller: Caller, workspace: Workspace) -> History | None:
    history, user = access.history_at_hand(workspace.place), server_user(caller)
    if history is None or user is None:
        return history
    if workspace.place.is_remote or workspace.records.read(roots.OWNER) not in (None, user):
        return None  # the names may be another user's
    return history


def _untold(caller: Caller, history: History) -> list[str]:
    told = max((mark["told"] for mark in branches.marks_in(caller.state) if mark["id"] == history.id), default=0)
    put_in = [version for version in history.versions[told:] if version.author.kind == "application"]
    files = {name: history.files.get(name) for version in put_in for name in version.changes}
    return [
        names.shown(name)
        for name, entry in files.items()
        if entry and stat.S_ISREG(entry.mode) and name.startswith(f"{WORK}/")
    ]
