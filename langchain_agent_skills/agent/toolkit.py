"""`SkillToolkit`: sources in, tools and middleware out."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from langchain_core.embeddings import Embeddings
from langchain_core.language_models import BaseChatModel
from langchain_core.tools import BaseTool, BaseToolkit
from langgraph.store.base import BaseStore
from pydantic import PrivateAttr

from langchain_agent_skills._util.bridge import run_sync
from langchain_agent_skills.agent.lists import DiagnosticList, SkillList
from langchain_agent_skills.agent.middleware import SkillToolkitMiddleware
from langchain_agent_skills.agent.subagent import subagent_tool
from langchain_agent_skills.errors import ConfigurationError
from langchain_agent_skills.execution.request import ScriptRunner
from langchain_agent_skills.execution.sandbox import SandboxRunner
from langchain_agent_skills.prompts.catalog import DEFAULT_BUDGET, DEFAULT_TEMPLATE, Catalog
from langchain_agent_skills.search.engine import Search
from langchain_agent_skills.skill.diagnostic import Diagnostic
from langchain_agent_skills.skill.model import Skill
from langchain_agent_skills.sources.base import Combined, SkillFilter, SkillSource, current_runtime
from langchain_agent_skills.sources.locations import source_at
from langchain_agent_skills.sources.memory import InMemorySource
from langchain_agent_skills.tools.config import Approval, Tenant, ToolkitConfig, as_tool
from langchain_agent_skills.tools.context import CallContext, call_context
from langchain_agent_skills.tools.offer import all_actions, offered_actions, system_text
from langchain_agent_skills.tools.permission_request import Permissions
from langchain_agent_skills.workspace.folder import Workspace, list_workspaces

SourceLike = str | os.PathLike[str] | Skill | SkillSource


class SkillToolkit(BaseToolkit):
    """Turns paths, `Skill` objects and sources into tools and a catalog. The first of them wins a name.

    Args:
        runner: Runs file skills' scripts. The default is a `SandboxRunner`.
        approval: True, or a predicate on a `PendingRun`, to pause before a script or command.
        workspace_tools: Also let the model read, write and run commands in its workspace.
        workspace_root: The folder that holds every conversation's workspace.
        catalog_budget: The most characters that the catalog and its suggestions add to a model call.
        catalog_template: The catalog's wording, with `{skills}` where the list goes.
        preload: Names of skills that are always loaded.
        restore_budget: The most characters of instructions that are brought back after compaction.
        tools: Tools that stay hidden until a skill that names them is loaded.
        embeddings: Adds ranking by meaning to search.
    """

    _config: ToolkitConfig = PrivateAttr()

    def __init__(
        self,
        *sources: SourceLike | Sequence[SourceLike],
        runner: ScriptRunner | None = None,
        approval: Approval = False,
        permissions: Permissions = "known",
        tenant: Tenant = None,
        workspace_tools: bool = False,
        workspace_root: str | os.PathLike[str] = ".skill-workspaces",
        project: str | os.PathLike[str] | Callable[[Any], Any] | None = None,
        catalog_budget: int = DEFAULT_BUDGET,
        catalog_template: str = DEFAULT_TEMPLATE,
        preload: Sequence[str] = (),
        restore_budget: int = 64_000,
        tools: Sequence[BaseTool | Callable[..., Any]] = (),
        embeddings: Embeddings | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(approval, bool) and not callable(approval):
            raise ConfigurationError("`approval` must be True, False, or a function of a PendingRun.")
        self._config = ToolkitConfig(
            source=_as_source(sources).deduplicated(),
            catalog=Catalog(catalog_budget, catalog_template, Search(embeddings)),
            runner=runner or SandboxRunner(),
            approval=approval,
            permissions=permissions,
            tenant=tenant,
            workspace_root=Path(workspace_root).expanduser().absolute(),
            project=project if project is None or callable(project) else Path(project).expanduser().resolve(),
            workspace_tools=workspace_tools,
            preload=(preload,) if isinstance(preload, str) else tuple(preload),
            restore_budget=restore_budget,
            tools={tool.name: tool for tool in map(as_tool, tools)},
        )

    @property
    def source(self) -> SkillSource:
        """All of this toolkit's sources as one."""
        return self._config.source

    def middleware(self) -> SkillToolkitMiddleware:
        """The tools and the catalog, for `create_agent(model, middleware=[...])`."""
        return SkillToolkitMiddleware(
            self._config, {a.name: a.as_tool(self._config) for a in all_actions(self._config)}
        )

    # The next methods answer for one caller: the running graph's, or the one with that `context` and `store`.

    def get_tools(self, *, context: Any = None, store: BaseStore | None = None) -> list[BaseTool]:
        """The tools, for a graph of your own. Each checks its caller's access when it is called."""
        try:
            caller = run_sync(self._caller(context, store))
        except ConfigurationError:  # the skills depend on a caller who is not known yet
            caller = None
        actions = offered_actions(caller) if caller else all_actions(self._config)
        return [action.as_tool(self._config) for action in actions]

    def system_prompt(self, *, context: Any = None, store: BaseStore | None = None) -> str:
        """The catalog and any preloaded skills, for a graph of your own."""
        return run_sync(self.asystem_prompt(context=context, store=store))

    async def asystem_prompt(self, *, context: Any = None, store: BaseStore | None = None) -> str:
        return await system_text(await self._caller(context, store))

    def list_skills(self, *, context: Any = None, store: BaseStore | None = None) -> list[Skill]:
        return run_sync(self.alist_skills(context=context, store=store))

    async def alist_skills(self, *, context: Any = None, store: BaseStore | None = None) -> list[Skill]:
        return SkillList((await self._caller(context, store)).listing)

    def search(self, query: str, k: int = 5, *, context: Any = None, store: BaseStore | None = None) -> list[Skill]:
        """The `k` skills that best match `query`, as a model's search would rank them."""
        return run_sync(self.asearch(query, k, context=context, store=store))

    async def asearch(
        self, query: str, k: int = 5, *, context: Any = None, store: BaseStore | None = None
    ) -> list[Skill]:
        listing = (await self._caller(context, store)).listing
        return SkillList(await self._config.catalog.search.find(listing, query, k))

    def diagnostics(self, *, context: Any = None, store: BaseStore | None = None) -> list[Diagnostic]:
        """What was repaired, shadowed or skipped, with file, line and fix."""
        listing = run_sync(self._caller(context, store)).listing
        absent = (name for name in self._config.preload if name not in listing.by_name)
        unloaded = [Diagnostic("warning", f"There is no {name!r} to preload.", "Check the name.") for name in absent]
        return DiagnosticList([*listing.diagnostics, *unloaded])

    def workspace(self, thread_id: object) -> Workspace:
        """That conversation's folder: files in, files out."""
        if thread_id in (None, ""):
            raise ConfigurationError("A workspace needs a thread id: the one in the run's `configurable`.")
        return Workspace(self._config.workspace_root, str(thread_id))

    def workspaces(self) -> list[Workspace]:
        """Every workspace under the root, those of runs with no thread id included."""
        return list_workspaces(self._config.workspace_root)

    def filtered(self, predicate: SkillFilter) -> "SkillToolkit":
        """A view for one agent. It shares this toolkit's scan, index, runner and workspaces."""
        return self._view(source=self.source.filtered(predicate))

    def only(self, *names: str) -> "SkillToolkit":
        """Like `filtered`, for a fixed set of names."""
        return self._view(source=self.source.only(*names))

    def subagent(
        self,
        skill_name: str,
        model: str | BaseChatModel,
        *,
        tools: Sequence[BaseTool] = (),
        name: str | None = None,
        description: str | None = None,
    ) -> BaseTool:
        """A tool that hands a task to a fresh agent with this one skill loaded, in the caller's workspace."""
        view = self._view(source=self.source.only(skill_name), preload=(skill_name,))
        if description is None:
            description = run_sync(self._caller(None, None)).skill(skill_name).description
        return subagent_tool(self._config, view.middleware(), skill_name, model, tools, name, description)

    def _repr_html_(self) -> str:
        from langchain_agent_skills.notebook import toolkit_html

        config = self._config
        approval = "by predicate" if callable(config.approval) else "always" if config.approval else "off"
        runner = getattr(config.runner, "__name__", type(config.runner).__name__)
        settings = f"{runner} · approval {approval} · workspace tools {'on' if config.workspace_tools else 'off'}"
        return toolkit_html(self.list_skills, self.diagnostics, settings)

    def _view(self, **changes: Any) -> "SkillToolkit":
        view = self.model_copy()
        view._config = replace(self._config, **changes)
        return view

    async def _caller(self, context: Any, store: BaseStore | None) -> CallContext:
        return await call_context(self._config, current_runtime(context, store))


def _as_source(given: SourceLike | Sequence[SourceLike | Sequence[SourceLike]]) -> SkillSource:
    if isinstance(given, SkillSource):
        return given
    if isinstance(given, Skill):
        return InMemorySource(given)
    if isinstance(given, str | os.PathLike):
        return source_at(os.fspath(given))
    if not isinstance(given, list | tuple):
        raise ConfigurationError(f"{given!r} is not a path, a Skill or a SkillSource.")
    if all(isinstance(item, Skill) for item in given):
        return InMemorySource(*given)
    return _as_source(given[0]) if len(given) == 1 else Combined(*map(_as_source, given))
