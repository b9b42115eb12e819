"""The fourth step of a run: calling a code skill's function, or handing a request to the runner."""

import asyncio
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from langchain_agent_skills._util.bridge import call_maybe_async
from langchain_agent_skills._util.content import PAGE_CHARACTERS
from langchain_agent_skills.execution.arguments import locate_files
from langchain_agent_skills.execution.pending import Outcome, PendingRun, Run
from langchain_agent_skills.execution.request import RunRequest, RunResult, Stream
from langchain_agent_skills.execution.standalone.output import Capture
from langchain_agent_skills.skill.functions import SkillFunction
from langchain_agent_skills.tools.context import CallContext
from langchain_agent_skills.tools.functions import run_function
from langchain_agent_skills.tools.workspaces import WorkingCopy, working_copy


async def execute(caller: CallContext, run: Run) -> Outcome:
    """Do a run that has been authorised and approved."""
    if run.function:
        return await _call_function(caller, run, run.function)
    return await _start_process(caller, run)


async def _call_function(caller: CallContext, run: Run, function: SkillFunction) -> Outcome:
    started = time.monotonic()
    output = await run_function(caller, function, run.function_arguments)
    if isinstance(output, bytes) and b"\0" in output:
        output = f"(binary, {len(output):,} bytes)"
    capture = Capture(PAGE_CHARACTERS)
    capture.feed(output if isinstance(output, bytes) else output.encode(errors="replace"))
    return Outcome(result=RunResult(stdout=capture.finish(), backend="in-process"), seconds=time.monotonic() - started)


async def _start_process(caller: CallContext, run: Run) -> Outcome:
    pending, skill = run.pending, run.pending.skill
    if skill:
        await skill.fetch()
    async with working_copy(caller, skill, run.grant) as copy:
        request = await asyncio.to_thread(_request, pending, copy)
        request = replace(request, on_output=partial(_stream_output, caller, pending), masked=copy.masked)
        request = replace(request, timeout=run.timeout, max_output=run.max_output)
        started = time.monotonic()
        result: RunResult = await call_maybe_async(caller.config.runner, request)
        seconds = time.monotonic() - started
    moved = [typed for typed, used in zip(pending.args, request.args, strict=True) if str(request.skill_dir) in used]
    return Outcome(
        result=result,
        seconds=seconds,
        workspace=request.workspace,
        changes=copy.changes,
        overlapped=copy.overlapped,
        notes=copy.notes,
        artifact=copy.artifact,
        from_skill=moved,
    )


def _request(pending: PendingRun, copy: WorkingCopy) -> RunRequest:
    request = replace(copy.request, command=pending.command, stdin=pending.stdin)
    if pending.skill is None:
        return request
    request = replace(request, skill_name=pending.skill.name, skill_dir=pending.skill.path)
    if pending.script is None:
        return request
    folder = Path(pending.skill.path or "")
    script = folder / pending.script
    named_places = {"workspace": None, "skill": folder, "script": script.parent}
    cwd = named_places[pending.cwd] if pending.cwd in named_places else copy.resolve(pending.cwd)
    return replace(request, script=script, cwd=cwd, args=locate_files(pending.args, folder, request.workspace, cwd))


def _stream_output(caller: CallContext, pending: PendingRun, stream: Stream, text: str) -> None:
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
