"""A chat-completions endpoint on loopback, strict about what the real one is strict about."""

import contextlib
import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class HttpError(Exception):
    """Raised with a status and a message, to have the server answer so."""


def raw_call(name, arguments):
    function = {"name": name, "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments)}
    return {
        "content": None,
        "tool_calls": [{"id": f"call_{uuid.uuid4().hex}", "type": "function", "function": function}],
    }


def problem_with(messages):
    waiting = set()
    for position, message in enumerate(messages):
        if message["role"] == "system" and position:
            return "a system message must come first"
        if message["role"] == "tool":
            if not isinstance(message["content"], str):
                return "a tool message must be text"
            waiting.remove(message["tool_call_id"])
        elif waiting:
            return "a tool call has no answer"
        for call in message.get("tool_calls", []):
            json.loads(call["function"]["arguments"])
            waiting.add(call["id"])
    return "a tool call has no answer" if waiting else None


def deltas(reply):
    yield {"role": "assistant", "content": reply.get("content") or ""}
    for index, call in enumerate(reply.get("tool_calls", [])):
        yield {
            "tool_calls": [{**call, "index": index, "function": {"name": call["function"]["name"], "arguments": ""}}]
        }
        text = call["function"]["arguments"]
        for start in range(0, len(text), 7):
            yield {"tool_calls": [{"index": index, "function": {"arguments": text[start : start + 7]}}]}


@contextlib.contextmanager
def serving(respond):
    """`respond` maps a path and a request to an answer, or to a list of events to stream. Yields the server's URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if self.path.endswith("/completions") and (problem := problem_with(request["messages"])):
                return self.send_error(400, problem)
            try:
                answer = respond(self.path, request)
            except HttpError as error:
                status, message = error.args
                return self.reply(status, "application/json", json.dumps({"error": {"message": message}}))
            kind, body = "application/json", json.dumps(answer)
            if request.get("stream"):
                named = [(f"event: {event['type']}\n" if "type" in event else "", event) for event in answer]
                kind, body = "text/event-stream", "".join(f"{name}data: {json.dumps(e)}\n\n" for name, e in named)
            return self.reply(200, kind, body)

        def reply(self, status, kind, body):
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.end_headers()
            return self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def completion(request, message, finish=None):
    head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "object": "chat.completion", "created": 0, "model": request["model"]}
    finish = finish or ("tool_calls" if message.get("tool_calls") else "stop")
    if not request.get("stream"):
        return {**head, "choices": [{"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish}]}
    choices = [{"delta": delta} for delta in deltas(message)] + [{"delta": {}, "finish_reason": finish}]
    return [{**head, "choices": [{"index": 0, **choice}]} for choice in choices]


@contextlib.contextmanager
def openai_server(answer):
    """`answer` maps a request's messages to the assistant's message. Yields the base URL and the requests."""
    requests = []

    def respond(path, request):
        requests.append(request)
        return completion(request, answer(request["messages"]))

    with serving(respond) as url:
        yield f"{url}/v1", requests
