"""A file as a model can take it: a page of text, an image, or a note that it is neither."""

import base64
import re

from langchain_agent_skills._util import IMAGE_FORMATS, PAGE_CHARACTERS, Content, shrink_image, sniff
from langchain_agent_skills.errors import SkillError


def present(data: str | bytes, name: str, offset: int = 0) -> Content:
    """Turn a file into a tool's answer. Binary data is never dumped as text."""
    note = ""
    if isinstance(data, bytes):
        encoding, media_type = sniff(data)
        if media_type in IMAGE_FORMATS:
            return _image(data, name, media_type)
        if encoding is None:
            return f"{name} is a binary file ({media_type}, {len(data):,} bytes). Pass its name to a script to use it."
        data = re.sub(r"\r\n?", "\n", data.decode(encoding, "replace"))
        if not encoding.lower().startswith(("ascii", "utf")):
            note = f"[This file is not UTF-8. It was read as {encoding}, which is a guess.]\n"
    return note + (page(data, offset) or "(empty)")


def page(text: str, offset: int = 0, size: int = PAGE_CHARACTERS, how: str = "Read on") -> str:
    """Return the part of `text` that starts at `offset`, with the cut marked."""
    if offset and offset >= len(text):
        raise SkillError(f"Offset {offset} is past the end: there are {len(text)} characters.")
    end = offset + size
    if end >= len(text):
        return text[offset:]
    last_break = text.rfind("\n", end - size // 10, end)
    if last_break >= 0:
        end = last_break + 1
    return f"{text[offset:end]}\n[Cut at character {end} of {len(text)}. {how} with offset={end}.]"


def _image(data: bytes, name: str, media_type: str) -> Content:
    try:
        image = shrink_image(data, media_type)
    except ValueError as error:
        raise SkillError(f"{name} cannot be shown as an image: {error}") from None
    caption = f"{name}: an image of {image.width} x {image.height} pixels"
    if image.frames > 1:
        caption += f", first of {image.frames} frames"
    return [
        {"type": "text", "text": caption},
        {"type": "image", "base64": base64.b64encode(image.data).decode(), "mime_type": image.media_type},
    ]
