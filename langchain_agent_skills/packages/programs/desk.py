"""The host's side of one run's programs: it sets out the launchers, answers them, and records what was missing."""

import os
import re
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from langchain_agent_skills.packages.programs.known import Program, known_program, known_programs
from langchain_agent_skills.packages.programs.launchers import ANSWER, ASKED, LINK, VARIABLE, launcher_folder
from langchain_agent_skills.packages.programs.store import IN_USE_SECONDS, Fetcher, FetchError, mark_used, root, shelf
from langchain_agent_skills.sandbox import Machine, Policy, read_note
from langchain_agent_skills.skill import Pins

_QUESTION = re.compile(r"^(run|install|missing) ([A-Za-z0-9@_.+-]{1,100})\n", re.MULTILINE)
_ABANDONED_SECONDS = 5


class ProgramDesk:
    """Serves one run. It has no thread until a launcher asks, because the sandbox calls `attend` as it watches.

    Args:
        allowed: The names of the programs that the run may have.
        progress: Is told how far a download has come.
        pins: The builds to fetch, if the run's skill is locked.
        only_pinned: Whether a program that `pins` lacks is refused.
    """

    def __init__(
        self,
        allowed: Iterable[str],
        progress: Callable[[str], None],
        pins: Pins | None = None,
        *,
        only_pinned: bool = False,
    ) -> None:
        self.failures: dict[str, str] = {}
        """Why each allowed program could not be fetched."""
        self._allowed = frozenset(map(Program.named, allowed))
        self._progress = progress
        self._builds = pins.programs if pins else {}
        self._only_pinned = only_pinned
        self._scratch = ""
        self._search_path = ""
        self._seen: set[tuple[str, str]] = set()
        self._not_installed: list[str] = []
        self._workers: list[threading.Thread] = []
        self._in_use: list[Path] = []
        self._attended = self._marked = time.monotonic()

    def set_up(
        self, machine: Machine, policy: Policy, is_confined: bool, cancelled: threading.Event
    ) -> tuple[Machine, Policy]:
        """Return the machine with the launchers on its `PATH`, and a policy that lets it read them. This blocks."""
        if sys.platform == "win32":
            return machine, policy
        # The commands of a program that is not well known are known only once it is here.
        others = [program for program in sorted(self._allowed) if not program.commands]
        prefixes = list(filter(None, (self._fetch(program, cancelled.is_set) for program in others)))
        search_path = [*machine.search_path, *(str(prefix / "bin") for prefix in prefixes)]
        self._search_path = os.pathsep.join(search_path)
        commands = sorted(command for program in self._allowed for command in program.commands)
        try:
            launchers, shelves = launcher_folder(commands), self._shelves()
        except OSError:  # the cache is read-only
            return replace(machine, search_path=search_path), replace(policy, read=(*policy.read, *prefixes))
        self._scratch = machine.scratch
        link = Path(machine.scratch, LINK)
        link.symlink_to(launchers)
        search_path.append(str(link / "bin"))
        # In a sandbox the machine's own apt and brew cannot work. Outside one they can.
        search_path.insert(1 if is_confined else len(search_path), str(link / "installers"))
        interpreters = dict(machine.interpreters)
        for language, *options in (("node",), ("pwsh", "-NoProfile", "-NonInteractive", "-File")):
            if language in commands:
                interpreters.setdefault(language, (str(link / "bin" / language), *options))
        variables = {**machine.variables, VARIABLE: machine.scratch, "BASH_ENV": str(launchers / "bash_env")}
        machine = replace(machine, search_path=search_path, interpreters=interpreters, variables=variables)
        return machine, replace(policy, read=(*policy.read, launchers, *shelves, *prefixes))

    def attend(self) -> bool:
        """Start on any new question, and tell whether the run is waiting for an answer."""
        self._attended = time.monotonic()
        if self._attended - self._marked > IN_USE_SECONDS / 4:
            self._marked = self._attended
            for prefix in self._in_use:
                mark_used(prefix)
        for question in _QUESTION.findall(read_note(self._scratch, ASKED)) if self._scratch else ():
            if question not in self._seen and question[0] != "missing":
                self._seen.add(question)
                self._workers.append(threading.Thread(target=self._answer, args=question, daemon=True))
                self._workers[-1].start()
        return any(worker.is_alive() for worker in self._workers)

    @property
    def records(self) -> tuple[str, ...]:
        """The files of the scratch folder that `missing` needs."""
        return (ASKED,) if self._scratch else ()

    def missing(self, collected: Mapping[str, str]) -> tuple[str, ...]:
        """Return the commands that the run did not find, and what it tried to install and may not."""
        names = [name for kind, name in _QUESTION.findall(collected.get(ASKED, "")) if kind == "missing"]
        return tuple(dict.fromkeys([*self._not_installed, *names]))

    def _shelves(self) -> list[Path]:
        """Return the folders in which the allowed programs will appear, and no other program."""
        folders = [root() / "known"]
        if not self._allowed.issuperset(known_programs()):
            folders = [shelf(program) for program in self._allowed if program.commands]
        for folder in folders:
            folder.mkdir(parents=True, exist_ok=True)
        return folders

    def _answer(self, kind: str, name: str) -> None:
        code, text = 1, "it could not be fetched"
        try:
            code, text = self._decide(kind, name)
        finally:
            # Only a new file is opened, so that no link of the run's is followed.
            with suppress(OSError), open(f"{self._scratch}/{ANSWER}{kind}-{name}", "xb") as file:
                file.write(os.fsencode(f"{code} {text}\n"))

    def _decide(self, kind: str, name: str) -> tuple[int, str]:
        program = known_program(name) or Program(name)
        if kind == "install" and all(shutil.which(each, path=self._search_path) for each in program.commands or [name]):
            return 0, "already installed"
        if program not in self._allowed:
            self._not_installed.append(name)
            return 1, "it cannot be installed here"
        prefix = self._fetch(program, lambda: time.monotonic() - self._attended > _ABANDONED_SECONDS)
        if prefix is None:
            return 1, f"it could not be fetched: {self.failures[program.spec]}"
        return 0, str(prefix / "bin") if kind == "run" else "installed"

    def _fetch(self, program: Program, is_abandoned: Callable[[], bool]) -> Path | None:
        if self._only_pinned and program.spec not in self._builds:
            self.failures[program.spec] = "it is not in the lock file"
        if program.spec in self.failures:
            return None
        try:
            prefix = Fetcher(self._progress, is_abandoned).prefix_of(program, self._builds.get(program.spec))
        except FetchError as error:
            self.failures[program.spec] = str(error)
            return None
        self._in_use.append(prefix)
        return prefix
