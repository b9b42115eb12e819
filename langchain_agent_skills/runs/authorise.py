"""The second step of a run: working out its rights, anew each time.

They come from the application's grant, the toolkit's `permissions`, and the answers that the conversation has had.
A client can write anything into a thread, so an answer counts only if the workspace's records vouch for it.
"""

import asyncio
import hashlib
import json
import uuid
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from langchain_agent_skills._util import call_maybe_async, is_listed, parse_entry
from langchain_agent_skills.packages import Package, Program, Registry, as_listed, valid_packages
from langchain_agent_skills.skill import Grant, Run, Skill
from langchain_agent_skills.sources import callback_error
from langchain_agent_skills.thread import (
    Caller,
    PermissionRequest,
    ToolkitConfig,
    Verdict,
    latest_calls,
    messages_of,
    records_of,
    remembered,
)

PERMISSION_TOOL = "request_permission"
HostOrPackage = str | Package | Program
Answer = Literal["granted", "allowed", "refused"]
"""What a person `granted`, every run of the skill gets. What is `allowed`, a run gets if it needs it."""
_PREFIX = "permission:"
_PROOFS = "permissions"
"""The records that vouch for answers. Each is named by the hash of a subject, then that of its latest answer."""


async def authorise(caller: Caller, run: Run) -> Run:
    """Return `run` with the rights that it has for this caller: the skill's grant, and the hosts allowed since."""
    skill = run.pending.skill
    grant = await skill.grant.for_caller(caller.runtime) if skill else Grant()
    if run.pending.command is not None or run.is_shared_script:
        grant = grant.for_commands()
    if run.function or grant.network or grant.holds_credential:  # no allowed host would change what it reaches
        return replace(run, grant=grant)
    answers = await answers_for(caller, skill)
    verdicts = await answers.verdicts(answers.hosts)
    if hosts := [host for host in answers.hosts if verdicts[host] is True]:
        grant = grant.with_allowed_hosts(hosts)
    return replace(run, grant=grant)


def can_ask(config: ToolkitConfig) -> bool:
    """Tell whether a request for permission has anyone to go to."""
    return config.permissions == "ask" or callable(config.permissions)


@dataclass(frozen=True)
class Given:
    """One answer, and the request that it was given to."""

    answer: Answer
    is_by_person: bool
    """False if the toolkit's `permissions` gave it alone."""
    reason: str
    request_id: str


@dataclass(frozen=True)
class Answers:
    """The answers of one conversation, for one tenant and one version of one skill."""

    caller: Caller
    skill: Skill | None
    given: Mapping[HostOrPackage, Given]

    @property
    def hosts(self) -> list[str]:
        """The hosts that were allowed. `verdicts` says which still are."""
        return [item for item, given in self.given.items() if isinstance(item, str) and given.answer != "refused"]

    def packages(self, imported: Container[tuple[Registry, str]]) -> list[Package]:
        """Return the packages for every run, and the allowed ones that are named like a module in `imported`."""
        packages = []
        for item, given in self.given.items():
            if not isinstance(item, Package) or given.answer == "refused":
                continue
            if given.answer == "granted" or (item.registry, item.name) in imported:
                packages.append(item)
        return packages

    async def verdicts(self, items: Iterable[HostOrPackage]) -> dict[HostOrPackage, Verdict]:
        """Return what holds now for those of `items` that were answered. The application's refusal overrules a yes."""
        verdicts: dict[HostOrPackage, Verdict] = {}
        allowed_together: dict[Given, list[HostOrPackage]] = {}
        for item in items:
            given = self.about(item)
            if given is None:
                continue
            if given.answer == "refused":
                verdicts[item] = False
            else:
                allowed_together.setdefault(given, []).append(item)
        for given, group in allowed_together.items():
            verdicts |= await self._ask_policy_again(given, group)
        return verdicts

    async def _ask_policy_again(self, given: Given, items: list[HostOrPackage]) -> dict[HostOrPackage, Verdict]:
        verdicts = await policy_verdicts(self.caller, self.skill, items, given.reason, was_allowed=True)
        for item in items:
            if verdicts[item] == "ask" and given.is_by_person:
                verdicts[item] = True
            elif verdicts[item] is not True and len(items) > 1:  # one that is refused does not cost the others
                verdicts |= await self._ask_policy_again(given, [item])
        return verdicts

    def about(self, item: HostOrPackage) -> Given | None:
        """Return the answer that covers `item`, or None if it was never asked about."""
        if item in self.given:
            return self.given[item]
        if isinstance(item, str):
            return self._about_host(item)
        return self._about_package(item) if isinstance(item, Package) else None

    def _about_host(self, host: str) -> Given | None:
        entry = parse_entry(host)
        for other in (*self.hosts, *self.given):
            if isinstance(other, str) and is_listed(entry, [other]):
                return self.given[other]
        return None

    def _about_package(self, package: Package) -> Given | None:
        every_version = self.given.get(Package(package.registry, package.name, package.name))
        if every_version and every_version.answer != "refused":
            return every_version
        for other, given in self.given.items():
            if given.answer == "refused" and isinstance(other, Package) and other.key == package.key:
                return given
        return None


