"""The way in for a model node of the application's own: a chat model with `ModelStep` around each call."""

import asyncio
import json
import queue
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from langchain.agents.middleware.types import ModelRequest, ModelResponse
from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    HumanMessage,
    ToolMessage,
    convert_to_messages,
    message_chunk_to_message,
)
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import Runnable, RunnableBinding, RunnableConfig, RunnableLambda
from langchain_core.runnables.config import ContextThreadPoolExecutor
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool

from langchain_agent_skills._util import run_sync
from langchain_agent_skills.agent.middleware import SkillToolkitMiddleware
from langchain_agent_skills.conversation import StepResult
from langchain_agent_skills.sources import current_runtime
from langchain_agent_skills.thread import (
    KEY,
    RECEIPT,
    LoadedSkillsState,
    earlier_states,
    graph_state,
    memory_of,
    merge,
    messages_of,
    owners_of,
    receipt_of,
    recorded_loads,
    remembered,
)

REFUSED = "refused"
"""The key of a receipt that holds, by id, the error for each call that must not run. The tool node gives it."""

Emit = Callable[[AIMessageChunk], None]


@dataclass(frozen=True)
class _Options:
    """What the application has bound to the model."""

    tools: Sequence[BaseTool | dict[str, Any]] = ()
    for_tools: Mapping[str, Any] = field(default_factory=dict)
    """The other arguments of `bind_tools`."""
    for_call: Mapping[str, Any] = field(default_factory=dict)
    config: RunnableConfig = field(default_factory=RunnableConfig)
    structure: Mapping[str, Any] | None = None
    """The arguments of `with_structured_output`."""


