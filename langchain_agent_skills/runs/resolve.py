"""The first step of a run: from what the model wrote to a script or command that exists."""

import asyncio
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

from pydantic import BeforeValidator, Field, PlainValidator, WithJsonSchema

from langchain_agent_skills._util import find_file
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.runs.arguments import Arguments, parse_arguments, split_invocation, to_argv
from langchain_agent_skills.runs.lookup import locate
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
from langchain_agent_skills.thread import Caller, Parameters

_SKILLS_PATH = re.compile(r"\bskills/[\w./-]{1,300}")


class ScriptParameters(Parameters):
    """The parameters of `run_skill_script`."""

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
    """The parameters of `run_workspace_command`."""

    command: str = Field(min_length=1)
    skill_name: str | None = Field(None, description="Gives it that skill's hosts, keys, packages and $SKILL_DIR")


@dataclass(frozen=True)
class _FoundScript:
    skill: Skill
    name: str
    typed_arguments: list[str]
    """What the model wrote after the script's name, as if on a command line."""


async def resolve(caller: Caller, parameters: ScriptParameters | CommandParameters) -> Run:
    """Return the run that a call asks for.

    Raises:
        SkillError: If the caller has no such skill or script, or the arguments do not fit.
    """
    if isinstance(parameters, CommandParameters):
        return await _resolve_command(caller, parameters)
    return await _resolve_script(caller, parameters)


async def _resolve_command(caller: Caller, parameters: CommandParameters) -> Run:
    _refuse_nul([parameters.command])
    skill_name = parameters.skill_name or _skill_installed_in(caller, parameters.command)
    skill = await caller.confirmed_skill(skill_name) if skill_name else None
    return Run(PendingRun(skill, None, (), parameters.command, caller.tool_runtime))


async def _resolve_script(caller: Caller, parameters: ScriptParameters) -> Run:
    found = await _find_script(caller, await caller.confirmed_skill(parameters.skill_name), parameters.script_name)
    function = found.skill.scripts.get(found.name)
    usage = None if function else await _usage(found)
    arguments, argv = parameters.args, to_argv(parameters.args, usage)
    if argv[: len(found.typed_arguments)] != found.typed_arguments:
        arguments = argv = found.typed_arguments + argv

    if function is None:
        _refuse_nul([*argv, parameters.cwd])
        pending = PendingRun(found.skill, found.name, argv, None, caller.tool_runtime, parameters.stdin, parameters.cwd)
        return Run(pending, usage=usage)
    if parameters.stdin:
        raise SkillError(f"{found.name} reads no stdin. Usage: {function.usage}")
    bound = function.bind(arguments)
    pending = PendingRun(found.skill, found.name, spell_out(bound), None, caller.tool_runtime, None, parameters.cwd)
    return Run(pending, function, bound)


async def _find_script(caller: Caller, skill: Skill, written: str) -> _FoundScript:
    """Take `written` as a script's name, or else as a whole command line."""
    try:
        return _FoundScript(*await _script_named(caller, skill, written), [])
    except SkillError:
        script, typed_arguments = split_invocation(written)
        if script == written:
            raise
    return _FoundScript(*await _script_named(caller, skill, script), typed_arguments)


async def _script_named(caller: Caller, skill: Skill, written: str) -> tuple[Skill, str]:
    location = await locate(caller, skill, written)
    owner, name = location.skill, location.name
    if owner is not skill:
        await caller.confirmed_skill(owner.name)
    if location.shared is not None and await asyncio.to_thread(os.path.isfile, location.shared):
        # The application trusted the skill's own scripts with these rights, not whatever it may read.
        has_more_rights = owner.grant.is_privileged or owner.grant.secret_functions
        if location.is_granted and (has_more_rights or not is_script(name)):
            raise SkillError(f"{written!r} is not a script of {owner.name!r}. It can be read, but not run.")
        return owner, name
    files = await owner.list_files()
    if name in files:  # any bundled file may be run by its exact name, but only scripts are guessed at
        return owner, name
    return owner, find_file(name, [*owner.scripts, *filter(is_script, files)], f"script of {owner.name!r}")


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
        raise SkillError("An argument cannot hold a NUL character. Pass such data in a file.")
