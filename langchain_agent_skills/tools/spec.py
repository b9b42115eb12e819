"""What every tool call does: validate, find the caller's skills, act, and turn mistakes into errors."""

import json
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import ContextVar
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, partial
from typing import Annotated, Any, Generic, Literal, TypeVar

from langchain_core.messages import ToolMessage
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool, ToolException
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt import ToolRuntime
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from langchain_agent_skills import prompts
from langchain_agent_skills._util import Content, run_sync, sendable
from langchain_agent_skills.errors import ConfigurationError, SkillError
from langchain_agent_skills.runners import capabilities_of
from langchain_agent_skills.skill import explain
from langchain_agent_skills.sources import current_runtime
from langchain_agent_skills.thread import (
    ANONYMOUS_ID,
    Caller,
    ToolkitConfig,
    WorkspaceUse,
    find_caller,
    in_progress,
    let_batch_end,
)

Reply = tuple[Content, dict[str, Any]]
"""What the model gets, and the plain-data artifact that the application gets."""
Offset = Annotated[int, Field(ge=0, description=prompts.tools.OFFSET)]
_SCHEMA_KEYS = ("type", "items", "enum", "description")
_tool_call_id: ContextVar[str | None] = ContextVar("tool_call_id", default=None)


class Parameters(BaseModel):
    """A tool's parameters. A misspelt one is an error, because dropping it would run something else than was meant."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, defer_build=True)


def as_json_text(value: Any) -> Any:
    """Write an object or an array as JSON again, for a parameter whose value matters and whose layout does not.

    Ollama's client decodes each string that holds one. What only Python could have written is left to be refused.
    """
    if not isinstance(value, dict | list):
        return value
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError):
        return value
    return text if json.loads(text) == value else value


P = TypeVar("P", bound=Parameters)


@dataclass(frozen=True)
class ToolSpec(Generic[P]):
    """A tool, before it is tied to a toolkit."""

    name: str
    description: str
    parameters: type[P]
    act: Callable[[Caller, P], Awaitable[Reply]]
    _: KW_ONLY
    workspace_use: WorkspaceUse = "none"
    """Which later calls of a batch wait for this one. `act` waits for its own turn, with `take_turn`."""
    runs_code: bool = False
    """Whether the graph sends it to the `script_runner` node."""

    @cached_property
    def schema(self) -> dict[str, Any]:
        """A flat object with one explicit type for each field, which is what survives every provider's converter."""
        full = self.parameters.model_json_schema()
        properties = {}
        for name, field in full["properties"].items():
            # An optional parameter is `anyOf` its type and null.
            merged = field.get("anyOf", [{}])[0] | field
            properties[name] = {key: merged[key] for key in _SCHEMA_KEYS if key in merged}
        return {"type": "object", "properties": properties, "required": full.get("required", [])}

    def parse(self, values: Any) -> P:
        """Validate a call's arguments, or raise a `SkillError` that lists the parameters."""
        if isinstance(values, dict):  # in a provider's strict mode, null is how a model leaves a parameter out
            values = {name: value for name, value in values.items() if value is not None}
        try:
            return self.parameters.model_validate(values)
        except ValidationError as error:
            text = prompts.tools.wrong_parameters(self.name, explain(error), self.schema["properties"])
            for fault in error.errors():
                if fault["type"] == "string_type" and isinstance(fault["input"], dict | list):
                    text += prompts.tools.arrived_decoded(str(fault["loc"][0]))
            raise SkillError(text) from None

    def as_tool(self, config: ToolkitConfig) -> BaseTool:
        """Return the LangChain tool that does this for the toolkit with `config`."""
        schema = self.schema
        if not capabilities_of(config.runner).background:
            properties = {name: field for name, field in schema["properties"].items() if name != "background"}
            schema = schema | {"properties": properties}
        return SkillTool(
            name=self.name,
            description=self.description,
            args_schema=schema,
            responder=partial(self._answer, config),
            workspace_use=self.workspace_use,
            runs_code=self.runs_code,
        )

    async def _answer(self, config: ToolkitConfig, tool_runtime: ToolRuntime, values: dict[str, Any]) -> Reply:
        runtime = current_runtime()
        try:
            with in_progress(runtime, tool_runtime.tool_call_id):
                parameters = self.parse(values)
                caller = await find_caller(config, runtime, tool_runtime.state, tool_runtime)
                with caller.sharing_workspace():
                    content, artifact = await self.act(caller, parameters)
        except GraphInterrupt:
            await let_batch_end(runtime)
            raise
        except ConfigurationError:
            raise
        except (SkillError, OSError, UnicodeError) as error:
            raise ToolException(prompts.errors.failed(error)) from error
        if caller.thread_id is None and self.workspace_use != "none":
            artifact |= {ANONYMOUS_ID: caller.anonymous_id}
        if isinstance(content, str):
            content = sendable(content)
        return content, artifact


class SkillTool(BaseTool):
    """One of the toolkit's tools, as LangChain calls it.

    It is not a `StructuredTool`, which would swallow a model's stray `config` or `self` and run without it.
    """

    responder: Callable[[ToolRuntime, dict[str, Any]], Coroutine[Any, Any, Reply]] = Field(exclude=True, repr=False)
    workspace_use: WorkspaceUse
    runs_code: bool
    response_format: Literal["content", "content_and_artifact"] = "content_and_artifact"
    handle_tool_error: Any = True

    @property
    def coroutine(self) -> Callable[..., Awaitable[Any]]:
        """The function that answers a call. `ToolNode` reads its annotations, as it does a `StructuredTool`'s."""
        return self._arun

    def run(self, *args: Any, tool_call_id: str | None = None, **kwargs: Any) -> Any:
        """Run the tool, as `BaseTool.run` does."""
        _tool_call_id.set(tool_call_id)  # LangChain does not pass it on to `_run`
        return super().run(*args, tool_call_id=tool_call_id, **kwargs)

    async def arun(self, *args: Any, tool_call_id: str | None = None, **kwargs: Any) -> Any:
        """Run the tool, as `BaseTool.arun` does."""
        _tool_call_id.set(tool_call_id)
        return await super().arun(*args, tool_call_id=tool_call_id, **kwargs)

    # LangGraph injects `runtime` only under exactly this annotation. Naming it also keeps the state out of traces.
    def _run(self, /, runtime: ToolRuntime = None, **values: Any) -> Any:  # type: ignore[assignment]
        return run_sync(self._arun(runtime, **values))

    async def _arun(self, /, runtime: ToolRuntime = None, **values: Any) -> Any:  # type: ignore[assignment]
        call_id = _tool_call_id.get()
        if not isinstance(runtime, ToolRuntime):  # the tool was called outside a `ToolNode`
            if runtime is not None:
                values["runtime"] = runtime
            graph = current_runtime()
            runtime = ToolRuntime({}, graph.context, ensure_config(), graph.stream_writer, call_id, graph.store)
        content, artifact = await self.responder(runtime, values)
        has_failed = artifact.get("exit_code") not in (0, None) or artifact.get("timed_out") or artifact.get("failed")
        if has_failed and call_id:  # an exception would set the status too, but lose the artifact
            message = ToolMessage(str(content), name=self.name, tool_call_id=call_id, artifact=artifact, status="error")
            return message, artifact
        return content, artifact
