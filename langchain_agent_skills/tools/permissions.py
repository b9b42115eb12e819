"""`request_permission`: the model asks for hosts and packages, and the answer lasts for the conversation."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from langchain_agent_skills import prompts
from langchain_agent_skills._util import parse_entry
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.packages import Package, Program, granted_packages, parse_package, survey_skill
from langchain_agent_skills.runners import capabilities_of
from langchain_agent_skills.runs import (
    BY_THE_MODEL,
    PERMISSION_TOOL,
    Answer,
    HostOrPackage,
    answers_for,
    as_lists,
    ask_person,
    keep_answers,
    keep_packages,
    parse_arguments,
    policy_verdicts,
    version_of,
    was_asked,
)
from langchain_agent_skills.skill import Grant, Skill
from langchain_agent_skills.thread import Caller, Verdict, audit, take_turn
from langchain_agent_skills.tools.spec import Parameters, Reply, ToolSpec

_Names = Annotated[list[str], BeforeValidator(parse_arguments), Field(max_length=100)]


class PermissionParameters(Parameters):
    """The parameters of `request_permission`."""

    skill_name: str | None = Field(None, description=prompts.permissions.SKILL_NAME)
    reason: str = Field(description=prompts.permissions.REASON)
    hosts: _Names = Field([], description=prompts.permissions.HOSTS)
    packages: _Names = Field([], description=prompts.permissions.PACKAGES)
    npm: _Names = Field([], description=prompts.permissions.NPM)
    programs: _Names = Field([], description=prompts.permissions.PROGRAMS)


@dataclass
class _Decision:
    """What is known of each item of one call."""

    verdicts: dict[HostOrPackage, Verdict] = field(default_factory=dict)
    new: dict[HostOrPackage, Answer] = field(default_factory=dict)
    """The answers to remember."""
    by_person: set[HostOrPackage] = field(default_factory=set)
    unseen: list[Package] = field(default_factory=list)
    """The packages that the toolkit's `permissions` allowed without a person."""
    message: str | None = None

    def settle(self, item: HostOrPackage, answer: Answer) -> None:
        self.verdicts[item] = answer != "refused"
        self.new[item] = answer
        self.by_person.add(item)

    def having(self, verdict: Verdict) -> list[HostOrPackage]:
        return [item for item, given in self.verdicts.items() if given == verdict]


async def _request_permission(caller: Caller, parameters: PermissionParameters) -> Reply:
    skill = await caller.confirmed_skill(parameters.skill_name) if parameters.skill_name else None
    named = list(_requested(parameters))
    if parameters.hosts and not capabilities_of(caller.config.runner).host_lists:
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
    facts = await keep_answers(caller, skill, digest, decision.new, decision.by_person, parameters.reason)
    allowed, refused = as_lists(decision.having(True)), as_lists(decision.having(False))
    for outcome, lists in (("allowed", allowed), ("refused", refused)):
        if any(lists.values()):
            await audit(caller, "permission", skill, outcome, **lists)
    text = prompts.permissions.outcome(skill, allowed, refused, decision.message)
    has_new_hosts = any(host in decision.new for host in allowed["hosts"])
    if skill and has_new_hosts and (await skill.grant.for_caller(caller.runtime)).holds_credential:
        text += "\n" + prompts.permissions.holds_a_credential(skill.name)
    return text, {"skill": skill and skill.name, "allowed": allowed, "refused": refused, "remember": facts}


def _requested(parameters: PermissionParameters) -> Iterator[HostOrPackage]:
    text = ""
    try:
        for text in parameters.hosts:
            yield str(parse_entry(text))
        for text in parameters.packages:
            yield from filter(None, [parse_package("python", text)])
        for text in parameters.npm:
            yield from filter(None, [parse_package("npm", text)])
        for text in parameters.programs:
            yield Program.named(text)
    except ValueError as error:
        raise SkillError(prompts.permissions.not_valid(text, str(error).partition("\n")[0])) from None


async def _decide_without_a_person(
    caller: Caller, skill: Skill | None, named: list[HostOrPackage], reason: str
) -> _Decision:
    """Judge what the model named, and all else that the skill is known to need, so that one question covers both."""
    grant = skill.grant if skill else Grant()
    granted = set(granted_packages(grant))
    needs: set[Package] = set()
    if skill and skill.path:
        survey = await asyncio.to_thread(survey_skill, skill.path, skill.nested)
        needs = survey.declared | survey.undeclared
        if not skill.is_foreign:
            granted |= survey.declared
    keys = {package.key for package in granted}
    answers = await answers_for(caller, skill)
    decision = _Decision()

    def is_granted(item: HostOrPackage) -> bool:
        if isinstance(item, Program):
            return item in map(Program.named, grant.programs)
        return grant.for_commands().allows_host(item) if isinstance(item, str) else item.key in keys

    wanted = [item for item in dict.fromkeys(named) if not is_granted(item)]
    decision.verdicts = {item: True for item in named if item not in wanted}
    decision.verdicts |= await answers.verdicts(wanted)
    unsettled = [item for item in wanted if item not in decision.verdicts]
    decision.verdicts |= await policy_verdicts(caller, skill, unsettled, reason)
    passed = [item for item in unsettled if decision.verdicts[item] is True]
    decision.new = dict.fromkeys(passed, "allowed")
    decision.unseen = [item for item in passed if isinstance(item, Package)]

    if decision.having("ask") or not named:
        others = [package for package in sorted(needs) if package not in named and not is_granted(package)]
        others = [package for package in others if answers.about(package) is None]
        verdicts = await policy_verdicts(caller, skill, others)
        decision.verdicts |= {item: verdict for item, verdict in verdicts.items() if verdict == "ask"}
    return decision


async def _ask_if_needed(
    caller: Caller, skill: Skill | None, digest: str | None, parameters: PermissionParameters, decision: _Decision
) -> None:
    asked = decision.having("ask")
    args: dict[str, Any] = {"skill_name": skill and skill.name, "reason": parameters.reason, **as_lists(asked)}
    # A resumed call starts from the top, and a function that has changed its mind must not undo a refusal.
    if not asked and not await was_asked(caller, args):
        return
    if not caller.has_checkpointer:
        raise SkillError(prompts.permissions.NO_CHECKPOINTER)
    is_privileged = skill is not None and (await skill.grant.for_caller(caller.runtime)).is_privileged
    question = prompts.permissions.question(skill, digest, as_lists(asked), parameters.reason, is_privileged)
    review = await ask_person(caller, PERMISSION_TOOL, args, question)
    if not review.is_current:
        raise SkillError(prompts.permissions.CHANGED_WHILE_WAITING)

    approved: list[HostOrPackage] = []
    if review.decision["type"] == "approve":
        approved = asked
    elif review.decision["type"] == "edit":
        edited = {"reason": "", **review.decision["edited_action"]["args"]}
        approved = list(_requested(REQUEST_PERMISSION.parse(edited)))
        # What the person wrote in cannot override the application's own refusal.
        verdicts = await policy_verdicts(caller, skill, [item for item in approved if item not in asked])
        approved = [item for item in approved if verdicts.get(item) is not False]
    else:
        decision.message = review.decision.get("message")
    named = set(_requested(parameters))
    for item in asked:
        decision.settle(item, "refused")
    for item in approved:
        is_only_a_need = item in asked and item not in named
        decision.settle(item, "allowed" if is_only_a_need else "granted")


REQUEST_PERMISSION = ToolSpec(
    PERMISSION_TOOL,
    prompts.permissions.DESCRIPTION,
    PermissionParameters,
    _request_permission,
    workspace_use="exclusive",
)
