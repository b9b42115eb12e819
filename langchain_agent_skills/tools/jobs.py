"""A script or command that has been resolved and checked, ready to be approved and run."""

import asyncio
import contextlib
import hashlib
import inspect
import shlex
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainValidator, WithJsonSchema

from langchain_agent_skills._util.bridge import call_maybe_async
from langchain_agent_skills._util.content import PAGE_CHARACTERS
from langchain_agent_skills._util.names import find_file
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.execution.arguments import (
    Arguments,
    locate_files,
    parse_arguments,
    split_invocation,
    to_argv,
)
from langchain_agent_skills.execution.request import RunRequest, RunResult, Stream
from langchain_agent_skills.skill.files import is_script
from langchain_agent_skills.skill.functions import SkillFunction, spell_out
from langchain_agent_skills.skill.grant import Grant
from langchain_agent_skills.skill.model import Skill
from langchain_agent_skills.tools.context import CallContext, PendingRun
from langchain_agent_skills.tools.functions import run_function
from langchain_agent_skills.tools.lookup import owner_of
from langchain_agent_skills.tools.report import report
from langchain_agent_skills.tools.spec import Parameters, Reply


class ScriptParameters(Parameters):
    skill_name: str
    script_name: str
    args: Annotated[
        Arguments,
        PlainValidator(parse_arguments),
        WithJsonSchema({"type": "array", "items": {"type": "string"}}),
        Field(description='One item per argument, as in ["in.txt", "--size", "2"]'),
    ] = []  # noqa: RUF012
    stdin: str | None = None
    cwd: Annotated[
        str,
        BeforeValidator(lambda value: value or "workspace"),
        Field(description='Where to start: "workspace" (default), a folder in it, "skill" or "script"'),
    ] = "workspace"


class CommandParameters(Parameters):
    command: str = Field(min_length=1)
    skill_name: str | None = Field(None, description="Gives it that skill's packages, modules and read-only $SKILL_DIR")


@dataclass(frozen=True)
class Job:
    pending: PendingRun
    run: Callable[[], Awaitable[Reply]]
    uses_workspace: bool = True

    @property
    def description(self) -> str:
        """What the person who approves is shown."""
        pending, skill = self.pending, self.pending.skill
        action = f"the script {shlex.join([pending.script, *pending.args])}" if pending.script else "a command"
        owner = f" with the skill {skill.name!r}" if skill else ""
        origin = f" from {skill.origin}" if skill and skill.origin else ""
        lines = [
            f"Run {action}{owner}{origin}",
            pending.command,
            pending.cwd != "workspace" and f"cwd: {pending.cwd}",
            pending.stdin and f"stdin: {pending.stdin}",
        ]
        return "\n".join(line for line in lines if line)

    def digest(self) -> str:
        """Changes when the code would. It covers the skill's whole folder, since scripts import their siblings."""
        skill = self.pending.skill
        parts = [skill.files_digest() if skill else ""]
        if skill and (script := skill.scripts.get(self.pending.script or "")):
            with contextlib.suppress(OSError, TypeError):  # typed at a prompt, or not a plain function
                parts.append(inspect.getsource(script.function))
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


async def script_job(caller: CallContext, parameters: ScriptParameters) -> Job:
    skill, name, typed = await _find_script(caller, caller.skill(parameters.skill_name), parameters.script_name)
    argv, arguments = to_argv(parameters.args), parameters.args
    if argv[: len(typed)] != typed:
        arguments = argv = typed + argv
    pending = PendingRun(skill, name, argv, None, caller.tool_runtime, parameters.stdin, parameters.cwd)
    if function := skill.scripts.get(name):
        if parameters.stdin:
            raise SkillError(f"{name} reads no stdin. Usage: {function.usage}")
        bound = function.bind(arguments)
        pending = replace(pending, args=spell_out(bound))
        return Job(pending, partial(_run_function, caller, pending, function, bound), uses_workspace=False)
    _refuse_nul([*argv, parameters.cwd])
    folder = Path(skill.path or "")
    places = {"workspace": None, "skill": folder, "script": (folder / name).parent}

    def request(workspace: Path) -> RunRequest:
        cwd = places[parameters.cwd] if parameters.cwd in places else caller.workspace.resolve(parameters.cwd)
        args = locate_files(argv, folder, workspace, cwd)
        return RunRequest(workspace=workspace, script=folder / name, args=args, stdin=parameters.stdin, cwd=cwd)

    return Job(pending, partial(_run_process, caller, pending, request, skill.grant))


