"""The runner interface: a callable from a `RunRequest` to a `RunResult`."""

from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from langchain_agent_skills.sandbox import Process, Servers, Service
from langchain_agent_skills.skill.grant import Grant
from langchain_agent_skills.skill.pins import Pins

Stream = Literal["stdout", "stderr", "progress"]


@dataclass(frozen=True)
class Layer:
    """A copy of a skill's folders, with its scripts mended, that a run uses in place of the real ones."""

    root: Path
    places: Mapping[Path, Path]
    """Where in `root` each real folder is."""
    is_writable: bool


@dataclass(frozen=True, kw_only=True)
class RunRequest:
    """One run: either a bundled `script` with its `args`, or a shell `command` that the model wrote.

    The toolkit hands one to its runner, with the rights already worked out.

    Example:
        ```python
        def dry_run(request: RunRequest) -> RunResult:
            return RunResult(stdout=f"Would run {request.command or request.script} in {request.workspace}")


        toolkit = SkillToolkit("skills", runner=dry_run)
        ```
    """

    workspace: Path
    """The conversation's folder, or its copy of the project. It exists, and the run may write there."""
    script: Path | None = None
    args: tuple[str, ...] = ()
    command: str | None = None
    stdin: str | None = None
    cwd: Path | None = None
    """A folder of the skill or the workspace to start in. The default is the workspace."""
    skill_name: str | None = None
    skill_dir: Path | None = None
    layer: Layer | None = None
    """The conversation's copy of `skill_dir`. Every other field names the real folder, which alone gives rights."""
    grant: Grant = field(default_factory=Grant)
    """For a `command` it never holds a real secret or the whole network. It lists all the run's packages."""
    home: Path | None = None
    """The run's `HOME`, which exists and lasts. With None it gets one that is removed afterwards."""
    tmp: Path | None = None
    """The same for `/tmp`."""
    shared: tuple[Path, ...] = ()
    """More folders of skill content that it may read, such as the rest of its plugin."""
    hidden: tuple[Path, ...] = ()
    """Folders that it must not see, even inside one that it may read."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """Environment variables that hold no secret, such as `CLAUDE_PLUGIN_ROOT`."""
    max_disk_bytes: int | None = None
    """The most that `workspace`, `home` and `tmp` may hold together."""
    used_disk_bytes: int | None = field(default=None, kw_only=True)
    """About how much they hold now, if that is known. It only spares counting them."""
    masked: tuple[str, ...] = field(default=(), repr=False)
    """Keys that an earlier release may have left in the workspace's files. They are masked in output too."""
    owner: str | None = field(default=None, kw_only=True)
    """The tenant. Runs with the same owner have one share of the proxy's connections between them."""
    programs: tuple[str, ...] = ()
    """Beyond those in `grant`, the programs that may be fetched if the run calls them."""
    pins: Pins | None = None
    """The exact packages and programs to install, if the skill is locked."""
    allows_package: Callable[[str], Awaitable[bool]] | None = field(default=None, kw_only=True, repr=False)
    """Says whether an installer may fetch a package, named like `python:pandas` or `npm:docx`, on any event loop.
    With None it may fetch only those of the grant."""
    timeout: float | None = None
    """Replaces the runner's own time limit, as `max_output` does its limit on output."""
    max_output: int | None = None
    on_output: Callable[[Stream, str], None] | None = None
    """Called on the event loop with text as it arrives, secrets already masked."""
    background: "Callable[[BackgroundRun], None] | None" = None
    """Asks for a run that goes on after the call, and is given it. Only for a runner whose `capabilities` say so."""
    servers: Servers | None = None
    """The servers of the conversation's background runs, which this run may reach."""
    tools: Service | None = field(default=None, repr=False)
    """Answers its calls to the tools in `grant`. Only for a runner whose `capabilities` have `services`."""

    @property
    def is_locked_script(self) -> bool:
        """Whether it may install nothing but its `pins`. A model's command may, since no lock can foresee it."""
        return self.pins is not None and self.script is not None


@dataclass(frozen=True, kw_only=True)
class RunResult:
    """What a run produced, as plain data. The model is shown it, and the tool message's `artifact` holds it.

    Attributes:
        stdout: Its output, already cut to a length that a model can read.
        stderr: The same for its errors.
        timed_out: Whether it was stopped at its time limit.
        backend: What ran it, such as `"bubblewrap"`.
    """

    stdout: str = ""
    stderr: str = ""
    exit_code: int | None = 0
    """None when the run was stopped at its time limit."""
    timed_out: bool = False
    is_running: bool = False
    """Whether it goes on in the background, so that `exit_code` says nothing yet."""
    backend: str = "custom"
    hint: str | None = None
    """Why the run probably failed, and the grant or option that would help."""
    notes: tuple[str, ...] = ()
    """What the runner did that the output does not show, such as ending a background process."""
    refused_hosts: tuple[str, ...] = ()
    """The hosts that the run tried to reach and may not."""
    missing_programs: tuple[str, ...] = ()
    """The commands that it did not find, and the system packages that it could not install."""
    refused_packages: tuple[str, ...] = ()
    """The packages that it tried to fetch and may not, named like `python:pandas` or `npm:docx`."""
    missing_modules: tuple[str, ...] = ()
    """The modules that it could not import, named in the same way. The run wrote these down itself."""
    from_skill: tuple[str, ...] = ()
    """The paths that the workspace lacked, and that were taken from the skill."""
    unseen: tuple[str, ...] = ()
    """The host's paths that it named and could not see, whether or not they exist."""
    overflow: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The longer text of `"stdout"` or `"stderr"`, where that was cut. It is saved for the model to page."""
    binary: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    """The bytes of `"stdout"` or `"stderr"`, where that was no text and is only described. They are saved too."""


class BackgroundRun(Protocol):
    """A run that goes on after the runner's call has returned. Any thread and event loop may use it."""

    @property
    def process(self) -> Process:
        """What takes its input, and has its servers."""

    @property
    def ended(self) -> "Future[RunResult]":
        """Done when all its processes are gone. The result has the output that was not read before."""

    async def read(self, seconds: float) -> RunResult:
        """Return its new output once that pauses, or after `seconds`. While it runs, `is_running` is set."""


ScriptRunner = Callable[[RunRequest], Awaitable[RunResult] | RunResult]
"""Any function or object, sync or async. It raises `SkillError` when the run cannot start."""


Emit = Callable[[Stream, str], None]


def map_values(args: tuple[str, ...], change: Callable[[str, str], str]) -> tuple[str, ...]:
    """Apply `change(value, option)` to each argument, or to what follows the `=` of `--option=value`."""
    changed = []
    for previous, word in zip(("", *args), args, strict=False):
        option, equals, value = word.partition("=")
        if word.startswith("--") and equals:
            changed.append(f"{option}={change(value, option)}")
        else:
            changed.append(change(word, previous))
    return tuple(changed)
