"""`eval`: how often search, or a model, picks the expected skill."""

import csv
import io
from collections import Counter
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import HumanMessage
from rich.progress import track

from langchain_agent_skills import SkillError, SkillToolkit, create_skill_graph
from langchain_agent_skills._util.content import sniff
from langchain_agent_skills._util.names import find_name
from langchain_agent_skills.cli.models import BaseUrl, ModelName, failures_of, open_model
from langchain_agent_skills.cli.options import Json, Sources, open_toolkit
from langchain_agent_skills.cli.terminal import console, say, say_json

_MODEL_CALLS = 4


def evaluate(
    file: Annotated[Path, typer.Argument(help="A CSV file with the columns request and skill.")],
    sources: Sources = None,
    model: ModelName = None,
    base_url: BaseUrl = None,
    fail_under: Annotated[float, typer.Option(min=0, max=100, help="Exit with 1 below this percentage.")] = 0,
    as_json: Json = False,
) -> None:
    """Measure how often search, or a given model, picks the right skill, and which skills get confused."""
    toolkit = open_toolkit(sources)
    cases = _read_cases(file, [skill.name for skill in toolkit.list_skills()])
    chat_model, picker = open_model(model, base_url) if model or base_url else (None, "search")
    misses, screen = [], console(stderr=True)
    for request, expected in track(cases, console=screen, transient=True, disable=not screen.is_terminal):
        if chat_model:
            with failures_of(picker):
                picked = _model_pick(chat_model, toolkit, request)
        else:
            picked = next((skill.name for skill in toolkit.search(request, 1)), None)
        if picked != expected:
            misses.append({"request": request, "expected": expected, "picked": picked})
    right = len(cases) - len(misses)
    percent = 100 * right / len(cases)
    if as_json:
        say_json({"picker": picker, "cases": len(cases), "right": right, "percent": percent, "misses": misses})
    else:
        say(f"{picker}: {right} of {len(cases)} right ({percent:.1f}%)", "bold")
        for pair, count in Counter((miss["expected"], miss["picked"]) for miss in misses).most_common():
            say(f"Expected {pair[0] or 'no skill'}, picked {pair[1] or 'no skill'}: {count}", "red")
            for miss in misses:
                if (miss["expected"], miss["picked"]) == pair:
                    say(f"  {miss['request']}")
    raise typer.Exit(int(percent < fail_under))


def _read_cases(file: Path, names: list[str]) -> list[tuple[str, str | None]]:
    data = file.read_bytes()
    text = data.decode(sniff(data)[0] or "utf-8", "replace")
    delimiter = max(",;\t", key=text.partition("\n")[0].count)  # spreadsheets use all three
    rows = csv.DictReader(io.StringIO(text, newline=None), delimiter=delimiter, restval="")
    cases = []
    try:
        rows.fieldnames = [name.strip().lower() for name in rows.fieldnames or ()]
        for row in rows if {"request", "skill"} <= set(rows.fieldnames) else ():
            if request := row["request"].strip():
                cases.append((request, find_name(row["skill"], names, "skill") if row["skill"].strip() else None))
    except (SkillError, csv.Error) as error:
        raise SkillError(f"{file}:{rows.line_num}: {error}") from None
    if not cases:
        raise SkillError(f"{file} needs the header `request,skill` and at least one row.")
    return cases


def _model_pick(model: BaseChatModel, toolkit: SkillToolkit, request: str) -> str | None:
    """The first skill that the model turns to. It may search first, and nothing is ever run."""
    graph = create_skill_graph(model, toolkit)
    steps = graph.stream(
        {"messages": [HumanMessage(request)]}, stream_mode="updates", interrupt_before=["script_runner"]
    )
    for step in islice((step["model"] for step in steps if "model" in step), _MODEL_CALLS):
        for call in getattr(step["messages"][-1], "tool_calls", ()):
            if name := call["args"].get("skill_name"):
                with suppress(SkillError):  # the tool would name the nearest, and the model may try again
                    return find_name(str(name), [skill.name for skill in toolkit.list_skills()], "skill")
    return None