async def answers_for(caller: Caller, skill: Skill | None) -> Answers:
    """Return what has been answered about `skill`, or about commands that name none."""
    given: dict[HostOrPackage, Given] = {}
    if not can_ask(caller.config):
        return Answers(caller, skill, given)
    facts = _shared_with_parent(caller, remembered(caller.state))
    own = await asyncio.to_thread(_proven_answers, caller, facts, skill.name if skill else None)
    digest = await version_of(skill) if own else None
    for fact in own:
        if fact["digest"] == digest:
            answer = Given(fact["answer"], fact["is_by_person"], fact["reason"], fact["request_id"])
            given |= dict.fromkeys(_from_lists(fact), answer)
    return Answers(caller, skill, given)


def _proven_answers(caller: Caller, facts: Mapping[str, Any], skill_name: str | None) -> list[dict[str, Any]]:
    """Return the answers about a skill that were really given in this tenant's conversation. It blocks."""
    facts = {**facts, **_answers_in_this_batch(caller)}
    claimed = [fact for fact in answers_in(facts) if fact.get("skill") == skill_name]
    if not claimed:
        return []
    proofs = {name.partition("-")[2] for name in records_of(caller).names_in(_PROOFS)}
    return [fact for fact in claimed if _hashed(fact) in proofs]


