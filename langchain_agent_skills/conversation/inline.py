"""Running the commands that a skill's instructions mark with `!`, once for each load.

They become real calls of `run_workspace_command`, in a reply for which no model is asked. So all that guards that tool
guards them too, the application's own middleware included.
"""

import re
import shlex
from collections.abc import Collection, Iterator, Sequence

from langchain_core.messages import ToolCall, ToolMessage

from langchain_agent_skills import prompts
from langchain_agent_skills.conversation.markdown import CODE
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.skill import Skill, fill, has_inline_commands
from langchain_agent_skills.thread import Caller, Load, digest, edition_of, messages_of
from langchain_agent_skills.tools import RUN_COMMAND

MAX_COMMANDS = 20
_BEFORE_THE_MARK = re.compile(r"(?<![^\s(])!")


async def due_commands(
    caller: Caller, new_loads: Sequence[Load], unanswered: Collection[str], altered: Collection[str]
) -> tuple[list[ToolCall], list[Load]]:
    """Return the calls for the skills that were just loaded, and their loads, which now name those calls.

    Args:
        caller: The model call.
        new_loads: The loads that it makes.
        unanswered: The ids of the messages and of the loads that no reply follows.
        altered: The skills that other middleware has redacted or blocked. Their commands would go around it.
    """
    if not caller.config.workspace_tools:
        return [], []
    if not caller.has_checkpointer and (caller.config.approval or caller.has_loaded_a_gated_skill):
        return [], []  # nobody could be asked
    calls: list[ToolCall] = []
    loads: list[Load] = []
    for name, skill in caller.active.items():
        load = caller.load_of(name)
        if load is None or name in altered:
            continue
        if not (load["id"] in unanswered or (load.get("is_preload") and load in new_loads)):
            continue
        # The same ids each time, because a node that is resumed may come here again.
        seed = (load["id"], name, len(messages_of(caller.state)))
        commands = {f"call_{digest(repr((*seed, line)))}": line for line in await _commands_of(caller, skill, load)}
        for call_id, line in commands.items():
            calls.append(ToolCall(name=RUN_COMMAND.name, args={"command": line, "skill_name": name}, id=call_id))
        if commands:
            loads.append(load | {"commands": commands, "outputs": {}})
    return calls, loads


def with_outputs(caller: Caller) -> list[Load]:
    """Return the loads whose commands have now been answered, with the answers, which must outlast their messages."""
    waiting = [load for load in caller.recorded if load.get("commands") and not load.get("outputs")]
    if not waiting:
        return []
    messages = messages_of(caller.state)
    answers = {message.tool_call_id: str(message.text) for message in messages if isinstance(message, ToolMessage)}
    loads: list[Load] = []
    for load in waiting:
        outputs = {line: answers[call_id] for call_id, line in load["commands"].items() if call_id in answers}
        if outputs:
            loads.append(load | {"outputs": outputs})
    return loads


async def _commands_of(caller: Caller, skill: Skill, load: Load) -> list[str]:
    """Return the commands as their author wrote them, so that no argument and no output can add one."""
    try:
        written = await skill.read_instructions()
        if not has_inline_commands(written.encode(errors="replace")) or load.get("edition") != await edition_of(skill):
            return []
    except (SkillError, OSError):
        return []
    places = prompts.instructions.places_of(skill, caller.thread_id)
    quoted = {name: shlex.quote(value) for name, value in places.items()}
    commands = []
    for command in list(dict.fromkeys(_marked_in(written)))[:MAX_COMMANDS]:
        filled = fill(command, places, None, skill.front_matter).text
        # Filled with a hundred words, a command that takes any of the user's arguments comes out differently.
        takes_arguments = fill(command, places, "word " * 100, skill.front_matter).text != filled
        # Whether a path needs quotes depends on where it stands, so one that could is left to the model.
        needs_quotes = fill(command, quoted, None, skill.front_matter).text != filled
        if filled and not takes_arguments and not needs_quotes:
            commands.append(filled)
    return commands


def _marked_in(text: str) -> Iterator[str]:
    for code in CODE.finditer(text):
        if code["fence"] and code["info"].strip() == "!":
            yield code["block"].strip()
        elif code["ticks"] == "`" and code.start() and _BEFORE_THE_MARK.match(text, code.start() - 1):
            is_one_line = "\n" not in code["span"] and not code["span"][0].isspace()
            if is_one_line:
                yield code["span"]
