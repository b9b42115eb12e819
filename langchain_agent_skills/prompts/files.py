"""What a model is told about the files of its workspace."""

import json
import re
from collections import Counter
from collections.abc import Sequence

from langchain_agent_skills._util import sendable

MESSAGE_IS_GONE = "its message is no longer in the conversation. Ask the user to attach it again."
_NAMES_SHOWN = 40
_INTERNALS = re.compile(r"(?:^|/)(?:\.git|\.cache|\.npm|node_modules|__pycache__|site-packages)/")


def attached(names: Sequence[str]) -> str:
    """Return the line that follows a user's message with files."""
    return f"[The attached files are saved for scripts to use, as: {_listed(names)}]"


def put_in(names: Sequence[str]) -> str:
    """Return the news of files that came from the application."""
    return f"The application put these files in the workspace: {_listed(names)}"


def attachment_not_saved(name: str, reason: object) -> str:
    """Return the note for a file in a message that scripts will not find."""
    return f"The attached file {_listed([name])} could not be saved: {reason}"


def not_saved(reason: object, is_remote: bool) -> str:
    """Return the note for files that are in the working folder, but not in the storage."""
    if is_remote:
        return f"The changed files could not be stored, so later calls may not find them. Tell the user: {reason}"
    return f"The files are in place, but no version of them could be kept: {reason}"


def over_limit(names: Sequence[str], max_bytes: int) -> str:
    """Return the note for files that take the workspace past its limit."""
    return f"These files pass the workspace's limit of {max_bytes:,} bytes and were not stored: {_listed(names)}"


def set_aside(name: str, other_name: str) -> str:
    """Return the note for a file that two changed at once."""
    return f"Someone else changed {_listed([name])} at the same time. The other content is in {_listed([other_name])}."


def not_kept(names: Sequence[str]) -> str:
    """Return the note for files of an earlier moment that cannot be put back."""
    return f"These files could not be restored as they were at this point of the conversation: {_listed(names)}"


def read_only(name: str) -> str:
    """Return the error for a change to a file that the project keeps from the model."""
    return f"{name} is read-only, because the user's programs act on it unasked. Tell the user what to change in it."


def listing(names: Sequence[str], folder: str) -> str:
    """Return the files below `folder`, shallowest first, with one line for each folder such as `node_modules`."""
    asked_for = len(folder.removeprefix("./").rstrip("/."))
    lines, counts = [], Counter[str]()
    for name in names:
        if internals := _INTERNALS.search(name, asked_for):
            counts[name[: internals.end()]] += 1
        else:
            lines.append(name)
    lines += [f"{inner} ({count:,} files)" for inner, count in counts.items()]
    return "\n".join(sorted(lines, key=lambda line: (line.count("/"), line)))


def _listed(names: Sequence[str]) -> str:
    """Quote the names, shallowest first, since a name may hold anything."""
    shown = sorted(names, key=lambda name: name.count("/"))[:_NAMES_SHOWN]
    text = sendable(", ".join(json.dumps(name, ensure_ascii=False) for name in shown))
    if len(names) > len(shown):
        return f"{text} and {len(names) - len(shown):,} more"
    return text
