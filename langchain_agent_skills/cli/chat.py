"""`chat`: a streaming agent with skills and a workspace."""

import json
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter

from langchain_agent_skills import SkillError, SkillToolkit
from langchain_agent_skills.cli.conversation import Conversation
from langchain_agent_skills.cli.models import BaseUrl, ModelName, open_model
from langchain_agent_skills.cli.options import Files, Grants, Output, Sources, Unconfined
from langchain_agent_skills.cli.session import Session, open_session
from langchain_agent_skills.cli.terminal import complain, inert, note, say
from langchain_agent_skills.prompts import granted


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
    with open_session(sources, files, output, grants, unconfined, **options) as session:
        note(f"Model: {label}. Start with /name to load a skill. /exit or Ctrl-D ends the chat.")
        conversation = Conversation(chat_model, label, session.toolkit)
        try:
            _talk(conversation, session)
        finally:
            _print_grants(conversation.allowed())


def _talk(conversation: Conversation, session: Session) -> None:
    attached = ""
    if session.attached:
        attached = f"\n\nFiles in the workspace: {', '.join(session.attached)}"
    for line in _typed_lines(session.toolkit) if sys.stdin.isatty() else sys.stdin:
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
        for kind, right in (("hosts", "network"), ("packages", "packages"), ("npm", "npm")):
            for value in answer[kind]:
                values = by_skill.setdefault(answer["skill"], {}).setdefault(right, [])
                if value not in values:
                    values.append(value)
    for skill, rights in by_skill.items():
        arguments = ", ".join(f"{right}={json.dumps(values)}" for right, values in rights.items())
        if skill is None:
            note(f"You allowed commands that name no skill. A grant always names one: {granted(None, arguments)}")
            continue
        options = [f"--grant {shlex.quote(f'{skill}:{right}={value}')}" for right in rights for value in rights[right]]
        note(f"To allow the same without a question, add: {' '.join(options)}")
        note(f"Or in code: {granted(skill, arguments)}")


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
    if answer.lower() in ("", "n", "no"):
        return {"type": "reject"}
    return {"type": "reject", "message": answer}
