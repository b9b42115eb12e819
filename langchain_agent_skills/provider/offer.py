"""Which of our tools a caller is offered, and what the system prompt says."""

from typing import Any

from langchain_agent_skills.catalog.instructions import render_skill
from langchain_agent_skills.provider.caller import Caller, Setup
from langchain_agent_skills.provider.reading import LOAD, READ, SEARCH
from langchain_agent_skills.provider.running import RUN_COMMAND, RUN_SCRIPT
from langchain_agent_skills.provider.tool import Action
from langchain_agent_skills.provider.workspace_files import EDIT_FILE, READ_FILE, WRITE_FILE

RUNNING_TOOLS = (RUN_SCRIPT.name, RUN_COMMAND.name)


def all_actions(setup: Setup) -> list[Action[Any]]:
    return [LOAD, READ, RUN_SCRIPT, SEARCH, *_workspace_actions(setup)]


def offered_actions(caller: Caller) -> list[Action[Any]]:
    actions: list[Action[Any]] = []
    if caller.visible:
        actions += [LOAD, READ]
        actions += [RUN_SCRIPT] if caller.listing.may_have_scripts else []
        actions += [] if caller.setup.catalog.describe(caller.listing).is_complete else [SEARCH]
    return actions + _workspace_actions(caller.setup)


async def system_text(caller: Caller) -> str:
    """The catalog, then the preloaded skills."""
    parts = [caller.setup.catalog.describe(caller.listing).text]
    if caller.preloaded:
        parts += ["These skills are already loaded:", *[await render_skill(skill) for skill in caller.preloaded]]
    return "\n\n".join(filter(None, parts))


def _workspace_actions(setup: Setup) -> list[Action[Any]]:
    return [READ_FILE, WRITE_FILE, EDIT_FILE, RUN_COMMAND] if setup.workspace_tools else []
