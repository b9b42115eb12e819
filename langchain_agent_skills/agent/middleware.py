"""The middleware: a thin sync and async shell around each model call and tool call."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any

from langchain.agents.middleware.types import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
from langchain.agents.structured_output import StructuredOutputValidationError
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from langgraph.types import Command

from langchain_agent_skills._util import run_sync
from langchain_agent_skills.agent.routing import needs_routing, route
from langchain_agent_skills.agent.state import MiddlewareState
from langchain_agent_skills.conversation import ModelResult, broken_reply, listening, prepare
from langchain_agent_skills.thread import (
    KEY,
    RECEIPT,
    VERSION,
    LoadedSkillsState,
    ToolkitConfig,
    loads_in,
    merge,
    on_behalf_of,
    remember_in,
)

ToolResult = ToolMessage | Command[Any]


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
        self._config = config
        self._own_tools = tools
        self.tools = list(tools.values())

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResult:
        """Add the catalog, the tools and any news to a request, and record on the reply what was added."""
        call, request = run_sync(prepare(self._config, self._own_tools, request))
        with listening() as listener:
            try:
                response = handler(request)
            except StructuredOutputValidationError as error:
                response = broken_reply(error)
        if call.to_announce:
            run_sync(call.announce_loads())
        return call.finish(response, listener)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResult:
        """The async form of `wrap_model_call`."""
        call, request = await prepare(self._config, self._own_tools, request)
        with listening() as listener:
            try:
                response = await handler(request)
            except StructuredOutputValidationError as error:
                response = broken_reply(error)
        await call.announce_loads()
        return call.finish(response, listener)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolResult]) -> ToolResult:
        """Run a call, or the tool that a skill has unlocked, and save what its answer asks the thread to keep."""
        routed: ToolCallRequest | ToolMessage = request
        if needs_routing(request):
            routed = run_sync(route(self._config, request))
        if isinstance(routed, ToolMessage):
            return routed
        with on_behalf_of(self._config, request.runtime) as facts:
            result = handler(routed)
        return _remember(result, facts)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolResult]]
    ) -> ToolResult:
        """The async form of `wrap_tool_call`."""
        routed: ToolCallRequest | ToolMessage = request
        if needs_routing(request):
            routed = await route(self._config, request)
        if isinstance(routed, ToolMessage):
            return routed
        with on_behalf_of(self._config, request.runtime) as facts:
            result = await handler(routed)
        return _remember(result, facts)


def _remember(result: ToolResult, facts: dict[str, Any]) -> ToolResult:
    """Save loads and facts in the state at once, because a summariser may remove the answer before the next model call.

    `facts` come from what ran on the call's behalf, such as a sub-agent or another library's file tool.
    """
    learnt = LoadedSkillsState(version=VERSION, skills=loads_in(result))
    if facts := facts | remember_in(result):
        learnt["remember"] = facts
    elif not learnt["skills"]:
        return result
    if isinstance(result, ToolMessage):
        return Command(update={"messages": [_with_facts(result, facts)], KEY: learnt})
    if not isinstance(result, Command) or not isinstance(result.update, dict) or result.graph:
        return result
    update = result.update | {KEY: merge(result.update.get(KEY, {}), learnt)}
    if isinstance(update.get("messages"), list):
        update["messages"] = [_with_facts(message, facts) for message in update["messages"]]
    return replace(result, update=update)


def _with_facts(message: Any, facts: dict[str, Any]) -> Any:
    """Keep the facts on the answer too, for a parent graph that keeps only messages."""
    if not isinstance(message, ToolMessage) or facts == remember_in(message):
        return message
    metadata = message.response_metadata | {RECEIPT: {"version": VERSION, "remember": facts}}
    return message.model_copy(update={"response_metadata": metadata})
