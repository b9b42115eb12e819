"""Which of our tools a caller is offered, and what the system prompt says."""

from collections.abc import Sequence
from typing import Any

from langchain_agent_skills import prompts
from langchain_agent_skills.runners import capabilities_of
from langchain_agent_skills.runs import can_ask
from langchain_agent_skills.skill import Skill
from langchain_agent_skills.thread import Caller, ToolkitConfig
from langchain_agent_skills.tools.delegating import DELEGATE
from langchain_agent_skills.tools.loading import LOAD
from langchain_agent_skills.tools.permissions import REQUEST_PERMISSION
from langchain_agent_skills.tools.processes import MANAGE_PROCESS
from langchain_agent_skills.tools.resources import READ
from langchain_agent_skills.tools.running import RUN_COMMAND, RUN_SCRIPT
from langchain_agent_skills.tools.saving import SAVE
from langchain_agent_skills.tools.searching import SEARCH
from langchain_agent_skills.tools.spec import ToolSpec
from langchain_agent_skills.tools.workspace_files import EDIT_FILE, READ_FILE, WRITE_FILE

SKILL_TOOLS: tuple[ToolSpec[Any], ...] = (LOAD, READ, RUN_SCRIPT, SEARCH)
"""The tools that the catalog and the skills' instructions speak of."""


def all_actions(config: ToolkitConfig) -> list[ToolSpec[Any]]:
    """Return every tool that some caller of this toolkit could be offered."""
    actions = [*SKILL_TOOLS, *_workspace_actions(config)]
    if capabilities_of(config.runner).background:
        actions.append(MANAGE_PROCESS)
    if config.subagents:
        actions.append(DELEGATE)
    if config.save_to:
        actions.append(SAVE)
    if can_ask(config):
        actions.append(REQUEST_PERMISSION)
    return actions


def offered_actions(caller: Caller) -> list[ToolSpec[Any]]:
    """Return the tools that this caller has a use for."""
    actions: list[ToolSpec[Any]] = []
    if caller.visible:
        actions += [LOAD, READ]
        if caller.listing.may_have_scripts:
            actions.append(RUN_SCRIPT)
        if not caller.config.catalog.describe(caller.listing).is_complete:
            actions.append(SEARCH)
    actions += _workspace_actions(caller.config)
    starts_processes = RUN_COMMAND in actions or (RUN_SCRIPT in actions and caller.listing.may_have_script_files)
    if starts_processes and capabilities_of(caller.config.runner).background:
        actions.append(MANAGE_PROCESS)
    if caller.config.subagents:
        actions.append(DELEGATE)
    if caller.config.save_to:
        actions.append(SAVE)
    if can_ask(caller.config) and any(action.runs_code for action in actions):
        actions.append(REQUEST_PERMISSION)
    return actions


async def system_text(caller: Caller, preloaded: Sequence[Skill] | None = None) -> str:
    """Return the catalog, then the `preloaded` skills, which by default are all of the caller's."""
    if preloaded is None:
        preloaded = caller.preloaded
    catalog = caller.config.catalog.describe(caller.listing)
    parts = [catalog.plain_text if caller.is_plain else catalog.text]
    if preloaded:
        parts.append(prompts.news.PRELOADED)
        parts += [
            await prompts.instructions.render_skill(skill, thread_id=caller.thread_id, is_plain=caller.is_plain)
            for skill in preloaded
        ]
    return "\n\n".join(filter(None, parts))


def _workspace_actions(config: ToolkitConfig) -> list[ToolSpec[Any]]:
    return [READ_FILE, WRITE_FILE, EDIT_FILE, RUN_COMMAND] if config.workspace_tools else []
