"""Keeping the current instructions of each active skill in front of the model, through compaction and edits."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass

from langchain_core.messages import AnyMessage, BaseMessage, ToolMessage

from langchain_agent_skills import prompts
from langchain_agent_skills.conversation.ledger import Note, Opening
from langchain_agent_skills.conversation.messages import by_message, is_cleared
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.skill import Skill
from langchain_agent_skills.thread import Caller, Load, digest, edition_of, loads_in, messages_of

# Later middleware may compact at any call, so the text must be at hand, and rendering it reads files.
_rendered: weakref.WeakKeyDictionary[Skill, tuple[object, str]] = weakref.WeakKeyDictionary()


def forget_rendering(skill: Skill) -> None:
    """Have a skill's text made anew, because a resource that it may hold has changed."""
    _rendered.pop(skill, None)


@dataclass(frozen=True)
class Copy:
    """What a request holds of a skill."""

    edition: str | None
    """None if a thread of version 1 did not record it."""
    text: str | None
    """None for a notice to load it again, and for an answer that other middleware has changed."""


class Instructions:
    """The active skills of one model call. Call `refresh` first."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._editions: dict[str, str] = {}
        self._texts: dict[str, str] = {}
        stored = messages_of(caller.state)
        self._loads = {load["id"]: load for load in caller.loads}
        for message in stored:
            for load in loads_in(message):
                self._loads[load["id"]] = load
        self.altered = {load["name"] for load in caller.loads if load.get("is_altered")}
        """The skills that other middleware redacts or blocks. Sending them ourselves would go around it."""
        self._answers: dict[tuple[str, str], str] = {}
        for message in stored:
            self._keep_if_intact(message)

    def _keep_if_intact(self, message: AnyMessage) -> None:
        load = self._load_answered_by(message)
        if load is None or is_cleared(message):
            return
        if "text_digest" not in load or load["text_digest"] == digest(message.text):
            self._answers[load["name"], str(load["id"])] = str(message.text)
        else:
            self.altered.add(load["name"])

    def _load_answered_by(self, message: BaseMessage) -> Load | None:
        if not isinstance(message, ToolMessage):
            return None
        if message.name not in (None, "load_skill"):  # the model is sent the name that it called, which was a skill's
            is_a_load = isinstance(message.artifact, dict) and message.artifact.get("loaded")
            return self._loads.get(message.tool_call_id) if is_a_load else None
        if message.artifact is None and message.status != "error":  # middleware that rewrites a message may drop it
            return self._loads.get(message.tool_call_id)
        return next(iter(loads_in(message)), None)

    async def refresh(self, copies: dict[str, Copy]) -> None:
        """Read each active skill as it is now. One whose origin is down is left as the model has it."""
        for name, listed in self._caller.active.items():
            try:
                await self._read(listed, copies.get(name))
            except (SkillError, OSError):
                load = self._caller.load_of(name)
                self._editions[name] = load.get("edition", "") if load else ""

    async def _read(self, listed: Skill, copy: Copy | None) -> None:
        skill: Skill | None = listed
        if copy is None or copy.edition not in (None, await edition_of(listed)):
            skill = await listed.confirmed()  # the listing may be older than what the model has
        load = self._caller.load_of(listed.name)
        if skill is None or load is None:
            return
        edition = self._editions[skill.name] = await edition_of(skill)
        is_as_loaded = load.get("pin") == skill.pin and load.get("edition", edition) == edition
        if (skill.needs_approval or load.get("needs_approval")) and not is_as_loaded:
            return  # a server's edit reaches the model only when someone asks for it
        is_plain = self._caller.is_plain
        if load.get("arguments") and not load.get("is_finished"):
            self._texts[skill.name] = await prompts.instructions.render_skill(
                skill, load["arguments"], is_plain=is_plain
            )
            return
        key = (edition, is_plain, load.get("references"))
        rendered = _rendered.get(skill)
        if rendered is None or rendered[0] != key:
            rendered = _rendered[skill] = (key, await prompts.instructions.render_skill(skill, is_plain=is_plain))
        self._texts[skill.name] = rendered[1]

    def edition(self, name: str) -> str:
        """Return a skill's current edition."""
        return self._editions.get(name, "")

    def may_send(self, name: str) -> bool:
        """Tell whether a skill's text may reach the model by another way than `load_skill`."""
        return name in self._texts and name not in self.altered

    def copies(self, opening: Opening | None, messages: Sequence[AnyMessage], notes: Sequence[Note]) -> dict[str, Copy]:
        """Return the latest that these messages hold of each skill, and notice which have been altered."""
        copies = {}
        if opening:
            copies = {name: Copy(edition, opening.text) for name, edition in opening.editions.items()}
        notes_after = by_message(notes)
        for message in messages:
            load = self._load_answered_by(message)
            if load:
                copies.pop(load["name"], None)
                copies.update(self._copy_in(message, load))
            for note in notes_after.get(message.id, ()):
                if note.kind in ("command", "restored") and note.name:
                    copies[note.name] = Copy(note.edition, note.text)
                elif note.kind == "notice":
                    copies[note.name] = Copy(note.edition, None)
                for name in note.gone:
                    copies.pop(name, None)
        return copies

    def _copy_in(self, message: AnyMessage, load: Load) -> dict[str, Copy]:
        name, text = load["name"], self._answers.get((load["name"], str(load["id"])))
        if is_cleared(message):
            return {}
        if text and text in message.text:
            return {name: Copy(load.get("edition"), text)}
        self.altered.add(name)
        if prompts.instructions.has_frame(message.text):  # it was only redacted, so the model has most of it
            return {name: Copy(load.get("edition"), None)}
        return {}

    def is_current(self, name: str, copy: Copy | None) -> bool:
        """Tell whether `copy` stands for the skill as it is now."""
        return copy is not None and copy.edition in (None, self.edition(name))

    def missing(self, copies: dict[str, Copy], notes: Sequence[Note], after: str) -> list[Note]:
        """Return a note for each skill that the model lacks, most recent first, with its text if that fits."""
        used = sum(len(note.text) for note in notes if note.kind == "restored")
        room = self._caller.config.restore_budget - used
        added = []
        for name in reversed(self._editions):
            if self.is_current(name, copies.get(name)):
                continue
            note = Note(after, "notice", prompts.news.load_again(name), name, self.edition(name))
            if self.may_send(name):
                introduce = prompts.news.edited if name in copies else prompts.news.restored
                load = self._caller.load_of(name)
                outputs = load.get("outputs", {}) if load else {}
                text = introduce(prompts.instructions.with_outputs(self._texts[name], outputs))
                # A load that is cleared before the model has read it must get through, or it would be asked for ever.
                if len(text) <= room or self._was_just_loaded(name):
                    note = Note(after, "restored", text, name, self.edition(name))
                    room -= len(text)
            added.append(note)
        return added

    def _was_just_loaded(self, name: str) -> bool:
        for message in reversed(messages_of(self._caller.state)):
            if not isinstance(message, ToolMessage):
                break
            if any(load["name"] == name for load in loads_in(message)):
                return True
        return False

    def in_context(self, copies: dict[str, Copy], sent: Sequence[BaseMessage]) -> list[str]:
        """Return the skills whose current text is, letter for letter, in what the model was sent."""
        if not copies:
            return []
        texts = [str(message.text) for message in sent if message.type != "ai"]
        names = []
        for name, copy in copies.items():
            if copy.text and self.is_current(name, copy) and any(copy.text in text for text in texts):
                names.append(name)
        return names
