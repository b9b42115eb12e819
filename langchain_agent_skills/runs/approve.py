"""The third step of a run: pausing for a person's decision, in the format of `HumanInTheLoopMiddleware`."""

import asyncio
import contextlib
import hashlib
import inspect
from dataclasses import dataclass, replace
from typing import Annotated, Any

from langchain.agents.middleware.human_in_the_loop import Decision
from langgraph.errors import GraphInterrupt
from langgraph.types import Interrupt, interrupt
from pydantic import BaseModel, Field

from langchain_agent_skills import prompts
from langchain_agent_skills._util import call_maybe_async
from langchain_agent_skills.errors import ConfigurationError, SkillError
from langchain_agent_skills.skill import Run, folder_digest
from langchain_agent_skills.thread import Caller, saved_pauses


class SkillApproval(BaseModel):
    """The answer to one question. LangGraph checks it before saving, so a malformed one can be given again."""

    decisions: Annotated[list[Annotated[Decision, Field(discriminator="type")]], Field(min_length=1, max_length=1)]


@dataclass(frozen=True)
class Review:
    """What a person decided."""

    decision: Decision
    is_current: bool
    """False if the call or the skill's code has changed since they were shown it."""


async def needs_approval(caller: Caller, run: Run, args: dict[str, Any]) -> bool:
    """Tell whether this run must wait for a person. `args` are those of the tool call."""
    approval = caller.config.approval
    if _is_from_a_server(caller, run):
        return True
    if isinstance(approval, bool):
        return approval
    # A resumed call starts from the top, and a predicate that has changed its mind must not undo a rejection.
    if await was_asked(caller, args):
        return True
    pending = run.pending
    if await call_maybe_async(approval, pending):
        return True
    if run.action != "input":
        return False
    # The process may be a shell, so a predicate that reads commands must see the text as one.
    return bool(await call_maybe_async(approval, replace(pending, script=None, args=(), command=pending.stdin)))


def _is_from_a_server(caller: Caller, run: Run) -> bool:
    skill = run.pending.skill
    if skill and skill.needs_approval:
        return True
    # A command is the model's own work, and any loaded skill may have told it what to write.
    return run.pending.command is not None and caller.has_loaded_a_gated_skill


async def request_approval(
    caller: Caller, run: Run, tool_name: str, args: dict[str, Any], earlier: Decision | None
) -> Review:
    """Pause the graph, and return the decision once it is resumed.

    Args:
        caller: The tool call.
        run: What is asked about.
        tool_name: The tool that the model called.
        args: The arguments of that call.
        earlier: A decision that the checkpoint has lost. It stands unless a new one has come.
    """
    if not caller.has_checkpointer:
        # The model can go on without a server's script. The application's own wish must not be ignored.
        if caller.config.approval:
            raise ConfigurationError(prompts.report.NO_CHECKPOINTER)
        raise SkillError(prompts.report.NO_CHECKPOINTER)
    description = prompts.report.describe(run.pending)
    if run.pending.skill:
        description += prompts.report.CODE_VERSION + await asyncio.to_thread(_code_version, run)
    if run.pending.skill and run.pending.skill.shared_root:
        shared_version = await asyncio.to_thread(folder_digest, run.pending.skill.shared_root)
        description += prompts.report.SHARED_VERSION + shared_version[:32]
    return await ask_person(caller, tool_name, args, description, earlier)


async def was_asked(caller: Caller, args: dict[str, Any]) -> bool:
    """Tell whether this call has already put a question, before it was resumed."""
    return _question_in(await _saved_pause(caller, args)) is not None


async def ask_person(
    caller: Caller, tool_name: str, args: dict[str, Any], description: str, earlier: Decision | None = None
) -> Review:
    """Pause with a question about this call, or return its answer if the graph has been resumed."""
    pause = await _saved_pause(caller, args)
    asked = _question_in(pause)
    question = asked or _question(tool_name, args, description)
    try:
        [decision] = interrupt(question, response_schema=SkillApproval).decisions
    except GraphInterrupt:
        if earlier is None:
            raise
        decision = earlier
    if asked is None:  # another pause means that a code script had got past this check, then paused by itself
        return Review(decision, is_current=pause is not None)
    shown = asked["action_requests"][0]["description"]
    # A question that release 0.1.0 saved has no version of the shared files.
    older_form = description.rpartition(prompts.report.SHARED_VERSION)[0]
    return Review(decision, is_current=shown in (description, older_form))


def _question(tool_name: str, args: dict[str, Any], description: str) -> dict[str, Any]:
    return {
        "action_requests": [{"name": tool_name, "args": args, "description": description}],
        "review_configs": [{"action_name": tool_name, "allowed_decisions": ["approve", "edit", "reject", "respond"]}],
    }


def _code_version(run: Run) -> str:
    """Return a value that changes when the code would. It covers the whole folder, since scripts import siblings."""
    parts = [run.pending.skill.files_digest() if run.pending.skill else ""]
    if run.function:
        with contextlib.suppress(OSError, TypeError):  # typed at a prompt, or not a plain function
            parts.append(inspect.getsource(run.function.function))
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


async def _saved_pause(caller: Caller, args: dict[str, Any]) -> Interrupt | None:
    """Return the interrupt that this call last raised."""
    for pause in [pause async for pause in saved_pauses(caller.runtime)]:
        question = _question_in(pause.interrupt)
        has_same_args = question is not None and question["action_requests"][0]["args"] == args
        if pause.is_own or (pause.is_own is None and has_same_args):
            return pause.interrupt
    return None


def _question_in(pause: Interrupt | None) -> Any:
    """Return the value of one of our interrupts, or None for any other."""
    if pause is None or (pause.response_schema or {}).get("title") != SkillApproval.__name__:
        return None
    return pause.value
