"""What each local file was when it last agreed with the storage."""

import contextlib
import json
import os
import uuid
from collections.abc import Mapping
from pathlib import Path

from langchain_agent_skills.workspace.history import History, StoredFile, entry_to_json
from langchain_agent_skills.workspace.tree import Status

Seen = Mapping[str, tuple[StoredFile, Status] | None]
_HEAD_BYTES = 33
_SPARE_RECORDS = 1000


class Index:
    """A journal on disk, so that a change to one file costs one line however many there are.

    Its first bytes tell it from a journal that has taken its place.
    """

    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self.entries: dict[str, StoredFile] = {}
        self.statuses: dict[str, Status] = {}
        self.size = 0
        """The bytes of all the files."""
        self.unstored: int | None = None
        """The bytes of the files that the latest walk found and did not store, such as caches."""
        self._head = b""
        self._bytes_read = 0
        self._records = 0
        self._versions_seen = 0
        self._in_doubt: set[str] = set()

    def load(self, path: Path) -> None:
        """Take in what other processes have added."""
        try:
            with path.open("rb") as file:
                head = file.read(_HEAD_BYTES)
                if head != self._head:
                    self._reset()
                    self._head = head
                file.seek(self._bytes_read)
                added = file.read()
        except FileNotFoundError:
            if self._head:
                self._reset()
            return
        self._bytes_read += len(added)
        for line in added.splitlines():
            with contextlib.suppress(ValueError):  # the head, or a line that was cut short, whose files are read again
                changes = {}
                for name, pair in json.loads(line).items():
                    changes[name] = pair and (StoredFile(*pair[0]), Status(*pair[1]))
                self._take(changes)

    def update(self, path: Path, changes: Seen) -> None:
        """Record the state of some files, or with None that they are gone."""
        if not changes:
            return
        if not self._head or self._records > 2 * len(self.entries) + _SPARE_RECORDS:
            self._start_anew(path)
        with path.open("ab") as file:
            file.write(_line_for(changes))
            end = file.tell()
        self._bytes_read = end
        self._take(changes)

    def outdated(self, history: History) -> set[str]:
        """Return the names that differ from the latest version. Only those that have changed since are compared."""
        for version in history.versions[self._versions_seen :]:
            self._in_doubt.update(version.changes)
        self._versions_seen = len(history.versions)
        self._in_doubt = {name for name in self._in_doubt if history.files.get(name) != self.entries.get(name)}
        return set(self._in_doubt)

    def _start_anew(self, path: Path) -> None:
        head = f"#{uuid.uuid4().hex}".encode()
        draft = path.with_suffix(".draft")
        draft.write_bytes(head + _line_for({name: (self.entries[name], self.statuses[name]) for name in self.entries}))
        os.replace(draft, path)
        self._head = head
        self._records = len(self.entries)

    def _take(self, changes: Seen) -> None:
        self._records += len(changes)
        self._in_doubt.update(changes)
        for name, pair in changes.items():
            if replaced := self.entries.pop(name, None):
                self.size -= replaced.size
                del self.statuses[name]
            if pair:
                self.entries[name], self.statuses[name] = pair
                self.size += pair[0].size


def _line_for(changes: Seen) -> bytes:
    saved = {name: pair and (entry_to_json(pair[0]), pair[1]) for name, pair in changes.items()}
    return b"\n" + json.dumps(saved).encode()
