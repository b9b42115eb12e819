"""What a thread remembers: names and ids as plain JSON, never the catalog or the bodies."""

from collections.abc import Mapping, Sequence
from typing import Any, NotRequired, TypedDict, cast

from langchain_core.messages import AIMessage, AnyMessage, ToolCall, ToolMessage

from langchain_agent_skills.errors import ConfigurationError
from langchain_agent_skills.skill.model import Skill

KEY = "loaded_skills"
VERSION = 1


class Load(TypedDict):
    name: str
    id: str | None
    """The tool call, or the user's message, that loaded it."""
    arguments: NotRequired[str]
    """What the user typed after `/name`."""
    pin: NotRequired[str]
    """The version that its source is to hold for this conversation."""
    needs_approval: NotRequired[bool]


class LoadedSkillsState(TypedDict, total=False):
    version: int
    skills: list[Load]
    """Oldest first."""
    in_context: list[str]
    """The skills whose instructions the model had at its latest call."""
    workspace: str
    """The workspace of a run that has no thread id."""
    remember: dict[str, Any]
    """What tools asked to keep, by key."""


def merge(old: LoadedSkillsState, new: LoadedSkillsState) -> LoadedSkillsState:
    """Add up loads, so that parallel calls and parallel agents keep each other's."""
    skills = latest([*old.get("skills", []), *new.get("skills", [])])
    return {**old, **new, "skills": skills, "remember": old.get("remember", {}) | new.get("remember", {})}


def remembered(state: Any) -> dict[str, Any]:
    """What tools have asked this thread to keep, by `"remember": {key: json}` in their artifacts. The latest wins."""
    facts = dict(memory_of(state).get("remember", {}))
    for message in messages_of(state):
        facts.update(remember_in(message))
    return facts


def remember_in(message: object) -> dict[str, Any]:
    """What one tool's answer asks the thread to keep."""
    if isinstance(message, ToolMessage) and isinstance(message.artifact, dict):
        facts = message.artifact.get("remember")
        if isinstance(facts, dict):
            return facts
    return {}


def memory_of(state: Any) -> LoadedSkillsState:
    memory: LoadedSkillsState = _field(state, KEY) or LoadedSkillsState()
    if memory.get("version", VERSION) > VERSION:
        raise ConfigurationError("This thread was saved by a newer langchain-agent-skills. Upgrade to open it.")
    return memory


def messages_of(state: Any) -> Sequence[AnyMessage]:
    return state if isinstance(state, list) else _field(state, "messages") or []


def latest_calls(messages: Sequence[AnyMessage]) -> tuple[list[ToolCall], set[str]]:
    """The model's last tool calls, and the ids of those that have their answer."""
    answered: set[str] = set()
    for message in reversed(messages):
        if isinstance(message, AIMessage):
            return message.tool_calls, answered
        if isinstance(message, ToolMessage):
            answered.add(message.tool_call_id)
    return [], answered


def load_in(message: object) -> Load | None:
    """The load that a `load_skill` answer records."""
    if isinstance(message, ToolMessage) and message.name == "load_skill" and isinstance(message.artifact, dict):
        artifact = message.artifact
        if artifact.get("loaded"):
            held = {key: artifact[key] for key in ("pin", "needs_approval") if key in artifact}
            return cast(Load, {"name": artifact["skill"], "id": message.tool_call_id, **held})
    return None


def load_of(skill: Skill, load_id: str | None) -> Load:
    """The record of loading `skill` by the call or message with that id."""
    return cast(Load, {"name": skill.name, "id": load_id, **held_facts(skill)})


def held_facts(skill: Skill) -> dict[str, Any]:
    """What a conversation must remember of a skill that its server may change or stop listing."""
    facts = {"pin": skill.pin, "needs_approval": skill.needs_approval}
    return {key: value for key, value in facts.items() if value}


def recorded_loads(state: Any) -> list[Load]:
    """The loads in the state and in tool messages, whether or not their skills still exist."""
    in_messages = filter(None, map(load_in, messages_of(state)))
    return latest([*memory_of(state).get("skills", []), *in_messages])


def latest(loads: Sequence[Load]) -> list[Load]:
    """The last load of each skill, oldest first."""
    by_name: dict[str, Load] = {}
    for load in loads:
        by_name.pop(load["name"], None)
        by_name[load["name"]] = load
    return list(by_name.values())


def _field(state: Any, name: str) -> Any:
    return state.get(name) if isinstance(state, Mapping) else getattr(state, name, None)
