"""The packages that a conversation has gained, in a record that its runs cannot reach."""

import asyncio
import json
import logging
from collections.abc import Sequence

from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.packages import Package, valid_packages
from langchain_agent_skills.thread import Caller, workspace_of

BY_THE_MODEL = ""
"""The owner of what the model chose. Any other owner is a skill, whose scripts turned out to need a package."""
_RECORD = "packages.json"
logger = logging.getLogger("langchain_agent_skills")


async def kept_packages(caller: Caller) -> dict[str, list[Package]]:
    """Return the conversation's packages by their owner."""
    text = await asyncio.to_thread(workspace_of(caller).records.read, _RECORD)
    try:
        owners = json.loads(text or "")["owners"]
    except ValueError:
        return {}
    return {
        owner: [package for registry, requirement in listed for package in valid_packages(registry, [requirement])]
        for owner, listed in owners.items()
    }


async def keep_packages(caller: Caller, owner: str, packages: Sequence[Package]) -> None:
    """Add packages for the rest of the conversation. A failure to save them does not hide a run's result."""
    if not packages:
        return
    kept = await kept_packages(caller)
    kept[owner] = list(dict.fromkeys([*_not_replaced(kept.get(owner, []), packages), *packages]))
    owners = {owner: [(each.registry, each.requirement) for each in listed] for owner, listed in kept.items()}
    try:
        await asyncio.to_thread(
            workspace_of(caller).records.write, _RECORD, json.dumps({"version": 1, "owners": owners})
        )
    except (OSError, SkillError) as error:
        logger.warning("The conversation's packages could not be recorded: %s", error)


def _not_replaced(earlier: Sequence[Package], later: Sequence[Package]) -> list[Package]:
    """Return the earlier packages, less those for which a later install names other versions."""
    replaced = {package.key for package in later if package.has_versions}
    return [package for package in earlier if not (package.has_versions and package.key in replaced)]
