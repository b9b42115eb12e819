"""What this machine's copy of each file was when it last agreed with the storage."""

import contextlib
import json
from collections.abc import Mapping
from pathlib import Path

from langchain_agent_skills.workspace.history import Entry, entry_to_json
from langchain_agent_skills.workspace.tree import Status


class Index:
    """A journal on disk, so that a change to one file costs one line however many there are."""

    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        self.statuses: dict[str, Status] = {}
        self._journal = b""

    def load(self, path: Path) -> None:
        """Take in what other processes have added."""
        journal = path.read_bytes() if path.exists() else b""
        if not journal.startswith(self._journal):
            self.entries, self.statuses, self._journal = {}, {}, b""
        for line in journal[len(self._journal) :].splitlines():
            with contextlib.suppress(ValueError):  # its writer was cut short, so those files are read again
                saved = json.loads(line)
                self._take({name: pair and (Entry(*pair[0]), Status(*pair[1])) for name, pair in saved.items()})
        self._journal = journal

    def update(self, path: Path, changes: Mapping[str, tuple[Entry, Status] | None]) -> None:
        """Record the state of some files, or with None that they are gone."""
        if not changes:
            return
        saved = {name: pair and (entry_to_json(pair[0]), pair[1]) for name, pair in changes.items()}
        line = b"\n" + json.dumps(saved).encode()
        with path.open("ab") as file:
            file.write(line)
        self._journal += line
        self._take(changes)

    def _take(self, changes: Mapping[str, tuple[Entry, Status] | None]) -> None:
        for name, pair in changes.items():
            if pair is None:
                self.entries.pop(name, None)
                self.statuses.pop(name, None)
            else:
                self.entries[name], self.statuses[name] = pair
