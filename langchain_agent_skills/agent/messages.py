"""Changing what a model is sent, without changing the stored conversation."""

from collections.abc import Sequence
from typing import Any, TypeVar

from langchain_core.messages import AnyMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

M = TypeVar("M", bound=BaseMessage)
_IMAGE_TOOLS = ("read_workspace_file", "read_skill_resource")


def append_text(message: M, text: str) -> M:
    """Copy `message` with `text` at its end. Its blocks, and so their cache markers, stay as they are."""
    if not text:
        return message
    if isinstance(message.content, str):
        return message.model_copy(update={"content": f"{message.content}\n\n{text}" if message.content else text})
    return message.model_copy(update={"content": [*message.content, {"type": "text", "text": text}]})


def add_to_system(messages: Sequence[AnyMessage], text: str) -> list[AnyMessage]:
    """Add to the leading system message, because some servers refuse one that is not first."""
    if not text:
        return list(messages)
    if messages and isinstance(messages[0], SystemMessage):
        return [append_text(messages[0], text), *messages[1:]]
    return [SystemMessage(text), *messages]


def move_images(messages: Sequence[AnyMessage], *, can_see: bool) -> list[AnyMessage]:
    """Move our tools' images to a user message after the tool answers, where every provider takes them."""
    moved: list[AnyMessage] = []
    images: list[Any] = []
    for message, following in zip(messages, [*messages[1:], None], strict=False):
        is_ours = isinstance(message, ToolMessage) and message.name in _IMAGE_TOOLS
        if is_ours and any(isinstance(block, dict) and block.get("type") == "image" for block in message.content):
            images.extend(message.content if can_see else [])
            note = "It follows." if can_see else "You cannot view images."
            message = message.model_copy(update={"content": f"{message.text}. {note}"})
        moved.append(message)
        if images and not isinstance(following, ToolMessage):
            moved.append(HumanMessage([{"type": "text", "text": "Tool output, not from the user:"}, *images]))
            images = []
    return moved
