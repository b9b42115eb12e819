"""`SkillToolkit`: sources in, tools and middleware out."""

import asyncio
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Unpack

from langchain_core.embeddings import Embeddings
from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool, BaseToolkit
from langgraph.store.base import BaseStore
from pydantic import PrivateAttr

from langchain_agent_skills import prompts
from langchain_agent_skills._util import run_sync
from langchain_agent_skills.agent import (
    RunOptions,
    ScriptArguments,
    ScriptResult,
    SkillModel,
    SkillToolkitMiddleware,
    SkillToolNode,
    Team,
    deepagents_backend,
    middleware_for,
    run_script,
    subagent_tool,
    wrap_model,
)
from langchain_agent_skills.errors import ConfigurationError
from langchain_agent_skills.locking import Guard
from langchain_agent_skills.runners import DefaultRunner
from langchain_agent_skills.runs import forward_port
from langchain_agent_skills.search import Search
from langchain_agent_skills.skill import Diagnostic, ScriptRunner, Skill, unmatched_tools
from langchain_agent_skills.sources import (
    Combined,
    InMemorySource,
    SavedFolder,
    SaveTo,
    SkillFilter,
    SkillSource,
    StoreSource,
    current_runtime,
    forget_tenant,
    origins_in,
    source_at,
    tools_by_name,
)
from langchain_agent_skills.thread import (
    Approval,
    Caller,
    OutputFile,
    Permissions,
    Tenant,
    ToolkitConfig,
    Tools,
    find_caller,
    outputs_of_turn,
    project_folder,
    root_at,
)
from langchain_agent_skills.tools import all_actions, offered_actions, system_text
from langchain_agent_skills.workspace import (
    DEFAULT_MAX_BYTES,
    Workspace,
    WorkspaceKey,
    erase_tenant,
    list_workspaces,
    prune_workspaces,
)

if TYPE_CHECKING:
    from deepagents.backends.protocol import SandboxBackendProtocol

SourceLike = str | os.PathLike[str] | Skill | SkillSource


