"""What the model is told about the library, within a budget of characters."""

import html
import string
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from langchain_agent_skills._util.content import sendable
from langchain_agent_skills.errors import ConfigurationError
from langchain_agent_skills.search.engine import Search
from langchain_agent_skills.skill.listing import Listing
from langchain_agent_skills.skill.model import Skill

DEFAULT_BUDGET = 16_000
DEFAULT_TEMPLATE = """\
# Skills
When a skill fits the task, call load_skill first and follow its instructions.
{skills}"""
_TOO_MANY = """\
There are {count} skills, too many to list. Likely ones may follow a user's message in <suggested_skills>. \
If none fits, call search_skills."""
_SUGGESTIONS = "<suggested_skills>\n{}\n</suggested_skills>"
_SUGGESTED = 5
_SEPARATOR = len("\n\n")


@dataclass(frozen=True)
class CatalogText:
    text: str
    is_complete: bool


class Catalog:
    """Lists every skill when they fit. Otherwise it gives their number, and matches for each request."""

    def __init__(self, budget: int, template: str, search: Search) -> None:
        if "{skills}" not in template:
            raise ConfigurationError("`catalog_template` needs `{skills}` where the skills are to be listed.")
        least = len(template.replace("{skills}", _TOO_MANY)) + _SEPARATOR
        if budget < least:
            raise ConfigurationError(f"`catalog_budget` counts characters, and the wording alone takes {least}.")
        self.search = search
        self._budget, self._template = budget, template
        self._texts: weakref.WeakKeyDictionary[Listing, CatalogText] = weakref.WeakKeyDictionary()

    def describe(self, listing: Listing) -> CatalogText:
        """The part of the system prompt that introduces `listing`."""
        if listing not in self._texts:
            self._texts[listing] = self._describe(listing)
        return self._texts[listing]

    def _describe(self, listing: Listing) -> CatalogText:
        skills = listing.for_model.values()
        if not skills:
            return CatalogText("", is_complete=True)
        if sum(len(skill.description) for skill in skills) < self._budget:
            text = self._template.replace("{skills}", f"<available_skills>\n{entries(skills)}\n</available_skills>")
            if len(text) + _SEPARATOR <= self._budget:
                return CatalogText(text, is_complete=True)
        return CatalogText(self._template.replace("{skills}", _TOO_MANY.format(count=len(skills))), is_complete=False)

    async def suggest(self, listing: Listing, requests: Sequence[str]) -> list[str]:
        """Return the text to add to each of a conversation's requests, oldest first.

        A request's text depends only on those before it, so providers' prompt caches hold. Each takes
        a share of what is left of the budget, so a long conversation gets shorter hints, then none.
        """
        left = self._budget - len(self.describe(listing).text) - _SEPARATOR
        shown: set[str] = set()
        texts = []
        for request in requests:
            room = min(left, max(left // 6, 400)) - len(_SUGGESTIONS) - _SEPARATOR
            matches = await self.search.find(listing, request, _SUGGESTED) if room > 0 else []
            matches = [skill for skill in matches if skill.name not in shown]
            while matches and len(lines := entries(matches, room // len(matches) - 1)) > room:
                matches.pop()
            texts.append(_SUGGESTIONS.format(lines) if matches else "")
            shown.update(skill.name for skill in matches)
            left -= len(texts[-1]) + _SEPARATOR if matches else 0
        return texts


def entries(skills: Iterable[Skill], width: int | None = None) -> str:
    """One line for each skill. A description is cut, and the cut marked, to keep its line within `width`."""
    lines = []
    for skill in skills:
        label = f"- {escape(skill.name)}" + (f" (from {escape(skill.origin)})" if skill.origin else "")
        line = f"{label}: {escape(skill.description)}"
        if width is not None and len(line) > width:
            line = f"{line[: width - 1].rstrip(string.ascii_letters)}…" if width > len(label) + 20 else label
        lines.append(line)
    return "\n".join(lines)


def escape(text: str) -> str:
    """Keep text on one line and out of the markup."""
    return html.escape(" ".join(sendable(text).split()), quote=False)
