"""Keeping what the gate held back, until the application accepts it."""

import contextlib
import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from langchain_agent_skills.workspace.events import NotAcceptedError
from langchain_agent_skills.workspace.gate import databases
from langchain_agent_skills.workspace.gate.passage import BeforeChange, Held, put
from langchain_agent_skills.workspace.gate.private_copy import PrivateCopy, fingerprint, transfer
from langchain_agent_skills.workspace.tree import Tree


class HeldChanges:
    """The latest held change of each name, in `folder`, which no run may reach. The caller holds a lock. It blocks."""

    def __init__(self, folder: Path) -> None:
        self._tree = Tree(folder)

    def keep(self, copy: PrivateCopy, held: Iterable[Held]) -> list[Held]:
        """Keep these changes of a copy, which may then be removed. Return those that were not kept already."""
        new = []
        for each in held:
            with contextlib.suppress(databases.UnavailableError):  # it was left in the middle of a write
                if not self.keep_one(copy.tree, each):
                    continue
            new.append(each)
        return new

    def keep_one(self, tree: Tree, each: Held) -> bool:
        """Keep a change as `tree` has it. Return False if it was kept already."""
        name, after = each.name, each.change.after
        known = self._record(name)
        if known and known["content"] == fingerprint(tree, name, after):
            return False
        self._tree.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._tree.remove(_content_of(name))
        content = transfer(tree, name, after, self._tree, _content_of(name)) if after else None
        record = {"name": name, "reason": each.reason, "content": content}
        self._tree.write(_record_of(name), [json.dumps(record).encode()])
        return True

    def reasons(self) -> dict[str, str]:
        """Return why each name is held."""
        records = (json.loads(file.read_bytes()) for file in self._tree.root.glob("*.json"))
        return dict(sorted((record["name"], record["reason"]) for record in records))

    def read(self, name: str) -> bytes:
        """Return the content of a held file, or raise `FileNotFoundError`."""
        with self._tree.open(_content_of(name)) as file:
            return file.read()

    def accept(self, name: str, origin: Tree, before_change: BeforeChange = lambda *_: None) -> None:
        """Make a held change in the origin, over whatever file is there. `before_change` is as for `pass_gate`.

        Raises:
            NotAcceptedError: If no change of that name is held.
        """
        record = self._record(name)
        if record is None:
            raise NotAcceptedError(name, list(self.reasons()))
        after = self._tree.status(_content_of(name)) if record["content"] else None
        if record["content"] and after is None:
            raise NotAcceptedError(name, [])
        before_change(name, lambda: record["content"])
        put(self._tree, _content_of(name), after, origin, name)
        self.forget(name)

    def forget(self, name: str) -> None:
        """Drop the held change of a name, if there is one, as when a later change of it has passed."""
        self._tree.remove(_record_of(name))
        self._tree.remove(_content_of(name))

    def _record(self, name: str) -> dict[str, Any] | None:
        try:
            record: dict[str, Any] = json.loads((self._tree.root / _record_of(name)).read_bytes())
        except FileNotFoundError:
            return None
        return record


def _content_of(name: str) -> str:
    """No held file lies under its own name, where a program might act on it."""
    return hashlib.sha256(name.encode(errors="surrogateescape")).hexdigest()


def _record_of(name: str) -> str:
    return f"{_content_of(name)}.json"
