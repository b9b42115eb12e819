"""Who may have what: the toolkit's `permissions`, and the answers that a conversation has already had."""

import asyncio
import hashlib
import json
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from langchain_agent_skills._util import call_maybe_async, is_listed, parse_entry
from langchain_agent_skills.packages import Package, Registry, as_listed, valid_packages
from langchain_agent_skills.skill import Skill
from langchain_agent_skills.sources import callback_error
from langchain_agent_skills.thread import (
    Caller,
    PermissionRequest,
    RunningCall,
    ToolkitConfig,
    Verdict,
    latest_calls,
    messages_of,
    remembered,
    workspace_of,
)

TOOL_NAME = "request_permission"
Wish = str | Package
"""A host or a package."""
Answer = Literal["granted", "allowed", "refused"]
"""What a person `granted`, every run of the skill gets. What is `allowed`, a run gets if it needs it."""
_PREFIX = "permission:"


def can_ask(config: ToolkitConfig) -> bool:
    """Tell whether a request for permission has anyone to go to."""
    return config.permissions == "ask" or callable(config.permissions)


@dataclass(frozen=True)
class Answers:
    """The answers of one conversation, for one tenant and one version of one skill."""

    given: Mapping[Wish, Answer]

    @property
    def hosts(self) -> list[str]:
        """The hosts that were allowed."""
        return [wish for wish, answer in self.given.items() if isinstance(wish, str) and answer != "refused"]

    def packages(self, imported: Container[tuple[Registry, str]]) -> list[Package]:
        """Return the packages that every run gets, and the allowed ones that are named like a module in `imported`."""
        allowed = [wish for wish, answer in self.given.items() if isinstance(wish, Package) and answer != "refused"]
        return [each for each in allowed if self.given[each] == "granted" or (each.registry, each.name) in imported]

    def verdict(self, wish: Wish) -> bool | None:
        """Tell whether `wish` was allowed, or return None if it was never asked about."""
        if wish in self.given:
            return self.given[wish] != "refused"
        if isinstance(wish, str):
            if is_listed(parse_entry(wish), self.hosts):
                return True
            others = [other for other in self.given if isinstance(other, str)]
            return False if is_listed(parse_entry(wish), others) else None
        if self.given.get(Package(wish.registry, wish.name, wish.name), "refused") != "refused":
            return True  # the bare name stands for every version
        same = (answer for other, answer in self.given.items() if isinstance(other, Package) and other.key == wish.key)
        return False if "refused" in same else None


async def answers_for(caller: Caller, skill: Skill | None) -> Answers:
    """Return what has been answered about `skill`, or about commands that name none."""
    if not can_ask(caller.config):
        return Answers({})
    facts = _shared_with_parent(caller, remembered(caller.state))
    facts |= await asyncio.to_thread(_answers_in_this_batch, caller)
    name = skill.name if skill else None
    own = [fact for fact in answers_in(facts) if (fact["tenant"], fact["skill"]) == (caller.tenant, name)]
    if not own:
        return Answers({})
    digest = await version_of(skill)
    return Answers({wish: fact["answer"] for fact in own if fact["digest"] == digest for wish in wishes_in(fact)})


def answers_in(facts: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the answers among what a thread remembers, as `keep_answers` wrote them."""
    return [fact for key, fact in facts.items() if key.startswith(_PREFIX)]


def wishes_in(lists: Mapping[str, Any]) -> Iterator[Wish]:
    """Yield what `as_lists` was given."""
    yield from lists["hosts"]
    yield from valid_packages("python", lists["packages"])
    yield from valid_packages("npm", lists["npm"])


def as_lists(wishes: Iterable[Wish]) -> dict[str, list[str]]:
    """Return `wishes` as plain data: `hosts`, `packages` and `npm`."""
    lists: dict[str, list[str]] = {"hosts": [], "packages": [], "npm": []}
    for wish in dict.fromkeys(wishes):
        if isinstance(wish, str):
            lists["hosts"].append(wish)
        else:
            lists["npm" if wish.registry == "npm" else "packages"].append(wish.requirement)
    return lists


async def version_of(skill: Skill | None) -> str | None:
    """Return what ties an answer to the skill as it is now."""
    return await asyncio.to_thread(skill.content_digest) if skill else None


async def keep_answers(
    caller: Caller, skill: Skill | None, digest: str | None, given: Mapping[Wish, Answer]
) -> dict[str, Any]:
    """Return the facts for the thread to remember. The rest of this batch cannot see those, so it gets a record."""
    facts = {}
    for wish, answer in given.items():
        subject = {"tenant": caller.tenant, "skill": skill and skill.name, "digest": digest, **as_lists([wish])}
        facts[_PREFIX + _hashed(subject)] = {**subject, "answer": answer}
    _shared_with_parent(caller, facts)
    calls, _ = latest_calls(messages_of(caller.state))
    if len(calls) > 1:
        name = _record_name(caller, caller.tool_runtime.tool_call_id)
        await asyncio.to_thread(workspace_of(caller).records.write, name, json.dumps(facts))
    return facts


async def policy_verdicts(
    caller: Caller, skill: Skill | None, wishes: Sequence[Wish], reason: str = ""
) -> dict[Wish, Verdict]:
    """Return what the toolkit's `permissions` says of each wish. A function is asked about all of them at once."""
    permissions = caller.config.permissions
    if not wishes or permissions == "none":
        return dict.fromkeys(wishes, False)
    if not callable(permissions):
        otherwise: Verdict = "ask" if permissions == "ask" else False
        return {wish: _is_well_known(wish) or otherwise for wish in wishes}
    lists = {name: tuple(texts) for name, texts in as_lists(wishes).items()}
    request = PermissionRequest(skill=skill, reason=reason, runtime=caller.tool_runtime, **lists)
    try:
        verdict = await call_maybe_async(permissions, request)
    except Exception as error:
        raise callback_error("`permissions`", error, caller.runtime) from error
    return dict.fromkeys(wishes, "ask" if verdict == "ask" else verdict is True)


def _is_well_known(wish: Wish) -> bool:
    return isinstance(wish, Package) and as_listed(wish) is not None


def _shared_with_parent(caller: Caller, facts: dict[str, Any]) -> dict[str, Any]:
    """Leave a sub-agent's answers for the agent that called it to remember, and return the answers of both."""
    outer = RunningCall(caller.config, caller.tool_runtime).outermost()
    if outer.tool_runtime.state is caller.state:
        return facts
    parents = remembered(outer.tool_runtime.state)
    outer.facts |= {key: fact for key, fact in facts.items() if key.startswith(_PREFIX) and key not in parents}
    return parents | outer.facts | facts


def _answers_in_this_batch(caller: Caller) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    calls, _ = latest_calls(messages_of(caller.state))
    for call in calls:
        if call["id"] == caller.tool_runtime.tool_call_id:
            break
        if call["name"] == TOOL_NAME:
            facts |= json.loads(workspace_of(caller).records.read(_record_name(caller, call["id"])) or "{}")
    return facts


def _record_name(caller: Caller, call_id: str | None) -> str:
    batch = next((message.id for message in reversed(messages_of(caller.state)) if message.type == "ai"), None)
    return f"permission-{_hashed([batch, call_id])}.json"


def _hashed(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]
