"""The record of a run, kept outside the checkpoint so that the run does not start twice when its thread resumes.

A record is named after its task. A replay from an earlier checkpoint has new tasks, so it runs again.
"""

import asyncio
import hashlib
import itertools
import json
import logging
from collections.abc import Awaitable, Callable, Iterator
from functools import cached_property
from typing import Any

from langchain.agents.middleware.human_in_the_loop import Decision
from langgraph.errors import GraphBubbleUp

from langchain_agent_skills import prompts
from langchain_agent_skills._util import LRU
from langchain_agent_skills.errors import ConfigurationError, SkillError
from langchain_agent_skills.skill import Run
from langchain_agent_skills.thread import Caller, current_step, records_of
from langchain_agent_skills.workspace import Records

Report = tuple[str, dict[str, Any]]
"""What the model reads about a run, and the plain data that the application gets."""
KEPT = 200
"""How many records outlast a pruning. Only a thread's latest steps can be resumed."""
_PRUNED_ONCE_IN = 16
_FOLDER = "runs"
_repeats: LRU[Iterator[int]] = LRU(10_000)
logger = logging.getLogger("langchain_agent_skills")


class RunRecord:
    """What is known of one tool call: the decision, whether the run started, and its report."""

    def __init__(self, caller: Caller, run: Run, *, needs_approval: bool) -> None:
        info = caller.runtime.execution_info
        self._caller = caller
        self._needs_approval = needs_approval
        self._step = info.checkpoint_id if info else ""
        self._call: tuple[object, ...] = (info and info.checkpoint_ns, caller.tool_runtime.tool_call_id)
        self._description = prompts.report.describe(run.pending)
        self.decision: Decision | None = None
        """An approval that was given earlier. `earlier_report` reads it."""
        # Middleware may try a call again on purpose. That is a run of its own, unless a person approved just one.
        if not needs_approval and (repeat := self._count_repeat()):
            self._call += (repeat,)

    async def earlier_report(self) -> Report | None:
        """Return the report of an approved run that finished, or None if it never started.

        Raises:
            SkillError: If it started and did not finish.
        """
        if answer := await asyncio.to_thread(self._read, self._answer_name):
            self.decision, self._description = json.loads(answer)
        saved = await asyncio.to_thread(self._read, self._run_name)
        if saved is None:
            return None
        content, artifact = _report_in(saved)
        return content, {"decision": "approve"} | artifact

    async def keep_decision(self, decision: Decision, run: Run) -> None:
        """Save an approval, and what it was for, which an edit changes."""
        self._description = prompts.report.describe(run.pending)
        await asyncio.to_thread(self._write, self._answer_name, [decision, self._description])

    async def run_once(self, start: Callable[[], Awaitable[Report]]) -> Report:
        """Return the report of `start`, which is called only if no worker has called it before.

        Raises:
            SkillError: If it failed, or had started and did not finish.
        """
        saved = await asyncio.to_thread(self._claim)
        if saved is not None:
            return _report_in(saved)
        try:
            report = await start()
        except (GraphBubbleUp, ConfigurationError):  # a code script that pauses, say, expects to be called again
            await asyncio.to_thread(self._records.remove, self._path(self._run_name))
            raise
        except SkillError as error:
            await asyncio.to_thread(self._finish, {"error": str(error)})
            raise
        await asyncio.to_thread(self._finish, report)
        return report

    def _claim(self) -> str | None:
        """Mark the run as started, or return the record of the worker that has."""
        try:
            if self._records.claim(self._path(self._run_name)):
                return None
        except OSError:
            if self._needs_approval:
                raise
            # A full disk must not stop the command that frees it.
            return self._records.read(self._path(self._run_name))
        return self._records.read(self._path(self._run_name)) or ""

    def _finish(self, ending: object) -> None:
        """Save how the run ended if that can be done. The model is told either way."""
        try:
            self._write(self._run_name, ending)
            if int(_hashed(self._call), 16) % _PRUNED_ONCE_IN == 0:  # listing costs more than writing
                self._prune()
        except (OSError, SkillError) as error:
            logger.warning("The result of a run could not be recorded: %s", error)

    def _prune(self) -> None:
        for name in self._records.names_in(_FOLDER)[:-KEPT]:
            if name < self._step:  # checkpoint ids sort by time
                self._records.remove(f"{_FOLDER}/{name}")

    def _count_repeat(self) -> int:
        """Return how often this call has been made since its step was last started or resumed."""
        step = current_step()
        key = (step and step.attempt, *self._call, _hashed(self._description))
        return next(_repeats.get_or_make(key, itertools.count))

    def _read(self, name: str) -> str | None:
        saved = self._records.read(self._path(name))
        return self._records.read(name) if saved is None else saved  # where workspaces before version 3 have it

    def _write(self, name: str, value: object) -> None:
        self._records.write(self._path(name), json.dumps(value))

    def _path(self, name: str) -> str:
        return f"{_FOLDER}/{self._step}-{name}"

    @cached_property
    def _records(self) -> Records:
        return records_of(self._caller)

    @property
    def _answer_name(self) -> str:
        return f"answer-{_hashed(self._call)}.json"

    @property
    def _run_name(self) -> str:
        return f"run-{_hashed((*self._call, self._description))}.json"


def _report_in(saved: str) -> Report:
    if not saved:
        raise SkillError(prompts.report.ALREADY_STARTED)
    ending = json.loads(saved)
    if isinstance(ending, dict):
        raise SkillError(ending["error"])
    content, artifact = ending
    return content, artifact


def _hashed(identity: object) -> str:
    return hashlib.sha256(repr(identity).encode()).hexdigest()
