"""A workspace that one call has opened: its files are up to date, and what happens to them is recorded."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from langchain_agent_skills._util import is_read_only
from langchain_agent_skills.sandbox import Project
from langchain_agent_skills.workspace import access, names, roots
from langchain_agent_skills.workspace.change import Change, changing
from langchain_agent_skills.workspace.events import (
    Conflict,
    Event,
    NotCopied,
    NotRestored,
    NotSaved,
    NotTakenBack,
    OverLimit,
    ReadOnlyError,
)
from langchain_agent_skills.workspace.history import Author
from langchain_agent_skills.workspace.local_copy import LocalCopy
from langchain_agent_skills.workspace.paths import WORK, WorkspacePaths
from langchain_agent_skills.workspace.tree import Status

# Most calls end by storing a version, which shows `prune` that the workspace is in use. So only one that has lain idle
# is marked at a call's start too.
_IDLE_SECONDS = 3600


class OpenWorkspace:
    """One call's use of a workspace. It holds no lock between its methods. Making it and every method block.

    Attributes:
        author: Who the call's changes are by.
        history: The versions, as of the call's latest change.
        events: What has happened to the files during the call, oldest first.
    """

    def __init__(self, paths: WorkspacePaths, project: Path | None, max_bytes: int, author: Author) -> None:
        self.paths = paths
        self.project = project
        self.max_bytes = max_bytes
        self.author = author
        self.events: list[Event] = []
        roots.drop_removed_copies(paths.root)
        self._held = access.hold(paths)
        with access.opened(paths, max_bytes) as local:
            local.catch_up()
            access.mark_used(paths, local.history, _IDLE_SECONDS)
            self.history = local.history
            self.removed_links = local.removed_links
            self.note_conflicts(local)

    @property
    def version(self) -> int:
        """The number of the latest version."""
        return len(self.history.versions)

    @property
    def working_folder(self) -> Path:
        """The real folder in which runs start."""
        return self.project or self.paths.work

    def holds(self, path: str) -> bool:
        """Tell whether a real path lies in the working folder, or in one that runs have as HOME or `/tmp`."""
        return Path(path).is_relative_to(self.working_folder) or Path(path).is_relative_to(self.paths.machine)

    def mark_used(self) -> None:
        """Keep `prune` from taking a workspace that is read but not changed."""
        access.mark_used(self.paths, self.history)

    @contextlib.contextmanager
    def changing(self, name: str, guarded: Iterable[Path]) -> Iterator[Change]:
        """Lock a file for a model to change it, so that no parallel agent's edit is undone.

        Raises:
            ReadOnlyError: If a project keeps the file from the model, or it lies in one of the `guarded` folders.
        """
        with changing(self.paths, self.project, self.max_bytes, name, self.author) as change:
            is_in_project = change.location.prefix is None
            if is_in_project and self._is_guarded(change, guarded):
                raise ReadOnlyError(name)
            yield change
        self.history = change.local.history  # the workspace may have been deleted and made anew
        self.note_conflicts(change.local)

    def without_git_tokens(self, name: str, data: bytes) -> bytes:
        """Return a file's content as a run sees it. A project's git configuration may hold a token."""
        if self.project is None:
            return data
        path = names.locate(self.paths, self.project, name).path
        if path.name != "config":
            return data
        cleaned = Project(str(self.project)).cleaned.get(str(path))
        return data if cleaned is None else cleaned.encode()

    def add_empty_version(self, author: Author) -> None:
        """Add a version that changes no file, to record what `author` has received."""
        with access.opened(self.paths, self.max_bytes, self.history.id) as local:
            local.save(author, {}, is_whole=False)

    def go_back(self, version: int, asked_at: str) -> None:
        """Put one whole version in place, with the files that the application has written by name since.

        Any other change from outside the conversation, such as a commit or a row, may depend on the files around it.
        Then all stay as they are. Nothing is done if a call that started after the moment `asked_at` has been here.
        """
        with access.opened(self.paths, self.max_bytes, self.history.id) as local:
            self.history = local.history
            if any(each.author.moment >= asked_at for each in local.history.versions):
                return
            local.save_what_is_there()
            from_outside: set[str] = set()
            for each in local.history.versions[version:]:
                if each.author.kind in ("found", "agent") and not each.author.moment:
                    from_outside.update(name for name in each.changes if name.startswith(f"{WORK}/"))
            if from_outside:
                self.events.append(NotTakenBack(sorted(map(names.shown, from_outside))))
                local.save(replace(self.author, received=(asked_at,)), {}, is_whole=False)  # so it is said once
            else:
                local.go_back(self.author, version)
        self.note_conflicts(local)

    def copy_from(
        self, origin: WorkspacePaths, *, workspace_id: str, version: int, uploads_until: int, author: Author
    ) -> None:
        """Copy in a version of another thread's files, if its workspace has that id and is the same tenant's.

        What the application put there later comes too, as far as the version `uploads_until`. No file is replaced.
        """
        if origin == self.paths:  # it was deleted and made anew, or another toolkit keeps it under another root
            return
        if origin.tenant != self.paths.tenant or origin.find() != workspace_id:
            if (version or uploads_until) and origin.thread_id != self.paths.thread_id:
                self.events.append(NotCopied())
                self.add_empty_version(author)
            return
        with access.opened(origin, self.max_bytes, workspace_id) as source:
            later = source.history.versions[version:uploads_until]
            uploads = [each for each in later if each.author.kind == "application"]
            files = source.history.files_at(version, uploads)
        with access.opened(self.paths, self.max_bytes) as local:
            for name in sorted(files):
                if local.status(name) is None:
                    local.put(name, files[name], source.history)
            received = sorted(source.history.received_at(version))
            local.save(replace(author, received=(*author.received, *received)), local.scan())
        self.note_conflicts(local)

    # What follows is for `Checkout`.

    def guarded_in_project(self, folders: Iterable[Path]) -> tuple[Path, ...]:
        """Return the real paths of those `folders` that lie in the project."""
        if self.project is None:
            return ()
        real = (folder.resolve() for folder in folders)
        return tuple(folder for folder in real if folder.is_relative_to(self.project))

    def save(self, local: LocalCopy, author: Author, found: dict[str, Status]) -> None:
        """Store the changes in `found`. A failure only makes an event."""
        try:
            local.save(author, found)
        except OSError as error:
            self.events.append(NotSaved(error, local.paths.is_remote))
        if local.left_out:
            self.events.append(OverLimit([names.shown(name) for name in local.left_out], local.max_bytes))
        self.note_conflicts(local)

    def note_conflicts(self, local: LocalCopy) -> None:
        """Make events of the files that were set aside, or could not be put in place."""
        for name, other in local.set_aside.items():
            self.events.append(Conflict(names.shown(name), names.shown(other)))
        if local.missing:
            self.events.append(NotRestored([names.shown(name) for name in local.missing]))

    def _is_guarded(self, change: Change, guarded: Iterable[Path]) -> bool:
        location = change.location
        if is_read_only(change.name) or is_read_only(location.name):
            return True
        if ".git" in location.name.lower().split("/"):  # git itself writes there, in a command
            return True
        if location.path.exists() and not os.access(location.path, os.W_OK):
            return True
        folders = (*map(str, self.guarded_in_project(guarded)), *Project(str(location.tree.root)).read_only)
        return any(location.path.is_relative_to(folder) for folder in folders)
