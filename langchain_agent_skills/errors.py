"""The exception tree. A message names its cause and, where there is one, the application's fix.

An error that a model can put right carries its facts as fields, and `prompts.errors` adds what to do about it.
"""

from collections.abc import Sequence


class SkillError(Exception):
    """Base of this package's errors. Raised inside a tool call, it becomes the model's error message."""


class SourceError(SkillError):
    """A source has no skills to give: a missing path, an origin that is down, a refused archive."""


class ConfigurationError(SkillError):
    """The application is set up wrongly. No model can act on this, so it ends the run."""


class NoSandboxError(SkillError):
    """A script was refused because no sandbox works on this machine."""


# Each of these passes all its fields to the base class, which is what lets it be pickled and copied.


class AmbiguousNameError(SkillError):
    """A shortened name fits several files."""

    def __init__(self, wanted: str, matches: Sequence[str]) -> None:
        super().__init__(wanted, matches)
        self.wanted = wanted
        self.matches = matches

    def __str__(self) -> str:
        return f"{self.wanted!r} could be any of: {', '.join(self.matches)}."


class FileTooLargeError(SkillError):
    """A file has too many bytes to be read whole."""

    def __init__(self, name: str, size: int, limit: int) -> None:
        super().__init__(name, size, limit)
        self.name = name
        self.size = size
        self.limit = limit

    def __str__(self) -> str:
        return f"{self.name} has {self.size:,} bytes, over the limit of {self.limit:,}."


class ArgumentsError(SkillError):
    """A code skill's function cannot take the arguments that it was given."""

    def __init__(self, problem: str, usage: str) -> None:
        super().__init__(problem, usage)
        self.problem = problem
        self.usage = usage

    def __str__(self) -> str:
        return f"{self.problem}."