class SkillToolkit(BaseToolkit):
    """Gives an agent skills: a catalog for its prompt, and tools to load, read and run them.

    Make one for each process, not for each request. It holds the scan of the sources and the search index.

    Args:
        *sources: Folders, URLs, `Skill` objects, `SkillSource`s, or lists of these. The first wins a name.
        runner: Runs the skills' scripts and the model's commands. The default is a `SandboxRunner`, or where
            none works a `ContainerRunner`.
        approval: True to pause for a person before each script or command, or a function of a `PendingRun` that
            says when. It needs a checkpointer.
        permissions: What happens when a run needs a package or a host that no grant gives. `"known"` installs
            well-known packages and refuses the rest, `"ask"` installs those and asks a person about the rest, and
            `"none"` refuses all. A function of a `PermissionRequest` returns True, False or `"ask"`.
        tenant: The caller's tenant, or a function of LangGraph's `Runtime` that returns it. Tenants share no
            workspace, home, remembered permission, cached skill, or `StoreSource` without a namespace of its own.
        workspace_tools: Also let the model read, write and edit files, and run commands, in its workspace.
        workspace_root: Where every conversation's files are kept: a folder, or an fsspec URL such as
            `s3://bucket/agents` for workers that share no disk. The default is `.skill-workspaces`, or a private
            temporary folder where that cannot be made.
        max_workspace_bytes: The most that one conversation's files may hold, with HOME, `/tmp` and earlier versions.
            The oldest versions make way first.
        project: A folder of the user's own to work in, in place of a workspace, or a function of the `Runtime` that
            returns one. Its secret files are hidden, and nothing in it is ever rolled back or removed by the toolkit.
        catalog_budget: The most characters that the catalog and its suggestions add to a model call.
        catalog_template: The catalog's wording, with `{skills}` where the list goes.
        preload: Names of skills that are always loaded.
        restore_budget: The most characters of instructions that are brought back after compaction.
        tools: Tools that stay hidden until a skill that names them is loaded, or a function of the `Runtime`,
            sync or async, that returns each caller's.
        embeddings: Adds ranking by meaning to search.
        subagents: A model, or its name, for sub-agents. It adds the tool `delegate_task`, and a skill with
            `context: fork` then does its work in a sub-agent.
        save_to: A `StoreSource` or a folder. It adds the tool `save_skill`, and serves the skills that were saved.
        save_approval: Whether a person approves each skill before it is saved, whatever `approval` says.
        lock: A file that the command `lock` wrote. Sources and installs use its versions, and a skill that differs
            from it or is not in it is refused.

    Raises:
        ConfigurationError: If an option has a value that it does not take.

    Example:
        ```python
        toolkit = SkillToolkit("skills", workspace_tools=True)
        agent = create_agent("openai:gpt-6.1-terra", middleware=[toolkit.middleware()])
        ```
    """

    _config: ToolkitConfig = PrivateAttr()
    _guard: Guard | None = PrivateAttr(None)

    def __init__(
        self,
        *sources: SourceLike | Sequence[SourceLike],
        runner: ScriptRunner | None = None,
        approval: Approval = False,
        permissions: Permissions = "known",
        tenant: Tenant = None,
        workspace_tools: bool = False,
        workspace_root: str | os.PathLike[str] | None = None,
        max_workspace_bytes: int = DEFAULT_MAX_BYTES,
        project: str | os.PathLike[str] | Callable[[Any], Any] | None = None,
        catalog_budget: int = prompts.catalog.DEFAULT_BUDGET,
        catalog_template: str = prompts.catalog.DEFAULT_TEMPLATE,
        preload: Sequence[str] = (),
        restore_budget: int = 64_000,
        tools: Tools = (),
        embeddings: Embeddings | None = None,
        subagents: str | BaseChatModel | None = None,
        save_to: StoreSource | str | os.PathLike[str] | None = None,
        save_approval: bool = True,
        lock: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(approval, bool) and not callable(approval):
            raise ConfigurationError("`approval` must be True, False, or a function of a PendingRun.")
        if permissions not in ("known", "ask", "none") and not callable(permissions):
            choices = '"known", "ask", "none", or a function of a PermissionRequest'
            raise ConfigurationError(f"`permissions` must be {choices}, not {permissions!r}.")
        if not isinstance(max_workspace_bytes, int) or max_workspace_bytes <= 0:
            raise ConfigurationError(f"`max_workspace_bytes` must be a number above 0, not {max_workspace_bytes!r}.")
        if not isinstance(save_approval, bool):
            raise ConfigurationError("`save_approval` must be True or False.")
        if lock is not None and save_to is not None:
            raise ConfigurationError("`lock` would refuse every skill that `save_to` saves. Pass only one of them.")
        source = _as_source(sources)
        saving = None if save_to is None else SaveTo.beside(source, save_to, has_tenants=tenant is not None)
        self._config = ToolkitConfig(
            source=(saving.library if saving else source).deduplicated(),
            save_to=saving,
            save_approval=save_approval,
            catalog=prompts.catalog.Catalog(catalog_budget, catalog_template, Search(embeddings)),
            runner=runner or DefaultRunner(),
            subagents=None if subagents is None else Team(subagents),
            approval=approval,
            permissions=permissions,
            tenant=tenant if tenant is None or callable(tenant) else _tenant_name(tenant),
            workspace_root=root_at(workspace_root),
            max_workspace_bytes=max_workspace_bytes,
            project=project if project is None or callable(project) else project_folder(project),
            workspace_tools=workspace_tools,
            preload=(preload,) if isinstance(preload, str) else tuple(preload),
            restore_budget=restore_budget,
            tools=tools if callable(tools) else tools_by_name("`tools`", tools),
        )
        if lock is not None:
            self._guard = Guard(lock)
            self._config = replace(self._config, source=self._guard.around(self._config.source))
        if tenant is not None:
            for stored in self._stores():
                stored.use_tenants(self._config.tenant_of)

    @property
    def source(self) -> SkillSource:
        """All of this toolkit's sources as one."""
        return self._config.source

    def refresh(self) -> None:
        """Take a new look at every source, whatever is cached. It blocks.

        Raises:
            SourceError: If a source could not be checked. The others were.
        """
        self.source.refresh()

    def middleware(self) -> SkillToolkitMiddleware:
        """Return the tools and the catalog as one middleware, for `create_agent(model, middleware=[...])`."""
        return middleware_for(self._config)

    def wrap(self, model: str | BaseChatModel | Runnable[Any, Any]) -> SkillModel:
        """Return `model` with all that the middleware gives, for a model node of your own. Use it with `tool_node`.

        Args:
            model: A chat model, or a name that `init_chat_model` takes.

        Example:
            ```python
            llm = toolkit.wrap(model).bind_tools(my_tools)
            builder.add_node("model", lambda state: {"messages": [llm.invoke(state["messages"])]})
            builder.add_node("tools", toolkit.tool_node(my_tools))
            ```
        """
        return wrap_model(model, self.middleware())

    def tool_node(self, tools: Sequence[BaseTool | Callable[..., Any]] = (), **options: Any) -> SkillToolNode:
        """Return a node to use in place of `ToolNode`. Resuming one call of a reply never repeats another.

        Args:
            tools: Tools of your own, which it runs beside the toolkit's.
            **options: `name`, `tags` and `handle_tool_errors`, as `ToolNode` takes them.
        """
        return SkillToolNode(self.middleware(), tools, **options)

    def get_tools(self, *, context: Any = None, store: BaseStore | None = None) -> list[BaseTool]:
        """Return the tools, for a graph of your own. Each checks its caller's access when it is called.

        Args:
            context: The caller's runtime context, where the skills depend on it. The default is the running graph's.
            store: The store, for a `StoreSource` that uses the graph's.
        """
        try:
            caller = run_sync(self._caller(context, store))
        except ConfigurationError:  # the skills depend on a caller who is not known yet
            caller = None
        actions = offered_actions(caller) if caller else all_actions(self._config)
        return [action.as_tool(self._config) for action in actions]

    def system_prompt(self, *, context: Any = None, store: BaseStore | None = None) -> str:
        """Return the catalog and any preloaded skills, for the system message of a graph of your own.

        Args:
            context: The caller's runtime context, where the skills depend on it. The default is the running graph's.
            store: The store, for a `StoreSource` that uses the graph's.
        """
        return run_sync(self.asystem_prompt(context=context, store=store))

    async def asystem_prompt(self, *, context: Any = None, store: BaseStore | None = None) -> str:
        """Like `system_prompt`, for async code."""
        caller = await self._caller(context, store)
        for skill in caller.preloaded if self._guard else ():
            await skill.confirmed()
        return await system_text(caller)

    def list_skills(self, *, context: Any = None, store: BaseStore | None = None) -> list[Skill]:
        """Return the skills that a caller has.

        Args:
            context: The caller's runtime context, where the skills depend on it. The default is the running graph's.
            store: The store, for a `StoreSource` that uses the graph's.

        Raises:
            SourceError: If a source has no skills to give.
            ConfigurationError: If the skills depend on a `context` that was not given.
        """
        return run_sync(self.alist_skills(context=context, store=store))

    async def alist_skills(self, *, context: Any = None, store: BaseStore | None = None) -> list[Skill]:
        """Like `list_skills`, for async code."""
        listing = (await self._caller(context, store)).listing
        return SkillList(await self._guard.verified(listing) if self._guard else listing)

    def search(self, query: str, k: int = 5, *, context: Any = None, store: BaseStore | None = None) -> list[Skill]:
        """Return the skills that best match a request, as a model's search would rank them.

        Args:
            query: The request, in any words.
            k: The most skills to return.
            context: The caller's runtime context, where the skills depend on it. The default is the running graph's.
            store: The store, for a `StoreSource` that uses the graph's.
        """
        return run_sync(self.asearch(query, k, context=context, store=store))

    async def asearch(
        self, query: str, k: int = 5, *, context: Any = None, store: BaseStore | None = None
    ) -> list[Skill]:
        """Like `search`, for async code."""
        listing = (await self._caller(context, store)).listing
        return SkillList(await self._config.catalog.search.find(listing, query, k))

    def diagnostics(self, *, context: Any = None, store: BaseStore | None = None) -> list[Diagnostic]:
        """Return what was repaired, shadowed or skipped in the sources, each with its file, line and fix.

        Args:
            context: The caller's runtime context, where the skills depend on it. The default is the running graph's.
            store: The store, for a `StoreSource` that uses the graph's.
        """
        caller = run_sync(self._caller(context, store))
        listing = run_sync(self._guard.verified(caller.listing)) if self._guard else caller.listing
        found = DiagnosticList(listing.diagnostics)
        passed = {*run_sync(self._config.tools_for(caller.runtime)), *(spec.name for spec in all_actions(self._config))}
        for skill in listing:
            found += unmatched_tools(skill, {*passed, *skill.grant.tools, *caller.tools_of(skill)})
        for name in self._config.preload:
            if name not in listing.by_name:
                found.append(Diagnostic("warning", f"There is no {name!r} to preload.", "Check the name."))
        return found

    def run(self, skill: str, script: str, args: ScriptArguments = (), **options: Unpack[RunOptions]) -> ScriptResult:
        """Run a skill's script from Python, with the rights, sandbox and audit of a model's call. It blocks.

        Args:
            skill: The skill's name.
            script: A file such as `scripts/chart.py`, or a code script's name.
            args: A list of words, or a dict of named values.
            **options: `thread_id`, `check`, `approve`, `stdin`, `cwd`, `timeout`, `context`, `tenant` and `store`.
                `RunOptions` describes each.

        Raises:
            SkillError: If nothing was run, a code script raised, or with `check=True` if the script failed.
        """
        return run_sync(self.arun(skill, script, args, **options))

    async def arun(
        self, skill: str, script: str, args: ScriptArguments = (), **options: Unpack[RunOptions]
    ) -> ScriptResult:
        """Like `run`, for async code."""
        return await run_script(self._config, skill, script, args, **options)

    def outputs(self, reply: Any, *, thread_id: object = None, tenant: object = None) -> list[OutputFile]:
        """Return the files that the last turn made or changed, its sub-agents' too, as it left them.

        Args:
            reply: What the graph's `invoke` returned, or its messages.
            thread_id: The thread that the reply must be from. The default is the one that it is from.
            tenant: Whose conversation it is. It is needed where the toolkit's `tenant` is a function.

        Raises:
            ConfigurationError: If the files are another thread's or tenant's, or a tenant that is needed is missing.
        """
        return outputs_of_turn(self._config, reply, thread_id, tenant)

    def workspace(self, thread_id: object, *, tenant: object = None) -> Workspace:
        """Return a conversation's files, to put some in or take some out. Nothing is created.

        Args:
            thread_id: The one in the run's `config["configurable"]`.
            tenant: Whose conversation it is. It is needed where the toolkit's `tenant` is a function.

        Raises:
            ConfigurationError: If the thread id, or a tenant that is needed, is missing.
        """
        if thread_id in (None, ""):
            raise ConfigurationError("A workspace needs a thread id: the one in the run's `configurable`.")
        setting = self._config.tenant
        plain = self._config.workspace(str(thread_id), None)
        if tenant is None and isinstance(setting, str):
            tenant = setting
        if tenant is None:
            if setting is not None and not plain.exists():  # one from before there were tenants stays reachable
                raise ConfigurationError("This toolkit has tenants. Say whose: workspace(thread_id, tenant=...).")
            return plain
        if setting is None and plain.owner() == _tenant_name(tenant):
            return plain  # that user of LangGraph Server was the first on the thread
        return replace(plain, tenant=_tenant_name(tenant))

    def forward_port(self, thread_id: object, port: int, *, tenant: object = None) -> AbstractContextManager[str]:
        """Reach a server that a conversation runs in the background, for the length of a `with` block. It blocks.

        The URL is on 127.0.0.1, where every program on this machine can reach it. The model wrote what answers there.

        Args:
            thread_id: The one in the run's `config["configurable"]`.
            port: The port on which the server listens inside the sandbox.
            tenant: Whose conversation it is. It is needed where the toolkit's `tenant` is a function.

        Raises:
            SkillError: If the conversation has no process on this worker, or none listens there within ten seconds.
            ConfigurationError: If `port` is no port, or the thread id or a tenant that is needed is missing.

        Example:
            ```python
            with toolkit.forward_port("1", 5173) as url:
                webbrowser.open(url)
            ```
        """
        if not isinstance(port, int) or not 0 < port < 2**16:
            raise ConfigurationError(f"`port` must be a number from 1 to 65535, not {port!r}.")
        return forward_port(self.workspace(thread_id, tenant=tenant), port)

    def workspaces(self, *, tenant: object = None) -> list[Workspace]:
        """Return the workspaces under the root, those of runs with no thread id included.

        Args:
            tenant: Only this tenant's. The default is the toolkit's own if it has a fixed one, or else everyone's.
        """
        root = self._config.workspace_root
        if tenant is None and isinstance(self._config.tenant, str):
            tenant = self._config.tenant
        name = None if tenant is None else _tenant_name(tenant)
        return self._workspaces_at(list_workspaces(root, name))

    def erase(self, tenant: object, *, store: BaseStore | None = None) -> None:
        """Remove all that the toolkit holds for a tenant: workspaces, homes, records, and stored and cached skills.

        Other workers drop their copies when they next use the storage. Messages, and the permissions that a thread
        remembers, are in your checkpointer: delete the tenant's threads there. It blocks.

        Args:
            tenant: The tenant, or a user of LangGraph Server.
            store: The store, for a `StoreSource` that uses the graph's.
        """
        name = _tenant_name(tenant)
        self._erase_files(name)
        forget_tenant(self.source, name)
        for stored in self._stores():
            stored.erase(name, store=store)

    async def aerase(self, tenant: object, *, store: BaseStore | None = None) -> None:
        """Like `erase`, for async code."""
        name = _tenant_name(tenant)
        await asyncio.to_thread(self._erase_files, name)
        forget_tenant(self.source, name)
        for stored in self._stores():
            await stored.aerase(name, store=store)

    def prune(self, *, older_than: timedelta) -> list[Workspace]:
        """Remove every tenant's idle workspaces, with their versions and records. It blocks.

        Args:
            older_than: How long since a tool call or a write last used a workspace.

        Returns:
            The workspaces that were removed.
        """
        if not isinstance(older_than, timedelta) or older_than < timedelta(0):
            raise ConfigurationError(f"`older_than` must be a time such as timedelta(days=30), not {older_than!r}.")
        return self._workspaces_at(prune_workspaces(self._config.workspace_root, older_than.total_seconds()))

    def backend(self) -> "SandboxBackendProtocol":
        """Return the same files and sandbox as a deepagents backend, so that an agent has one file system.

        Each call uses the workspace of the thread and tenant that it runs in. It needs the `deepagents` package.

        Example:
            ```python
            create_deep_agent(model, backend=toolkit.backend(), middleware=[toolkit.middleware()])
            ```
        """
        return deepagents_backend(self._config)

    def filtered(self, predicate: SkillFilter) -> "SkillToolkit":
        """Return a view with fewer skills, for one agent. It shares this toolkit's scan, index, runner and workspaces.

        Args:
            predicate: Says which skills stay, as in `SkillSource.filtered`.
        """
        return self._view(source=self.source.filtered(predicate))

    def only(self, *names: str) -> "SkillToolkit":
        """Like `filtered`, for a fixed set of skills.

        Args:
            *names: The skills that stay.
        """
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
        """Return a tool that hands a task to a fresh agent with one skill loaded, in the caller's workspace.

        Args:
            skill_name: The skill.
            model: The sub-agent's model, or a name that `init_chat_model` takes.
            tools: More tools for the sub-agent.
            name: The tool's name. The default is `ask_<skill>`.
            description: What the calling model reads. The default is the skill's, which must then exist already.
        """
        if description is None:
            description = run_sync(self._caller(None, None)).skill(skill_name).description
        return subagent_tool(self._config, skill_name, model, tools, name, description)

    def _repr_html_(self) -> str:
        from langchain_agent_skills.notebook import toolkit_html

        config = self._config
        approval = "always" if config.approval else "off"
        if callable(config.approval):
            approval = "by predicate"
        runner = getattr(config.runner, "__name__", type(config.runner).__name__)
        settings = f"{runner} · approval {approval} · workspace tools {'on' if config.workspace_tools else 'off'}"
        return toolkit_html(self.list_skills, self.diagnostics, settings)

    def _erase_files(self, tenant: str) -> None:
        erase_tenant(self._config.workspace_root, tenant)
        for origin in origins_in(self.source):
            if isinstance(origin, SavedFolder):
                origin.erase(tenant)

    def _stores(self) -> list[StoreSource]:
        return [origin for origin in origins_in(self.source) if isinstance(origin, StoreSource)]

    def _workspaces_at(self, keys: Sequence[WorkspaceKey]) -> list[Workspace]:
        return [self._config.workspace(key.thread_id, key.tenant, key.anonymous) for key in keys]

    def _view(self, **changes: Any) -> "SkillToolkit":
        view = self.model_copy()
        view._config = replace(self._config, **changes)
        return view

    async def _caller(self, context: Any, store: BaseStore | None) -> Caller:
        return await find_caller(self._config, current_runtime(context, store))


class SkillList(list[Skill]):
    """A plain list of skills that a notebook shows as a table."""

    def _repr_html_(self) -> str:
        from langchain_agent_skills.notebook import skills_html

        return skills_html(self)


class DiagnosticList(list[Diagnostic]):
    """A plain list of diagnostics that a notebook shows as a table."""

    def _repr_html_(self) -> str:
        from langchain_agent_skills.notebook import diagnostics_html

        return diagnostics_html(self)


def _tenant_name(given: object) -> str:
    if given in (None, ""):  # a missing tenant must not become a shared one
        raise ConfigurationError(f"{given!r} names no tenant.")
    return str(given)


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
    if len(given) == 1:
        return _as_source(given[0])
    return Combined(*map(_as_source, given))
