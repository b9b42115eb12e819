"""What an evaluation finds."""

import statistics
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from langchain_core.messages import BaseMessage

from langchain_agent_skills._util import sniff

MAX_READ_BYTES = 5_000_000


@dataclass(frozen=True)
class Outcome:
    """What one run left, while its workspace still exists.

    Attributes:
        answer: The model's last message, or an empty string if it never finished.
        messages: The whole conversation.
        files: Every file in the workspace, by name.
        written: The names of those that the run made or changed.
    """

    answer: str
    messages: list[BaseMessage]
    files: dict[str, Path]
    written: list[str]

    def read(self, name: str) -> bytes:
        """Return a file's first `MAX_READ_BYTES`."""
        with self.files[name].open("rb") as file:
            return file.read(MAX_READ_BYTES)

    def text_of(self, name: str) -> str | None:
        """Return a file's text, or None if it is binary."""
        data = self.read(name)
        encoding, _ = sniff(data)
        return data.decode(encoding, "replace") if encoding else None


@dataclass(frozen=True)
class Grade:
    """The verdict on one assertion.

    Attributes:
        text: The assertion.
        passed: The verdict, or None if there is none. Such a grade is in no pass rate.
        graded_by: Whether code or the judging model decides it.
        evidence: The reason for the verdict, or for its absence.
    """

    text: str
    passed: bool | None
    graded_by: Literal["plain", "judge"]
    evidence: str


@dataclass(frozen=True)
class Trial:
    """One run of one case.

    Attributes:
        case: The case's id.
        with_skill: Whether the agent had the skill.
        run: Which repetition it was, from 1.
        assertion_results: A grade for each assertion.
        answer: The model's last message.
        used_skill: Whether the model loaded, read or ran the skill.
        calls: How many times the model was called. The judge's calls, tokens and time are not counted.
        tool_calls: How many tool calls the model made.
        tokens: The tokens in and out, or None if the model does not report them.
        time_seconds: How long the agent took.
        files: The files that it wrote.
        error: The kind of exception, if the model could not be called. Then nothing is graded.
    """

    case: str
    with_skill: bool
    run: int
    assertion_results: list[Grade]
    answer: str = ""
    used_skill: bool = False
    calls: int = 0
    tool_calls: int = 0
    tokens: int | None = None
    time_seconds: float = 0
    files: list[str] = field(default_factory=list)
    error: str | None = None

    @property
    def pass_rate(self) -> float | None:
        """The share of its graded assertions that passed, or None if none was graded."""
        verdicts = [grade.passed for grade in self.assertion_results if grade.passed is not None]
        return sum(verdicts) / len(verdicts) if verdicts else None


@dataclass(frozen=True)
class Spread:
    """A mean over trials, and their sample standard deviation. One trial has none."""

    mean: float
    stddev: float | None


Measure = Literal["pass_rate", "calls", "tool_calls", "tokens", "time_seconds"]
MEASURES: tuple[Measure, ...] = ("pass_rate", "calls", "tool_calls", "tokens", "time_seconds")


@dataclass(frozen=True)
class EvalReport:
    """Every trial of an evaluation, and their summary.

    Attributes:
        skill: The skill's name.
        trials: Each case's runs, with the skill and without it.
    """

    skill: str
    trials: list[Trial]

    def spread(self, measure: Measure = "pass_rate", *, with_skill: bool = True) -> Spread | None:
        """Summarise one measure on one side.

        Args:
            measure: `pass_rate`, `calls`, `tool_calls`, `tokens` or `time_seconds`.
            with_skill: Which side.

        Returns:
            Its spread, or None if no trial has it. A trial counts only if its twin on the other side does.
        """
        pairs: dict[tuple[str, int], dict[bool, float]] = {}
        for trial in self.trials:
            value = getattr(trial, measure)
            if value is not None and trial.error is None:
                pairs.setdefault((trial.case, trial.run), {})[trial.with_skill] = value
        values = [pair[with_skill] for pair in pairs.values() if len(pair) == 2]
        if not values:
            return None
        return Spread(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None)

    def delta(self, measure: Measure = "pass_rate") -> float | None:
        """Return the mean with the skill less the mean without it, or None if no trial has the measure."""
        having, lacking = self.spread(measure), self.spread(measure, with_skill=False)
        return having.mean - lacking.mean if having and lacking else None

    def to_dict(self) -> dict[str, Any]:
        """Return the report as JSON values. `run_summary` is that of the guide's `benchmark.json`."""

        def side(with_skill: bool) -> dict[str, Any]:
            spreads = {measure: self.spread(measure, with_skill=with_skill) for measure in MEASURES}
            return {measure: spread and asdict(spread) for measure, spread in spreads.items()}

        delta = {measure: self.delta(measure) for measure in MEASURES}
        return {
            "skill_name": self.skill,
            "run_summary": {"with_skill": side(True), "without_skill": side(False), "delta": delta},
            "runs": [asdict(trial) | {"pass_rate": trial.pass_rate} for trial in self.trials],
        }


Progress = Callable[[Trial, int, int], object]
"""Takes a finished trial, how many are done, and how many there are in all."""
