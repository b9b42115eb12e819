"""A scripted chat model, for testing agents without an LLM."""

import json
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, ToolCall
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import Field

__all__ = ["ModelInput", "ScriptedModel", "tool_call"]

Turn = str | ToolCall | list[ToolCall] | AIMessage
Step = Turn | Callable[[list[BaseMessage]], Turn]


def tool_call(name: str, /, **args: Any) -> ToolCall:
    """Return a step that calls one tool. A list of them is a step with parallel calls.

    Args:
        name: The tool.
        **args: Its arguments.

    Example:
        ```python
        tool_call("load_skill", skill_name="pdf")
        ```
    """
    return ToolCall(name=name, args=args, id=f"call_{uuid.uuid4().hex[:16]}", type="tool_call")


@dataclass(frozen=True)
class ModelInput:
    """What the model was sent in one call.

    Attributes:
        messages: The messages, the system message first.
        tools: The tools on offer, in OpenAI's format.
    """

    messages: list[BaseMessage]
    tools: list[dict[str, Any]]

    @property
    def system(self) -> str:
        """The text of the system messages."""
        return "".join(message.text for message in self.messages if message.type == "system")

    @property
    def tool_names(self) -> list[str]:
        """The names of the tools on offer."""
        return [tool.get("function", tool).get("name", "") for tool in self.tools]


class ScriptedModel(BaseChatModel):
    """Plays its steps in order, and keeps what it was sent in `inputs`.

    Args:
        script: The steps. Each is text, tool calls, an `AIMessage`, or a function from the messages to one of
            those. Given one function instead of a list, it asks that function at every call.
        **options: The fields of any LangChain chat model, such as `profile`.

    Raises:
        AssertionError: When it is called after its last step.

    Example:
        ```python
        model = ScriptedModel([tool_call("load_skill", skill_name="pdf"), "Done."])
        create_agent(model, middleware=[toolkit.middleware()]).invoke({"messages": ["Fill the form."]})
        assert "pdf" in model.inputs[0].system
        ```
    """

    script: Any
    inputs: list[Any] = Field(default_factory=list, repr=False)

    def __init__(self, script: Sequence[Step] | Callable[[list[BaseMessage]], Turn], **options: Any) -> None:
        options["script"] = script if callable(script) else list(script)
        super().__init__(**options)

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Runnable[Any, AIMessage]:
        """Return this model with `tools` on offer. They show in `inputs`, and do not limit what a step calls."""
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    def _generate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        self.inputs.append(ModelInput(messages, kwargs.get("tools", [])))
        if not callable(self.script) and not self.script:
            raise AssertionError(f"The script has run out. The last message was: {messages[-1].text}")
        step = self.script if callable(self.script) else self.script.pop(0)
        turn = step(messages) if callable(step) else step
        if isinstance(turn, str):
            turn = AIMessage(turn)
        elif not isinstance(turn, AIMessage):
            turn = AIMessage("", tool_calls=turn if isinstance(turn, list) else [turn])
        return ChatResult(generations=[ChatGeneration(message=turn.model_copy())])

    def _stream(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        turn: Any = self._generate(messages, **kwargs).generations[0].message
        calls = [call | {"args": json.dumps(call["args"])} for call in turn.tool_calls] + turn.invalid_tool_calls
        chunks = [tool_call_chunk(name=c["name"], args=c["args"], id=c["id"], index=i) for i, c in enumerate(calls)]
        message = AIMessageChunk(
            content=turn.content, tool_call_chunks=chunks, response_metadata=turn.response_metadata
        )
        yield ChatGenerationChunk(message=message)
