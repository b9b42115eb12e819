"""The stand-ins that a run holds, and how a request gets the real secrets in their place."""

import base64
import binascii
import json
import re
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from urllib.parse import quote

from langchain_agent_skills._util import Host, is_listed
from langchain_agent_skills.sandbox.api import Secret
from langchain_agent_skills.sandbox.proxy.scrubbing import spellings_of

# Scripts often check that a key starts as its vendor's keys do. These beginnings are public.
_VENDOR_PREFIX = re.compile(
    r"sk-(ant-|or-|proj-)?|[sr]k_(live|test)_|gh[pousr]_|github_pat_|glpat-|xox[abp]-|xapp-|hf_|AIza|ntn_|lin_api_"
    r"|tvly-|pplx-|gsk_|xai-|r8_|"
)


@dataclass(frozen=True)
class StandIn:
    """One secret of one run."""

    name: str
    stand_in: str
    hosts: tuple[str, ...]
    value: str = field(repr=False)


class StandIns:
    """A run's secrets, each with a stand-in that means nothing to any other run."""

    def __init__(self, given: Mapping[str, Secret]) -> None:
        self._secrets = [
            StandIn(name, _new_stand_in(secret.value), secret.hosts, secret.value.strip())  # key files end in newlines
            for name, secret in given.items()
        ]
        self.variables = {secret.name: secret.stand_in for secret in self._secrets}
        self.spellings = spellings_of({secret.value: secret.stand_in for secret in self._secrets})

    def for_host(self, host: Host) -> list[StandIn]:
        """Return the secrets that were granted for `host`."""
        return [secret for secret in self._secrets if is_listed(host, secret.hosts)]


class Swap:
    """Puts real values into the parts of one request, each escaped as its place needs."""

    def __init__(self, available: list[StandIn]) -> None:
        self._available = available
        self.used: list[StandIn] = []

    def in_target(self, target: bytes) -> bytes:
        """Swap in the path and the query."""
        path, mark, query = target.partition(b"?")
        return self._swap(path, lambda value: quote(value, safe="/:@=+")) + mark + self._swap(query, _url_escaped)

    def in_header(self, value: bytes) -> bytes:
        """Swap in a header's value, and inside Basic authentication."""
        scheme, _, encoded = value.partition(b" ")
        value = self._swap(value, str)
        if scheme.lower() != b"basic":
            return value
        try:
            login = base64.b64decode(encoded.strip(), validate=True)
        except binascii.Error:
            return value
        real_login = self._swap(login, str)
        if real_login == login:
            return value
        return scheme + b" " + base64.b64encode(real_login)

    def in_body(self, body: bytes, content_type: bytes) -> bytes:
        """Swap in JSON or a form. JSON is known by its look, because `curl -d` calls it a form."""
        if content_type.startswith(b"multipart/form-data"):
            return self._in_fields(body)
        if b"json" in content_type or body.lstrip().startswith((b"{", b"[")):
            return self._swap(body, lambda value: json.dumps(value)[1:-1])
        if b"urlencoded" in content_type:
            return self._swap(body, _url_escaped)
        return body

    def _in_fields(self, body: bytes) -> bytes:
        """Swap in the fields of a multipart form, but not in its files."""
        boundary = body.partition(b"\r\n")[0] + b"\r\n"
        parts = []
        for part in body.split(boundary):
            head, gap, content = part.partition(b"\r\n\r\n")
            if b"filename" not in head.lower():
                content = self.in_body(content, b"") if b"json" in head.lower() else self._swap(content, str)
            parts.append(head + gap + content)
        return boundary.join(parts)

    def _swap(self, data: bytes, escape: Callable[[str], str]) -> bytes:
        for secret in self._available:
            if secret.stand_in.encode() in data:
                self.used.append(secret)
                data = data.replace(secret.stand_in.encode(), escape(secret.value).encode())
        return data


def _new_stand_in(value: str) -> str:
    """Make one of characters that no URL, JSON or shell escapes, so that it is found wherever the run puts it."""
    prefix = _VENDOR_PREFIX.match(value)
    assert prefix
    return f"{prefix[0]}standin{secrets.token_hex(20)}"


def _url_escaped(value: str) -> str:
    return quote(value, safe="")
