"""Reading `evals/evals.json`, in the format of agentskills.io's guide and the common variants of it."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from langchain_agent_skills import prompts
from langchain_agent_skills.errors import ConfigurationError
from langchain_agent_skills.evals.checks import Check, parse_check
from langchain_agent_skills.skill import bundled_files

EVALS_FOLDER = "evals"
MAX_FILE_BYTES = 10_000_000
PROMPT_KEYS = ("prompt", "question", "query")
_EXPECTED_KEYS = ("expected_output", "ground_truth")
_ASSERTION_KEYS = ("assertions", "expectations", "expected_behavior")
GRADING_KEYS = (*_EXPECTED_KEYS, *_ASSERTION_KEYS, "must_not")


@dataclass(frozen=True)
class Case:
    """One request, and what a good outcome is.

    Attributes:
        id: What the report calls it.
        prompt: The user's message.
        expected_output: A description of success, for the judge.
        files: The input files, by their names in the workspace.
        checks: Its assertions. With none given, `expected_output` is the one.
    """

    id: str
    prompt: str
    expected_output: str
    files: dict[str, Path]
    checks: list[Check]


def read_cases(file: Path, skill_folder: Path) -> list[Case]:
    """Read every case of `file`, whose input files lie in `skill_folder`.

    Raises:
        ConfigurationError: The file is missing or wrong. The message names the line or the case.
    """
    document = load_json(file)
    entries = document
    if isinstance(document, dict):
        entries = first_of(document, "evals", "cases", "test_cases")
        if entries is None and first_of(document, *PROMPT_KEYS):
            entries = [document]
    if not isinstance(entries, list) or not entries:
        raise ConfigurationError(f"{file} needs `evals`: a list of cases, each with a `prompt`.")
    bundled = bundled_files(skill_folder)
    cases: dict[str, Case] = {}
    for number, entry in enumerate(entries, 1):
        try:
            case = _case(entry, number, skill_folder, bundled)
            if cases.setdefault(case.id, case) is not case:
                raise ValueError(f"an earlier case has the id {case.id!r} too")
        except ValueError as error:
            raise ConfigurationError(f"{file}, case {number}: {error}.") from None
    if not any(case.checks for case in cases.values()):
        raise ConfigurationError(f"{file} needs `assertions` or an `expected_output` in its cases, to grade them by.")
    return list(cases.values())


def load_json(file: Path) -> Any:
    """Return what a file of cases holds, or raise a `ConfigurationError` that says why it cannot be read."""
    if not file.is_file():
        example = '{"evals": [{"prompt": "...", "assertions": ["..."]}]}'
        raise ConfigurationError(f"There is no {file}. Write the skill's cases there, as in {example}.")
    if file.stat().st_size > MAX_FILE_BYTES:
        raise ConfigurationError(f"{file} is over {MAX_FILE_BYTES:,} bytes. Give large inputs as `files`.")
    try:
        return json.loads(file.read_bytes())
    except json.JSONDecodeError as error:
        raise ConfigurationError(f"{file}:{error.lineno}: it is not valid JSON: {error.msg}.") from None
    except UnicodeDecodeError:
        raise ConfigurationError(f"{file} is not UTF-8. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise ConfigurationError(f"{file} cannot be read as JSON: {error}.") from None


def _case(entry: Any, number: int, folder: Path, bundled: list[str]) -> Case:
    prompt = first_of(entry, *PROMPT_KEYS) if isinstance(entry, dict) else None
    if not isinstance(prompt, str) or not prompt.strip():
        raise ValueError("it has no `prompt`")
    expected = first_of(entry, *_EXPECTED_KEYS) or ""
    if not isinstance(expected, str):
        expected = json.dumps(expected, ensure_ascii=False)
    checks = []
    for key in _ASSERTION_KEYS:
        checks += [parse_check(assertion) for assertion in _list(entry.get(key))]
    checks += [Check(prompts.judging.must_not(text)) for text in _list(entry.get("must_not"))]
    if not checks and expected:
        checks = [Check(prompts.judging.as_expected(expected))]
    files: dict[str, Path] = {}
    for name in _list(entry.get("files")):
        files |= _input_files(name, folder, bundled)
    return Case(str(entry.get("id", number)), prompt, expected, files, checks)


def _input_files(written: Any, folder: Path, bundled: list[str]) -> dict[str, Path]:
    """Only the skill's own files can be inputs, so that a stranger's cases cannot send the model anything else."""
    if isinstance(written, str):
        for base in ("", EVALS_FOLDER, f"{EVALS_FOLDER}/files"):
            path = Path(os.path.normpath(Path(base, written.replace("\\", "/")))).as_posix()
            names = [name for name in bundled if name == path or name.startswith(path + "/")]
            if names:
                return {_workspace_name(name): folder / name for name in names}
    raise ValueError(f"its input {written!r} is not a file or folder of the skill")


def _workspace_name(name: str) -> str:
    return name.removeprefix(f"{EVALS_FOLDER}/").removeprefix("files/")


def first_of(entry: dict[str, Any], *keys: str) -> Any:
    """Return the value of the first of `keys` that is filled in, or None."""
    return next((entry[key] for key in keys if entry.get(key) not in (None, "")), None)


def _list(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return [value] if value else []
