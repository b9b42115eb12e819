"""What each change replaced in the project, so that it can be taken back."""

import contextlib
import json
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from langchain_agent_skills._util import remove_tree
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.workspace.gate import fingerprint, parents_of, put, transfer
from langchain_agent_skills.workspace.tree import Tree


class Step(NamedTuple):
    """One change of one name."""

    name: str
    kept_as: str | None
    """The name in the journal's folder of what was replaced. None if there was nothing."""
    after: str | None
    """The fingerprint of what replaced it."""
    new_folders: list[str]


class Journal:
    """A conversation's changes to `project`, kept in `folder`. The caller holds a lock. It blocks."""

    def __init__(self, project: Tree, folder: Path) -> None:
        self._project, self._kept, self._file = project, Tree(folder), folder / "journal.jsonl"

    def note(self, name: str, after: Callable[[], str | None]) -> None:
        """Keep what `name` is, just before it becomes the entry with the fingerprint that `after` returns."""
        self._kept.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        kept_as = None
        if status := self._project.status(name):
            kept_as = uuid.uuid4().hex
            transfer(self._project, name, status, self._kept, kept_as)
        new_folders = [folder for folder in parents_of(name) if self._project.status(folder) is None]
        with self._file.open("a") as file:
            file.write("\n" + json.dumps(Step(name, kept_as, after(), new_folders)))

    def latest(self) -> dict[str, str | None]:
        """Return the fingerprint that each changed name was left with."""
        return {step.name: step.after for step in self._steps()}

    def undo(self) -> list[str]:
        """Take back each change that is still as it was made, the latest first. Return the names."""
        undone = set()
        for step in reversed(self._steps()):
            with contextlib.suppress(NotADirectoryError, IsADirectoryError, SkillError):  # the user's is in the way
                if fingerprint(self._project, step.name, self._project.status(step.name)) == step.after:
                    before = self._kept.status(step.kept_as) if step.kept_as else None
                    put(self._kept, step.kept_as or "", before, self._project, step.name)
                    undone.add(step.name)
                    for folder in step.new_folders:
                        self._project.remove(folder)  # it stays if it holds something
        remove_tree(self._kept.root)
        return sorted(undone)

    def _steps(self) -> list[Step]:
        steps = []
        for line in self._file.read_text().split("\n") if self._file.exists() else ():
            with contextlib.suppress(ValueError):  # cut short by a kill, before the change was made
                steps.append(Step(*json.loads(line)))
        return steps
