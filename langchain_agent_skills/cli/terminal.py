"""Output. Skills, scripts and models write much of it, so none of it may act on the terminal."""

import json
import logging
import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

# Control characters, text direction overrides, and the surrogates that stand for bytes in a file's name.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: object) -> str:
    """Spell out every character that a terminal would obey."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], str(text).replace("\r\n", "\n"))


def console(*, stderr: bool = False) -> "Console":
    """Return a console that takes no text for markup."""
    from rich.console import Console  # not at the top, so that `--help` is quick

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def say(text: object = "", style: str | None = None, *, end: str = "\n", stderr: bool = False) -> None:
    """Print `text`, in `style` if this is a terminal."""
    screen = console(stderr=stderr)
    if style and screen.is_terminal:
        screen.out(inert(text), style=style, end=end)
    else:  # rich would turn tabs into spaces
        print(inert(text), end=end, file=screen.file, flush=True)


def note(text: object) -> None:
    """Say something that is no part of the command's result."""
    say(text, "yellow", stderr=True)


def complain(error: Exception) -> None:
    """Print an error on one line."""
    say("Error: " + " ".join(str(error).split()), "red", stderr=True)


def say_json(value: object) -> None:
    """Print a command's result as JSON."""
    print(json.dumps(value, indent=2, default=str))


class LogHandler(logging.Handler):
    """Shows the library's log as notes."""

    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())
