"""Takes keys out of a stream or a file, in the forms in which programs write them by accident."""

import base64
import html
import json
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from urllib.parse import quote, quote_plus

MASK = "[secret]"
_SHORTEST_KEY = 4  # masking a value such as "1" would garble every number
_SHORTEST_ENCODED = 6
_SHORTEST_LINE = 8
_TOKEN = re.compile(r"(?=.*\d)(?=.*[A-Za-z])\w[\w+/=.-]{15,}")
"""A key whose start is as telling as all of it. The start of a URL or a path is not."""


class _Form(NamedTuple):
    whole: bytes
    start: bytes
    """How much of it must be there. The rest may have been cut off."""
    mask: bytes


class Masker:
    """Masks one stream. It holds back only an ending that could be the start of a key.

    Args:
        keys: What to mask.
        whole_only: Whether to pass over a key whose end was cut off.

    Attributes:
        has_masked: Whether a key has been found so far.
    """

    def __init__(self, keys: Iterable[str], *, whole_only: bool = False) -> None:
        self.has_masked = False
        self._forms = sorted({form for key in keys for form in _forms_of(key.strip())})
        if whole_only:
            self._forms = [form._replace(start=form.whole) for form in self._forms]
        self._held = b""

    def feed(self, data: bytes, *, final: bool = False) -> bytes:
        """Take the next bytes, and return those that are safe to pass on."""
        data = self._held + data
        undecided = [] if final else list(self._unfinished_in(data))
        passed = []
        position = 0
        for start, stop, mask in sorted(self._found_in(data), key=lambda found: (found[0], -found[1])):
            if any(position <= each <= start for each in undecided):
                break
            if start >= position:
                passed += [data[position:start], mask]
                position = stop
                self.has_masked = True
        end = min((each for each in undecided if each >= position), default=len(data))
        self._held = data[end:]
        return b"".join([*passed, data[position:end]])

    def _found_in(self, data: bytes) -> Iterator[tuple[int, int, bytes]]:
        for form in self._forms:
            for start in _positions(data, form.start):
                length = len(form.start)
                there = data[start : start + len(form.whole)]
                while length < len(there) and there[length] == form.whole[length]:
                    length += 1
                yield start, start + length, form.mask

    def _unfinished_in(self, data: bytes) -> Iterator[int]:
        for form in self._forms:
            for start in _positions(data, form.whole[:1], max(0, len(data) - len(form.whole) + 1)):
                if form.whole.startswith(data[start:]):
                    yield start


def masked(data: bytes, keys: Iterable[str]) -> bytes:
    """Return `data` without `keys`."""
    return Masker(keys).feed(data, final=True)


def _positions(data: bytes, part: bytes, start: int = 0) -> Iterator[int]:
    while (start := data.find(part, start)) >= 0:
        yield start
        start += 1


def _forms_of(key: str) -> Iterator[_Form]:
    if len(key) < _SHORTEST_KEY:
        return
    start = _telling_start(key)
    yield _form(key, start)
    yield _form(key, start, "utf-16-le")
    if len(key) >= _SHORTEST_ENCODED:
        yield from map(_form, _encodings(key), _encodings(start))
    # A log may indent each line of a key. The lines that frame a PEM key are the same in every certificate.
    for line in map(str.strip, key.splitlines()):
        if len(line) >= _SHORTEST_LINE and not line.startswith("-----"):
            yield _form(line, _telling_start(line))


def _form(whole: str, start: str, encoding: str = "utf-8") -> _Form:
    data = whole.encode(encoding, "replace")
    return _Form(data, data[: len(start.encode(encoding, "replace"))], MASK.encode(encoding))


def _telling_start(key: str) -> str:
    """Return a third of a token, within bounds: all of a provider's tokens start alike."""
    if not _TOKEN.fullmatch(key):
        return key
    return key[: min(max(12, len(key) // 3), 48)]


def _encodings(text: str) -> Iterator[str]:
    data = text.encode(errors="replace")
    in_url = quote(data, safe="")
    yield from (in_url, quote(in_url), quote(data), quote(data, safe="!*'()"), quote_plus(data))
    yield re.sub("%..", lambda escape: escape[0].lower(), in_url)
    in_json = json.dumps(text)[1:-1]
    yield from (in_json, in_json.replace("/", r"\/"), json.dumps(in_json)[1:-1])
    yield from (json.dumps(text, ensure_ascii=False)[1:-1], repr(text)[1:-1], html.escape(text), data.hex())
    for offset in range(3):  # inside longer base64, such as Basic authentication, it starts at one of three offsets
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            yield encode(bytes(offset) + data).decode()[(offset * 4 + 2) // 3 : (offset + len(data)) * 4 // 3]
