"""The `langchain-agent-skills` command.

`_COMMANDS` says which file holds each command. They share `options`, `models` and `terminal`, which does the printing.
"""

import importlib
import io
import logging
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from langchain_agent_skills.cli.terminal import LogHandler, complain
from langchain_agent_skills.errors import SkillError

# Each command's module, its function, and its line in `--help`. Only the command that is run is imported.
_COMMANDS = {
    "demo": ("demo", "demo", "Watch an agent answer through a skill."),
    "list": ("browse", "list_skills", "List the skills, and what was repaired or skipped."),
    "search": ("browse", "search", "Rank the skills for a task."),
    "show": ("browse", "show", "Print what the model gets when it loads a skill."),
    "new": ("authoring", "new", "Start a skill that validates and runs."),
    "validate": ("validate", "validate", "Check skills against the specification."),
    "pack": ("authoring", "pack", "Write a skill as a .skill archive."),
    "run": ("run", "run", "Run one script exactly as an agent would."),
    "chat": ("chat", "chat", "Talk to an agent that has these skills."),
    "eval": ("evaluate", "evaluate", "Measure whether a skill is picked, and whether it helps."),
    "lock": ("lock", "lock", "Pin the skills, and their packages and programs."),
    "sync": ("lock", "sync", "Fill the cache from the lock file."),
    "serve": ("serve", "serve", "Serve the skills to MCP clients."),
    "doctor": ("doctor", "doctor", "Show what this machine can run, and how."),
}


def _application(chosen: str | None) -> typer.Typer:
    """Return the command line, with a working command for `chosen` alone."""
    application = typer.Typer(
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,  # importing rich would double the time of `--help`
    )
    for name, (module, function, summary) in _COMMANDS.items():
        if name == chosen:
            command = getattr(importlib.import_module(f"{__name__}.{module}"), function)
            application.command(name, context_settings={"ignore_unknown_options": name == "run"})(command)
        else:
            application.command(name, help=summary)(lambda: None)
    return application


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("langchain-agent-skills"))
        raise typer.Exit


def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Agent Skills for LangChain and LangGraph."""


def main(args: Sequence[str] | None = None) -> None:
    """Exit with 0 for success, 1 for a check or script that failed, and 2 when the command could not do its work."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every terminal can encode Chinese
    logger, handler = logging.getLogger("langchain_agent_skills"), LogHandler(logging.WARNING)
    logger.addHandler(handler)
    words = sys.argv[1:] if args is None else args
    chosen = next((word for word in words if not word.startswith("-")), None)
    try:
        _application(chosen)(args, prog_name="langchain-agent-skills")
    except (SkillError, OSError, UnicodeError) as error:
        complain(error)
        sys.exit(2)
    finally:
        logger.removeHandler(handler)
