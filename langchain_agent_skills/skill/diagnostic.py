"""What was repaired, shadowed or skipped."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Diagnostic:
    """A `warning` is about something that still works. An `error` is about something left out."""

    level: Literal["warning", "error"]
    message: str
    fix: str
    path: Path | None = None
    line: int | None = None

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.path, self.line) if part)
        return f"{place}{': ' if place else ''}{self.level}: {self.message} {self.fix}"

    def _repr_html_(self) -> str:
        from langchain_agent_skills.notebook import diagnostics_html

        return diagnostics_html([self])
