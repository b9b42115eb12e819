"""`lock` and `sync`: pin what runs in production, and fill the cache with it."""

import os
from pathlib import Path
from typing import Annotated

import typer

from langchain_agent_skills._util import run_sync
from langchain_agent_skills.cli.options import Grants, Sources, open_source, toolkit_of
from langchain_agent_skills.cli.terminal import note, say
from langchain_agent_skills.locking import Guard, differences, make_lock, read_lock, sync_cache

LockPath = Annotated[Path, typer.Option("--lock", dir_okay=False, help="The lock file.")]
_DEFAULT = Path("skills.lock")


def lock(
    sources: Sources = None,
    grants: Grants = None,
    path: LockPath = _DEFAULT,
    check: Annotated[bool, typer.Option("--check", help="Write nothing, and exit with 1 on a difference.")] = False,
    upgrade: Annotated[bool, typer.Option("--upgrade", help="Take the newest packages and programs.")] = False,
) -> None:
    """Write skills.lock: the sources, their skills, and the packages and programs that those need."""
    path = Path(os.path.abspath(path))
    old = read_lock(path) if path.exists() else None
    if check and old is None:
        say(f"There is no {path}.", "red")
        raise typer.Exit(1)
    opened = {location: open_source(location) for location in sources or ["."]}
    skills = toolkit_of(list(opened.values()), sources, grants).list_skills()
    new = run_sync(make_lock(path, opened, skills, None if upgrade else old, _progress))
    for line in differences(old, new):
        say(line)
    if new == old:
        say(f"{path.name} is up to date.")
    elif check:
        say(f"{path.name} is out of date. Run the same command without --check.", "red")
        raise typer.Exit(1)
    else:
        path.write_bytes(new.text().encode())
        say(f"Wrote {path.name}.")


def sync(
    sources: Annotated[
        list[str] | None, typer.Argument(help="Default: those of the lock file. Name all if a URL holds a login.")
    ] = None,
    path: LockPath = _DEFAULT,
) -> None:
    """Fill the cache with all that skills.lock names, so that runs need no network."""
    problems = run_sync(sync_cache(Guard(path), sources or [], _progress))
    for problem in problems:
        say(problem, "red")
    if problems:
        raise typer.Exit(1)
    say(f"The cache has all that {path.name} needs.")


def _progress(text: str) -> None:
    note(text.rstrip())
