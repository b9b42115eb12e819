"""The placeholders in a skill's instructions: its folders, and the arguments of a user's `/name`.

They follow Claude Code's rules, except that a dollar amount or a code sample's own variable is never taken for one.
"""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from langchain_agent_skills.skill.samples import Samples

SKILL_DIR_PLACEHOLDER = re.compile(
    r"\$\{(?:CLAUDE_)?SKILL_DIR\}|\$(?:CLAUDE_)?SKILL_DIR\b|(?-i:\$\{baseDir\})|<skill[-_]dir(?:ectory)?>"
    # After a sign, as in `${BASE_DIR}` or Ruby's `#{base_dir}`, the braces are another language's variable.
    r"|\{(?<![$#%@]\{)(?<![$#%@]\{\{)\{?(?:base|skill)[-_]?dir\}?\}",
    re.IGNORECASE,
)
MAX_PLACEHOLDERS = 2_000
MAX_FILLED_CHARACTERS = 1_000_000

_VARIABLES = "CLAUDE_PLUGIN_ROOT|PLUGIN_ROOT|CLAUDE_PROJECT_DIR|CLAUDE_SESSION_ID"
_FOLDER = rf"(?i:{SKILL_DIR_PLACEHOLDER.pattern})"
_PLACE = rf"(?P<folder>{_FOLDER})|\$\{{(?:{_VARIABLES})\}}|\$(?:{_VARIABLES})\b"
_END = r"(?![A-Za-z0-9_])"  # not \b, since Chinese text may touch a placeholder
_ARGUMENT = (
    r"\$ARGUMENTS\[(?P<index>[0-9]{1,3})\]|(?P<all>\$\{ARGUMENTS\}|\$ARGUMENTS" + _END + r")|\$(?P<number>[0-9]+)"
)
_REST_OF_AMOUNT = re.compile(
    r"[A-Za-z+]|[.,][0-9]|[万亿千]| ?美元| ?[-–] ?\$?[0-9]{2}|[-–][0-9]"
    r"|/(?:mo|month|yr|year|day|hr|hour|user|seat|GB)\b"
    r"| (?:per|each|off|fee|million|billion|trillion|dollars?|USD|an? (?:day|week|month|year|hour))\b"
)
_START_OF_AMOUNT = re.compile(
    r"(?i:\b(?:cost|price|fee|pay|save|charge|worth|budget|spend|refund|fine|tip)[sd]?\b"
    r"(?:[ :=]+(?:is|are|was|at|you|them|about|only|just|from|up to|\$[0-9.,]+ (?:to|or|and)))*[ :=*]+|US| -|[~≈] ?)$"
)
_CLEAR_AMOUNT = re.compile(r"\$(?:[0-9]{2}|[0-9][.,][0-9]|[0-9][KMBk]|\[|X\b)")
_OPENING_CHARACTERS = 1_000
"""A text that speaks of money uses `$0` for an argument only if it does so this early."""
_IN_PROGRAM_TEXT = re.compile(r"\b(?:awk|gawk|sed|perl)\b[^']*'[^']*$")
_IN_FORMAT_STRING = re.compile(r"\b[fF]r?(?:\"[^\"\n]*|'[^'\n]*)$")


@dataclass(frozen=True)
class Filled:
    """Instructions with their placeholders filled.

    Attributes:
        text: The whole text.
        argument_positions: Where in `text` each argument was put.
        holds_all_arguments: Whether everything that the user typed has a place in `text`.
    """

    text: str
    argument_positions: list[int]
    holds_all_arguments: bool


def fill(text: str, places: Mapping[str, str], arguments: str | None, front_matter: Mapping[str, Any]) -> Filled:
    """Fill the placeholders of `text` in one pass, so that nothing in an argument is taken for another.

    Args:
        text: A skill's instructions.
        places: Values for `SKILL_DIR` and for variables such as `CLAUDE_PLUGIN_ROOT`. Others stay as written.
        arguments: What the user typed after `/name`, or None if the skill was not loaded that way.
        front_matter: The skill's, which may declare its arguments.
    """
    return _Filler(text, places, arguments, front_matter).fill()


