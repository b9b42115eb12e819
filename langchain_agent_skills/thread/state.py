"""What a thread remembers, as plain JSON: in the graph's state, and in the receipts of the model's replies.

Loads are kept in both places. A summariser removes messages, and a parent graph may keep nothing else.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NotRequired, TypedDict, cast

from langchain_core.messages import AIMessage, AnyMessage, ToolCall, ToolMessage

from langchain_agent_skills.errors import ConfigurationError
from langchain_agent_skills.skill import Skill

KEY = "loaded_skills"
"""Our key in the graph's state."""
RECEIPT = "agent_skills"
"""Our key in a reply's `response_metadata`."""
VERSION = 3
_LASTING_FLAGS = ("needs_approval", "is_altered")
"""A later load of the same name does not undo these."""


class Load(TypedDict):
    """That a skill was loaded. Version 1 had only the name, id, arguments, pin and `needs_approval`."""

    name: str
    id: str | None
    """The tool call, or the user's message, that loaded it."""
    tenant: NotRequired[str]
    edition: NotRequired[str]
    """Its `edition_of` at the time."""
    text_digest: NotRequired[str]
    """The digest of `load_skill`'s answer, before other middleware saw it."""
    references: NotRequired[dict[str, str]]
    """A digest of each resource that was shown with the instructions."""
    commands: NotRequired[dict[str, str]]
    """The commands that its instructions mark with `!`, by the id of the tool call that was made for each."""
    outputs: NotRequired[dict[str, str]]
    """The answers to those calls, by command."""
    is_altered: NotRequired[bool]
    """Whether other middleware changed that answer, so that the skill must not be sent around it."""
    arguments: NotRequired[str]
    """What the user typed after `/name`."""
    is_finished: NotRequired[bool]
    """Whether another request has followed that command."""
    is_preload: NotRequired[bool]
    pin: NotRequired[str]
    """The version that its source is to hold for this conversation."""
    needs_approval: NotRequired[bool]


class LoadedSkillsState(TypedDict, total=False):
    """The value of `loaded_skills`."""

    version: int
    skills: list[Load]
    """Oldest first."""
    tenant: str
    """Whose conversation it is."""
    workspace: str
    """The workspace of a run that has no thread id."""
    remember: dict[str, Any]
    """What tools asked to keep, by key."""


def merge(old: LoadedSkillsState, new: LoadedSkillsState) -> LoadedSkillsState:
    """Add up loads and facts, so that parallel calls and parallel agents keep each other's."""
    merged = old | new
    merged["skills"] = latest([*old.get("skills", []), *new.get("skills", [])])
    if "tenant" in old:
        merged["tenant"] = old["tenant"]
    if "remember" in merged:
        merged["remember"] = old.get("remember", {}) | new.get("remember", {})
    return merged


def memory_of(state: Any) -> LoadedSkillsState:
    """Return our part of a graph's state."""
    memory: LoadedSkillsState = _field(state, KEY) or LoadedSkillsState()
    _check_version(memory)
    return memory


def receipt_of(message: object) -> Mapping[str, Any]:
    """Return what we recorded on a message. `conversation/ledger.py` describes the receipt of a model's reply."""
    if not isinstance(message, AIMessage | ToolMessage):
        return {}
    receipt: Mapping[str, Any] = message.response_metadata.get(RECEIPT, {})
    _check_version(receipt)
    return receipt


def _check_version(stored: Mapping[str, Any]) -> None:
    if stored.get("version", VERSION) > VERSION:
        raise ConfigurationError("This thread was saved by a newer langchain-agent-skills. Upgrade to open it.")


def messages_of(state: Any) -> Sequence[AnyMessage]:
    """Return the stored messages of a state of any shape."""
    if isinstance(state, list):
        return state
    return _field(state, "messages") or []


def latest_calls(messages: Sequence[AnyMessage]) -> tuple[list[ToolCall], set[str]]:
    """Return the model's last tool calls, and the ids of those that have their answer."""
    answered: set[str] = set()
    for message in reversed(messages):
        if isinstance(message, AIMessage):
            return message.tool_calls, answered
        if isinstance(message, ToolMessage):
            answered.add(message.tool_call_id)
    return [], answered


