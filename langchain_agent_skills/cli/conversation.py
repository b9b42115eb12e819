"""One thread with an agent, shown step by step as it streams."""

import json
import textwrap
from collections.abc import Callable, Iterator
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, Interrupt

from langchain_agent_skills import SkillToolkit, create_skill_graph
from langchain_agent_skills.cli.models import failures_of
from langchain_agent_skills.cli.terminal import say
from langchain_agent_skills.runs import answers_in
from langchain_agent_skills.thread import remembered

THREAD = "cli"
_CONFIG: RunnableConfig = {"configurable": {"thread_id": THREAD}}
_SHOWN_LINES, _SHOWN_CHARACTERS = 14, 1200
Decide = Callable[[dict[str, Any]], dict[str, str]]


class Conversation:
    """An agent with one thread, which prints its words, its calls and their results."""

    def __init__(self, model: BaseChatModel, label: str, toolkit: SkillToolkit) -> None:
        self._graph = create_skill_graph(model, toolkit, checkpointer=InMemorySaver())
        self._label = label
        self._answered: set[str] = set()

    def ask(self, text: str, decide: Decide = lambda _: {"type": "reject"}) -> None:
        """Take one turn. `decide` answers each question that waits for a person."""
        self._answered.clear()
        step: Any = {"messages": [HumanMessage(text)]}
        while waiting := list(self._advance(step)):
            answers = {pause.id: {"decisions": [decide(pause.value["action_requests"][0])]} for pause in waiting}
            step = Command(resume=answers)

    def allowed(self) -> list[dict[str, Any]]:
        """Return the requests for permission that have been approved."""
        facts = remembered(self._graph.get_state(_CONFIG).values)
        return [answer for answer in answers_in(facts) if answer["answer"] != "refused"]

    def _advance(self, step: Any) -> Iterator[Interrupt]:
        events: Any = self._graph.stream(step, _CONFIG, stream_mode=["messages", "updates"])
        with failures_of(self._label):
            for mode, event in events:
                if mode == "messages":
                    if isinstance(event[0], AIMessage):
                        say(event[0].text, end="")
                    continue
                yield from event.get("__interrupt__", ())
                for node in ("model", "tools", "script_runner"):
                    for message in (event.get(node) or {}).get("messages", ()):
                        self._show(message)

    def _show(self, message: AnyMessage) -> None:
        if isinstance(message, AIMessage):
            if message.text:
                say()
            for call in message.tool_calls:
                say(f"  > {call['name']} {_brief(json.dumps(call['args'], ensure_ascii=False))}", "cyan")
        # A resumed step reports again the calls that had finished before it paused.
        elif isinstance(message, ToolMessage) and message.tool_call_id not in self._answered:
            self._answered.add(message.tool_call_id)
            say(textwrap.indent(_brief(message.text), "    "), "red" if message.status == "error" else "dim")


def _brief(text: str) -> str:
    shown = "\n".join(text[:_SHOWN_CHARACTERS].split("\n")[:_SHOWN_LINES])
    return shown + (f" [{len(text) - len(shown):,} more characters]" if text[len(shown) :].strip() else "")
