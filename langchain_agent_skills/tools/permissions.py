"""`request_permission`: the model asks for hosts and packages, and the answer lasts for the conversation."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from langchain_agent_skills import prompts
from langchain_agent_skills._util import parse_entry
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.packages import Package, granted_packages, parse_package, survey_skill
from langchain_agent_skills.runners import RemoteRunner, SubprocessRunner
from langchain_agent_skills.runs import (
    BY_THE_MODEL,
    TOOL_NAME,
    Answer,
    Wish,
    answers_for,
    as_lists,
    ask_person,
    can_ask,
    keep_answers,
    keep_packages,
    parse_arguments,
    policy_verdicts,
    version_of,
    was_asked,
)
from langchain_agent_skills.skill import Grant, Skill
from langchain_agent_skills.thread import (
    Caller,
    Parameters,
    Reply,
    ToolSpec,
    Verdict,
    audit,
    checkpointer,
    take_turn,
)

__all__ = ["REQUEST_PERMISSION", "can_ask"]

_Names = Annotated[list[str], BeforeValidator(parse_arguments), Field(max_length=100)]


class PermissionParameters(Parameters):
    """The parameters of `request_permission`."""

    skill_name: str | None = Field(None, description="Leave it out only for commands that name no skill")
    reason: str = Field(description="Why, for the user to read")
    hosts: _Names = Field([], description='As in ["api.example.com"]')
    packages: _Names = Field([], description="Python packages")
    npm: _Names = Field([], description="npm packages")


@dataclass
class _Decision:
    """What is known of each wish of one call."""

    verdicts: dict[Wish, Verdict] = field(default_factory=dict)
    new: dict[Wish, Answer] = field(default_factory=dict)
    """The answers to remember."""
    unseen: list[Package] = field(default_factory=list)
    """The packages that the toolkit's `permissions` allowed without a person."""
    message: str | None = None

    def having(self, verdict: Verdict) -> list[Wish]:
        return [wish for wish, given in self.verdicts.items() if given == verdict]


async def _request_permission(caller: Caller, parameters: PermissionParameters) -> Reply:
    skill = await caller.confirmed_skill(parameters.skill_name) if parameters.skill_name else None
    named = list(_wishes(parameters))
    if parameters.hosts and isinstance(caller.config.runner, SubprocessRunner | RemoteRunner):
        raise SkillError(prompts.permissions.NO_LIST_OF_HOSTS)  # they would refuse every later run of the skill
    await take_turn(caller)
    if skill:
        await skill.fetch()
    digest = await version_of(skill)
    decision = await _decide_without_a_person(caller, skill, named, parameters.reason)
    if not decision.verdicts:
        raise SkillError(prompts.permissions.NOTHING_ASKED)
    await _ask_if_needed(caller, skill, digest, parameters, decision)

    # A package that no person saw is the model's own choice, like one that it installs with pip.
    await keep_packages(caller, BY_THE_MODEL, decision.unseen)
    facts = await keep_answers(caller, skill, digest, decision.new)
    allowed, refused = as_lists(decision.having(True)), as_lists(decision.having(False))
    for outcome, lists in (("allowed", allowed), ("refused", refused)):
        if any(lists.values()):
            await audit(caller, "permission", skill, outcome, **lists)
    text = prompts.permissions.outcome(skill, allowed, refused, decision.message)
    has_new_hosts = any(host in decision.new for host in allowed["hosts"])
    if skill and has_new_hosts and (await skill.grant.for_caller(caller.runtime)).holds_credential:
        text += "\n" + prompts.permissions.holds_a_credential(skill.name)
    return text, {"skill": skill and skill.name, "allowed": allowed, "refused": refused, "remember": facts}


