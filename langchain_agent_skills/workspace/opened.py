"""A workspace that one call has opened: its files are up to date, and what happens to them is recorded."""

import contextlib
import weakref
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.workspace import access, names, roots
from langchain_agent_skills.workspace.change import Change, changing
from langchain_agent_skills.workspace.events import (
    Conflict,
    Event,
    NotBroughtBack,
    NotCopied,
    NotRestored,
    NotSaved,
    NotTakenBack,
    OverLimit,
    ReadOnlyError,
)
from langchain_agent_skills.workspace.gate import FileChange, Lane, enter_lanes, mark_in_use
from langchain_agent_skills.workspace.history import Author
from langchain_agent_skills.workspace.local_copy import LocalCopy
from langchain_agent_skills.workspace.paths import UNMASKED, WORK, WorkspacePaths
from langchain_agent_skills.workspace.project import ProjectCopy
from langchain_agent_skills.workspace.records import OWNER, Records
from langchain_agent_skills.workspace.tree import Status

# Most calls end by storing a version, which shows `prune` that the workspace is in use. So only one that has lain idle
# is marked at a call's start too.
_IDLE_SECONDS = 3600


class OpenWorkspace:
    """One call's use of a workspace. It holds no lock between its methods. Making it and every method block.

    Attributes:
        author: Who the call's changes are by.
        project: The copy of the user's own folder, if the conversation works on one.
        held: Why the gate held back each of the call's changes to a project, by name.
        history: The versions, as of the call's latest change.
        events: What has happened to the files during the call, oldest first.
    """

    def __init__(
        self, paths: WorkspacePaths, project: Path | None, max_bytes: int, author: Author, lanes: Sequence[Lane] = ()
    ) -> None:
        self.paths = paths
        self.held: dict[str, str] = {}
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
            entered = enter_lanes(paths.machine, lanes) if project and lanes else ()
            if entered:
                weakref.finalize(self, mark_in_use(entered).close)
        self.project = ProjectCopy(paths, project, entered) if project else None
        if self.project:
            self.project.refresh()

    @property
    def version(self) -> int:
        """The number of the latest version."""
        return len(self.history.versions)

    @property
    def working_folder(self) -> Path:
        """The real folder in which runs start."""
        return self.project.folder if self.project else self.paths.work

    def holds(self, path: str) -> bool:
        """Tell whether a real path lies in the working folder, or in one that runs have as HOME or `/tmp`."""
        return Path(path).is_relative_to(self.working_folder) or Path(path).is_relative_to(self.paths.machine)

    def may_hold_keys(self) -> bool:
        """Tell whether some files are from a release that left a script's keys in them."""
        return Records(self.paths).read(UNMASKED) is not None

    def mark_used(self) -> None:
        """Keep `prune` from taking a workspace that is read but not changed."""
        access.mark_used(self.paths, self.history)

    @contextlib.contextmanager
    def changing(self, name: str, skills: Collection[Path]) -> Iterator[Change]:
        """Lock a file for a model to change it, so that no parallel agent's edit is undone.

        Raises:
            ReadOnlyError: If no such file would come back from a project's copy. For `skills`, see `bring_back`.
        """
        project = self.project
        if project:
            name = project.name_in_copy(name)
        with changing(self.paths, project.folder if project else None, self.max_bytes, name, self.author) as change:
            is_in_project = change.location.prefix is None
            if project and is_in_project and project.is_made_again(change.location.name):
                raise ReadOnlyError(change.location.name)
            yield change
        if is_in_project:
            self.bring_back(skills, only=change.written)
        self.history = change.local.history  # the workspace may have been deleted and made anew
        self.note_conflicts(change.local)

    def bring_back(self, skills: Collection[Path], only: Collection[str] | None = None) -> list[FileChange]:
        """Bring what has changed in a project's copy to the user's folder, and return what passed the gate.

        Args:
            skills: Where the application's skills come from. A change there is held.
            only: The names that a file tool wrote.
        """
        if self.project is None or self.paths.find() != self.history.id:
            return []
        try:
            with access.opened(self.paths, self.max_bytes, self.history.id):
                self.project.return_attachments()
            returned = self.project.bring_back(skills, only)
        except (OSError, SkillError) as error:
            self.events.append(NotBroughtBack(error))
            return []
        self.events += returned.events
        self.held |= {names.shown_in(WORK, each.name): each.reason for each in returned.held}
        return returned.passed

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
        if not self._has_same_owner(origin) or origin.find() != workspace_id:
            if (version or uploads_until) and origin.thread_id != self.paths.thread_id:
                self.events.append(NotCopied())
                self.add_empty_version(author)
            return
        with access.opened(origin, self.max_bytes, workspace_id) as source:
            later = source.history.versions[version:uploads_until]
            uploads = [each for each in later if each.author.kind == "application"]
            files = source.history.files_at(version, uploads)
        if Records(origin).read(UNMASKED) is not None:
            Records(self.paths).write(UNMASKED, "")
        with access.opened(self.paths, self.max_bytes) as local:
            for name in sorted(files):
                if local.status(name) is None:
                    local.put(name, files[name], source.history)
            received = sorted(source.history.received_at(version))
            local.save(replace(author, received=(*author.received, *received)), local.scan())
        self.note_conflicts(local)

    def _has_same_owner(self, other: WorkspacePaths) -> bool:
        if other.tenant != self.paths.tenant:
            return False
        return Records(other).read(OWNER) in (None, Records(self.paths).read(OWNER))

    # What follows is for `Checkout`.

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
