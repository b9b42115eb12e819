"""`chat`: a streaming agent with skills and a workspace."""

import sys
from collections.abc import Iterator
from typing import Annotated, Any

import typer
from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter

from langchain_agent_skills import SkillError, SkillToolkit
from langchain_agent_skills.cli.conversation import Conversation
from langchain_agent_skills.cli.models import BaseUrl, ModelName, open_model
from langchain_agent_skills.cli.options import Files, Grants, Output, Sources, Unconfined
from langchain_agent_skills.cli.session import open_session
from langchain_agent_skills.cli.terminal import complain, inert, note, say


def chat(
    sources: Sources = None,
    model: ModelName = None,
    base_url: BaseUrl = None,
    files: Files = None,
    output: Output = None,
    grants: Grants = None,
    unconfined: Unconfined = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Run scripts and commands without asking.")] = False,
) -> None:
    """Talk to an agent that has these skills and a workspace."""
    chat_model, label = open_model(model, base_url)
    with open_session(sources, files, output, grants, unconfined, workspace_tools=True, approval=not yes) as session:
        note(f"Model: {label}. Start with /name to load a skill. /exit or Ctrl-D ends the chat.")
        conversation = Conversation(chat_model, label, session.toolkit)
        attached = f"\n\nFiles in the workspace: {', '.join(session.attached)}" if session.attached else ""
        for line in _typed_lines(session.toolkit) if sys.stdin.isatty() else sys.stdin:
            if (text := line.strip("\ufeff \t\r\n")) == "/exit":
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


def _typed_lines(toolkit: SkillToolkit) -> Iterator[str]:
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
    return {"type": "reject"} if answer.lower() in ("", "n", "no") else {"type": "reject", "message": answer}
