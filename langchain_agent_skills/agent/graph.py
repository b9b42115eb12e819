"""The way in for a `StateGraph`: a model node, a tool node and a script-runner node, on the middleware's steps."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, NotRequired, TypedDict

from langchain.agents.middleware.types import ModelRequest, ModelResponse
from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AnyMessage, SystemMessage
from langchain_core.runnables import Runnable, RunnableLambda
from langchain_core.tools import BaseTool
from langgraph.graph import END, START, StateGraph
from langgraph.graph.message import add_messages
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode
from langgraph.store.base import BaseStore
from langgraph.types import Checkpointer, Send

from langchain_agent_skills.agent.middleware import TenantsMiddleware
from langchain_agent_skills.agent.wrapped import prompt_of
from langchain_agent_skills.conversation import StepResult
from langchain_agent_skills.sources import current_runtime
from langchain_agent_skills.thread import LoadedSkillsState, latest_calls, merge, messages_of
from langchain_agent_skills.tools import SkillTool

if TYPE_CHECKING:
    from langchain_agent_skills.toolkit import SkillToolkit

Tools = Sequence[BaseTool | Callable[..., Any] | dict[str, Any]]


class SkillState(TypedDict):
    """The state of `create_skill_graph`. Subclass it for a graph of your own.

    Attributes:
        messages: The conversation.
        loaded_skills: Which skills are loaded, as plain JSON. It outlasts compaction of the messages.
    """

    messages: Annotated[list[AnyMessage], add_messages]
    loaded_skills: NotRequired[Annotated[LoadedSkillsState, merge]]


class SkillNodes:
    """The nodes and the router of `create_skill_graph`, for a graph of your own whose state extends `SkillState`.

    Add `model`, `tools` and `script_runner` under those names, with `route` as the model's conditional edge.

    Args:
        model: A chat model, or a name that `init_chat_model` takes.
        toolkit: The skills.
        tools: Tools of your own, which are always offered.
        system_prompt: Comes before the catalog.
        name: Signs the model's replies.

    Attributes:
        model: The node that calls the model.
        tools: The node that loads, reads and searches, and runs your own tools.
        script_runner: The node that runs scripts and commands.

    Example:
        ```python
        nodes = SkillNodes(model, toolkit)
        graph = StateGraph(SkillState).add_edge(START, "model")
        graph.add_node("model", nodes.model).add_conditional_edges("model", nodes.route)
        graph.add_node("tools", nodes.tools).add_edge("tools", "model")
        graph.add_node("script_runner", nodes.script_runner).add_edge("script_runner", "model")
        ```
    """

    def __init__(
        self,
        model: str | BaseChatModel,
        toolkit: "SkillToolkit",
        *,
        tools: Tools = (),
        system_prompt: str | SystemMessage | None = None,
        name: str | None = None,
    ) -> None:
        self._name = name
        self._chat = init_chat_model(model) if isinstance(model, str) else model
        self._system = SystemMessage(system_prompt) if isinstance(system_prompt, str) else system_prompt
        middleware = toolkit.middleware()
        self._model_step = middleware.model_step
        providers_tools = [tool for tool in tools if isinstance(tool, dict)]
        own_tools = [tool for tool in tools if not isinstance(tool, dict)]
        callable_tools = [*middleware.tools, *own_tools]
        wrappers: dict[str, Any] = {
            "wrap_tool_call": middleware.tool_step.invoke,
            "awrap_tool_call": middleware.tool_step.ainvoke,
        }
        self.model: Runnable[Any, dict[str, Any]] = RunnableLambda(self._call, self._acall, name="call_model")
        self.tools = ToolNode(callable_tools, name="tools", **wrappers)
        self.script_runner = ToolNode(callable_tools, name="script_runner", **wrappers)
        self._bindable: list[Any] = [*self.tools.tools_by_name.values(), *providers_tools]

    def route(self, state: Any) -> list[Send] | str:
        """Choose what follows the model.

        Args:
            state: The graph's state.

        Returns:
            One `Send` for each call, so that resuming one never repeats another. `END` if the model made no call, and
            `"model"` if each already has its answer.
        """
        calls, answered = latest_calls(messages_of(state))
        if not calls:
            return END
        waiting = [call for call in calls if call["id"] not in answered]
        if not waiting:
            return "model"
        return [Send(self._node_for(call["name"]), [call]) for call in waiting]

    def _node_for(self, tool_name: str) -> str:
        tool = self.tools.tools_by_name.get(tool_name)
        if isinstance(tool, SkillTool) and tool.runs_code:
            return "script_runner"
        return "tools"

    def route_after_tools(self, state: Any) -> str:
        """Choose what follows the `tools` node.

        Args:
            state: The graph's state.

        Returns:
            `END` if every tool that the model called is `return_direct`, and otherwise `"model"`.
        """
        calls, _ = latest_calls(messages_of(state))
        tools = [self.tools.tools_by_name.get(call["name"]) for call in calls]
        if tools and all(tool and tool.return_direct for tool in tools):
            return END
        return "model"

    def _call(self, state: Any) -> dict[str, Any]:
        def answer(request: ModelRequest[Any]) -> ModelResponse[Any]:
            return self._signed(_bound(request).invoke(prompt_of(request)))

        return _update(self._model_step.invoke(self._request(state), answer))

    async def _acall(self, state: Any) -> dict[str, Any]:
        async def answer(request: ModelRequest[Any]) -> ModelResponse[Any]:
            return self._signed(await _bound(request).ainvoke(prompt_of(request)))

        return _update(await self._model_step.ainvoke(self._request(state), answer))

    def _signed(self, reply: AIMessage) -> ModelResponse[Any]:
        reply.name = self._name or reply.name
        return ModelResponse([reply])

    def _request(self, state: Any) -> ModelRequest[Any]:
        return ModelRequest(
            model=self._chat,
            messages=list(messages_of(state)),
            system_message=self._system,
            tools=list(self._bindable),
            state=state,
            runtime=current_runtime(),
        )


def create_skill_graph(
    model: str | BaseChatModel,
    toolkit: "SkillToolkit",
    *,
    tools: Tools = (),
    system_prompt: str | SystemMessage | None = None,
    checkpointer: Checkpointer = None,
    store: BaseStore | None = None,
    context_schema: type[Any] | None = None,
    name: str | None = None,
) -> CompiledStateGraph[Any, Any, Any, Any]:
    """Build an agent with the nodes `model`, `tools` and `script_runner`. With `tenant=`, `check_tenant` comes first.

    Args:
        model: A chat model, or a name that `init_chat_model` takes.
        toolkit: The skills.
        tools: Tools of your own, which are always offered.
        system_prompt: Comes before the catalog.
        checkpointer: Keeps threads between calls. Approval needs one.
        store: The store that a `StoreSource` and code skills see.
        context_schema: The type of `context=`, which filters and `tenant=` read.
        name: Names the graph, and signs the model's replies.

    Returns:
        A compiled graph whose state is `SkillState`.

    Example:
        ```python
        graph = create_skill_graph(model, SkillToolkit("skills"))
        graph.invoke({"messages": ["How many kilometers is 26.2 miles?"]})
        ```
    """
    nodes = SkillNodes(model, toolkit, tools=tools, system_prompt=system_prompt, name=name)
    graph = StateGraph(SkillState, context_schema=context_schema)
    graph.add_node("model", nodes.model)
    graph.add_node("tools", nodes.tools)
    graph.add_node("script_runner", nodes.script_runner)
    middleware = toolkit.middleware()
    if isinstance(middleware, TenantsMiddleware):  # a thread must be marked even if its first model call fails
        graph.add_node("check_tenant", middleware.check)
        graph.add_edge(START, "check_tenant").add_edge("check_tenant", "model")
    else:
        graph.add_edge(START, "model")
    graph.add_conditional_edges("model", nodes.route, ["tools", "script_runner", "model", END])
    graph.add_conditional_edges("tools", nodes.route_after_tools, ["model", END])
    graph.add_edge("script_runner", "model")
    return graph.compile(checkpointer, store=store, name=name)


def _bound(request: ModelRequest[Any]) -> Runnable[Any, AIMessage]:
    if not request.tools:
        return request.model
    return request.model.bind_tools(request.tools)


def _update(result: StepResult) -> dict[str, Any]:
    return {"messages": result.messages, **result.update}
