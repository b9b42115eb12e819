"""Making a model's reply fit to run.

A call that was cut short, refused or malformed gets an error, so that it neither runs nor ends the run. A call that a
small model wrote into its text is taken as a call.
"""

import ast
import json
import re
from collections.abc import Collection, Sequence
from typing import Any
from uuid import uuid4

from langchain.agents.middleware.types import ModelResponse
from langchain.agents.structured_output import StructuredOutputValidationError
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, ToolCall, ToolMessage

from langchain_agent_skills import prompts
from langchain_agent_skills.conversation.listener import ModelListener
from langchain_agent_skills.thread import Caller, messages_of
from langchain_agent_skills.tools import LOAD, READ

_STOP_KEYS = ("normalized_finish_reason", "finish_reason", "stop_reason", "status")
_OUT_OF_ROOM = {"length", "max_tokens", "incomplete", "context_exceeded", "model_context_window_exceeded"}
_REFUSED = {"refusal", "content_filter"}
_MALFORMED = "malformed_function_call"
_UNKNOWN_TOOL = "unknown"
_MOST_RETRIES = 3

# Calls that are written as text.
_CALL = re.compile(r"""(\{\s*(["'])name\2\s*:\s*\2([^"'\n]{1,200})\2\s*,\s*\2arguments\2\s*:)""")
_END = re.compile(r"\}(?=\s*(?:</?\w+>\s*)*\Z)")
_END_OF_A_LINE = re.compile(r"\}(?=[ \t]*(?:</?\w+>[ \t]*)*\r?\n(?!\s*[}\],\"']))")
_LONGEST_REPLY = 2_000
_MOST_IN_A_TURN = 3
_ID_PREFIX = "text_"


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
        elif message.content in (prompts.news.BROKEN_CALL, prompts.news.REFUSED_CALL):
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
    stop, error = _stop_reasons(reply), prompts.news.BROKEN_CALL
    invalid = [_empty_call(call["name"], call["id"]) for call in reply.invalid_tool_calls]
    broken = [call for call in reply.tool_calls if listener.is_cut(call["id"])]
    if stop & _REFUSED:
        broken, error = reply.tool_calls, prompts.news.REFUSED_CALL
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
    call_id = block.get("call_id", block.get("id"))
    call = next((call for call in calls if call["id"] == call_id), None)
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


def with_text_call(result: list[BaseMessage], caller: Caller, offered: Collection[str]) -> list[BaseMessage]:
    """Take a reply that begins or ends with such a call as that call, so that the user does not get it for an answer.

    Only a load or a read is made. Text could be a quotation, so for anything else the model is asked to call it.
    """
    reply = result[0] if len(result) == 1 else None
    if not isinstance(reply, AIMessage) or reply.tool_calls or not isinstance(reply.content, str):
        return result
    if len(reply.content) > _LONGEST_REPLY:
        return result
    found = _CALL.search(reply.content)
    if found is None:
        return result
    written = _meant_as_a_call(reply.content, found.start())
    if written is None or _taken_in_this_turn(caller) >= _MOST_IN_A_TURN:
        return result

    name, args = found[3], _arguments(written)
    if name not in offered and name in caller.visible:
        name, args = LOAD.name, {"skill_name": name}
    if name not in offered:
        return result
    call = ToolCall(name=name, args=args, id=f"{_ID_PREFIX}{uuid4().hex[:24]}", type="tool_call")
    # The words that led up to it go too, since a model that sees them goes on talking instead of calling.
    reply = reply.model_copy(update={"content": "", "tool_calls": [call]})
    if name in (LOAD.name, READ.name):
        return [reply]
    return [reply, ToolMessage(prompts.news.WRITTEN_AS_TEXT, name=name, tool_call_id=call["id"], status="error")]


def _meant_as_a_call(text: str, start: int) -> str | None:
    """Return the call that begins at `start`, unless it is being talked about, as in a code span or a sentence."""
    opens_the_reply = re.fullmatch(r"\s*(?:<\w+>\s*)?", text[:start])
    if opens_the_reply and (end := _END_OF_A_LINE.search(text, start)):
        return text[start : end.end()]  # what follows is a made-up result
    if "`" not in text[start:] and (end := _END.search(text, start)):
        return text[start : end.end()]
    return None


def _arguments(written: str) -> dict[str, Any]:
    for parse in (json.loads, ast.literal_eval):
        try:
            arguments = parse(written)["arguments"]
            return dict(json.loads(json.dumps(arguments)))
        except (ValueError, SyntaxError, TypeError, KeyError, RecursionError, MemoryError):
            continue
    return {}


def _taken_in_this_turn(caller: Caller) -> int:
    count = 0
    for message in reversed(messages_of(caller.state)):
        if message.type == "human":
            break
        if isinstance(message, ToolMessage) and message.tool_call_id.startswith(_ID_PREFIX):
            count += 1
    return count
