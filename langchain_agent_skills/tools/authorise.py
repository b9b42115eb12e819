"""The second step of a run: working out its rights, anew each time."""

from dataclasses import replace

from langchain_agent_skills.execution.pending import Run
from langchain_agent_skills.tools.context import CallContext


async def authorise(caller: CallContext, run: Run) -> Run:
    """Return `run` with the rights that it has for this caller."""
    skill = run.pending.skill
    if skill is None:
        return run
    grant = await skill.grant.for_caller(caller.runtime)
    if run.pending.command is not None:
        grant = grant.for_commands()
    return replace(run, grant=grant)
