"""Matching the names that models and authors write to the names that exist."""

import difflib
import posixpath
import re
import unicodedata
from collections.abc import Collection

from langchain_agent_skills.errors import AmbiguousNameError, SkillError

LONGEST_NAME = 4096
_WINDOWS_UNSAFE = re.compile(r".*[:\\].*|.*[. ]|(?:con|prn|aux|nul|com\d|lpt\d)(?:\..*)?", re.IGNORECASE | re.DOTALL)


def find_name(wanted: str, names: Collection[str], kind: str) -> str:
    """Return `wanted`, or the one name that differs only in spelling. Otherwise raise, with the nearest names."""
    if wanted in names:
        return wanted
    folded = _fold(wanted[:LONGEST_NAME])
    matches = [name for name in names if _fold(name) == folded]
    if len(matches) == 1:
        return matches[0]
    raise SkillError(not_found(wanted, names, kind))


def find_file(wanted: str, names: Collection[str], kind: str) -> str:
    """Like `find_name`, but the folder or the extension may also be left out."""
    if wanted in names:
        return wanted
    folded = _fold(wanted[:LONGEST_NAME])
    for spelling in (str, lambda name: posixpath.splitext(name)[0]):
        spelt = {name: _fold(spelling(name)) for name in names}
        matches = [name for name, form in spelt.items() if form == folded]
        if not matches:
            matches = [name for name, form in spelt.items() if form.endswith(f"/{folded}")]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise AmbiguousNameError(wanted, matches[:10])
    raise SkillError(not_found(wanted, names, kind))


def not_found(wanted: str, names: Collection[str], kind: str) -> str:
    """Say that there is no such name, and which ones are nearest."""
    wanted = wanted[:200]
    nearest = difflib.get_close_matches(wanted, names, n=5, cutoff=0.5 if len(names) > 50 else 0)
    advice = f" Nearest: {', '.join(nearest)}." if nearest else ""
    return f"There is no {kind} named {wanted!r}.{advice}"


def is_unsafe_on_windows(part: str) -> bool:
    """Tell whether Windows would read this part of a path as a drive, a device, several parts or another name."""
    return _WINDOWS_UNSAFE.fullmatch(part) is not None


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold().replace("_", "-").replace(" ", "-")