def unanswered_before(state: Any, call_id: str | None) -> list[ToolCall]:
    """Return the calls that come before this one in the model's last batch, and have no answer yet."""
    calls, answered = latest_calls(messages_of(state))
    ids = [call["id"] for call in calls]
    if call_id not in ids:
        return []
    earlier = calls[: ids.index(call_id)]
    return [call for call in earlier if call["id"] not in answered]


def remembered(state: Any) -> dict[str, Any]:
    """Return what tools have asked this thread to keep, by `"remember": {key: json}` in their artifacts."""
    facts = dict(memory_of(state).get("remember", {}))
    for message in messages_of(state):
        facts.update(remember_in(message))
    return facts


def remember_in(message: object) -> dict[str, Any]:
    """Return what one message asks the thread to keep."""
    facts = receipt_of(message).get("remember") or _artifact_of(message).get("remember")
    return facts if isinstance(facts, dict) else {}


def owners_of(state: Any) -> set[str]:
    """Return the tenants that the state and the messages name as the conversation's.

    Of the messages only the first that names one counts, because whoever comes second can add any.
    """
    memory = memory_of(state)
    in_state = _first_tenant([memory, *memory.get("skills", ())])
    for message in messages_of(state):
        # Before version 3, only loads and facts named a tenant.
        if in_message := _first_tenant([receipt_of(message), *loads_in(message), *remember_in(message).values()]):
            return {in_message, in_state or in_message}
    return {in_state} if in_state else set()


def _first_tenant(stored: Iterable[object]) -> str | None:
    return next((str(each["tenant"]) for each in stored if isinstance(each, Mapping) and each.get("tenant")), None)


def recorded_loads(state: Any) -> list[Load]:
    """Return the loads in the state and in the messages, whether or not their skills still exist."""
    in_messages = [load for message in messages_of(state) for load in loads_in(message)]
    in_state = memory_of(state).get("skills", [])
    return latest([*in_state, *latest(in_messages)])


def loads_in(message: object) -> list[Load]:
    """Return the loads that a `load_skill` answer or a receipt records."""
    artifact = _artifact_of(message)
    if isinstance(message, ToolMessage) and message.name == "load_skill" and artifact.get("loaded"):
        facts = {key: value for key, value in artifact.items() if key in Load.__annotations__}
        return [cast(Load, {"name": artifact["skill"], "id": message.tool_call_id, **facts})]
    return list(receipt_of(message).get("loads", ()))


def latest(loads: Iterable[Load]) -> list[Load]:
    """Return the last load of each skill, oldest first."""
    by_skill: dict[tuple[Any, ...], Load] = {}
    for load in loads:
        key = (load["name"], load.get("tenant"), load.get("is_preload"))
        earlier = by_skill.get(key, load)
        lasting = {flag: True for flag in _LASTING_FLAGS if earlier.get(flag)}
        if earlier["id"] == load["id"]:  # the same load, of which we may have learnt more
            by_skill[key] = cast(Load, earlier | load | lasting)
            continue
        del by_skill[key]
        by_skill[key] = cast(Load, load | lasting)
    return list(by_skill.values())


async def held_facts(skill: Skill, tenant: str | None) -> dict[str, Any]:
    """Return what a conversation must remember of a loaded skill, which may change or stop being listed."""
    facts = {
        "tenant": tenant,
        "edition": await edition_of(skill),
        "pin": skill.pin,
        "needs_approval": skill.needs_approval,
    }
    return {key: value for key, value in facts.items() if value}


async def edition_of(skill: Skill) -> str:
    """Return a value that changes when a skill's instructions do, and is the same on every worker."""
    return digest(repr((await skill.read_instructions(), sorted(skill.scripts), skill.has_scripts)))


def digest(text: str) -> str:
    """Return a short fingerprint of a text."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


def _artifact_of(message: object) -> Mapping[str, Any]:
    if isinstance(message, ToolMessage) and isinstance(message.artifact, dict):
        return message.artifact
    return {}


def _field(state: Any, name: str) -> Any:
    if isinstance(state, Mapping):
        return state.get(name)
    return getattr(state, name, None)
