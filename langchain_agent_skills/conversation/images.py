"""Placing the images that our tools return where the provider takes them, within a limit."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AnyMessage, HumanMessage, ToolMessage

from langchain_agent_skills import prompts
from langchain_agent_skills.conversation.messages import inserted, is_inserted
from langchain_agent_skills.conversation.providers import Provider

_IMAGE_TOOLS = ("read_workspace_file", "read_skill_resource")
# Gemini takes 20 MB a request, and Anthropic 100 images. The user's own need room too.
MAX_IMAGE_CHARACTERS = 12_000_000
MAX_IMAGES = 80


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
            if not provider.sees_images:
                message = _without_images(message, prompts.news.CANNOT_SEE)
            elif count > MAX_IMAGES or size > MAX_IMAGE_CHARACTERS:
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
