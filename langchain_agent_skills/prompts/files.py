"""What a model is told about the files of its workspace."""

import json
import re
from collections import Counter
from collections.abc import Sequence

from langchain_agent_skills import workspace
from langchain_agent_skills._util import not_found, sendable

READ_TOOL = (
    'Read a text file or look at an image in the workspace, which holds the user\'s files. A folder or "." is listed.'
)
WRITE_TOOL = "Write a text file in the workspace."
EDIT_TOOL = "Replace a piece of text in a workspace file."
OLD_TEXT = "Text that occurs exactly once"
EMPTY_FOLDER = "(empty folder)"
_DELETED = "The workspace was deleted meanwhile, with all its files."
_NAMES_SHOWN = 40
_INTERNALS = re.compile(r"(?:^|/)(?:\.git|\.parcel-cache|\.cache|\.npm|node_modules|__pycache__|site-packages)/")


def attached(names: Sequence[str]) -> str:
    """Return the line that follows a user's message with files."""
    return f"[The attached files are saved for scripts to use, as: {_listed(names)}]"


def put_in(names: Sequence[str]) -> str:
    """Return the news of files that came from the application, which are given shallowest first."""
    return f"The application put these files in the workspace: {_first_of(names)}"


def attachment_saved_as(told: str, name: str) -> str:
    """Return the note for a file in a message that could not be saved at first, or not under the name it was given."""
    return f"The attached file {_listed([told])} is now saved as {_listed([name])}."


def attachment_not_saved(name: str, reason: Exception) -> str:
    """Return the note for a file in a message that scripts will not find."""
    return f"The attached file {_listed([name])} could not be saved: {error(reason)}"


def note(event: workspace.Event) -> str:
    """Return the note for something that happened to the files during a call."""
    match event:
        case workspace.NotSaved(reason, is_remote=True):
            stored = "The changed files could not be stored, so later calls may not find them."
            return f"{stored} Tell the user: {error(reason)}"
        case workspace.NotSaved(reason):
            return f"The files are in place, but no version of them could be kept: {error(reason)}"
        case workspace.OverLimit(names, limit):
            return f"These files pass the workspace's limit of {limit:,} bytes and were not stored: {_listed(names)}"
        case workspace.Conflict(name, other):
            changed = f"Someone else changed {_listed([name])} at the same time."
            return f"{changed} The other content is in {_listed([other])}."
        case workspace.KeptApart(name, other):
            return (
                f"Another agent that runs beside you also changed {_listed([name])}. You still see your own, but "
                f"everyone else finds yours as {_listed([other])}, so give that name in your answer."
            )
        case workspace.CommitsSetAside():
            return _commits_set_aside(event)
        case workspace.NotBroughtBack(reason):
            return f"The changes have not reached the user's folder. Tell the user: {error(reason)}"
        case workspace.NotRestored(names):
            return f"These files could not be restored as they were at this point of the conversation: {_listed(names)}"
        case workspace.NotTakenBack(names):
            kept = "The conversation went back to an earlier point, but the files still hold later work."
            return f"{kept} They were left as they are, because the application has changed: {_listed(names)}"
        case workspace.NotCopied():
            return "This conversation was copied from another. The files that it had there are gone."
        case workspace.Deleted():
            return _DELETED


def _commits_set_aside(event: workspace.CommitsSetAside) -> str:
    if event.reason == "no_repository":
        return "The user's folder is not under git. Files reach it, but the new repository stays in your copy."
    if event.reason == "stashed":
        kept = ", ".join(event.refs)
        return f"The stashed changes have left the user's folder. Pop them, or tell the user that they are at {kept}."
    why = {
        "held": f"they change files that are held back: {_listed(event.held)}",
        "rewrites": "that would rewrite, remove or shadow the user's own commits, branches or tags",
        "user_was_first": "the user has used git meanwhile, or has the branch checked out elsewhere",
        "failed": f"of an error: {sendable(event.detail)}",
    }[event.reason]
    kept = f" The user finds the commits at {', '.join(event.refs)}." if event.refs else ""
    return (
        f"Your commits and branches could not be brought to the user's branches, because {why}.{kept} "
        "Your edits stay as uncommitted changes, on the user's branch."
    )


def error(raised: Exception) -> str:
    """Return what the model reads of an error. One that is not the workspace's keeps its own message."""
    match raised:
        case workspace.OutsideError(name):
            return f"{name!r} is outside the workspace. Use a path relative to it."
        case workspace.NotAFileError(name):
            return f"{name!r} is not a regular file."
        case workspace.BadNameError():
            return "A file's name cannot hold a NUL."
        case workspace.HiddenError(name):
            return f"{name!r} is hidden, because files of that name hold secrets."
        case workspace.ReadOnlyError(name):
            return f"{name} belongs to git, an installed package or a cache, and cannot be written."
        case workspace.TooLargeError(size, limit):
            return (
                f"The workspace would hold {size:,} bytes, over its limit of {limit:,}. "
                "Delete files from it, or raise the toolkit's max_workspace_bytes."
            )
        case workspace.KeepsMovingError():
            return "The workspace's folders keep being moved by another run. Try again when it has ended."
        case workspace.DeletedError():
            return _DELETED
    return str(raised)


def as_note(text: str) -> str:
    """Return a note as it follows a file tool's answer."""
    return f"Note: {text}"


def no_such_file(name: str, files: Sequence[str]) -> str:
    """Return the error for a file that the workspace lacks, with similar names."""
    return not_found(name, files, "workspace file")


def wrote(name: str, characters: int) -> str:
    """Return the answer to a write."""
    return f"Wrote {characters:,} characters to {name}."


def edited(name: str) -> str:
    """Return the answer to an edit."""
    return f"Edited {name}."


def belongs_to_scripts(name: str) -> str:
    """Return the error for an edit of a file in the HOME or `/tmp` of a skill with more rights."""
    return f"{name} belongs to a skill's scripts, and only they can change it."


def is_binary(name: str) -> str:
    """Return the error for an edit of a file that is no text."""
    return f"{name} is a binary file. Change it with a script or a command."


def not_once(name: str, count: int) -> str:
    """Return the error for an edit whose old text does not occur exactly once."""
    advice = "Include more of the text around it." if count else "Read the file and copy the text exactly."
    return f"old_text occurs {count} times in {name}. {advice}"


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
    return _first_of(sorted(names, key=lambda name: name.count("/")))


def _first_of(names: Sequence[str]) -> str:
    shown = names[:_NAMES_SHOWN]
    text = sendable(", ".join(json.dumps(name, ensure_ascii=False) for name in shown))
    if len(names) > len(shown):
        return f"{text} and {len(names) - len(shown):,} more"
    return text
