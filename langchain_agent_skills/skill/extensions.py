"""What other clients do with a skill, and this library does not."""

import re
from collections.abc import Mapping
from typing import Any

IGNORED = "This library does not act on"
"""How the one diagnostic for all of them starts."""

_FIELDS = ("hooks", "context", "agent", "model", "effort", "paths")
_INLINE_COMMAND = re.compile(rb"(?<![^\s(])!`[^`\s][^`\n]*`|^[ \t]*```![ \t]*$", re.MULTILINE)


def ignored_fields(front_matter: Mapping[str, Any]) -> list[str]:
    """Return the front matter's keys that drive another client."""
    return [key for key in _FIELDS if front_matter.get(key)]


def has_inline_commands(instructions: bytes) -> bool:
    """Whether the text expects the output of a command in its place, as with !`git status`."""
    return (b"!`" in instructions or b"`!" in instructions) and _INLINE_COMMAND.search(instructions) is not None
