"""The `langchain-agent-skills` command."""

import io
import logging
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import Annotated

import typer

from langchain_agent_skills.cli import authoring, browse, chat, demo, doctor, evaluate, run, serve, validate
from langchain_agent_skills.cli.terminal import LogHandler, complain
from langchain_agent_skills.errors import SkillError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(demo.demo)
app.command("list")(browse.list_skills)
app.command()(browse.search)
app.command()(browse.show)
app.command()(authoring.new)
app.command()(validate.validate)
app.command()(authoring.pack)
app.command(context_settings={"ignore_unknown_options": True})(run.run)
app.command()(chat.chat)
app.command("eval")(evaluate.evaluate)
app.command()(serve.serve)
app.command()(doctor.doctor)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(version("langchain-agent-skills"))
        raise typer.Exit


@app.callback()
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
    try:
        app(args, prog_name="langchain-agent-skills")
    except (SkillError, OSError, UnicodeError) as error:
        complain(error)
        sys.exit(2)
    finally:
        logger.removeHandler(handler)
