"""Answering tool calls that were cut short, refused or malformed, so that they neither run nor end the run."""

import json
from collections.abc import Sequence
from typing import Any
from uuid import uuid4

from langchain.agents.middleware.types import ModelResponse
from langchain.agents.structured_output import StructuredOutputValidationError
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, ToolCall, ToolMessage

from langchain_agent_skills.conversation.listener import ModelListener
from langchain_agent_skills.prompts import BROKEN_CALL, REFUSED_CALL

_STOP_KEYS = ("normalized_finish_reason", "finish_reason", "stop_reason", "status")
_OUT_OF_ROOM = {"length", "max_tokens", "incomplete", "context_exceeded", "model_context_window_exceeded"}
_REFUSED = {"refusal", "content_filter"}
_MALFORMED = "malformed_function_call"
_UNKNOWN_TOOL = "unknown"
_MOST_RETRIES = 3


def broken_reply(error: StructuredOutputValidationError) -> ModelResponse[Any]:
    """With `response_format`, LangChain takes a reply whose only calls are broken for a bad final answer."""
    reply = error.ai_message
    if not reply.invalid_tool_calls and _MALFORMED not in _stop_reasons(reply):
        raise error
    return ModelResponse([reply])


def without_second_answers(messages: list[AnyMessage]) -> list[AnyMessage]:
    """`HumanInTheLoopMiddleware` may also answer a call that we have, and providers refuse two answers."""
    kept = []
    refused: set[str] = set()
    for message in messages:
        if not isinstance(message, ToolMessage):
            refused.clear()
        elif message.tool_call_id in refused:
            continue
        elif message.content in (BROKEN_CALL, REFUSED_CALL):
            refused.add(message.tool_call_id)
        kept.append(message)
    return kept


def answer_broken_calls(
    messages: list[BaseMessage], listener: ModelListener, history: Sequence[AnyMessage]
) -> list[BaseMessage]:
    """Return a model's reply with an error for each broken call. The agent then goes back to the model."""
    reply = messages[0] if messages else None
    if not isinstance(reply, AIMessage):
        return list(messages)
    stop, error = _stop_reasons(reply), BROKEN_CALL
    invalid = [_empty_call(call["name"], call["id"]) for call in reply.invalid_tool_calls]
    broken = [call for call in reply.tool_calls if listener.is_cut(call["id"])]
    if stop & _REFUSED:
        broken, error = reply.tool_calls, REFUSED_CALL
    elif stop & _OUT_OF_ROOM and not broken and not invalid:
        broken = reply.tool_calls[-1:]
    elif _MALFORMED in stop and not reply.tool_calls and not invalid and _retries(history) < _MOST_RETRIES:
        invalid = [_empty_call(None, None)]  # Gemini drops the call, and an agent goes on only after one
    if not broken and not invalid:
        return list(messages)

    content = reply.content
    if isinstance(content, list):
        content = [_well_formed(block, broken + invalid) for block in content]
    reply = reply.model_copy(
        update={"content": content, "tool_calls": reply.tool_calls + invalid, "invalid_tool_calls": []}
    )
    answered = {message.tool_call_id for message in messages if isinstance(message, ToolMessage)}
    errors = [
        ToolMessage(error, name=call["name"], tool_call_id=call["id"], status="error")
        for call in broken + invalid
        if call["id"] not in answered
    ]
    return [reply, *messages[1:], *errors]


def _stop_reasons(reply: AIMessage) -> set[str]:
    return {str(reply.response_metadata.get(key)).lower() for key in _STOP_KEYS}


def _empty_call(name: str | None, call_id: str | None) -> ToolCall:
    """Return a valid call with no arguments, since servers refuse a history that holds malformed JSON."""
    return ToolCall(name=name or _UNKNOWN_TOOL, args={}, id=call_id or f"call_{uuid4().hex[:24]}", type="tool_call")


def _well_formed(block: Any, calls: list[ToolCall]) -> Any:
    """The Responses API sends a call back from the reply's content, where its arguments are as they came."""
    if not isinstance(block, dict):
        return block
    call = next((call for call in calls if call["id"] == block.get("call_id", block.get("id"))), None)
    if call is None:
        return block
    if block.get("type") == "function_call":
        return block | {"arguments": json.dumps(call["args"])}
    if block.get("type") in ("tool_call", "invalid_tool_call"):
        extras = {key: value for key, value in block.get("extras", {}).items() if key != "arguments"}
        return {**call, "extras": extras}
    return block


def _retries(history: Sequence[AnyMessage]) -> int:
    """Count the dropped calls that the history ends with."""
    count = 0
    for message in reversed(history):
        if isinstance(message, ToolMessage) and message.name == _UNKNOWN_TOOL:
            count += 1
        elif not isinstance(message, AIMessage):
            break
    return count
