"""Who is calling, and so which skills and which workspace are theirs.

A `Caller` is built once for each model call and tool call, by `find_caller`, and is then passed on. It reads the
running graph when it is built, so that the code below it does not have to.
"""

import contextlib
import hashlib
import html
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.tools import BaseTool
from langgraph.runtime import Runtime

from langchain_agent_skills._util import find_name, not_found
from langchain_agent_skills.errors import ConfigurationError, SkillError
from langchain_agent_skills.skill import Listing, Skill, match_tools
from langchain_agent_skills.sources import CallerInfo, as_tool, asking_as, current_runtime, list_source
from langchain_agent_skills.thread import compat, pins
from langchain_agent_skills.thread.config import ToolkitConfig
from langchain_agent_skills.thread.state import (
    Load,
    held_facts,
    latest,
    memory_of,
    messages_of,
    owners_of,
    receipt_of,
    recorded_loads,
)

ANONYMOUS_ID = "anonymous_workspace"
"""The artifact key by which agents that share only their messages find each other's files."""

# A tool can start an agent through code that is not ours, so these two cannot be passed as parameters.
_running: ContextVar["RunningCall | None"] = ContextVar("running_call", default=None)
_shared_id: ContextVar[str | None] = ContextVar("shared_anonymous_id", default=None)


def running_call() -> "RunningCall | None":
    """Return the innermost tool call on whose behalf this code runs, or None."""
    return _running.get()


@dataclass(kw_only=True)
class RunningCall:
    """Where a call stands in the running graph: the part of a `Caller` that is known without asking the application.

    The application's own tools get only this much, so that they never wait for a listing of skills.
    """

    config: ToolkitConfig
    runtime: Runtime[Any]
    state: Any
    tool_runtime: Any
    """LangGraph's `ToolRuntime`. None in a model call."""
    thread_id: str | None = field(default_factory=compat.thread_id)
    has_checkpointer: bool = field(default_factory=lambda: compat.checkpointer() is not None)
    outermost_step: str | None = field(default_factory=compat.outermost_step)
    parent: "RunningCall | None" = field(default_factory=running_call)
    """The tool call inside which this one runs, such as the one that started a sub-agent."""
    inherited_id: str | None = field(default_factory=_shared_id.get)
    """The `anonymous_id` of a call around this one."""
    facts: dict[str, Any] = field(default_factory=dict)
    """What the thread is to remember when the call ends."""
    has_agent_with_skills: bool = False
    """Whether an agent that was given skills has run inside this call."""

    @property
    def outermost(self) -> "RunningCall":
        """The call that has the same workspace, and on whose behalf this one runs. It may be this one."""
        parent = self.parent
        if parent is None or parent.thread_id != self.thread_id:
            return self
        if parent.config.workspace_root != self.config.workspace_root or parent.config.tenant != self.config.tenant:
            return self
        return parent.outermost

    @cached_property
    def anonymous_id(self) -> str:
        """The workspace's name where there is no thread id. The agents of one run share it, and no other run does."""
        state = self.state or compat.graph_state()  # a tool that a node calls by hand is given no state
        known = self.inherited_id or memory_of(state).get("workspace") or _id_in_messages(state)
        if known:
            return known
        # That node may drop the artifact too, which is how a later step would learn the id.
        seed = (self.outermost_step if self.state else compat.run_id()) or uuid.uuid4().hex
        return hashlib.sha256(seed.encode()).hexdigest()[:32]

    @contextlib.contextmanager
    def sharing_workspace(self) -> Iterator[None]:
        """Let the agents and tools inside this block use this call's workspace, even if the run has no thread id."""
        token = _shared_id.set(self.anonymous_id if self.thread_id is None else None)
        try:
            yield
        finally:
            _shared_id.reset(token)


@contextlib.contextmanager
def on_behalf_of(config: ToolkitConfig, tool_runtime: Any) -> Iterator[dict[str, Any]]:
    """Count what this block does to the workspace as the work of one call, so that it follows checkpoints.

    Yields what the thread is to remember, which is complete when the block ends.
    """
    call = RunningCall(config=config, runtime=current_runtime(), state=tool_runtime.state, tool_runtime=tool_runtime)
    token = _running.set(call)
    try:
        with call.sharing_workspace():
            yield call.facts
    finally:
        _running.reset(token)


