"""Files in a user's message: what scripts get, and what the model is sent in their place.

They are saved when the workspace is first needed. By then a summary may have replaced the message. So the thread
remembers that it had files, and an earlier checkpoint still has them.
"""

import asyncio
import base64
import hashlib
import mimetypes
import re
import unicodedata
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

from langchain_core.messages import HumanMessage

from langchain_agent_skills import prompts
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.thread import compat
from langchain_agent_skills.thread.caller import Caller, RunningCall
from langchain_agent_skills.thread.config import ToolkitConfig
from langchain_agent_skills.thread.state import messages_of, remembered
from langchain_agent_skills.workspace import Author, OpenWorkspace, Workspace

_FACT = "attached:"
"""Before a message's id. The fact has the names of its files, by their keys."""
_DATA_URL = re.compile(r"data:([^;,]*)[^,]*;base64,")
_FILE_BLOCKS = ("file", "image", "audio", "video", "text-plain")
_MAX_NAME_BYTES = 200
# What providers take, and the key by which a model's profile can say that it does not.
_PROFILE_KEYS = {
    "image/(png|jpe?g|gif|webp)": "image_inputs",
    "application/pdf": "pdf_inputs",
    "audio/.*": "audio_inputs",
    "video/.*": "video_inputs",
}


@dataclass(frozen=True)
class Attachment:
    """A file whose content is in a message."""

    name: str
    """Where it is saved."""
    media_type: str
    content: str
    is_base64: bool

    def data(self) -> bytes:
        """Return the file's bytes, or raise `ValueError` if the message holds no valid base64."""
        if not self.is_base64:
            return self.content.encode(errors="replace")
        text = "".join(self.content.split()).rstrip("=").replace("-", "+").replace("_", "/")
        return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)


def attachments_in(message: HumanMessage, config: ToolkitConfig) -> dict[int, Attachment]:
    """Return a message's files by the position of their blocks. A block that only has a URL is no file."""
    folder = "/tmp/attachments/" if config.project else ""  # nothing of the user's project may be overwritten
    found: dict[int, Attachment] = {}
    for position, block in enumerate(message.content if isinstance(message.content, list) else ()):
        if not isinstance(block, dict) or block.get("type") == "text":
            continue
        standard = _as_standard_block(block)
        media_type, content, is_base64 = _content_of(standard)
        if content is None:
            continue
        name = _safe_name(_given_name(block)) or _made_up_name(standard["type"], media_type, content)
        if any(other.name.lower() == f"{folder}{name}".lower() for other in found.values()):
            name = f"{PurePosixPath(name).stem}-{position + 1}{PurePosixPath(name).suffix}"
        media_type = media_type or mimetypes.guess_type(name)[0] or ""
        found[position] = Attachment(folder + name, media_type.lower(), content, is_base64)
    return found


def for_model(message: HumanMessage, profile: Mapping[str, Any] | None, config: ToolkitConfig) -> HumanMessage:
    """Return `message` with its files named, and without those that a provider would refuse.

    The result depends on nothing else, so that every later request repeats it unchanged.
    """
    attached = attachments_in(message, config)
    if not attached:
        return message
    refused = {position for position, file in attached.items() if not _is_accepted(file, profile or {})}
    blocks = [block for position, block in enumerate(message.content) if position not in refused]
    note = prompts.files.attached([file.name for file in attached.values()])
    return message.model_copy(update={"content": [*blocks, {"type": "text", "text": note}]})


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


async def save_attachments(caller: Caller, call: RunningCall, workspace: Workspace, opened: OpenWorkspace) -> list[str]:
    """Save the files that the workspace has not received, and return the notes on those that could not be."""
    received = opened.history.received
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
        as_message = replace(opened.author, kind="message", received=(key,))
        file = files.get(key) or earlier.get(key)
        try:
            await asyncio.to_thread(_save, workspace, opened, as_message, file)
        except (SkillError, OSError, ValueError) as error:
            notes.append(prompts.files.attachment_not_saved(file.name if file else names[key], error))
    return notes


def _save(workspace: Workspace, opened: OpenWorkspace, author: Author, file: Attachment | None) -> None:
    try:
        if file is None:
            raise ValueError(prompts.files.MESSAGE_IS_GONE)
        data = file.data()
    except ValueError:
        opened.add_empty_version(author)  # trying again would not help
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


def _as_standard_block(block: dict[str, Any]) -> Mapping[str, Any]:
    """Let LangChain translate the providers' own forms. It leaves those of OpenAI's Responses API."""
    if block.get("type") == "input_file":
        return {"type": "file", "url": block.get("file_data")}
    if block.get("type") == "input_image":
        return {"type": "image", "url": block.get("image_url")}
    if block.get("type") == "image_url" and isinstance(block.get("image_url"), str):
        return {"type": "image", "url": block["image_url"]}
    try:
        return HumanMessage([block]).content_blocks[0]
    except (AttributeError, LookupError, TypeError, ValueError):  # a malformed block is the provider's to judge
        return {}


def _content_of(block: Mapping[str, Any]) -> tuple[str, str | None, bool]:
    if block.get("type") not in _FILE_BLOCKS:
        return "", None, False
    for key in ("base64", "url"):
        if isinstance(block.get(key), str) and (header := _DATA_URL.match(block[key])):
            return header[1], block[key][header.end() :], True
    if isinstance(block.get("base64"), str):
        return str(block.get("mime_type") or ""), block["base64"], True
    if isinstance(block.get("text"), str):
        return "text/plain", block["text"], False
    return "", None, False


def _given_name(block: Mapping[str, Any]) -> str:
    for holder in (block, block.get("file"), block.get("extras"), block.get("metadata")):
        for key in ("filename", "name", "title"):
            if isinstance(holder, dict) and holder.get(key):
                return str(holder[key])
    return ""


def _safe_name(given: str) -> str:
    """Return a name with no folder, which is neither hidden nor read as an option."""
    name = unicodedata.normalize("NFC", re.split(r"[/\\]", given)[-1])
    name = "".join(each if each.isprintable() and each not in '<>:"|?*`$' else "_" for each in name)
    path = PurePosixPath(name.lstrip(".-~ ").rstrip(". "))
    stem = path.stem.encode()[:_MAX_NAME_BYTES].decode(errors="ignore")
    return stem + path.suffix[:12]


def _made_up_name(kind: str, media_type: str, content: str) -> str:
    digest = hashlib.sha256(content.encode(errors="replace")).hexdigest()
    return f"{kind}-{digest[:8]}{mimetypes.guess_extension(media_type) or ''}"


def _is_accepted(file: Attachment, profile: Mapping[str, Any]) -> bool:
    if not file.is_base64:
        return True
    keys = [key for pattern, key in _PROFILE_KEYS.items() if re.fullmatch(pattern, file.media_type)]
    return any(profile.get(key) is not False for key in keys)
