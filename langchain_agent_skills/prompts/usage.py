"""A script's usage as a model reads it: a call to copy, then its other arguments."""

import json
import re

from langchain_agent_skills.skill import Parameter, SkillFunction, Usage

_LISTED_PARTS = 12
"""The most options, and the most subcommands, that are shown."""
_SENTENCE_END = re.compile(r"(?<=\w{2}\.)\s+(?=[A-Z])|(?<=。)|\n\s*\n")


def script_call(skill_name: str, script_name: str, usage: Usage | None, is_plain: bool = False) -> str:
    """Return the shortest call that a script accepts, ready to copy."""
    args = usage.example if usage else []
    if is_plain:
        return f"Pass args {json.dumps(args, ensure_ascii=False)}" if args else "No required args are known."
    arguments = {"skill_name": skill_name, "script_name": script_name, "args": args}
    return json.dumps({"name": "run_skill_script", "arguments": arguments}, ensure_ascii=False)


def one_line(text: str, width: int = 300) -> str:
    """Put text on one line of at most `width` characters, with any cut marked."""
    text = " ".join(text[: 10 * width].split())
    return text if len(text) <= width else text[: width - 1] + "…"


def function_call(skill_name: str, function: SkillFunction, is_plain: bool) -> str:
    """Return the shortest call that a script in code accepts."""
    required = [name for name, parameter in function.parameters.items() if parameter.default is parameter.empty]
    options = [Parameter("--" + name.replace("_", "-"), (f"<{name}>",), is_required=True) for name in required]
    return script_call(skill_name, function.name, Usage(parameters=options), is_plain)


def script_entry(skill_name: str, name: str, usage: Usage | None, is_plain: bool) -> list[str]:
    """Return a script's lines in a list: its name and summary, its call, and then any details."""
    if usage is None:
        return [f"- {one_line(name)}"]
    summary = _first_sentence(usage.summary)
    lines = [f"- {one_line(name)}: {summary}" if summary else f"- {one_line(name)}"]
    lines += [f"  {script_call(skill_name, name, usage, is_plain)}", *_parameter_lines(usage, "  ")]
    commands = _commands(usage, usage.required_words)
    label = "With args" if is_plain else '"args":'
    for words, command in commands[:_LISTED_PARTS]:
        line = f"  {label} {json.dumps(words, ensure_ascii=False)} {_first_sentence(command.summary)}"
        lines += [line.rstrip(), *_parameter_lines(command, "    ")]
    if len(commands) > _LISTED_PARTS:
        lines.append(f"  [{len(commands) - _LISTED_PARTS} more commands. Run it with --help.]")
    return lines


def _commands(usage: Usage, before: list[str]) -> list[tuple[list[str], Usage]]:
    """The shortest arguments for each innermost subcommand."""
    found = []
    for name, command in usage.commands.items():
        words = [*before, name, *command.required_words]
        found += _commands(command, words) if command.commands else [(words, command)]
    return found


def _parameter_lines(usage: Usage, indent: str) -> list[str]:
    required, optional = [], []
    for parameter in usage.parameters:
        if not parameter.is_required:
            optional.append(parameter)
        elif parameter.help or parameter.repeats:  # the call itself shows the others
            required.append(parameter)
    lines = []
    for title, parameters in (("Required", required), ("Optional", optional)):
        parts = [_parameter(parameter) for parameter in parameters[:_LISTED_PARTS]]
        if len(parameters) > _LISTED_PARTS:
            parts.append(f"and {len(parameters) - _LISTED_PARTS} more, under --help")
        if parts:
            lines.append(f"{indent}{title}: {'; '.join(parts)}")
    return lines


def _parameter(parameter: Parameter) -> str:
    notes = [_first_sentence(parameter.help, 80).rstrip(".")]
    if parameter.default and "default" not in notes[0].lower():
        notes.append(f"default {one_line(parameter.default, 40)}")
    words = one_line(" ".join(parameter.words)) + ("..." if parameter.repeats else "")
    return f"{words} ({', '.join(filter(None, notes))})" if any(notes) else words


def _first_sentence(text: str, width: int = 120) -> str:
    sentences = _SENTENCE_END.split(text.strip()[:1000])
    return one_line(sentences[0], width)
