"""Reading a file's bytes: telling text from binary data, and making an image small."""

import io
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from langchain_agent_skills.errors import FileTooLargeError

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

PAGE_CHARACTERS = 30_000
MAX_FILE_BYTES = 50_000_000
_MAX_IMAGE_SIDE = 1568
_MAX_IMAGE_BYTES = 200_000
"""Every later request sends the image again."""
_MAX_IMAGE_PIXELS = 80_000_000
_SIGNATURE_BYTES = 64
_DECLARATION = re.compile(rb"(?is).{0,4096}?(?:charset|coding)\s*[=:].{0,40}")
_CONTROL_BYTES = bytes([*range(9), *range(14, 32)])
_LONG_ASCII_RUN = re.compile(rb"(?<![\x01-\x7f])([\x01-\x7f]{16})[\x01-\x7f]{32,}(?=[\x01-\x7f]{16})")
IMAGE_FORMATS = {
    "image/png": "PNG",
    "image/jpeg": "JPEG",
    "image/gif": "GIF",
    "image/webp": "WEBP",
    "image/bmp": "BMP",
}

Content = str | list[dict[str, Any]]


def read_bounded(file: BinaryIO, name: str) -> bytes:
    """Return a file's bytes, or raise a `FileTooLargeError`."""
    size = file.seek(0, io.SEEK_END)
    if size > MAX_FILE_BYTES:
        raise FileTooLargeError(name, size, MAX_FILE_BYTES)
    file.seek(0)
    return file.read(size)


def sniff(data: bytes) -> tuple[str | None, str]:
    """Return the text encoding of `data`, or None if it is binary, and its media type."""
    import chardet

    data = data.replace(b"\x1b", b" ")  # a terminal's colour codes do not make a log binary
    data = _telling_parts(data)
    found = chardet.detect(data, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=len(data) or 1)
    return found["encoding"], found["mime_type"] or "application/octet-stream"


def _telling_parts(data: bytes) -> bytes:
    """Shorten long runs of ASCII. They say nothing of the encoding, and chardet weighs only the first 16 KB."""
    # UTF-16 and binary data are known by the places and the share of their control bytes.
    if data.isascii() or any(byte in data for byte in _CONTROL_BYTES):
        return data
    declared = _DECLARATION.match(data)
    kept = declared.end() if declared else _SIGNATURE_BYTES
    return data[:kept] + _LONG_ASCII_RUN.sub(rb"\1", data[kept:])


class SmallImage(NamedTuple):
    """An image that any provider takes. Its size and its number of frames are the original's."""

    data: bytes
    media_type: str
    width: int
    height: int
    frames: int


def shrink_image(data: bytes, media_type: str) -> SmallImage:
    """Re-encode, because a damaged, huge or animated image makes providers refuse the whole conversation.

    Raises:
        ValueError: It is not one of `IMAGE_FORMATS`, is damaged, or has too many pixels.
    """
    from PIL import Image, ImageOps

    try:
        with Image.open(io.BytesIO(data), formats=[IMAGE_FORMATS[media_type]]) as opened:
            width, height = opened.size
            if width * height > _MAX_IMAGE_PIXELS:
                raise ValueError(f"it has over {_MAX_IMAGE_PIXELS:,} pixels")
            frames = getattr(opened, "n_frames", 1)
            image = ImageOps.exif_transpose(opened)
            if image.mode == "I;16":
                image = image.point(lambda value: value / 257)
            image = image.convert("RGBA")
    except Exception as error:  # Pillow's decoders raise almost anything for a damaged file
        raise ValueError(error) from None
    image.thumbnail((_MAX_IMAGE_SIDE, _MAX_IMAGE_SIDE))
    # Providers show transparency as black, on which black ink cannot be seen.
    on_white = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    new_type, encoded = _compressed(on_white)
    return SmallImage(encoded, new_type, width, height, frames)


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
