"""One model call: what is added to the request, and what is remembered after it.

A conversation only grows. Its opening fixes our part of the system prompt and of the tool list. All that happens later
is a note at the end of a message that the model has not yet seen.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain.agents.middleware.types import ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, SystemMessage, ToolCall

from langchain_agent_skills.conversation.ledger import Ledger, Note, Opening
from langchain_agent_skills.conversation.library import library_news
from langchain_agent_skills.conversation.listener import ModelListener
from langchain_agent_skills.conversation.media import may_refuse_media, media_in, what_to_leave_out, without_refused
from langchain_agent_skills.conversation.messages import (
    append_text,
    is_inserted,
    marks_of,
    with_files_named,
    with_ids,
    with_images_placed,
    with_notes,
)
from langchain_agent_skills.conversation.providers import provider_of
from langchain_agent_skills.conversation.replies import answer_broken_calls, with_text_call
from langchain_agent_skills.conversation.request import completed
from langchain_agent_skills.conversation.restore import Instructions
from langchain_agent_skills.conversation.tool_list import DISPATCHER, ToolList, dispatcher_of
from langchain_agent_skills.thread import (
    KEY,
    RECEIPT,
    VERSION,
    Caller,
    Load,
    LoadedSkillsState,
    audit,
    memory_of,
    messages_of,
)
from langchain_agent_skills.tools import LOAD

_RECOGNISED_BY = 80
"""How much of our system text must be left to show that later middleware edited it, and did not replace it."""


@dataclass(frozen=True)
class StepResult:
    """What one model call gives its graph.

    Attributes:
        messages: The reply, then an error for each of its calls that must not run.
        structured_response: The parsed answer, if the request asked for one.
        update: What to save in the state beside the messages. It may be empty.
    """

    messages: list[BaseMessage]
    structured_response: Any
    update: dict[str, Any]


@dataclass
class ModelCall:
    """A call that `prepare` has worked out. From here on nothing is awaited, so `override` can repeat any of it."""

    caller: Caller
    ledger: Ledger
    opening: Opening
    instructions: Instructions
    tools: ToolList
    notes: list[Note]
    """What the new messages themselves call for: commands, suggestions and files."""
    loads: list[Load]
    """The loads that this call makes, or learns more about."""
    to_audit: Mapping[str, str]
    """Who loaded each skill that this call sends for the first time."""
    remember: dict[str, Any]
    attachments: Mapping[str, Any]
    """The facts that name the files in the user's messages. It is empty if there are no files."""
    due: list[ToolCall]
    """The commands of the skills that were just loaded. They run before the model is asked."""
    _reminders: list[Note] = field(default_factory=list)
    """What some version of the request lacked. Only those that reach the model are recorded."""
    _last_completed: list[AnyMessage] = field(default_factory=list)
    _plain: ModelRequest[Any] = field(init=False)
    _media: set[str] = field(default_factory=set)
    """The media that some version of the request held."""
    _tried_without: list[set[str]] = field(default_factory=list)
    _left_out: set[str] = field(default_factory=set)
    """What the present attempt goes without. It is recorded only if the model answers."""

    def request(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        """Return the request to pass on."""
        self._plain = request
        return completed(request.override(**self._with_system_text(request)), self._complete)

    def after_refusal(self, error: Exception, listener: ModelListener) -> ModelRequest[Any]:
        """Return the request with less media. Raise `error` again if media cannot be its cause."""
        errors, listener.errors = listener.errors, []  # with fallbacks, only the first model's is raised
        if error not in errors or not any(map(may_refuse_media, errors)):
            raise error
        for keys in what_to_leave_out(self._media, self.ledger.sent):
            if keys not in self._tried_without:
                self._tried_without.append(keys)
                self._left_out = keys
                return self.request(self._plain)
        raise error

    def _complete(self, request: ModelRequest[Any]) -> dict[str, Any]:
        provider = provider_of(request.model)
        start = self.opening.text[:_RECOGNISED_BY]
        fields: dict[str, Any] = {"messages": request.messages, "system_message": request.system_message}
        system = [request.system_message, *request.messages[:1]]
        if not any(isinstance(message, SystemMessage) and start in message.text for message in system):
            fields |= self._with_system_text(request)

        messages = with_ids(fields["messages"])
        notes = self._notes_in(messages)
        notes += self._remind(messages, notes)
        if self.attachments:
            messages = with_files_named(messages, provider, self.caller.config, self.attachments)
        messages = without_refused(messages, provider, self.ledger.refused | self._left_out)
        self._media |= media_in(message for message in messages if not is_inserted(message))
        messages = with_images_placed(messages, provider)
        messages = with_notes(messages, notes, provider, dispatcher_of(self.opening, provider))
        self._last_completed = [*filter(None, [fields["system_message"]]), *messages]
        return fields | {"messages": messages, "tools": self.tools.for_request(self.opening, request, provider)}

    def _with_system_text(self, request: ModelRequest[Any]) -> dict[str, Any]:
        """Add to the leading system message, because some servers refuse one that is not first."""
        text, messages = self.opening.text, request.messages
        if not text:
            return {}
        if request.system_message is not None:
            return {"system_message": append_text(request.system_message, text)}
        if messages and isinstance(messages[0], SystemMessage) and not is_inserted(messages[0]):
            return {"messages": [append_text(messages[0], text), *messages[1:]]}
        return {"system_message": SystemMessage(text)}

    def _notes_in(self, messages: Sequence[BaseMessage]) -> list[Note]:
        """Return the notes whose messages are still there."""
        ids = {message.id for message in messages}
        present = [note for note in (*self.ledger.notes, *self.notes) if note.after in ids]
        return present + self._reminders_in(messages)

    def _reminders_in(self, messages: Sequence[BaseMessage]) -> list[Note]:
        if not self._reminders:
            return []
        made = {(note.after, note.key): note for note in self._reminders}
        found = []
        for message in messages:
            for mark in marks_of(message):
                if note := made.get((str(message.id), mark)):
                    found.append(note)
        return found

    def _remind(self, messages: list[AnyMessage], notes: list[Note]) -> list[Note]:
        """Return notes for all that the model should know and these messages do not tell it."""
        copies = self.instructions.copies(self.opening, messages, notes)
        after = last_unsent(messages, self.ledger)
        if after is None:  # the news waits for a message to follow
            return []
        # A new conversation's suggestions were made from today's library, so they need no check.
        told = notes if self.ledger.opening else [note for note in notes if note.kind != "suggestions"]
        added = library_news(self.caller, self.opening, told, copies, after)
        added += self.instructions.missing(copies, notes, after)
        added += self.tools.missing(self.opening, notes, after)
        self._reminders += added
        return added

    def finish(self, response: ModelResponse[Any], listener: ModelListener) -> StepResult:
        """Return the response with its calls made fit to run and a receipt on it, and the update of the state."""
        result = answer_broken_calls(response.result, listener, messages_of(self.caller.state))
        if response.structured_response is None:
            result = with_text_call(result, self.caller, self.opening.tools)
        for position, message in enumerate(result):
            if isinstance(message, AIMessage):
                answered = {getattr(other, "tool_call_id", None) for other in result}
                sent = listener.prompt_of(message) or self._last_completed
                result[position] = self._with_receipt(message, sent, answered)
                break
        calls_tools = any(getattr(message, "tool_calls", None) for message in result)
        unsaved = self._state_update(calls_tools=calls_tools)
        update = {KEY: {"version": VERSION, **unsaved}} if unsaved else {}
        return StepResult(result, response.structured_response, update)

    def _with_receipt(self, reply: AIMessage, sent: Sequence[Any], answered: set[str | None]) -> AIMessage:
        calls: list[ToolCall] = []
        as_written: list[ToolCall] = []
        for written in reply.tool_calls:
            real = written if written["id"] in answered else self.tools.real_call(written)
            calls.append(real)
            if _is_sent_back(written, real, reply):
                as_written.append(written)
        copies = self.instructions.copies(self.opening, sent, self._notes_in(sent))
        receipt = self.ledger.receipt(
            self.opening,
            [*self.notes, *self._reminders_in(sent)],
            tenant=self.caller.tenant,
            loads=self._new_loads(),
            remember=self.remember,
            in_context=self.instructions.in_context(copies, sent) if calls else [],
            calls=as_written,
            is_plain=bool(calls) and self.caller.is_plain,
            refused=sorted(self._left_out),
        )
        metadata = reply.response_metadata | {RECEIPT: receipt}
        return reply.model_copy(update={"tool_calls": calls, "response_metadata": metadata})

    def _new_loads(self) -> list[Load]:
        altered = [load for load in self.caller.loads if load["name"] in self.instructions.altered]
        return self.loads + [load | {"is_altered": True} for load in altered if not load.get("is_altered")]

    def _state_update(self, *, calls_tools: bool) -> LoadedSkillsState:
        memory, update = memory_of(self.caller.state), LoadedSkillsState()
        known = memory.get("skills", [])
        unsaved = [load for load in (*self.caller.recorded, *self._new_loads()) if load not in known]
        if unsaved:
            update["skills"] = unsaved
        if self.caller.tenant and "tenant" not in memory:
            update["tenant"] = self.caller.tenant
        if self.remember:
            update["remember"] = self.remember
        if calls_tools and "workspace" not in memory and self.caller.thread_id is None:
            update["workspace"] = self.caller.anonymous_id
        return update

    async def audit_loads(self) -> None:
        """Audit the commands and preloads. It follows the reply, so that a call that is tried again counts once."""
        for name, by in self.to_audit.items():
            await audit(self.caller, "loaded", self.caller.active.get(name), "succeeded", by=by)


def _is_sent_back(written: ToolCall, real: ToolCall, reply: AIMessage) -> bool:
    """Tell whether later requests must show a call as the model wrote it, and not as it was stored.

    A model that sees a skill's name called with arguments takes the instructions for the result. So it is shown the
    load instead, unless its provider keeps the call in the reply's content or signs it.
    """
    if written is real:
        return False
    is_a_skills_name = real["name"] == LOAD.name and written["name"] != DISPATCHER
    is_plain = isinstance(reply.content, str) and not any("signature" in key for key in reply.additional_kwargs)
    return not (is_a_skills_name and is_plain)


def last_unsent(messages: Sequence[AnyMessage], ledger: Ledger) -> str | None:
    """Return the id of the last user's or tool's message, unless the model has already been sent it."""
    for message in reversed(messages):
        if message.type in ("human", "tool") and not is_inserted(message):
            return None if message.id in ledger.sent else message.id
    return None
