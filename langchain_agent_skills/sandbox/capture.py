"""A process's output as text, whatever its encoding. Output that is no text is described, and kept as bytes."""

from langchain_agent_skills._util import sniff
from langchain_agent_skills.sandbox.standalone.masking import Masker
from langchain_agent_skills.sandbox.standalone.output import Recording, Transcript


class Capture(Recording):
    """One stream. If it turns out not to be UTF-8, it is read again as a file with those bytes would be."""

    _media_type: str = ""
    """Of a stream that is not text."""
    _skipped = 0

    def skip(self, size: int) -> None:
        """Count bytes at the end of the stream that never got here."""
        self._skipped = size

    def so_far(self) -> str:
        """Return what has been kept until now, or the description of a binary stream."""
        size = self._size + self._skipped
        if not self._is_text:
            kept = f", of which the first {len(self._start):,} were kept" if size > len(self._start) else ""
            return f"(binary, {size:,} bytes of {self._media_type}{kept})"
        ending = f"\n[... {self._skipped:,} more bytes were not kept ...]\n" if self._skipped else ""
        return super().so_far() + ending

    def overflow(self) -> str:
        """After `finish`, return the longer text of a stream that was cut, and otherwise nothing."""
        return self._transcript.overflow() if self._is_text else ""

    def binary(self) -> bytes:
        """After `finish`, return the start of a binary stream, with keys masked, and otherwise nothing."""
        if self._is_text:
            return b""
        return Masker(self._secrets).feed(bytes(self._start), final=self._size == len(self._start))

    def _settle(self) -> None:
        if self._is_plain():
            return
        data = bytes(self._start)
        encoding, media_type = sniff(data)
        if encoding is None and self._is_utf8() and b"\0\0" not in data:  # a list, as `find -print0` writes one
            encoding, data = "utf-8", data.replace(b"\0", b"\n")
        if encoding is None:
            self._media_type = media_type
            self._is_text = False
            return
        self._transcript = Transcript(self._limit, self._secrets, encoding)
        self._transcript.feed(data)
