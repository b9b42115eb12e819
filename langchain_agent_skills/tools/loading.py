"""The tool `load_skill`."""

from typing import Any

from langchain_core.messages import AIMessage, ToolCall

from langchain_agent_skills import prompts
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.skill import Skill
from langchain_agent_skills.thread import Caller, audit, digest, messages_of, receipt_of, unanswered_before
from langchain_agent_skills.tools.references import references_shown
from langchain_agent_skills.tools.spec import Parameters, Reply, ToolSpec


class LoadParameters(Parameters):
    """What `load_skill` takes."""

    skill_name: str


async def _load(caller: Caller, parameters: LoadParameters) -> Reply:
    listed = await caller.confirmed_skill(parameters.skill_name)
    if caller.config.subagents and caller.config.forks(listed):
        return await caller.config.subagents.fork(caller, listed)
    skill = await caller.newest(listed)
    text = await prompts.instructions.render_skill(skill, thread_id=caller.thread_id, is_plain=caller.is_plain)
    is_repeated = skill.name in loaded_earlier_in_batch(caller, caller.tool_runtime.tool_call_id)
    if is_repeated or _model_has(caller, skill, text):
        return prompts.news.already_loaded(skill.name), {"skill": skill.name}
    await audit(caller, "loaded", skill, "succeeded", by="model")
    facts = await caller.hold(skill) | await references_shown(skill, text)
    return text, {"skill": skill.name, "loaded": True, "text_digest": digest(text), **facts}


def _model_has(caller: Caller, skill: Skill, text: str) -> bool:
    messages = messages_of(caller.state)
    reply = next((message for message in reversed(messages) if isinstance(message, AIMessage)), None)
    receipt = receipt_of(reply)
    if not receipt:  # the application called the model itself, and may have trimmed what it sent
        return skill.name in caller.config.preload
    load = caller.load_of(skill.name)
    if load and load.get("pin") != skill.pin:
        return False  # its source has another version now
    if load and "text_digest" in load and load["text_digest"] != digest(text):
        return False  # its text has changed
    return skill.name in receipt.get("in_context", ())


def loads_before(state: Any, call_id: str | None) -> list[ToolCall]:
    """Return the calls to `load_skill` that come before this call in its batch and have no answer yet."""
    return [call for call in unanswered_before(state, call_id) if call["name"] == LOAD.name]


def loaded_earlier_in_batch(caller: Caller, call_id: str | None) -> list[str]:
    """Return the names of the skills that `loads_before` will load."""
    names = []
    for call in loads_before(caller.state, call_id):
        try:
            names.append(caller.skill(LOAD.parse(call["args"]).skill_name).name)
        except SkillError:  # that call gets the error
            continue
    return names


LOAD = ToolSpec("load_skill", prompts.tools.LOAD, LoadParameters, _load)
