"""The one translation of a request into the sandbox's terms, and of its result back."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from langchain_agent_skills import prompts
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.packages import Installed, ProgramDesk
from langchain_agent_skills.runners.command import COMMAND_FILE, TAKEN_FILE, command_arguments, interpreter, script_argv
from langchain_agent_skills.runners.paths import in_layer, out_of_layer, unseen_paths
from langchain_agent_skills.sandbox import (
    Command,
    Folders,
    HostRefused,
    LimitReached,
    Limits,
    Machine,
    Policy,
    Result,
    Secret,
)
from langchain_agent_skills.skill import RunRequest, RunResult

PYTHON_SETTINGS = {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1"}


def folders_of(request: RunRequest) -> Folders:
    """Return the folders of the request's sandbox."""
    return Folders(request.workspace, request.home, request.tmp)


def policy_of(request: RunRequest, limits: Limits) -> Policy:
    """Return the rights of the run."""
    grant, code = request.grant, request.skill_dir or request.script
    read, write = [*grant.read], [request.workspace]
    if request.layer:
        (write if request.layer.is_writable else read).append(request.layer.root)
    return Policy(
        read=tuple(read),
        write=tuple(write),
        hosts=grant.hosts if grant.uses_proxy else (),
        secrets={name: Secret(value, grant.hosts_for(name)) for name, value in grant.proxied_secrets.items()},
        limits=replace(limits, disk_bytes=request.max_disk_bytes, used_disk_bytes=request.used_disk_bytes),
        code=(code, *request.shared) if code else request.shared,
        hidden=request.hidden,
        network=grant.network,
        explain=prompts.sandbox.refusal,
        owner=request.owner,
        servers=None if grant.is_privileged else request.servers,
    )


def command_of(request: RunRequest, machine: Machine, installed: Installed) -> Command:
    """Return what to start. Raises `SkillError` if the machine has nothing that can run the script."""
    real, request = request, in_layer(request)  # the host opens only real files: a run may have put a link in the layer
    files = {}
    if installed.python:
        machine = replace(machine, interpreters={**machine.interpreters, "python": (installed.python,)})
    if real.script:
        argv = script_argv(real.script, machine.translate(str(request.script)), machine.interpreters)
        argv += map(machine.translate, request.args)
    else:
        text = machine.translate(request.command or "")
        argv = interpreter("bash", machine.interpreters, prompts.sandbox.A_COMMAND)
        argv += command_arguments(text, machine.scratch, real, machine.interpreters)
        files[COMMAND_FILE] = text.encode(errors="replace")
    cwd = machine.translate(str(request.cwd or request.workspace))
    env = _environment(request, machine, installed)
    return Command(
        argv, cwd, env, request.stdin, machine=machine, files=files, collect=(TAKEN_FILE,), masked=masked_in(request)
    )


def masked_in(request: RunRequest) -> tuple[str, ...]:
    """Return the values that must not come out of the run."""
    return (*request.grant.masked_values, *request.masked)


def result_of(request: RunRequest, result: Result, backend: str) -> RunResult:
    """Return the run's result, with the sandbox's events in words."""
    hint, notes, refused_hosts = None, [], []
    for event in result.events:
        if isinstance(event, LimitReached):
            hint = prompts.sandbox.limit_reached(event)
        elif isinstance(event, HostRefused):
            refused_hosts.append(event.host)
        else:
            notes.append(prompts.sandbox.note(event))
    taken = result.collected[TAKEN_FILE].split("\0")[:-1]
    return RunResult(
        stdout=out_of_layer(request, result.stdout),
        stderr=out_of_layer(request, result.stderr),
        exit_code=result.exit_code,
        timed_out=result.exit_code is None,
        backend=backend,
        hint=hint,
        notes=tuple(notes),
        refused_hosts=tuple(refused_hosts),
        from_skill=tuple(dict.fromkeys(taken)),
        unseen=unseen_paths(request, result.sees) if result.sees else (),
        binary=result.binary,
        overflow={stream: out_of_layer(request, text) for stream, text in result.overflow.items()},
    )


def with_programs(worded: RunResult, result: Result, desk: ProgramDesk) -> RunResult:
    """Add what the run's desk has recorded."""
    failures = [prompts.programs.not_fetched(name, cause) for name, cause in desk.failures.items()]
    return replace(worded, missing_programs=desk.missing(result.collected), notes=(*worded.notes, *failures))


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
        raise SkillError(prompts.sandbox.no_script(request.script))
    if not (request.cwd or request.workspace).is_dir():
        raise SkillError(prompts.sandbox.no_folder(request.cwd or request.workspace))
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
