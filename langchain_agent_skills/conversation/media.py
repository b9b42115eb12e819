"""Images, documents and sound that a model cannot be sent.

A block that an endpoint refuses would be refused in every later request too. So it is left out where the model's
profile or its provider's rules say so. Where nothing says so, a refused request is tried again without it.
"""

import itertools
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from langchain_core.exceptions import ContextOverflowError, ModelError, ModelInvalidRequestError
from langchain_core.messages import AnyMessage, HumanMessage, ToolMessage

from langchain_agent_skills import prompts
from langchain_agent_skills.conversation.providers import Provider

_KINDS = {
    **dict.fromkeys(("image", "image_url", "input_image"), "image"),
    **dict.fromkeys(("file", "input_file", "document", "text-plain", "media"), "file"),
    **dict.fromkeys(("audio", "input_audio", "video", "video_url"), "recording"),
}
"""What a block holds, by its type in LangChain's form or in a provider's own."""
_REFUSALS = (400, 404, 413, 415, 422)  # OpenRouter answers 404 when no endpoint of a model takes images
_BEDROCK_DOCUMENTS = 5
_BEDROCK_DOCUMENT_BYTES = 4_500_000
_BEDROCK_NAME_LENGTH = 190


def media_in(messages: Iterable[AnyMessage]) -> set[str]:
    """Return a key for each kind of media in each message. A receipt records refusals by these keys."""
    return {_key(message, kind) for message in messages for block in _blocks(message) if (kind := _kind(block))}


def what_to_leave_out(media: set[str], sent: Collection[str | None]) -> list[set[str]]:
    """Return what to try a refused request without, least first.

    What was sent before goes last, since it changes the conversation. It helps when a thread moves to another model.
    """
    new = {key for key in media if key.partition(":")[2] not in sent}
    new_files = {key for key in new if not key.startswith("image:")}
    attempts: list[set[str]] = []
    for keys in (new_files, new, set(media)):
        if keys and keys not in attempts:
            attempts.append(keys)
    return attempts


def may_refuse_media(error: BaseException) -> bool:
    """Tell whether a model's error rejects the request's content. Only a second try can show that media caused it."""
    if isinstance(error, ContextOverflowError):  # summarising middleware waits for this one
        return False
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore
        return str(response.get("Error", {}).get("Code")).lower() == "validationexception"
    status = getattr(error, "status_code", None) or getattr(response, "status_code", None)
    if status == 500:  # how Ollama and llama.cpp answer for a model that has no vision
        return "image" in str(error).lower()
    if status in _REFUSALS or isinstance(error, ModelInvalidRequestError):
        return True
    return isinstance(error, ValueError) and not isinstance(error, ModelError)  # a client cannot convert a block


def without_refused(messages: Iterable[AnyMessage], provider: Provider, refused: Collection[str]) -> list[AnyMessage]:
    """Put a sentence in place of the media that the endpoint has refused, or is known to refuse."""
    documents = _BedrockDocuments()
    result = []
    for message in messages:
        kept: list[Any] = []
        reasons: list[str] = []
        for block in _blocks(message):
            kind = _kind(block)
            if kind == "image" and not provider.sees_images:
                reasons.append(prompts.news.CANNOT_SEE)
            elif kind and _key(message, kind) in refused:
                reasons.append(prompts.news.media_refused(kind))
            elif kind != "file" or not provider.is_bedrock_converse:
                kept.append(block)
            elif document := documents.admit(block):
                kept.append(document)
            else:
                reasons.append(prompts.news.DOCUMENT_OVER_LIMIT)
        if kept != _blocks(message):
            message = _with_content(message, kept, " ".join(dict.fromkeys(reasons)))
        result.append(message)
    return result


def _with_content(message: AnyMessage, blocks: list[Any], reason: str) -> AnyMessage:
    message = message.model_copy(update={"content": blocks})
    if not reason:
        return message
    is_text = all(isinstance(block, str) or block.get("type") == "text" for block in blocks)
    if is_text and isinstance(message, ToolMessage):  # some servers take only a string from a tool
        return message.model_copy(update={"content": f"{message.text}. {reason}" if message.text else reason})
    return message.model_copy(update={"content": [*blocks, {"type": "text", "text": reason}]})


def _blocks(message: AnyMessage) -> list[Any]:
    if isinstance(message, HumanMessage | ToolMessage) and isinstance(message.content, list):
        return message.content
    return []


def _kind(block: Any) -> str | None:
    return _KINDS.get(str(block.get("type"))) if isinstance(block, dict) else None


def _key(message: AnyMessage, kind: str) -> str:
    return f"{kind}:{message.id}"


class _BedrockDocuments:
    """The documents of one request to Bedrock's Converse API. The earliest stay, since they were sent before."""

    def __init__(self) -> None:
        self._names: set[str] = set()

    def admit(self, block: dict[str, Any]) -> dict[str, Any] | None:
        """Return the block under a name that Bedrock takes, or None if it is too large or one too many."""
        standard: dict[str, Any] = dict(HumanMessage([block]).content_blocks[0])
        if standard["type"] != "file" or not isinstance(standard.get("base64"), str):
            return block
        size = len(standard["base64"].rstrip("=")) * 3 // 4
        if size > _BEDROCK_DOCUMENT_BYTES or len(self._names) == _BEDROCK_DOCUMENTS:
            return None
        name = next(name for name in _bedrock_names(_given_name(standard)) if name not in self._names)
        self._names.add(name)
        return standard | {"name": name}


def _given_name(block: dict[str, Any]) -> str:
    extras = block.get("extras") or {}
    for holder in (block, extras, extras.get("metadata") or {}):
        if name := holder.get("name") or holder.get("filename"):
            return str(name)
    return ""


def _bedrock_names(given: str) -> Iterator[str]:
    """Bedrock takes letters, digits, single spaces, hyphens and brackets, and no name twice."""
    name = re.sub(r"[^A-Za-z0-9()\[\]-]+", " ", given)[:_BEDROCK_NAME_LENGTH].strip() or "document"
    yield name
    for number in itertools.count(2):
        yield f"{name} ({number})"
