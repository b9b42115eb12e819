"""Making one listing from others, and giving the same one again, so that work done for it downstream is done once."""

import itertools
import logging
import weakref
from collections.abc import Callable, Hashable, Sequence

from langchain_agent_skills._util import LRU
from langchain_agent_skills.skill import Diagnostic, Grant, Listing, Skill

logger = logging.getLogger("langchain_agent_skills")
MAX_CALLERS = 8192
# A listing takes 8 to 24 bytes a skill, so the views of one library take at most a few hundred megabytes.
_MAX_SKILLS_IN_VIEWS = 16_000_000


def joined(listings: Sequence[Listing], failures: Sequence[str]) -> Listing:
    """Return the skills of all `listings`, with an error for each source that failed."""
    diagnostics = [Diagnostic("error", failure, "Its skills are left out.") for failure in failures]
    for diagnostic in diagnostics:
        logger.warning("%s", diagnostic)
    for listing in listings:
        diagnostics += listing.diagnostics
    return Listing(itertools.chain(*listings), diagnostics)


def with_grant(name: str, grant: Grant, *, tenants: bool) -> Callable[[Listing], Listing]:
    """Return the change that gives `grant` to the first skill called `name`, a tenant's own only if `tenants`."""
    copies: dict[int, Skill] = {}

    def granted_copy(skill: Skill) -> Skill:
        """One copy serves every caller's listing, so that it is indexed once."""
        if id(skill) not in copies:
            copies[id(skill)] = skill.with_changes(grant=skill.grant | grant)
            weakref.finalize(skill, copies.pop, id(skill), None)
        return copies[id(skill)]

    def change(listing: Listing) -> Listing:
        places = [place for place, skill in enumerate(listing) if skill.name == name and not skill.is_saved]
        for place in places:
            if tenants or listing.skills[place].tenant is None:
                skills = list(listing)
                skills[place] = granted_copy(skills[place])
                return Listing(skills, listing.diagnostics)
        unused = Diagnostic("warning", f"No skill named {name!r} took its grant.", "Check the name.")
        if places:
            message = f"{name!r} is a tenant's own skill, so it does not get the grant of that name."
            unused = Diagnostic("warning", message, "Pass `tenants=True` if it should.")
        return Listing(listing.skills, (*listing.diagnostics, unused))

    return change


def first_of_each_name(listing: Listing) -> Listing:
    """Return one skill for each name, and a diagnostic for each different one that lost it."""
    if len(listing.by_name) == len(listing):
        return listing
    winners: dict[str, Skill] = {}
    diagnostics = list(listing.diagnostics)
    # A server chooses its skills' names, so it may never take one from the application, wherever it is listed.
    # A skill that an agent saved may take one from nobody.
    for skill in sorted(listing, key=lambda skill: (skill.is_saved, skill.needs_approval)):
        winner = winners.setdefault(skill.name, skill)
        if winner is skill or (skill.path and skill.path == winner.path):
            continue
        outcome = "shadowed by"
        if skill.needs_approval:
            qualified = f"{skill.origin}/{skill.name}"
            winners.setdefault(qualified, skill.with_changes(name=qualified))
            outcome = f"listed as {qualified!r} beside"
        message = f"{skill.name!r} from {_place(skill)} is {outcome} the one from {_place(winner)}."
        diagnostics.append(Diagnostic("warning", message, "Use `prefixed()` to keep them apart.", skill.path))
    return Listing(winners.values(), diagnostics)


def _place(skill: Skill) -> str:
    return str(skill.origin or skill.path or "code")


def room_for_views(size: int) -> int:
    """Return how many different views of a library with `size` skills to keep."""
    return max(16, min(MAX_CALLERS, _MAX_SKILLS_IN_VIEWS // max(size, 1)))


class Derived:
    """Listings made from other listings. Each is kept for as long as all of those are alive, and no longer."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Listing | None] = {}

    def get(self, parts: Sequence[Listing], make: Callable[[], Listing]) -> Listing:
        """Return what `make` gave for these `parts`. It may give the first part itself."""
        key = tuple(map(weakref.ref, parts))
        if key not in self._made:
            made, table = make(), self._made

            def forget(_: object) -> None:
                table.pop(watched, None)

            watched = tuple(weakref.ref(part, forget) for part in parts)
            table.setdefault(watched, None if made is parts[0] else made)
        made_before = self._made[key]
        return parts[0] if made_before is None else made_before


class SameSkills:
    """The listings of a source that returns plain skills, by those very objects."""

    def __init__(self) -> None:
        self._recent: LRU[Listing] = LRU()
        # Many sources make new skills at each call. Only a result that has come twice is worth keeping for long.
        self._seen: LRU[weakref.ref[Skill]] = LRU(MAX_CALLERS)
        self._recurring: LRU[Listing] = LRU(MAX_CALLERS)

    def listing_of(self, skills: tuple[Skill, ...]) -> Listing:
        """Return the same `Listing` whenever it is given the same skill objects."""
        key = hash(tuple(map(id, skills)))
        for kept in (self._recurring, self._recent):
            listing = kept.get(key)
            if listing is not None and listing.skills == skills:
                return listing
        listing = self._recent.put(key, Listing(skills))
        if skills:
            last_seen = self._seen.get(key)
            if last_seen is not None and last_seen() is skills[-1]:
                self._recurring.put(key, listing)
            self._seen.put(key, weakref.ref(skills[-1]))
        return listing
