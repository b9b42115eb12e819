"""What a model is told about the files of its workspace."""

import json
from collections.abc import Sequence

from langchain_agent_skills._util.content import sendable

_NAMES_SHOWN = 40


def attached(names: Sequence[str]) -> str:
    """Return the line that follows a user's message with files."""
    return f"[The attached files are saved for scripts to use, as: {_listed(names)}]"


def put_in(names: Sequence[str]) -> str:
    """Return the news of files that came from the application."""
    return f"The application put these files in the workspace: {_listed(names)}"


def not_saved(reason: object) -> str:
    """Return the note for files that are in the working folder, but not in the storage."""
    return f"The changed files could not be saved, and may be gone later: {reason}"


def _listed(names: Sequence[str]) -> str:
    """Quote the names, shallowest first, since a name may hold anything."""
    shown = sorted(names, key=lambda name: name.count("/"))[:_NAMES_SHOWN]
    text = sendable(", ".join(json.dumps(name, ensure_ascii=False) for name in shown))
    if len(names) > len(shown):
        return f"{text} and {len(names) - len(shown):,} more"
    return text