@dataclass(kw_only=True)
class Caller(RunningCall):
    """One model call or tool call: who makes it, in which thread, and which skills they have."""

    tenant: str | None
    listing: Listing
    recorded: Sequence[Load] = ()
    """Every load in the thread, whoever made it."""
    tools: Mapping[str, BaseTool] = field(default_factory=dict)
    """The application's tools that its skills may unlock. Outside a conversation there are none."""
    is_plain: bool = False
    """Whether the model is known to call tools, and so gets sentences in place of calls to copy."""

    @cached_property
    def loads(self) -> list[Load]:
        """The loads of this tenant whose skills it may still see, oldest first. Preloads are not among them."""
        own = _of_tenant(self.recorded, self.tenant)
        return [load for load in own if self._may_load(load["name"]) and not load.get("is_preload")]

    def _may_load(self, name: str) -> bool:
        """A client can write any load, so one counts only if the model or the user could make it now."""
        skill = self.listing.by_name.get(name)
        return skill is not None and (skill.user_invocable or not skill.user_only)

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

    async def hold(self, skill: Skill) -> dict[str, Any]:
        """Have this version of a skill held for the conversation, and return what its load must say."""
        if skill.pin:
            await pins.vouch_for(self.config, self.tenant, skill.pin)
        return await held_facts(skill, self.tenant)

    async def with_loads(self, loads: Sequence[Load]) -> "Caller":
        """Return the caller as it is once these loads are recorded too."""
        if not loads:
            return self
        recorded = latest([*self.recorded, *loads])
        listing = self.listing
        if any("pin" in load for load in loads):
            listing = await _listing(self.config, self.runtime, self.tenant, recorded)
        return replace(self, recorded=recorded, listing=listing)

    @property
    def has_loaded_a_gated_skill(self) -> bool:
        """Whether the model has read a skill that needs approval, even one that its server no longer lists."""
        was_gated = self.config.assignment.is_gated or any(load.get("needs_approval") for load in self.recorded)
        return was_gated or any(skill.needs_approval for skill in self.active.values())

    def unlocked_tools(self) -> dict[str, BaseTool]:
        """Return the tools that come with the active skills."""
        loaded = sorted(self.active.values(), key=lambda skill: skill.name)
        return {name: tool for skill in loaded for name, tool in self.tools_of(skill).items()}

    def tools_of(self, skill: Skill) -> dict[str, BaseTool]:
        """Return the tools that a skill names or carries. Front matter only picks among the application's."""
        named = [] if skill.needs_approval or skill.is_saved else skill.included_tools + skill.allowed_tools
        chosen = [self.tools[name] for name in match_tools(named, self.tools).values()]
        return {tool.name: tool for tool in (*chosen, *map(as_tool, skill.tools))}


async def admit(config: ToolkitConfig, runtime: Runtime[Any], state: Any) -> str | None:
    """Return the caller's tenant, or None if the application has none.

    Raises:
        ConfigurationError: If the conversation is another tenant's. What this run added to the thread is taken back.
    """
    tenant = await config.tenant_of(runtime)
    if tenant is not None and owners_of(state) - {tenant}:
        await compat.take_back_run()
        raise ConfigurationError("This conversation belongs to another tenant. Put the tenant in the thread id.")
    return tenant


async def find_caller(
    config: ToolkitConfig, runtime: Runtime[Any], state: Any = None, tool_runtime: Any = None
) -> Caller:
    """Find out who is calling, and list their skills."""
    tenant = await admit(config, runtime, state)
    recorded = recorded_loads(state)
    listing = await _listing(config, runtime, tenant, recorded)
    return Caller(
        config=config,
        runtime=runtime,
        state=state,
        tool_runtime=tool_runtime,
        tenant=tenant,
        listing=listing,
        recorded=recorded,
        tools={} if state is None else await config.tools_for(runtime),
        is_plain=_is_plain(state),
    )


def _is_plain(state: Any) -> bool:
    """A tool call does not see the model, so it goes by the receipt of the reply that made it."""
    replies = (message for message in reversed(messages_of(state)) if isinstance(message, AIMessage))
    return bool(receipt_of(next(replies, None)).get("is_plain"))


async def _listing(config: ToolkitConfig, runtime: Runtime[Any], tenant: str | None, loads: Sequence[Load]) -> Listing:
    claimed = [load["pin"] for load in _of_tenant(loads, tenant) if "pin" in load]
    with asking_as(CallerInfo(tenant, await pins.proven(config, tenant, claimed))):
        return await list_source(config.source, runtime)


def _of_tenant(loads: Sequence[Load], tenant: str | None) -> list[Load]:
    """Loads from before the application had tenants are everyone's."""
    return [load for load in loads if load.get("tenant", tenant) == tenant]


def _id_in_messages(state: Any) -> str | None:
    for message in messages_of(state):
        if workspace := receipt_of(message).get("workspace"):  # from a wrapped model, which cannot write to the state
            return str(workspace)
        artifact = getattr(message, "artifact", None)
        if isinstance(artifact, dict) and ANONYMOUS_ID in artifact:
            return str(artifact[ANONYMOUS_ID])
    return None
