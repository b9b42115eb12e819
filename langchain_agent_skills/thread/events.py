"""The audit trail: each load, read, run and decision as a LangChain custom event and a log record."""

import asyncio
import logging
from contextlib import suppress
from typing import Any, Literal

from langchain_core.callbacks import adispatch_custom_event

from langchain_agent_skills.skill import Skill
from langchain_agent_skills.thread.caller import Caller

EVENT_NAME = "skill_event"
EventType = Literal["loaded", "read", "ran", "decided", "permission", "host_refused", "tool_called", "saved"]
logger = logging.getLogger("langchain_agent_skills.audit")


async def audit(caller: Caller, kind: EventType, skill: Skill | None, outcome: str, **details: Any) -> None:
    """Tell the application what happened.

    `details` holds names and numbers. Arguments, commands and output stay out, because they can hold a secret.
    """
    event = {
        "type": kind,
        "tenant": caller.tenant,
        "thread_id": caller.thread_id,
        "tool_call_id": caller.tool_runtime and caller.tool_runtime.tool_call_id,
        "skill": skill and skill.name,
        "digest": await _digest(skill),
        "outcome": outcome,
        **details,
    }
    logger.info("%s", event, extra={EVENT_NAME: event})
    with suppress(RuntimeError):  # outside a runnable, no one is listening
        await adispatch_custom_event(EVENT_NAME, event)


async def _digest(skill: Skill | None) -> str | None:
    if skill is None:
        return None
    try:
        return await asyncio.to_thread(skill.content_digest)
    except OSError:  # its files are gone, and the event must still be sent
        return None
