"""Saving the files in users' messages, when the workspace is first needed.

By then a summary may have replaced the message. So the thread remembers that it had files, and an earlier checkpoint
still has them.
"""

import asyncio
import hashlib
from collections.abc import Container, Iterable
from dataclasses import replace
from typing import Any

from langchain_core.messages import HumanMessage

from langchain_agent_skills import prompts
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.thread import compat
from langchain_agent_skills.thread.attachments import Attachment, attachments_in
from langchain_agent_skills.thread.caller import Caller, RunningCall
from langchain_agent_skills.thread.config import ToolkitConfig
from langchain_agent_skills.thread.state import messages_of, remembered
from langchain_agent_skills.workspace import Author, Workspace

_FACT = "attached:"
"""Before a message's id. The fact has the names of its files, by their keys."""


def newly_attached(caller: Caller) -> dict[str, dict[str, str]]:
    """Return what the thread is to remember of the messages with files that it has not noted yet."""
    if compat.checkpointer() is None:
        return {}
    noted, facts = remembered(caller.state), {}
    for message in messages_of(caller.state):
        if f"{_FACT}{message.id}" not in noted and (files := _files_in([message], caller.config)):
            facts[f"{_FACT}{message.id}"] = {key: file.name for key, file in files.items()}
    return facts


def has_attachments(caller: Caller) -> bool:
    """Tell whether any message of the thread has, or had, files."""
    return bool(_noted_names(caller.state) or _files_in(messages_of(caller.state), caller.config))


async def save_attachments(
    caller: Caller, call: RunningCall, workspace: Workspace, author: Author, received: set[str]
) -> list[str]:
    """Save the files whose keys are not in `received`, and return the notes on those that could not be."""
    messages = list(messages_of(call.tool_runtime.state))
    present = {str(message.id) for message in messages}
    messages += [message for message in messages_of(caller.state) if str(message.id) not in present]  # a sub-agent's
    files = await asyncio.to_thread(_files_in, messages, caller.config)
    # A message that is still there may have been edited since, and then its earlier files are not wanted.
    names = _noted_names(call.tool_runtime.state, except_in=present)
    removed = [key for key in names if key not in received]
    earlier = await _from_checkpoints(call, set(removed))
    notes = []
    for key in (*removed, *(key for key in files if key not in received)):
        as_message = replace(author, kind="message", received=(key,))
        file = files.get(key) or earlier.get(key)
        try:
            await asyncio.to_thread(_save, workspace, as_message, file)
        except (SkillError, OSError, ValueError) as error:
            notes.append(prompts.files.attachment_not_saved(file.name if file else names[key], error))
    return notes


def _save(workspace: Workspace, author: Author, file: Attachment | None) -> None:
    try:
        if file is None:
            raise ValueError(prompts.files.MESSAGE_IS_GONE)
        data = file.data()
    except ValueError:
        with workspace.opened() as mirror:  # trying again would not help
            mirror.save(author, {}, is_whole=False)
        raise
    with workspace.changing(file.name, author) as change:
        change.write(data)


def _files_in(messages: Iterable[Any], config: ToolkitConfig) -> dict[str, Attachment]:
    """Return the messages' files, oldest first, each by a key that no other has."""
    # With no checkpointer, the application sends the whole history each time, and its messages get new ids.
    has_lasting_ids = compat.checkpointer() is not None
    files = {}
    for message in messages:
        attached = attachments_in(message, config) if isinstance(message, HumanMessage) else {}
        for file in attached.values():
            key = _hashed(f"{message.id if has_lasting_ids else message.text}/{file.name}/{file.content}")
            while key in files:  # the same words and file once more
                key = _hashed(key)
            files[key] = file
    return files


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:24]


def _noted_names(state: Any, except_in: Container[str] = ()) -> dict[str, str]:
    names: dict[str, str] = {}
    for key, fact in remembered(state).items():
        if key.startswith(_FACT) and key.removeprefix(_FACT) not in except_in:
            names |= fact
    return names


async def _from_checkpoints(call: RunningCall, keys: set[str]) -> dict[str, Attachment]:
    found: dict[str, Attachment] = {}
    if not keys:
        return found
    async for saved in compat.checkpoints_back_from(call.runtime, None):
        found |= await asyncio.to_thread(_files_in, messages_of(saved.checkpoint["channel_values"]), call.config)
        if keys <= found.keys():
            break
    return found
