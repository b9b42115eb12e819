"""Who is calling, and so which skills and which workspace are theirs."""

import hashlib
import html
import re
import uuid
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool
from langchain_core.tools import tool as make_tool
from langgraph.runtime import Runtime

from langchain_agent_skills._util.names import find_name
from langchain_agent_skills.execution.request import ScriptRunner
from langchain_agent_skills.prompts.catalog import Catalog
from langchain_agent_skills.skill.listing import Listing
from langchain_agent_skills.skill.model import Skill
from langchain_agent_skills.sources.base import SkillSource, list_source
from langchain_agent_skills.tools.state import Load, latest, load_in, memory_of, messages_of
from langchain_agent_skills.workspace.folder import Workspace

# Set around each tool call, so that a sub-agent of a run with no thread id still shares its files.
parent_workspace: ContextVar[str | None] = ContextVar("parent_workspace", default=None)


@dataclass(frozen=True)
class PendingRun:
    """A script or command about to run, as an `approval` predicate sees it."""

    skill: Skill | None
    script: str | None
    """The script's full name within the skill, however the model spelt it. None for a command."""
    args: Sequence[str]
    """For a code script, every parameter as `--name value`, defaults included."""
    command: str | None
    runtime: Any
    stdin: str | None = None
    cwd: str = "workspace"


Approval = bool | Callable[[PendingRun], bool | Awaitable[bool]]


@dataclass(frozen=True)
class ToolkitConfig:
    """What the application chose. It is the same for every caller."""

    source: SkillSource
    catalog: Catalog
    runner: ScriptRunner
    approval: Approval
    workspace_root: Path
    workspace_tools: bool
    preload: Sequence[str]
    restore_budget: int
    tools: Mapping[str, BaseTool]

    def tools_of(self, skill: Skill) -> dict[str, BaseTool]:
        """The tools that a skill names or carries. Front matter only picks among the application's."""
        named = [] if skill.needs_approval else skill.included_tools + skill.allowed_tools
        chosen = [self.tools[name] for name in named if name in self.tools]
        return {tool.name: tool for tool in (*chosen, *map(as_tool, skill.tools))}

    async def caller(self, runtime: Runtime[Any], state: Any = None, tool_runtime: Any = None) -> "CallContext":
        return CallContext(self, await list_source(self.source, runtime), runtime, state, tool_runtime)


@dataclass
class CallContext:
    """One model call or tool call."""

    config: ToolkitConfig
    listing: Listing
    runtime: Runtime[Any]
    state: Any
    tool_runtime: Any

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
        info = self.runtime.execution_info
        is_delegated = info is not None and re.search(r"(?:^|\|)tools:[^|]*\|", info.checkpoint_ns)
        if skill is None or (skill.user_only and is_delegated):
            return None
        return Load(name=skill.name, id=message.id, arguments=found[0].strip()[1 + len(skill.name) :].strip())

    def unlocked_tools(self) -> dict[str, BaseTool]:
        loaded = sorted(self.active.values(), key=lambda skill: skill.name)
        return {name: tool for skill in loaded for name, tool in self.config.tools_of(skill).items()}

    @cached_property
    def workspace(self) -> Workspace:
        if (thread_id := current_thread_id()) is not None:
            return Workspace(self.config.workspace_root, thread_id)
        return Workspace(self.config.workspace_root, anonymous_id(self.state), anonymous=True)


def as_tool(given: BaseTool | Callable[..., Any]) -> BaseTool:
    return given if isinstance(given, BaseTool) else _function_tool(given)


@lru_cache(maxsize=1024)
def _function_tool(function: Callable[..., Any]) -> BaseTool:
    return make_tool(function)


def current_thread_id() -> str | None:
    thread_id = ensure_config()["configurable"].get("thread_id")
    return None if thread_id in (None, "") else str(thread_id)


def anonymous_id(state: Any) -> str:
    """Name the workspace of a run with no thread id, so that its calls share one and no other run does."""
    if known := memory_of(state).get("workspace") or parent_workspace.get():
        return known
    # A graph without our model node has only its messages to go by.
    messages = messages_of(state)
    first_call = next((m for m in messages if isinstance(m, AIMessage) and m.tool_calls), None)
    if first_call is None or not messages[0].id:
        return uuid.uuid4().hex
    return hashlib.sha256(repr((messages[0].id, first_call.id, first_call.tool_calls)).encode()).hexdigest()[:32]