def _wishes(parameters: PermissionParameters) -> Iterator[Wish]:
    text = ""
    try:
        for text in parameters.hosts:
            yield str(parse_entry(text))
        for text in parameters.packages:
            yield from filter(None, [parse_package("python", text)])
        for text in parameters.npm:
            yield from filter(None, [parse_package("npm", text)])
    except ValueError as error:
        raise SkillError(prompts.permissions.not_valid(text, str(error).partition("\n")[0])) from None


async def _decide_without_a_person(caller: Caller, skill: Skill | None, named: list[Wish], reason: str) -> _Decision:
    """Judge what the model named, and all else that the skill is known to need, so that one question covers both."""
    grant = skill.grant if skill else Grant()
    has, needs = set(granted_packages(grant)), set[Package]()
    if skill and skill.path:
        survey = await asyncio.to_thread(survey_skill, skill.path, skill.nested)
        needs = survey.declared | survey.undeclared
        if not skill.is_foreign:
            has |= survey.declared
    keys = {package.key for package in has}
    answers, decision = await answers_for(caller, skill), _Decision()

    def earlier_verdict(wish: Wish) -> bool | None:
        is_granted = grant.for_commands().allows_host(wish) if isinstance(wish, str) else wish.key in keys
        return is_granted or answers.verdict(wish)

    unsettled = []
    for wish in dict.fromkeys(named):
        verdict = earlier_verdict(wish)
        if verdict is None:
            unsettled.append(wish)
        else:
            decision.verdicts[wish] = verdict
    decision.verdicts |= await policy_verdicts(caller, skill, unsettled, reason)
    passed = [wish for wish in unsettled if decision.verdicts[wish] is True]
    decision.new = dict.fromkeys(passed, "allowed")
    decision.unseen = [wish for wish in passed if isinstance(wish, Package)]

    if decision.having("ask") or not named:
        others = [package for package in sorted(needs) if package not in named and earlier_verdict(package) is None]
        verdicts = await policy_verdicts(caller, skill, others)
        decision.verdicts |= {wish: verdict for wish, verdict in verdicts.items() if verdict == "ask"}
    return decision


async def _ask_if_needed(
    caller: Caller, skill: Skill | None, digest: str | None, parameters: PermissionParameters, decision: _Decision
) -> None:
    asked = decision.having("ask")
    args: dict[str, Any] = {"skill_name": skill and skill.name, "reason": parameters.reason, **as_lists(asked)}
    # A resumed call starts from the top, and a function that has changed its mind must not undo a refusal.
    if not asked and not await was_asked(caller, args):
        return
    if checkpointer() is None:
        raise SkillError(prompts.permissions.NO_CHECKPOINTER)
    is_privileged = skill is not None and (await skill.grant.for_caller(caller.runtime)).is_privileged
    question = prompts.permissions.question(skill, digest, as_lists(asked), parameters.reason, is_privileged)
    review = await ask_person(caller, TOOL_NAME, args, question)
    if not review.is_current:
        raise SkillError(prompts.permissions.CHANGED_WHILE_WAITING)

    approved: list[Wish] = []
    if review.decision["type"] == "approve":
        approved = asked
    elif review.decision["type"] == "edit":
        edited = {"reason": "", **review.decision["edited_action"]["args"]}
        approved = list(_wishes(REQUEST_PERMISSION.parse(edited)))
        # What the person wrote in cannot override the application's own refusal.
        verdicts = await policy_verdicts(caller, skill, [wish for wish in approved if wish not in asked])
        approved = [wish for wish in approved if verdicts.get(wish) is not False]
    else:
        decision.message = review.decision.get("message")
    named = set(_wishes(parameters))
    for wish in asked:
        decision.verdicts[wish], decision.new[wish] = False, "refused"
    for wish in approved:
        is_only_a_need = wish in asked and wish not in named
        decision.verdicts[wish], decision.new[wish] = True, "allowed" if is_only_a_need else "granted"


REQUEST_PERMISSION = ToolSpec(
    TOOL_NAME, prompts.permissions.DESCRIPTION, PermissionParameters, _request_permission, workspace_use="exclusive"
)
