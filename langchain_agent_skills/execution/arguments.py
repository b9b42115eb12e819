"""From the arguments that models really send to the argv that a script expects."""

import json
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from langchain_agent_skills.skill.placeholders import SKILL_DIR_PLACEHOLDER

Arguments = list[str] | dict[str, Any]
_LONGEST_COMMAND_LINE = 20_000
_INTERPRETER = re.compile(r"(?:python[\d.]*|node|bash|sh|pwsh|npx|tsx|bun|uv|run|-m|-u)")
# A script never needs its own copy of these, and is often asked to write the user's.
_ABOUT_THE_SKILL = re.compile(r"(?:\./)?(?:(?:README|LICENSE|CHANGELOG|SKILL)\.\w+|requirements\.txt|package\.json)")
_OUTPUT_OPTION = re.compile(r"-o|--?(?:out|dest|save)[\w-]*")


def parse_arguments(value: Any) -> Arguments:
    """Accept an array, an object, either of them inside a JSON string, a command line, or null."""
    if isinstance(value, str):
        try:
            value = json.loads(value) if re.match(r"\s*(?:\[|\{(?!\{?\w+\})|null\s*$)", value) else split_words(value)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"it is cut short or wrongly quoted ({error}). Send an array of strings") from None
    if isinstance(value, Mapping):
        return {str(key): item for key, item in value.items()}
    items = value if isinstance(value, list | tuple) else [value]
    return [_word(item) for item in items if item is not None]


def to_argv(arguments: Arguments) -> list[str]:
    """Spell named values as options: true is a bare flag, false and null are left out, a list is spread."""
    if isinstance(arguments, list):
        return arguments
    argv = []
    for key, value in arguments.items():
        if value is not None and value is not False:
            argv.append(key if key.startswith("-") else f"--{key}")
            argv.extend([] if value is True else map(_word, value if isinstance(value, list) else [value]))
    return argv


def split_words(line: str) -> list[str]:
    """Split as a shell would, with nothing expanded."""
    return shlex.split(line.replace("\\\n", " "))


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
    return script.replace(".", "/") if is_module else script, arguments


def locate_files(argv: Sequence[str], skill_dir: Path, workspace: Path, cwd: Path | None) -> tuple[str, ...]:
    """Make absolute each argument that names a file which the script would not find from where it starts."""
    in_skill = cwd is not None and not cwd.is_relative_to(workspace)
    home = cwd if cwd and not in_skill else workspace

    def locate(word: str, option: str) -> str:
        word = SKILL_DIR_PLACEHOLDER.sub(lambda _: str(skill_dir), word)
        word = re.sub(r"^\$(?:WORKSPACE|\{WORKSPACE\})(?=/|$)", lambda _: str(workspace), word)
        # A bare word is more likely a subcommand than a file, and an output never belongs in the skill.
        if not re.search(r"\w[./]", word) or os.path.isabs(word) or ".." in Path(word).parts:
            return word
        is_output = _OUTPUT_OPTION.fullmatch(option)
        if is_output or os.path.exists(os.path.join(home, word)):
            return os.path.join(home, word) if in_skill else word
        is_bundled = not _ABOUT_THE_SKILL.fullmatch(word) and os.path.exists(os.path.join(skill_dir, word))
        return os.path.join(skill_dir, word) if is_bundled else word

    located = []
    for previous, word in zip(["", *argv], argv, strict=False):
        option, equals, value = word.partition("=")
        is_joined = word.startswith("--") and equals
        located.append(f"{option}={locate(value, option)}" if is_joined else locate(word, previous))
    return tuple(located)


def _word(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=os.fspath)
