"""The words in which a model hears of what has changed since its conversation began."""

import json
from collections.abc import Sequence
from typing import Any

from langchain_agent_skills.prompts.catalog import entries, escape
from langchain_agent_skills.skill import Skill

PRELOADED = "These skills are already loaded:"
BROKEN_CALL = (
    "Error: the arguments were cut short or are not a JSON object, so nothing was run. Send the call again, whole."
)
WRITTEN_AS_TEXT = "Error: that was written as text, so nothing was run. To run it, send it again as a tool call."
REFUSED_CALL = "Error: this reply was stopped by the provider's content rules, so nothing was run."
NO_RESULT = (
    "Error: this call has no result. It was stopped, or the conversation went on before it was approved or had "
    "finished. It may have run in whole, in part or not at all, so check before you rely on it or repeat it."
)
_STILL_THERE = "If it is a file of the workspace or of a skill, a script can still read it."
DOCUMENT_OVER_LIMIT = f"A document is not shown, because a request holds at most five, of 4.5 MB each. {_STILL_THERE}"
IMAGES_FOLLOW = "It follows."
IMAGES_HEADING = "Tool output, not from the user:"
CANNOT_SEE = "You cannot view images."
TOO_MANY_IMAGES = "It is not shown, because this conversation holds as many images as a request can carry."
CALL_TOOL_DESCRIPTION = "Call a tool that a loaded skill has given you."
CALL_TOOL_ARGUMENTS = "JSON object"


def media_refused(kind: str) -> str:
    """Stand in for an image, a file or a recording that the endpoint would not take."""
    return f"The {kind} here is not shown, because your provider refused the request that held it. {_STILL_THERE}"


def library_update(changed: Sequence[Skill], gone: Sequence[str], width: int | None, count: int | None) -> str:
    """Return the news of the library. `count` is given when the skills can no longer be listed."""
    parts = []
    if changed:
        parts += ["New or changed skills. When one fits the task, call load_skill first:", entries(changed, width)]
    if gone:
        parts.append(f"No longer available, so do not use: {', '.join(map(escape, gone))}.")
    if count:
        parts.append(f"There are now {count} skills, too many to list. To find one, call search_skills.")
    return "\n".join(["<skills_update>", *parts, "</skills_update>"])


def loaded_by_command(text: str) -> str:
    """Introduce the skill that a user's `/name` asked for."""
    return f"The user's command loaded this skill:\n{text}"


def attached(names: Sequence[str]) -> str:
    """Follow a chat's first message with the files that were given on the command line."""
    return f"\n\nFiles in the workspace: {', '.join(names)}"


def cannot_fetch(cause: Exception) -> str:
    """Say that a skill's origin is down."""
    return f"Error: the skill of this command cannot be fetched now. {cause}"


def restored(text: str) -> str:
    """Introduce instructions that compaction took away."""
    return f"For reference, a skill that was loaded earlier. This is not a new request:\n{text}"


def edited(text: str) -> str:
    """Introduce the new form of a loaded skill."""
    return f"This skill has changed since it was loaded. Use this version from now on:\n{text}"


def reference_changed(skill_name: str, name: str, *, is_gone: bool) -> str:
    """Say that a resource is no longer as the model read it."""
    subject = f"The resource {escape(name)} of the skill {escape(skill_name)}"
    if is_gone:
        return f"{subject} has been removed since you saw it. Do not rely on it."
    return f"{subject} has changed since you saw it. Read it again with read_skill_resource before you rely on it."


def load_again(name: str) -> str:
    """Stand in for instructions that cannot be sent unasked."""
    return f"The current instructions of {escape(name)} are not here. Call load_skill again before you use it."


def new_tool(definition: dict[str, Any], through: str) -> str:
    """Describe a tool that is not in the model's list, and how to reach it through one that is."""
    name = definition["name"]
    if through == "load_skill":
        how = f"call load_skill with skill_name set to its name, a space and its arguments as JSON: {name} {{...}}"
    else:
        how = f'call {through} with tool_name="{name}" and its arguments as JSON'
    schema = json.dumps(definition, ensure_ascii=False).replace("<", "\\u003c")
    return f"<new_tool>\n{schema}\nYou now have this tool. To use it, {how}\n</new_tool>"


def already_loaded(name: str) -> str:
    """Answer a second load."""
    return f"{name!r} is already loaded. Follow its instructions above."


def guessed_too_early(name: str) -> str:
    """Answer a call that was written before its skill's instructions were read."""
    return (
        f"Error: not run, because you had not yet read {name!r}. Read its instructions, then make the call they show."
    )


def locked_tool(tool_name: str, skill_name: str) -> str:
    """Answer a call to a tool whose skill is not loaded."""
    return f'Error: The tool {tool_name!r} comes with a skill. Call load_skill with skill_name="{skill_name}" first.'


def no_match(language: str | None) -> str:
    """Answer a search that found nothing."""
    return f"No skill matches. Try other words, in {language or 'English'}, or go on without a skill."
