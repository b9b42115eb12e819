"""Which text to mask for a variable that a script holds.

No right depends on this: every such variable counts as a key. It only keeps masking from garbling output, where with
`YEAR=2025` a total of 120250 would read `1[secret]0`.
"""

import re
from urllib.parse import unquote

_SHORTEST_PLAIN_KEY = 8
_SHORTEST_MIXED_KEY = 6
_PASSWORD = re.compile(r"://[^/\s:]*:([^/\s]+)@|\b(?:password|pwd)=([^&;\s]+)", re.IGNORECASE)
_LONG_WORD = re.compile(r"[\w+-]{16,}")


def could_be_key(value: str) -> bool:
    """Tell whether a value is more than a short word or number, which ordinary data is full of."""
    value = value.strip()
    return len(value) >= (_SHORTEST_MIXED_KEY if _is_mixed(value) else _SHORTEST_PLAIN_KEY)


def parts_of(value: str) -> list[str]:
    """Return the parts of a value that programs print alone: the password of a URL, the token in `Bearer TOKEN`."""
    parts = [word for word in _LONG_WORD.findall(value) if _is_mixed(word)]
    for in_url, in_connection_string in _PASSWORD.findall(value):
        password = in_url or in_connection_string
        parts += [password, unquote(password)]
    return parts


def _is_mixed(text: str) -> bool:
    return any(map(str.isdigit, text)) and any(map(str.isalpha, text))
