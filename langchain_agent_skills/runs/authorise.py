"""The second step of a run: working out its rights, anew each time.

They come from the application's grant, the toolkit's `permissions`, and the answers that the conversation has had.
"""

import asyncio
import hashlib
import json
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from langchain_agent_skills._util import call_maybe_async, is_listed, parse_entry
from langchain_agent_skills.packages import Package, Registry, as_listed, valid_packages
from langchain_agent_skills.skill import Grant, Run, Skill
from langchain_agent_skills.sources import callback_error
from langchain_agent_skills.thread import (
    Caller,
    PermissionRequest,
    ToolkitConfig,
    Verdict,
    latest_calls,
    messages_of,
    remembered,
    workspace_of,
)

PERMISSION_TOOL = "request_permission"
HostOrPackage = str | Package
Answer = Literal["granted", "allowed", "refused"]
"""What a person `granted`, every run of the skill gets. What is `allowed`, a run gets if it needs it."""
_PREFIX = "permission:"


async def authorise(caller: Caller, run: Run) -> Run:
    """Return `run` with the rights that it has for this caller: the skill's grant, and the hosts allowed since."""
    skill = run.pending.skill
    grant = await skill.grant.for_caller(caller.runtime) if skill else Grant()
    if run.pending.command is not None or run.is_shared_script:
        grant = grant.for_commands()
    if hosts := (await answers_for(caller, skill)).hosts:
        grant = grant.with_allowed_hosts(hosts)
    return replace(run, grant=grant)


def can_ask(config: ToolkitConfig) -> bool:
    """Tell whether a request for permission has anyone to go to."""
    return config.permissions == "ask" or callable(config.permissions)


@dataclass(frozen=True)
class Answers:
    """The answers of one conversation, for one tenant and one version of one skill."""

    given: Mapping[HostOrPackage, Answer]

    @property
    def hosts(self) -> list[str]:
        """The hosts that were allowed."""
        return [item for item, answer in self.given.items() if isinstance(item, str) and answer != "refused"]

    def packages(self, imported: Container[tuple[Registry, str]]) -> list[Package]:
        """Return the packages that every run gets, and the allowed ones that are named like a module in `imported`."""
        packages = []
        for item, answer in self.given.items():
            if not isinstance(item, Package) or answer == "refused":
                continue
            if answer == "granted" or (item.registry, item.name) in imported:
                packages.append(item)
        return packages

    def verdict(self, item: HostOrPackage) -> bool | None:
        """Tell whether `item` was allowed, or return None if it was never asked about."""
        if item in self.given:
            return self.given[item] != "refused"
        if isinstance(item, str):
            return self._verdict_on_host(item)
        return self._verdict_on_package(item)

    def _verdict_on_host(self, host: str) -> bool | None:
        entry = parse_entry(host)
        if is_listed(entry, self.hosts):
            return True
        answered = [other for other in self.given if isinstance(other, str)]
        return False if is_listed(entry, answered) else None

    def _verdict_on_package(self, package: Package) -> bool | None:
        every_version = Package(package.registry, package.name, package.name)
        if self.given.get(every_version) in ("granted", "allowed"):
            return True
        for other, answer in self.given.items():
            if answer == "refused" and isinstance(other, Package) and other.key == package.key:
                return False
        return None


async def answers_for(caller: Caller, skill: Skill | None) -> Answers:
    """Return what has been answered about `skill`, or about commands that name none."""
    if not can_ask(caller.config):
        return Answers({})
    facts = _shared_with_parent(caller, remembered(caller.state))
    facts |= await asyncio.to_thread(_answers_in_this_batch, caller)
    name = skill.name if skill else None
    own = [fact for fact in answers_in(facts) if fact["tenant"] == caller.tenant and fact["skill"] == name]
    if not own:
        return Answers({})
    digest = await version_of(skill)
    given: dict[HostOrPackage, Answer] = {}
    for fact in own:
        if fact["digest"] == digest:
            given |= dict.fromkeys(_from_lists(fact), fact["answer"])
    return Answers(given)


