"""A case's assertions, and the grading of those that need no model."""

import fnmatch
import json
import re
from dataclasses import dataclass, replace
from typing import Any, Literal

from langchain_agent_skills.evals.results import Grade, Outcome

Test = Literal["contains", "matches", "exists", "json"]
_SENTENCE = re.compile(
    r"(?:the )?(?:(?P<subject>answer|response|reply|output)|file [`\"']?(?P<file>[^\s`\"']+)[`\"']?) "
    r"(?P<negation>does not )?(?:"
    r"(?:contain|include)s? (?:\"(?P<contains>[^\"]+)\"|'(?P<single>[^']+)'|`(?P<ticked>[^`]+)`|“(?P<curly>[^”]+)”)"
    r"|match(?:es)? /(?P<matches>.+)/|(?P<exists>exists?)|(?P<json>is valid JSON))\.?",
    re.IGNORECASE,
)
_TYPES: dict[str, Test] = {
    "contains": "contains",
    "contains_phrase": "contains",
    "contains_pattern": "matches",
    "regex": "matches",
    "file_exists": "exists",
}


@dataclass(frozen=True)
class Check:
    """One assertion.

    Attributes:
        text: What must be true, in the author's words.
        test: How code can tell, or None if it takes a judging model.
        value: The text or regular expression to look for.
        subject: Where to look: in the answer, in the answer and the files that the run wrote, or in `file`.
        file: A name in the workspace, which may hold wildcards.
        is_negated: Whether the test must fail.
    """

    text: str
    test: Test | None = None
    value: str = ""
    subject: Literal["answer", "output", "file"] = "answer"
    file: str = ""
    is_negated: bool = False


def parse_check(entry: Any) -> Check:
    """Read an assertion: a sentence, or an object with a `type`, a `text` or a `description`.

    Raises:
        ValueError: It is neither, or its regular expression is not valid.
    """
    check = _from_object(entry) if isinstance(entry, dict) else _from_sentence(entry)
    try:
        re.compile(check.value if check.test == "matches" else "")
    except re.error as error:
        raise ValueError(f"{check.value!r} is not a regular expression: {error}") from None
    return check


def _from_sentence(text: Any) -> Check:
    if not isinstance(text, str) or not text.strip():
        raise ValueError("an assertion must be a sentence, or an object with a `text`")
    found = _SENTENCE.fullmatch(text.strip())
    if found is None or (found["exists"] and not found["file"]):
        return Check(text)
    check = Check(text, is_negated=bool(found["negation"]))
    if found["file"]:
        check = replace(check, subject="file", file=found["file"])
    elif found["subject"].lower() == "output":
        check = replace(check, subject="output")
    if found["exists"] or found["json"]:
        return replace(check, test="exists" if found["exists"] else "json")
    if found["matches"]:
        return replace(check, test="matches", value=found["matches"])
    quoted = found["contains"] or found["single"] or found["ticked"] or found["curly"]
    return replace(check, test="contains", value=quoted)


def _from_object(entry: dict[str, Any]) -> Check:
    kind = str(entry.get("type"))
    test = _TYPES.get(kind.removeprefix("not_"))
    text = _first_text(entry, "text", "description", "assertion", "check", "name")
    value, file = _first_text(entry, "value", "phrase", "pattern"), _first_text(entry, "path", "file")
    if test == "exists":
        file = file or value
    if test is None or not (file if test == "exists" else value):
        return _from_sentence(text)
    label = text or f"{kind}: {value or file}"
    return Check(label, test, value, "file" if file else "answer", file, kind.startswith("not_"))


def _first_text(entry: dict[str, Any], *keys: str) -> str:
    for key in keys:
        if type(entry.get(key)) in (str, int, float):
            return str(entry[key])
    return ""


def grade_plainly(check: Check, outcome: Outcome) -> Grade:
    """Grade a check that has a `test`."""
    texts = _subjects(check, outcome)
    if check.subject != "file" and not any(texts.values()):
        return Grade(check.text, False, "plain", "The run gave no answer.")
    if not texts:
        # Nothing can be said of the content of a file that is not there.
        passed = check.test == "exists" and check.is_negated
        return Grade(check.text, passed, "plain", f"There is no file {check.file}.")
    holding = [name for name, text in texts.items() if _holds(check, text)]
    evidence = f"True of {holding[0]}." if holding else f"Not true of {', '.join(list(texts)[:10])}."
    if check.is_negated:
        evidence = f"Found in {holding[0]}." if holding else "Not found."
    return Grade(check.text, bool(holding) != check.is_negated, "plain", evidence)


def _subjects(check: Check, outcome: Outcome) -> dict[str, str]:
    if check.subject == "file":
        pattern = check.file.removeprefix("./")
        names = [name for name in outcome.files if name == pattern or fnmatch.fnmatchcase(name, pattern)]
        return {name: outcome.text_of(name) or "" for name in names}
    written = outcome.written if check.subject == "output" else []
    return {"the answer": outcome.answer} | {name: outcome.text_of(name) or "" for name in written}


def _holds(check: Check, text: str) -> bool:
    if check.test == "contains":
        return _spaced(check.value) in _spaced(text)
    if check.test == "matches":
        return re.search(check.value, text) is not None
    if check.test == "json":
        try:
            json.loads(re.sub(r"\A```\w*\n|```\Z", "", text.strip()))
        except (ValueError, RecursionError):
            return False
    return True


def _spaced(text: str) -> str:
    return " ".join(text.casefold().split())
