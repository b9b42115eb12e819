"""The record of an approved run, which outlives a crash and a lost checkpoint, so that nothing runs twice."""

import asyncio
import contextlib
import hashlib
import json
import logging
from collections.abc import AsyncIterator

from langchain.agents.middleware.human_in_the_loop import Decision
from langgraph.errors import GraphInterrupt

from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.prompts import ALREADY_STARTED, describe
from langchain_agent_skills.skill import Run
from langchain_agent_skills.thread import Caller, Reply, workspace_of

logger = logging.getLogger("langchain_agent_skills")


class RunRecord:
    """What is known of one tool call: the decision, whether the run started, and its reply."""

    def __init__(self, caller: Caller, run: Run) -> None:
        info = caller.runtime.execution_info
        self._records = workspace_of(caller).records
        self._call = (info and info.checkpoint_ns, caller.tool_runtime.tool_call_id)
        self._description = describe(run.pending)
        self.decision: Decision | None = None
        """An approval that was given earlier. `earlier_reply` reads it."""

    async def earlier_reply(self) -> Reply | None:
        """Return the reply of a run that finished, or None if it never started.

        Raises:
            SkillError: If it started and did not finish.
        """
        if answer := await asyncio.to_thread(self._records.read, self._answer_name):
            self.decision, self._description = json.loads(answer)
        saved = await asyncio.to_thread(self._records.read, self._run_name)
        if saved is None:
            return None
        if not saved:
            raise SkillError(ALREADY_STARTED)
        content, artifact = json.loads(saved)
        return content, {"decision": "approve"} | artifact

    async def keep_decision(self, decision: Decision, run: Run) -> None:
        """Save an approval, and what it was for, which an edit changes."""
        self._description = describe(run.pending)
        await asyncio.to_thread(self._records.write, self._answer_name, json.dumps([decision, self._description]))

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Mark the run as started, or raise `SkillError` if another worker has."""
        if not await asyncio.to_thread(self._records.claim, self._run_name):
            raise SkillError(ALREADY_STARTED)
        try:
            yield
        except GraphInterrupt:  # a code script that pauses by itself expects to be called again
            await asyncio.to_thread(self._records.remove, self._run_name)
            raise

    async def keep_reply(self, reply: Reply) -> None:
        """Save the reply if that can be done. The model gets it either way."""
        try:
            await asyncio.to_thread(self._records.write, self._run_name, json.dumps(reply))
        except (OSError, SkillError) as error:
            logger.warning("The result of an approved run could not be recorded: %s", error)

    @property
    def _answer_name(self) -> str:
        return f"answer-{_hashed(self._call)}.json"

    @property
    def _run_name(self) -> str:
        return f"run-{_hashed((*self._call, self._description))}.json"


def _hashed(identity: object) -> str:
    return hashlib.sha256(repr(identity).encode()).hexdigest()
