"""The fourth step of a run: calling a code skill's function, or handing a request to the runner."""

import asyncio
import logging
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from langgraph.errors import GraphBubbleUp

from langchain_agent_skills import prompts
from langchain_agent_skills._util import PAGE_CHARACTERS
from langchain_agent_skills.errors import ConfigurationError, SkillError
from langchain_agent_skills.runners import locate_files
from langchain_agent_skills.runs.explain import with_hints
from langchain_agent_skills.runs.failures import told_to_model
from langchain_agent_skills.runs.lookup import shared_folders
from langchain_agent_skills.runs.overflow import save_output
from langchain_agent_skills.runs.packages import run_with_packages
from langchain_agent_skills.runs.processes import find_process, room_for, servers_in
from langchain_agent_skills.runs.programs import run_with_programs
from langchain_agent_skills.runs.script_tools import tools_for
from langchain_agent_skills.sandbox import Capture
from langchain_agent_skills.skill import (
    Grant,
    Outcome,
    PendingRun,
    Run,
    RunRequest,
    RunResult,
    Skill,
    SkillFunction,
    Stream,
)
from langchain_agent_skills.thread import Caller, files_of, prepare_files
from langchain_agent_skills.workspace import Checkout

logger = logging.getLogger("langchain_agent_skills")


async def execute_run(caller: Caller, run: Run) -> Outcome:
    """Do a run that has been authorised and approved.

    Raises:
        SkillError: If it could not start. A script that fails is an outcome like any other.
    """
    if run.function:
        return await _call_function(caller, run, run.function)
    if run.pending.process_id:
        return await _manage_process(caller, run, run.pending.process_id)
    return await _start_process(caller, run)


async def run_function(caller: Caller, function: SkillFunction, arguments: Mapping[str, Any]) -> str | bytes:
    """Call a code skill's function. A failure becomes the model's error. An interrupt or a hand-off passes through."""
    try:
        return await function.run(arguments, caller.tool_runtime)
    except (GraphBubbleUp, ConfigurationError):
        raise
    except (Exception, SystemExit) as error:
        told = told_to_model(function.name, error)
        if isinstance(error, SkillError) and told == str(error):
            raise
        logger.warning("The skill function %s raised.", function.name, exc_info=True)
        raise SkillError(told) from error


async def _call_function(caller: Caller, run: Run, function: SkillFunction) -> Outcome:
    await prepare_files(caller)
    started = time.monotonic()
    output = await run_function(caller, function, run.function_arguments)
    seconds = time.monotonic() - started
    result = await asyncio.to_thread(_returned, output)
    if not (result.overflow or result.binary):
        return Outcome(result=result, seconds=seconds)
    call_files = await files_of(caller)
    async with call_files.checkout(None, Grant()) as files:
        saved = await asyncio.to_thread(save_output, result, files.folders.tmp)
    return Outcome(result=result, seconds=seconds, saved_output=saved, artifact=call_files.remember())


def _returned(output: str | bytes) -> RunResult:
    """Read what a function returned as a process's output is read. It blocks."""
    capture = Capture(PAGE_CHARACTERS)
    capture.feed(output if isinstance(output, bytes) else output.encode(errors="replace"))
    stdout, overflow, binary = capture.finish(), capture.overflow(), capture.binary()
    return RunResult(
        stdout=stdout,
        backend="in-process",
        overflow={"stdout": overflow} if overflow else {},
        binary={"stdout": binary} if binary else {},
    )


async def _with_pins(caller: Caller, skill: Skill | None, request: RunRequest) -> RunRequest:
    """Give a locked skill's run its pins, having checked the skill again, with the siblings that it is shown."""
    if skill is None or skill.pins is None:
        return request
    for shown in filter(None, [skill, *map(caller.listing.at, request.shared)]):
        await shown.confirmed()
    return replace(request, pins=skill.pins)


