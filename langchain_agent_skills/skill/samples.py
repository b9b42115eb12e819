"""The code samples in a skill's instructions, where `$1` or `{base_dir}` may be the code's own."""

import bisect
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

_FENCE = re.compile(r"^[ \t>]*(`{3,}|~{3,})[ \t]*([^\s`]*)[^`\n]*$", re.MULTILINE)
_INLINE = re.compile(r"`[^`\n]+`")
_NOT_PROGRAMS = ("", "!", "bash", "sh", "shell", "zsh", "console", "text", "txt", "markdown", "md", "json", "yaml")
_DEFINITION = re.compile(r"\b(\w{1,64})[ \t]?=(?![=>])|\bfor \(?\$?(\w+) in\b|\bread (?:-\w+ )*(\w+)")
_HAS_OWN_ARGUMENTS = re.compile(
    r"^#!|\$[#@*]|\$\{\d|\w\(\) *\{|\w=\"?\$[1-9]|\b(?:shift|getopts|function|dirname|basename|rewrite|SELECT|VALUES)\b"
    r"|\.replace\(|\b(?:ba)?sh -c\b",
    re.MULTILINE,
)


@dataclass
class Sample:
    """A fenced block or a span in backticks, and where it lies in the instructions."""

    start: int
    end: int
    text: str
    language: str = ""

    @property
    def is_program(self) -> bool:
        """Whether it is in a programming language, and so is no command line to fill in."""
        return self.language.lower() not in _NOT_PROGRAMS

    @cached_property
    def variables(self) -> set[str]:
        """The names to which it gives a value."""
        return {"".join(names) for names in _DEFINITION.findall(self.text)}

    @cached_property
    def has_own_arguments(self) -> bool:
        """Whether `$1` means something in the code itself, as in a shell script, a query or a replacement."""
        return self.is_program or _HAS_OWN_ARGUMENTS.search(self.text) is not None


class Samples:
    """Finds the sample around a position. The text is searched only when first asked."""

    def __init__(self, text: str) -> None:
        self._text = text

    def at(self, position: int) -> Sample | None:
        """Return the sample that holds `position`, or None if that is prose."""
        index = bisect.bisect_right(self._blocks, position, key=lambda block: block.start) - 1
        if index >= 0 and position < self._blocks[index].end:
            return self._blocks[index]
        line_start = max(self._text.rfind("\n", 0, position) + 1, position - 2000)
        for span in _INLINE.finditer(self._text, line_start, position + 2000):
            if span.start() < position < span.end():
                return Sample(span.start(), span.end(), span[0])
        return None

    @cached_property
    def _blocks(self) -> list[Sample]:
        return list(fenced_blocks(self._text))


def fenced_blocks(text: str) -> Iterator[Sample]:
    """Yield each fenced block. One that is never closed runs to the end."""
    opening = None
    for fence in _FENCE.finditer(text):
        if opening is None:
            opening = fence
        elif fence[1].startswith(opening[1]) and not fence[2]:
            yield Sample(opening.start(), fence.end(), text[opening.end() : fence.start()], opening[2])
            opening = None
    if opening:
        yield Sample(opening.start(), len(text), text[opening.end() :], opening[2])
