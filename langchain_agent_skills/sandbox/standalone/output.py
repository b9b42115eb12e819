"""What a run gives back: its streams, decoded, masked and capped as they arrive, and the notes that it leaves."""

from __future__ import annotations

import codecs
import copy
import os
import threading
from collections.abc import Callable, Iterable
from typing import IO

from .masking import Masker
from .terminal import CodeFilter, Screen, without_moves

_CHUNK = 65536
STREAM_LIMIT = 1_000_000
KEPT_CHARACTERS = 4_000_000
"""How much of a stream is kept for paging when it is too long to show."""


def read_note(scratch: str, name: str) -> str:
    """Read a file that a run left. It could be anything, so no link is followed and nothing is waited for."""
    if not hasattr(os, "O_NOFOLLOW") and os.path.islink(os.path.join(scratch, name)):
        return ""
    flags = os.O_RDONLY | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)
    try:
        with open(os.open(os.path.join(scratch, name), flags), "rb") as file:
            noted = file.read(20_000) or b""
    except OSError:
        return ""
    return noted.decode(errors="replace")


class Transcript:
    """A stream as a terminal shows it. It keeps `limit` characters of head and tail, and more of the start for paging.

    Keys are masked after codes and frames are dropped, which may join their parts, and before the cut.
    """

    def __init__(self, limit: int, secrets: Iterable[str], encoding: str = "utf-8") -> None:
        self._limit = limit
        self._decoder = codecs.getincrementaldecoder(encoding)("replace")
        self._codes = CodeFilter()
        self._screen = Screen()
        self._masker = Masker(secrets)
        self._head = self._tail = ""
        self._kept: list[str] = []
        self._total = 0

    def feed(self, data: bytes, *, final: bool = False) -> str:
        """Take the next bytes, and return their text with every frame, not yet masked."""
        text = self._codes.feed(self._decoder.decode(data, final), final=final)
        done = self._screen.feed(text)
        self._add(done)
        if final:
            self.flush(final=True)
        return without_moves(text)

    def flush(self, *, final: bool = False) -> None:
        """Keep what is on the screen as it is now."""
        self._add(self._screen.shown(), final)
        self._screen = Screen()

    def forget(self) -> None:
        """Drop what was kept. The start of a key or a code, if one is held back, stays held."""
        self._head, self._tail, self._kept, self._total = "", "", [], 0

    def so_far(self) -> str:
        """Return the head and the tail, with the cut marked."""
        on_screen = _masked(copy.copy(self._masker), self._screen.shown(), False)
        head, tail = self._ends_with(on_screen)
        cut = self._total + len(on_screen) - len(head) - len(tail)
        return head + (f"\n[... {cut:,} characters cut ...]\n" if cut else "") + tail

    def overflow(self) -> str:
        """At the end, return the stream up to `KEPT_CHARACTERS` if it was cut, and otherwise nothing."""
        if self._total <= self._limit:
            return ""
        lost = self._total - KEPT_CHARACTERS
        ending = [f"\n[... {lost:,} more characters were not kept ...]\n"] if lost > 0 else []
        return "".join(self._kept + ending)

    def _add(self, text: str, final: bool = False) -> None:
        text = _masked(self._masker, text, final)
        if text and self._total < KEPT_CHARACTERS:
            self._kept.append(text[: KEPT_CHARACTERS - self._total])
        self._total += len(text)
        self._head, self._tail = self._ends_with(text)

    def _ends_with(self, text: str) -> tuple[str, str]:
        room = self._limit // 2 - len(self._head)
        return self._head + text[:room], (self._tail + text[room:])[self._limit // 2 - self._limit :]


class Recording:
    """Reads one stream as UTF-8, and keeps its first bytes in case it is something else.

    `emit` gets the text as it arrives: masked and without codes, but with each frame and its carriage return.
    """

    def __init__(self, limit: int, secrets: Iterable[str] = (), emit: Callable[[str], None] = lambda _: None) -> None:
        self._limit, self._secrets, self._emit = limit, tuple(secrets), emit
        self._lock = threading.RLock()  # `so_far` and `take` are called from other threads
        self._transcript = Transcript(limit, self._secrets)
        # Whole keys are masked in the bytes too, since decoding could garble one and leave it readable.
        self._byte_masker = Masker(self._secrets, whole_only=True)
        self._stream_masker = Masker(self._secrets)
        self._start = bytearray()
        self._size = self._streamed = 0
        self._is_text = True
        self._is_settled = False

    def drain(self, pipe: IO[bytes]) -> None:
        """Take everything from a pipe, then close it."""
        with pipe:
            while chunk := os.read(pipe.fileno(), _CHUNK):
                self.feed(chunk)

    def feed(self, data: bytes) -> None:
        """Take the next bytes of the stream."""
        for start in range(0, len(data), _CHUNK):
            self._take(data[start : start + _CHUNK], final=False)

    def finish(self) -> str:
        """End the stream, and return what was kept, with the cut marked."""
        self._take(b"", final=True)
        return self.so_far()

    def so_far(self) -> str:
        """Return what has been kept until now."""
        with self._lock:
            return self._transcript.so_far()

    def take(self) -> str:
        """Return what has been kept until now, and start afresh. Another thread may be in `drain`."""
        with self._lock:
            if not self._is_settled:
                self._settle()
            self._transcript.flush()
            text = self.so_far()
            self._transcript.forget()
            if not self._is_plain():  # what comes next may be in any encoding again
                self._transcript = Transcript(self._limit, self._secrets)
            self._start.clear()
            self._size = 0
            self._is_text = True
            self._is_settled = False
        return text

    def for_transfer(self) -> tuple[str, int]:
        """End the stream. Return what another machine needs to read it, and how many bytes that leaves out.

        Bytes that are not UTF-8 are spelt with `surrogateescape`.
        """
        text, left_out = self.finish(), self._size - len(self._start)
        if b"\0" in self._start or not (self._is_utf8() or left_out):
            return self._start.decode(errors="surrogateescape"), left_out
        return text, 0

    def _take(self, data: bytes, *, final: bool) -> None:
        with self._lock:
            data = self._byte_masker.feed(data, final=final)
            self._size += len(data)
            text = self._transcript.feed(data) if self._is_text else ""
            if not self._is_settled:
                self._keep(data, final)
            if final:
                text += self._transcript.feed(b"", final=True)
        self._stream(text, final)

    def _keep(self, data: bytes, final: bool) -> None:
        self._start += data
        if final or len(self._start) >= KEPT_CHARACTERS:
            self._is_settled = True
            self._settle()

    def _is_utf8(self) -> bool:
        """Allow for a few broken characters, such as `cut` and `tail -c` leave."""
        text = self._start.decode(errors="ignore")
        broken = len(self._start.decode(errors="replace")) - len(text)
        whole = len(text) - len(text.encode("ascii", "ignore"))
        return whole >= 2 * broken

    def _is_plain(self) -> bool:
        return self._is_utf8() and b"\0" not in self._start

    def _settle(self) -> None:
        """Decide from `_start` how the stream is to be read. With only the standard library, it stays UTF-8."""

    def _stream(self, text: str, final: bool) -> None:
        if self._streamed > STREAM_LIMIT:
            return
        text, room = _masked(self._stream_masker, text, final), STREAM_LIMIT - self._streamed
        self._streamed += len(text)
        if text:
            self._emit(text if len(text) <= room else text[:room] + "\n[... the rest is not streamed ...]\n")


def _masked(masker: Masker, text: str, final: bool) -> str:
    return masker.feed(text.encode(errors="replace"), final=final).decode(errors="replace")
