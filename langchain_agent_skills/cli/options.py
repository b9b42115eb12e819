"""The arguments that several commands share, and the sources and grants that they stand for."""

import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from langchain_agent_skills import ConfigurationError, SkillSource, SourceError
from langchain_agent_skills._util import find_name, run_sync
from langchain_agent_skills.skill import Listing, read_skill
from langchain_agent_skills.sources import Combined, RemoteSource, list_source, public_url, source_at

if TYPE_CHECKING:
    from langchain_agent_skills import SkillToolkit

SOURCES_HELP = "Folders, archives, or URLs: as a browser shows one, or URL#ref:folder. Default: the current folder."
Sources = Annotated[list[str] | None, typer.Argument(help=SOURCES_HELP)]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Unconfined = Annotated[bool, typer.Option("--unconfined", help="Run scripts with all your rights, in no sandbox.")]
Files = Annotated[
    list[Path] | None,
    typer.Option("--file", "-f", help="Copy this file into the workspace. Repeatable."),
]
Output = Annotated[Path | None, typer.Option("--output", "-o", file_okay=False, help="The folder for output files.")]
_GRANT_FORMS = (
    "SKILL:packages=NAME, SKILL:npm=NAME, SKILL:programs=NAME, SKILL:network=HOST, SKILL:network, "
    "SKILL:secrets=VARIABLE, SKILL:env=VARIABLE, SKILL:settings=VARIABLE=VALUE, SKILL:read=PATH or SKILL:home"
)
_GRANT = re.compile(r"(.+?):(?:(network|home)|(packages|npm|programs|network|secrets|env|settings|read)=(.+))")
Grants = Annotated[list[str] | None, typer.Option("--grant", "-g", help=f"{_GRANT_FORMS}. Repeatable.")]


def open_source(location: str) -> SkillSource:
    """A remote source is fetched now, since a command ends before a check in the background would."""
    source = source_at(location)
    if isinstance(source, RemoteSource):
        source.refresh()
    return source


def listing_of(*sources: SkillSource) -> Listing:
    """Return what a toolkit would list for sources from `open_source`, without the cost of importing one."""
    source = sources[0] if len(sources) == 1 else Combined(*sources)
    no_runtime = cast(Any, None)  # a path or URL gives every caller the same skills
    return run_sync(list_source(source.deduplicated(), no_runtime))


def open_toolkit(
    locations: Sequence[str] | None, grants: Sequence[str] | None = None, **options: Any
) -> "SkillToolkit":
    """Return a toolkit with at least one skill, and with the rights that `--grant` gives."""
    return toolkit_of([open_source(location) for location in locations or ["."]], locations, grants, **options)


def toolkit_of(
    sources: "Sequence[SkillSource]", locations: Sequence[str] | None, grants: Sequence[str] | None, **options: Any
) -> "SkillToolkit":
    """Like `open_toolkit`, for sources that were opened from `locations`."""
    from langchain_agent_skills import SkillToolkit

    toolkit = SkillToolkit(list(sources))
    with warnings.catch_warnings(action="ignore"):  # the library only warns of an empty folder
        names = [skill.name for skill in toolkit.list_skills()]
    if not names:
        raise no_skills(locations)
    source = toolkit.source
    for name, rights in _rights_by_skill(grants or (), names).items():
        source = source.granted(name, **rights)
    return SkillToolkit(source, **options)


def name_and_sources(skill: str, sources: list[str] | None) -> tuple[str, list[str] | None]:
    """Let a skill's folder stand for its name, as it does in the commands that take only paths."""
    file = Path(skill, "SKILL.md")
    found = read_skill(file)[0] if not sources and file.is_file() else None
    return (found.name, [skill]) if found else (skill, sources)


def no_skills(locations: Sequence[str] | None) -> SourceError:
    """Return the error for locations that hold no skill."""
    places = ", ".join(map(public_url, locations or [os.getcwd()]))
    return SourceError(f"No skill was found in {places}. A skill is a folder with a SKILL.md.")


def _rights_by_skill(grants: Sequence[str], names: list[str]) -> dict[str, dict[str, Any]]:
    """Return the arguments of one `granted` for each skill, so that its secrets are tied to its hosts."""
    by_skill: dict[str, dict[str, Any]] = {}
    for grant in grants:
        found = _GRANT.fullmatch(grant)
        if found is None:
            raise ConfigurationError(f"--grant takes {_GRANT_FORMS}.")
        name, switch, kind, value = found.groups()
        rights = by_skill.setdefault(find_name(name, names, "skill"), {})
        if switch:
            rights[switch] = True
        elif kind == "settings" and "=" in value:
            variable, _, setting = value.partition("=")
            rights.setdefault(kind, {})[variable] = setting
        elif kind in ("secrets", "env", "settings"):
            rights.setdefault(kind, {})[value] = _exported(value)
        elif kind == "read" and not Path(value).expanduser().exists():
            raise ConfigurationError(f"There is nothing to read at {value}.")
        elif rights.get(kind) is not True:  # the whole network includes every host
            rights.setdefault(kind, []).append(value)
    return by_skill


def _exported(variable: str) -> str:
    """Take a value by name alone, so that a secret is in neither the shell's history nor the process list."""
    if variable not in os.environ:
        raise ConfigurationError(f"Export {variable.partition('=')[0]} first, then grant it by its name alone.")
    return os.environ[variable]
