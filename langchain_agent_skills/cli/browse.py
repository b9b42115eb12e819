"""`list`, `search` and `show`."""

import warnings
from typing import Annotated

import typer
from rich.table import Column, Table

from langchain_agent_skills import Skill
from langchain_agent_skills.cli.options import (
    Json,
    Sources,
    listing_of,
    name_and_sources,
    no_skills,
    open_source,
    open_toolkit,
)
from langchain_agent_skills.cli.terminal import console, inert, note, say, say_json
from langchain_agent_skills.skill import unmatched_tools

# A default toolkit's tools, which a skill may name. To ask a toolkit for them would import LangChain.
OWN_TOOLS = {"load_skill", "read_skill_resource", "run_skill_script", "search_skills", "manage_process"}


def list_skills(sources: Sources = None, as_json: Json = False) -> None:
    """List the skills, and what was repaired, shadowed or skipped."""
    opened = [open_source(location) for location in sources or ["."]]
    with warnings.catch_warnings(action="ignore"):  # the library only warns of an empty folder
        listing = listing_of(*opened)
    skills = list(listing)
    if not skills:
        raise no_skills(sources)
    _print_skills(skills, as_json)
    about_tools = [found for skill in skills for found in unmatched_tools(skill, OWN_TOOLS)]
    for diagnostic in (*listing.diagnostics, *about_tools):
        if diagnostic.level == "warning":  # the library logs errors itself
            note(diagnostic)


def search(
    query: str,
    sources: Sources = None,
    limit: Annotated[int, typer.Option("--limit", "-k", min=1, help="The most results.")] = 5,
    as_json: Json = False,
) -> None:
    """Rank the skills for a task, as a model's search would."""
    found = open_toolkit(sources).search(query, limit)
    _print_skills(found, as_json)
    if not found:
        note("No skill matches.")
        raise typer.Exit(1)


def show(
    skill: str,
    sources: Sources = None,
    resource: Annotated[str | None, typer.Option(help="Show this file instead of the instructions.")] = None,
    as_json: Json = False,
) -> None:
    """Print what the model gets when it loads a skill, and its size."""
    # Here, so that `list` does not wait for LangChain.
    from langchain_core.messages.utils import count_tokens_approximately

    from langchain_agent_skills.cli.run import call_tool

    skill, sources = name_and_sources(skill, sources)
    toolkit = open_toolkit(sources)
    if resource:
        message = call_tool(toolkit, "read_skill_resource", skill_name=skill, resource_name=resource)
    else:
        message = call_tool(toolkit, "load_skill", skill_name=skill)
    characters, tokens = len(message.text), count_tokens_approximately([message])
    if as_json:
        say_json({"text": message.text, "characters": characters, "approximate_tokens": tokens})
    else:
        say(message.text)
        note(f"{characters:,} characters, about {tokens:,} tokens")


def _print_skills(skills: list[Skill], as_json: bool) -> None:
    if as_json:
        say_json([{"name": s.name, "description": s.description, "path": s.path, "origin": s.origin} for s in skills])
    elif console().is_terminal:
        table = Table(Column("Name", style="cyan", overflow="fold"), Column("Description", overflow="fold"), box=None)
        for skill in skills:
            table.add_row(inert(skill.name), inert(skill.description))
        console().print(table)
    else:
        for skill in skills:
            say(f"{skill.name}\t{skill.description}")
