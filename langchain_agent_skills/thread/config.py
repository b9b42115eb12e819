"""What the application chose when it made the toolkit."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from langchain_core.tools import BaseTool
from langgraph.runtime import Runtime

from langchain_agent_skills import prompts
from langchain_agent_skills._util import call_maybe_async
from langchain_agent_skills.errors import ConfigurationError
from langchain_agent_skills.skill import PendingRun, ScriptRunner, Skill
from langchain_agent_skills.sources import SaveTo, SkillSource, ToolLike, callback_error, tools_by_name
from langchain_agent_skills.thread.team import Assignment, Subagents
from langchain_agent_skills.workspace import Workspace, default_root


@dataclass(frozen=True, kw_only=True)
class PermissionRequest:
    """Packages, programs or hosts that a run wants and that no grant gives.

    Attributes:
        skill: The skill that wants them. None for a command that names no skill.
        hosts: Hosts, each with an optional port.
        packages: Python requirements, such as `pypdf>=5`.
        npm: npm packages.
        programs: System programs, by their names on conda-forge.
        reason: Why, in the model's words. Empty when the need was found by reading the script.
        runtime: LangGraph's `ToolRuntime`, with the caller's `context`.
        was_allowed: Whether this conversation already has a yes for them. Returning `False` takes it back.
    """

    skill: Skill | None
    hosts: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    npm: tuple[str, ...] = ()
    reason: str = ""
    runtime: Any = None
    was_allowed: bool = False
    programs: tuple[str, ...] = ()


Verdict = bool | Literal["ask"]
Permissions = Literal["known", "ask", "none"] | Callable[[PermissionRequest], Verdict | Awaitable[Verdict]]
Approval = bool | Callable[[PendingRun], bool | Awaitable[bool]]
Tenant = str | Callable[[Runtime[Any]], Any] | None
Tools = Sequence[ToolLike] | Callable[[Runtime[Any]], Sequence[ToolLike] | Awaitable[Sequence[ToolLike]]]
Project = Path | Callable[[Runtime[Any]], Any] | None


@dataclass(frozen=True)
class ToolkitConfig:
    """The toolkit's options, which are the same for every caller. `SkillToolkit` describes each."""

    source: SkillSource
    catalog: prompts.catalog.Catalog
    runner: ScriptRunner
    approval: Approval
    permissions: Permissions
    tenant: Tenant
    workspace_root: Path | str
    max_workspace_bytes: int
    project: Project
    workspace_tools: bool
    preload: Sequence[str]
    restore_budget: int
    tools: Mapping[str, BaseTool] | Callable[[Runtime[Any]], Any]
    subagents: Subagents | None = None
    save_to: SaveTo | None = None
    save_approval: bool = True
    assignment: Assignment = field(default_factory=Assignment)

    def forks(self, skill: Skill) -> bool:
        """Tell whether a sub-agent does this skill's work, where otherwise this agent would load it."""
        if self.subagents is None or not self.assignment.may_delegate:
            return False
        return skill.forks and skill.name != self.assignment.skill_name and skill.name not in self.preload

    async def tools_for(self, runtime: Runtime[Any]) -> Mapping[str, BaseTool]:
        """Return the application's tools that this caller's skills may unlock."""
        if not callable(self.tools):
            return self.tools
        try:
            tools = await call_maybe_async(self.tools, runtime)
        except Exception as error:
            raise callback_error("`tools`", error, runtime) from error
        return tools_by_name("The result of the function `tools`", tools)

    async def tenant_of(self, runtime: Runtime[Any]) -> str | None:
        """Return the caller's tenant, or None if the application has none."""
        if not callable(self.tenant):
            return self.tenant
        try:
            tenant = await call_maybe_async(self.tenant, runtime)
        except Exception as error:
            raise callback_error("`tenant`", error, runtime) from error
        if tenant in (None, ""):  # a missing tenant must not become a shared one
            raise ConfigurationError(f"`tenant` must name the caller's tenant, but returned {tenant!r}.")
        return str(tenant)

    async def project_of(self, runtime: Runtime[Any]) -> Path | None:
        """Return the real path of the caller's own folder, or None if the caller works in a workspace."""
        if not callable(self.project):
            return self.project
        try:
            project = await call_maybe_async(self.project, runtime)
        except Exception as error:
            raise callback_error("`project`", error, runtime) from error
        return None if project is None else await asyncio.to_thread(project_folder, project)

    def workspace(self, thread_id: str, tenant: str | None, anonymous: bool = False) -> Workspace:
        """Return a thread's workspace. A project that depends on the caller is not filled in."""
        project = None if callable(self.project) else self.project
        return Workspace(self.workspace_root, thread_id, anonymous, tenant, project, self.max_workspace_bytes)


def project_folder(given: object) -> Path:
    """Return the real path of a project, or raise `ConfigurationError` if `given` names no folder."""
    if not isinstance(given, str | os.PathLike) or given == "" or not Path(given).expanduser().is_dir():
        raise ConfigurationError(f"`project` must be a folder that exists, not {given!r}.")
    return Path(given).expanduser().resolve()


def root_at(given: str | os.PathLike[str] | None) -> Path | str:
    """Return a `workspace_root` as an absolute folder, or as a URL for fsspec."""
    if given is None:
        return default_root()
    text = os.fspath(given)
    if "://" in text and not text.startswith("file://"):
        return text.rstrip("/")
    return Path(text.removeprefix("file://")).expanduser().absolute()
