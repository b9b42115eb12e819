"""A run as plain data, from the moment it is resolved until it is reported."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from langchain_agent_skills.skill.functions import SkillFunction
from langchain_agent_skills.skill.grant import Grant
from langchain_agent_skills.skill.model import Skill
from langchain_agent_skills.skill.request import RunResult
from langchain_agent_skills.skill.usage import Usage


@dataclass(frozen=True)
class PendingRun:
    """A script or command about to run, as an `approval` predicate sees it.

    Attributes:
        skill: The script's skill, or the one that a command names. None for a command that names none.
        script: The script's full name within the skill, however the model spelt it. None for a command.
        args: The script's arguments. For a code script, every parameter as `--name value`, defaults included.
        command: The text of a command. None for a script.
        runtime: LangGraph's `ToolRuntime`, with the caller's `context`, `state` and `store`.
        stdin: What the script will read.
        cwd: Where it starts: `"workspace"`, a folder in it, `"skill"` or `"script"`.
        timeout: The time limit that the call asks for, in seconds. None for the runner's own.
        background: Whether it goes on after the call.
        process_id: Set when nothing starts, and `stdin` is sent to the background process that runs this already.

    Example:
        ```python
        SkillToolkit("skills", approval=lambda run: run.command is not None)
        ```
    """

    skill: Skill | None
    script: str | None
    args: Sequence[str]
    command: str | None
    runtime: Any
    stdin: str | None = None
    cwd: str = "workspace"
    timeout: float | None = None
    background: bool = False
    process_id: str | None = None


@dataclass(frozen=True)
class Run:
    """What is to run, and with which rights."""

    pending: PendingRun
    function: SkillFunction | None = None
    """A code skill's script, which runs in this process."""
    function_arguments: Mapping[str, Any] = field(default_factory=dict)
    usage: Usage | None = None
    """How a file script is called, where its source shows that."""
    is_shared_script: bool = False
    """Whether the script lies outside the skill, as in the rest of its repository. It then has a command's rights."""
    grant: Grant = field(default_factory=Grant)
    """Empty until the run is authorised."""
    max_output: int | None = None
    """Replaces the runner's own limit on output."""
    may_fetch_programs: bool = True
    """False for a file operation, which must not depend on a download."""
    action: Literal["output", "input", "stop"] | None = None
    """What to do with the process that `pending.process_id` names."""


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What came of a run."""

    result: RunResult
    seconds: float
    workspace: Path | None = None
    changes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The names that were `created`, `changed` and `deleted`, and the `removed_links`."""
    held: Mapping[str, str] = field(default_factory=dict)
    """Why the gate held back each change that it did, by name."""
    overlapped: bool = False
    """Whether another agent wrote to the workspace meanwhile."""
    notes: Sequence[str] = ()
    """What happened to the workspace, for the model."""
    artifact: Mapping[str, Any] = field(default_factory=dict)
    """The same, for the application and the thread's state."""
    saved_output: Mapping[str, str] = field(default_factory=dict)
    """The file that holds `"stdout"` or `"stderr"` whole, where it was cut."""
