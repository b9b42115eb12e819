"""What was repaired, shadowed or skipped."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Diagnostic:
    """Something in a library that was repaired, shadowed or skipped. `SkillToolkit.diagnostics` lists them.

    Attributes:
        level: A `warning` is about something that still works. An `error` is about something left out.
        message: What was found.
        fix: What to do about it.
        path: The file or folder, if there is one.
        line: The line in that file, from 1.
    """

    level: Literal["warning", "error"]
    message: str
    fix: str
    path: Path | None = None
    line: int | None = None

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.path, self.line) if part)
        finding = f"{self.level}: {self.message} {self.fix}"
        return f"{place}: {finding}" if place else finding

    def _repr_html_(self) -> str:
        from langchain_agent_skills.notebook import diagnostics_html

        return diagnostics_html([self])
