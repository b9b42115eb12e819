"""Finding the code in Markdown, as people type it in a chat or a skill."""

import re

_FENCED = (
    r"^[ \t>]*+(?:[-*+] +|[0-9]+[.)] +)?(?P<fence>(?P<mark>[`~])(?P=mark){2,}+)(?P<info>[^`\n]*+)\n"
    r"(?P<block>.*?)(?:^[ \t>]*+(?P=fence)(?P=mark)*+[ \t\r]*$|\Z)"
)
# A span may wrap, but ends with its paragraph.
_SPAN = r"(?<!`)(?P<ticks>`++)(?P<span>(?:[^\n]|\n(?![ \t\r]*(?:\n|```|~~~))){1,2000}?)(?<!`)(?P=ticks)(?!`)"
_INDENTED = r"(?<=\n\n)(?:(?: {4}|\t)[^\n]*+\n?)++"
CODE = re.compile(f"{_FENCED}|{_SPAN}|{_INDENTED}", re.MULTILINE | re.DOTALL)
"""Matches a fenced block with its `info` and `block`, a `span` between `ticks`, or an indented block."""
