"""The path of a run: resolve, authorise, approve, execute, report.

Scripts, code scripts and commands all take it. Each step is a function over plain data, in a file of its own.
"""

from dataclasses import replace
from typing import Any

from langchain_agent_skills import prompts
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.runs.approval import needs_approval, request_approval
from langchain_agent_skills.runs.authorise import authorise
from langchain_agent_skills.runs.execute import execute
from langchain_agent_skills.runs.resolve import CommandParameters, ScriptParameters, resolve
from langchain_agent_skills.runs.run_record import RunRecord
from langchain_agent_skills.skill import Run
from langchain_agent_skills.thread import (
    Caller,
    Parameters,
    Reply,
    ToolSpec,
    audit,
    wait_for_earlier_calls,
    wait_for_resume,
)


async def _run_script(caller: Caller, parameters: ScriptParameters) -> Reply:
    return await _run(caller, RUN_SCRIPT, parameters, await resolve(caller, parameters))


async def _run_command(caller: Caller, parameters: CommandParameters) -> Reply:
    return await _run(caller, RUN_COMMAND, parameters, await resolve(caller, parameters))


async def run_command(caller: Caller, command: str, timeout: float | None, max_output: int | None) -> Reply:
    """Run a command for another library's tool, by the same path and with limits of its own."""
    parameters = RUN_COMMAND.parse({"command": command})
    run = replace(await resolve(caller, parameters), timeout=timeout, max_output=max_output)
    return await _run(caller, RUN_COMMAND, parameters, run)


async def _run(caller: Caller, tool: ToolSpec[Any], parameters: Parameters, run: Run) -> Reply:
    is_its_turn = await wait_for_earlier_calls(caller, "shared" if run.function else "exclusive")
    run = await authorise(caller, run)
    args = parameters.model_dump(exclude_unset=True)
    if await needs_approval(caller, run, args):
        # It asks even behind a paused call, so that a person sees the whole batch at once.
        return await _run_if_approved(caller, tool, args, run, is_its_turn)
    if not is_its_turn:
        wait_for_resume()
    return await _execute_and_report(caller, run)


async def _run_if_approved(
    caller: Caller, tool: ToolSpec[Any], args: dict[str, Any], run: Run, is_its_turn: bool
) -> Reply:
    record = RunRecord(caller, run)
    if reply := await record.earlier_reply():
        return reply

    review = await request_approval(caller, run, tool.name, args, record.decision)
    decision, preface = review.decision, ""
    if decision != record.decision:
        await audit(caller, "decided", run.pending.skill, decision["type"], script=run.pending.script)
    if decision["type"] == "respond":
        return decision["message"], {"decision": "respond"}
    if decision["type"] == "reject":
        raise SkillError(prompts.report.rejected(decision.get("message")))
    if not review.is_current:
        raise SkillError(prompts.report.CHANGED_WHILE_WAITING)
    if decision["type"] == "edit":
        if decision["edited_action"]["name"] != tool.name:
            raise SkillError(prompts.report.edited_to_another_tool(tool.name))
        run = await authorise(caller, await resolve(caller, tool.parse(decision["edited_action"]["args"])))
        preface = prompts.report.edited(run.pending)

    await record.keep_decision(decision, run)
    if not is_its_turn:
        wait_for_resume()
    async with record.running():
        text, artifact = await _execute_and_report(caller, run)
    reply = f"{preface}{text}", artifact | {"decision": decision["type"]}
    await record.keep_reply(reply)
    return reply


async def _execute_and_report(caller: Caller, run: Run) -> Reply:
    skill, script = run.pending.skill, run.pending.script
    try:
        outcome = await execute(caller, run)
    except (SkillError, OSError):
        await audit(caller, "ran", skill, "error", script=script, exit_code=None)
        raise
    result = outcome.result
    for host in result.refused_hosts:
        await audit(caller, "host_refused", skill, "refused", script=script, host=host)
    await audit(caller, "ran", skill, prompts.report.verdict(result), script=script, exit_code=result.exit_code)
    return prompts.report.text_of(run, outcome), prompts.report.artifact_of(run.pending, outcome)


RUN_SCRIPT = ToolSpec(
    "run_skill_script",
    "Run a skill's script, with no shell, in the workspace: this conversation's folder, with the user's files. "
    "The skill's own folder is read-only.",
    ScriptParameters,
    _run_script,
    workspace_use="exclusive",
    runs_code=True,
)
RUN_COMMAND = ToolSpec(
    "run_workspace_command",
    "Run a bash command in the workspace, such as a program you wrote. Each starts afresh there. Files in it, "
    "in ~ and in /tmp last. pip install and npm install work, but by default there is no other network. "
    "Batched calls run in order.",
    CommandParameters,
    _run_command,
    workspace_use="exclusive",
    runs_code=True,
)
