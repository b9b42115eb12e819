"""The arguments that several commands share, and the sources and grants that they stand for."""

import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from langchain_agent_skills import ConfigurationError, SkillSource, SkillToolkit, SourceError
from langchain_agent_skills._util.names import find_name
from langchain_agent_skills.skill.parsing import read_skill
from langchain_agent_skills.sources.locations import source_at
from langchain_agent_skills.sources.remote import RemoteSource, public_url

SOURCES_HELP = "Folders, archives, or git URLs as URL#ref:folder. Default: the current folder."
Sources = Annotated[list[str] | None, typer.Argument(help=SOURCES_HELP)]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Unconfined = Annotated[bool, typer.Option("--unconfined", help="Run scripts with all your rights, in no sandbox.")]
Files = Annotated[
    list[Path] | None,
    typer.Option("--file", "-f", help="Copy this file into the workspace. Repeatable."),
]
Output = Annotated[Path | None, typer.Option("--output", "-o", file_okay=False, help="The folder for output files.")]
_GRANT_FORMS = "SKILL:network, SKILL:packages=NAME, SKILL:env=VARIABLE or SKILL:read=PATH"
Grants = Annotated[list[str] | None, typer.Option("--grant", "-g", help=f"{_GRANT_FORMS}. Repeatable.")]


def open_source(location: str) -> SkillSource:
    """A remote source is fetched now, since a command ends before a check in the background would."""
    source = source_at(location)
    if isinstance(source, RemoteSource):
        source.refresh()
    return source


def open_toolkit(locations: Sequence[str] | None, grants: Sequence[str] | None = None, **options: Any) -> SkillToolkit:
    """A toolkit with at least one skill."""
    toolkit = SkillToolkit([open_source(location) for location in locations or ["."]])
    with warnings.catch_warnings(action="ignore"):  # the library only warns of an empty folder
        names = [skill.name for skill in toolkit.list_skills()]
    if not names:
        raise no_skills(locations)
    source = toolkit.source
    for grant in grants or ():
        name, right = _parse_grant(grant)
        source = source.granted(find_name(name, names, "skill"), **right)
    return SkillToolkit(source, **options)


def name_and_sources(skill: str, sources: list[str] | None) -> tuple[str, list[str] | None]:
    """Let a skill's folder stand for its name, as it does in the commands that take only paths."""
    file = Path(skill, "SKILL.md")
    found = read_skill(file)[0] if not sources and file.is_file() else None
    return (found.name, [skill]) if found else (skill, sources)


def no_skills(locations: Sequence[str] | None) -> SourceError:
    places = ", ".join(map(public_url, locations or [os.getcwd()]))
    return SourceError(f"No skill was found in {places}. A skill is a folder with a SKILL.md.")


def _parse_grant(grant: str) -> tuple[str, dict[str, Any]]:
    if not (found := re.fullmatch(r"(.+?):(?:network|(packages|env|read)=(.+))", grant)):
        raise ConfigurationError(f"--grant takes {_GRANT_FORMS}.")
    name, kind, value = found.groups()
    if kind == "read" and not Path(value).expanduser().exists():
        raise ConfigurationError(f"There is nothing to read at {value}.")
    if kind != "env":
        return name, {kind: [value]} if kind else {"network": True}
    # By name alone, so that a secret is in neither the shell's history nor the process list.
    if value not in os.environ:
        raise ConfigurationError(f"Export {value.partition('=')[0]} first, then grant it by its name alone.")
    return name, {"env": {value: os.environ[value]}}
