"""The tools that run something, and the approval that may come first."""

import asyncio
import hashlib
import json
import os
import uuid
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any

from langchain.agents.middleware.human_in_the_loop import Decision
from langchain_core.runnables import ensure_config
from langgraph.constants import CONFIG_KEY_CHECKPOINTER
from langgraph.func import task
from langgraph.types import interrupt
from pydantic import BaseModel, Field

from langchain_agent_skills.objects.concurrency import call
from langchain_agent_skills.objects.errors import ConfigurationError, SkillError
from langchain_agent_skills.provider.caller import Caller
from langchain_agent_skills.provider.jobs import CommandParameters, Job, ScriptParameters, command_job, script_job
from langchain_agent_skills.provider.tool import Action, P, Reply

_ALREADY_STARTED = (
    "This run was approved and had started when its worker stopped. It may have done some or all of its work, "
    "so it was not started again. Check what it did, and call it again only if that is safe."
)


class Answer(BaseModel):
    """Checked by LangGraph before it is saved, so that a malformed answer can be given again."""

    decisions: Annotated[list[Annotated[Decision, Field(discriminator="type")]], Field(min_length=1, max_length=1)]


def _run_action(
    name: str, about: str, parameters: type[P], prepare: Callable[[Caller, P], Awaitable[Job]]
) -> Action[P]:
    async def act(caller: Caller, values: P) -> Reply:
        job = await prepare(caller, values)
        question = await _question(caller, job)
        if question is None:
            return await job.run()
        args = values.model_dump(exclude_unset=True)
        request = {
            "action_requests": [{"name": name, "args": args, "description": job.description}],
            "review_configs": [{"action_name": name, "allowed_decisions": ["approve", "edit", "reject", "respond"]}],
        }
        [decision] = interrupt(request, response_schema=Answer).decisions
        if decision["type"] == "respond":
            return decision["message"], {"decision": "respond"}
        if decision["type"] == "reject":
            reason = decision.get("message") or "Do not try it again unless they ask."
            raise SkillError(f"The user rejected this call, and nothing was run. {reason}")
        chosen, note = job, ""
        if decision["type"] == "edit":
            if decision["edited_action"]["name"] != name:
                raise SkillError(f"The user's edit named another tool than {name}, so nothing was run.")
            chosen = await prepare(caller, action.parse(decision["edited_action"]["args"]))
            note = f"The user edited this call to: {chosen.description}\n"
        record = hashlib.sha256(repr((question["token"], chosen.description)).encode()).hexdigest()
        content, artifact = await _run_once(caller, record, chosen, lambda: job.digest() == question["digest"])
        return f"{note}{content}", artifact | {"decision": decision["type"]}

    action = Action(name, about, parameters, act)
    return action


async def _question(caller: Caller, job: Job) -> dict[str, str] | None:
    """Decide whether to ask, and if so, pin down what is being asked about."""
    approval, skill = caller.setup.approval, job.pending.skill
    is_required = skill is not None and skill.needs_approval
    if not approval and not is_required:
        return None
    must_ask = is_required or approval is True or (callable(approval) and await call(approval, job.pending))
    if not ensure_config()["configurable"].get(CONFIG_KEY_CHECKPOINTER):
        if must_ask:
            # The model can go on without a remote skill's script. The application's own wish must not be ignored.
            raise (ConfigurationError if approval else SkillError)(
                "This run needs approval, which needs a checkpointer to pause with. "
                "Pass `checkpointer=` when creating the agent, and a `thread_id` in its config."
            )
        return None
    question = {"digest": await asyncio.to_thread(job.digest), "token": uuid.uuid4().hex} if must_ask else None
    # A resumed call starts from the top. The task's result is in the checkpoint, so the first question stands.
    pinned: Any = skill_approval(question)
    first: dict[str, str] | None = await asyncio.wrap_future(pinned)
    return first


@task
def skill_approval(question: dict[str, str] | None) -> dict[str, str] | None:
    return question


async def _run_once(caller: Caller, name: str, job: Job, is_unchanged: Callable[[], bool]) -> Reply:
    """After a crash LangGraph repeats a call with its approval, so a record on disk says whether it had started."""
    record = caller.workspace.records / f"run-{name}.json"

    def claim() -> Reply | None:
        if not record.exists() and not is_unchanged():
            raise SkillError("The skill's files changed while waiting for approval, so nothing was run. Call it again.")
        caller.workspace.path  # noqa: B018 - makes the records' folder too
        try:
            record.touch(exist_ok=False)
        except FileExistsError:
            if not (saved := record.read_text()):
                raise SkillError(_ALREADY_STARTED) from None
            content, artifact = json.loads(saved)
            return content, artifact
        return None

    if finished := await asyncio.to_thread(claim):
        return finished
    reply = await job.run()
    await asyncio.to_thread(_save, record, reply)
    return reply


def _save(record: Path, reply: Reply) -> None:
    draft = record.with_suffix(".draft")
    draft.write_text(json.dumps(reply))
    os.replace(draft, record)


RUN_SCRIPT = _run_action(
    "run_skill_script",
    "Run a skill's script, with no shell, in the workspace: the folder with the user's files and your outputs.",
    ScriptParameters,
    script_job,
)
RUN_COMMAND = _run_action(
    "run_workspace_command",
    "Run a bash command in the workspace, such as a program you wrote. Each command starts afresh there.",
    CommandParameters,
    command_job,
)