def answers_in(facts: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the answers among what a thread remembers, as `keep_answers` wrote them."""
    return [fact for key, fact in facts.items() if key.startswith(_PREFIX)]


def _from_lists(lists: Mapping[str, Any]) -> Iterator[HostOrPackage]:
    """Yield what `as_lists` was given."""
    yield from lists["hosts"]
    yield from valid_packages("python", lists["packages"])
    yield from valid_packages("npm", lists["npm"])


def as_lists(items: Iterable[HostOrPackage]) -> dict[str, list[str]]:
    """Return `items` as plain data: `hosts`, `packages` and `npm`."""
    lists: dict[str, list[str]] = {"hosts": [], "packages": [], "npm": []}
    for item in dict.fromkeys(items):
        if isinstance(item, str):
            lists["hosts"].append(item)
        else:
            lists["npm" if item.registry == "npm" else "packages"].append(item.requirement)
    return lists


async def version_of(skill: Skill | None) -> str | None:
    """Return what ties an answer to the skill as it is now."""
    return await asyncio.to_thread(skill.content_digest) if skill else None


async def keep_answers(
    caller: Caller, skill: Skill | None, digest: str | None, given: Mapping[HostOrPackage, Answer]
) -> dict[str, Any]:
    """Return the facts for the thread to remember. The rest of this batch cannot see those, so it gets a record."""
    facts = {}
    for item, answer in given.items():
        subject = {"tenant": caller.tenant, "skill": skill and skill.name, "digest": digest, **as_lists([item])}
        facts[_PREFIX + _hashed(subject)] = {**subject, "answer": answer}
    _shared_with_parent(caller, facts)
    calls, _ = latest_calls(messages_of(caller.state))
    if len(calls) > 1:
        name = _record_name(caller, caller.tool_runtime.tool_call_id)
        await asyncio.to_thread(workspace_of(caller).records.write, name, json.dumps(facts))
    return facts


async def policy_verdicts(
    caller: Caller, skill: Skill | None, items: Sequence[HostOrPackage], reason: str = ""
) -> dict[HostOrPackage, Verdict]:
    """Return what the toolkit's `permissions` says of each item. A function is asked about all of them at once."""
    permissions = caller.config.permissions
    if not items or permissions == "none":
        return dict.fromkeys(items, False)
    if not callable(permissions):
        otherwise: Verdict = "ask" if permissions == "ask" else False
        return {item: _is_well_known(item) or otherwise for item in items}
    lists = {name: tuple(texts) for name, texts in as_lists(items).items()}
    request = PermissionRequest(skill=skill, reason=reason, runtime=caller.tool_runtime, **lists)
    try:
        verdict = await call_maybe_async(permissions, request)
    except Exception as error:
        raise callback_error("`permissions`", error, caller.runtime) from error
    return dict.fromkeys(items, "ask" if verdict == "ask" else verdict is True)


def _is_well_known(item: HostOrPackage) -> bool:
    return isinstance(item, Package) and as_listed(item) is not None


def _shared_with_parent(caller: Caller, facts: dict[str, Any]) -> dict[str, Any]:
    """Leave a sub-agent's answers for the agent that called it to remember, and return the answers of both."""
    outer = caller.outermost
    if outer.state is caller.state:
        return facts
    parents = remembered(outer.state)
    for key, fact in facts.items():
        if key.startswith(_PREFIX) and key not in parents:
            outer.facts[key] = fact
    return parents | outer.facts | facts


def _answers_in_this_batch(caller: Caller) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    calls, _ = latest_calls(messages_of(caller.state))
    for call in calls:
        if call["id"] == caller.tool_runtime.tool_call_id:
            break
        if call["name"] == PERMISSION_TOOL:
            record = workspace_of(caller).records.read(_record_name(caller, call["id"]))
            facts |= json.loads(record or "{}")
    return facts


def _record_name(caller: Caller, call_id: str | None) -> str:
    batch = next((message.id for message in reversed(messages_of(caller.state)) if message.type == "ai"), None)
    return f"permission-{_hashed([batch, call_id])}.json"


def _hashed(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]
