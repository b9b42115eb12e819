"""Calls the application's tools that this skill was granted.

A run with such a grant gets a copy of this file, as the module `skill_tools` and behind the program `call-tool`.
"""

import base64
import http.client
import json
import os
import sys
from contextlib import closing
from typing import Any
from urllib.parse import urlsplit


class ToolError(Exception):
    """The call was refused, or the tool failed."""


def call(name: str, /, **args: Any) -> Any:
    """Return what the tool `name` returns for these arguments, or raise `ToolError`."""
    proxy = urlsplit(os.environ["SKILL_TOOLS_PROXY"])
    headers = {}
    if proxy.password:
        login = f"{proxy.username}:{proxy.password}".encode()
        headers["Proxy-Authorization"] = "Basic " + base64.b64encode(login).decode()
    body = json.dumps({"name": name, "args": args}).encode()
    try:
        with closing(http.client.HTTPConnection(proxy.hostname or "", proxy.port)) as connection:
            connection.request("POST", os.environ["SKILL_TOOLS_URL"], body, headers)
            response = connection.getresponse()
            answer = response.read()
    except (OSError, http.client.HTTPException) as error:
        raise ToolError(f"The application gave no answer, so {name} may or may not have run: {error}") from None
    if response.status != http.client.OK:
        raise ToolError(answer.decode(errors="replace"))
    return json.loads(answer)


def _main(name: str = "", text: str = "{}", *extra: str) -> None:
    if not name or name.startswith("-") or extra:
        sys.exit("Usage: call-tool NAME '{\"id\": 7}'. With - in place of the arguments, they are read from stdin.")
    try:
        args = json.loads(sys.stdin.read() if text == "-" else text)
    except ValueError as error:
        sys.exit(f"call-tool: the arguments are not JSON: {error}")
    if not isinstance(args, dict):
        sys.exit("call-tool: the arguments must be one JSON object.")
    try:
        result = call(name, **args)
    except ToolError as error:
        sys.exit(f"call-tool: {error}")
    sys.stdout.write((result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)) + "\n")


if __name__ == "__main__":
    _main(*sys.argv[1:])
