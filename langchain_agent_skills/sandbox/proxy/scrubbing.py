"""Takes secrets out of a server's reply, as they are and in the encodings in which servers echo them."""

import base64
import re
from collections.abc import Callable, Iterator, Mapping
from html.entities import codepoint2name

_SHORTEST_SECRET = 4  # a shorter one is found all over innocent replies
_SHORTEST_ENCODING = 8
_HEAD = 16
_LONGEST_ESCAPE = 28
_CUT_SHORT = rb"(?:[%\\&\x80-\xff][^\n]{0,26})?\Z"  # the data ends here, perhaps inside an escape
_ALSO_WRITTEN = {"+": "-", "/": "_", " ": "+", "\n": "n", "\r": "r", "\t": "t"}  # URL-safe base64, forms, JSON


class Spelling:
    """One text to take out, with its punctuation escaped in any way, and what takes its place."""

    def __init__(self, text: str, replacement: bytes) -> None:
        units = [_pattern_for(character) for character in text]
        self._replacement = replacement
        self._anchor = max(re.findall("[A-Za-z0-9]*", text), key=len).encode()
        self._whole = re.compile(b"".join(units))
        self._longest = sum(1 if unit.isalnum() else _LONGEST_ESCAPE for unit in units)
        head = b"".join(b"(?:%s|%s)" % (unit, _CUT_SHORT) for unit in units[1:_HEAD])
        first = units[0] if units[0].isalnum() else b"(?:%s|%s)" % (units[0], _CUT_SHORT)
        rest = b""
        if len(text) > _HEAD:
            rest = rb"(?s:.*)" if "\n" in text else rb"[^\n]*"
        self._start = re.compile(first + head + rest + rb"\Z")

    def replace(self, data: bytes, keep_length: bool) -> bytes:
        """Return `data` without this text."""
        if self._anchor not in data:  # many times quicker than the pattern
            return data
        if keep_length:
            return self._whole.sub(lambda found: b"*" * len(found[0]), data)
        return self._whole.sub(self._replacement, data)

    def may_start_at(self, data: bytes) -> int:
        """Return where an ending of `data` could be the start of this text, or else the length of `data`."""
        found = self._start.search(data, max(0, len(data) - self._longest))
        if found is None:
            return len(data)
        return found.start()


class Scrubber:
    """Scrubs one stream. It holds back only an ending that could be the start of a secret."""

    def __init__(
        self, spellings: list[Spelling], on_change: Callable[[], None] = lambda: None, *, keep_length: bool = False
    ) -> None:
        self._on_change = on_change
        self._spellings = spellings
        self._keep_length = keep_length
        self._held = b""

    def feed(self, data: bytes) -> bytes:
        """Take the next bytes, and return those that are safe to pass on."""
        data = self.finish(data)
        end = min((spelling.may_start_at(data) for spelling in self._spellings), default=len(data))
        self._held = data[end:]
        return data[:end]

    def finish(self, data: bytes = b"") -> bytes:
        """Take the last bytes, and return all that is left."""
        data, self._held = self._held + data, b""
        scrubbed = data
        for spelling in self._spellings:
            scrubbed = spelling.replace(scrubbed, self._keep_length)
        if scrubbed != data:
            self._on_change()
        return scrubbed


def spellings_of(stand_ins: Mapping[str, str]) -> list[Spelling]:
    """Return what to look for, given each secret and its stand-in."""
    replacements = {secret: stand_in for secret, stand_in in stand_ins.items() if len(secret) >= _SHORTEST_SECRET}
    for secret in stand_ins:
        stars = "*" * len(secret.encode(errors="replace"))
        for encoded, encoded_stars in zip(_encodings(secret), _encodings(stars), strict=True):
            if len(secret) >= _SHORTEST_ENCODING:
                replacements.setdefault(encoded, encoded_stars)
    longest_first = sorted(replacements, key=len, reverse=True)  # one secret may be a part of another
    return [Spelling(text, replacements[text].encode()) for text in longest_first]


def _encodings(text: str) -> Iterator[str]:
    data = text.encode(errors="replace")
    yield from (text.lower(), text.upper(), data.hex(), data.hex().upper())
    yield "\0".join(text)  # UTF-16
    for offset in range(3):  # inside longer base64, such as Basic authentication, it starts at one of three offsets
        encoded = base64.b64encode(bytes(offset) + data).decode()
        yield encoded[(offset * 4 + 2) // 3 : (offset + len(data)) * 4 // 3]


def _pattern_for(character: str) -> bytes:
    data = character.encode(errors="replace")
    if data.isalnum() or character == "\0":
        return data
    code = ord(character)
    utf16 = character.encode("utf-16-be", "replace").hex(" ", 2).split()
    escapes = [
        "".join(f"%(?:25){{0,2}}{byte:02x}" for byte in data),
        "".join(rf"\\{{1,2}}u{unit}" for unit in utf16),
        f"&#0{{0,3}}{code};|&#x0{{0,3}}{code:x};|&{codepoint2name.get(code, 'apos')};",
    ]
    plain = [data, _ALSO_WRITTEN.get(character, character).encode(errors="replace")]
    return rb"(?:(?i:%s)|\\{0,3}(?:%s))" % ("|".join(escapes).encode(), b"|".join(map(re.escape, plain)))