class SkillModel(Runnable[LanguageModelInput, Any]):
    """A chat model that has a toolkit's skills. `SkillToolkit.wrap` makes one.

    Each reply carries the record of what its request was given, so keep the reply as it is in the conversation.
    """

    def __init__(self, model: Any, middleware: SkillToolkitMiddleware, options: _Options) -> None:
        self._model, self._middleware, self._options = model, middleware, options

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> "SkillModel":
        """Return this model with tools of your own on offer, beside the toolkit's.

        Args:
            tools: Anything that a chat model's `bind_tools` takes.
            **kwargs: Passed on to it, such as `tool_choice`.
        """
        named = [tool if isinstance(tool, BaseTool | dict) else convert_to_openai_tool(tool) for tool in tools]
        return self._with(tools=named, for_tools=kwargs)

    def with_structured_output(self, schema: Any, *, include_raw: bool = False, **kwargs: Any) -> "SkillModel":
        """Return this model answering in `schema`. It has the skills that are loaded, and can call no tool.

        Args:
            schema: Anything that a chat model's `with_structured_output` takes.
            include_raw: Return a dict of `raw`, `parsed` and `parsing_error`, as a chat model does.
            **kwargs: Passed on to it, such as `method`.
        """
        return self._with(structure={"schema": schema, "include_raw": include_raw, **kwargs})

    def _with(self, **changes: Any) -> "SkillModel":
        return SkillModel(self._model, self._middleware, replace(self._options, **changes))

    def invoke(self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        """Return the model's reply to a text, a prompt or a list of messages."""
        return self._runnable(kwargs).invoke(input, config)

    async def ainvoke(self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        """Like `invoke`, for async code."""
        return await self._runnable(kwargs).ainvoke(input, config)

    def stream(self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Any]:
        """Yield chunks that add up to the reply. Tool calls come whole in the last, and so does structured output."""
        chunks: queue.SimpleQueue[AIMessageChunk | None] = queue.SimpleQueue()
        abandoned = threading.Event()

        def emit(chunk: AIMessageChunk) -> None:
            if abandoned.is_set():
                raise CancelledError
            chunks.put(chunk)

        with ContextThreadPoolExecutor(1) as executor:
            call = executor.submit(self._runnable(kwargs, emit).invoke, input, config)
            call.add_done_callback(lambda _: chunks.put(None))
            try:
                yield from iter(chunks.get, None)
            finally:
                abandoned.set()
        yield call.result()

    async def astream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        """Like `stream`, for async code."""
        chunks: asyncio.Queue[AIMessageChunk | None] = asyncio.Queue()
        call = asyncio.create_task(self._runnable(kwargs, chunks.put_nowait).ainvoke(input, config))
        call.add_done_callback(lambda _: chunks.put_nowait(None))
        try:
            while (chunk := await chunks.get()) is not None:
                yield chunk
            yield call.result()
        finally:
            call.cancel()

    def _runnable(self, settings: Mapping[str, Any], emit: Emit | None = None) -> Runnable[Any, Any]:
        """Return one call as a Runnable, inside which the step finds the config, and so the thread id."""
        options = replace(self._options, for_call={**self._options.for_call, **settings})
        call = _Call(self._model, self._middleware, options, None if options.structure else emit)
        return RunnableLambda(partial(_Call.run, call), partial(_Call.arun, call), name=type(self).__name__)


def wrap_model(model: str | BaseChatModel | Runnable[Any, Any], middleware: SkillToolkitMiddleware) -> SkillModel:
    """Return `model` with skills. What was bound to it is set aside, since binding our tools would drop that."""
    if isinstance(model, str):
        return SkillModel(init_chat_model(model), middleware, _Options())
    if not isinstance(model, RunnableBinding):
        return SkillModel(model, middleware, _Options())
    settings = dict(model.kwargs)
    tools = settings.pop("tools", ())
    return SkillModel(model.bound, middleware, _Options(tools, for_call=settings, config=model.config))


@dataclass
class _Call:
    """One call of a wrapped model."""

    model: Any
    middleware: SkillToolkitMiddleware
    options: _Options
    emit: Emit | None
    """Takes each chunk, if the caller is streaming."""
    parsing_error: BaseException | None = None

    def run(self, given: LanguageModelInput) -> Any:
        request = run_sync(self._request(given))
        result = self.middleware.model_step.invoke(request, self._send, can_call_tools=not self.options.structure)
        return self._output(result, request.state)

    async def arun(self, given: LanguageModelInput) -> Any:
        request = await self._request(given)
        step = self.middleware.model_step
        result = await step.ainvoke(request, self._asend, can_call_tools=not self.options.structure)
        return self._output(result, request.state)

    async def _request(self, given: LanguageModelInput) -> ModelRequest[Any]:
        messages = _as_messages(given)
        return ModelRequest(
            model=self.model,
            messages=messages,
            tools=[*self.middleware.tools, *self.options.tools],
            state=await _state_behind(messages),
            runtime=current_runtime(),
        )

    def _send(self, request: ModelRequest[Any]) -> ModelResponse[Any]:
        model, prompt = self._bound(request), prompt_of(request)
        if self.emit is None:
            return self._response(model.invoke(prompt, **self.options.for_call))
        return self._response(_joined([self._pass_on(each) for each in model.stream(prompt, **self.options.for_call)]))

    async def _asend(self, request: ModelRequest[Any]) -> ModelResponse[Any]:
        model, prompt = self._bound(request), prompt_of(request)
        if self.emit is None:
            return self._response(await model.ainvoke(prompt, **self.options.for_call))
        chunks = [self._pass_on(each) async for each in model.astream(prompt, **self.options.for_call)]
        return self._response(_joined(chunks))

    def _bound(self, request: ModelRequest[Any]) -> Runnable[Any, Any]:
        model: Runnable[Any, Any] = request.model
        if self.options.structure:
            model = request.model.with_structured_output(**{**self.options.structure, "include_raw": True})
        elif request.tools:
            model = request.model.bind_tools(request.tools, **self.options.for_tools)
        return model.with_config(self.options.config) if self.options.config else model

    def _pass_on(self, chunk: AIMessage) -> AIMessage:
        """Emit a chunk without its tool calls, which the step may yet change. It may be a whole reply."""
        fields = {"content", "id", "name", "additional_kwargs", "response_metadata", "usage_metadata"}
        if self.emit:
            self.emit(AIMessageChunk(**chunk.model_dump(include=fields)))
        return chunk

    def _response(self, answer: Any) -> ModelResponse[Any]:
        if not self.options.structure:
            return ModelResponse([answer])
        self.parsing_error = answer["parsing_error"]
        return ModelResponse([answer["raw"]], answer["parsed"])

    def _output(self, result: StepResult, state: Any) -> Any:
        reply = _as_one_message(result, state)
        if not self.options.structure:
            return _last_chunk(reply) if self.emit else reply
        if self.options.structure["include_raw"]:
            return {"raw": reply, "parsed": result.structured_response, "parsing_error": self.parsing_error}
        if self.parsing_error:
            raise self.parsing_error
        return result.structured_response


def prompt_of(request: ModelRequest[Any]) -> list[Any]:
    """Return all the messages of a request, the system message first."""
    if request.system_message is None:
        return request.messages
    return [request.system_message, *request.messages]


def _as_messages(given: LanguageModelInput) -> list[Any]:
    if isinstance(given, str):
        return [HumanMessage(given)]
    if isinstance(given, PromptValue):
        return given.to_messages()
    if isinstance(given, Mapping):
        raise ValueError('A model takes a text, a prompt or a list of messages, such as state["messages"].')
    return convert_to_messages(given)


async def _state_behind(messages: Sequence[Any]) -> Any:
    """Return the graph's state if these messages are from it, since the node may have trimmed what we recorded."""
    state = graph_state()
    ids = {message.id for message in messages if message.id}
    if not any(getattr(stored, "id", None) in ids for stored in messages_of(state)):
        return {"messages": messages}
    if _has_opening(state):
        return state
    # A summariser may have removed the receipts, and a plain `MessagesState` keeps nothing else.
    async for earlier in earlier_states(current_runtime()):
        if _has_opening(earlier):
            memory = LoadedSkillsState(skills=recorded_loads(earlier), remember=remembered(earlier))
            for tenant in owners_of(earlier):
                memory["tenant"] = tenant
            return state | {KEY: merge(memory, memory_of(state))}
    return state


def _has_opening(state: Any) -> bool:
    return any("opening" in receipt_of(message) for message in messages_of(state))


def _as_one_message(result: StepResult, state: Any) -> Any:
    """Return the reply, with all else that the step gave in its receipt, because a model returns nothing more."""
    reply, *errors = result.messages
    receipt = dict(receipt_of(reply))
    if "opening" in receipt and memory_of(state):  # from now on it is the messages that hold this
        receipt["loads"] = [*recorded_loads(state), *receipt.get("loads", ())]
        receipt["remember"] = remembered(state) | receipt.get("remember", {})
    if errors:
        receipt[REFUSED] = {error.tool_call_id: error.content for error in errors if isinstance(error, ToolMessage)}
    if workspace := result.update.get(KEY, {}).get("workspace"):
        receipt["workspace"] = workspace
    return reply.model_copy(update={"response_metadata": reply.response_metadata | {RECEIPT: receipt}})


def _joined(chunks: Sequence[Any]) -> Any:
    if not isinstance(chunks[0], AIMessageChunk):  # a model that cannot stream gives its whole reply
        return chunks[0]
    return message_chunk_to_message(add_ai_message_chunks(*chunks))


def _last_chunk(reply: AIMessage) -> AIMessageChunk:
    """Return what the earlier chunks lack: the calls as they are to run, and the receipt."""
    calls = [
        tool_call_chunk(name=call["name"], args=json.dumps(call["args"]), id=call["id"], index=index)
        for index, call in enumerate(reply.tool_calls)
    ]
    return AIMessageChunk(
        content=[] if isinstance(reply.content, list) else "",
        id=reply.id,
        tool_call_chunks=calls,
        response_metadata={RECEIPT: receipt_of(reply)},
        chunk_position="last",
    )
