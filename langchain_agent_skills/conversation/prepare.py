"""Working out a model call: all that needs the caller's sources, before the request is put together."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

from langchain.agents.middleware.types import ModelRequest
from langchain_core.messages import AIMessage, AnyMessage, ToolCall
from langchain_core.tools import BaseTool

from langchain_agent_skills import prompts
from langchain_agent_skills.conversation.commands import SlashCommand, commands_in
from langchain_agent_skills.conversation.inline import due_commands, with_outputs
from langchain_agent_skills.conversation.ledger import Ledger, Note, Opening, id_of, read_ledger
from langchain_agent_skills.conversation.library import listed_in_catalog, suggestions_for
from langchain_agent_skills.conversation.messages import (
    as_the_model_wrote_them,
    is_request,
    marks_of,
    with_every_call_answered,
    with_ids,
)
from langchain_agent_skills.conversation.model_call import ModelCall, last_unsent
from langchain_agent_skills.conversation.providers import provider_of
from langchain_agent_skills.conversation.references import reference_news
from langchain_agent_skills.conversation.replies import without_second_answers
from langchain_agent_skills.conversation.restore import Copy, Instructions
from langchain_agent_skills.conversation.tool_list import ToolList
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.skill import Skill
from langchain_agent_skills.thread import (
    Caller,
    Load,
    Received,
    ToolkitConfig,
    agent_place,
    digest,
    files_news,
    find_caller,
    loads_in,
    messages_of,
    receive_attachments,
)
from langchain_agent_skills.tools import RUN_COMMAND, references_shown, system_text

Commands = dict[str | None, list[SlashCommand | Exception]]
"""By the id of the user's message. An exception says why the skill could not be fetched."""


async def prepare(
    config: ToolkitConfig, own_tools: Mapping[str, BaseTool], request: ModelRequest[Any], can_call_tools: bool
) -> tuple[ModelCall, ModelRequest[Any]]:
    """Return the call, and the request to pass on."""
    caller = await find_caller(config, request.runtime, request.state)
    if caller.parent:
        caller.parent.has_agent_with_skills = True
    caller.is_plain = bool(provider_of(request.model).profile.get("tool_calling"))
    stored = messages_of(caller.state)
    # What one agent was told is never repeated to another that shares its messages.
    agent = digest(repr((caller.tenant, agent_place(caller.runtime))))
    ledger = read_ledger(agent, stored)
    if _may_start_afresh(ledger, caller, request):
        ledger = Ledger(agent)
    messages = without_second_answers(request.messages)
    messages = with_every_call_answered(messages)
    messages = as_the_model_wrote_them(messages)
    messages = with_ids(messages)
    unsent = {id_of(message) for message in stored if is_request(message)} - ledger.sent
    requests = [message for message in messages if message.id in unsent]

    commands, loads, to_audit = await _new_loads(caller, requests)
    caller = await caller.with_loads(loads)
    finished = _finished_commands(caller)
    caller = await caller.with_loads(finished)
    answered = with_outputs(caller)
    caller = await caller.with_loads(answered)

    ids = {message.id for message in messages}
    earlier = [note for note in ledger.notes if note.after in ids]
    # Once a turn, because it reads files.
    notes = await reference_news(caller, ledger.notes, id_of(requests[-1])) if requests else []
    instructions = Instructions(caller)
    tools = ToolList(caller, own_tools, request.tools)
    await instructions.refresh(instructions.copies(ledger.opening, messages, earlier))
    opening = ledger.opening or await _open(caller, instructions, tools)

    for message in requests:
        for command in commands.get(message.id, ()):
            copies = instructions.copies(opening, messages[: messages.index(message)], earlier + notes)
            notes.append(await _command_note(caller, command, id_of(message), instructions, copies))
        if message.id not in commands:
            notes += await suggestions_for(caller, str(message.text), id_of(message), earlier + notes)

    due: list[ToolCall] = []
    if can_call_tools and RUN_COMMAND.name in opening.tools:
        due, started = await due_commands(caller, loads, _unanswered(stored), instructions.altered)
        loads += started

    files = Received()
    if opening.tools:
        files = await receive_attachments(caller, [message for message in messages if not marks_of(message)])
    text, remember = files.text, files.remember
    after = last_unsent(messages, ledger)
    if after and opening.tools and not files.has_news:
        text, more = await files_news(caller)
        remember |= more
    if after and text:
        notes.append(Note(after, "files", text))

    loads += finished + answered
    call = ModelCall(caller, ledger, opening, instructions, tools, notes, loads, to_audit, remember, files.facts, due)
    return call, call.request(request.override(messages=messages))


def _may_start_afresh(ledger: Ledger, caller: Caller, request: ModelRequest[Any]) -> bool:
    """Tell whether a conversation that began with no skills must, and safely can, be given our tools after all.

    With no block and no tool of ours to call through, a model could not use its first skill. A changed request is
    refused only for the sake of signed reasoning, so a conversation that holds none can take the change.
    """
    if ledger.opening is None or "load_skill" in ledger.opening.tools or not caller.listing.for_model:
        return False
    if provider_of(request.model).adds_tools_by_block:
        return False
    replies = [message for message in request.messages if isinstance(message, AIMessage)]
    return not any(map(_has_signed_reasoning, replies))


