"""The one way to call a model with skills. Every way in goes through it, and supplies only the sending."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from langchain.agents.middleware.types import ModelRequest, ModelResponse
from langchain.agents.structured_output import StructuredOutputValidationError
from langchain_core.messages import AIMessage
from langchain_core.tools import BaseTool

from langchain_agent_skills._util import run_sync
from langchain_agent_skills.conversation.commands import handed_over
from langchain_agent_skills.conversation.listener import listening
from langchain_agent_skills.conversation.model_call import ModelCall, StepResult
from langchain_agent_skills.conversation.prepare import prepare
from langchain_agent_skills.conversation.replies import broken_reply
from langchain_agent_skills.thread import ToolkitConfig

Send = Callable[[ModelRequest[Any]], ModelResponse[Any]]
AsyncSend = Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]


class ModelStep:
    """Adds the catalog, the tools and any news to a request, and records on the reply what was added.

    It keeps nothing between calls. The request is LangChain's `ModelRequest`, which needs no agent to make, because
    `send` may be other middleware that changes it.

    Args:
        config: The toolkit's settings.
        tools: The toolkit's own tools, by name.
    """

    def __init__(self, config: ToolkitConfig, tools: Mapping[str, BaseTool]) -> None:
        self._config = config
        self._tools = tools

    def invoke(self, request: ModelRequest[Any], send: Send, *, can_call_tools: bool = True) -> StepResult:
        """Make one model call.

        Args:
            request: What the application would send if it had no skills.
            send: Gives the completed request to the model. It is not called for a `/name` whose skill forks,
                nor while a skill's commands are due. It is called again if the endpoint may have refused an image
                or a file.
            can_call_tools: False if nothing would run the tool calls of the reply.

        Returns:
            The messages to add to the conversation, and the update of the state.
        """
        call, request = run_sync(prepare(self._config, self._tools, request, can_call_tools))
        with listening() as listener:
            response = _unasked_reply(call)
            while response is None:
                try:
                    response = send(request)
                except StructuredOutputValidationError as error:
                    response = broken_reply(error)
                except Exception as error:
                    request = call.after_refusal(error, listener)
        if call.to_audit:
            run_sync(call.audit_loads())
        return call.finish(response, listener)

    async def ainvoke(self, request: ModelRequest[Any], send: AsyncSend, *, can_call_tools: bool = True) -> StepResult:
        """Like `invoke`, for async code."""
        call, request = await prepare(self._config, self._tools, request, can_call_tools)
        with listening() as listener:
            response = _unasked_reply(call)
            while response is None:
                try:
                    response = await send(request)
                except StructuredOutputValidationError as error:
                    response = broken_reply(error)
                except Exception as error:
                    request = call.after_refusal(error, listener)
        await call.audit_loads()
        return call.finish(response, listener)


def _unasked_reply(call: ModelCall) -> ModelResponse[Any] | None:
    """Return the tool calls that are due before the model is asked, as a reply."""
    calls = call.due + handed_over(call.caller)
    return ModelResponse([AIMessage("", tool_calls=calls)]) if calls else None
