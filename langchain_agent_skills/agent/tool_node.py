"""The tool node for a graph of the application's own.

A plain `ToolNode` runs a whole batch as one task, so resuming one call repeats its siblings, and one call can take
another's approval. Here a batch runs in a small graph of its own, with a task for each call.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda, ensure_config
from langchain_core.tools import BaseTool
from langgraph.graph import START, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, Send

from langchain_agent_skills.agent.middleware import SkillToolkitMiddleware
from langchain_agent_skills.agent.wrapped import REFUSED
from langchain_agent_skills.sources import current_runtime
from langchain_agent_skills.thread import (
    KEY,
    call_with_state,
    latest_calls,
    merge,
    messages_of,
    receipt_of,
    with_stream_writer,
)

_OUTER_NODE = "__skills_outer_node"


@dataclass(frozen=True)
class _OuterNode:
    """What a call needs of the application's node. It travels in the config, so that no checkpoint copies it."""

    state: Any
    stream_writer: Callable[[Any], None]


class _Batch(TypedDict):
    calls: list[ToolCall]
    outputs: Annotated[list[Any], operator.add]


class SkillToolNode(Runnable[Any, Any]):
    """Runs the calls of the last reply, as `ToolNode` does. `SkillToolkit.tool_node` makes one.

    Attributes:
        tools_by_name: The toolkit's tools and the application's.
    """

    def __init__(
        self, middleware: SkillToolkitMiddleware, tools: Sequence[BaseTool | Callable[..., Any]], **options: Any
    ) -> None:
        step = middleware.tool_step
        self._node = ToolNode(
            [*middleware.tools, *tools], wrap_tool_call=step.invoke, awrap_tool_call=step.ainvoke, **options
        )
        self.name = self._node.name
        self.tools_by_name = self._node.tools_by_name

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        """Answer the calls of the last reply in a state or a list of messages, and return the update."""
        if _is_calls(input):
            return self._node.invoke(input, config)
        calls, outputs = _calls_to_run(input)
        if _needs_no_tasks(calls):
            outputs += [self._node.invoke(call_with_state(call, input), config) for call in calls]
        else:
            outputs += self._batch.invoke({"calls": calls}, _for_batch(input, config))["outputs"]
        return _combined(outputs, input)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        """Like `invoke`, for async code."""
        if _is_calls(input):
            return await self._node.ainvoke(input, config)
        calls, outputs = _calls_to_run(input)
        if _needs_no_tasks(calls):
            outputs += [await self._node.ainvoke(call_with_state(call, input), config) for call in calls]
        else:
            outputs += (await self._batch.ainvoke({"calls": calls}, _for_batch(input, config)))["outputs"]
        return _combined(outputs, input)

    @cached_property
    def _batch(self) -> Runnable[Any, Any]:
        def run(calls: Any, config: RunnableConfig) -> dict[str, Any]:
            return {"outputs": [self._node.invoke(*_one_call(calls, config))]}

        async def arun(calls: Any, config: RunnableConfig) -> dict[str, Any]:
            return {"outputs": [await self._node.ainvoke(*_one_call(calls, config))]}

        graph = StateGraph(_Batch).add_node("tools", RunnableLambda(run, arun, name="tool_call"))
        graph.add_conditional_edges(START, lambda batch: [Send("tools", [call]) for call in batch["calls"]], ["tools"])
        return graph.compile(name="tool_calls")


def _is_calls(given: Any) -> bool:
    """Tell whether the application has itself sent this node a call, in one of the forms that `ToolNode` takes."""
    if isinstance(given, list):
        return bool(given) and isinstance(given[-1], dict) and given[-1].get("type") == "tool_call"
    return isinstance(given, dict) and "__type" in given


def _calls_to_run(state: Any) -> tuple[list[ToolCall], list[Any]]:
    """Return the calls that are to run, and the answers to those that the model step refused."""
    messages = messages_of(state)
    reply = next((message for message in reversed(messages) if isinstance(message, AIMessage)), None)
    if reply is None:
        raise ValueError("The tool node found no reply of a model in `messages`.")
    refused = receipt_of(reply).get(REFUSED, {})
    calls, answered = latest_calls(messages)
    to_run, errors = [], []
    for call in calls:
        if call["id"] in answered:
            continue
        if call["id"] in refused:
            errors.append(ToolMessage(refused[call["id"]], name=call["name"], tool_call_id=call["id"], status="error"))
        else:
            to_run.append(call)
    return to_run, [{"messages": errors}]


def _needs_no_tasks(calls: Sequence[ToolCall]) -> bool:
    return len(calls) <= 1 and current_runtime().execution_info is not None


def _for_batch(state: Any, config: RunnableConfig | None) -> RunnableConfig:
    config = ensure_config(config)
    config["configurable"] = {**config["configurable"], _OUTER_NODE: _OuterNode(state, current_runtime().stream_writer)}
    return config


def _one_call(calls: list[ToolCall], config: RunnableConfig) -> tuple[Any, RunnableConfig]:
    outer: _OuterNode = config["configurable"][_OUTER_NODE]
    return call_with_state(calls[0], outer.state), with_stream_writer(config, outer.stream_writer)


def _combined(outputs: Sequence[Any], state: Any) -> Any:
    """Return what `ToolNode` would for the whole batch: one update, or a list if tools gave commands."""
    update: dict[str, Any] = {"messages": []}
    commands: list[Command[Any]] = []
    handoffs: list[Send] = []
    for output in outputs:
        for part in output if isinstance(output, list) else [output]:
            if (plain := _plain_update(part)) is not None:
                update["messages"] += plain.get("messages", [])
                if KEY in plain:
                    update[KEY] = merge(update.get(KEY, {}), plain[KEY])
            elif _only_sends_to_parent(part):  # the first command for a parent ends the graph, so they are joined
                handoffs += part.goto
            else:
                commands.append(part)
    if handoffs:
        commands.append(Command(graph=Command.PARENT, goto=handoffs))
    first = update["messages"] if isinstance(state, list) else update
    return [first, *commands] if commands else first


def _plain_update(part: Any) -> dict[str, Any] | None:
    """Return an output's update if it only adds messages and what we keep, and otherwise None."""
    if isinstance(part, dict):
        return part
    if part.graph or part.goto or not isinstance(part.update, dict):
        return None
    is_plain = part.update.keys() <= {"messages", KEY} and isinstance(part.update.get("messages"), list)
    return part.update if is_plain else None


def _only_sends_to_parent(command: Command[Any]) -> bool:
    if command.graph != Command.PARENT or command.update or not isinstance(command.goto, list):
        return False
    return all(isinstance(target, Send) for target in command.goto)
