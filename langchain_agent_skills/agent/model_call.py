"""What is added to one model call, and what is remembered after it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

from langchain.agents.middleware.types import ExtendedModelResponse, ModelRequest, ModelResponse
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AnyMessage, HumanMessage, SystemMessage
from langchain_core.tools import BaseTool
from langgraph.types import Command

from langchain_agent_skills.agent.broken_calls import StreamedCalls, answer_broken_calls, without_second_answers
from langchain_agent_skills.agent.messages import add_to_system, append_text, move_images
from langchain_agent_skills.agent.restore import Restorer, RestoringModel
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.prompts.instructions import render_skill
from langchain_agent_skills.tools.config import ToolkitConfig
from langchain_agent_skills.tools.context import CallContext, call_context
from langchain_agent_skills.tools.identity import anonymous_id, current_thread_id
from langchain_agent_skills.tools.offer import offered_actions, system_text
from langchain_agent_skills.tools.state import KEY, VERSION, Load, LoadedSkillsState, memory_of


@dataclass
class ModelCall:
    request: ModelRequest[Any]
    caller: CallContext
    restorer: Restorer

    def finish(
        self, response: ModelResponse[Any], streamed: StreamedCalls
    ) -> ModelResponse[Any] | ExtendedModelResponse[Any]:
        result = answer_broken_calls(response.result, streamed)
        response = ModelResponse(result, response.structured_response)
        memory, update = memory_of(self.caller.state), LoadedSkillsState()
        known = memory.get("skills", [])
        if any(load not in known for load in self.caller.loads):
            update["skills"] = self.caller.loads
        in_context = [load["name"] for load in self.caller.loads if load["name"] not in self.restorer.lost]
        if in_context != memory.get("in_context", []):
            update["in_context"] = in_context
        calls_tools = any(getattr(message, "tool_calls", None) for message in result)
        if calls_tools and "workspace" not in memory and current_thread_id() is None:
            update["workspace"] = anonymous_id(self.caller.state)
        return (
            ExtendedModelResponse(response, Command(update={KEY: {"version": VERSION, **update}}))
            if update
            else response
        )


async def prepare(config: ToolkitConfig, own_tools: Mapping[str, BaseTool], request: ModelRequest[Any]) -> ModelCall:
    caller = await call_context(config, request.runtime, request.state)
    messages = await _annotate(caller, without_second_answers(request.messages))
    messages = move_images(messages, can_see=(getattr(request.model, "profile", None) or {}).get("image_inputs", True))
    if request.system_message is not None:
        messages.insert(0, request.system_message)
    messages = add_to_system(messages, await system_text(caller))

    texts = {
        load["name"]: await _loaded_text(caller, load) for load in caller.loads if load["name"] not in config.preload
    }
    restorer, model = Restorer(texts, config.restore_budget), request.model
    if texts:
        messages = restorer(messages)
        model = cast(BaseChatModel, RestoringModel(model, restorer))

    offered = {action.name for action in offered_actions(caller)}
    withheld = own_tools.keys() - offered
    tools = [tool for tool in request.tools if isinstance(tool, dict) or tool.name not in withheld]
    taken = {tool.name for tool in tools if not isinstance(tool, dict)}
    tools += [tool for name, tool in caller.unlocked_tools().items() if name not in taken]

    # A system message that came with the conversation stays there, since other middleware counts positions in it.
    was_in_messages = request.system_message is None and request.messages and request.messages[0].type == "system"
    system = messages.pop(0) if messages and isinstance(messages[0], SystemMessage) and not was_in_messages else None
    changed = request.override(model=model, messages=messages, system_message=cast(SystemMessage, system), tools=tools)
    return ModelCall(changed, caller, restorer)


async def _annotate(caller: CallContext, messages: list[AnyMessage]) -> list[AnyMessage]:
    """Follow each user's message with the skill that it names, or else with the skills that match it."""
    annotated, requests = list(messages), {}
    for position, message in enumerate(messages):
        if load := caller.slash_command(message):
            text = await _loaded_text(caller, load)
            annotated[position] = append_text(message, f"The user's command loaded this skill:\n{text}")
        elif isinstance(message, HumanMessage):
            requests[position] = message
    catalog = caller.config.catalog
    if not catalog.describe(caller.listing).is_complete:
        suggestions = await catalog.suggest(caller.listing, [str(message.text) for message in requests.values()])
        for (position, message), text in zip(requests.items(), suggestions, strict=True):
            annotated[position] = append_text(message, text)
    return annotated


async def _loaded_text(caller: CallContext, load: Load) -> str:
    try:
        return await render_skill(caller.listing.by_name[load["name"]], load.get("arguments"))
    except SkillError as error:  # a lazy skill's origin may be down, and the conversation must go on
        return f"Error: the skill {load['name']!r} cannot be fetched now. {error}"
