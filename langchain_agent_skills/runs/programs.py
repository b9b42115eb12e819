"""Around the runner: which programs a run may fetch, and what the model is told of those that it lacked."""

import asyncio
import re
import shutil
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace

from langchain_agent_skills import prompts
from langchain_agent_skills.packages import Program, for_command, known_program, known_programs, system_package
from langchain_agent_skills.runs.authorise import Answers, answers_for, can_ask, policy_verdicts
from langchain_agent_skills.sandbox import LANGUAGES, find_program
from langchain_agent_skills.skill import Run, RunRequest, RunResult
from langchain_agent_skills.thread import Caller, audit

_MOST_NAMED = 5
_MOST_FILES_READ = 200
_NOT_FOUND = re.compile(
    r"raise child_exception_type.*\nFileNotFoundError: .*: '([\w.+-]+)'"  # Python's subprocess
    r"|spawn(?:Sync)? ([\w.+-]+) ENOENT"  # Node
    r"|: \d+: ([\w.+-]+): not found"  # sh
)


async def run_with_programs(
    caller: Caller, run: Run, start: Callable[[RunRequest], Awaitable[RunResult]], request: RunRequest
) -> RunResult:
    """Start `request` with the programs that it may fetch, and add advice about any that it lacked."""
    if not run.may_fetch_programs:
        return await start(request)
    answers = await answers_for(caller, run.pending.skill)
    allowed = await _allowed(answers, request)
    result = await start(replace(request, programs=tuple(program.spec for program in allowed)))
    advice = await _advice(answers, request, result, allowed)
    if not advice:
        return result
    if result.hint:
        return replace(result, notes=(*result.notes, advice))
    return replace(result, hint=advice)


async def _allowed(answers: Answers, request: RunRequest) -> list[Program]:
    caller = answers.caller
    granted = [Program.named(name) for name in request.grant.programs]
    answered = [item for item in answers.given if isinstance(item, Program) and item not in granted]
    if request.grant.is_privileged:  # what the model chose alone stays away from secrets
        answered = [program for program in answered if program.commands or answers.given[program].is_by_person]
    verdicts = await answers.verdicts(answered)

    others = list(known_programs())
    if callable(caller.config.permissions):
        others = await asyncio.to_thread(_mentioned_and_lacking, request)
    for program in others:
        if program not in verdicts and program not in granted:
            verdicts |= await policy_verdicts(caller, answers.skill, [program])
    return [*granted, *(item for item, verdict in verdicts.items() if verdict is True and isinstance(item, Program))]


def _mentioned_and_lacking(request: RunRequest) -> list[Program]:
    """Return the programs worth asking the application's function about, which should not hear of all at each run.

    This guess allows nothing. A program that it misses is recorded as missing, and the model can ask for it.
    """
    files = [request.script] if request.script else []
    if request.skill_dir:
        files += [file for file in request.skill_dir.glob("scripts/**/*") if file.suffix in LANGUAGES]
    words = set(re.findall(r"[\w@.+-]+", " ".join([request.command or "", *request.args])))
    words.add(LANGUAGES.get(request.script.suffix, "") if request.script else "")
    for file in files[:_MOST_FILES_READ]:
        with suppress(OSError), file.open(encoding="utf-8", errors="replace") as text:
            words.update(re.findall(r"[\w@.+-]+", text.read(200_000)))
    mentioned = set(filter(None, map(known_program, words)))
    return [program for program in sorted(mentioned) if not all(map(find_program, program.commands))]


async def _advice(answers: Answers, request: RunRequest, result: RunResult, allowed: list[Program]) -> str:
    # Only bash records what it does not find. The others say so in fixed words.
    printed = map("".join, _NOT_FOUND.findall(result.stderr[-2000:]))
    names = list(dict.fromkeys([*result.missing_programs, *printed]))
    names = [name for name in names if not for_command(name)][:_MOST_NAMED]  # the rest come with packages

    caller, skill_name = answers.caller, request.skill_name
    is_local = result.backend not in ("remote", "custom")
    advice, refused, unknown = [], [], []
    for name in names:
        program = known_program(name)
        if name == "call-tool":
            advice.append(prompts.script_tools.NO_CLIENT)
        elif is_local and await asyncio.to_thread(_is_hidden, name):
            advice.append(prompts.programs.outside_the_sandbox(skill_name, name))
        elif package := system_package(name):
            advice.append(prompts.programs.needs_system_package(name, package))
        elif program and program not in allowed:
            refused.append(program)
        else:
            unknown.append(name)
    for program in dict.fromkeys(refused):
        verdicts = await answers.verdicts([program]) or await policy_verdicts(caller, answers.skill, [program])
        advice.append(prompts.programs.not_allowed(skill_name, [program.spec], verdicts[program] is not False))
        if verdicts[program] is False:
            await audit(caller, "permission", answers.skill, "refused", programs=[program.spec])
    if unknown:
        advice.append(prompts.programs.unknown(skill_name, unknown, is_local and can_ask(caller.config)))
    return " ".join(advice)


def _is_hidden(command: str) -> bool:
    return shutil.which(command) is not None and find_program(command) is None
