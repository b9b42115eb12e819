"""`Workspace`: a conversation's files, as the application sees them."""

import contextlib
import os
import stat
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from langchain_agent_skills.skill import project as project_rules
from langchain_agent_skills.workspace import access, names
from langchain_agent_skills.workspace.change import Change, changing
from langchain_agent_skills.workspace.history import Author
from langchain_agent_skills.workspace.mirror import WORK, Mirror
from langchain_agent_skills.workspace.place import Place, read_identity
from langchain_agent_skills.workspace.records import Records
from langchain_agent_skills.workspace.tree import DRAFT, Status, Tree

DEFAULT_MAX_BYTES = 10 * 2**30
_APPLICATION = Author("application")


@dataclass(frozen=True)
class Workspace:
    """One conversation's files. Get it from `SkillToolkit.workspace`.

    A name is relative to the working folder. `~/name` is in the conversation's HOME, and `/tmp/name` in its temporary
    folder. No method follows a link out of these. Every method blocks, and only `path`, `write` and `add` create
    anything.

    Example:
        ```python
        workspace = toolkit.workspace("chat-1")
        workspace.add("sales.xlsx")
        ...
        report = workspace.read("report.pdf")
        ```
    """

    root: Path | str = field(repr=False)
    """The folder, or the fsspec URL, that holds every workspace."""
    thread_id: str
    anonymous: bool = False
    """True for a run that had no thread id. Its `thread_id` is then made up, and cannot clash with a real one."""
    tenant: str | None = None
    project: Path | None = field(default=None, compare=False)
    """The user's own folder, if that is the working folder."""
    max_bytes: int = field(default=DEFAULT_MAX_BYTES, compare=False, repr=False)

    @property
    def path(self) -> Path:
        """The working folder, made on first use. Under a URL it is this machine's copy, so change it by `write`."""
        if self.project:
            return self.project
        with self.opened() as mirror:
            mirror.fetch()
            mirror.scan()  # a worker that was killed could not remove its run's outward links
        return self.place.work

    def exists(self) -> bool:
        """Tell whether the workspace has been made, and not deleted since."""
        return read_identity(self.place.storage, self.place.records) is not None

    def files(self, folder: str = ".") -> list[str]:
        """List the files below a folder.

        Args:
            folder: The working folder, a folder in it, `"~"` or `"/tmp"`.

        Returns:
            Sorted names, as `read` takes them.
        """
        area, _ = names.split(self.place, self.project, folder)
        listed = set()
        for tree, inner in self._candidates(folder):
            for name, status in self._scan(tree).items():
                if stat.S_ISREG(status.mode) and (inner == "." or name.startswith(f"{inner}/")):
                    listed.add(names.shown_in(area, name))
        return sorted(listed)

    def read(self, name: str, version: int | None = None) -> bytes:
        """Return a file's content.

        Args:
            name: The file.
            version: Read it as it was then. Each tool's artifact has the `version` that the call left.

        Raises:
            FileNotFoundError: If there is no such file, or that version of it is no longer kept.
            SkillError: If `name` leads outside, or is not a regular file.
        """
        if version is not None:
            return self._read_version(name, version)
        with self.open(name) as file:
            return file.read()

    def open(self, name: str) -> BinaryIO:
        """Open a file for reading, as for a download that is too large for `read`. It raises as `read` does."""
        present = [(status, tree, inner) for tree, inner in self._candidates(name) if (status := tree.status(inner))]
        if not present:
            raise FileNotFoundError(f"The workspace has no file {name!r}.")
        _, tree, inner = max(present, key=lambda each: each[0].modified_ns)
        return tree.open(inner)

    def write(self, name: str, content: str | bytes) -> None:
        """Write a file, as a whole or not at all, making its folders.

        Args:
            name: The file.
            content: Text is saved as UTF-8.

        Raises:
            SkillError: If `name` leads outside or is a folder, or the workspace would pass its limit.
            OSError: If the disk is full, or the storage cannot be reached.
        """
        with self.changing(name, _APPLICATION) as change:
            change.write(content.encode() if isinstance(content, str) else content)

    def add(self, file: str | os.PathLike[str], name: str | None = None) -> str:
        """Copy in a file or a folder, with its run bits and the links that stay inside it.

        Args:
            file: A path on this machine.
            name: Its name in the workspace. The default is its own.

        Returns:
            Its name in the workspace. It raises as `write` does.
        """
        name = name or Path(os.path.abspath(file)).name
        with self.changing(name, _APPLICATION) as change:
            change.copy(Path(file))
        return name

    def delete(self) -> None:
        """Remove the files, HOME, `/tmp`, every version and the records of runs. A project is left as it is."""
        access.delete(self.place)

    # What follows is for the toolkit.

    @cached_property
    def place(self) -> Place:
        """Where the workspace is stored."""
        return Place(self.root, self.thread_id, self.anonymous, self.tenant)

    @property
    def records(self) -> Records:
        """The facts that are kept about this workspace, out of its scripts' reach."""
        return Records(self.place)

    def opened(self, workspace_id: str | None = None) -> contextlib.AbstractContextManager[Mirror]:
        """Lock the workspace. It is made if need be, unless the id of an existing one is given."""
        return access.opened(self.place, self.max_bytes, workspace_id)

    def changing(self, name: str, author: Author) -> contextlib.AbstractContextManager[Change]:
        """Lock the workspace to change `name`. What the block writes becomes a version by `author`."""
        return changing(self.place, self.project, self.max_bytes, name, author)

    def resolve(self, name: str) -> Path:
        """Return the real path at which `name` is written, or raise `SkillError` if it leads outside."""
        return names.locate(self.place, self.project, name).path

    def snapshot(self) -> dict[str, Status]:
        """Return the state of the working folder's files and links, to tell later what has changed."""
        found = self._scan(names.working_tree(self.place, self.project)) if self._candidates(".") else {}
        return {names.shown_in(WORK, name): status for name, status in found.items() if not stat.S_ISDIR(status.mode)}

    def _repr_html_(self) -> str:
        from langchain_agent_skills.notebook import workspace_html

        sizes = {name: status.size for name, status in self.snapshot().items() if stat.S_ISREG(status.mode)}
        return workspace_html(self.thread_id, sizes, self.read)

    def _scan(self, tree: Tree) -> dict[str, Status]:
        found = tree.scan() if tree.is_ours else tree.scan(project_rules.is_hidden)
        return {name: status for name, status in found.items() if not DRAFT.search(name)}

    def _candidates(self, name: str) -> list[tuple[Tree, str]]:
        """Return each folder in which `name` may be, up to date, with its name there."""
        area, rest = names.split(self.place, self.project, name)
        if area == WORK:
            is_there = self.project is not None or self._fetch(self.place)
            location = names.locate(self.place, self.project, name)
            return [(location.tree, location.name)] if is_there else []
        trees = names.folders_of(self.place, area) if self._fetch(self.place) else []
        if area == "home":
            homes = self.records.homes()
            trees += [tree for home in homes if self._fetch(home) for tree in names.folders_of(home, area)]
        return [(tree, tree.resolve(rest)) for tree in trees]

    def _fetch(self, place: Place) -> bool:
        """Bring this machine's copy up to date. Return False if there is nothing to copy."""
        if not place.is_remote:
            return True
        workspace_id = place.find()
        if workspace_id is None:
            access.remove_local_folders(place)
            return False
        with access.opened(place, self.max_bytes, workspace_id) as mirror:
            mirror.fetch()
            if mirror.is_behind and not access.is_being_written(place):  # what a killed run left is in the way
                mirror.save(Author("found"), mirror.scan())
        return True

    def _read_version(self, name: str, version: int) -> bytes:
        if workspace_id := self.place.find():
            with self.opened(workspace_id) as mirror:
                files = mirror.history.files_at(version)
                entry = next((files[stored] for stored in files if names.shown(stored) == name), None)
                if entry and stat.S_ISREG(entry.mode) and mirror.history.keeps(entry):
                    return b"".join(mirror.history.content_of(entry))
        raise FileNotFoundError(f"Version {version} of the workspace has no file {name!r}, or it is no longer kept.")
