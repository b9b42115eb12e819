"""Who is calling, and so which skills and which workspace are theirs."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from langchain_core.tools import BaseTool
from langgraph.runtime import Runtime

from langchain_agent_skills._util import find_name, not_found
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.skill import Listing, Skill
from langchain_agent_skills.sources import Asker, asking_as, list_source
from langchain_agent_skills.thread.config import ToolkitConfig
from langchain_agent_skills.thread.state import Load, latest, recorded_loads


@dataclass
class Caller:
    """One model call or tool call: who makes it, and which skills they have."""

    config: ToolkitConfig
    listing: Listing
    runtime: Runtime[Any]
    state: Any
    tool_runtime: Any
    """LangGraph's `ToolRuntime`. None in a model call."""
    tenant: str | None
    recorded: Sequence[Load] = ()
    """Every load in the thread, whoever made it."""

    @cached_property
    def loads(self) -> list[Load]:
        """The loads of this tenant whose skills it may still see, oldest first. Preloads are not among them."""
        own = _of_tenant(self.recorded, self.tenant)
        return [load for load in own if load["name"] in self.listing.by_name and not load.get("is_preload")]

    def load_of(self, name: str) -> Load | None:
        """Return this tenant's latest load or preload of a skill."""
        own = _of_tenant(self.recorded, self.tenant)
        return next((load for load in reversed(own) if load["name"] == name), None)

    @cached_property
    def preloaded(self) -> list[Skill]:
        """The skills that the application loads for every conversation."""
        return [self.listing.by_name[name] for name in self.config.preload if name in self.listing.by_name]

    @cached_property
    def active(self) -> dict[str, Skill]:
        """The preloaded skills, then the loaded ones."""
        loaded = (self.listing.by_name[load["name"]] for load in self.loads)
        return {skill.name: skill for skill in (*self.preloaded, *loaded)}

    @cached_property
    def visible(self) -> Mapping[str, Skill]:
        """The skills that a tool call may name."""
        by_user = {name: skill for name, skill in self.active.items() if skill.user_only}
        if not by_user:
            return self.listing.for_model
        return self.listing.for_model | by_user

    def skill(self, name: str) -> Skill:
        """Return the skill of that name.

        Raises:
            SkillError: If there is none. A hidden skill gets the same error as one that does not exist.
        """
        if name not in self.visible:
            name = html.unescape(name).removeprefix("/")
        return self.visible[find_name(name, self.visible, "skill")]

    async def confirmed_skill(self, name: str) -> Skill:
        """Like `skill`, for a load, read or run: the listing may be stale, so the skill's origin is asked."""
        listed = self.skill(name)
        skill = await listed.confirmed()
        if skill is None:
            raise SkillError(not_found(name, self.visible.keys() - {listed.name}, "skill"))
        return skill

    async def newest(self, skill: Skill) -> Skill:
        """Return a held skill as its server has it now. Only an explicit load asks for that."""
        if skill.pin is None:
            return skill
        others = [load for load in self.recorded if load.get("pin") != skill.pin]
        listing = await _listing(self.config, self.runtime, self.tenant, others)
        return listing.by_name.get(skill.name, skill)

    async def with_loads(self, loads: Sequence[Load]) -> "Caller":
        """Return the context as it is once these loads are recorded too."""
        if not loads:
            return self
        recorded, listing = latest([*self.recorded, *loads]), self.listing
        if any("pin" in load for load in loads):
            listing = await _listing(self.config, self.runtime, self.tenant, recorded)
        return replace(self, recorded=recorded, listing=listing)

    @property
    def has_loaded_a_gated_skill(self) -> bool:
        """Whether the model has read a skill that needs approval, even one that its server no longer lists."""
        was_gated = any(load.get("needs_approval") for load in self.recorded)
        return was_gated or any(skill.needs_approval for skill in self.active.values())

    def unlocked_tools(self) -> dict[str, BaseTool]:
        """Return the tools that come with the active skills."""
        loaded = sorted(self.active.values(), key=lambda skill: skill.name)
        return {name: tool for skill in loaded for name, tool in self.config.tools_of(skill).items()}


async def find_caller(
    config: ToolkitConfig, runtime: Runtime[Any], state: Any = None, tool_runtime: Any = None
) -> Caller:
    """Find out who is calling, and list their skills."""
    tenant = await config.tenant_of(runtime)
    recorded = recorded_loads(state)
    listing = await _listing(config, runtime, tenant, recorded)
    return Caller(config, listing, runtime, state, tool_runtime, tenant, recorded)


async def _listing(config: ToolkitConfig, runtime: Runtime[Any], tenant: str | None, loads: Sequence[Load]) -> Listing:
    pins = frozenset(load["pin"] for load in _of_tenant(loads, tenant) if "pin" in load)
    with asking_as(Asker(tenant, pins)):
        return await list_source(config.source, runtime)


def _of_tenant(loads: Sequence[Load], tenant: str | None) -> list[Load]:
    """Two tenants may be given one thread id. Loads from before the application had tenants are everyone's."""
    return [load for load in loads if load.get("tenant", tenant) == tenant]
