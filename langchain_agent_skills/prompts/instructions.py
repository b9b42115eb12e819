"""What the model is told about one skill once it is loaded.

The text depends on the skill's content, the caller's grant and `is_plain` alone, so every worker gives the same.
"""

import html
import json
import re
from collections.abc import Mapping

from langchain_agent_skills._util import call_maybe_async, sendable
from langchain_agent_skills.prompts import script_tools
from langchain_agent_skills.prompts.contents import describe_contents
from langchain_agent_skills.prompts.pages import page
from langchain_agent_skills.prompts.usage import one_line
from langchain_agent_skills.skill import Filled, Grant, Skill, fill, has_inline_commands

WHOLE_BODY_CHARACTERS = 50_000
_REPEATED_CHARACTERS = 2_000
_TAG = re.compile(r"<(?=/?\s{0,20}skill_instructions)", re.IGNORECASE)
_COMMANDS_NOT_RUN = (
    "Unless a result follows for them, the commands marked with ! above were not run. Where you need one's output, run "
    "it yourself if you have a tool for that. Otherwise tell the user, and do not make the output up."
)
_HOOKS_NOT_RUN = "This skill's hooks do not run here, so nothing that they would check or do happens by itself."


async def filled_instructions(skill: Skill, arguments: str | None = None, *, thread_id: str | None = None) -> str:
    """Return the instructions with their placeholders filled. Nothing in them, or in `arguments`, is ever executed.

    Args:
        skill: The skill.
        arguments: What the user typed after `/name`. With None, the text holds no command's arguments.
        thread_id: The value of `${CLAUDE_SESSION_ID}`, if it is known.
    """
    filled = await _filled(skill, arguments, thread_id)
    if filled.holds_all_arguments:
        return _inert(filled.text)
    return _inert(f"{filled.text}\n\nARGUMENTS: {arguments}")


async def render_skill(
    skill: Skill, arguments: str | None = None, *, thread_id: str | None = None, is_plain: bool = False
) -> str:
    """Return the instructions, then the resources and scripts that go with them. See `filled_instructions`."""
    written = await skill.read_instructions()
    text = await filled_instructions(skill, arguments, thread_id=thread_id)
    body = page(text, size=WHOLE_BODY_CHARACTERS, how='Call read_skill_resource for "SKILL.md"')
    origin = f' origin="{html.escape(skill.origin)}"' if skill.origin else ""
    shown = written[:WHOLE_BODY_CHARACTERS]
    contents = await call_maybe_async(describe_contents, skill, await skill.list_files(), shown, is_plain)
    parts = [
        f'<skill_instructions name="{html.escape(skill.name)}"{origin}>\n{body}\n</skill_instructions>',
        *map(_inert, [*_notes(skill, shown), *contents]),
    ]
    return sendable("\n".join(parts))


def has_frame(text: str) -> bool:
    """Tell whether both tags that `render_skill` puts around instructions are left in an edited text."""
    return "<skill_instructions" in text and "</skill_instructions>" in text


async def command_again(skill: Skill, arguments: str, *, thread_id: str | None = None) -> str:
    """Return what a later `/name` adds while the model still has the instructions: only what its arguments change."""
    filled = await _filled(skill, arguments, thread_id)
    parts = [f"The instructions of the skill {one_line(skill.name)} are above. Follow them for this request."]
    parts.append(f"Earlier arguments no longer apply. ARGUMENTS: {arguments or '(none)'}")
    changed = "\n".join(dict.fromkeys(_line_at(filled.text, position) for position in filled.argument_positions[:50]))
    if changed and len(changed) <= _REPEATED_CHARACTERS:
        parts += ["The lines that use them now read:", changed]
    return sendable(_inert("\n".join(parts)))


def with_outputs(rendered: str, outputs: Mapping[str, str]) -> str:
    """Follow a skill's text with the result that each of its commands gave when it was loaded."""
    results = [f"The result of !`{command}` when it was loaded:\n{output}" for command, output in outputs.items()]
    return "\n".join([rendered, *map(_inert, results)])


def places_of(skill: Skill, thread_id: str | None) -> dict[str, str]:
    """Return the values of the placeholders that are not arguments."""
    folder = str(skill.path or ".")
    root = str(skill.shared_root or folder)
    # Runs start in the workspace, whose own path differs between workers.
    places = {"SKILL_DIR": folder, "CLAUDE_PLUGIN_ROOT": root, "CLAUDE_PROJECT_DIR": "."}
    if skill.plugin:
        places["PLUGIN_ROOT"] = root
    if thread_id:
        places["CLAUDE_SESSION_ID"] = thread_id
    return places


async def _filled(skill: Skill, arguments: str | None, thread_id: str | None) -> Filled:
    places = places_of(skill, thread_id)
    filled: Filled = await call_maybe_async(
        fill, await skill.read_instructions(), places, arguments, skill.front_matter
    )
    return filled


def _notes(skill: Skill, instructions: str) -> list[str]:
    notes = []
    compatibility = skill.front_matter.get("compatibility")
    if compatibility:
        notes.append(f"Compatibility: {one_line(_as_text(compatibility), 500)}")
    if has_inline_commands(instructions.encode()):
        notes.append(_COMMANDS_NOT_RUN)
    if skill.front_matter.get("hooks"):
        notes.append(_HOOKS_NOT_RUN)
    return notes + _granted(skill.grant)


def _granted(grant: Grant) -> list[str]:
    """Return a line for each kind of right that the skill has. Of a key, only the name is told."""
    lists = {
        "Python packages provided": grant.packages,
        "npm packages provided": grant.npm,
        "Programs provided": grant.programs,
        "Hosts that its scripts, and commands that name this skill, may reach": grant.hosts if grant.uses_proxy else (),
        "Keys set as environment variables, which work only for their hosts": sorted(grant.proxied_secrets),
        "Keys set as environment variables for its own scripts only": sorted(grant.held_keys),
        "Paths that its runs may read": [str(path) for path in grant.read],
    }
    lines = [f"{label}: {one_line(', '.join(names), 1000)}" for label, names in lists.items() if names]
    if grant.network:
        lines.append("Its own scripts may reach any host. Commands may not.")
    if grant.tools:
        lines.append(script_tools.granted(grant.tools))
    if grant.secret_functions:  # not called here, because one may ask the user to log in
        lines.append("The application looks up this user's keys at each run, and sets them as environment variables.")
    if grant.settings:
        settings = json.dumps(dict(grant.settings), ensure_ascii=False)
        lines.append(f"Environment variables set for its scripts, and for commands that name this skill: {settings}")
    return lines


def _as_text(value: object) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{key}: {_as_text(item)}" for key, item in value.items())
    return ", ".join(map(_as_text, value)) if isinstance(value, list) else str(value)


def _line_at(text: str, position: int) -> str:
    return text[text.rfind("\n", 0, position) + 1 :].partition("\n")[0]


def _inert(text: str) -> str:
    """Keep a skill's or a user's text from opening or closing our tag."""
    return _TAG.sub("&lt;", text)
