"""The usage of a script in any language: from its `Usage:` lines, or else from the variables given its arguments."""

import re

from langchain_agent_skills.skill.usage.model import Parameter, Usage, stand_in

_LONGEST_LINE = 400
_LINES_AFTER_HEADING = 30
_HEADING = re.compile(r"\busage\b[ \t]*(?:[:：]|$)|(?:用法|使用方法)[ \t]*[:：]", re.IGNORECASE)
_OWN_NAME = (
    r"\$\(basename [^)]*\)|\$\{0[^}]*\}|\$0|\$?\{[^{}]*(?:argv\[[01]\]|__file__|(?i:prog|script)\w*)[^{}]*\}"
    r"|\$(?i:prog|script_?name)\w*|%s"
)
_WORD = re.compile(r"\[(?:[^\[\]]|\[[^\[\]]*\])*\]\.*|<[^<>]*>\S*|\{[^{}]*\}|\"[^\"]*\"|'[^']*'|\S+")
_END_OF_CALL = re.compile(r"\\n|\s#|\s{3,}|(?:^|\s)[|<>]\s|\s>&|\s&&|\s[-—–]\s|\s\(|`")
_LEAST_COUNT = re.compile(r"len\(sys\.argv\) *(?:!=|<) *(?P<with_name>\d)|\$#\"? +-(?:ne|lt) +(?P<count>\d)")
_NAME = r"^[ \t]*(?:(?:const|let|var|local|readonly|export) +)?(?P<name>\w+) *= *"
_CONVERSIONS = r"(?:(?:[\w.]+\.)?(?:int|float|str|Path|Decimal|abspath|resolve|Number|parseInt|parseFloat|loads)\()*"
_NUMBERED = {
    # Each language's way to give a variable one argument, and the number of the first argument.
    re.compile(_NAME + _CONVERSIONS + r"sys\.argv\[(?P<number>\d)\](?P<rest>.*)"): 1,
    re.compile(_NAME + _CONVERSIONS + r"process\.argv\[(?P<number>\d)\](?P<rest>.*)"): 2,
    re.compile(r"^(?:readonly |export )?(?P<name>\w+)=\"?\$\{?(?P<number>[1-9])(?P<rest>.*)"): 1,
}
_UNPACKED = re.compile(
    r"\[(?:\s*,\s*,)?(?P<node>[\w\s,.=\"']+)\] *= *process\.argv(?:\.slice\(2\))?[;\s]*$"
    r"|^[ \t]*(?P<python>\w+(?:, *\*?\w+)+) *= *(?:map\(\w+, *)?sys\.argv\[1[:\]]"
)
_HAS_FALLBACK = re.compile(r"\bif\b|\|\||\?|^:?[-=](?!\})")


def usage_from_lines(source: str, file_name: str) -> Usage | None:
    """Return what the text of the script `file_name` says of its arguments, or None if it says nothing."""
    lines = [line for line in source.split("\n") if len(line) <= _LONGEST_LINE]
    usage = _from_calls(_documented_calls(lines, file_name)) or _from_variables(lines)
    if usage and (least := _LEAST_COUNT.search(source)):
        # Many authors put required arguments in square brackets too. The script's own check tells.
        count = int(least["count"] or int(least["with_name"]) - 1)
        for parameter in [parameter for parameter in usage.parameters if not parameter.is_option][:count]:
            parameter.is_required = True
    return usage


def usage_from_mention(instructions: str, file_name: str) -> Usage | None:
    """Return the usage in the first call, with arguments, that a skill's instructions show for the script."""
    start = r"(?:`[^`\s]{0,200}|\b(?:python3?|node|bash|run) \S{0,200})"
    found = re.search(rf"{start}(?<![\w-]){re.escape(file_name)}( [^`\n]{{1,{_LONGEST_LINE}}})", instructions)
    return _from_calls([_words(found[1], before="")]) if found else None


def _documented_calls(lines: list[str], file_name: str) -> list[list[str]]:
    """The words after the script's name, for each call shown under the first heading that has any."""
    stem, _, suffix = file_name.rpartition(".")
    own_name = rf"(?<![\w-]){re.escape(file_name)}|(?:^\W*|-m [\w.]*){re.escape(stem or suffix)}"
    call = re.compile(rf"(?:{own_name}|{_OWN_NAME})\"?(?P<words>[ \t].*|['\"`);]*$)")
    headings = [number for number, line in enumerate(lines) if _HEADING.search(line)]
    for start in headings[:10]:
        calls: list[list[str]] = []
        section = "\n".join(lines[start : start + _LINES_AFTER_HEADING])
        for line in re.sub(r" *\\+\n[\s#*]*", " ", section).split("\n"):
            if found := call.search(_HEADING.split(line)[-1]):
                calls.append(_words(found["words"], before=line[: line.rfind(found["words"])]))
            elif calls and re.search(r"(?i)\b(?:examples?|options|arguments|exit)\b|\"\"\"|\*/", line):
                break
            if calls and re.search(r"(?i)\bexamples?:", line):
                del calls[max(1, len(calls) - 1) :]
                break
        if calls:
            return calls
    return []


