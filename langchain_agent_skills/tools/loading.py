"""The tool `load_skill`."""

from langchain_agent_skills.prompts.instructions import render_skill
from langchain_agent_skills.skill.model import Skill
from langchain_agent_skills.tools.context import CallContext
from langchain_agent_skills.tools.events import announce
from langchain_agent_skills.tools.spec import Parameters, Reply, ToolSpec
from langchain_agent_skills.tools.state import held_facts, latest_calls, memory_of, messages_of


class LoadParameters(Parameters):
    skill_name: str


async def _load(caller: CallContext, parameters: LoadParameters) -> Reply:
    skill = await caller.confirmed_skill(parameters.skill_name)
    earlier = await render_skill(skill)
    text = await render_skill(skill, fresh=True)
    if text == earlier and _model_has(caller, skill, text):
        return f"{skill.name!r} is already loaded. Follow its instructions above.", {"skill": skill.name}
    await announce(caller, "loaded", skill, "succeeded", by="model")
    return text, {"skill": skill.name, "loaded": True, **held_facts(skill)}


def _model_has(caller: CallContext, skill: Skill, text: str) -> bool:
    messages = messages_of(caller.state)
    calls, _ = latest_calls(messages)
    twins = [call["id"] for call in calls if (call["name"], call["args"]) == (LOAD.name, {"skill_name": skill.name})]
    if caller.tool_runtime.tool_call_id in twins[1:] or skill in caller.preloaded:
        return True
    # Our model node knows what compaction left. Without it, the messages are all there is to go by.
    in_context = memory_of(caller.state).get("in_context")
    return any(text in message.text for message in messages) if in_context is None else skill.name in in_context


LOAD = ToolSpec("load_skill", "Get a skill's instructions and its list of files.", LoadParameters, _load)
