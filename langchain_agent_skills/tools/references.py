"""Fingerprints of the resources that a model is shown, by which a later edit is noticed."""

import asyncio
import hashlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from langchain_agent_skills import prompts
from langchain_agent_skills.skill import Skill

# Each is read again at every turn, so a larger file is known by its size and its start.
_COMPARED_BYTES = 1_000_000


async def reference_digests(skill: Skill, names: Collection[str]) -> dict[str, str]:
    """Return a digest of each resource, or "" for one that is gone. Those that cannot be compared are left out."""
    if not names or type(skill).fetch is not Skill.fetch:  # comparing must fetch nothing
        return {}
    files = await skill.list_files()
    return await asyncio.to_thread(_digests, skill, names, files)


async def references_shown(skill: Skill, rendered: str) -> dict[str, Any]:
    """Return what a load must remember of the resources that came whole with its instructions."""
    digests = await reference_digests(skill, prompts.contents.inlined_in(rendered))
    references = {name: digest for name, digest in digests.items() if digest}
    return {"references": references} if references else {}


def _digests(skill: Skill, names: Collection[str], files: list[str]) -> dict[str, str]:
    digests = {}
    for name in names:
        content = skill.resources.get(name)
        if isinstance(content, str):
            content = content.encode(errors="replace")
        if content is None and name not in files:  # a client can write any name in a thread, so no other is opened
            digests[name] = ""
            continue
        if content is None:
            content = _size_and_start(Path(skill.path or "", name))
        if isinstance(content, bytes):
            digests[name] = hashlib.sha256(content).hexdigest()[:12]
    return digests


def _size_and_start(path: Path) -> bytes | None:
    try:
        with path.open("rb") as file:
            return b"%d " % path.stat().st_size + file.read(_COMPARED_BYTES)
    except OSError:
        return None
