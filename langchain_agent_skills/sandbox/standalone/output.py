"""What a run gives back: its streams, decoded, masked and capped as they arrive, and the notes that it leaves."""

import _thread
import codecs
import os
from collections.abc import Callable, Iterable
from typing import IO

from .masking import Masker

STREAM_LIMIT = 1_000_000
KEPT_CHARACTERS = 4_000_000
"""How much of a stream is kept for paging when it is too long to show."""


def read_note(scratch: str, name: str) -> str:
    """Read a file that a run left. It could be anything, so no link is followed and nothing is waited for."""
    flags = os.O_RDONLY | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)
    try:
        with open(os.open(os.path.join(scratch, name), flags), "rb") as file:
            noted = file.read(20_000) or b""
    except OSError:
        return ""
    return noted.decode(errors="replace")


class Capture:
    """Keeps the head and tail of a stream, `limit` characters in all, and more of its start for paging."""

    def __init__(self, limit: int, secrets: Iterable[str] = (), emit: Callable[[str], None] = lambda _: None) -> None:
        self._emit = emit
        self._limit = limit
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._masker = Masker(secrets)
        self._head = self._tail = ""
        self._kept: list[str] = []
        self._total = 0
        self._lock = _thread.allocate_lock()

    def drain(self, pipe: IO[bytes]) -> None:
        """Take everything from a pipe, then close it."""
        with pipe:
            while chunk := os.read(pipe.fileno(), 65536):
                with self._lock:
                    self.feed(chunk)

    def feed(self, data: bytes, *, final: bool = False) -> None:
        """Take the next bytes of the stream."""
        text = self._decoder.decode(self._masker.feed(data, final=final), final)
        if text and self._total <= STREAM_LIMIT:
            room = STREAM_LIMIT - self._total
            self._emit(text if len(text) <= room else text[:room] + "\n[... the rest is not streamed ...]\n")
        if self._total < KEPT_CHARACTERS:
            self._kept.append(text[: KEPT_CHARACTERS - self._total])
        self._total += len(text)
        room = self._limit // 2 - len(self._head)
        self._head += text[:room]
        self._tail = (self._tail + text[room:])[self._limit // 2 - self._limit :]

    def finish(self) -> str:
        """Return what was kept, with the cut marked."""
        self.feed(b"", final=True)
        return self.so_far()

    def so_far(self) -> str:
        """Return what has been kept until now."""
        cut = self._total - len(self._head) - len(self._tail)
        return self._head + (f"\n[... {cut:,} characters cut ...]\n" if cut else "") + self._tail

    def take(self) -> str:
        """Return what has been kept until now, and start afresh. Another thread may be in `drain`."""
        with self._lock:
            text = self.so_far()
            self._head, self._tail, self._kept, self._total = "", "", [], 0
        return text

    def overflow(self) -> str:
        """After `finish`, return the stream up to `KEPT_CHARACTERS` if it was cut, and otherwise nothing."""
        if self._total <= self._limit:
            return ""
        lost = self._total - KEPT_CHARACTERS
        ending = [f"\n[... {lost:,} more characters were not kept ...]\n"] if lost > 0 else []
        return "".join(self._kept + ending)
