"""Puts real secrets into a request, wherever a stand-in is a whole credential.

Each part of the request is taken apart by its own grammar. Text that only quotes a stand-in, such as a log in the body
of an issue, stays as it is, and so does every byte around a swap.
"""

import base64
import binascii
import json
import re
from collections.abc import Callable
from contextlib import suppress
from email.message import Message
from email.parser import BytesHeaderParser
from urllib.parse import quote

from langchain_agent_skills.sandbox.proxy.stand_ins import StandIn

_WORD = re.compile(rb"[\w-]+")  # every stand-in is one
# Outside the headers that are made for credentials: the word alone, after a scheme, or a list of name=value.
_HEADER_CREDENTIAL = re.compile(
    rb"""(?:(?:bearer|token|key|api-?key)\ +)? [\w-]++ (?::[\w-]++)?
    | (?:[\w-]++ = (?:"[^"\s]*+"|[^\s,;"]*+) (?:[,;]\ *+|\Z))++""",
    re.IGNORECASE | re.VERBOSE,
)
_PATH_LABEL = re.compile(rb"[A-Za-z]{0,16}=?")  # as in /bot<token>/
_PATH_SUFFIX = re.compile(rb"(?:[.:][\w-]+)?")  # as in /<key>.json
_FORM_START = re.compile(rb"[\w.%+*$:~\[\]-]+=")
_JSON_TOKEN = re.compile(rb'(?P<value>"(?:[^"\\]++|\\.)*+"?|[\w-]++)(?P<colon>\s*+:)?', re.DOTALL)
_JSON_INTEGER = re.compile(r"-?(?:0|[1-9][0-9]*)")


class Swap:
    """Puts real values into the parts of one request, each escaped as its place needs."""

    def __init__(self, available: list[StandIn]) -> None:
        self._available = {secret.stand_in.encode(): secret for secret in available}
        self.used: set[StandIn] = set()

    def in_target(self, target: bytes) -> bytes:
        """Swap segments of the path, and values of the query."""
        path, mark, query = target.partition(b"?")
        return b"/".join(map(self._in_segment, path.split(b"/"))) + mark + self._in_pairs(query)

    def in_header(self, name: bytes, value: bytes) -> bytes:
        """Swap a header's token, and the user or password of Basic authentication."""
        scheme, _, encoded = value.partition(b" ")
        if scheme.lower() == b"basic":
            with suppress(binascii.Error):
                login = base64.b64decode(encoded.strip(), validate=True)
                if (real_login := self._in_words(login)) != login:
                    return scheme + b" " + base64.b64encode(real_login)
        is_for_credentials = name.lower().endswith(b"authorization") or name.lower() == b"cookie"
        if is_for_credentials or _HEADER_CREDENTIAL.fullmatch(value):
            return self._in_words(value)
        return value

    def in_body(self, body: bytes, content_type: bytes) -> bytes:
        """Swap values of JSON or a form. JSON may have any label, because `curl -d` calls it a form."""
        if not self._is_mentioned_in(body):
            return body
        label = Message()
        label["Content-Type"] = content_type.decode("latin-1")
        if label.get_content_type() == "multipart/form-data":
            return self._in_parts(body, label.get_boundary(""))
        if label.get_content_type() == "application/x-www-form-urlencoded" and _FORM_START.match(body):
            return self._in_pairs(body)
        return self._in_json(body)

    def _in_segment(self, segment: bytes) -> bytes:
        for stand_in in self._available:
            label, found, suffix = segment.partition(stand_in)
            if found and _PATH_LABEL.fullmatch(label) and _PATH_SUFFIX.fullmatch(suffix):
                return label + self._in_words(found + suffix, lambda value: quote(value, safe="/:@=+"))
        return segment

    def _in_pairs(self, pairs: bytes) -> bytes:
        swapped = []
        for pair in pairs.split(b"&"):
            value = pair.split(b"=", 1)[-1]
            swapped.append(pair.removesuffix(value) + self._whole(value, lambda real: quote(real, safe="")))
        return b"&".join(swapped)

    def _in_parts(self, body: bytes, boundary: str) -> bytes:
        delimiter = b"\r\n--" + boundary.encode(errors="replace")
        preamble, *parts = (b"\r\n" + body).split(delimiter)
        return delimiter.join([preamble, *map(self._in_part, parts)]).removeprefix(b"\r\n")

    def _in_part(self, part: bytes) -> bytes:
        head, gap, content = part.partition(b"\r\n\r\n")
        if not self._is_mentioned_in(content):
            return part
        headers = BytesHeaderParser().parsebytes(head.lstrip())
        if headers.get_content_disposition() != "form-data" or headers.get_filename() is not None:
            return part
        if headers.get_content_subtype().endswith("json"):
            content = self._in_json(content)
        return head + gap + self._whole(content)

    def _in_json(self, body: bytes) -> bytes:
        # A script that writes a numeric secret with no quotes makes valid JSON only once that is swapped.
        with_numbers = _JSON_TOKEN.sub(lambda token: b"0" if token[0] in self._available else token[0], body)
        if _is_json(with_numbers) or all(map(_is_json, filter(None, with_numbers.splitlines()))):
            return _JSON_TOKEN.sub(self._in_json_token, body)
        return body

    def _in_json_token(self, token: re.Match[bytes]) -> bytes:
        value = token["value"]
        if token["colon"]:  # a member's name
            return token[0]
        if value.startswith(b'"'):
            return b'"%s"' % self._whole(value[1:-1], lambda real: json.dumps(real)[1:-1])
        return self._whole(value, lambda real: real if _JSON_INTEGER.fullmatch(real) else json.dumps(real))

    def _in_words(self, credentials: bytes, escape: Callable[[str], str] = str) -> bytes:
        return _WORD.sub(lambda word: self._whole(word[0], escape), credentials)

    def _whole(self, value: bytes, escape: Callable[[str], str] = str) -> bytes:
        """Return the secret if `value` is its stand-in and nothing more. Every swap is made here."""
        secret = self._available.get(value)
        if secret is None:
            return value
        self.used.add(secret)
        return escape(secret.value).encode()

    def _is_mentioned_in(self, data: bytes) -> bool:
        """Tell whether `data` is worth parsing."""
        return any(stand_in in data for stand_in in self._available)


def _is_json(data: bytes) -> bool:
    try:
        return isinstance(json.loads(data.decode("utf-8-sig", "replace"), strict=False), dict | list)
    except (ValueError, RecursionError):
        return False
