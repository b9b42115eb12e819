"""Changing what a model is sent, without changing the stored conversation: notes, attachments and images.

Middleware listed after ours may edit the result and hand it back, so each step can be repeated on its own output.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolCall,
    ToolMessage,
)

from langchain_agent_skills import prompts
from langchain_agent_skills.conversation.ledger import Note, id_of
from langchain_agent_skills.conversation.providers import Provider
from langchain_agent_skills.thread import RECEIPT, ToolkitConfig, for_model, receipt_of

M = TypeVar("M", bound=BaseMessage)
_MARKS = "agent_skills_marks"
"""Says what has been done to a message of this request: the keys of its notes, and the words below."""
_INSERTED = "inserted"
_FILES_NAMED = "files named"
_IMAGE_TOOLS = ("read_workspace_file", "read_skill_resource")
# Gemini takes 20 MB a request, and Anthropic 100 images. The user's own need room too.
MAX_IMAGE_CHARACTERS = 12_000_000
MAX_IMAGES = 80


def append_text(message: M, text: str) -> M:
    """Copy `message` with `text` at its end. Its blocks, and so their cache markers, stay as they are."""
    if not message.content:
        return message.model_copy(update={"content": text})
    if isinstance(message.content, str):
        return message.model_copy(update={"content": f"{message.content}\n\n{text}"})
    return message.model_copy(update={"content": [*message.content, {"type": "text", "text": text}]})


def marks_of(message: BaseMessage) -> list[str]:
    """Return what has been done to a message of this request."""
    marks: list[str] = message.response_metadata.get(_MARKS, [])
    return marks


def _marked(message: M, mark: str) -> M:
    if mark in marks_of(message):
        return message
    metadata = message.response_metadata | {_MARKS: [*marks_of(message), mark]}
    return message.model_copy(update={"response_metadata": metadata})


def inserted(message: M) -> M:
    """Mark a message as one that we made."""
    return _marked(message, _INSERTED)


def is_inserted(message: BaseMessage) -> bool:
    """Tell whether we made this message."""
    return _INSERTED in marks_of(message)


def is_cleared(message: BaseMessage) -> bool:
    """Tell whether `ContextEditingMiddleware` has emptied this message."""
    return bool(message.response_metadata.get("context_editing", {}).get("cleared"))


def is_request(message: BaseMessage) -> bool:
    """Tell a user's message from a summary, or another that middleware wrote."""
    return isinstance(message, HumanMessage) and "lc_source" not in message.additional_kwargs


def as_the_model_wrote_them(messages: Iterable[AnyMessage]) -> list[AnyMessage]:
    """Take off the receipts, and put back the calls that we stored under their real tools' names."""
    plain: list[AnyMessage] = []
    written: dict[str | None, Any] = {}
    for message in messages:
        if isinstance(message, AIMessage):
            written = {call["id"]: call for call in receipt_of(message).get("calls", ())}
            metadata = {key: value for key, value in message.response_metadata.items() if key != RECEIPT}
            calls = [written.get(call["id"], call) for call in message.tool_calls]
            message = message.model_copy(update={"response_metadata": metadata, "tool_calls": calls})
        elif isinstance(message, ToolMessage) and message.tool_call_id in written:
            message = message.model_copy(update={"name": written[message.tool_call_id]["name"]})
        plain.append(message)
    return plain


def with_every_call_answered(messages: Iterable[AnyMessage]) -> list[AnyMessage]:
    """Follow each reply with a result for each of its calls, since providers refuse a request that lacks one.

    A call has none after a run was stopped, or when the user wrote again instead of answering an approval.
    """
    batches: list[list[AnyMessage]] = []
    waiting: dict[str | None, list[AnyMessage]] = {}
    for message in messages:
        if isinstance(message, ToolMessage) and message.tool_call_id in waiting:
            waiting.pop(message.tool_call_id).append(message)  # even if another message came in between
            continue
        batches.append([message])
        if isinstance(message, AIMessage):
            waiting.update({call["id"]: batches[-1] for call in message.tool_calls})

    answered: list[AnyMessage] = []
    for first, *results in batches:
        answered += [first, *results]
        if isinstance(first, AIMessage) and len(results) < len(first.tool_calls):
            done = {getattr(result, "tool_call_id", None) for result in results}
            answered += [_no_result(call) for call in first.tool_calls if call["id"] and call["id"] not in done]
    return answered


def _no_result(call: ToolCall) -> ToolMessage:
    text, call_id = prompts.news.NO_RESULT, call["id"]
    return inserted(
        ToolMessage(text, id=f"no-result-{call_id}", name=call["name"], tool_call_id=call_id, status="error")
    )


