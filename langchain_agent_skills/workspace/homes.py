"""Which HOME a run gets."""

import functools
import hashlib
from dataclasses import replace

from langchain_agent_skills.skill import Grant
from langchain_agent_skills.workspace.paths import WorkspacePaths, key_of
from langchain_agent_skills.workspace.records import Records

_KEYS = "keys"
"""The record that says whose a skill's first lasting HOME is."""


def own_folders_suffix(skill_name: str) -> str:
    """Return what follows `home` and `tmp` in the folders of a skill's runs that have more rights than the model."""
    return f"-{key_of(skill_name)[-12:]}"


def lasting_home(conversation: WorkspacePaths, skill_name: str, user: str | None, grant: Grant) -> WorkspacePaths:
    """Return the workspace with the HOME that a skill keeps for one tenant and one set of keys. It blocks."""
    first = WorkspacePaths(conversation.root, skill_name, tenant=conversation.tenant or user, is_home=True)
    owner = _public_name(grant.keys_digest, skill_name) if grant.keys_digest else "no-keys"
    # Release 0.2.0 had only this one, so where keys differ by caller it may hold anybody's login.
    if not grant.keys_differ_by_caller:
        records = Records(first)
        if records.read(_KEYS) is None:
            records.claim(_KEYS, owner)
        if records.read(_KEYS) == owner:
            return first
    return replace(first, thread_id=f"{skill_name}/{owner}")


@functools.lru_cache(maxsize=4096)
def _public_name(keys_digest: str, skill_name: str) -> str:
    """Hash slowly, since a model sees the path of HOME and could try passwords against it."""
    return hashlib.pbkdf2_hmac("sha256", keys_digest.encode(), skill_name.encode(errors="replace"), 200_000).hex()[:32]
