"""The caller's workspace, and what a run did to it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from langchain_agent_skills.execution.request import RunRequest
from langchain_agent_skills.skill.grant import Grant
from langchain_agent_skills.skill.model import Skill
from langchain_agent_skills.tools.context import CallContext
from langchain_agent_skills.tools.identity import anonymous_id, current_thread_id
from langchain_agent_skills.workspace.folder import Workspace


def workspace_of(caller: CallContext) -> Workspace:
    """Return the caller's workspace. Nothing is created."""
    thread_id = current_thread_id()
    if thread_id is None:
        return Workspace(caller.config.workspace_root, anonymous_id(caller.state), anonymous=True)
    return Workspace(caller.config.workspace_root, thread_id)


@dataclass
class WorkingCopy:
    """A workspace as folders on this machine, for the time of one run."""

    workspace: Workspace
    request: RunRequest
    """A request with the folders filled in, and nothing to run yet."""
    changes: dict[str, list[str]] = field(default_factory=dict)
    """What the run did. It is filled in when the block ends, as is `overlapped`."""
    overlapped: bool = False
    notes: list[str] = field(default_factory=list)
    artifact: dict[str, Any] = field(default_factory=dict)
    masked: tuple[str, ...] = ()

    def resolve(self, name: str) -> Path:
        """Return the real path of `name`, which must lie inside the working folder."""
        return self.workspace.resolve(name)


@contextlib.asynccontextmanager
async def working_copy(caller: CallContext, skill: Skill | None, grant: Grant) -> AsyncIterator[WorkingCopy]:
    """Lend the caller's files to one run of `skill` with the rights `grant`."""
    workspace = workspace_of(caller)
    with workspace.writing() as overlapped:
        folder, before = await asyncio.to_thread(lambda: (workspace.path, workspace.snapshot()))
        copy = WorkingCopy(workspace, RunRequest(workspace=folder, grant=grant))
        try:
            yield copy
        finally:
            copy.changes = await asyncio.to_thread(workspace.changes_since, before)
            copy.overlapped = overlapped.is_set()


@contextlib.asynccontextmanager
async def shared_files(caller: CallContext) -> AsyncIterator[dict[str, Any]]:
    """Let the agents inside this block work on the caller's files. Yields what to add to the call's artifact."""
    yield {}


async def files_news(caller: CallContext) -> tuple[str, dict[str, Any]] | None:
    """Return what to tell the model of files that the application put in, and what the thread is to remember."""
    return None
