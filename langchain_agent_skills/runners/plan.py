"""The launch plan of a request: its command line, environment and folder. Every built-in runner starts from it."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.packages import Installed
from langchain_agent_skills.runners.command import COMMAND_FILE, command_arguments
from langchain_agent_skills.sandbox import Interpreters, interpreter, script_argv
from langchain_agent_skills.skill import RunRequest

PYTHON_SETTINGS = {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1"}


@dataclass(frozen=True, kw_only=True)
class Machine:
    """Where a run happens. Every path is spelt as the run knows it."""

    interpreters: Interpreters
    search_path: Sequence[str]
    scratch: str
    """A private folder that is removed after the run."""
    home: str
    tmp: str
    variables: Mapping[str, str]
    """What any program on this machine expects, such as `LANG`."""
    python_path: Sequence[str] = ()
    node_path: Sequence[str] = ()
    path_separator: str = os.pathsep
    translate: Callable[[str], str] = str
    """Rewrites the host's paths in a text as the run's."""


@dataclass(frozen=True)
class Plan:
    """What to start."""

    argv: list[str]
    env: dict[str, str] = field(repr=False)
    cwd: str
    files: dict[str, bytes]
    """What must first be written to the scratch folder, by name."""


def launch_plan(request: RunRequest, machine: Machine, installed: Installed) -> Plan:
    """Return the plan for a request whose paths are absolute.

    Raises:
        SkillError: If the machine has nothing that can run the script.
    """
    env = _environment(request, machine, installed)
    cwd = machine.translate(str(request.cwd or request.workspace))
    if request.script:
        start = script_argv(request.script, machine.translate(str(request.script)), machine.interpreters)
        return Plan([*start, *map(machine.translate, request.args)], env, cwd, {})
    command = machine.translate(request.command or "")
    argv = interpreter("bash", machine.interpreters, "A command")
    argv += command_arguments(command, machine.scratch, request, machine.interpreters)
    return Plan(argv, env, cwd, {COMMAND_FILE: command.encode(errors="replace")})


def _environment(request: RunRequest, machine: Machine, installed: Installed) -> dict[str, str]:
    def joined(folders: Iterable[str]) -> str:
        return machine.path_separator.join(dict.fromkeys(filter(None, folders)))

    skill_dir = machine.translate(str(request.skill_dir or ""))
    python_path = [*installed.python_path, skill_dir, *machine.python_path]
    if request.script and "PYTHONSAFEPATH" in request.variables:  # which also leaves out the script's own folder
        python_path.insert(0, machine.translate(str(request.script.parent)))
    env = {
        **machine.variables,
        **PYTHON_SETTINGS,
        "PATH": joined([*installed.bin, *machine.search_path]),
        "PYTHONPATH": joined(python_path),
        "NODE_PATH": joined([*installed.node_path, *machine.node_path]),
        "NODE_OPTIONS": " ".join(installed.node_options),
        "HOME": machine.home,
        "TMPDIR": machine.tmp,
        "WORKSPACE": machine.translate(str(request.workspace)),
        "SKILL_DIR": skill_dir,
        "CLAUDE_SKILL_DIR": skill_dir,
        **installed.variables,
        **{name: machine.translate(value) for name, value in request.variables.items()},
    }
    return {name: value for name, value in env.items() if value} | dict(request.grant.real_env)


def with_absolute_paths(request: RunRequest) -> RunRequest:
    """Return the request with absolute paths, or raise a `SkillError` that names the one that is missing."""
    if request.script and not request.script.is_file():
        raise SkillError(f"The script {request.script} does not exist.")
    if not (request.cwd or request.workspace).is_dir():
        raise SkillError(f"The folder {request.cwd or request.workspace} does not exist.")
    return replace(
        request,
        workspace=_absolute(request.workspace),
        script=request.script and _absolute(request.script),
        skill_dir=request.skill_dir and _absolute(request.skill_dir),
        cwd=request.cwd and _absolute(request.cwd),
    )


def _absolute(path: Path) -> Path:
    if ".." in path.parts:  # a detour may pass through a folder that the run cannot see
        return path.resolve()
    return path.absolute()
