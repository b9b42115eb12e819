"""The second step of a run: working out its rights, anew each time."""

from dataclasses import replace

from langchain_agent_skills.runs.answers import answers_for
from langchain_agent_skills.skill import Grant, Run
from langchain_agent_skills.thread import Caller


async def authorise(caller: Caller, run: Run) -> Run:
    """Return `run` with the rights that it has for this caller: the skill's grant, and the hosts allowed since."""
    skill = run.pending.skill
    grant = await skill.grant.for_caller(caller.runtime) if skill else Grant()
    if run.pending.command is not None:
        grant = grant.for_commands()
    if hosts := (await answers_for(caller, skill)).hosts:
        grant = grant.with_allowed_hosts(hosts)
    return replace(run, grant=grant)
