"""Which of our tools a caller is offered, and what the system prompt says."""

from typing import Any

from langchain_agent_skills.prompts.instructions import render_skill
from langchain_agent_skills.tools.config import ToolkitConfig
from langchain_agent_skills.tools.context import CallContext
from langchain_agent_skills.tools.loading import LOAD
from langchain_agent_skills.tools.resources import READ
from langchain_agent_skills.tools.run import RUN_COMMAND, RUN_SCRIPT
from langchain_agent_skills.tools.searching import SEARCH
from langchain_agent_skills.tools.spec import ToolSpec
from langchain_agent_skills.tools.workspace_files import EDIT_FILE, READ_FILE, WRITE_FILE


def all_actions(config: ToolkitConfig) -> list[ToolSpec[Any]]:
    return [LOAD, READ, RUN_SCRIPT, SEARCH, *_workspace_actions(config)]


def offered_actions(caller: CallContext) -> list[ToolSpec[Any]]:
    actions: list[ToolSpec[Any]] = []
    if caller.visible:
        actions += [LOAD, READ]
        actions += [RUN_SCRIPT] if caller.listing.may_have_scripts else []
        actions += [] if caller.config.catalog.describe(caller.listing).is_complete else [SEARCH]
    return actions + _workspace_actions(caller.config)


async def system_text(caller: CallContext) -> str:
    """The catalog, then the preloaded skills."""
    parts = [caller.config.catalog.describe(caller.listing).text]
    if caller.preloaded:
        parts += ["These skills are already loaded:", *[await render_skill(skill) for skill in caller.preloaded]]
    return "\n\n".join(filter(None, parts))


def _workspace_actions(config: ToolkitConfig) -> list[ToolSpec[Any]]:
    return [READ_FILE, WRITE_FILE, EDIT_FILE, RUN_COMMAND] if config.workspace_tools else []
