"""Printing an evaluation of one skill."""

from collections import defaultdict

from langchain_agent_skills.cli.terminal import say
from langchain_agent_skills.evals import EvalReport, Grade, Measure, Spread, Trial

_ROWS: dict[Measure, tuple[str, str]] = {
    "pass_rate": ("Pass rate", ".0%"),
    "calls": ("Model calls", ".1f"),
    "tool_calls": ("Tool calls", ".1f"),
    "tokens": ("Tokens", ",.0f"),
    "time_seconds": ("Seconds", ".1f"),
}


def print_trial(trial: Trial, done: int, total: int) -> None:
    """Show progress, as one line on stderr for each trial."""
    side = "with" if trial.with_skill else "without"
    result = f"failed with {trial.error}" if trial.error else f"{_score(trial.assertion_results)} passed"
    say(f"[{done}/{total}] case {trial.case}, {side} the skill: {result}", "dim", stderr=True)


def print_report(report: EvalReport, model: str, judge: str) -> None:
    """Print each assertion's score on both sides, then the summary."""
    say(f"{report.skill}, on {model}", "bold")
    _print_assertions(report)
    say(f"\n{'':<13}{'With the skill':<19}{'Without':<19}Difference", "bold")
    for measure, (title, style) in _ROWS.items():
        sides = [_spread(report.spread(measure, with_skill=side), style) for side in (True, False)]
        delta = report.delta(measure)
        say(f"{title:<13}{sides[0]:<19}{sides[1]:<19}{'-' if delta is None else format(delta, '+' + style)}")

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
