"""Reading a user's `/name some text`."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Any

from langchain.agents.middleware.types import ModelResponse
from langchain_core.messages import AIMessage, AnyMessage, ToolCall

from langchain_agent_skills.conversation.messages import is_request
from langchain_agent_skills.skill import Skill
from langchain_agent_skills.thread import Caller, digest, is_inside_tool_call, messages_of
from langchain_agent_skills.tools import DELEGATE

_SLASH = re.compile(r"[\s\ufeff\u200b]*[/\uff0f]")
_LONGEST_NAME = 200
# A name does not end in the middle of a word, a longer name, a path or a file's name.
_GOES_ON = re.compile(r"[0-9A-Za-z\u00c0-\u024f\u0370-\u052f_/\\]|[-.][0-9A-Za-z]")
_TOUCHING_PUNCTUATION = ",.:;!?\uff0c\u3002\uff1a\uff1b\uff01\uff1f\u3001\u2014\u2026"


@dataclass(frozen=True)
class SlashCommand:
    """The skill that a user named, and what followed the name."""

    skill: Skill
    arguments: str


def command_in(caller: Caller, text: str) -> SlashCommand | None:
    """Return the command that a message starts with, if it names a skill that this user may invoke."""
    slash = _SLASH.match(text)
    if slash is None:
        return None
    typed = text[slash.end() :]
    names = _possible_names(typed)
    skills = caller.listing.by_name
    # Names in the specification's form are looked up. Only the others take a look at every skill.
    likely = []
    for name in names:
        without_plugin = _fold(name).partition(":")[2]
        likely += [skills[form] for form in (name, _fold(name), without_plugin) if form in skills]
    for candidates in (likely, skills.values()):
        command = _longest_match(typed, names, list(candidates))
        if command:
            return command if _may_invoke(caller, command.skill) else None
    return None


def current_turn(caller: Caller) -> tuple[AnyMessage | None, list[AnyMessage]]:
    """Return the user's latest request, if there is one, and the messages that follow it."""
    messages = list(messages_of(caller.state))
    for place in reversed(range(len(messages))):
        if is_request(messages[place]):
            return messages[place], messages[place + 1 :]
    return None, messages


def handed_over(caller: Caller) -> ModelResponse[Any] | None:
    """Return the reply to a new `/name` whose skill forks: a call of `delegate_task`, for which no model is asked."""
    if caller.config.subagents is None:
        return None
    request, since = current_turn(caller)
    if request is None or any(isinstance(message, AIMessage) for message in since):
        return None
    command = command_in(caller, str(request.text))
    if command is None or not caller.config.forks(command.skill):
        return None
    # The same id each time, because a node that is resumed may come here again.
    call_id = "call_" + digest(repr((request.id, len(messages_of(caller.state)))))[:24]
    arguments = {"task": command.arguments, "skill_name": command.skill.name}
    return ModelResponse([AIMessage("", tool_calls=[ToolCall(name=DELEGATE.name, args=arguments, id=call_id)])])


def _possible_names(typed: str) -> list[str]:
    """Return each start of the text that could be a name, which may hold spaces and punctuation."""
    line = typed[:_LONGEST_NAME].partition("\n")[0]
    ends = (end for end in range(1, len(line) + 1) if not _GOES_ON.match(typed, end))
    return [line[:end] for end in ends if not line[end - 1].isspace()]


def _longest_match(typed: str, names: list[str], skills: list[Skill]) -> SlashCommand | None:
    end_of = {_fold(name): len(name) for name in names}
    matches = []
    for skill in skills:
        matches += [(end_of[form], skill) for form in _spellings(skill) if form in end_of]
    for end, skill in sorted(matches, key=lambda match: -match[0]):
        is_only_the_prefix = _fold(typed[:end]) == _fold(skill.plugin or "") and re.match(r":\w", typed[end:])
        if not is_only_the_prefix:
            return SlashCommand(skill, typed[end:].lstrip(_TOUCHING_PUNCTUATION).strip())
    return None


def _spellings(skill: Skill) -> list[str]:
    if not skill.plugin:
        return [_fold(skill.name)]
    own_name = skill.name.rpartition("/")[2]  # namesakes are qualified by their folders
    return [_fold(skill.name), _fold(f"{skill.plugin}:{own_name}")]


def _may_invoke(caller: Caller, skill: Skill) -> bool:
    assignment = caller.config.assignment
    if skill.name == assignment.skill_name:  # whoever started this sub-agent had the right
        return True
    # An agent that runs inside a tool call gets its "user" message from another model.
    if assignment.depth or is_inside_tool_call(caller.runtime):
        return not skill.user_only
    return skill.user_invocable


def _fold(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().replace("_", "-")
