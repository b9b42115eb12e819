"""From the arguments that models really send to the argv that a script expects."""

import json
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_agent_skills import prompts
from langchain_agent_skills.skill import Usage

Arguments = list[str] | dict[str, Any]
_LONGEST_COMMAND_LINE = 20_000
_INTERPRETER = re.compile(r"(?:python[\d.]*|node|bash|sh|pwsh|npx|tsx|bun|uv|run|-m|-u)")
# An array, an object or null, but not a placeholder such as `{baseDir}/x`.
_JSON = re.compile(r"\s*(?:\[|\{(?!\{?\w+\})|null\s*$)")


def parse_arguments(value: Any) -> Arguments:
    """Accept an array, an object, either of them inside a JSON string, a command line, or null.

    Raises:
        ValueError: If the text is cut short or wrongly quoted.
    """
    if isinstance(value, str):
        try:
            value = json.loads(value) if _JSON.match(value) else split_words(value)
        except (ValueError, RecursionError) as error:
            raise ValueError(prompts.tools.unreadable_arguments(error)) from None
    if isinstance(value, Mapping):
        return {str(key): item for key, item in value.items()}
    items = value if isinstance(value, list | tuple) else [value]
    return [_word(item) for item in items if item is not None]


def to_argv(arguments: Arguments, usage: Usage | None = None) -> list[str]:
    """Return the command line that `arguments` stand for. `usage` tells positionals from options."""
    usage = usage or Usage()
    if isinstance(arguments, list):
        return [word for item in arguments for word in _split_if_joined(item, usage)]
    return _spell_named(dict(arguments), usage)


def _split_if_joined(item: str, usage: Usage) -> list[str]:
    """Take `"--size 2"` apart if the script has that option, which it could not otherwise recognise."""
    option, _, rest = item.partition(" ")
    if option not in usage.options or not rest or len(item) > _LONGEST_COMMAND_LINE:
        return [item]
    if not any(word in usage.options for word in rest.split()) and not rest.startswith(("'", '"')):
        return [option, rest]
    try:
        return split_words(item)
    except ValueError:
        return [item]


def _spell_named(values: dict[str, Any], usage: Usage) -> list[str]:
    """Positionals go first, so that no option takes them for its own values."""
    positionals: list[str] = []
    for name in usage.positionals:
        key = next((key for key in values if _plain(key) == _plain(name) and not key.startswith("-")), None)
        if key is not None:
            positionals += _words(values.pop(key))

    command_key = next((key for key, value in values.items() if _names_a_command(key, value, usage)), None)
    if command_key is None:
        return positionals + _spell_options(values, usage)
    command = values.pop(command_key)
    own = {_plain(parameter.name) for parameter in usage.parameters}
    before = {key: values.pop(key) for key in list(values) if _plain(key) in own}
    return [*positionals, *_spell_options(before, usage), command, *_spell_named(values, usage.commands[command])]


def _names_a_command(key: str, value: Any, usage: Usage) -> bool:
    is_option = _plain(key) in map(_plain, usage.options)
    return isinstance(value, str) and value in usage.commands and not is_option


def _spell_options(values: Mapping[str, Any], usage: Usage) -> list[str]:
    """True is a bare flag, false and null are left out, and a list is spread."""
    spellings = {_plain(option): option for option in usage.options}
    argv = []
    for key, value in values.items():
        if value is None or value is False:
            continue
        argv.append(key if key.startswith("-") else spellings.get(_plain(key), f"--{key}"))
        if value is not True:
            argv += _words(value)
    return argv


def _plain(name: str) -> str:
    return name.strip("-<>").replace("_", "-").lower()


def split_words(line: str) -> list[str]:
    """Split as a shell would, with nothing expanded."""
    lexer = shlex.shlex(line.replace("\\\n", " "), posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if os.sep == "\\":  # on Windows, `scripts\x.py` is a path
        lexer.escape = ""
    return list(lexer)


def split_invocation(line: str) -> tuple[str, list[str]]:
    """Split a line such as `python scripts/x.py in.pdf` into the script and its arguments."""
    if len(line) > _LONGEST_COMMAND_LINE or " " not in line.strip():
        return line, []
    try:
        words = split_words(line)
    except ValueError:
        return line, []
    is_module = False
    while len(words) > 1 and _INTERPRETER.fullmatch(words[0]):
        is_module = words.pop(0) == "-m"
    script, *arguments = words or [line]
    if is_module:
        script = script.replace(".", "/")
    return script, arguments


def _words(value: Any) -> Sequence[str]:
    items = value if isinstance(value, list) else [value]
    return [_word(item) for item in items if item is not None]


def _word(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=os.fspath)