def with_ids(messages: Iterable[AnyMessage]) -> list[AnyMessage]:
    """Give an id to each message that a note could follow."""
    identified = []
    for message in messages:
        if message.id is None and not isinstance(message, AIMessage):
            message = message.model_copy(update={"id": id_of(message)})
        identified.append(message)
    return identified


def with_files_named(
    messages: Iterable[AnyMessage], provider: Provider, config: ToolkitConfig, facts: Mapping[str, Any]
) -> list[AnyMessage]:
    """Tell the model the names under which scripts find the user's attachments."""
    named: list[AnyMessage] = []
    for message in messages:
        if isinstance(message, HumanMessage) and not marks_of(message):
            changed = for_model(message, provider.profile, config, facts)
            if changed is not message:
                message = _marked(changed, _FILES_NAMED)
        named.append(message)
    return named


def with_notes(
    messages: Iterable[AnyMessage], notes: Iterable[Note], provider: Provider, dispatcher: str
) -> list[AnyMessage]:
    """Put each note at the end of its message, or in the provider's block for a new tool.

    Notes get no message of their own, because some servers want roles to alternate, and Claude may give an empty
    reply to a user's text that comes right after tool results.
    """
    notes_after = by_message(notes)
    result: list[AnyMessage] = []
    blocks: list[Any] = []
    for message in messages:
        if isinstance(message, SystemMessage) and is_inserted(message):
            continue
        if blocks and _is_sent_as_a_reply(message, provider):  # Anthropic takes a block only just before a reply
            result.append(inserted(SystemMessage(blocks)))
            blocks = []
        for note in notes_after.get(message.id, ()):
            text = note.text
            if note.kind == "tool":
                block = provider.tool_block(json.loads(note.text))
                if block:
                    blocks.append(block)
                text = "" if block else prompts.news.new_tool(json.loads(note.text), dispatcher)
            if text and _lacks(message, note, text):
                message = append_text(message, text)
            message = _marked(message, note.key)
        result.append(message)
    if blocks:
        result.append(inserted(SystemMessage(blocks)))
    return result


def by_message(notes: Iterable[Note]) -> dict[str | None, list[Note]]:
    """Group notes by the id of the message that they follow."""
    grouped: dict[str | None, list[Note]] = defaultdict(list)
    for note in notes:
        grouped[note.after].append(note)
    return grouped


def _lacks(message: BaseMessage, note: Note, text: str) -> bool:
    if note.key not in marks_of(message):
        return True
    # A note that later middleware has edited, as by redaction, is not added again.
    return (is_cleared(message) or note.kind == "tool") and text not in message.text


def _is_sent_as_a_reply(message: BaseMessage, provider: Provider) -> bool:
    if not isinstance(message, AIMessage):
        return False
    is_empty = not message.content and not message.tool_calls
    return not (is_empty and provider.is_anthropic)  # its client leaves an empty reply out


def with_images_placed(messages: Sequence[AnyMessage], provider: Provider) -> list[AnyMessage]:
    """Leave each image in its tool message, or move it to a user message after the batch.

    Past the limit it is the newest that are left out, since earlier messages must not change.
    """
    placed: list[AnyMessage] = []
    moved: list[Any] = []
    count = size = 0
    for message in messages:
        if moved and not isinstance(message, ToolMessage):
            placed.append(_shown_by_the_user(moved))
            moved = []
        images = _images_in(message)
        if images:
            count += len(images)
            size += sum(len(image.get("base64", "")) for image in images)
            if count > MAX_IMAGES or size > MAX_IMAGE_CHARACTERS:
                message = _without_images(message, prompts.news.TOO_MANY_IMAGES)
            elif isinstance(message, ToolMessage) and not provider.takes_images_from_tools:
                moved += [message.content[0], *images]  # its caption
                message = _without_images(message, prompts.news.IMAGES_FOLLOW)
        placed.append(message)
    if moved:
        placed.append(_shown_by_the_user(moved))
    return placed


def _images_in(message: AnyMessage) -> list[dict[str, Any]]:
    is_ours = (isinstance(message, ToolMessage) and message.name in _IMAGE_TOOLS) or is_inserted(message)
    if not is_ours or isinstance(message.content, str):
        return []
    return [block for block in message.content if isinstance(block, dict) and block.get("type") == "image"]


def _without_images(message: AnyMessage, reason: str) -> AnyMessage:
    return message.model_copy(update={"content": f"{message.text}. {reason}"})


def _shown_by_the_user(blocks: list[Any]) -> HumanMessage:
    return inserted(HumanMessage([{"type": "text", "text": prompts.news.IMAGES_HEADING}, *blocks]))