def _words(text: str, before: str) -> list[str]:
    for quote in "\"'":
        if before.count(quote) % 2 and before.count(quote * 3) == 0:  # the call is inside a string, and ends with it
            text = re.split(rf"(?<!\\){quote}", text)[0]
    text = _END_OF_CALL.split(text.replace('"""', "`"))[0]
    return _WORD.findall(text.replace('\\"', '"').replace("{{", "{").replace("}}", "}"))


def _from_calls(calls: list[list[str]]) -> Usage | None:
    if not calls:
        return None
    commands = {words[0]: words[1:] for words in reversed(calls) if words and re.fullmatch(r"[a-z][a-z-]*", words[0])}
    if len(commands) > 1:
        return Usage(commands={name: Usage(parameters=_parameters(commands[name])) for name in reversed(commands)})
    parameters = _parameters(calls[0])
    for words in calls[1:]:
        others = {parameter.name: parameter for parameter in _parameters(words, is_required=False)}
        for parameter in parameters:
            if parameter.is_option and parameter.name not in others:
                parameter.is_required = False
            others.pop(parameter.name, None)
        parameters += [other for other in others.values() if other.is_option or not calls[0]]
    return Usage(parameters=parameters)


def _parameters(words: list[str], is_required: bool = True) -> list[Parameter]:
    parameters: list[Parameter] = []
    for word in words:
        bare = word.strip("\"'").rstrip(".…")
        last = parameters[-1] if parameters else None
        wants_value = last is not None and last.is_option and not last.values and last.is_required == is_required
        if bare.startswith("[-"):
            parameters += _parameters(_WORD.findall(bare[1:].removesuffix("]")), is_required=False)
        elif bare.lower().strip("[]<>") in ("options", "flags", "|", "-h", "--help"):
            continue
        elif re.match(r"--?\w", bare):
            name, _, value = bare.split("|")[0].partition("=")
            parameters.append(Parameter(name, (_value(value),) if value else (), is_required))
        elif last and wants_value and bare and not bare.startswith("["):
            last.values = (_value(bare),)
        elif re.search(r"\w", bare):
            value = _value(bare)
            parameters.append(Parameter(value[1:-1], (value,), is_required and not bare.startswith("[")))
        if parameters and re.search(r"(?:\.\.\.|…)[\]>]?$", word):
            parameters[-1].repeats = True
    return parameters


def _value(word: str) -> str:
    return stand_in(re.sub(r"[<>\[\]{}]|\.\.\.", "", word).strip())


def _from_variables(lines: list[str]) -> Usage | None:
    numbered: dict[int, Parameter] = {}
    unnamed: set[int] = set()
    for line in lines:
        if "argv" not in line and "$" not in line:
            continue
        if unpacked := _UNPACKED.search(line):
            names = (unpacked["node"] or unpacked["python"]).split(",")
            return Usage(parameters=[_unpacked(name.strip()) for name in names if re.search(r"\w", name)])
        for pattern, first in _NUMBERED.items():
            if (found := pattern.match(line)) and int(found["number"]) >= first:
                name, is_required = found["name"].lower(), not _HAS_FALLBACK.search(found["rest"].replace(":?", ""))
                numbered.setdefault(int(found["number"]) - first, Parameter(name, (stand_in(name),), is_required))
        for number in re.findall(r"sys\.argv\[([1-9])\](?!.* if )", line):
            unnamed.add(int(number) - 1)
    if not numbered and not unnamed:
        return None
    for position in range(max([*numbered, *unnamed]) + 1):
        name = f"argument{position + 1}"
        numbered.setdefault(position, Parameter(name, (stand_in(name),), is_required=True))
    return Usage(parameters=[numbered[position] for position in sorted(numbered)])


def _unpacked(target: str) -> Parameter:
    name = target.partition("=")[0].strip(".* ")
    return Parameter(name, (stand_in(name),), is_required=name == target, repeats=target.startswith((".", "*")))
