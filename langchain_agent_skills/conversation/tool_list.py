"""The tool list, which never changes in a conversation, and the ways in which a tool can still arrive later.

Where the provider has a block for that, the block brings it. Elsewhere the model reads the tool's definition in a
note, and calls it through a tool that it does have. The call is stored under the real name, so that approval, limits
and traces all see what runs.
"""

import json
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from langchain.agents.middleware.types import ModelRequest
from langchain_core.messages import ToolCall
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool

from langchain_agent_skills import prompts
from langchain_agent_skills.conversation.ledger import Note, Opening
from langchain_agent_skills.conversation.providers import Provider
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.skill import Listing
from langchain_agent_skills.thread import Caller
from langchain_agent_skills.tools import LOAD, SKILL_TOOLS, offered_actions

AnyTool = BaseTool | dict[str, Any]
DISPATCHER = "call_skill_tool"
_DISPATCHER_DEFINITION = {
    "name": DISPATCHER,
    "description": prompts.news.CALL_TOOL_DESCRIPTION,
    "parameters": {
        "type": "object",
        "properties": {
            "tool_name": {"type": "string"},
            "arguments": {"type": "string", "description": prompts.news.CALL_TOOL_ARGUMENTS},
        },
        "required": ["tool_name", "arguments"],
    },
}
_NULLABLE = "has_nullable_parameters"
_carries_tools: weakref.WeakKeyDictionary[Listing, bool] = weakref.WeakKeyDictionary()


class ToolList:
    """The tools of one model call."""

    def __init__(self, caller: Caller, own: Mapping[str, BaseTool], given: Sequence[AnyTool]) -> None:
        self._caller, self._own = caller, own
        self._given_names = {_name_of(tool) for tool in given}
        self.offered = [action.name for action in offered_actions(caller)]
        """Our own tools that the caller has a use for now."""
        self._unlocked = {name: tool for name, tool in caller.unlocked_tools().items() if name not in self._given_names}

    def definitions(self) -> list[str]:
        """Return the tools that are unlocked now, as an opening records them."""
        return [_definition(tool) for tool in self._unlocked.values()]

    def expects_more(self) -> bool:
        """Tell whether some skill may bring a tool."""
        listing = self._caller.listing
        if listing not in _carries_tools:
            _carries_tools[listing] = any(skill.tools for skill in listing)
        return bool(self.offered) and (bool(self._caller.config.tools) or _carries_tools[listing])

    def for_request(self, opening: Opening, request: ModelRequest[Any], provider: Provider) -> list[AnyTool]:
        """Return the opening's tools, then the request's others."""
        given = {tool.name: tool for tool in request.tools if isinstance(tool, BaseTool)}
        # A tool selector may drop the rest, but the prompt asks for these by name.
        needed = {spec.name for spec in SKILL_TOOLS}
        names = [name for name in opening.tools if name in self._own and (name in given or name in needed)]
        ours = [self._own_tool(given.get(name, self._own[name]), request, provider) for name in names]

        brought = [self._as_first_sent(definition) for definition in opening.definitions]
        if dispatcher_of(opening, provider) == DISPATCHER:
            brought.append(_display_only(_DISPATCHER_DEFINITION))
        taken = {*self._own, DISPATCHER, *(tool.name for tool in brought)}
        others = [tool for tool in request.tools if _name_of(tool) not in taken]
        return [*ours, *others, *brought]

    def _own_tool(self, tool: BaseTool, request: ModelRequest[Any], provider: Provider) -> BaseTool:
        if _NULLABLE in (tool.metadata or {}):
            tool = self._own[tool.name]
        if request.response_format is not None and provider.is_chat_completions:
            return _with_nullable_options(tool)
        return tool

    def _as_first_sent(self, definition: str) -> BaseTool:
        first = json.loads(definition)
        tool = self._unlocked.get(first["name"])
        if tool is not None and _definition(tool) == definition:
            return tool
        return _display_only(first)

    def missing(self, opening: Opening, notes: Sequence[Note], after: str) -> list[Note]:
        """Return a note for each tool that the model should have and has not been given."""
        known = {*opening.tools, *(note.name for note in notes if note.kind == "tool")}
        known.update(json.loads(definition)["name"] for definition in opening.definitions)
        wanted = {name: self._own[name] for name in self.offered} | self._unlocked
        return [Note(after, "tool", _definition(tool), name) for name, tool in wanted.items() if name not in known]

    def real_call(self, call: ToolCall) -> ToolCall:
        """Return the call that the model means by one that goes through another tool, or that names a skill."""
        name, args = call["name"], call["args"]
        if name == DISPATCHER:
            return _dispatched(call, args.get("tool_name"), args.get("arguments"))
        if name == LOAD.name:
            tool_name, _, arguments = str(args.get("skill_name")).partition(" ")
            if arguments.lstrip().startswith("{") and self._is_a_tool(tool_name):
                return _dispatched(call, tool_name, arguments)
            return call
        if self._is_a_tool(name) or name in self._given_names:
            return call
        try:
            return _dispatched(call, LOAD.name, {"skill_name": self._caller.skill(name).name})
        except SkillError:
            return call

    def _is_a_tool(self, name: str) -> bool:
        return name in self._own or name in self._unlocked


def dispatcher_of(opening: Opening, provider: Provider) -> str:
    """Return the tool through which the model calls those that no block could bring."""
    if opening.has_dispatcher and not provider.adds_tools_by_block:
        return DISPATCHER
    return LOAD.name


def _dispatched(call: ToolCall, name: object, arguments: object) -> ToolCall:
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments or "{}", strict=False)
        except (ValueError, RecursionError):
            return call
    if isinstance(name, str) and isinstance(arguments, dict | None):
        return ToolCall(name=name, args=arguments or {}, id=call["id"], type="tool_call")
    return call


def _name_of(tool: AnyTool) -> str | None:
    if isinstance(tool, BaseTool):
        return tool.name
    name: str | None = tool.get("function", tool).get("name")
    return name


def _definition(tool: BaseTool) -> str:
    converted = convert_to_openai_tool(tool)
    function = converted.get("function", converted)
    parameters = function.get("parameters", {"type": "object", "properties": {}})
    return json.dumps({"name": tool.name, "description": tool.description, "parameters": parameters})


def _display_only(definition: Mapping[str, Any]) -> BaseTool:
    """Return a tool that is only ever shown. It is no dict, since other middleware expects tools to have names."""
    return StructuredTool(
        name=definition["name"], description=definition["description"], args_schema=definition["parameters"]
    )


def _with_nullable_options(tool: BaseTool) -> BaseTool:
    """Beside `response_format`, OpenAI makes every parameter required. Null is then the way to leave one out."""
    schema = tool.args_schema
    if not isinstance(schema, dict):
        return tool
    properties = dict(schema["properties"])
    for name in properties.keys() - set(schema["required"]):
        field = properties[name] = properties[name] | {"type": [properties[name]["type"], "null"]}
        if "enum" in field:
            field["enum"] = [*field["enum"], None]
    return tool.model_copy(update={"args_schema": schema | {"properties": properties}, "metadata": {_NULLABLE: True}})
