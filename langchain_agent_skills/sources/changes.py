"""What the decorators of a source do to a listing."""

import itertools
import logging
import weakref
from collections.abc import Callable, Sequence

from langchain_agent_skills.skill import Diagnostic, Grant, Listing, Skill

logger = logging.getLogger("langchain_agent_skills")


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
        places = [place for place, skill in enumerate(listing) if skill.name == name]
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
    for skill in sorted(listing, key=lambda skill: skill.needs_approval):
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
