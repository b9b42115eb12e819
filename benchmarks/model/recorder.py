"""A loopback relay in front of the model, so that every call is capped, counted and recorded."""

import json
import threading
import time
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer

TIMEOUT_SECONDS = 900


class Recorder(HTTPServer):
    """Passes chat completions on to `endpoint`. `calls` holds those made since `begin`."""

    def __init__(self, endpoint, key, max_calls):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.endpoint, self.key, self.max_calls = endpoint.rstrip("/"), key, max_calls
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.begin()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *details):
        self.shutdown()
        super().__exit__(*details)

    def begin(self):
        self.calls = []
        self.outage = None

    def complete(self, body):
        """Return the status and the JSON of the answer to one call."""
        if len(self.calls) >= self.max_calls:
            return 400, {"error": {"message": f"The cap of {self.max_calls} model calls was reached."}}
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {self.key}"}
        request = urllib.request.Request(f"{self.endpoint}/chat/completions", body, headers)
        started = time.perf_counter()
        try:
            with urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS) as response:
                # Small servers leave these out, and some clients insist on them.
                status, answer = 200, {"object": "chat.completion", "created": 1, **json.load(response)}
        except (OSError, ValueError) as error:
            status, answer = 400, {"error": {"message": str(error)}}
            if isinstance(error, urllib.error.HTTPError) and error.code == 400:
                answer["error"]["message"] = error.read().decode(errors="replace")
            else:  # the agent is not to blame for this
                self.outage = error
        seconds = time.perf_counter() - started
        self.calls.append({"request": json.loads(body), "response": answer, "seconds": seconds})
        return status, answer


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        status, answer = self.server.complete(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass
