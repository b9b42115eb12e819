"""Reading a user's `/name some text`."""

import re
import unicodedata
import weakref
from dataclasses import dataclass, replace
from itertools import islice

from langchain_core.messages import AIMessage, AnyMessage, ToolCall

from langchain_agent_skills.conversation.markdown import CODE
from langchain_agent_skills.conversation.messages import is_request
from langchain_agent_skills.skill import Listing, Skill
from langchain_agent_skills.thread import Caller, digest, is_inside_tool_call, messages_of
from langchain_agent_skills.tools import DELEGATE

_SLASH = re.compile(r"[\s\ufeff\u200b]*[/\uff0f]")
# After a letter, a digit or most signs, a slash is part of a path, a URL or a link's target.
_LATER_SLASH = re.compile(r"(?:(?<=[\s\uff0c\u3002\uff1a\uff1b\uff01\uff1f\u3001\uff08])|(?<=\s\())[/\uff0f](?=\w)")
_MOST_SLASHES = 200
_LONGEST_NAME = 200
# A name does not end in the middle of a word, a longer name, a path or a file's name.
_GOES_ON = re.compile(r"[0-9A-Za-z\u00c0-\u024f\u0370-\u052f_/\\]|[-.][0-9A-Za-z]")
_TOUCHING_PUNCTUATION = ",.:;!?\uff0c\u3002\uff1a\uff1b\uff01\uff1f\u3001\u2014\u2026"
_by_spelling: weakref.WeakKeyDictionary[Listing, dict[str, list[Skill]]] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class SlashCommand:
    """The skill that a user named, and what followed the name."""

    skill: Skill
    arguments: str


def commands_in(caller: Caller, text: str) -> list[SlashCommand]:
    """Return a command for each skill that a message names and this user may invoke, in order."""
    found = [command for start in _name_starts(caller, text) if (command := _command_at(caller, text[start:]))]
    # In `/lint /ship 1.2`, both get `1.2`.
    for place in reversed(range(len(found) - 1)):
        following = found[place + 1]
        slash = _SLASH.match(found[place].arguments)
        if slash and _command_at(caller, found[place].arguments[slash.end() :]):
            found[place] = replace(found[place], arguments=following.arguments)
    first: dict[str, SlashCommand] = {}
    for command in found:
        first.setdefault(command.skill.name, command)
    return list(first.values())


def _name_starts(caller: Caller, text: str) -> list[int]:
    leading = _SLASH.match(text)
    starts = [leading.end()] if leading else []
    # A sub-agent's task may quote the user's message, whose commands have been served.
    if caller.config.assignment.depth or not _LATER_SLASH.search(text):
        return starts
    prose = CODE.sub(lambda code: "`" * len(code[0]), text)
    later = _LATER_SLASH.finditer(prose, leading.end() if leading else 0)
    return starts + [slash.end() for slash in islice(later, _MOST_SLASHES)]


def _command_at(caller: Caller, typed: str) -> SlashCommand | None:
    """Return the command whose name `typed` starts with."""
    names = _possible_names(typed)
    skills = caller.listing.by_name
    # Names in the specification's form are looked up. Only the others need every skill's spellings.
    likely = []
    for name in names:
        without_plugin = _fold(name).partition(":")[2]
        likely += [skills[form] for form in (name, _fold(name), without_plugin) if form in skills]
    command = _longest_match(typed, names, likely) or _longest_match(typed, names, _spelt_as(caller.listing, names))
    return command if command and _may_invoke(caller, command.skill) else None


def _spelt_as(listing: Listing, names: list[str]) -> list[Skill]:
    index = _by_spelling.get(listing)
    if index is None:
        index = {}
        for skill in listing.by_name.values():
            for form in _spellings(skill):
                index.setdefault(form, []).append(skill)
        _by_spelling[listing] = index
    return [skill for name in names for skill in index.get(_fold(name), ())]


def current_turn(caller: Caller) -> tuple[AnyMessage | None, list[AnyMessage]]:
    """Return the user's latest request, if there is one, and the messages that follow it."""
    messages = list(messages_of(caller.state))
    for place in reversed(range(len(messages))):
        if is_request(messages[place]):
            return messages[place], messages[place + 1 :]
    return None, messages


def handed_over(caller: Caller) -> list[ToolCall]:
    """Return a call of `delegate_task` for each new `/name` whose skill forks. No model is asked for them."""
    if caller.config.subagents is None:
        return []
    request, since = current_turn(caller)
    if request is None or any(isinstance(message, AIMessage) for message in since):
        return []
    text = str(request.text)
    calls: list[ToolCall] = []
    for command in commands_in(caller, text):
        if not caller.config.forks(command.skill):
            continue
        # The same id each time, because a node that is resumed may come here again.
        call_id = "call_" + digest(repr((request.id, len(messages_of(caller.state)), len(calls))))
        # A sub-agent sees only its task, so the words before the name must not be lost.
        task = command.arguments if _SLASH.match(text) else text
        calls.append(ToolCall(name=DELEGATE.name, args={"task": task, "skill_name": command.skill.name}, id=call_id))
    return calls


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
