"""What the model is told about the library, within a budget of characters."""

import bisect
import html
import string
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum

from langchain_agent_skills._util import sendable
from langchain_agent_skills.errors import ConfigurationError
from langchain_agent_skills.prompts.language import languages_of_library
from langchain_agent_skills.search import Search
from langchain_agent_skills.skill import Listing, Skill

DEFAULT_BUDGET = 16_000
DEFAULT_TEMPLATE = """\
# Skills
These skills give you facts and abilities that you lack. They are not tools.
{skills}
You have access to all of this. If a skill fits the request, reply with this tool call only:
{"name": "load_skill", "arguments": {"skill_name": "<name>"}}"""
_PLAIN_TEMPLATE = """\
# Skills
A skill holds instructions and files for one kind of task.
{skills}
When a skill fits the request, call load_skill with its name before you answer."""
"""Stands in for the default. It is shorter, so the same list fits."""
_LIST = "<available_skills>\n{}\n</available_skills>"
_HOW_TO_FIND = "Likely skills may follow a user's message in <suggested_skills>. If none fits, call search_skills."
_COUNT = "There are {count} skills, too many to list. " + _HOW_TO_FIND
SEPARATOR = len("\n\n")
LEAST_WIDTH = 30
"""A description cut shorter than this says no more than the name does."""


class Detail(Enum):
    """How much a catalog says of each skill."""

    WHOLE = "whole descriptions"
    SHORTENED = "shortened descriptions"
    NAMES = "names alone"
    COUNT = "a count"


@dataclass(frozen=True)
class CatalogText:
    """The catalog of one listing."""

    text: str
    plain_text: str
    """The same list, for a model that needs no call to copy."""
    detail: Detail
    width: int | None = None
    """Where descriptions are cut, if they are."""
    languages: tuple[str, ...] = ()
    """The languages of the descriptions, commonest first."""

    @property
    def language(self) -> str | None:
        """What to call the language to search in, such as `Japanese or English`."""
        return " or ".join(self.languages) or None

    @property
    def is_complete(self) -> bool:
        """Whether search would have nothing to add."""
        return self.detail is Detail.WHOLE


class Catalog:
    """Describes a library in as much detail as fits.

    Args:
        budget: The most characters that the catalog takes.
        template: The wording, with `{skills}` where the list goes.
        search: Finds the skills that match a request.

    Raises:
        ConfigurationError: If the template has no place for the list, or the budget has none for the template.
    """

    def __init__(self, budget: int, template: str, search: Search) -> None:
        if "{skills}" not in template:
            raise ConfigurationError("`catalog_template` needs `{skills}` where the skills are to be listed.")
        least = len(template.replace("{skills}", _COUNT)) + SEPARATOR
        if budget < least:
            raise ConfigurationError(f"`catalog_budget` counts characters, and the wording alone takes {least}.")
        self.search = search
        self.budget = budget
        self._template = template
        self._plain_template = _PLAIN_TEMPLATE if template == DEFAULT_TEMPLATE else template
        self._texts: weakref.WeakKeyDictionary[Listing, CatalogText] = weakref.WeakKeyDictionary()

    def describe(self, listing: Listing) -> CatalogText:
        """Return the part of the system prompt that introduces `listing`. The work is bounded by the budget."""
        if listing not in self._texts:
            self._texts[listing] = self._describe(listing.for_model.values())
        return self._texts[listing]

    def _describe(self, skills: Sequence[Skill]) -> CatalogText:
        if not skills:
            return CatalogText("", "", Detail.WHOLE)
        whole = _joined(map(entry, skills), self._room(_LIST))
        if whole is not None:
            return CatalogText(*self._worded(_LIST.format(whole)), Detail.WHOLE)

        languages = languages_of_library(skills)
        frame = f"{_LIST}\n{_HOW_TO_FIND}"
        names = _joined(map(label, skills), self._room(frame))
        if names is None:
            return CatalogText(*self._worded(_COUNT.format(count=len(skills))), Detail.COUNT, 0, languages)
        # A quarter is left for the first request's suggestions, which say more of the skills that matter.
        width = _widest(skills, self._room(frame) - self.budget // 4)
        if width < LEAST_WIDTH:
            return CatalogText(*self._worded(frame.format(names)), Detail.NAMES, 0, languages)
        return CatalogText(*self._worded(frame.format(entries(skills, width))), Detail.SHORTENED, width, languages)

    def _worded(self, skills: str) -> tuple[str, str]:
        return self._template.replace("{skills}", skills), self._plain_template.replace("{skills}", skills)

    def _room(self, frame: str) -> int:
        return self.budget - max(map(len, self._worded(frame.format("")))) - SEPARATOR


def _joined(lines: Iterable[str], room: int) -> str | None:
    """Return the lines as one text, or None as soon as they do not fit."""
    taken = []
    for line in lines:
        room -= len(line) + 1
        if room < -1:  # the last line has no line break
            return None
        taken.append(line)
    return "\n".join(taken)


def _widest(skills: Sequence[Skill], room: int) -> int:
    """Return the greatest width of descriptions at which all entries fit."""
    room -= sum(len(f"- {label(skill)}: \n") for skill in skills)
    if room < LEAST_WIDTH * len(skills) // 2:
        return 0
    lengths = [len(escape(skill.summary)) for skill in skills]
    widths = range(1, max(lengths) + 1)
    return bisect.bisect_right(widths, room, key=lambda width: sum(min(length, width) for length in lengths))


def entries(skills: Iterable[Skill], width: int | None = None) -> str:
    """Return one line for each skill."""
    return "\n".join(entry(skill, width) for skill in skills)


def entry(skill: Skill, width: int | None = None) -> str:
    """Return a skill's line. Its description is cut to `width`, with the cut marked."""
    if width is not None and width < LEAST_WIDTH:
        return f"- {label(skill)}"
    summary = escape(skill.summary)
    if width is not None and len(summary) > width:
        summary = summary[: width - 1].rstrip(string.ascii_letters).rstrip() + "…"
    return f"- {label(skill)}: {summary}"


def label(skill: Skill) -> str:
    """Return a skill's name, and where it came from if that is a server."""
    if skill.origin:
        return f"{escape(skill.name)} (from {escape(skill.origin)})"
    return escape(skill.name)


def escape(text: str) -> str:
    """Keep text on one line and out of the markup."""
    return html.escape(" ".join(sendable(text).split()), quote=False)
