"""Small named facts about a workspace, kept out of its scripts' reach."""

import json

from langchain_agent_skills.workspace.paths import WorkspacePaths, key_of

OWNER = "owner"
"""The record that names the user of LangGraph Server who first used a workspace that has no tenant."""


class Records:
    """The records of one workspace, which lie in its storage. Every method blocks, and reading creates nothing."""

    def __init__(self, paths: WorkspacePaths) -> None:
        self._paths = paths
        self._has_written = False

    def read(self, name: str) -> str | None:
        """Return a record's text, which is empty if it was only claimed, or None if there is none."""
        data = self._paths.storage.read(self._path(name))
        return None if data is None else data.decode()

    def write(self, name: str, text: str) -> None:
        """Replace a record. A reader sees the old text or the new."""
        if self._has_written and self._paths.find() is None:
            return  # the workspace was deleted during the run, and must not come back
        self._create_workspace()
        self._paths.storage.write(self._path(name), text.encode())

    def claim(self, name: str, text: str = "") -> bool:
        """Create a record unless it exists. Of all who try, on any worker, only one gets True."""
        self._create_workspace()
        return self._paths.storage.create(self._path(name), text.encode())

    def remove(self, name: str) -> None:
        """Remove a record, if it is there."""
        self._paths.storage.remove(self._path(name))

    def names_in(self, folder: str) -> list[str]:
        """List, in order, the records whose names start with `folder/`, without that part."""
        return self._paths.storage.names_in(self._path(folder))

    def note_home(self, home: WorkspacePaths) -> None:
        """Record that a run had a skill's lasting HOME, whose files this conversation may therefore read."""
        name = f"homes/{key_of(home.thread_id)}"
        if self.read(name) is None:
            self.write(name, json.dumps([home.thread_id, home.tenant]))

    def homes(self) -> list[WorkspacePaths]:
        """Return the homes that `note_home` recorded."""
        saved = (self.read(f"homes/{key}") for key in self.names_in("homes"))
        owners = (json.loads(text) for text in saved if text)
        return [WorkspacePaths(self._paths.root, skill, tenant=tenant, is_home=True) for skill, tenant in owners]

    def _create_workspace(self) -> None:
        self._paths.create()
        self._has_written = True

    def _path(self, name: str) -> str:
        return f"{self._paths.records}/{name}"
