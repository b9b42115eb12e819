"""The credentials that a script may have left in a workspace's files, and that the model must not read there."""

import asyncio
import contextlib
import weakref

from langchain_agent_skills._util import LRU
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.sandbox import MASK, SHORTEST_SECRET
from langchain_agent_skills.skill import Grant, Listing, Skill
from langchain_agent_skills.thread.caller import Caller
from langchain_agent_skills.workspace import Author, OpenWorkspace

_granted: "weakref.WeakKeyDictionary[Listing, tuple[Skill, ...]]" = weakref.WeakKeyDictionary()
# For a key that has been replaced since, and for an agent that does not have the skill that logged it.
_given_to_runs: LRU[set[str]] = LRU(10_000)


def skills_with_more_rights(listing: Listing) -> tuple[Skill, ...]:
    """Return the skills whose scripts get a credential or the whole network."""
    if listing not in _granted:
        _granted[listing] = tuple(skill for skill in listing if _gives_more(skill.grant))
    return _granted[listing]


async def note_credentials(opened: OpenWorkspace, skill: Skill, grant: Grant) -> None:
    """Record that a run is about to get credentials, so that any worker knows whose to mask."""
    if not grant.masked_values:
        return
    _given_to_runs.get_or_make(opened.history.id, set).update(grant.masked_values)
    if skill.grant.secret_functions and not _has_run(opened, skill):
        await asyncio.to_thread(opened.add_empty_version, Author("found", received=(_key(skill),)))


async def credentials_for(caller: Caller, opened: OpenWorkspace) -> tuple[str, ...]:
    """Return the values to mask. A function for secrets is asked only if its skill may have left them here."""
    values = set(_given_to_runs.get(opened.history.id) or ())
    for skill in skills_with_more_rights(caller.listing):
        values.update(skill.grant.masked_values)
        if skill.grant.secret_functions and (skill.grant.home or _has_run(opened, skill)):
            with contextlib.suppress(SkillError):  # it has none for this caller
                values.update((await skill.grant.for_caller(caller.runtime)).masked_values)
    return tuple(sorted(values, key=len, reverse=True))


def masked(data: bytes, credentials: tuple[str, ...]) -> bytes:
    """Return a file's content without `credentials`, which come longest first."""
    for value in map(str.strip, credentials):
        if len(value) < SHORTEST_SECRET:
            continue
        for encoding in ("utf-8", "utf-16-le"):
            data = data.replace(value.encode(encoding, "replace"), MASK.encode(encoding))
    return data


def _gives_more(grant: Grant) -> bool:
    return bool(grant.env or grant.secrets or grant.secret_functions or grant.network)


def _has_run(opened: OpenWorkspace, skill: Skill) -> bool:
    return any(_key(skill) in version.author.received for version in opened.history.versions)


def _key(skill: Skill) -> str:
    return f"credentials of {skill.name}"
