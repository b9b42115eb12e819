"""Who is calling, and so which skills and which workspace are theirs."""

import html
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from langchain_core.messages import AnyMessage, HumanMessage
from langchain_core.tools import BaseTool
from langgraph.runtime import Runtime

from langchain_agent_skills._util.names import find_name, not_found
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.skill.listing import Listing
from langchain_agent_skills.skill.model import Skill
from langchain_agent_skills.sources.asker import Asker, asking_as
from langchain_agent_skills.sources.base import list_source
from langchain_agent_skills.tools import compat
from langchain_agent_skills.tools.config import ToolkitConfig
from langchain_agent_skills.tools.state import Load, latest, load_in, load_of, memory_of, messages_of, recorded_loads


@dataclass
class CallContext:
    """One model call or tool call: who makes it, and which skills they have."""

    config: ToolkitConfig
    listing: Listing
    runtime: Runtime[Any]
    state: Any
    tool_runtime: Any
    """LangGraph's `ToolRuntime`. None in a model call."""
    tenant: str | None

    @cached_property
    def loads(self) -> list[Load]:
        """The loaded skills that this caller may still see, oldest first.

        Messages count as well as state, because a parent graph may keep only the messages.
        """
        told = filter(None, (load_in(m) or self.slash_command(m) for m in messages_of(self.state)))
        loads = latest([*memory_of(self.state).get("skills", []), *told])
        return [load for load in loads if load["name"] in self.listing.by_name]

    @cached_property
    def preloaded(self) -> list[Skill]:
        return [self.listing.by_name[name] for name in self.config.preload if name in self.listing.by_name]

    @cached_property
    def active(self) -> dict[str, Skill]:
        loaded = (self.listing.by_name[load["name"]] for load in self.loads)
        return {skill.name: skill for skill in (*self.preloaded, *loaded)}

    @cached_property
    def visible(self) -> Mapping[str, Skill]:
        """The skills that a tool call may name."""
        by_user = {name: skill for name, skill in self.active.items() if skill.user_only}
        return self.listing.for_model | by_user if by_user else self.listing.for_model

    def skill(self, name: str) -> Skill:
        """The skill of that name. A hidden one gets the same error as one that does not exist."""
        name = name if name in self.visible else html.unescape(name).removeprefix("/")
        return self.visible[find_name(name, self.visible, "skill")]

    async def confirmed_skill(self, name: str) -> Skill:
        """Like `skill`, for a load, read or run: the listing may be stale, so the skill's origin is asked."""
        skill = self.skill(name)
        if not await skill.still_exists():
            raise SkillError(not_found(name, self.visible.keys() - {skill.name}, "skill"))
        return skill

    @property
    def has_loaded_a_gated_skill(self) -> bool:
        """Whether the model has read a skill that needs approval, even one that its server no longer lists."""
        was_gated = any(load.get("needs_approval") for load in recorded_loads(self.state))
        return was_gated or any(skill.needs_approval for skill in self.active.values())

    def slash_command(self, message: AnyMessage) -> Load | None:
        """The load that a user's `/name some text` asks for."""
        if not isinstance(message, HumanMessage) or not (found := re.match(r"\s*/(\S+)(.*)", message.text, re.DOTALL)):
            return None
        skill = self.listing.by_name.get(found[1])
        if skill is None:  # a name outside the specification may hold spaces
            typed = found[0].strip()[1:]
            spaced = (s for s in self.listing if " " in s.name and f"{typed} ".startswith(f"{s.name} "))
            skill = next(spaced, None)
        # An agent that runs inside a tool call gets its "user" message from another model.
        if skill is None or (skill.user_only and compat.is_inside_tool_call(self.runtime)):
            return None
        return load_of(skill, message.id) | {"arguments": found[0].strip()[1 + len(skill.name) :].strip()}

    def unlocked_tools(self) -> dict[str, BaseTool]:
        loaded = sorted(self.active.values(), key=lambda skill: skill.name)
        return {name: tool for skill in loaded for name, tool in self.config.tools_of(skill).items()}


async def call_context(
    config: ToolkitConfig, runtime: Runtime[Any], state: Any = None, tool_runtime: Any = None
) -> CallContext:
    """Find out who is calling, and list their skills."""
    tenant = await config.tenant_of(runtime)
    pins = frozenset(load["pin"] for load in recorded_loads(state) if "pin" in load)
    with asking_as(Asker(tenant, pins)):
        listing = await list_source(config.source, runtime)
    return CallContext(config, listing, runtime, state, tool_runtime, tenant)
