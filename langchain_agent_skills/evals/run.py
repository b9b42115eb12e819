"""Running a skill's cases, with the skill and without it."""

import asyncio
import os
import re
import shutil
import tempfile
import time
from collections.abc import Collection, Mapping
from contextlib import aclosing
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from langchain.agents import create_agent
from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from langchain_agent_skills import prompts
from langchain_agent_skills._util import run_sync
from langchain_agent_skills.errors import ConfigurationError
from langchain_agent_skills.evals.cases import EVALS_FOLDER, Case, read_cases
from langchain_agent_skills.evals.checks import grade_plainly
from langchain_agent_skills.evals.judge import grade_by_model
from langchain_agent_skills.evals.results import EvalReport, Grade, Outcome, Progress, Trial
from langchain_agent_skills.skill import Skill
from langchain_agent_skills.toolkit import SkillToolkit

DEFAULT_MAX_CALLS = 20
_THREAD = "eval"
StrPath = str | os.PathLike[str]


def evaluate_skill(skill: StrPath | Skill, model: str | BaseChatModel, **options: Any) -> EvalReport:
    """Run a skill's cases with it and without it, and grade them. `aevaluate_skill` describes the arguments.

    Example:
        ```python
        report = evaluate_skill("skills/unit-converter", "openai:gpt-6.1-terra", runs=3)
        print(report.spread("pass_rate"), report.delta("pass_rate"))
        ```
    """
    return run_sync(aevaluate_skill(skill, model, **options))


async def aevaluate_skill(
    skill: StrPath | Skill,
    model: str | BaseChatModel,
    *,
    judge: str | BaseChatModel | None = None,
    plain_only: bool = False,
    runs: int = 1,
    max_calls: int = DEFAULT_MAX_CALLS,
    file: StrPath | None = None,
    only: Collection[str | int] = (),
    output: StrPath | None = None,
    progress: Progress | None = None,
    **toolkit_options: Any,
) -> EvalReport:
    """Run a skill's cases with it and without it, each in a fresh workspace, and grade them.

    Args:
        skill: A skill's folder, or a `Skill`, such as one from `toolkit.list_skills()` with its grants.
        model: The agent's model.
        judge: Grades the assertions that code cannot. The default is `model`.
        plain_only: Leave those assertions ungraded, and call no judge.
        runs: How many times each case is run on each side.
        max_calls: The most model calls in one run. A run that needs more has no answer.
        file: The cases. The default is the skill's `evals/evals.json`.
        only: The ids of the cases to run. The default is all.
        output: A folder in which to keep the files that each run writes.
        progress: Called after each trial with it, the number done and the total.
        **toolkit_options: For both sides' `SkillToolkit`, such as `runner`. `workspace_tools` is on by default.

    Returns:
        Every trial, and their summary.

    Raises:
        ConfigurationError: The skill, its cases or an option is wrong. No model has been called then.
        Exception: Whatever a model raises in the first trial. A later failure is recorded in its trial.
    """
    if runs < 1 or max_calls < 1:
        raise ConfigurationError("`runs` and `max_calls` must be at least 1.")
    if not isinstance(skill, Skill):
        skill = await _skill_in(Path(skill))
    cases = await asyncio.to_thread(_chosen_cases, skill, file, {str(name) for name in only})
    if plain_only and not any(check.test for case in cases for check in case.checks):
        raise ConfigurationError("Every assertion needs a judge, so plain checks alone would grade nothing.")
    agent_model = await asyncio.to_thread(_as_model, model)
    judge_model = None if plain_only else await asyncio.to_thread(_as_model, judge or agent_model)
    options = {"workspace_tools": True, **toolkit_options}
    evaluation = _Evaluation(_without_cases(skill), agent_model, judge_model, max_calls, options, output)

    trials: list[Trial] = []
    planned = list(product(range(1, runs + 1), cases, (True, False)))
    for run, case, with_skill in planned:
        trial = Trial(case.id, with_skill, run, [])
        try:
            trial = await evaluation.carry_out(trial, case)
        except Exception as error:
            if not trials:
                raise
            # Only its kind, since a provider's message may quote the key.
            trial = replace(trial, assertion_results=_ungraded(case), error=type(error).__name__)
        trials.append(trial)
        if progress:
            progress(trial, len(trials), len(planned))
    return EvalReport(skill.name, trials)


def _ungraded(case: Case) -> list[Grade]:
    return [Grade(check.text, None, "plain" if check.test else "judge", "The run failed.") for check in case.checks]


async def _skill_in(path: Path) -> Skill:
    skills = await SkillToolkit(path).alist_skills()
    folder = await asyncio.to_thread(lambda: path.expanduser().resolve())
    for skill in skills:
        if len(skills) == 1 or skill.path == folder:
            return skill
    raise ConfigurationError(f"{path} holds {len(skills)} skills. Give one skill's folder.")


def _chosen_cases(skill: Skill, file: StrPath | None, only: set[str]) -> list[Case]:
    if file is None and skill.path is None:
        raise ConfigurationError(f"{skill.name!r} has no folder, so give its cases as `file`.")
    path = Path(file or Path(skill.path or "", EVALS_FOLDER, "evals.json"))
    cases = read_cases(path, skill.path or path.parent)
    ids = [case.id for case in cases]
    if unknown := only.difference(ids):
        raise ConfigurationError(f"{path} has no case {min(unknown)!r}. Its cases are {', '.join(ids[:50])}.")
    return [case for case in cases if case.id in only or not only]


