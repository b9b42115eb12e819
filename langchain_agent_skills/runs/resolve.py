"""The first step of a run: from what the model wrote to a script or command that exists."""

import asyncio
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

from langchain_agent_skills import prompts
from langchain_agent_skills._util import find_file
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.runners import capabilities_of
from langchain_agent_skills.runs.arguments import Arguments, split_invocation, to_argv
from langchain_agent_skills.runs.lookup import locate
from langchain_agent_skills.runs.processes import find_process
from langchain_agent_skills.skill import (
    PendingRun,
    Run,
    Skill,
    Usage,
    installed_elsewhere,
    is_script,
    spell_out,
    usage_of,
)
from langchain_agent_skills.thread import Caller

_SKILLS_PATH = re.compile(r"\bskills/[\w./-]{1,300}")


@dataclass(frozen=True, kw_only=True)
class ScriptCall:
    """A script, as its caller spelt it. None of it has been checked against the caller's skills."""

    skill_name: str
    script_name: str
    args: Arguments = field(default_factory=list)
    stdin: str | None = None
    cwd: str = "workspace"
    timeout: float | None = None
    background: bool = False


@dataclass(frozen=True, kw_only=True)
class CommandCall:
    """A shell command, and the skill whose rights it asks for."""

    command: str
    skill_name: str | None = None
    timeout: float | None = None
    """Replaces the runner's own time limit, as `max_output` does its limit on output."""
    max_output: int | None = None
    background: bool = False


@dataclass(frozen=True, kw_only=True)
class ProcessCall:
    """Something to do with a background process."""

    process_id: str
    action: Literal["output", "input", "stop"]
    text: str | None = None


Call = ScriptCall | CommandCall | ProcessCall


@dataclass(frozen=True)
class _FoundScript:
    skill: Skill
    name: str
    is_shared: bool
    typed_arguments: list[str] = field(default_factory=list)
    """What the model wrote after the script's name, as if on a command line."""


async def resolve(caller: Caller, call: Call) -> Run:
    """Return the run that a call asks for.

    Raises:
        SkillError: If the caller has no such skill or script, or the arguments do not fit.
    """
    if isinstance(call, ProcessCall):
        return await _resolve_process(caller, call)
    if call.background and not capabilities_of(caller.config.runner).background:
        raise SkillError(prompts.processes.NOT_OFFERED)
    if isinstance(call, CommandCall):
        run = await _resolve_command(caller, call)
    else:
        run = await _resolve_script(caller, call)
    if call.background and run.function:
        raise SkillError(prompts.processes.IS_A_FUNCTION)
    return replace(run, pending=replace(run.pending, timeout=call.timeout, background=call.background))


async def _resolve_process(caller: Caller, call: ProcessCall) -> Run:
    started = (await find_process(caller, call.process_id)).run
    pending = replace(started.pending, runtime=caller.tool_runtime, process_id=call.process_id, stdin=None)
    if call.action != "input":
        return replace(started, pending=pending, action=call.action)
    if call.text is None:
        raise SkillError(prompts.processes.NEEDS_TEXT)
    if started.pending.stdin is not None:
        raise SkillError(prompts.processes.INPUT_IS_CLOSED)
    skill = await caller.confirmed_skill(pending.skill.name) if pending.skill else None
    line = call.text if call.text.endswith("\n") else f"{call.text}\n"
    return replace(started, pending=replace(pending, skill=skill, stdin=line), action="input")


async def _resolve_command(caller: Caller, call: CommandCall) -> Run:
    _refuse_nul([call.command])
    skill_name = call.skill_name or _skill_installed_in(caller, call.command)
    skill = await caller.confirmed_skill(skill_name) if skill_name else None
    pending = PendingRun(skill, script=None, args=(), command=call.command, runtime=caller.tool_runtime)
    return Run(pending, max_output=call.max_output)


async def _resolve_script(caller: Caller, call: ScriptCall) -> Run:
    skill = await caller.confirmed_skill(call.skill_name)
    found = await _find_script(caller, skill, call.script_name)
    function = found.skill.scripts.get(found.name)
    usage = None if function else await _usage(found)
    arguments = call.args
    argv = to_argv(arguments, usage)
    # Models often give the same arguments twice: after the script's name, and in `args`.
    if argv[: len(found.typed_arguments)] != found.typed_arguments:
        arguments = argv = found.typed_arguments + argv

    if function is None:
        _refuse_nul([*argv, call.cwd])
        pending = PendingRun(found.skill, found.name, argv, None, caller.tool_runtime, call.stdin, call.cwd)
        return Run(pending, usage=usage, is_shared_script=found.is_shared)
    if call.stdin:
        raise SkillError(prompts.tools.reads_no_stdin(found.name, function.usage))
    bound = function.bind(arguments)
    pending = PendingRun(found.skill, found.name, spell_out(bound), None, caller.tool_runtime, None, call.cwd)
    return Run(pending, function, bound)


async def _find_script(caller: Caller, skill: Skill, written: str) -> _FoundScript:
    """Take `written` as a script's name, or else as a whole command line."""
    try:
        return await _script_named(caller, skill, written)
    except SkillError:
        script, typed_arguments = split_invocation(written)
        if script == written:
            raise
    return replace(await _script_named(caller, skill, script), typed_arguments=typed_arguments)


async def _script_named(caller: Caller, skill: Skill, written: str) -> _FoundScript:
    location = await locate(caller, skill, written)
    owner, name = location.skill, location.name
    if owner is not skill:
        await caller.confirmed_skill(owner.name)
    if location.shared is not None and await asyncio.to_thread(os.path.isfile, location.shared):
        # The application trusted the skill's own scripts with these rights, not whatever it may read.
        has_more_rights = owner.grant.is_privileged or owner.grant.secret_functions
        if location.is_granted and (has_more_rights or not is_script(name)):
            raise SkillError(prompts.tools.not_a_script(written, owner.name))
        return _FoundScript(owner, name, is_shared=True)
    files = await owner.list_files()
    if name not in files:  # any bundled file may be run by its exact name, but only scripts are guessed at
        name = find_file(name, [*owner.scripts, *filter(is_script, files)], prompts.tools.script_of(owner.name))
    return _FoundScript(owner, name, is_shared=False)


async def _usage(found: _FoundScript) -> Usage | None:
    if found.skill.path is None:
        return None
    if not found.name.startswith("../"):
        await found.skill.fetch(found.name)
    return await asyncio.to_thread(usage_of, found.skill.path / found.name)


def _skill_installed_in(caller: Caller, command: str) -> str | None:
    """Return the one loaded skill that a command names by where another client would keep it."""
    named = {name for path in _SKILLS_PATH.findall(command) for name, _ in installed_elsewhere(path)}
    loaded = named & caller.active.keys()
    return loaded.pop() if len(loaded) == 1 else None


def _refuse_nul(words: Iterable[str]) -> None:
    if any("\0" in word for word in words):
        raise SkillError(prompts.tools.NUL_IN_AN_ARGUMENT)
