"""What a conversation is told of the library: suggestions for each request, and news of what has changed."""

from collections.abc import Collection, Iterable, Sequence

from langchain_agent_skills import prompts
from langchain_agent_skills.conversation.ledger import Note, Opening
from langchain_agent_skills.skill import Skill
from langchain_agent_skills.thread import Caller, digest


def listed_in_catalog(caller: Caller) -> dict[str, str]:
    """Return the skills that today's catalog shows, as `Opening.listed` records them."""
    detail = caller.config.catalog.describe(caller.listing).detail
    if detail is prompts.catalog.Detail.COUNT:
        return {}
    return _listed(caller.listing.for_model.values(), detail)


def _listed(skills: Iterable[Skill], detail: prompts.catalog.Detail) -> dict[str, str]:
    if detail is prompts.catalog.Detail.NAMES:
        return {skill.name: "" for skill in skills}
    return {skill.name: _fingerprint(skill) for skill in skills}


def _fingerprint(skill: Skill) -> str:
    return digest(skill.summary)[:6]


async def suggestions_for(caller: Caller, request: str, after: str, notes: Sequence[Note]) -> list[Note]:
    """Return the note that follows a user's request, if it needs one. `notes` are those that the model has."""
    earlier = [note for note in notes if note.kind == "suggestions"]
    described = {name for note in earlier for name in note.listed}
    texts = [note.text for note in earlier]
    catalog = caller.config.catalog
    found = await prompts.suggestions.suggest(catalog, caller.listing, request, texts, described, caller.active)
    is_repeated = bool(found.skills and earlier) and earlier[-1].text == found.text
    if not found.text or is_repeated:
        return []
    return [Note(after, "suggestions", found.text, listed=_listed(found.described, prompts.catalog.Detail.SHORTENED))]


def library_news(
    caller: Caller, opening: Opening, notes: Sequence[Note], loaded: Collection[str], after: str
) -> list[Note]:
    """Return a note of how the library differs from what the model has been told, if it does.

    The work depends on what the model was shown, which the budget bounds, and not on the library's size.
    """
    catalog = caller.config.catalog.describe(caller.listing)
    skills = caller.listing.for_model
    has_had_news = any(note.kind == "library" for note in notes)
    is_as_opened = (
        bool(catalog.text) and opening.text.startswith((catalog.text, catalog.plain_text)) and not has_had_news
    )
    known = {} if is_as_opened else dict(opening.listed)
    for note in notes:
        known |= note.listed
        for name in note.gone:
            known.pop(name, None)

    is_counted = catalog.detail is prompts.catalog.Detail.COUNT
    shown = skills.values()
    if is_counted or is_as_opened:  # only the suggested ones can be news
        shown = tuple(filter(None, map(skills.get, known)))
    changed = [skill for skill in shown if _is_news(skill, known)]
    present = {skill.name for skill in shown}
    heard_of = dict.fromkeys([*known, *loaded])
    gone = [name for name in heard_of if name not in present and name not in caller.visible]
    has_outgrown = is_counted and not opening.is_counted and not any(note.is_counted for note in notes)
    if not (changed or gone or has_outgrown):
        return []

    width = catalog.width
    if changed and width == 0:  # the catalog has no room for descriptions, but a few changes have
        width = caller.config.catalog.budget // 4 // len(changed)
    text = prompts.news.library_update(changed, gone, width, len(skills) if has_outgrown else None)
    listed = _listed(changed, prompts.catalog.Detail.SHORTENED)
    return [Note(after, "library", text, listed=listed, gone=gone, is_counted=has_outgrown)]


def _is_news(skill: Skill, known: dict[str, str]) -> bool:
    if skill.name not in known:
        return True
    return bool(known[skill.name]) and known[skill.name] != _fingerprint(skill)
