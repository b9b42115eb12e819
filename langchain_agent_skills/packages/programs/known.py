"""What a program is called, and the well-known ones, which `programs.txt` lists."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from langchain_agent_skills.skill import PROGRAM_NAME


@dataclass(frozen=True, order=True)
class Program:
    """A package of conda-forge. Only a name and a version survive, so nobody can choose its source."""

    spec: str
    """As in `ffmpeg` or `python=3.10`."""
    commands: tuple[str, ...] = ()
    """Empty unless it is well known."""

    def __str__(self) -> str:
        return self.spec

    @staticmethod
    def named(text: str) -> "Program":
        """Return the program with this name, or with this command. Raises `ValueError` if it is no plain name."""
        name = text.strip().lower().replace("==", "=")
        if program := known_program(name):
            return program
        if not PROGRAM_NAME.fullmatch(name):
            raise ValueError("a program is named as in 'ffmpeg' or 'nodejs=20'")
        return Program(name)


def known_program(name: str) -> Program | None:
    """Return the well-known program that has this package name or command."""
    return _lists()[0].get(name)


@cache
def known_programs() -> tuple[Program, ...]:
    """Return every well-known program."""
    return tuple(dict.fromkeys(_lists()[0].values()))


def system_package(name: str) -> str | None:
    """Return the system package for a well-known command that cannot be fetched, such as `soffice`."""
    return _lists()[1].get(name)


@cache
def _lists() -> tuple[dict[str, Program], dict[str, str]]:
    programs: dict[str, Program] = {}
    system: dict[str, str] = {}
    for line in Path(__file__).with_name("programs.txt").read_text("utf-8").splitlines():
        if not line or line.startswith("#"):
            continue
        own, _, other_names = line.removeprefix("!").partition("|")
        spec, *commands = own.split()
        names = [spec, *commands, *other_names.split()]
        if line.startswith("!"):
            system |= dict.fromkeys(names, spec)
        else:
            programs |= dict.fromkeys(names, Program(spec, tuple(commands)))
    return programs, system
