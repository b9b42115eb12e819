"""Is the right skill picked? Requests from a spreadsheet, and a model's choice for each."""

import csv
import io
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import HumanMessage

from langchain_agent_skills._util import find_name, sniff
from langchain_agent_skills.agent import create_skill_graph
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.toolkit import SkillToolkit

_MODEL_CALLS = 4
_LINES_ABOVE_HEADER = 100
_COLUMNS = ("request", "skill")


def read_requests(file: Path, names: list[str]) -> list[tuple[str, str | None]]:
    """Return each request of a CSV file with the one of `names` that should be picked, or None.

    Raises:
        SkillError: There is no header or no row, or a row is wrong. The message names its line.
    """
    data = file.read_bytes()
    lines = io.StringIO(data.decode(sniff(data)[0] or "utf-8", "replace"), newline=None).readlines()
    start, delimiter, header = _find_header(lines)
    rows = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    requests: list[tuple[str, str | None]] = []
    try:
        for row in rows:
            cells = dict(zip(header, map(str.strip, row), strict=False))
            request, skill = (cells.get(column, "") for column in _COLUMNS)
            if "".join(row[len(header) :]).strip():
                raise SkillError(f"It has more cells than the header. Put quotes around text with {delimiter!r} in it.")
            if skill and not request:
                raise SkillError(f"It names the skill {skill!r}, but has no request.")
            if request.strip("`-=") and (request.lower(), skill.lower()) != _COLUMNS:
                requests.append((request, find_name(skill, names, "skill") if skill else None))
    except (SkillError, csv.Error) as error:
        raise SkillError(f"{file}:{start + rows.line_num}: {error}") from None
    if not requests:
        raise SkillError(f"{file} needs the header `request,skill` and at least one row.")
    return requests


def _find_header(lines: list[str]) -> tuple[int, str, list[str]]:
    """The header's line, its delimiter and its names. A title, or Excel's `sep=` line, may come first."""
    declared = re.match(r"\"?sep=(.)", lines[0], re.IGNORECASE) if lines else None
    for number, line in enumerate(lines[:_LINES_ABOVE_HEADER]):
        for delimiter in (declared[1] if declared else "") + ",;\t|":
            with suppress(csv.Error, ValueError):
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                header = [cell.strip().lower() for cell in cells]
                if all(column in header for column in _COLUMNS):
                    return number, delimiter, header
    return len(lines), ",", []


def model_pick(model: BaseChatModel, toolkit: SkillToolkit, request: str) -> str | None:
    """Return the first skill that the model turns to. It may search first, and nothing is ever run."""
    names = [skill.name for skill in toolkit.list_skills()]
    graph = create_skill_graph(model, toolkit)
    steps = graph.stream(
        {"messages": [HumanMessage(request)]}, stream_mode="updates", interrupt_before=["script_runner"]
    )
    for step in islice((step["model"] for step in steps if "model" in step), _MODEL_CALLS):
        for call in getattr(step["messages"][-1], "tool_calls", ()):
            if name := call["args"].get("skill_name"):
                with suppress(SkillError):  # the tool would name the nearest, and the model may try again
                    return find_name(str(name), names, "skill")
    return None