async def _start_process(caller: Caller, run: Run) -> Outcome:
    if run.pending.skill:
        await run.pending.skill.fetch()
    call_files = await files_of(caller)
    async with call_files.checkout(run.pending.skill, run.grant) as files:
        request, from_skill = await asyncio.to_thread(_request, caller, run, files)
        request = await _with_pins(caller, run.pending.skill, request)
        started = time.monotonic()
        start = partial(run_with_programs, caller, run, partial(run_with_packages, caller, run))
        request = replace(request, servers=servers_in(call_files.workspace))
        async with tools_for(caller, run) as tools, room_for(run, request, call_files.workspace, files) as process:
            if process:
                request = replace(request, background=process.started, servers=process.other_servers)
            result = await files.run(replace(request, tools=tools), start)
        seconds = time.monotonic() - started
        has_more = result.overflow or result.binary
        saved = await asyncio.to_thread(save_output, result, files.folders.tmp) if has_more else {}
    # A custom runner's text has not been through `Capture`, and PostgreSQL stores no NUL.
    result = replace(result, stdout=result.stdout.replace("\0", ""), stderr=result.stderr.replace("\0", ""))
    result = with_hints(caller, request, result)
    if process:
        result = await process.told(result)
    staging_notes = prompts.report.about_the_stage(files.withheld, files.set_aside)
    staging_notes += prompts.report.about_a_shared_script(run)
    if files.layer:
        staging_notes += prompts.report.about_the_layer(files.layer.written, files.layer.restored)
    return Outcome(
        result=replace(result, from_skill=(*from_skill, *result.from_skill), notes=(*result.notes, *staging_notes)),
        seconds=seconds,
        workspace=files.workspace_folder,
        held=files.held,
        changes=files.changes,
        overlapped=files.overlapped,
        saved_output=saved,
        notes=[*call_files.notes(), *prompts.held.notes(files.held)],
        artifact=call_files.remember() | (process.artifact(result) if process else {}),
    )


async def _manage_process(caller: Caller, run: Run, process_id: str) -> Outcome:
    process = await find_process(caller, process_id)
    call_files = await files_of(caller)
    started = time.monotonic()
    # It starts nothing, but saves and reports what the process has written, as a run would.
    async with call_files.checkout(None, Grant()) as files:
        result = await process.manage(run)
        has_more = result.overflow or result.binary
        saved = await asyncio.to_thread(save_output, result, files.folders.tmp) if has_more else {}
    if not result.is_running:
        result = with_hints(caller, process.request, result)
    result = await process.told(result)
    return Outcome(
        result=result,
        seconds=time.monotonic() - started,
        workspace=files.workspace_folder,
        held=files.held,
        changes=files.changes,
        saved_output=saved,
        notes=[*call_files.notes(), *prompts.held.notes(files.held)],
        artifact=call_files.remember() | process.artifact(result),
    )


def _request(caller: Caller, run: Run, files: Checkout) -> tuple[RunRequest, list[str]]:
    """Return the runner's request, and the arguments that were taken from the skill. It blocks."""
    pending, skill = run.pending, run.pending.skill
    request = replace(
        files.request,
        command=pending.command,
        stdin=pending.stdin,
        on_output=partial(_stream_output, caller, pending),
        owner=caller.tenant,
        timeout=pending.timeout,
        max_output=run.max_output,
    )
    if skill is None:
        return request, []
    folders = shared_folders(caller, skill, pending)
    request = replace(
        request,
        skill_name=skill.name,
        skill_dir=skill.path,
        shared=(*request.shared, *folders.shared),
        hidden=(*request.hidden, *folders.hidden),
        variables={**request.variables, **_other_clients_variables(caller, skill, request)},
    )
    if pending.script is None:
        return request, []
    folder = Path(skill.path or "")
    script = (folder / pending.script).resolve() if pending.script.startswith("../") else folder / pending.script
    named_places = {"workspace": None, "skill": folder, "script": script.parent}
    cwd = named_places[pending.cwd] if pending.cwd in named_places else files.resolve(pending.cwd)
    return locate_files(replace(request, script=script, cwd=cwd, args=tuple(pending.args)))


def _other_clients_variables(caller: Caller, skill: Skill, request: RunRequest) -> dict[str, str]:
    """Return the variables that skills written for Claude Code and for plugins expect."""
    variables = {
        **dict.fromkeys(("CLAUDE_PLUGIN_ROOT", "PLUGIN_ROOT"), str(skill.shared_root or skill.path or "")),
        "CLAUDE_PROJECT_DIR": str(request.workspace),
        "CLAUDE_SESSION_ID": (caller.thread_id or "").replace("\0", ""),
    }
    if request.home:
        folder_name = re.sub(r"\W+", "-", skill.plugin or skill.name)[:64]
        variables |= dict.fromkeys(("CLAUDE_PLUGIN_DATA", "PLUGIN_DATA"), _data_folder(request.home, folder_name))
    return variables


def _data_folder(home: Path, name: str) -> str:
    folder = home / f".data-{name}"
    with suppress(OSError):
        folder.mkdir()  # directly in the home, where no link that a run left can lead it elsewhere
    return str(folder)


def _stream_output(caller: Caller, pending: PendingRun, stream: Stream, text: str) -> None:
    caller.runtime.stream_writer(
        {
            "type": "skill_output",
            "tool_call_id": caller.tool_runtime.tool_call_id,
            "stream": stream,
            "skill": pending.skill and pending.skill.name,
            "script": pending.script,
            "text": text,
        }
    )
