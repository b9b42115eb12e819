"""What is said when an agent saves a skill."""

import contextlib
from collections.abc import Mapping, Sequence

from langchain_agent_skills.prompts.report import visible

DESCRIPTION = (
    "Save a folder of your workspace as a skill for later conversations. The folder needs a SKILL.md that starts with "
    "`name:` and `description:` between two `---` lines. Try its scripts first. Saving again makes a new version."
)
PATH = "The folder that holds the SKILL.md"
NO_CHECKPOINTER = (
    "Nothing was saved: a person must approve it, and this agent has no checkpointer with which to pause. "
    "Tell the user where the folder is."
)
CHANGED_WHILE_WAITING = "Nothing was saved: the skill changed after the user was shown it. Call save_skill again."
EDITED = "Nothing was saved: the user changed the call instead of approving it. Ask them what they want saved."
NO_SKILL_FILE = "The folder needs exactly one SKILL.md, directly in it."
BAD_NAME = "`name` must be at most 64 lowercase letters, digits and single hyphens, as in `sales-report`."
_SHOWN_CHARACTERS = 200_000
_LISTED = 20


def not_saved(problems: Sequence[str]) -> str:
    """Refuse a folder, with what to mend."""
    lines = [f"- {visible(problem)}" for problem in problems[:_LISTED]]
    return "\n".join(["Nothing was saved. Mend this, then call save_skill again:", *lines])


def not_a_folder(path: str) -> str:
    """Say that `path` names no folder."""
    return f"{path!r} is not a folder of the workspace. Give the folder that holds the SKILL.md."


def is_secret(name: str) -> str:
    """Refuse a file that is named like a secret, or holds one."""
    return f"{name!r} is a secret file, or holds a key. Take it out of the folder."


def is_no_file(name: str) -> str:
    """Refuse a link or a special file."""
    return f"{name!r} is neither a file of the skill nor a link to one. Put a copy in its place, or remove it."


def has_odd_name(name: str) -> str:
    """Refuse a name that would not be kept as it is."""
    return f"{name!r} has a backslash or a character that does not print. Rename it."


def too_large(max_files: int, max_bytes: int) -> str:
    """Refuse a folder that passes a limit."""
    return f"A skill may have {max_files} files and folders, and {max_bytes:,} bytes. Take outputs and data out of it."


def name_is_taken(name: str) -> str:
    """Refuse the name of a skill that no agent saved."""
    return f"The name {name!r} belongs to another skill, which you cannot replace. Choose another `name`."


def rejected(reason: str | None) -> str:
    """Return the error for a skill that a person turned down."""
    return f"The user rejected this skill, and nothing was saved. {reason or 'Do not try again unless they ask.'}"


def question(name: str, digest: str, files: Mapping[str, bytes], replaces: bool) -> str:
    """Return what the person who approves is shown. A file's lines are marked, so that none can pass for ours."""
    lines = [f"Save the skill {name!r} for later conversations", f"Content version: {digest}"]
    if replaces:
        lines.append("It replaces the saved skill of that name, which is kept as an earlier version.")
    room = _SHOWN_CHARACTERS
    for file_name in sorted(files, key=lambda each: (each != "SKILL.md", each)):
        heading = f"{file_name!r} ({len(files[file_name]):,} bytes)"
        text = None
        with contextlib.suppress(UnicodeDecodeError):
            text = files[file_name].decode("utf-8-sig").replace("\r\n", "\n")
        if text is None or len(text) > room:
            lines.append(f"{heading} is NOT SHOWN, being binary or too long. Read it in the workspace.")
            continue
        room -= len(text)
        lines += [f"{heading}:", *(f"| {line}" for line in text.removesuffix("\n").split("\n"))]
    return visible("\n".join(lines), allowed="\n\t")


def saved(name: str, left_out: Sequence[str]) -> str:
    """Say that a skill is saved."""
    text = f"Saved the skill {name!r}. Later conversations can load it. Edits to the folder count only if saved again."
    if left_out:
        text += f" Left out: {', '.join(map(repr, left_out[:_LISTED]))}."
    return text
