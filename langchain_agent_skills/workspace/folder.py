"""`Workspace`: a conversation's files, as the application sees them."""

import asyncio
import contextlib
import os
import posixpath
import stat
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from langchain_agent_skills._util import is_hidden
from langchain_agent_skills.workspace import access, marks, names
from langchain_agent_skills.workspace.agent_files import held_changes
from langchain_agent_skills.workspace.change import Change, changing
from langchain_agent_skills.workspace.checkout import Checkout, Rights
from langchain_agent_skills.workspace.events import OutsideError
from langchain_agent_skills.workspace.gate import Lane, remove_idle_lanes
from langchain_agent_skills.workspace.history import Author, History
from langchain_agent_skills.workspace.opened import OpenWorkspace
from langchain_agent_skills.workspace.outputs import forget_copies, read_copy
from langchain_agent_skills.workspace.paths import WORK, WorkspacePaths, read_identity
from langchain_agent_skills.workspace.project import copies_in
from langchain_agent_skills.workspace.records import OWNER, Records
from langchain_agent_skills.workspace.storage import make_private_folder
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
    readable_homes: tuple[str, ...] | None = field(default=None, compare=False, repr=False)
    """For the toolkit: the only skills whose scripts' own HOME is looked in. The application sees them all."""

    @property
    def path(self) -> Path:
        """The working folder, made on first use. Under a URL it is this machine's copy, so change it by `write`."""
        if self.project:
            return self.project
        with access.opened(self._paths, self.max_bytes) as local:
            local.fetch()
            marks.set_private(self._paths, False)
        return self._paths.work

    def exists(self) -> bool:
        """Tell whether the workspace has been made, and not deleted since."""
        return read_identity(self._paths.storage, self._paths.records) is not None

    def files(self, folder: str = ".") -> list[str]:
        """List the files below a folder.

        Args:
            folder: The working folder, a folder in it, `"~"` or `"/tmp"`.

        Returns:
            Sorted names, as `read` takes them.
        """
        area, _ = names.split(self._paths, self.project, folder)
        listed = set()
        for tree, inner in self._candidates(folder, look=True):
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
        present = self._present(name, look=False) or self._present(name, look=True)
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
        with self.changing(names.for_upload(self._paths, self.project, name), _APPLICATION) as change:
            change.write(content.encode() if isinstance(content, str) else content)

    def add(self, file: str | os.PathLike[str], name: str | None = None) -> str:
        """Copy in a file or a folder, with its run bits and the links that stay inside it.

        Args:
            file: A path on this machine.
            name: Its name in the workspace. The default is its own.

        Returns:
            Its name in the workspace. It raises as `write` does.
        """
        name = names.for_upload(self._paths, self.project, name or Path(os.path.abspath(file)).name)
        with self.changing(name, _APPLICATION) as change:
            change.copy(Path(file))
        return name

    def restore(self, version: int) -> None:
        """Make the files exactly those of a version, with HOME and `/tmp`. A project is left as it is.

        What is there is saved first, and the result is a new version, so a restore can be taken back too.

        Args:
            version: Each tool's artifact has the `version` that the call left. Version 0 has no files.

        Raises:
            FileNotFoundError: If there is no such version, or not all of it is still kept. Nothing is changed then.
            OSError: If the disk is full, the storage cannot be reached, or a file is in the way.
        """
        workspace_id = self._paths.find()
        if workspace_id is None:
            raise FileNotFoundError(f"The workspace has no version {version}.")
        with access.writing(self._paths), access.opened(self._paths, self.max_bytes, workspace_id) as local:
            if not 0 <= version <= len(local.history.versions):
                raise FileNotFoundError(f"The workspace has no version {version}.")
            local.restore(version)

    def purge(self, name: str) -> None:
        """Erase a file or a folder for good: from the workspace, from every version and from the storage.

        A copy under another name is another file, and stays. So does a file in a project.

        Args:
            name: The file or folder. It need not be in the latest version.

        Raises:
            SkillError: If `name` leads outside.
        """
        area, rest = names.split(self._paths, None, name)
        inner = posixpath.normpath(rest.removeprefix(f"{self._paths.work}/"))
        if inner.split("/")[0] in ("", ".."):
            raise OutsideError(name)
        spellings = (f"{inner}/", f"{names.as_typed(inner)}/")  # `write` and `add` save under the second

        def is_purged(stored: str) -> bool:
            its_area, its_name = names.area_of(stored)
            return its_area == area and (inner == "." or f"{its_name}/".startswith(spellings))

        if self.exists():
            with access.writing(self._paths), access.opened(self._paths, self.max_bytes) as local:
                local.purge(is_purged)
                forget_copies(self._paths)
                remove_idle_lanes(self._paths.machine)
                for copy in copies_in(self._paths):
                    copy.place_attachments()
                held = held_changes(self._paths, area)
                for each in held.reasons():
                    if inner == "." or f"{each}/".startswith(f"{inner}/"):
                        held.forget(each)

    def read_held(self, name: str) -> bytes:
        """Return the content of a file that the gate held back, such as one with a key in it, without letting it in.

        Args:
            name: One of the names under `held` in a run's artifact.

        Raises:
            FileNotFoundError: If no file of that name is held on this machine.
        """
        area, rest = names.split(self._paths, self.project, name)
        of_projects = [copy.held for copy in copies_in(self._paths) if area == WORK]
        for held in (*of_projects, held_changes(self._paths, area)):
            with contextlib.suppress(FileNotFoundError):
                return held.read(rest.removeprefix("./"))
        raise FileNotFoundError(f"No file {name!r} is held.")

    def accept(self, name: str) -> None:
        """Let in a change that the gate held back. It takes the place of what the file holds now.

        Args:
            name: One of the names under `held` in a run's artifact.

        Raises:
            SkillError: If no change of that name is held on this machine.
            OSError: If a folder is in the way, or the file is a database that stays locked.
        """
        area, rest = names.split(self._paths, self.project, name)
        with access.writing(self._paths), access.opened(self._paths, self.max_bytes) as local:
            for copy in copies_in(self._paths) if area == WORK else ():
                if self.project in (None, copy.root) and rest.removeprefix("./") in copy.held.reasons():
                    copy.accept(rest.removeprefix("./"))
                    return
            if area == WORK:
                origin = names.working_tree(self._paths, self.project)
            else:
                origin = names.locate(self._paths, self.project, name).tree
                make_private_folder(origin.root)  # no command may have run yet
            held_changes(self._paths, area).accept(rest.removeprefix("./"), origin)
            local.save(_APPLICATION, local.scan())

    def undo(self) -> list[str]:
        """Take back all that the conversation changed in a project: its files, untracked ones too, and its commits.

        A file or a branch that the user has changed since is left as it is. Changes that are held are dropped.

        Returns:
            The names of the files that were restored or removed.

        Raises:
            OSError: If a file cannot be written, or the user's git is at work. It can then be called again.
        """
        return sorted(name for copy in copies_in(self._paths) for name in copy.undo())

    def delete(self) -> None:
        """Remove the files, HOME, `/tmp`, every version and the records of runs. A project is left as it is."""
        access.delete(self._paths)

    # What follows is for the toolkit.

    @contextlib.asynccontextmanager
    async def checkout(
        self,
        author: Author,
        rights: Rights,
        prepare: Callable[[OpenWorkspace], Awaitable[None]] | None = None,
    ) -> AsyncIterator[Checkout]:
        """Give one run its files. What the run changes becomes a version when the block ends, even by an error.

        Args:
            author: Who the version is by.
            rights: Whose run it is, which decides the folders that it gets.
            prepare: Puts files in place first. What it writes is not counted among the run's changes.
        """
        with access.writing(self._paths) as overlapped:
            opened = await asyncio.to_thread(self.open_for, author, rights.lanes)
            if prepare:
                await prepare(opened)
            files = await asyncio.to_thread(Checkout, opened, rights)
            try:
                yield files
            finally:
                await asyncio.to_thread(files.finish)
                files.overlapped = overlapped.is_set() and not rights.lanes

    def open_for(self, author: Author, lanes: Sequence[Lane] = ()) -> OpenWorkspace:
        """Open the workspace for one call, making it if need be."""
        return OpenWorkspace(self._paths, self.project, self.max_bytes, author, lanes)

    @property
    def is_remote(self) -> bool:
        """Whether the files are under a URL, so that this machine has only a copy."""
        return self._paths.is_remote

    @property
    def records(self) -> Records:
        """The facts that are kept about this workspace, out of its scripts' reach."""
        return Records(self._paths)

    def owner(self) -> str | None:
        """Return the user who first used the workspace, if `for_user` has recorded one."""
        return self.records.read(OWNER)

    def for_user(self, user: str) -> "Workspace":
        """Return this workspace if `user` is its first user. Another who comes by the same thread id gets another."""
        owner = self.owner()
        if owner is None and not self.records.claim(OWNER, user):
            owner = self.owner()
        if owner in (None, user):
            return self
        return replace(self, tenant=user)

    def history_at_hand(self, user: str | None) -> History | None:
        """Return the history as far as this machine has it. It writes nothing, and asks no remote storage."""
        history = access.history_at_hand(self._paths)
        if history is None or user is None:
            return history
        if self.is_remote or self.owner() not in (None, user):
            return None  # the names may be another user's
        return history

    def read_output(self, workspace_id: str, name: str, place: int | str) -> bytes:
        """Return a file from where `keep_outputs` put it. The id proves that the call did use this workspace."""
        if self._paths.find() == workspace_id:
            with contextlib.suppress(FileNotFoundError):
                return self._read_version(name, place) if isinstance(place, int) else read_copy(self._paths, place)
        raise FileNotFoundError(f"{name!r} is not kept as it was then. The workspace or project may have it as it is.")

    def changing(self, name: str, author: Author) -> contextlib.AbstractContextManager[Change]:
        """Lock the workspace to change `name`. What the block writes becomes a version by `author`."""
        return changing(self._paths, self.project, self.max_bytes, name, author)

    def resolve(self, name: str) -> Path:
        """Return the real path at which `name` is written, or raise `SkillError` if it leads outside."""
        return names.locate(self._paths, self.project, name).path

    def snapshot(self) -> dict[str, Status]:
        """Return the state of the working folder's files and links, to tell later what has changed."""
        found = self._scan(names.working_tree(self._paths, self.project)) if self._candidates(".") else {}
        return {names.shown_in(WORK, name): status for name, status in found.items() if not stat.S_ISDIR(status.mode)}

    def _repr_html_(self) -> str:
        from langchain_agent_skills.notebook import workspace_html

        sizes = {name: status.size for name, status in self.snapshot().items() if stat.S_ISREG(status.mode)}
        return workspace_html(self.thread_id, sizes, self.read)

    @cached_property
    def _paths(self) -> WorkspacePaths:
        return WorkspacePaths(self.root, self.thread_id, self.anonymous, self.tenant)

    def _scan(self, tree: Tree) -> dict[str, Status]:
        found = tree.scan() if tree.is_ours else tree.scan(is_hidden)
        return {name: status for name, status in found.items() if not DRAFT.search(name)}

    def _present(self, name: str, *, look: bool) -> list[tuple[Status, Tree, str]]:
        present = []
        for tree, inner in self._candidates(name, look=look):
            if status := tree.status(inner):
                present.append((status, tree, inner))
        return present

    def _candidates(self, name: str, *, look: bool = False) -> list[tuple[Tree, str]]:
        """Return each folder in which `name` may be, up to date, with its name there."""
        area, rest = names.split(self._paths, self.project, name)
        if area == WORK:
            is_there = self.project is not None or self._fetch(self._paths, look)
            location = names.locate(self._paths, self.project, name)
            return [(location.tree, location.name)] if is_there else []
        only = self.readable_homes if area == "home" else None
        trees = names.folders_of(self._paths, area, only) if self._fetch(self._paths, look) else []
        if area == "home":
            for home in self.records.homes():
                if self._fetch(home, look):
                    trees += names.folders_of(home, area, only)
        return [(tree, names.resolve(tree, rest)) for tree in trees]

    def _fetch(self, paths: WorkspacePaths, look: bool) -> bool:
        """Bring this machine's copy up to date. Return False if there is nothing to copy.

        With `look`, it is walked for the files that a cleaner of the cache has taken.
        """
        if not paths.is_remote:
            return True
        workspace_id = paths.find()
        if workspace_id is None:
            access.remove_local_folders(paths)
            return False
        with access.opened(paths, self.max_bytes, workspace_id) as local:
            local.catch_up(look=look)
        return True

    def _read_version(self, name: str, version: int) -> bytes:
        if workspace_id := self._paths.find():
            with access.opened(self._paths, self.max_bytes, workspace_id) as local:
                files = local.history.files_at(version)
                by_name = {names.shown(stored): entry for stored, entry in files.items()}
                entry = by_name.get(name) or by_name.get(names.as_typed(name))
                if entry and stat.S_ISREG(entry.mode) and local.history.keeps(entry):
                    return b"".join(local.history.content_of(entry))
        raise FileNotFoundError(f"Version {version} of the workspace has no file {name!r}, or it is no longer kept.")
