"""Tells credentials from plain settings among environment variables.

Masking a setting garbles output: with `YEAR=2025`, a total of 120250 would read `1[secret]0`.
"""

import re
from urllib.parse import unquote

_CREDENTIAL_WORD = re.compile(
    r".*(token|secret|password|passwd|passphrase)|(?!(mon|don|tur|hot|hoc|joc|whis|sort|pub)key).*key"
    r"|apikeys|secrets|pass|pwd|pw|pat|psk|jwt|bearer|auth|authorization|credentials?|creds|cookies?|webhook"
    r"|sessionid|mnemonic"
)
# After a credential's word, these make the variable a fact about it: TOKEN_LIMIT, KEY_FILE.
_SETTING_AFTER = re.compile(
    r"file|path|dir|folder|url|uri|endpoint|host|port|domain|name|user|username|email|type|kind|mode|method|scheme"
    r"|provider|format|prefix|field|column|env|region|version|algorithm|scopes?|limit|budget|count|size|length"
    r"|rate|threshold|ttl|timeout|expiry|in|seconds|minutes|days|enabled|disabled|required"
)
# Before it, these make it another kind of key or token: SORT_KEY, MAX_TOKEN.
_SETTING_BEFORE = re.compile(
    r"sort|primary|foreign|partition|group|join|index|tag|cache|object|project|space|issue|public|max|min|eos|bos|pad"
)
_SWITCHES = {"", "0", "1", "true", "false", "yes", "no", "on", "off", "none", "null", "auto"}
_URL_PASSWORD = re.compile(r"://[^/\s:]*:([^/\s]+)@")
_URL_TOKEN = re.compile(r"https?://([^/\s:@]{16,}):?@")
_PARAMETER = re.compile(r"(?:^|[?&;\s])([\w-]+)=([^&;\s]+)")


def credentials_in(name: str, value: str) -> list[str]:
    """Return the parts of a variable's value that are credentials: all of it, a password inside it, or nothing."""
    inside = _URL_PASSWORD.findall(value) + _URL_TOKEN.findall(value)
    inside += [text for key, text in _PARAMETER.findall(value) if _is_credential(key, text)]
    inside += [unquote(text) for text in inside]
    if _is_credential(name, value):
        return [value, *inside]
    return inside


def _is_credential(name: str, value: str) -> bool:
    if value.strip().lower() in _SWITCHES:
        return False
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
    if words[-2:] == ["webhook", "url"]:  # whoever knows it can post
        return True
    for before, word in zip(["", *words], words, strict=False):
        if _CREDENTIAL_WORD.fullmatch(word) and not _names_a_setting(before, word, words[-1], value):
            return True
    return False


def _names_a_setting(before: str, word: str, last: str, value: str) -> bool:
    if _SETTING_AFTER.fullmatch(last):
        return True
    is_random = len(value) >= 20 and any(character.isdigit() for character in value)  # COSMOS_PRIMARY_KEY
    return word in ("key", "token") and bool(_SETTING_BEFORE.fullmatch(before)) and not is_random
