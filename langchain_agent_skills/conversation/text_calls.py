"""A call that a model wrote into its text, as small models do and as servers without a parser pass on."""

import ast
import json
import re
from collections.abc import Collection
from typing import Any
from uuid import uuid4

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage

from langchain_agent_skills.prompts import WRITTEN_AS_TEXT
from langchain_agent_skills.thread import Caller, messages_of
from langchain_agent_skills.tools import LOAD, READ

_CALL = re.compile(r"""(\{\s*(["'])name\2\s*:\s*\2([^"'\n]{1,200})\2\s*,\s*\2arguments\2\s*:)""")
_END = re.compile(r"\}(?=\s*(?:</?\w+>\s*)*\Z)")
_END_OF_A_LINE = re.compile(r"\}(?=[ \t]*(?:</?\w+>[ \t]*)*\r?\n(?!\s*[}\],\"']))")
_LONGEST_REPLY = 2_000
_MOST_IN_A_TURN = 3
_ID_PREFIX = "text_"


def with_text_call(result: list[BaseMessage], caller: Caller, offered: Collection[str]) -> list[BaseMessage]:
    """Take a reply that begins or ends with such a call as that call, so that the user does not get it for an answer.

    Only a load or a read is made. Text could be a quotation, so for anything else the model is asked to call it.
    """
    reply = result[0] if len(result) == 1 else None
    if not isinstance(reply, AIMessage) or reply.tool_calls or not isinstance(reply.content, str):
        return result
    found = _CALL.search(reply.content) if len(reply.content) <= _LONGEST_REPLY else None
    written = found and _meant_as_a_call(reply.content, found.start())
    if not found or not written or _taken_in_this_turn(caller) >= _MOST_IN_A_TURN:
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
    return [reply, ToolMessage(WRITTEN_AS_TEXT, name=name, tool_call_id=call["id"], status="error")]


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
        count += isinstance(message, ToolMessage) and message.tool_call_id.startswith(_ID_PREFIX)
    return count
