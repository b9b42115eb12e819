"""The files that calls made: recorded on each call's answer, and read back from a reply's messages."""

import logging
import mimetypes
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, convert_to_messages

from langchain_agent_skills.errors import ConfigurationError
from langchain_agent_skills.thread.caller import Caller
from langchain_agent_skills.thread.config import ToolkitConfig
from langchain_agent_skills.thread.files.branches import FILES
from langchain_agent_skills.thread.state import remember_in, remembered
from langchain_agent_skills.workspace import KeptOutput

OUTPUTS = "workspace_outputs"
"""The fact of one call, with what ran on its behalf: its id, its `files`, and how many more are `unlisted`."""
logger = logging.getLogger("langchain_agent_skills")


@dataclass(frozen=True)
class OutputFile:
    """A file as a turn or a run left it. A notebook shows images, tables, pages and text.

    Attributes:
        name: Its name in the workspace.
        mime_type: The type that its name stands for, or `application/octet-stream`.
        size: Its length in bytes.
    """

    name: str
    mime_type: str
    size: int
    _read: Callable[[], bytes] = field(repr=False, compare=False)

    def read(self) -> bytes:
        """Return the content that it had then, whatever has become of the file since. It blocks.

        Raises:
            FileNotFoundError: If that content is no longer kept.
        """
        return self._read()

    def _repr_html_(self) -> str:
        from langchain_agent_skills.notebook import outputs_html

        return outputs_html([self])


class OutputList(list[OutputFile]):
    """A plain list of files that a notebook shows."""

    def _repr_html_(self) -> str:
        from langchain_agent_skills.notebook import outputs_html

        return outputs_html(self)


def record(caller: Caller, kept: Mapping[str, KeptOutput], deleted: Iterable[str], unlisted: int) -> None:
    """Add files to those of the outermost call, and name each in the graph's stream."""
    outer = caller.outermost
    call_id = outer.tool_runtime and outer.tool_runtime.tool_call_id
    fact = outer.facts.setdefault(OUTPUTS, {"call": call_id, "files": {}, "unlisted": 0})
    fact["files"].update({**dict.fromkeys(deleted), **kept})
    fact["unlisted"] += unlisted
    own_id = caller.tool_runtime and caller.tool_runtime.tool_call_id
    # It has every key of a `skill_output` event, so that a loop which prints those needs no test of the type.
    event = {"type": "skill_file", "tool_call_id": own_id, "skill": None, "script": None, "stream": "file", "text": ""}
    for name, (size, _) in kept.items():
        caller.runtime.stream_writer(event | {"name": name, "mime_type": _mime_type(name), "size": size})


def recall(caller: Caller) -> None:
    """Take up what a sub-agent made before it paused. The call that started it began again with no facts."""
    outer = caller.outermost
    if OUTPUTS in outer.facts or outer.tool_runtime is None or outer.tool_runtime is caller.tool_runtime:
        return
    fact = remembered(caller.state).get(OUTPUTS)
    is_inherited = fact == remembered(outer.state).get(OUTPUTS)
    if fact and not is_inherited and fact["call"] == outer.tool_runtime.tool_call_id:
        outer.facts[OUTPUTS] = _copy(fact)


def to_remember(caller: Caller) -> dict[str, Any]:
    """Return the fact as it stands, if there is one."""
    fact = caller.outermost.facts.get(OUTPUTS)
    return {OUTPUTS: _copy(fact)} if fact else {}


def outputs_of_turn(config: ToolkitConfig, reply: Any, thread_id: object, tenant: object) -> OutputList:
    """Return the files of the calls since the user's last message. `SkillToolkit.outputs` has the details."""
    if tenant is None and callable(config.tenant):  # a client can write messages, so they must not choose the tenant
        raise ConfigurationError("This toolkit has tenants. Say whose: outputs(reply, tenant=...).")
    tenant = config.tenant if tenant is None else tenant
    turn: list[Mapping[str, Any]] = []
    for message in reversed(_messages_in(reply)):
        if isinstance(message, HumanMessage):
            break
        turn.insert(0, remember_in(message))
    for facts in turn:
        if OUTPUTS not in facts:
            continue
        if thread_id is not None and facts[FILES]["thread_id"] != str(thread_id):
            raise ConfigurationError(f"The files of this reply are not those of the thread {thread_id!r}.")
        if tenant is not None and facts[FILES]["tenant"] != str(tenant):
            raise ConfigurationError(f"The files of this reply are not those of the tenant {tenant!r}.")
    return outputs_in(config, turn)


def outputs_in(config: ToolkitConfig, calls: Iterable[Mapping[str, Any]]) -> OutputList:
    """Return the files that some calls left, from what each asked the thread to remember, oldest call first."""
    found: dict[str, OutputFile] = {}
    for facts in calls:
        if OUTPUTS not in facts:
            continue
        mark = facts[FILES]
        workspace = config.workspace(mark["thread_id"], mark["tenant"], mark["anonymous"])
        if unlisted := facts[OUTPUTS]["unlisted"]:
            logger.warning("A call made %d more files than its outputs list. They are in the workspace.", unlisted)
        for name, kept in facts[OUTPUTS]["files"].items():
            if kept is None:
                found.pop(name, None)
                continue
            size, place = kept
            read = partial(workspace.read_output, mark["id"], name, place)
            found[name] = OutputFile(name, _mime_type(name), size, read)
    return OutputList(found[name] for name in sorted(found))


def _messages_in(reply: Any) -> list[BaseMessage]:
    if isinstance(reply, BaseMessage):
        raise ConfigurationError("`outputs` needs the whole reply or all its messages: no one message has the files.")
    state = reply
    if not isinstance(reply, Mapping | list):  # a `GraphOutput`, a `StateSnapshot`, or a state that is an object
        state = getattr(reply, "value", None) or getattr(reply, "values", reply)
    messages = state.get("messages") if isinstance(state, Mapping) else getattr(state, "messages", state)
    if not isinstance(messages, list):
        raise ConfigurationError("`outputs` needs what a graph's `invoke` returned, with `messages`, or that list.")
    return convert_to_messages(messages)


def _copy(fact: Mapping[str, Any]) -> dict[str, Any]:
    return {**fact, "files": dict(fact["files"])}


def _mime_type(name: str) -> str:
    kind, compression = mimetypes.guess_type(f"./{name}")  # which no name can turn into a URL
    return kind if kind and not compression else "application/octet-stream"
