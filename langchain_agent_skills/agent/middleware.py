"""The way in for `create_agent`: middleware that hands each model call and tool call to its step."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware.types import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    PrivateStateAttr,
    ToolCallRequest,
)
from langchain_core.runnables import Runnable, RunnableLambda
from langchain_core.tools import BaseTool
from langgraph.runtime import Runtime
from langgraph.types import Command

from langchain_agent_skills._util import run_sync
from langchain_agent_skills.agent.tool_step import ToolResult, ToolStep
from langchain_agent_skills.conversation import ModelStep, StepResult
from langchain_agent_skills.sources import current_runtime
from langchain_agent_skills.thread import KEY, VERSION, LoadedSkillsState, ToolkitConfig, admit, memory_of, merge
from langchain_agent_skills.tools import all_actions

ModelResult = ModelResponse[Any] | ExtendedModelResponse[Any]


class MiddlewareState(AgentState[Any]):
    """What our middleware adds to an agent's state."""

    # Private, so that a sub-agent with a fresh context does not inherit it.
    loaded_skills: NotRequired[Annotated[LoadedSkillsState, PrivateStateAttr, merge]]


class SkillToolkitMiddleware(AgentMiddleware[MiddlewareState, Any, Any]):
    """Gives a `create_agent` agent a toolkit's catalog and tools. `SkillToolkit.middleware()` makes one.

    It may stand anywhere in the list of middleware. It is not named `SkillsMiddleware`, because a class of that name
    silently replaces deepagents' own.

    Example:
        ```python
        agent = create_agent(model, middleware=[SkillToolkit("skills").middleware()])
        ```
    """

    state_schema = MiddlewareState

    def __init__(self, config: ToolkitConfig, tools: Mapping[str, BaseTool]) -> None:
        self.tools = list(tools.values())
        self.model_step = ModelStep(config, tools)
        self.tool_step = ToolStep(config)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResult:
        """Add the catalog, the tools and any news to a request, and record on the reply what was added."""
        return _as_response(self.model_step.invoke(request, handler))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResult:
        """The async form of `wrap_model_call`."""
        return _as_response(await self.model_step.ainvoke(request, handler))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolResult]) -> ToolResult:
        """Run a call, or the tool that a skill has unlocked, and save what its answer asks the thread to keep."""
        return self.tool_step.invoke(request, handler)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolResult]]
    ) -> ToolResult:
        """The async form of `wrap_tool_call`."""
        return await self.tool_step.ainvoke(request, handler)


class TenantsMiddleware(SkillToolkitMiddleware):
    """The middleware of a toolkit with `tenant=`, which pays one graph step a turn to check whose thread it is.

    That step comes before other middleware, such as a summariser, can show the conversation to a model of its own.
    """

    def __init__(self, config: ToolkitConfig, tools: Mapping[str, BaseTool]) -> None:
        super().__init__(config, tools)
        self._config = config
        self.check: Runnable[Any, Any] = RunnableLambda(self._check, self._acheck, name="check_tenant")
        """The same step, as a node for a `StateGraph`."""

    @property
    def name(self) -> str:
        """The same as without tenants."""
        return SkillToolkitMiddleware.__name__

    def before_agent(self, state: MiddlewareState, runtime: Runtime[Any]) -> dict[str, Any] | None:
        """Refuse another tenant's conversation, and mark a new one as the caller's."""
        return run_sync(self.abefore_agent(state, runtime))

    async def abefore_agent(self, state: MiddlewareState, runtime: Runtime[Any]) -> dict[str, Any] | None:
        """The async form of `before_agent`."""
        tenant = await admit(self._config, runtime, state)
        return None if "tenant" in memory_of(state) else {KEY: {"version": VERSION, "tenant": tenant}}

    def _check(self, state: Any) -> dict[str, Any]:
        return self.before_agent(state, current_runtime()) or {}

    async def _acheck(self, state: Any) -> dict[str, Any]:
        return await self.abefore_agent(state, current_runtime()) or {}


def middleware_for(config: ToolkitConfig) -> SkillToolkitMiddleware:
    """Return the middleware of a toolkit or of a sub-agent, with its tools."""
    tools = {spec.name: spec.as_tool(config) for spec in all_actions(config)}
    if config.tenant is not None:
        return TenantsMiddleware(config, tools)
    return SkillToolkitMiddleware(config, tools)


def _as_response(result: StepResult) -> ModelResult:
    response = ModelResponse(result.messages, result.structured_response)
    if not result.update:
        return response
    return ExtendedModelResponse(response, Command(update=result.update))
