"""The middleware: a thin sync and async shell around each model call and tool call."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from langchain.agents.middleware.types import (
    AgentMiddleware,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    ToolCallRequest,
)
from langchain.agents.structured_output import StructuredOutputValidationError
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from langgraph.types import Command

from langchain_agent_skills._util.bridge import run_sync
from langchain_agent_skills.agent.broken_calls import broken_reply, streamed_calls
from langchain_agent_skills.agent.model_call import prepare
from langchain_agent_skills.agent.state import MiddlewareState
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.sources.base import current_runtime
from langchain_agent_skills.tools.config import ToolkitConfig
from langchain_agent_skills.tools.context import call_context
from langchain_agent_skills.tools.identity import share_workspace
from langchain_agent_skills.tools.state import KEY, VERSION, load_in, remember_in

ModelResult = ModelResponse[Any] | ExtendedModelResponse[Any]
ToolResult = ToolMessage | Command[Any]


class SkillToolkitMiddleware(AgentMiddleware[MiddlewareState, Any, Any]):
    """Made by `SkillToolkit.middleware()`. Named `SkillsMiddleware`, it would replace deepagents' own."""

    state_schema = MiddlewareState

    def __init__(self, config: ToolkitConfig, tools: Mapping[str, BaseTool]) -> None:
        self._config, self._own_tools = config, tools
        self.tools = list(tools.values())

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResult:
        call = run_sync(prepare(self._config, self._own_tools, request))
        with streamed_calls() as streamed:
            try:
                response = handler(call.request)
            except StructuredOutputValidationError as error:
                response = broken_reply(error)
        return call.finish(response, streamed)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResult:
        call = await prepare(self._config, self._own_tools, request)
        with streamed_calls() as streamed:
            try:
                response = await handler(call.request)
            except StructuredOutputValidationError as error:
                response = broken_reply(error)
        return call.finish(response, streamed)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolResult]) -> ToolResult:
        routed = request if request.tool else run_sync(self._route(request))
        with share_workspace(request.state):
            return routed if isinstance(routed, ToolMessage) else _remember(handler(routed))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolResult]]
    ) -> ToolResult:
        routed = request if request.tool else await self._route(request)
        with share_workspace(request.state):
            return routed if isinstance(routed, ToolMessage) else _remember(await handler(routed))

    async def _route(self, request: ToolCallRequest) -> ToolCallRequest | ToolMessage:
        """Handle a name that the agent does not know. Skills' tools are never registered, so only this can run them."""
        caller = await call_context(self._config, current_runtime(), request.state)
        name = request.tool_call["name"]
        if tool := caller.unlocked_tools().get(name):
            return request.override(tool=tool)
        try:
            text = f'{name!r} is a skill, not a tool. Call load_skill with skill_name="{caller.skill(name).name}".'
        except SkillError:
            holders = [skill.name for skill in caller.visible.values() if name in self._config.tools_of(skill)]
            if not holders:
                return request  # another middleware may know it
            text = f'The tool {name!r} comes with a skill. Call load_skill with skill_name="{holders[0]}" first.'
        return ToolMessage(f"Error: {text}", name=name, tool_call_id=request.tool_call["id"], status="error")


def _remember(result: ToolResult) -> ToolResult:
    """Save a load at once, because a summariser may remove its message before the next model call."""
    load, facts = load_in(result), remember_in(result)
    if not load and not facts:
        return result
    update = {"version": VERSION, "skills": [load] if load else [], "remember": facts}
    return Command(update={"messages": [result], KEY: update})
