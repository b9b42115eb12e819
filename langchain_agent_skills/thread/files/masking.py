"""What the model's reads must be kept from: the homes of scripts that hold a key, and keys in older workspaces.

The gate takes keys out of the files that a run leaves. Releases up to 0.2.0 did not, so in a workspace that one of them
made, keys are masked each time that the model reads a file or runs a command.
"""

import asyncio
import contextlib
import weakref

from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.skill import Listing, Skill
from langchain_agent_skills.thread.caller import Caller
from langchain_agent_skills.workspace import OpenWorkspace

_granted: "weakref.WeakKeyDictionary[Listing, tuple[Skill, ...]]" = weakref.WeakKeyDictionary()


def skills_with_readable_homes(listing: Listing) -> tuple[str, ...]:
    """Return the skills whose scripts have a HOME of their own, but no key that could be in it."""
    return tuple(skill.name for skill in _with_more_rights(listing) if not _has_keys(skill))


async def keys_left_in(opened: OpenWorkspace, caller: Caller) -> tuple[str, ...]:
    """Return the values to mask. A function for secrets is asked only if its skill may have left them here."""
    skills = [skill for skill in _with_more_rights(caller.listing) if _has_keys(skill)]
    if not skills or not await asyncio.to_thread(opened.may_hold_keys):
        return ()
    values: list[str] = []
    for skill in skills:
        values += skill.grant.masked_values
        if skill.grant.secret_functions and _has_run(opened, skill):
            with contextlib.suppress(SkillError):  # it has none for this caller
                values += (await skill.grant.for_caller(caller.runtime)).masked_values
    return tuple(values)


def _with_more_rights(listing: Listing) -> tuple[Skill, ...]:
    if listing not in _granted:
        _granted[listing] = tuple(skill for skill in listing if skill.grant.network or _has_keys(skill))
    return _granted[listing]


def _has_keys(skill: Skill) -> bool:
    return skill.grant.holds_credential or bool(skill.grant.secret_functions)


def _has_run(opened: OpenWorkspace, skill: Skill) -> bool:
    """Look for the mark that 0.2.0 left when it gave a run the secrets from a function."""
    mark = f"credentials of {skill.name}"
    return any(mark in version.author.received for version in opened.history.versions)
