"""The middleware: a thin sync and async shell around each model call and tool call."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from langchain.agents.middleware.types import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
from langchain.agents.structured_output import StructuredOutputValidationError
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from langgraph.types import Command

from langchain_agent_skills._util.bridge import run_sync
from langchain_agent_skills.agent.broken_calls import broken_reply
from langchain_agent_skills.agent.listener import listening
from langchain_agent_skills.agent.model_call import ModelResult
from langchain_agent_skills.agent.prepare import prepare
from langchain_agent_skills.agent.routing import needs_routing, route
from langchain_agent_skills.agent.state import MiddlewareState
from langchain_agent_skills.tools.config import ToolkitConfig
from langchain_agent_skills.tools.identity import share_workspace
from langchain_agent_skills.tools.state import KEY, VERSION, LoadedSkillsState, loads_in, remember_in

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
        with share_workspace(request.state):
            return _remember(handler(routed))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolResult]]
    ) -> ToolResult:
        """The async form of `wrap_tool_call`."""
        routed: ToolCallRequest | ToolMessage = request
        if needs_routing(request):
            routed = await route(self._config, request)
        if isinstance(routed, ToolMessage):
            return routed
        with share_workspace(request.state):
            return _remember(await handler(routed))


def _remember(result: ToolResult) -> ToolResult:
    """Save loads and facts at once, because a summariser may remove the message before the next model call."""
    update = LoadedSkillsState()
    if loads := loads_in(result):
        update["skills"] = loads
    if facts := remember_in(result):
        update["remember"] = facts
    if not update:
        return result
    return Command(update={"messages": [result], KEY: {"version": VERSION, **update}})
