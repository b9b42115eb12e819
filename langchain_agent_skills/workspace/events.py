"""What can happen to a workspace's files, as data. An error's own message is for the application."""

from collections.abc import Sequence
from dataclasses import dataclass

from langchain_agent_skills.errors import SkillError


class WorkspaceError(SkillError):
    """Something could not be done with a workspace's files."""


@dataclass(eq=False)
class _NamedError(WorkspaceError):
    name: str


class OutsideError(_NamedError):
    """The name leads out of the workspace."""

    def __str__(self) -> str:
        return f"{self.name!r} is outside the workspace. Use a path relative to it."


class NotAFileError(_NamedError):
    """The name is that of a folder, a pipe or the like."""

    def __str__(self) -> str:
        return f"{self.name!r} is not a regular file."


class BadNameError(_NamedError):
    """No file can have the name."""

    def __str__(self) -> str:
        return f"A file's name cannot hold a NUL, as {self.name!r} does."


class HiddenError(_NamedError):
    """The name is that of a project's secret."""

    def __str__(self) -> str:
        return f"{self.name!r} is hidden, because files of that name hold secrets."


class ReadOnlyError(_NamedError):
    """In a project, the file is git's own, an installed package's or a cache's."""

    def __str__(self) -> str:
        return f"{self.name!r} belongs to git, an installed package or a cache, and cannot be written."


@dataclass(eq=False)
class TooLargeError(WorkspaceError):
    """A write would take the workspace past its limit. Both numbers are in bytes."""

    size: int
    limit: int

    def __str__(self) -> str:
        return (
            f"The workspace would hold {self.size:,} bytes, over its limit of {self.limit:,}. "
            "Delete files from it, or raise the toolkit's max_workspace_bytes."
        )


@dataclass(eq=False)
class NotAcceptedError(WorkspaceError):
    """`accept` was given a name of which no change is held."""

    name: str
    held: Sequence[str]

    def __str__(self) -> str:
        return f"No change of {self.name!r} is held. These are: {', '.join(self.held) or 'none'}."


class KeepsMovingError(WorkspaceError):
    """The folders could not be listed, because a run moves them all the time."""

    def __str__(self) -> str:
        return "The workspace's folders keep being moved by a run, so they cannot be listed."


class DeletedError(WorkspaceError):
    """The workspace was deleted while it was in use."""

    def __str__(self) -> str:
        return "The workspace was deleted while it was in use."


@dataclass(frozen=True)
class NotSaved:
    """The changed files are in place, but no version of them was stored."""

    error: Exception
    is_remote: bool


@dataclass(frozen=True)
class OverLimit:
    """These files were not stored, because they pass the workspace's limit of bytes."""

    names: Sequence[str]
    limit: int


@dataclass(frozen=True)
class Conflict:
    """Two changed a file at once. Both contents were kept, one of them under `other_name`."""

    name: str
    other_name: str


@dataclass(frozen=True)
class KeptApart:
    """Two agents that run side by side wrote a file. The workspace has this one's content under `other_name`."""

    name: str
    other_name: str


@dataclass(frozen=True)
class NotRestored:
    """These files of an earlier version could not be put back."""

    names: Sequence[str]


@dataclass(frozen=True)
class NotTakenBack:
    """The conversation went back and its files did not, because these were changed from outside it."""

    names: Sequence[str]


@dataclass(frozen=True)
class NotCopied:
    """The conversation was copied from another thread, whose files are gone or are another tenant's."""


@dataclass(frozen=True)
class CommitsSetAside:
    """What a run did to the branches of a project's copy was not done to the user's."""

    reason: str
    refs: Sequence[str] = ()
    """Where the user's repository has the commits."""
    held: Sequence[str] = ()
    """The files for whose sake they were kept off the branch."""
    detail: str = ""


@dataclass(frozen=True)
class NotBroughtBack:
    """The changes in a project's copy could not be looked at. They are still there."""

    error: Exception


@dataclass(frozen=True)
class Deleted:
    """The workspace was deleted during the run."""


Event = (
    NotSaved
    | OverLimit
    | Conflict
    | KeptApart
    | NotRestored
    | NotTakenBack
    | NotCopied
    | CommitsSetAside
    | NotBroughtBack
    | Deleted
)
