"""Small named facts about a workspace, kept out of its scripts' reach."""

from langchain_agent_skills.workspace.place import Place


class Records:
    """The records of one workspace, which lie in its storage. Every method blocks, and reading creates nothing."""

    def __init__(self, place: Place) -> None:
        self._place = place
        self._has_written = False

    def read(self, name: str) -> str | None:
        """Return a record's text, which is empty if it was only claimed, or None if there is none."""
        data = self._place.storage.read(self._path(name))
        return None if data is None else data.decode()

    def write(self, name: str, text: str) -> None:
        """Replace a record. A reader sees the old text or the new."""
        if self._has_written and self._place.find() is None:
            return  # the workspace was deleted during the run, and must not come back
        self._create_workspace()
        self._place.storage.write(self._path(name), text.encode())

    def claim(self, name: str, text: str = "") -> bool:
        """Create a record unless it exists. Of all who try, on any worker, only one gets True."""
        self._create_workspace()
        return self._place.storage.create(self._path(name), text.encode())

    def remove(self, name: str) -> None:
        """Remove a record, if it is there."""
        self._place.storage.remove(self._path(name))

    def _create_workspace(self) -> None:
        self._place.create()
        self._has_written = True

    def _path(self, name: str) -> str:
        return f"{self._place.records}/{name}"
