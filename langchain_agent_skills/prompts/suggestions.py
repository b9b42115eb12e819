"""What follows a request: candidates, if the catalog cannot describe every skill, and a clear best match."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from langchain_agent_skills.prompts.catalog import LEAST_WIDTH, SEPARATOR, Catalog, entry, escape
from langchain_agent_skills.prompts.language import is_small_talk, language_of
from langchain_agent_skills.skill import Listing, Skill

CANDIDATES = 20
_FRAME = "<suggested_skills>\n{}\n</suggested_skills>"
_OTHER_LANGUAGE = "The skills are described in {0}. To find one, call search_skills with {0} words."
_BEST_MATCH = '<best_skill>"{}" matches this request. If it fits, call load_skill before you answer.</best_skill>'
_MOST_CHARACTERS = 4_000
# A thread of this many requests gets this many budgets, the catalog included.
_PLANNED_REQUESTS = 50
_PLANNED_BUDGETS = 3


@dataclass(frozen=True)
class Suggestions:
    """What follows one request."""

    text: str = ""
    skills: Sequence[Skill] = ()
    """The candidates, likeliest first."""
    described: Collection[Skill] = ()
    """Those that got more than their name."""


async def suggest(
    catalog: Catalog,
    listing: Listing,
    request: str,
    earlier: Sequence[str] = (),
    described: Collection[str] = (),
    loaded: Collection[str] = (),
) -> Suggestions:
    """Return about twenty candidates for a request, the likeliest with more text, and name a clear best match.

    Args:
        catalog: The toolkit's catalog.
        listing: The caller's skills.
        request: The user's words.
        earlier: The suggestions that the conversation already holds.
        described: The skills that those describe. Their names are enough now.
        loaded: The skills that the model has loaded, and so need not be told to load.
    """
    overview = catalog.describe(listing)
    if is_small_talk(request):
        return Suggestions()
    if overview.is_complete:
        return Suggestions(_best_match(catalog.search.sure_match(listing.for_model.values(), request), loaded))
    hint = ""
    if overview.language and language_of(request) not in (None, *overview.languages):
        hint = _OTHER_LANGUAGE.format(overview.language)
    matches = await catalog.search.find(listing, request, CANDIDATES)
    if not matches:
        return Suggestions(hint)

    room = _room(catalog.budget, len(overview.text), earlier) - len(f"{_FRAME}\n{hint}") - SEPARATOR
    sure = catalog.search.sure_match(matches, request)
    best = _best_match(sure, loaded) if sure is matches[0] else ""
    if best and len(best) + len(entry(matches[0], width=0)) + 2 <= room:
        room -= len(best) + 1
        hint = f"{best}\n{hint}"
    lines = _names(matches, room)
    with_text = _add_descriptions(lines, room, described)
    text = "\n".join([_FRAME.format("\n".join(lines.values())), hint]).strip()
    return Suggestions(text, list(lines), with_text)


def _best_match(skill: Skill | None, loaded: Collection[str]) -> str:
    if skill is None or skill.name in loaded:
        return ""
    return _BEST_MATCH.format(escape(skill.name))


def _room(budget: int, catalog_length: int, earlier: Sequence[str]) -> int:
    """Return a request's characters: a ration that never runs out, and a third of what is left beyond the rations."""
    allowance = _PLANNED_BUDGETS * budget - catalog_length - SEPARATOR
    ration = allowance * 3 // 4 // _PLANNED_REQUESTS
    reserved = ration * max(_PLANNED_REQUESTS - len(earlier), 0)
    spare = allowance - reserved - sum(len(text) + SEPARATOR for text in earlier)
    most = min(budget - catalog_length - SEPARATOR, _MOST_CHARACTERS)
    return max(ration, min(ration + spare // 3, most))


def _names(matches: Sequence[Skill], room: int) -> dict[Skill, str]:
    """Return the lines of as many names as fit, and always of the first."""
    lines: dict[Skill, str] = {}
    for skill in matches:
        line = entry(skill, width=0)
        room -= len(line) + 1
        if lines and room < 0:
            break
        lines[skill] = line
    return lines


def _add_descriptions(lines: dict[Skill, str], room: int, described: Collection[str]) -> list[Skill]:
    """Give each line in turn a fifth of the room that is left. Return the skills that got some."""
    room -= sum(len(line) + 1 for line in lines.values())
    with_text = []
    for skill, name in lines.items():
        width = min(max(room // 5, 2 * LEAST_WIDTH), room - len(": "))
        if width >= LEAST_WIDTH and skill.name not in described:
            lines[skill] = entry(skill, width)
            room -= len(lines[skill]) - len(name)
            with_text.append(skill)
    return with_text
