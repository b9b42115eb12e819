"""Files in a user's message: what scripts get, and what the model is sent in their place.

A file is saved by the first call that sees it, under a name that is free. Two records keep that from happening twice.
The thread remembers what the model was told, by the message's id. The workspace remembers what it has received, by the
message's words and the file's content, which stay the same when a client sends its history again.
"""

import asyncio
import base64
import hashlib
import itertools
import mimetypes
import re
import stat
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any, NotRequired, TypedDict

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage

from langchain_agent_skills import prompts
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.thread.config import ToolkitConfig
from langchain_agent_skills.thread.state import digest
from langchain_agent_skills.workspace import (
    ATTACHMENTS_IN_A_PROJECT,
    Change,
    History,
    OpenWorkspace,
    OutsideError,
    Workspace,
    as_typed,
)

_FACT = "attachment:"
_FACT_OF_VERSION_2 = "attached:"
"""Before a message's id. The fact has the names that the model was told, by their keys."""
_BESIDE_A_PROJECT = f"{ATTACHMENTS_IN_A_PROJECT}/"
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
    """The name that it gets if that is free."""
    media_type: str
    content: str
    is_base64: bool

    def data(self) -> bytes:
        """Return the file's bytes, or raise `ValueError` if the message holds no valid base64."""
        if not self.is_base64:
            return self.content.encode(errors="replace")
        text = "".join(self.content.split()).rstrip("=").replace("-", "+").replace("_", "/")
        return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)


class Arrival(TypedDict):
    """What the model was told of an attachment. The thread remembers it."""

    key: str
    """How the workspace knows the file."""
    name: str
    error: NotRequired[str]
    """Why it could not be saved."""
    is_broken: NotRequired[bool]
    """Whether trying again would not help."""


class _NotWrittenError(Exception):
    """Leaves a locked workspace without a new version."""


def attachments_in(message: HumanMessage, config: ToolkitConfig) -> dict[int, Attachment]:
    """Return a message's files by the position of their blocks. A block that only has a URL is no file."""
    folder = _BESIDE_A_PROJECT if config.project else ""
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


def carries_files(messages: Sequence[AnyMessage], config: ToolkitConfig) -> bool:
    """Tell whether any of the user's messages has a file."""
    return any(isinstance(message, HumanMessage) and attachments_in(message, config) for message in messages)


def for_model(
    message: HumanMessage, profile: Mapping[str, Any] | None, config: ToolkitConfig, facts: Mapping[str, Any]
) -> HumanMessage:
    """Return `message` with its files named, and without those that a provider would refuse.

    The names come from the thread's `facts`, so that every later request repeats them unchanged.
    """
    blocks: dict[int, Any] = {}
    saved, notes = [], []
    for position, file in attachments_in(message, config).items():
        arrival = _arrival_of(message, file, facts)
        if arrival is None:  # later middleware added it to this one request
            continue
        blocks[position] = _block_for_model(message.content[position], file, profile or {})
        if "error" in arrival:
            notes.append(arrival["error"])
        else:
            saved.append(arrival["name"])
    if not blocks:
        return message
    if saved:
        notes.insert(0, prompts.files.attached(saved))
    content = [blocks.get(position, block) for position, block in enumerate(message.content)]
    content.append({"type": "text", "text": "\n".join(notes)})
    return message.model_copy(update={"content": [block for block in content if block is not None]})


class Attachments:
    """The files in some messages. Making it reads them all, which blocks.

    Attributes:
        facts: What the thread remembers.
        new: The facts on those that the thread has not met before. `save` completes them.
    """

    def __init__(self, messages: Sequence[AnyMessage], facts: Mapping[str, Any], config: ToolkitConfig) -> None:
        self.facts = facts
        self.new: dict[str, Arrival] = {}
        self._files: dict[str, tuple[Attachment, Arrival]] = {}
        taken: set[str] = set()
        noted = {fact["key"] for name, fact in facts.items() if name.startswith(_FACT)}
        last_reply = max((at for at, each in enumerate(messages) if isinstance(each, AIMessage)), default=-1)
        for at, message in enumerate(messages):
            if at == last_reply + 1:  # what follows is sent anew, even if a summary has replaced its like
                taken |= noted
            if not isinstance(message, HumanMessage):
                continue
            for file in attachments_in(message, config).values():
                fact = _fact_name(message, file)
                if fact in self._files:
                    continue
                arrival = _arrival_of(message, file, facts)
                if arrival is None:
                    arrival = self.new[fact] = Arrival(key=_key_of(message, file, taken), name=file.name)
                taken.add(arrival["key"])
                self._files[fact] = (file, arrival)

    async def save(self, workspace: Workspace, opened: OpenWorkspace) -> list[str]:
        """Save the files that the workspace has not received, and return what corrects the model's knowledge.

        It may lack a file that is not new: saving failed, it was deleted as a whole, or an earlier release saved late.
        """
        notes = []
        received = _received_names(opened.history) if self._files else {}
        for fact, (file, told) in self._files.items():
            if told.get("is_broken"):
                continue
            if told["key"] in received:
                if fact in self.new:  # format 2 kept no name, and gave each file its own
                    self.new[fact]["name"] = received[told["key"]] or file.name
                continue
            name = told["name"] if _could_be_named(file, told["name"]) else file.name
            arrival = await asyncio.to_thread(_arrive, workspace, opened, replace(file, name=name), told["key"])
            if fact in self.new:
                self.new[fact] = arrival
            elif arrival != told or "error" in arrival:
                notes.append(arrival.get("error") or prompts.files.attachment_saved_as(told["name"], arrival["name"]))
        return notes

    def give_up(self, error: Exception) -> None:
        """Note that the new files could not be saved, because the workspace could not be opened."""
        for arrival in self.new.values():
            arrival["error"] = prompts.files.attachment_not_saved(arrival["name"], error)


