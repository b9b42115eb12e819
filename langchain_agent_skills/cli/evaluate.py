"""`eval`: whether a skill helps, or how often search or a model picks the expected skill."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer
from rich.progress import track

from langchain_agent_skills import Skill, SkillError, SkillToolkit, SubprocessRunner
from langchain_agent_skills._util import find_name
from langchain_agent_skills.cli.models import BaseUrl, ModelName, failures_of, open_model
from langchain_agent_skills.cli.options import Grants, Json, Output, Sources, Unconfined, name_and_sources, open_toolkit
from langchain_agent_skills.cli.terminal import console, say, say_json
from langchain_agent_skills.evals import (
    DEFAULT_MAX_CALLS,
    EvalReport,
    Grade,
    Measure,
    Spread,
    Trial,
    Triggers,
    evaluate_skill,
    model_pick,
    read_requests,
    read_triggers,
)
from langchain_agent_skills.skill import read_skill, skill_file_in

_ROWS: dict[Measure, tuple[str, str]] = {
    "pass_rate": ("Pass rate", ".0%"),
    "calls": ("Model calls", ".1f"),
    "tool_calls": ("Tool calls", ".1f"),
    "tokens": ("Tokens", ",.0f"),
    "time_seconds": ("Seconds", ".1f"),
}


class _Request(NamedTuple):
    """A request, and the skill that should be picked for it, or that should not."""

    text: str
    skill: str | None
    should_trigger: bool = True


def evaluate(
    target: Annotated[
        str, typer.Argument(help="A skill, a JSON file of cases or should_trigger queries, or a CSV file of requests.")
    ],
    sources: Sources = None,
    model: ModelName = None,
    base_url: BaseUrl = None,
    judge: Annotated[str | None, typer.Option(help="The model that grades. Default: the same one.")] = None,
    plain_only: Annotated[bool, typer.Option("--plain-only", help="Grade only what needs no judge.")] = False,
    runs: Annotated[int, typer.Option(min=1, help="Runs of each case, on each side.")] = 1,
    max_calls: Annotated[int, typer.Option(min=1, help="The most model calls in one run.")] = DEFAULT_MAX_CALLS,
    cases: Annotated[
        list[str] | None, typer.Option("--case", help="Run only the case with this id. Repeatable.")
    ] = None,
    workspace_tools: Annotated[bool, typer.Option(help="Let both sides write files and run commands.")] = True,
    output: Output = None,
    grants: Grants = None,
    unconfined: Unconfined = False,
    fail_under: Annotated[float, typer.Option(min=0, max=100, help="Exit with 1 below this percentage.")] = 0,
    as_json: Json = False,
) -> None:
    """Run a skill's evals/evals.json with and without it. Given requests, measure which skills get picked."""
    path = Path(target)
    is_cases_file = path.suffix.lower() == ".json"
    is_skill_file = path.name.lower() == "skill.md"
    if (path.is_file() or path.suffix.lower() in (".csv", ".tsv")) and not is_cases_file and not is_skill_file:
        toolkit = open_toolkit(sources)
        rows = read_requests(path, [skill.name for skill in toolkit.list_skills()])
        percent = _score_picks([_Request(*row) for row in rows], toolkit, model, base_url, as_json)
        raise typer.Exit(int(percent < fail_under))

    if is_cases_file and (triggers := read_triggers(path)):
        name, toolkit = _skill_of_triggers(triggers, path, sources)
        requests = [_Request(text, name, should_trigger) for text, should_trigger in triggers.queries]
        percent = _score_picks(requests, toolkit, model, base_url, as_json)
        raise typer.Exit(int(percent < fail_under))

    if is_cases_file or is_skill_file:
        target = str(path.absolute().parents[1 if is_cases_file else 0])
    skill = _open_skill(target, sources, grants)
    agent_model, label = open_model(model, base_url)
    judge_model, judge_label = open_model(judge, base_url) if judge else (agent_model, label)
    options: dict[str, Any] = {
        "judge": judge_model,
        "plain_only": plain_only,
        "runs": runs,
        "max_calls": max_calls,
        "file": path if is_cases_file else None,
        "only": cases or (),
        "output": output,
        "workspace_tools": workspace_tools,
        "runner": SubprocessRunner() if unconfined else None,
    }
    with failures_of(label if judge is None else f"{label} or its judge {judge_label}"):
        report = evaluate_skill(skill, agent_model, progress=_print_trial, **options)
    if as_json:
        say_json({"model": label, "judge": None if plain_only else judge_label, **report.to_dict()})
    else:
        _print_report(report, label, judge_label)
    rate = report.spread("pass_rate")
    if rate is None or any(trial.error for trial in report.trials):
        raise typer.Exit(1)
    percent = round(100 * rate.mean, 6)
    raise typer.Exit(int(percent < fail_under))


def _open_skill(target: str, sources: Sources, grants: Grants) -> Skill:
    name, sources = name_and_sources(target, sources)
    skills = {skill.name: skill for skill in open_toolkit(sources, grants).list_skills()}
    return skills[find_name(name, list(skills), "skill")]