def answers_in(facts: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the answers among what a thread remembers, as `keep_answers` wrote them."""
    return [fact for key, fact in facts.items() if key.startswith(_PREFIX) and isinstance(fact, dict)]


def _from_lists(lists: Mapping[str, Any]) -> Iterator[HostOrPackage]:
    """Yield what `as_lists` was given."""
    yield from lists["hosts"]
    yield from valid_packages("python", lists["packages"])
    yield from valid_packages("npm", lists["npm"])
    yield from map(Program.named, lists.get("programs", ()))


def as_lists(items: Iterable[HostOrPackage]) -> dict[str, list[str]]:
    """Return `items` as plain data: `hosts`, `packages` and `npm`, and `programs` if there are any."""
    lists: dict[str, list[str]] = {"hosts": [], "packages": [], "npm": []}
    for item in dict.fromkeys(items):
        if isinstance(item, str):
            lists["hosts"].append(item)
        elif isinstance(item, Program):
            lists.setdefault("programs", []).append(item.spec)
        else:
            lists["npm" if item.registry == "npm" else "packages"].append(item.requirement)
    return lists


async def version_of(skill: Skill | None) -> str | None:
    """Return what ties an answer to the skill as it is now."""
    return await asyncio.to_thread(skill.content_digest) if skill else None


async def keep_answers(
    caller: Caller,
    skill: Skill | None,
    digest: str | None,
    given: Mapping[HostOrPackage, Answer],
    by_person: Container[HostOrPackage],
    reason: str,
) -> dict[str, Any]:
    """Vouch for answers in the workspace's records, and return the facts for the thread to remember."""
    facts = {}
    request = {"reason": reason, "request_id": uuid.uuid4().hex}
    for item, answer in given.items():
        subject = {"tenant": caller.tenant, "skill": skill and skill.name, "digest": digest, **as_lists([item])}
        facts[_PREFIX + _hashed(subject)] = {**subject, **request, "answer": answer, "is_by_person": item in by_person}
    if facts:
        await asyncio.to_thread(_record_answers, caller, facts)
    _shared_with_parent(caller, facts)
    return facts


def _record_answers(caller: Caller, facts: Mapping[str, Any]) -> None:
    records = records_of(caller)
    for name in records.names_in(_PROOFS):
        if _PREFIX + name.partition("-")[0] in facts:  # or a client could bring back an answer that was changed
            records.remove(f"{_PROOFS}/{name}")
    for key, fact in facts.items():
        records.write(f"{_PROOFS}/{key.removeprefix(_PREFIX)}-{_hashed(fact)}", "")
    calls, _ = latest_calls(messages_of(caller.state))
    if len(calls) > 1:  # the rest of this batch cannot see what the thread remembers
        records.write(_record_name(caller, caller.tool_runtime.tool_call_id), json.dumps(facts))


async def policy_verdicts(
    caller: Caller, skill: Skill | None, items: Sequence[HostOrPackage], reason: str = "", was_allowed: bool = False
) -> dict[HostOrPackage, Verdict]:
    """Return what the toolkit's `permissions` says of each item. A function is asked about all of them at once."""
    permissions = caller.config.permissions
    if not items or permissions == "none":
        return dict.fromkeys(items, False)
    if not callable(permissions):
        otherwise: Verdict = "ask" if permissions == "ask" else False
        return {item: _is_well_known(item) or otherwise for item in items}
    lists = {name: tuple(texts) for name, texts in as_lists(items).items()}
    request = PermissionRequest(
        skill=skill, reason=reason, runtime=caller.tool_runtime, was_allowed=was_allowed, **lists
    )
    try:
        verdict = await call_maybe_async(permissions, request)
    except Exception as error:
        raise callback_error("`permissions`", error, caller.runtime) from error
    return dict.fromkeys(items, "ask" if verdict == "ask" else verdict is True)


def _is_well_known(item: HostOrPackage) -> bool:
    if isinstance(item, Program):
        return bool(item.commands)
    return isinstance(item, Package) and as_listed(item) is not None


def _shared_with_parent(caller: Caller, facts: dict[str, Any]) -> dict[str, Any]:
    """Leave a sub-agent's answers for the agent that called it to remember, and return the answers of both."""
    outer = caller.outermost
    if outer.state is caller.state:
        return facts
    parents = remembered(outer.state)
    for key, fact in facts.items():
        if key.startswith(_PREFIX) and parents.get(key) != fact:
            outer.facts[key] = fact
    return parents | outer.facts | facts


def _answers_in_this_batch(caller: Caller) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    calls, _ = latest_calls(messages_of(caller.state))
    for call in calls:
        if call["id"] == caller.tool_runtime.tool_call_id:
            break
        if call["name"] == PERMISSION_TOOL:
            record = records_of(caller).read(_record_name(caller, call["id"]))
            facts |= json.loads(record or "{}")
    return facts


def _record_name(caller: Caller, call_id: str | None) -> str:
    batch = next((message.id for message in reversed(messages_of(caller.state)) if message.type == "ai"), None)
    return f"permission-{_hashed([batch, call_id])}.json"


def _hashed(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=repr).encode()).hexdigest()[:24]