def _could_be_named(file: Attachment, name: str) -> bool:
    """A client can write what the thread remembers, so a name from there must be one that its file could have got."""
    own, told = (PurePosixPath(each.replace("$TMPDIR/", "/tmp/")) for each in (file.name, name))
    return told.parent == own.parent and as_typed(told.name) == _safe_name(told.name)


def _arrive(workspace: Workspace, opened: OpenWorkspace, file: Attachment, key: str) -> Arrival:
    try:
        return Arrival(key=key, name=_save(workspace, opened, file, key))
    except (SkillError, OSError, ValueError) as error:
        note = prompts.files.attachment_not_saved(file.name, error)
        return Arrival(key=key, name=file.name, error=note, is_broken=isinstance(error, ValueError))


def _save(workspace: Workspace, opened: OpenWorkspace, file: Attachment, key: str) -> str:
    """Write a file under the first of its names that holds nothing else, and return that name."""
    data, names = file.data(), _names_for(file.name)
    while True:
        name = next(names)
        author = replace(opened.author, kind="message", received=(f"{key}:{name}",))
        try:
            with workspace.changing(name, author) as change:
                saved_as = _received_names(change.local.history).get(key)  # a parallel agent may have been faster
                if saved_as or _holds_something_else(change, data):
                    raise _NotWrittenError
                change.write(data)
        except _NotWrittenError:
            if saved_as:
                return saved_as
        except OutsideError:
            if name.startswith((_BESIDE_A_PROJECT, "/")):  # the folder itself may be the link that leads outside
                raise
        else:
            return name


def _names_for(name: str) -> Iterator[str]:
    yield name
    path = PurePosixPath(name)
    for number in itertools.count(2):
        yield str(path.with_name(f"{path.stem}-{number}{path.suffix}"))


def _holds_something_else(change: Change, data: bytes) -> bool:
    tree, name = change.location.tree, change.location.name
    status = tree.status(name)
    if status is None:
        return False
    if not stat.S_ISREG(status.mode) or status.size != len(data):
        return True
    with tree.open(name) as file:
        return file.read() != data


def _received_names(history: History) -> dict[str, str]:
    """Return the name that each file got, by its key."""
    parts = (entry.partition(":") for entry in history.received)
    return {key: name for key, _, name in parts}


def _arrival_of(message: HumanMessage, file: Attachment, facts: Mapping[str, Any]) -> Arrival | None:
    arrival: Arrival | None = facts.get(_fact_name(message, file))
    if arrival:
        return arrival
    told = facts.get(f"{_FACT_OF_VERSION_2}{message.id}", {})
    for key, name in sorted(told.items(), key=lambda item: item[1] != file.name):  # two may have one content
        if key == _hashed(f"{message.id}/{name}/{file.content}"):
            return Arrival(key=key, name=name)
    return None


def _fact_name(message: HumanMessage, file: Attachment) -> str:
    return _FACT + _hashed(f"{message.id or digest(message.text)}/{file.name}/{file.content}")


def _key_of(message: HumanMessage, file: Attachment, taken: set[str]) -> str:
    name = file.name.replace(_BESIDE_A_PROJECT, "/tmp/attachments/")  # as stored workspaces have it
    key = _hashed(f"{message.text}/{name}/{file.content}")
    while key in taken:  # the same words and file once more
        key = _hashed(key)
    return key


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:24]


def _block_for_model(block: Any, file: Attachment, profile: Mapping[str, Any]) -> Any:
    """Return the block in a form that the provider's client takes, or None if the provider would refuse it."""
    if not _is_accepted(file, profile):
        return None
    if not _is_from_javascript(block):
        return block
    standard = {"type": block["type"], "base64": file.content, "mime_type": file.media_type}
    if block["type"] == "file":
        standard["filename"] = PurePosixPath(file.name).name
    return standard


def _is_from_javascript(block: Mapping[str, Any]) -> bool:
    is_older_form = "source_type" in block and "mimeType" not in block  # which LangChain translates
    return block.get("type") in _FILE_BLOCKS and isinstance(block.get("data"), str) and not is_older_form


def _as_standard_block(block: dict[str, Any]) -> Mapping[str, Any]:
    """Let LangChain translate the providers' own forms. It leaves those of OpenAI's Responses API, and JavaScript's."""
    if _is_from_javascript(block):
        media_type = block.get("mimeType") or block.get("mime_type")
        return {"type": block["type"], "base64": block["data"], "mime_type": media_type}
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
    name = as_typed(re.split(r"[/\\]", given)[-1])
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
