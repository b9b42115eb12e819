"""Telling the pins that a source gave out from those that a client wrote.

A pin describes a whole skill, with the addresses of its files. So one counts only if this process has seen the tenant
load it, or the records of the thread's workspace say that another worker has.
"""

import asyncio
import hashlib
import logging
from collections.abc import Iterable

from langchain_agent_skills._util import LRU
from langchain_agent_skills.thread import compat
from langchain_agent_skills.thread.config import ToolkitConfig

_seen: LRU[bool] = LRU(10_000)
logger = logging.getLogger("langchain_agent_skills")


async def vouch_for(config: ToolkitConfig, tenant: str | None, pin: str) -> None:
    """Record that a source gave this pin to the running conversation."""
    name, thread_id = _record_name(pin), compat.thread_id()
    _seen.put((config.workspace_root, tenant, name), True)
    if thread_id is None:
        return
    try:
        await asyncio.to_thread(config.workspace(thread_id, tenant).records.write, name, "")
    except OSError as error:
        logger.warning("Other workers will not hold this version of a server's skill: %s", error)


async def proven(config: ToolkitConfig, tenant: str | None, pins: Iterable[object]) -> frozenset[str]:
    """Return those of `pins` that were vouched for."""
    return frozenset([pin for pin in pins if isinstance(pin, str) and await _is_proven(config, tenant, pin)])


async def _is_proven(config: ToolkitConfig, tenant: str | None, pin: str) -> bool:
    name, thread_id = _record_name(pin), compat.thread_id()
    key = (config.workspace_root, tenant, name)
    if _seen.get(key):
        return True
    if thread_id is None or await asyncio.to_thread(config.workspace(thread_id, tenant).records.read, name) is None:
        return False
    return _seen.put(key, True)


def _record_name(pin: str) -> str:
    return "pins/" + hashlib.sha256(pin.encode(errors="replace")).hexdigest()
