"""Keeping a source's credentials out of names and messages."""

import re
from typing import Any
from urllib.parse import unquote

# The first form is a password with a raw `/`, `?` or `#`, which is told from a port by not being a number.
_USER = re.compile(r"(?<=://)(?:[^/:@\[]*:(?!\d+[/?#]).*|[^/?#]*)@", re.DOTALL)
_SHORTEST_SECRET = 4


def public_url(url: str) -> str:
    """Return `url` without its user, password and query, any of which may be a credential."""
    if "://" not in url:
        return url
    return re.split(r"[?#]", _USER.sub("", url))[0]


def login_in(url: str) -> str:
    """Return the `user` or `user:password` of `url` as it is written, or nothing."""
    found = _USER.search(url)
    return found[0].removesuffix("@") if found else ""


class Redactor:
    """Takes one source's credentials out of messages.

    Args:
        url: The source's URL, whose user, password and query are private.
        options: Headers or the like, whose values are private.
        origin: The source's public name. A word in it is no secret.
    """

    def __init__(self, url: str, options: Any, origin: str) -> None:
        self._url = url
        words = set(_words([_USER.findall(url), url.partition("?")[2], options]))
        secrets = [word for word in words if len(word) >= _SHORTEST_SECRET and word not in origin]
        self._secrets = sorted(secrets, key=len, reverse=True)  # a short one may be part of a long one

    def redact(self, text: str) -> str:
        """Return `text` without the credentials."""
        text = text.replace(self._url, public_url(self._url))
        text = re.sub(r"\w+://[^\s'\"]+", lambda url: public_url(url[0]), text)
        for secret in self._secrets:
            text = text.replace(secret, "***").replace(unquote(secret), "***")
        return text


def _words(value: Any) -> list[str]:
    if isinstance(value, str):
        return re.split(r"[\s:@&=/?#]", value)
    if isinstance(value, dict):
        return _words(list(value.values()))
    if isinstance(value, list):
        return [word for item in value for word in _words(item)]
    return []
