"""The agentskills.io specification's rules, on top of those that the forgiving loader already reports."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import yaml

from langchain_agent_skills.skill.diagnostic import Diagnostic
from langchain_agent_skills.skill.parsing import IGNORED, MAX_DESCRIPTION_CHARACTERS, read_skill

_FIELDS = ("name", "description", "license", "compatibility", "metadata", "allowed-tools")
_LENGTHS = {"description": MAX_DESCRIPTION_CHARACTERS, "compatibility": 500}
_FRONT_MATTER = re.compile(r"---[ \t]*(\n.*?\n)---[ \t]*$", re.DOTALL | re.MULTILINE)
Breach = tuple[int, str, str]
"""A line, what is wrong there, and the fix."""


def check_specification(file: Path) -> list[Diagnostic]:
    """Return an error for each way in which `file` breaks the specification, and a warning for what is not acted on."""
    skill, found = read_skill(file)
    warnings = [diagnostic for diagnostic in found if diagnostic.message.startswith(IGNORED)]
    errors = [replace(repair, level="error") for repair in found if repair not in warnings]
    if skill:
        reported = {error.line for error in errors if error.line != 1}
        breaches = _breaches(file, has_fields=bool(skill.front_matter))
        errors += [Diagnostic("error", why, fix, file, line) for line, why, fix in breaches if line not in reported]
    return sorted(errors + warnings, key=lambda error: error.line or 0)


def _breaches(file: Path, has_fields: bool) -> Iterator[Breach]:
    if file.name != "SKILL.md":
        yield 1, f"The file is named {file.name}.", "Rename it to SKILL.md."
    if not (header := _FRONT_MATTER.match(file.read_text("utf-8-sig"))):
        if has_fields:  # otherwise the loader has said that there is none
            yield 1, "The file does not start with front matter between `---` lines.", "Make `---` the first line."
        return
    try:
        fields = yaml.compose(header[1], yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", "it cannot be read")
        yield (
            mark.line + 1 if mark else 1,
            f"The front matter is not valid YAML: {problem}.",
            "Quote or indent the value.",
        )
        return
    seen = set()
    for key, value in fields.value if isinstance(fields, yaml.MappingNode) else ():
        line, name = key.start_mark.line + 1, _name_of(key)
        if name in seen:
            yield line, f"`{name}` is given twice.", "Keep one."
        elif name not in _FIELDS:
            yield line, f"`{name}` is not a field of the specification.", "Remove it, or move it under `metadata`."
        elif name == "metadata":
            yield from _metadata_breaches(value, line)
        elif not isinstance(value, yaml.ScalarNode):
            yield line, f"`{name}` is a list or a mapping.", "Write it as text, with spaces between items."
        elif name in _LENGTHS and not 1 <= len(value.value) <= _LENGTHS[name]:
            yield line, f"`{name}` has {len(value.value):,} characters.", f"Use 1 to {_LENGTHS[name]:,}."
        seen.add(name)


def _name_of(key: yaml.Node) -> str:
    """A key that is a list is not spelt out, since aliases can make it endless."""
    return str(key.value) if isinstance(key, yaml.ScalarNode) else "[...]"


def _metadata_breaches(metadata: yaml.Node, line: int) -> Iterator[Breach]:
    if not isinstance(metadata, yaml.MappingNode):
        yield line, "`metadata` is not a mapping.", "Put indented `key: value` lines under it, or remove it."
        return
    for key, value in metadata.value:
        if not isinstance(value, yaml.ScalarNode):
            yield key.start_mark.line + 1, f"`metadata.{_name_of(key)}` is a list or a mapping.", "Write it as text."