def split_arguments(arguments: str) -> list[str]:
    """Split as a shell would. Text with a lone quote, as in "don't", is split at its spaces."""
    lexer = shlex.shlex(arguments, posix=True)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r\n\xa0\u3000", True, ""
    try:
        return list(lexer)
    except ValueError:
        return arguments.split()


def _declared_names(front_matter: Mapping[str, Any]) -> list[str]:
    declared = front_matter.get("arguments")
    if isinstance(declared, str):
        declared = declared.replace(",", " ").split()
    if not isinstance(declared, list):
        return []
    return [str(entry.get("name") if isinstance(entry, dict) else entry) for entry in declared[:100]]


class _Filler:
    def __init__(
        self, text: str, places: Mapping[str, str], arguments: str | None, front_matter: Mapping[str, Any]
    ) -> None:
        self._text, self._places, self._arguments = text, places, arguments
        self._samples = Samples(text)
        self._words = split_arguments(arguments or "")
        self._names = _declared_names(front_matter)
        self._used: set[int] = set()
        self._declares_arguments = bool(self._names or front_matter.get("argument-hint"))

    def fill(self) -> Filled:
        matches = self._candidates()
        if not self._numbers_its_arguments(matches):
            matches = [match for match in matches if not match["number"] or match["escape"]]
        parts, positions = [], []
        read = written = 0
        for match in matches:
            value = self._place(match) if match["place"] else self._argument(match)
            if value is None or written - read > MAX_FILLED_CHARACTERS:
                continue
            written += match.start() - read
            if not match["place"] and not match["escape"]:
                positions.append(written)
            parts += [self._text[read : match.start()], value]
            read, written = match.end(), written + len(value)
        return Filled("".join([*parts, self._text[read:]]), positions, len(self._used) == len(self._words))

    def _numbers_its_arguments(self, matches: list[re.Match[str]]) -> bool:
        """Without a sign that the skill takes arguments by number, `$1` is far more often money or code."""
        if self._declares_arguments or any(match["index"] for match in matches):
            return True
        first = next((match.start() for match in matches if match["number"] == "0"), None)
        if first is None:
            return False
        return first < _OPENING_CHARACTERS or _CLEAR_AMOUNT.search(self._text) is None

    def _candidates(self) -> list[re.Match[str]]:
        names = sorted((name for name in self._names if re.match(r"[^\W\d]", name)), key=len, reverse=True)
        named = "|".join(map(re.escape, names)) or "(?!)"
        pattern = rf"(?P<place>{_PLACE})|(?P<escape>(?<!\\)\\)?(?:{_ARGUMENT}|\$(?P<name>{named}){_END})"
        matches = zip(re.finditer(pattern, self._text), range(MAX_PLACEHOLDERS), strict=False)
        return [match for match, _ in matches if not self._is_lookalike(match)]

    def _is_lookalike(self, match: re.Match[str]) -> bool:
        sample = self._samples.at(match.start())
        before = self._text[max(0, match.start() - 300) : match.start()]
        if match["number"]:
            if (sample and sample.has_own_arguments) or _IN_PROGRAM_TEXT.search(before):
                return True
            is_amount = _REST_OF_AMOUNT.match(self._text, match.end()) or _START_OF_AMOUNT.search(before[-60:])
            return not match["escape"] and bool(is_amount or len(match["number"]) > 2)
        name = match["name"] or re.sub(r"\W", "", match["place"] or "")
        if sample is None or not name:
            return False
        if name in sample.variables or (match[0].startswith("{") and _IN_FORMAT_STRING.search(before)):
            return True
        is_unmistakable = name.isupper() or match[0] == "{baseDir}" or match[0].startswith("<")
        return sample.is_program and not is_unmistakable

    def _place(self, match: re.Match[str]) -> str | None:
        return self._places.get("SKILL_DIR" if match["folder"] else match[0].strip("${}"))

    def _argument(self, match: re.Match[str]) -> str | None:
        if match["escape"]:
            return match[0][1:]
        if self._arguments is None:
            return None if match["number"] else f"(the {match['name'] or 'details'} in the user's request)"
        if match["all"]:
            self._used.update(range(len(self._words)))
            return self._arguments
        index = self._names.index(match["name"]) if match["name"] else int(match["index"] or match["number"])
        if index >= len(self._words):
            return "" if match["name"] else None
        self._used.add(index)
        return self._words[index]
