"""A file's bytes as a model can take them: a page of text, an image, or a note that it is neither."""

import base64
import io
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, BinaryIO

from langchain_agent_skills.errors import SkillError

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

PAGE_CHARACTERS = 30_000
MAX_FILE_BYTES = 50_000_000
_MAX_IMAGE_SIDE = 1568
_MAX_IMAGE_BYTES = 200_000
"""Every later request sends the image again."""
_MAX_IMAGE_PIXELS = 80_000_000
_IMAGE_FORMATS = {
    "image/png": "PNG",
    "image/jpeg": "JPEG",
    "image/gif": "GIF",
    "image/webp": "WEBP",
    "image/bmp": "BMP",
}

Content = str | list[dict[str, Any]]


def read_bounded(file: BinaryIO, name: str) -> bytes:
    """Return a file's bytes, or raise a `SkillError` if it is too large to show."""
    size = file.seek(0, io.SEEK_END)
    if size > MAX_FILE_BYTES:
        raise SkillError(f"{name} has {size:,} bytes, over the limit of {MAX_FILE_BYTES:,}. Process it with a script.")
    file.seek(0)
    return file.read(size)


def sniff(data: bytes) -> tuple[str | None, str]:
    """Return the text encoding of `data`, or None if it is binary, and its media type."""
    import chardet

    data = data.replace(b"\x1b", b" ")  # a terminal's colour codes do not make a log binary
    found = chardet.detect(data, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=len(data) or 1)
    return found["encoding"], found["mime_type"] or "application/octet-stream"


def present(data: str | bytes, name: str, offset: int = 0) -> Content:
    """Turn a file into a tool's answer. Binary data is never dumped as text."""
    if isinstance(data, bytes):
        encoding, media_type = sniff(data)
        if media_type in _IMAGE_FORMATS:
            return _image(data, name, _IMAGE_FORMATS[media_type])
        if encoding is None:
            return f"{name} is a binary file ({media_type}, {len(data):,} bytes). Pass its name to a script to use it."
        data = re.sub(r"\r\n?", "\n", data.decode(encoding, "replace"))
    return page(data, offset) or "(empty)"


def page(text: str, offset: int = 0, size: int = PAGE_CHARACTERS, how: str = "Read on") -> str:
    """Return the part of `text` that starts at `offset`, with the cut marked."""
    if offset and offset >= len(text):
        raise SkillError(f"Offset {offset} is past the end: there are {len(text)} characters.")
    end = offset + size
    if end >= len(text):
        return text[offset:]
    end = text.rfind("\n", end - size // 10, end) + 1 or end
    return f"{text[offset:end]}\n[Cut at character {end} of {len(text)}. {how} with offset={end}.]"


def _image(data: bytes, name: str, image_format: str) -> Content:
    """Re-encode, because a damaged, huge or animated image makes providers refuse the whole conversation."""
    from PIL import Image, ImageOps

    try:
        with Image.open(io.BytesIO(data), formats=[image_format]) as opened:
            width, height = opened.size
            if width * height > _MAX_IMAGE_PIXELS:
                raise ValueError(f"it has over {_MAX_IMAGE_PIXELS:,} pixels")
            frames = getattr(opened, "n_frames", 1)
            image = ImageOps.exif_transpose(opened)
            if image.mode == "I;16":
                image = image.point(lambda value: value / 257)
            image = image.convert("RGBA")
    except Exception as error:  # Pillow's decoders raise almost anything for a damaged file
        raise SkillError(f"{name} cannot be shown as an image: {error}") from None
    image.thumbnail((_MAX_IMAGE_SIDE, _MAX_IMAGE_SIDE))
    # Providers show transparency as black, on which black ink cannot be seen.
    on_white = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    media_type, encoded = _compressed(on_white)
    caption = f"{name}: an image of {width} x {height} pixels"
    if frames > 1:
        caption += f", first of {frames} frames"
    return [
        {"type": "text", "text": caption},
        {"type": "image", "base64": base64.b64encode(encoded).decode(), "mime_type": media_type},
    ]


def _compressed(image: "Picture") -> tuple[str, bytes]:
    """Return a PNG if that is small, or else a JPEG that is. Pixels are the last thing to be given up."""
    kind, quality = "png", 85
    while True:
        encoded = io.BytesIO()
        image.save(encoded, kind, quality=quality)
        if encoded.tell() <= _MAX_IMAGE_BYTES:
            return f"image/{kind}", encoded.getvalue()
        if kind == "png":
            kind = "jpeg"
        elif quality > 55:
            quality -= 15
        else:
            side = max(image.size) * 4 // 5
            image.thumbnail((side, side))


def sendable(text: str) -> str:
    """Replace the lone surrogates of file names that are not UTF-8, which no provider or checkpointer takes."""
    if text.isascii():
        return text
    return text.encode(errors="replace").decode()


def folder_listing(names: Iterable[str], folder: str) -> str:
    """The names below `folder`, one to a line."""
    return "\n".join(name for name in names if folder == "." or name.startswith(f"{folder}/"))
