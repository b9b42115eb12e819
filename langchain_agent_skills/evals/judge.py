"""Having a model grade the assertions that code cannot."""

import asyncio
import re
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from langchain_agent_skills import prompts
from langchain_agent_skills._util import sendable
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.evals.cases import Case
from langchain_agent_skills.evals.checks import Check
from langchain_agent_skills.evals.results import Grade, Outcome

SHOWN_FILES = 10
_NAMED_FILES = 100
_VERDICT = re.compile(r"^\W*(\d+)\W+(PASS|FAIL)(?:ED)?\b\W*(.*)", re.IGNORECASE | re.MULTILINE)


async def grade_by_model(judge: BaseChatModel, case: Case, checks: list[Check], outcome: Outcome) -> list[Grade]:
    """Grade `checks` in one call. One on which the judge gives no clear verdict is left ungraded."""
    record, images = await asyncio.to_thread(_record, case, outcome)
    request = sendable(prompts.judging.grading_request(record, [check.text for check in checks]))
    sees_images = images and (judge.profile or {}).get("image_inputs")
    question = HumanMessage([{"type": "text", "text": request}, *images] if sees_images else request)
    reply = await judge.ainvoke([SystemMessage(prompts.judging.JUDGE), question])

    verdicts: dict[str, dict[bool, str]] = {}
    for number, verdict, evidence in _VERDICT.findall(reply.text):
        verdicts.setdefault(number, {})[verdict.upper() == "PASS"] = evidence.strip()
    grades = []
    for number, check in enumerate(checks, 1):
        given = verdicts.get(str(number), {})
        if len(given) == 1:
            [(passed, evidence)] = given.items()
            grades.append(Grade(check.text, passed, "judge", evidence))
        else:
            grades.append(Grade(check.text, None, "judge", "The judge gave no clear verdict."))
    return grades


def _record(case: Case, outcome: Outcome) -> tuple[dict[str, Any], list[Any]]:
    """The run as the judge reads it, and the pictures that it made."""
    files: dict[str, str | None] = dict.fromkeys(outcome.written[:_NAMED_FILES])
    images: list[Any] = []
    for name in outcome.written[:SHOWN_FILES]:
        try:
            content = prompts.pages.present(outcome.read(name), name)
        except SkillError as error:
            content = str(error)
        if isinstance(content, list):
            images += content
            content = content[0]["text"]
        files[name] = content
    record = prompts.judging.record(case.prompt, case.expected_output, _steps(outcome), files, outcome.answer)
    return record, images


def _steps(outcome: Outcome) -> list[dict[str, str]]:
    """Each tool call, with its result."""
    results = {message.tool_call_id: message.text for message in outcome.messages if isinstance(message, ToolMessage)}
    steps = []
    for message in outcome.messages:
        if isinstance(message, AIMessage):
            for call in message.tool_calls:
                steps.append(prompts.judging.step(call["name"], call["args"], results.get(call["id"] or "", "")))
    return steps
