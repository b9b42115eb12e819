"""The one path that every tool call takes: validate, find the caller's skills, act, and report errors."""

from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Generic, Literal, TypeVar

from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool, ToolException
from langgraph.prebuilt import ToolRuntime
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from langchain_agent_skills._util.bridge import run_sync
from langchain_agent_skills._util.content import Content, sendable
from langchain_agent_skills.errors import ConfigurationError, SkillError
from langchain_agent_skills.skill.functions import explain
from langchain_agent_skills.sources.base import current_runtime
from langchain_agent_skills.tools.context import CallContext, ToolkitConfig
from langchain_agent_skills.tools.order import in_progress

Reply = tuple[Content, dict[str, Any]]
"""What the model gets, and the plain-data artifact that the application gets."""
Offset = Annotated[int, BeforeValidator(lambda value: value or 0), Field(ge=0, description="To read on after a cut")]


class Parameters(BaseModel):
    """A misspelt parameter is an error, because dropping it would run something other than what was meant."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, defer_build=True)


P = TypeVar("P", bound=Parameters)


@dataclass(frozen=True)
class ToolSpec(Generic[P]):
    """A tool, before it is tied to a toolkit."""

    name: str
    description: str
    parameters: type[P]
    act: Callable[[CallContext, P], Awaitable[Reply]]

    @cached_property
    def schema(self) -> dict[str, Any]:
        """Flat, with one explicit type for each field, which is what survives every provider's converter."""
        full = self.parameters.model_json_schema()
        shown = ("type", "items", "enum", "description")
        fields = {name: field.get("anyOf", [{}])[0] | field for name, field in full["properties"].items()}
        properties = {name: {key: field[key] for key in shown if key in field} for name, field in fields.items()}
        return {"type": "object", "properties": properties, "required": full.get("required", [])}

    def parse(self, values: Any) -> P:
        try:
            return self.parameters.model_validate(values)
        except ValidationError as error:
            raise SkillError(f"{explain(error)}. {self.name} takes: {', '.join(self.schema['properties'])}.") from None

    def as_tool(self, config: ToolkitConfig) -> BaseTool:
        # LangGraph injects `runtime` only under exactly this annotation.
        async def run(runtime: ToolRuntime = None, **values: Any) -> Reply:  # type: ignore[assignment]
            graph = current_runtime()
            if not isinstance(runtime, ToolRuntime):
                values |= {} if runtime is None else {"runtime": runtime}
                runtime = ToolRuntime({}, graph.context, ensure_config(), graph.stream_writer, None, graph.store)
            try:
                with in_progress(graph, runtime.tool_call_id):
                    parameters = self.parse(values)
                    content, artifact = await self.act(await config.caller(graph, runtime.state, runtime), parameters)
            except ConfigurationError:
                raise
            # Some providers drop a message's status, so the text itself says that this is an error.
            except (SkillError, OSError, UnicodeError) as error:
                raise ToolException(sendable(f"Error: {error}")) from error
            return sendable(content) if isinstance(content, str) else content, artifact

        return SkillTool(name=self.name, description=self.description, args_schema=self.schema, coroutine=run)


class SkillTool(BaseTool):
    """`StructuredTool` would swallow a model's stray `config` or `self`, and run without it."""

    coroutine: Callable[..., Coroutine[Any, Any, Reply]] = Field(exclude=True, repr=False)
    response_format: Literal["content", "content_and_artifact"] = "content_and_artifact"
    handle_tool_error: Any = True

    # Naming `runtime` here keeps it, and the whole state with it, out of callbacks and traces.
    def _run(self, /, runtime: ToolRuntime = None, **values: Any) -> Reply:  # type: ignore[assignment]
        return run_sync(self.coroutine(runtime, **values))

    async def _arun(self, /, runtime: ToolRuntime = None, **values: Any) -> Reply:  # type: ignore[assignment]
        return await self.coroutine(runtime, **values)
