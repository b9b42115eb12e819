"""Pausing for a person's decision, and running what they approved at most once."""

import asyncio
import hashlib
import json
import os
from pathlib import Path
from typing import Annotated, Any

from langchain.agents.middleware.human_in_the_loop import Decision
from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.constants import CONFIG_KEY_CHECKPOINTER
from langgraph.errors import GraphInterrupt
from langgraph.types import Interrupt, interrupt
from pydantic import BaseModel, Field

from langchain_agent_skills._util.bridge import call_maybe_async, has_sync_caller
from langchain_agent_skills.errors import ConfigurationError, SkillError
from langchain_agent_skills.tools.context import CallContext
from langchain_agent_skills.tools.jobs import Job
from langchain_agent_skills.tools.spec import Reply

_NO_CHECKPOINTER = (
    "This run needs approval, which needs a checkpointer to pause with. "
    "Pass `checkpointer=` when creating the agent, and a `thread_id` in its config."
)
_ALREADY_STARTED = (
    "This run was approved and had started when its worker stopped. It may have done some or all of its work, "
    "so it was not started again. Check what it did, and call it again only if that is safe."
)


class SkillApproval(BaseModel):
    """Checked by LangGraph before it is saved, so that a malformed answer can be given again."""

    decisions: Annotated[list[Annotated[Decision, Field(discriminator="type")]], Field(min_length=1, max_length=1)]


async def ask(caller: CallContext, job: Job, tool_name: str, args: dict[str, Any]) -> tuple[Decision, bool] | None:
    """Return None if no approval is needed. Otherwise pause, and return the decision and whether it is still
    about the same code."""
    approval, skill = caller.config.approval, job.pending.skill
    # A command is the model's own work, and any loaded skill may have told it what to write.
    authors = [skill, *caller.active.values()] if job.pending.command else [skill]
    is_required = any(author and author.needs_approval for author in authors)
    if not approval and not is_required:
        return None
    saver = ensure_config()["configurable"].get(CONFIG_KEY_CHECKPOINTER)
    # A resumed call starts from the top, and the question that was first put must stand.
    pause = await _saved_pause(caller, saver, args) if saver else None
    asked = pause.value if pause and _args_of(pause) else None
    if not (asked or is_required or isinstance(approval, bool) or await call_maybe_async(approval, job.pending)):
        return None
    if not saver:
        # The model can go on without a server's script. The application's own wish must not be ignored.
        raise (ConfigurationError if approval else SkillError)(_NO_CHECKPOINTER)
    description = job.description + (f"\nCode version: {await asyncio.to_thread(job.digest)}" if skill else "")
    question = {
        "action_requests": [{"name": tool_name, "args": args, "description": description}],
        "review_configs": [{"action_name": tool_name, "allowed_decisions": ["approve", "edit", "reject", "respond"]}],
    }
    [decision] = interrupt(asked or question, response_schema=SkillApproval).decisions
    if asked is None:  # another pause means that a code script had got past this check, then paused by itself
        return decision, pause is not None
    return decision, asked["action_requests"][0]["description"] == description


async def _saved_pause(caller: CallContext, saver: BaseCheckpointSaver[Any], args: dict[str, Any]) -> Interrupt | None:
    if (info := caller.runtime.execution_info) is None:
        return None
    namespace = info.checkpoint_ns.rpartition("|")[0]
    place = {"thread_id": info.thread_id, "checkpoint_ns": namespace, "checkpoint_id": info.checkpoint_id}
    config: RunnableConfig | None = RunnableConfig(configurable=place)
    is_earlier = False
    while config and (
        saved := await (call_maybe_async(saver.get_tuple, config) if has_sync_caller() else saver.aget_tuple(config))
    ):
        for task_id, _, written in saved.pending_writes or ():
            for pause in written if isinstance(written, list | tuple) else ():
                if isinstance(pause, Interrupt) and (
                    _args_of(pause) == args if is_earlier else task_id == info.task_id
                ):
                    return pause
        # `update_state` during a pause makes a new checkpoint with new tasks, and leaves the question in its parent.
        config, is_earlier = saved.parent_config if saved.metadata.get("source") == "update" else None, True
    return None


def _args_of(pause: Interrupt) -> Any:
    """The arguments that one of our questions was about. None for any other pause."""
    is_ours = (pause.response_schema or {}).get("title") == SkillApproval.__name__
    return pause.value["action_requests"][0]["args"] if is_ours else None


async def run_once(caller: CallContext, job: Job, *, is_current: bool) -> Reply:
    """After a crash LangGraph repeats a call with its approval, so a record on disk says whether it had started."""
    info = caller.runtime.execution_info
    identity = (info and info.checkpoint_ns, caller.tool_runtime.tool_call_id, job.description)
    record = caller.workspace.records / f"run-{hashlib.sha256(repr(identity).encode()).hexdigest()}.json"

    def claim() -> Reply | None:
        if not is_current and not record.exists():
            raise SkillError(
                "The call or the skill's files changed while waiting for approval, so nothing was run. Call it again."
            )
        caller.workspace.create()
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
    try:
        reply = await job.run()
    except GraphInterrupt:  # a code script that pauses by itself expects to be called again
        await asyncio.to_thread(record.unlink)
        raise
    await asyncio.to_thread(_save, record, reply)
    return reply


def _save(record: Path, reply: Reply) -> None:
    draft = record.with_suffix(".draft")
    draft.write_text(json.dumps(reply))
    os.replace(draft, record)
