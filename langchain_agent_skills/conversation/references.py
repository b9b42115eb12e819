"""Telling the model that a resource which it was shown has been edited.

Only a recorded digest is compared, so a thread from a release that recorded none hears of no edit.
"""

from collections import defaultdict
from collections.abc import Sequence

from langchain_core.messages import ToolMessage

from langchain_agent_skills import prompts
from langchain_agent_skills.conversation.ledger import Note, id_of
from langchain_agent_skills.conversation.messages import by_message
from langchain_agent_skills.conversation.restore import forget_rendering
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.thread import Caller, loads_in, messages_of
from langchain_agent_skills.tools import reference_digests

_LEARNT_LATER = ("is_finished", "is_altered", "outputs")


async def reference_news(caller: Caller, notes: Sequence[Note], after: str) -> list[Note]:
    """Return a note for each resource that differs from what the model last saw or was told of."""
    news = []
    for skill_name, seen in _last_seen(caller, notes).items():
        skill = caller.visible.get(skill_name)
        if skill is None:
            continue
        try:
            current = await reference_digests(skill, seen)
        except (SkillError, OSError):  # the next turn tries again
            continue
        for name, digest in current.items():
            if digest != seen[name]:
                forget_rendering(skill)
                text = prompts.news.reference_changed(skill_name, name, is_gone=not digest)
                news.append(Note(after, "reference", text, skill_name, f"{digest}:{name}"))
    return news


def _last_seen(caller: Caller, notes: Sequence[Note]) -> dict[str, dict[str, str]]:
    """Return the digests by skill and resource."""
    seen: dict[str, dict[str, str]] = defaultdict(dict)
    for load in caller.recorded:  # a summariser may have removed their messages
        seen[load["name"]].update(load.get("references", {}))
    notes_after = by_message(note for note in notes if note.kind == "reference")
    for message in messages_of(caller.state):
        for load in loads_in(message):
            is_new = isinstance(message, ToolMessage) or not any(map(load.get, _LEARNT_LATER))
            if is_new:  # a receipt repeats an old load when it has learnt more of it
                seen[load["name"]].update(load.get("references", {}))
        artifact = getattr(message, "artifact", None)
        if isinstance(artifact, dict) and artifact.keys() >= {"skill", "resource", "resource_digest"}:
            seen[str(artifact["skill"])][str(artifact["resource"])] = artifact["resource_digest"]
        for note in notes_after.get(id_of(message), ()):
            digest, _, name = note.edition.partition(":")
            seen[note.name][name] = digest
    return seen