def _has_signed_reasoning(reply: AIMessage) -> bool:
    blocks = [block for block in reply.content if isinstance(block, dict)]
    kinds = {block.get("type") for block in blocks}
    is_in_content = bool(kinds & {"thinking", "redacted_thinking", "reasoning", "reasoning_content"})
    return is_in_content or "thinking_blocks" in reply.additional_kwargs


async def _new_loads(caller: Caller, requests: Sequence[AnyMessage]) -> tuple[Commands, list[Load], dict[str, str]]:
    """Return the commands in `requests`, the loads that they and the preloads make, and who made those to audit."""
    commands: Commands = {}
    loads: list[Load] = []
    loaded_by: dict[str, str] = {}
    for listed in caller.preloaded:
        if caller.load_of(listed.name) is None and (load := await _preload(caller, listed)):
            loads.append(load)
            loaded_by[listed.name] = "preload"

    unanswered = _unanswered(messages_of(caller.state))
    named = [(message, command) for message in requests for command in commands_in(caller, str(message.text))]
    for message, command in named:
        if caller.config.forks(command.skill):  # see `handed_over`
            continue
        name = command.skill.name
        earlier = caller.load_of(name)
        is_new = message.id in unanswered and not (earlier and earlier["id"] == message.id)
        if earlier and not is_new:  # an old command, in a history that is being sent afresh
            commands.setdefault(message.id, []).append(command)
            continue
        try:
            skill = await command.skill.confirmed()
            if skill is None:
                continue
            skill = await caller.newest(skill)
            facts = await _hold(caller, skill)
        except (SkillError, OSError) as error:
            commands.setdefault(message.id, []).append(error)
            continue
        commands.setdefault(message.id, []).append(SlashCommand(skill, command.arguments))
        loads.append(cast(Load, {"name": name, "id": message.id, "arguments": command.arguments, **facts}))
        if is_new:
            loaded_by[name] = "preload" if name == caller.config.assignment.skill_name else "user"
    return commands, loads, loaded_by


async def _preload(caller: Caller, listed: Skill) -> Load | None:
    try:
        skill = await listed.confirmed()
        if skill is None:
            return None
        facts = await _hold(caller, skill)
        return cast(Load, {"name": skill.name, "id": None, "is_preload": True, **facts})
    except (SkillError, OSError):  # its origin is down, and the next call tries again
        return None


async def _hold(caller: Caller, skill: Skill) -> dict[str, Any]:
    rendered = await prompts.instructions.render_skill(skill, is_plain=caller.is_plain)
    return await caller.hold(skill) | await references_shown(skill, rendered)


def _unanswered(stored: Sequence[AnyMessage]) -> set[str]:
    ids = set()
    for message in reversed(stored):
        if isinstance(message, AIMessage):
            break
        ids.add(id_of(message))
        ids.update(str(load["id"]) for load in loads_in(message))
    return ids


def _finished_commands(caller: Caller) -> list[Load]:
    """Return the commands that another request has now followed, marked so."""
    latest_request = next(filter(is_request, reversed(messages_of(caller.state))), None)
    if latest_request is None:
        return []
    running = [load for load in caller.loads if load.get("arguments") and not load.get("is_finished")]
    return [load | {"is_finished": True} for load in running if load["id"] != id_of(latest_request)]


async def _open(caller: Caller, instructions: Instructions, tools: ToolList) -> Opening:
    preloaded = [skill for skill in caller.preloaded if instructions.may_send(skill.name)]
    return Opening(
        text=await system_text(caller, preloaded),
        listed=listed_in_catalog(caller),
        is_counted=caller.config.catalog.describe(caller.listing).detail is prompts.catalog.Detail.COUNT,
        editions={skill.name: instructions.edition(skill.name) for skill in preloaded},
        tools=tools.offered,
        definitions=tools.definitions(),
        has_dispatcher=tools.expects_more(),
    )


async def _command_note(
    caller: Caller, command: SlashCommand | Exception, after: str, instructions: Instructions, copies: dict[str, Copy]
) -> Note:
    if isinstance(command, Exception):
        return Note(after, "command", prompts.news.cannot_fetch(command))
    skill, thread_id = command.skill, caller.thread_id
    name, copy = skill.name, copies.get(skill.name)
    if not instructions.may_send(name):
        return Note(after, "notice", prompts.news.load_again(name), name, instructions.edition(name))
    if copy and copy.text and instructions.is_current(name, copy):
        return Note(
            after, "command", await prompts.instructions.command_again(skill, command.arguments, thread_id=thread_id)
        )
    text = await prompts.instructions.render_skill(
        skill, command.arguments, thread_id=thread_id, is_plain=caller.is_plain
    )
    return Note(after, "command", prompts.news.loaded_by_command(text), name, instructions.edition(name))
