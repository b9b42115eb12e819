"""Reading queries marked with `should_trigger`, the usual file for testing one skill's description."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from langchain_agent_skills.errors import ConfigurationError
from langchain_agent_skills.evals.cases import GRADING_KEYS, PROMPT_KEYS, first_of, load_json

_MARK = "should_trigger"
_MEANINGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@dataclass(frozen=True)
class Triggers:
    """Requests for one skill, and near misses.

    Attributes:
        skill_name: The skill that the file names, if it names one.
        queries: Each request, and whether the skill should be picked for it.
    """

    skill_name: str | None
    queries: list[tuple[str, bool]]


def read_triggers(file: Path) -> Triggers | None:
    """Return the queries of a JSON file, or None if it has no marks, or has cases to grade.

    Raises:
        ConfigurationError: The file is missing or wrong. The message names the line or the query.
    """
    document = load_json(file)
    wrapper = document if isinstance(document, dict) else {"queries": document}
    entries = first_of(wrapper, "queries", "evals", "cases", "test_cases")
    if not isinstance(entries, list):
        return None
    objects = [entry for entry in entries if isinstance(entry, dict)]
    is_graded = any(entry.get(key) for entry in objects for key in GRADING_KEYS)
    if is_graded or not any(_MARK in entry for entry in objects):
        return None
    queries = [_query(entry, f"{file}, query {number}") for number, entry in enumerate(entries, 1)]
    name = first_of(wrapper, "skill_name")
    return Triggers(None if name is None else str(name), queries)


def _query(entry: Any, place: str) -> tuple[str, bool]:
    text = first_of(entry, *PROMPT_KEYS) if isinstance(entry, dict) else None
    if not isinstance(text, str) or not text.strip():
        raise ConfigurationError(f"{place}: it has no `query`.")
    should_trigger = _MEANINGS.get(str(entry.get(_MARK)).strip().lower())
    if should_trigger is None:
        raise ConfigurationError(f"{place}: its `{_MARK}` must be true or false.")
    return text, should_trigger
