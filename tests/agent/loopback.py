"""Anthropic's API and both of OpenAI's on loopback, for the real clients. Each plays the replies that it is given."""

import contextlib
import json
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise

from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI

from tests.openai_server import completion, serving

# Models whose profiles have a block for new tools, and models whose profiles do not.
CLIENTS = {
    "anthropic-blocks": (ChatAnthropic, {"model": "claude-opus-5", "max_tokens": 1000}),
    "anthropic": (ChatAnthropic, {"model": "claude-sonnet-4-5", "max_tokens": 1000}),
    "responses-blocks": (ChatOpenAI, {"model": "gpt-5.4", "use_responses_api": True}),
    "responses": (ChatOpenAI, {"model": "gpt-4o", "use_responses_api": True}),
    "chat": (ChatOpenAI, {"model": "gpt-4o"}),
}


@dataclass
class Reply:
    text: str = "ok"
    calls: list = field(default_factory=list)
    """Each is an id, a name and the arguments as text."""
    stop: str | None = None


def calling(name, arguments, stop=None):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return Reply("", [(new_id("call"), name, text)], stop)


def new_id(kind):
    return f"{kind}_{uuid.uuid4().hex[:20]}"


def anthropic(request, reply):
    blocks = [{"type": "thinking", "thinking": "Hm.", "signature": new_id("sig")}]
    blocks += [{"type": "text", "text": reply.text}] if reply.text else []
    stop = reply.stop or ("tool_use" if reply.calls else "end_turn")
    usage = {"input_tokens": 1, "output_tokens": 1}
    head = {"id": new_id("msg"), "type": "message", "role": "assistant", "model": request["model"], "usage": usage}
    if not request.get("stream"):
        blocks += [{"type": "tool_use", "id": i, "name": n, "input": json.loads(a)} for i, n, a in reply.calls]
        return {**head, "content": blocks, "stop_reason": stop}
    parts = []
    for block in blocks:
        pieces = {key: value for key, value in block.items() if key != "type"}
        changes = [{"type": f"{key}_delta", key: value} for key, value in pieces.items()]
        parts.append((block | dict.fromkeys(pieces, ""), changes))
    for call_id, name, arguments in reply.calls:
        start = {"type": "tool_use", "id": call_id, "name": name, "input": {}}
        parts.append((start, [{"type": "input_json_delta", "partial_json": arguments}]))
    events = [{"type": "message_start", "message": {**head, "content": []}}]
    for index, (start, changes) in enumerate(parts):
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": change} for change in changes]
        events.append({"type": "content_block_stop", "index": index})
    return [
        *events,
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
        {"type": "message_stop"},
    ]


def responses(request, reply):
    items = [
        {"type": "function_call", "id": new_id("fc"), "call_id": i, "name": n, "arguments": a}
        for i, n, a in reply.calls
    ]
    if reply.text:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        items = [
            {"type": "message", "id": new_id("msg"), "role": "assistant", "status": "completed", "content": content}
        ]
    status = "incomplete" if reply.stop else "completed"
    whole = {"id": new_id("resp"), "object": "response", "created_at": 0, "model": request["model"], "output": items}
    whole |= {"status": status, "incomplete_details": reply.stop and {"reason": reply.stop}}
    if not request.get("stream"):
        return whole
    events = [{"type": "response.created", "response": {**whole, "output": []}}]
    for index, item in enumerate(items):
        place = {"output_index": index, "item_id": item["id"]}
        if item["type"] == "message":
            events.append({"type": "response.output_item.added", **place, "item": {**item, "content": []}})
            events.append({"type": "response.output_text.delta", **place, "content_index": 0, "delta": reply.text})
        else:
            events.append({"type": "response.output_item.added", **place, "item": {**item, "arguments": ""}})
            events.append({"type": "response.function_call_arguments.delta", **place, "delta": item["arguments"]})
    return [*events, {"type": f"response.{status}", "response": whole}]


def chat(request, reply):
    calls = [{"id": i, "type": "function", "function": {"name": n, "arguments": a}} for i, n, a in reply.calls]
    return completion(request, {"content": reply.text or None, **({"tool_calls": calls} if calls else {})}, reply.stop)


def turns_of(request):
    return request.get("input") or request["messages"]


def assert_each_extends_the_last(requests):
    for earlier, later in pairwise(requests):
        for key in ("system", "instructions", "tools"):
            assert json.dumps(later.get(key)) == json.dumps(earlier.get(key))
        for before, after in zip(turns_of(earlier), turns_of(later), strict=False):
            assert json.dumps(after) == json.dumps(before)
        assert len(turns_of(later)) > len(turns_of(earlier))


@dataclass
class Endpoint:
    url: str = ""
    replies: list = field(default_factory=list)
    """Played in order, and then "ok" for ever."""
    requests: list = field(default_factory=list)
    refuses: Callable = lambda request: None
    """Returns an `HttpError` for a request that goes to `refused` instead."""
    refused: list = field(default_factory=list)

    def model(self, kind, streaming=False, **more):
        client, options = CLIENTS[kind]
        return client(base_url=self.url, api_key="none", max_retries=0, streaming=streaming, **options, **more)


@contextlib.contextmanager
def loopback(*replies):
    endpoint = Endpoint(replies=list(replies))

    def respond(path, request):
        if error := endpoint.refuses(request):
            endpoint.refused.append(request)
            raise error
        endpoint.requests.append(request)
        api = {"/v1/messages": anthropic, "/responses": responses, "/chat/completions": chat}[path.partition("?")[0]]
        return api(request, endpoint.replies.pop(0) if endpoint.replies else Reply())

    with serving(respond) as endpoint.url:
        yield endpoint
