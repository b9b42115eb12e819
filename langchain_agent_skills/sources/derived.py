"""Giving the same `Listing` for the same skills, so that work done for it downstream is done once."""

import weakref
from collections.abc import Callable, Hashable, Sequence

from langchain_agent_skills._util import LRU
from langchain_agent_skills.skill import Listing, Skill

MAX_CALLERS = 8192
# A listing takes 8 to 24 bytes a skill, so the views of one library take at most a few hundred megabytes.
_MAX_SKILLS_IN_VIEWS = 16_000_000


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