async def command_job(caller: CallContext, parameters: CommandParameters) -> Job:
    _refuse_nul([parameters.command])
    skill = caller.skill(parameters.skill_name) if parameters.skill_name else None
    # Secrets and the network are for the scripts that the application chose to trust, not for what a model writes.
    grant = replace(skill.grant, env={}, network=False) if skill else Grant()
    pending = PendingRun(skill, None, (), parameters.command, caller.tool_runtime)

    def request(workspace: Path) -> RunRequest:
        return RunRequest(workspace=workspace, command=parameters.command)

    return Job(pending, partial(_run_process, caller, pending, request, grant))


async def _find_script(caller: CallContext, skill: Skill, written: str) -> tuple[Skill, str, list[str]]:
    """Return the skill, the script's name, and any arguments that were typed after the name."""
    try:
        owner, name = await owner_of(caller, skill, written)
        files = await owner.list_files()
        # Any bundled file may be run by its exact name, but only scripts are guessed at.
        scripts = [*owner.scripts, *filter(is_script, files)]
        return owner, name if name in files else find_file(name, scripts, f"script of {owner.name!r}"), []
    except SkillError:
        try:
            script, typed = split_invocation(written)
        except ValueError:
            script = written
        if len(script) >= len(written) or " " not in written.strip():
            raise
    owner, name, more = await _find_script(caller, skill, script)
    return owner, name, more + typed


def _refuse_nul(words: list[str]) -> None:
    if any("\0" in word for word in words):
        raise SkillError("An argument cannot hold a NUL character. Pass such data in a file.")


async def _run_function(
    caller: CallContext, pending: PendingRun, function: SkillFunction, bound: dict[str, Any]
) -> Reply:
    started = time.monotonic()
    output = await run_function(caller, function, bound)
    if isinstance(output, bytes):
        output = output.decode(errors="replace") if b"\0" not in output else f"(binary, {len(output):,} bytes)"
    if (excess := len(output) - PAGE_CHARACTERS) > 0:
        output = f"{output[: PAGE_CHARACTERS // 2]}\n[{excess:,} characters cut]\n{output[-PAGE_CHARACTERS // 2 :]}"
    return report(pending, RunResult(stdout=output, backend="in-process"), started, {})


async def _run_process(
    caller: CallContext, pending: PendingRun, make: Callable[[Path], RunRequest], grant: Grant
) -> Reply:
    skill, workspace = pending.skill, caller.workspace

    def on_output(stream: Stream, text: str) -> None:
        event = {"type": "skill_output", "tool_call_id": caller.tool_runtime.tool_call_id, "stream": stream}
        caller.runtime.stream_writer(event | {"skill": skill and skill.name, "script": pending.script, "text": text})

    if skill:
        await skill.fetch()
    with workspace.writing() as overlapped:
        request, before = await asyncio.to_thread(lambda: (make(workspace.path), workspace.snapshot()))
        request = replace(request, grant=grant, on_output=on_output)
        if skill:
            request = replace(request, skill_name=skill.name, skill_dir=skill.path)
        started = time.monotonic()
        try:
            result: RunResult = await call_maybe_async(caller.config.runner, request)
        finally:
            changes = await asyncio.to_thread(workspace.changes_since, before)
    is_redirected = any(str(request.skill_dir) in word for word in set(request.args).difference(pending.args))
    if result.exit_code != 0 and (pending.cwd in ("skill", "script") or is_redirected):
        advice = "Relative paths led into the skill, which is read-only. Give an output as $WORKSPACE/name."
        result = replace(result, hint=f"{result.hint or ''} {advice}".strip())
    text, artifact = report(pending, result, started, changes)
    if overlapped.is_set() and any(changes.values()):
        text += "\n(Another agent worked here at the same time, so some of these files may be its work.)"
    return text, artifact | {"workspace": str(request.workspace), "overlapped": overlapped.is_set()}
