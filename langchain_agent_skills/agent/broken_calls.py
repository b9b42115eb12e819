"""Answering tool calls whose JSON was cut short or malformed, so that they neither run nor end the run."""

import contextlib
import json
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any
from uuid import UUID, uuid4

from langchain.agents.middleware.types import ModelResponse
from langchain.agents.structured_output import StructuredOutputValidationError
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, ToolCall, ToolMessage
from langchain_core.tracers.context import register_configure_hook

_ERROR = "Error: the arguments were cut short or are not a JSON object, so nothing was run. Send the call again, whole."
_OUT_OF_TOKENS = {"length", "max_tokens", "MAX_TOKENS", "incomplete"}


class StreamedCalls(BaseCallbackHandler):
    """Keeps streamed arguments as they came. LangChain completes cut JSON, which then looks like a whole call."""

    run_inline = ignore_chain = ignore_agent = ignore_retriever = ignore_custom_event = True

    def __init__(self) -> None:
        self._ids: dict[Any, str] = {}
        self._pieces: dict[str, list[str]] = {}

    def on_chat_model_start(self, *args: Any, **kwargs: Any) -> None:
        """Defined so that LangChain does not turn the messages into a string for `on_llm_start`."""

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **kwargs: Any) -> None:
        for piece in getattr(getattr(chunk, "message", None), "tool_call_chunks", ()):
            place = (run_id, piece["index"])
            if piece["id"] and piece["id"] != self._ids.get(place):
                self._ids[place] = piece["id"]
                self._pieces[piece["id"]] = []
            self._pieces.get(self._ids.get(place, ""), []).append(piece["args"] or "")

    def is_cut(self, call_id: str | None) -> bool:
        try:
            json.JSONDecoder(strict=False).raw_decode("".join(self._pieces.get(call_id or "", ())).strip() or "{}")
        except ValueError:
            return True
        return False


_listener: ContextVar[StreamedCalls | None] = ContextVar("streamed_calls", default=None)
register_configure_hook(_listener, inheritable=False)


@contextlib.contextmanager
def streamed_calls() -> Iterator[StreamedCalls]:
    token = _listener.set(listener := StreamedCalls())
    try:
        yield listener
    finally:
        _listener.reset(token)


def broken_reply(error: StructuredOutputValidationError) -> ModelResponse[Any]:
    """With `response_format`, LangChain takes a reply whose only calls are broken for a bad final answer."""
    if not error.ai_message.invalid_tool_calls:
        raise error
    return ModelResponse([error.ai_message])


def without_second_answers(messages: list[AnyMessage]) -> list[AnyMessage]:
    """`HumanInTheLoopMiddleware` may also answer a call that we have, and providers refuse two answers."""
    kept = []
    refused: set[str] = set()
    for message in messages:
        if not isinstance(message, ToolMessage):
            refused.clear()
        elif message.tool_call_id in refused:
            continue
        elif message.content == _ERROR:
            refused.add(message.tool_call_id)
        kept.append(message)
    return kept


def answer_broken_calls(messages: list[BaseMessage], streamed: StreamedCalls) -> list[BaseMessage]:
    """Return a model's reply with an error for each broken call. The agent then goes back to the model."""
    reply = messages[0] if messages else None
    if not isinstance(reply, AIMessage) or not (reply.tool_calls or reply.invalid_tool_calls):
        return messages
    broken = [call for call in reply.tool_calls if streamed.is_cut(call["id"])]
    stop = {str(reply.response_metadata.get(key)) for key in ("finish_reason", "stop_reason", "status")}
    if stop & _OUT_OF_TOKENS and not broken and not reply.invalid_tool_calls:
        broken = reply.tool_calls[-1:]
    # They go back as valid calls with no arguments, since servers refuse a history that holds malformed JSON.
    invalid = [
        ToolCall(name=call["name"] or "unknown", args={}, id=call["id"] or f"call_{uuid4().hex[:24]}", type="tool_call")
        for call in reply.invalid_tool_calls
    ]
    if invalid:
        reply = reply.model_copy(update={"tool_calls": reply.tool_calls + invalid, "invalid_tool_calls": []})
    answered = {message.tool_call_id for message in messages if isinstance(message, ToolMessage)}
    errors = [
        ToolMessage(_ERROR, name=call["name"], tool_call_id=call["id"], status="error")
        for call in broken + invalid
        if call["id"] not in answered
    ]
    return [reply, *messages[1:], *errors]