def _skill_of_triggers(triggers: Triggers, file: Path, sources: Sources) -> tuple[str, SkillToolkit]:
    """Return the name of the skill that the queries are about, and a toolkit with it and its rivals."""
    name = triggers.skill_name
    main = next(filter(None, map(skill_file_in, file.resolve().parents)), None)
    if main and (owner := read_skill(main)[0]):
        name = name or owner.name
        sources = [str(main.parent), *(sources or ())]
    toolkit = open_toolkit(sources)
    names = [skill.name for skill in toolkit.list_skills()]
    if name is None and len(names) > 1:
        raise SkillError(f"{file} names no skill. Keep it in the skill's folder, or give that folder after it.")
    return find_name(name or names[0], names, "skill"), toolkit


def _score_picks(
    cases: list[_Request], toolkit: SkillToolkit, model: ModelName, base_url: BaseUrl, as_json: bool
) -> float:
    """Print how often the expected skill is picked, and which skills get confused. Return the percentage."""
    chat_model, picker = open_model(model, base_url) if model or base_url else (None, "search")
    misses, screen = [], console(stderr=True)
    for request, name, should_trigger in track(cases, console=screen, transient=True, disable=not screen.is_terminal):
        if chat_model:
            with failures_of(picker):
                picked = model_pick(chat_model, toolkit, request)
        else:
            picked = next((skill.name for skill in toolkit.search(request, 1)), None)
        if (picked == name) != should_trigger:
            expected = name if should_trigger else f"anything but {name}"
            misses.append({"request": request, "expected": expected, "picked": picked})
    right = len(cases) - len(misses)
    percent = 100 * right / len(cases)
    if as_json:
        say_json({"picker": picker, "cases": len(cases), "right": right, "percent": percent, "misses": misses})
        return percent
    say(f"{picker}: {right} of {len(cases)} right ({percent:.1f}%)", "bold")
    for pair, count in Counter((miss["expected"], miss["picked"]) for miss in misses).most_common():
        say(f"Expected {pair[0] or 'no skill'}, picked {pair[1] or 'no skill'}: {count}", "red")
        for miss in misses:
            if (miss["expected"], miss["picked"]) == pair:
                say(f"  {miss['request']}")
    return percent


def _print_trial(trial: Trial, done: int, total: int) -> None:
    """Show progress, as one line on stderr for each trial."""
    side = "with" if trial.with_skill else "without"
    result = f"failed with {trial.error}" if trial.error else f"{_score(trial.assertion_results)} passed"
    say(f"[{done}/{total}] case {trial.case}, {side} the skill: {result}", "dim", stderr=True)


def _print_report(report: EvalReport, model: str, judge: str) -> None:
    """Print each assertion's score on both sides, then the summary."""
    say(f"{report.skill}, on {model}", "bold")
    _print_assertions(report)
    say(f"\n{'':<13}{'With the skill':<19}{'Without':<19}Difference", "bold")
    for measure, (title, style) in _ROWS.items():
        with_skill = _spread(report.spread(measure), style)
        without = _spread(report.spread(measure, with_skill=False), style)
        delta = report.delta(measure)
        difference = "-" if delta is None else format(delta, "+" + style)
        say(f"{title:<13}{with_skill:<19}{without:<19}{difference}")

    having = [trial for trial in report.trials if trial.with_skill]
    grades = [grade for trial in report.trials for grade in trial.assertion_results]
    used = sum(trial.used_skill for trial in having)
    say(f"\nMeans ± standard deviation. The model used the skill in {used} of {len(having)} runs.")
    if any(grade.graded_by == "judge" and grade.passed is not None for grade in grades):
        say(f"Code graded the plain checks. The judge was {judge}.")
    for reason in dict.fromkeys(grade.evidence for grade in grades if grade.passed is None):
        say(f"Not graded, and in no rate: {sum(grade.evidence == reason for grade in grades)}. {reason}", "yellow")


def _print_assertions(report: EvalReport) -> None:
    rows: dict[tuple[str, int], dict[bool, list[Grade]]] = defaultdict(lambda: defaultdict(list))
    for trial in report.trials:
        for position, grade in enumerate(trial.assertion_results):
            rows[trial.case, position][trial.with_skill].append(grade)
    say(f"\n{'With':<9}{'Without':<9}{'By':<7}Assertion", "bold")
    for (case, position), sides in rows.items():
        if position == 0:
            say(f"Case {case}")
        first = sides[True][0]
        say(f"{_score(sides[True]):<9}{_score(sides[False]):<9}{first.graded_by:<7}{' '.join(first.text.split())}")
        if failed := next((grade for grade in sides[True] if grade.passed is False), None):
            say(f"{'':<25}With the skill: {failed.evidence}", "red")


def _score(grades: list[Grade]) -> str:
    verdicts = [grade.passed for grade in grades if grade.passed is not None]
    return f"{sum(verdicts)}/{len(verdicts)}"


def _spread(spread: Spread | None, style: str) -> str:
    if spread is None:
        return "-"
    return format(spread.mean, style) + ("" if spread.stddev is None else f" ± {spread.stddev:{style}}")
