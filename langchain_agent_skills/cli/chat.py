"""`chat`: one thread with an agent that has skills and a workspace, shown step by step as it streams."""

import json
import shlex
import sys
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, Interrupt

from langchain_agent_skills import SkillError, SkillToolkit, create_skill_graph, prompts
from langchain_agent_skills.cli.models import BaseUrl, ModelName, failures_of, open_model
from langchain_agent_skills.cli.options import Files, Grants, Output, Sources, Unconfined
from langchain_agent_skills.cli.run import THREAD, Session, open_session
from langchain_agent_skills.cli.terminal import complain, inert, note, say
from langchain_agent_skills.runs import answers_in
from langchain_agent_skills.thread import remembered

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
            answers = {}
            for pause in waiting:
                question = pause.value["action_requests"][0]
                answers[pause.id] = {"decisions": [decide(question)]}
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
    rest = text[len(shown) :]
    if not rest.strip():
        return shown
    return f"{shown} [{len(rest):,} more characters]"


def chat(
    sources: Sources = None,
    model: ModelName = None,
    base_url: BaseUrl = None,
    files: Files = None,
    output: Output = None,
    grants: Grants = None,
    unconfined: Unconfined = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Run scripts and commands without asking.")] = False,
    project: Annotated[
        Path | None, typer.Option(exists=True, file_okay=False, help="Work in this folder, and change it in place.")
    ] = None,
) -> None:
    """Talk to an agent that has these skills and a workspace."""
    chat_model, label = open_model(model, base_url)
    options = {"workspace_tools": True, "approval": not yes, "permissions": "ask", "project": project}
    with open_session(sources, files, output, grants, unconfined, overwrite=False, **options) as session:
        note(f"Model: {label}. Start with /name to load a skill. /exit or Ctrl-D ends the chat.")
        conversation = Conversation(chat_model, label, session.toolkit)
        try:
            _talk(conversation, session)
        finally:
            _print_grants(conversation.allowed())


def _talk(conversation: Conversation, session: Session) -> None:
    attached = ""
    if session.attached:
        attached = prompts.news.attached(session.attached)
    lines = _typed_lines(session.toolkit) if sys.stdin.isatty() else sys.stdin
    for line in lines:
        text = line.strip("\ufeff \t\r\n")
        if text == "/exit":
            break
        if not text:
            continue
        try:
            conversation.ask(text + attached, _decide)
        except SkillError as error:
            if not sys.stdin.isatty():
                raise
            complain(error)  # a person can try again, and keeps the conversation
        attached = ""


def _print_grants(answers: list[dict[str, Any]]) -> None:
    """Show how to make the permissions of this chat permanent."""
    by_skill: dict[str | None, dict[str, list[str]]] = {}
    for answer in answers:
        for kind in ("hosts", "packages", "npm", "programs"):
            right = "network" if kind == "hosts" else kind
            for value in answer.get(kind, ()):
                values = by_skill.setdefault(answer["skill"], {}).setdefault(right, [])
                if value not in values:
                    values.append(value)
    for skill, rights in by_skill.items():
        arguments = ", ".join(f"{right}={json.dumps(values)}" for right, values in rights.items())
        in_code = prompts.hints.granted(skill, arguments)
        if skill is None:
            note(f"You allowed commands that name no skill. A grant always names one: {in_code}")
            continue
        options = []
        for right, values in rights.items():
            options += ["--grant " + shlex.quote(f"{skill}:{right}={value}") for value in values]
        note(f"To allow the same without a question, add: {' '.join(options)}")
        note(f"Or in code: {in_code}")


def _typed_lines(toolkit: SkillToolkit) -> Iterator[str]:
    # Only a person at a terminal needs these.
    from prompt_toolkit import PromptSession
    from prompt_toolkit.completion import WordCompleter

    def commands() -> list[str]:
        return [*(f"/{inert(skill.name)}" for skill in toolkit.list_skills()), "/exit"]

    prompt: PromptSession[str] = PromptSession("You: ")
    names = WordCompleter(commands, sentence=True, ignore_case=True)
    while True:
        try:
            yield prompt.prompt(completer=names)
        except KeyboardInterrupt:
            continue
        except EOFError:
            return


def _decide(request: dict[str, Any]) -> dict[str, str]:
    note(request["description"])
    say("Allow? [y/N, or say what to do instead] ", "bold", end="" if sys.stdin.isatty() else "\n", stderr=True)
    answer = sys.stdin.readline().strip()
    if answer.lower() in ("y", "yes"):
        return {"type": "approve"}
    if answer.lower() in ("", "n", "no"):
        return {"type": "reject"}
    return {"type": "reject", "message": answer}
