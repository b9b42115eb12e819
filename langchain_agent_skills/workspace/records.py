"""Small named facts about a workspace, kept out of its scripts' reach."""

import os
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Records:
    """The records of one workspace. Every method blocks, and reading creates nothing."""

    folder: Path
    create_workspace: Callable[[], object]

    def read(self, name: str) -> str | None:
        """Return a record's text, which is empty if it was only claimed, or None if there is none."""
        try:
            return (self.folder / name).read_text("utf-8")
        except FileNotFoundError:
            return None

    def write(self, name: str, text: str) -> None:
        """Replace a record. A reader sees the old text or the new."""
        self.create_workspace()
        draft = self.folder / f"{uuid.uuid4().hex}.draft"
        draft.write_text(text, "utf-8")
        os.replace(draft, self.folder / name)

    def claim(self, name: str) -> bool:
        """Create an empty record. Of all who try, in any process, only one gets True."""
        self.create_workspace()
        try:
            (self.folder / name).touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def remove(self, name: str) -> None:
        """Remove a record, if it is there."""
        (self.folder / name).unlink(missing_ok=True)
