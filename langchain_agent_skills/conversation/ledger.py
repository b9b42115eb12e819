"""The record of what we have added to a conversation, so that every later request repeats it byte for byte.

Each reply carries a receipt in its `response_metadata`, with what its request held for the first time. So the record
goes wherever the messages go: to other workers, into a parent graph, back to an earlier checkpoint.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from langchain_core.messages import AnyMessage

from langchain_agent_skills.thread import VERSION, digest, receipt_of

Kind = Literal["suggestions", "library", "command", "restored", "notice", "tool", "files", "reference"]


@dataclass(frozen=True)
class Opening:
    """What a conversation starts with. It is never changed."""

    text: str
    """Our part of the system prompt."""
    listed: dict[str, str]
    """The skills in the catalog, each with a digest of its description, or "" if only its name was shown."""
    is_counted: bool
    """Whether the catalog gave only the number of skills."""
    editions: dict[str, str]
    """The preloaded skills."""
    tools: list[str]
    """The names of our own tools."""
    definitions: list[str]
    """Other tools that we offer, as JSON text, whose keys no database can reorder."""
    has_dispatcher: bool
    """Whether a skill was likely to bring a tool later."""


@dataclass(frozen=True)
class Note:
    """Text that follows one message in every request. A `tool` note's text is the tool's definition."""

    after: str
    """The message's id."""
    kind: Kind
    text: str
    name: str = ""
    """The skill or tool that the text stands for."""
    edition: str = ""
    listed: dict[str, str] = field(default_factory=dict)
    """As in `Opening`."""
    gone: list[str] = field(default_factory=list)
    """The skills that it says are no longer available."""
    is_counted: bool = False

    @cached_property
    def key(self) -> str:
        """Tells this note from the others that follow the same message."""
        return digest(self.text)


@dataclass
class Ledger:
    """One agent's receipts, added up."""

    agent: str
    opening: Opening | None = None
    """None in a new conversation, and after compaction has removed its first reply. Either starts afresh."""
    notes: list[Note] = field(default_factory=list)
    sent: set[str | None] = field(default_factory=set)
    """The ids of the messages that the model has been sent. Nothing may be added to them."""
    refused: set[str] = field(default_factory=set)
    """The media that the endpoint would not take, by the keys of `media_in`."""

    def receipt(self, opening: Opening, notes: Iterable[Note], **facts: Any) -> dict[str, Any]:
        """Return the receipt for a request that had this opening and these new notes."""
        known = {note.key for note in self.notes}
        stored = []
        for note in notes:
            values = _without_empty(vars(note)) | {"key": note.key}
            if note.key in known:  # a sliding window has the same instructions restored at every call
                del values["text"]
            known.add(note.key)
            stored.append(values)
        if opening is not self.opening:
            facts["opening"] = dict(vars(opening))
        facts["notes"] = stored
        return {"version": VERSION, "agent": self.agent, **_without_empty(facts)}


def _without_empty(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value}


def read_ledger(agent: str, stored: Sequence[AnyMessage]) -> Ledger:
    """Add up an agent's receipts from its latest opening on."""
    ledger = Ledger(agent)
    texts: dict[str, str] = {}
    last_reply = 0
    for position, message in enumerate(stored):
        receipt = receipt_of(message)
        if receipt.get("agent") != agent:
            continue
        if "opening" in receipt:
            ledger = Ledger(agent, Opening(**receipt["opening"]))
        if ledger.opening is None:
            continue
        last_reply = position
        ledger.refused.update(receipt.get("refused", ()))
        for stored_note in receipt.get("notes", ()):
            values = dict(stored_note)
            key = values.pop("key")
            if "text" in values:
                texts[key] = values["text"]
            if key in texts:
                values["text"] = texts[key]
                ledger.notes.append(Note(**values))
    ledger.sent = {id_of(message) for message in stored[:last_reply]}
    return ledger


def id_of(message: AnyMessage) -> str:
    """Return a message's id. One that middleware has just made may have none, and is known by its text."""
    return message.id or digest(message.text)
