"""The application's tools, for the scripts of a skill that was granted them.

A script posts its call to a service of the run's proxy. The tool then runs on the caller's event loop, with the
caller's runtime, but in a graph of its own: it can neither pause the caller's graph nor use up a person's answer.
"""

import asyncio
import contextvars
import inspect
import json
import logging
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from concurrent.futures import CancelledError
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import wraps
from typing import Any, TypedDict

from langchain.agents.middleware.types import ToolCallRequest
from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.graph import START, StateGraph
from langgraph.prebuilt import ToolNode
from pydantic_core import to_json

from langchain_agent_skills import prompts
from langchain_agent_skills._util import Host
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.runners import capabilities_of
from langchain_agent_skills.runs.failures import told_to_model
from langchain_agent_skills.sandbox import MEGABYTE, Answer, Route
from langchain_agent_skills.skill import Run, match_tools
from langchain_agent_skills.thread import Caller, audit, leave_graph, reviewed_tools

LARGEST_CALL = MEGABYTE
LARGEST_RESULT = 16 * MEGABYTE
_HOST = "skill-tools.invalid"
logger = logging.getLogger("langchain_agent_skills")


class _Refused(SkillError):
    """A call that a script may not make."""


@asynccontextmanager
async def tools_for(caller: Caller, run: Run) -> AsyncIterator["ToolService | None"]:
    """Yield the service that answers a run's calls within the block, or None if the run was granted no tool.

    Raises:
        SkillError: If the runner cannot carry the calls.
    """
    if not run.grant.tools:
        yield None
        return
    if not capabilities_of(caller.config.runner).services:
        raise SkillError(prompts.script_tools.NOT_CARRIED)
    service = ToolService(caller, run)
    try:
        yield service
    finally:
        await service.close()


class ToolService:
    """One run's tools, as the sandbox's `Service` and `Receiver`. Make it on the caller's event loop."""

    largest_body = LARGEST_CALL

    def __init__(self, caller: Caller, run: Run) -> None:
        self._caller, self._run = caller, run
        self._loop, self._context = asyncio.get_running_loop(), contextvars.copy_context()
        self._reviewed = reviewed_tools()
        self._calls: set[asyncio.Task[Any]] = set()
        self._is_closed = False

    def variables(self, route: Route) -> Mapping[str, str]:
        """Return what `skill_tools` reads."""
        return {"SKILL_TOOLS_PROXY": route.proxy, "SKILL_TOOLS_URL": f"http://{_HOST}/"}

    def stands_at(self, host: Host) -> bool:
        """Tell whether this is its own name, which no real host can have."""
        return host.name == _HOST

    def answer(self, url: str, accept: str) -> Answer:
        """Refuse a GET."""
        return _error(prompts.script_tools.BAD_CALL)

    def receive(self, body: bytes | None) -> Answer:
        """Answer one call. It blocks."""
        call = self._context.copy().run(asyncio.run_coroutine_threadsafe, self._answer(body), self._loop)
        try:
            return call.result()
        except CancelledError:
            return _error(prompts.script_tools.RUN_ENDED)

    async def close(self) -> None:
        """Cancel the calls that outlast the run, and take no more."""
        self._is_closed = True
        for call in self._calls:
            call.cancel()
        await asyncio.gather(*self._calls, return_exceptions=True)

    async def _answer(self, body: bytes | None) -> Answer:
        task = asyncio.current_task()
        if self._is_closed or task is None:
            return _error(prompts.script_tools.RUN_ENDED)
        self._calls.add(task)
        task.add_done_callback(self._calls.discard)
        name, outcome = None, "cancelled"  # a name that was not granted is the script's text, and stays out of the log
        try:
            tool, args = self._read(body)
            name = tool.name
            answer = await self._call(tool, args)
            outcome = "succeeded"
        except SkillError as error:
            answer, outcome = _error(str(error)), "refused" if isinstance(error, _Refused) else "failed"
        finally:
            pending = self._run.pending
            await audit(self._caller, "tool_called", pending.skill, outcome, script=pending.script, tool=name)
        return answer

    def _read(self, body: bytes | None) -> tuple[BaseTool, dict[str, Any]]:
        if body is None:
            raise _Refused(prompts.script_tools.arguments_too_large(LARGEST_CALL))
        try:
            call = json.loads(body)
            name, args = call["name"], call["args"]
        except (ValueError, RecursionError, KeyError, TypeError):
            raise _Refused(prompts.script_tools.BAD_CALL) from None
        if not isinstance(name, str) or not isinstance(args, dict):
            raise _Refused(prompts.script_tools.BAD_CALL)
        tools = self._run.grant.tools
        matched = match_tools([name], tools)
        if not matched:
            raise _Refused(prompts.script_tools.not_granted(tools))
        return tools[matched[name]], args

    async def _call(self, tool: BaseTool, args: dict[str, Any]) -> Answer:
        if hasattr(tool, "workspace_use"):  # a `SkillTool`, which would wait for the files that this run holds
            raise _Refused(prompts.script_tools.is_the_toolkits(tool.name))
        if tool.name in self._reviewed:
            raise _Refused(prompts.script_tools.needs_a_person(tool.name))
        returned: list[Any] = []
        try:
            # A task has its own copy of the context, so only the tool leaves the caller's graph.
            reply = await asyncio.create_task(_invoke(self._caller, tool, args, returned))
        except Exception as error:
            logger.warning("The tool %s raised when a script called it.", tool.name, exc_info=True)
            raise SkillError(told_to_model(tool.name, error)) from None
        if reply is None:
            raise _Refused(prompts.script_tools.needs_a_person(tool.name))
        if not isinstance(reply, ToolMessage):
            raise SkillError(prompts.script_tools.returned_a_command(tool.name))
        if reply.status == "error":
            raise SkillError(reply.text)
        try:
            result = await asyncio.to_thread(to_json, _value_of(reply, returned), fallback=str)
        except ValueError as error:
            raise SkillError(told_to_model(tool.name, error)) from None
        if len(result) > LARGEST_RESULT:
            raise SkillError(prompts.script_tools.result_too_large(tool.name, LARGEST_RESULT))
        return Answer(200, result, "application/json")


