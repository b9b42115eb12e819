"""The path of a run: resolve, authorise, approve, execute, report.

Scripts, code scripts and commands all take it. Each step is a function over plain data, in a file of its own.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from langchain_agent_skills import prompts
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.runs.approve import needs_approval, request_approval
from langchain_agent_skills.runs.authorise import authorise
from langchain_agent_skills.runs.execute import execute_run
from langchain_agent_skills.runs.record import Report, RunRecord
from langchain_agent_skills.runs.resolve import Call, resolve
from langchain_agent_skills.skill import PendingRun, Run
from langchain_agent_skills.thread import Caller, audit, undo_abandoned_runs, wait_for_earlier_calls, wait_for_resume


@dataclass(frozen=True)
class ApprovalForm:
    """How a call is shown to the person who approves it, and how their edit is read back."""

    tool_name: str
    args: dict[str, Any]
    read_edit: Callable[[dict[str, Any]], Call]
    decide: Callable[[PendingRun], Awaitable[bool]] | None = None
    """Answers at once, for a call from Python, which has no graph to pause."""


async def perform(caller: Caller, call: Call, form: ApprovalForm) -> Report:
    """Take a script or a command through every step, and return the report.

    Raises:
        SkillError: If nothing was run. A script that fails gets a report like any other.
    """
    run = await resolve(caller, call)
    is_its_turn = await wait_for_earlier_calls(caller, "shared" if run.function else "exclusive")
    run = await authorise(caller, run)
    gives_nothing_to_do = run.action in ("output", "stop")
    if not gives_nothing_to_do and await needs_approval(caller, run, form.args):
        if form.decide:
            return await _run_if_decided(caller, run, form.decide)
        # It asks even behind a paused call, so that a person sees the whole batch at once.
        return await _run_if_approved(caller, run, form, is_its_turn)
    if not is_its_turn:
        wait_for_resume()
    if not caller.has_checkpointer:  # nothing can resume
        return await _execute_and_report(caller, run)
    return await RunRecord(caller, run, needs_approval=False).run_once(lambda: _execute_and_report(caller, run))


async def _run_if_decided(caller: Caller, run: Run, decide: Callable[[PendingRun], Awaitable[bool]]) -> Report:
    decision = "approve" if await decide(run.pending) else "reject"
    await audit(caller, "decided", run.pending.skill, decision, script=run.pending.script)
    if decision == "reject":
        raise SkillError(prompts.report.NOT_APPROVED)
    text, artifact = await _execute_and_report(caller, run)
    return text, artifact | {"decision": decision}


async def _run_if_approved(caller: Caller, run: Run, form: ApprovalForm, is_its_turn: bool) -> Report:
    record = RunRecord(caller, run, needs_approval=True)
    if report := await record.earlier_report():
        return report

    review = await request_approval(caller, run, form.tool_name, form.args, record.decision)
    decision = review.decision
    if decision != record.decision:
        await audit(caller, "decided", run.pending.skill, decision["type"], script=run.pending.script)
    # This may be the replay of a question that was once approved.
    if decision["type"] == "respond":
        return "\n".join([decision["message"], *await undo_abandoned_runs(caller)]), {"decision": "respond"}
    if decision["type"] == "reject":
        notes = await undo_abandoned_runs(caller)
        raise SkillError("\n".join([prompts.report.rejected(decision.get("message")), *notes]))
    if not review.is_current:
        raise SkillError(prompts.report.CHANGED_WHILE_WAITING)

    preface = ""
    if decision["type"] == "edit":
        edit = decision["edited_action"]
        if edit["name"] != form.tool_name:
            raise SkillError(prompts.report.edited_to_another_tool(form.tool_name))
        run = await resolve(caller, form.read_edit(edit["args"]))
        run = await authorise(caller, run)
        preface = prompts.report.edited(run.pending)

    await record.keep_decision(decision, run)
    if not is_its_turn:
        wait_for_resume()

    async def start() -> Report:
        text, artifact = await _execute_and_report(caller, run)
        return preface + text, artifact | {"decision": decision["type"]}

    return await record.run_once(start)


async def _execute_and_report(caller: Caller, run: Run) -> Report:
    skill, script = run.pending.skill, run.pending.script
    try:
        outcome = await execute_run(caller, run)
    except (SkillError, OSError):
        await audit(caller, "ran", skill, "error", script=script, exit_code=None)
        raise
    result = outcome.result
    for host in result.refused_hosts:
        await audit(caller, "host_refused", skill, "refused", script=script, host=host)
    details: dict[str, Any] = {"script": script, "exit_code": result.exit_code}
    if "process_id" in outcome.artifact:
        details |= {"process_id": outcome.artifact["process_id"], "action": run.action or "start"}
    await audit(caller, "ran", skill, prompts.report.verdict(result), **details)
    return prompts.report.text_of(run, outcome, caller.is_plain), prompts.report.artifact_of(run.pending, outcome)