def _as_model(model: str | BaseChatModel) -> BaseChatModel:
    return init_chat_model(model) if isinstance(model, str) else model


def _without_cases(skill: Skill) -> Skill:
    """Hide the expected answers from the agent, in the way that a skill inside another is hidden."""
    if skill.path is None:
        return skill
    neighbours = (*skill.neighbours, skill.path / EVALS_FOLDER)
    return skill.with_changes(nested=(*skill.nested, EVALS_FOLDER), neighbours=neighbours)


@dataclass(frozen=True)
class _Evaluation:
    skill: Skill
    model: BaseChatModel
    judge: BaseChatModel | None
    max_calls: int
    toolkit_options: Mapping[str, Any]
    output: StrPath | None

    async def carry_out(self, trial: Trial, case: Case) -> Trial:
        """Return `trial` with what happened in it."""
        root = await asyncio.to_thread(tempfile.TemporaryDirectory, ignore_cleanup_errors=True)
        try:
            options: dict[str, Any] = {**self.toolkit_options, "workspace_root": root.name}
            toolkit = SkillToolkit([self.skill] if trial.with_skill else [], **options)
            before = await asyncio.to_thread(_add_inputs, toolkit, case)
            request = prompts.judging.with_inputs(case.prompt, list(case.files))
            is_command = trial.with_skill and self.skill.user_only
            if is_command and not request.startswith(f"/{self.skill.name}"):
                request = f"/{self.skill.name} {request}"
            started = time.perf_counter()
            messages = await self._converse(toolkit, request)
            seconds = time.perf_counter() - started
            outcome = await asyncio.to_thread(_outcome, toolkit, messages, before)
            await asyncio.to_thread(self._keep_files, trial, outcome)
            grades = await self._grades(case, outcome)
        finally:
            await asyncio.to_thread(root.cleanup)

        replies = [message for message in messages if isinstance(message, AIMessage)]
        usages = [reply.usage_metadata["total_tokens"] for reply in replies if reply.usage_metadata]
        return replace(
            trial,
            assertion_results=grades,
            answer=outcome.answer,
            used_skill=is_command or any(_used(message, self.skill) for message in messages),
            calls=len(replies),
            tool_calls=sum(len(reply.tool_calls) for reply in replies),
            tokens=sum(usages) if usages else None,
            time_seconds=seconds,
            files=outcome.written,
        )

    async def _converse(self, toolkit: SkillToolkit, request: str) -> list[BaseMessage]:
        agent: Any = create_agent(self.model, middleware=[toolkit.middleware()])
        config = {"configurable": {"thread_id": _THREAD}, "recursion_limit": 10 * self.max_calls + 10}
        messages: list[BaseMessage] = []
        async with aclosing(
            agent.astream({"messages": [HumanMessage(request)]}, config, stream_mode="values")
        ) as states:
            async for state in states:
                messages = state["messages"]
                if sum(isinstance(message, AIMessage) for message in messages) >= self.max_calls:
                    break
        return messages

    async def _grades(self, case: Case, outcome: Outcome) -> list[Grade]:
        rest = [check for check in case.checks if check.test is None]
        judged = [Grade(check.text, None, "judge", "No judge was asked.") for check in rest]
        if rest and self.judge:
            judged = await grade_by_model(self.judge, case, rest, outcome)
        grades = []
        for check in case.checks:
            if check.test:
                grades.append(await asyncio.to_thread(grade_plainly, check, outcome))
            else:
                grades.append(judged.pop(0))
        return grades

    def _keep_files(self, trial: Trial, outcome: Outcome) -> None:
        if self.output is None:
            return
        side = "with_skill" if trial.with_skill else "without_skill"
        folder = Path(self.output, "eval-" + re.sub(r"[^\w-]", "_", trial.case)[:60], side, f"run-{trial.run}")
        for name in outcome.written:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(outcome.files[name], folder / name)


def _used(message: BaseMessage, skill: Skill) -> bool:
    """Tell whether this is the answer to a call that loaded, read or ran the skill."""
    artifact = getattr(message, "artifact", None)
    return isinstance(artifact, dict) and artifact.get("skill") == skill.name


def _add_inputs(toolkit: SkillToolkit, case: Case) -> Mapping[str, object]:
    """Copy in a case's files, and return a snapshot of the workspace."""
    workspace = toolkit.workspace(_THREAD)
    for name, file in case.files.items():
        workspace.add(file, name)
    return workspace.snapshot()


def _outcome(toolkit: SkillToolkit, messages: list[BaseMessage], before: Mapping[str, object]) -> Outcome:
    workspace = toolkit.workspace(_THREAD)
    after = workspace.snapshot()
    files = {name: workspace.resolve(name) for name in workspace.files()}
    files = {name: path for name, path in files.items() if path.is_file() and os.access(path, os.R_OK)}
    last = messages[-1]
    answer = last.text if isinstance(last, AIMessage) and not last.tool_calls else ""
    return Outcome(answer, messages, files, [name for name in files if after.get(name) != before.get(name)])