class _NoState(TypedDict):
    """The tool's own graph keeps nothing, so that no message of its reaches the caller's stream."""


async def _invoke(caller: Caller, tool: BaseTool, args: dict[str, Any], returned: list[Any]) -> Any:
    """Return the tool's reply, or None if it paused. `ToolNode` drops injected arguments, and adds the real ones."""
    call = ToolCall(name=tool.name, args=args, id=f"script_{uuid.uuid4().hex}", type="tool_call")
    replies = []

    async def as_the_caller(request: ToolCallRequest, execute: Callable[[ToolCallRequest], Awaitable[Any]]) -> Any:
        runtime = replace(caller.tool_runtime, tool_call_id=call["id"], config=request.runtime.config)
        replies.append(await execute(replace(request, runtime=runtime, tool=_recording(tool, returned))))
        return ToolMessage("", tool_call_id=call["id"])

    async def script_call(state: _NoState) -> None:
        await ToolNode([tool], awrap_tool_call=as_the_caller, handle_tool_errors=False).ainvoke([call])

    leave_graph()
    graph = StateGraph(_NoState).add_node(script_call).add_edge(START, "script_call")
    await graph.compile(store=caller.tool_runtime.store).ainvoke({}, context=caller.tool_runtime.context)
    return replies[0] if replies else None


def _recording(tool: BaseTool, returned: list[Any]) -> BaseTool:
    """Return a tool that also keeps its function's value, since a message does not tell 7 from "7"."""
    if not isinstance(tool, StructuredTool) or tool.response_format != "content":
        return tool
    field = "coroutine" if tool.coroutine else "func"
    function = getattr(tool, field)
    if not inspect.isroutine(function):
        return tool

    def record(*args: Any, **kwargs: Any) -> Any:
        try:
            returned.append(function(*args, **kwargs))
        except SystemExit as error:  # it would stop the caller's event loop
            raise RuntimeError("The tool called sys.exit.") from error
        return returned[-1]

    async def arecord(*args: Any, **kwargs: Any) -> Any:
        returned.append(await function(*args, **kwargs))
        return returned[-1]

    return tool.model_copy(update={field: wraps(function)(arecord if tool.coroutine else record)})


def _value_of(reply: ToolMessage, returned: list[Any]) -> Any:
    if returned and not isinstance(returned[0], ToolMessage):
        return returned[0]
    if all(block["type"] == "text" for block in reply.content_blocks):
        return reply.text
    return reply.content


def _error(text: str) -> Answer:
    return Answer(400, text.encode(errors="replace")[:LARGEST_RESULT])
