"""The state schemas of the graph and of the middleware."""

from typing import Annotated, Any, NotRequired, TypedDict

from langchain.agents.middleware.types import AgentState, PrivateStateAttr
from langchain_core.messages import AnyMessage
from langgraph.graph.message import add_messages

from langchain_agent_skills.thread import LoadedSkillsState, merge


class SkillState(TypedDict):
    """The state of `create_skill_graph`. Subclass it for a graph of your own.

    Attributes:
        messages: The conversation.
        loaded_skills: Which skills are loaded, as plain JSON. It outlasts compaction of the messages.
    """

    messages: Annotated[list[AnyMessage], add_messages]
    loaded_skills: NotRequired[Annotated[LoadedSkillsState, merge]]


class MiddlewareState(AgentState[Any]):
    """What our middleware adds to an agent's state."""

    # Private, so that a sub-agent with a fresh context does not inherit it.
    loaded_skills: NotRequired[Annotated[LoadedSkillsState, PrivateStateAttr, merge]]
