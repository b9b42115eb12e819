"""A private copy of some of a folder's files, and what has changed in it since the two last agreed."""

import contextlib
import hashlib
import json
import stat
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.workspace.gate import databases
from langchain_agent_skills.workspace.tree import DRAFT, EMPTY_FOLDER, Status, Tree, pieces_of

_FOLDER = "folder"
_DATABASE = "database "
_SECOND_NS = 10**9
_TICK_NS = _SECOND_NS // 50


@dataclass(frozen=True)
class FileChange:
    """One difference between a copy and what it was given: of a file, a link or an empty folder.

    Attributes:
        name: Its name in both folders.
        before: Its state in the origin when the copy was given it. None if it is new.
        after: Its state in the copy. None if it was deleted.
    """

    name: str
    before: Status | None
    after: Status | None

    @property
    def is_folder(self) -> bool:
        """Whether no file or link is concerned."""
        return {self.before, self.after} <= {None, EMPTY_FOLDER}


class _Agreement(NamedTuple):
    origin: Status
    copy: Status
    fingerprint: str
    checked_ns: int


def fingerprint(tree: Tree, name: str, status: Status | None) -> str | None:
    """Return what is equal for two entries of the same kind, mode and content. None stands for no entry."""
    if status is None:
        return None
    if not stat.S_ISREG(status.mode):
        return _describe(status, "")
    if databases.is_database(tree, name, status):
        with databases.snapshot(tree, name) as (_, content):
            return _DATABASE + content
    digest = hashlib.sha256()
    with tree.open(name) as file:
        for piece in pieces_of(file):
            digest.update(piece)
    return _describe(status, digest.hexdigest())


def transfer(
    source: Tree, name: str, status: Status, target: Tree, new_name: str | None = None, replaces: str | None = None
) -> str:
    """Copy a file, a link or an empty folder, as a whole or not at all. Return the fingerprint of what was copied.

    A database is written into the one that is there, if that still has the fingerprint `replaces`.
    """
    new_name = new_name or name
    if databases.is_database(source, name, status):
        with databases.snapshot(source, name) as (path, rows), path.open("rb") as file:
            if databases.is_database(target, new_name, target.status(new_name)):
                databases.overwrite(target, new_name, path, replaces and replaces.removeprefix(_DATABASE))
            else:
                target.write(new_name, pieces_of(file), status.mode, status.modified_ns)
        return _DATABASE + rows
    digest = hashlib.sha256()

    def content() -> Iterator[bytes]:
        with source.open(name) as file:
            for piece in pieces_of(file):
                digest.update(piece)
                yield piece

    if stat.S_ISDIR(status.mode):
        target.make_folder(new_name)
    elif stat.S_ISLNK(status.mode):
        target.link(new_name, status.target)
    else:
        target.write(new_name, content(), status.mode, status.modified_ns)
    return _describe(status, digest.hexdigest())


def parents_of(name: str) -> Iterator[str]:
    """Yield the folders above a name, innermost first."""
    while name := name.rpartition("/")[0]:
        yield name


class PrivateCopy:
    """Some of the files of `origin`, in `folder`. It shares no inode with them, and follows no link. It blocks.

    Args:
        origin: The real files.
        folder: Where the copy is. It is made if need be.
        state_file: Where to remember what the two sides last agreed on, so that the copy outlasts this object. The
            work in the copy must not be able to reach it.
        is_skipped: Tells by its last part that a name in the copy is no part of it, such as `.git`.
    """

    def __init__(
        self,
        origin: Tree,
        folder: Path,
        state_file: Path | None = None,
        is_skipped: Callable[[str], bool] = lambda _: False,
    ) -> None:
        self.origin = origin
        self.tree = Tree(folder)
        self._state_file = state_file
        self._is_skipped = is_skipped
        self._agreed: dict[str, _Agreement] = {}
        self._is_saved = False
        if state_file and state_file.exists() and folder.is_dir():  # a copy that is gone has deleted nothing
            for name, (theirs, ours, *rest) in json.loads(state_file.read_bytes()).items():
                self._agreed[name] = _Agreement(Status(*theirs), Status(*ours), *rest)
            self._is_saved = True
        self.save()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    @property
    def given(self) -> Mapping[str, object]:
        """The names that both sides had when they last agreed."""
        return self._agreed

    @property
    def is_gone(self) -> bool:
        """Whether the copy's folder was removed, or something else was put in its place."""
        return self.tree.root.is_symlink() or not self.tree.root.is_dir()

    def refresh(self, wanted: Mapping[str, Status], frozen: Collection[str] = ()) -> None:
        """Make the copy hold `wanted`, a part of a scan of the origin.

        What was changed in the copy is left alone, and so are the `frozen` names.
        """
        for name in sorted(self._agreed.keys() - wanted.keys() - set(frozen), reverse=True):
            with contextlib.suppress(OSError, SkillError):
                self._take_back(name)
        for name, status in wanted.items():
            # What cannot be read, or lies behind a change in the copy, is not given. So the gate will not replace it.
            with contextlib.suppress(PermissionError, FileNotFoundError, NotADirectoryError, SkillError):
                if name in frozen or not _can_be_copied(self.origin, name, status):
                    continue
                with contextlib.suppress(databases.UnavailableError):
                    if not self.is_as_agreed_in_origin(name, status):
                        self._give(name, status)
        self.save()

    def start_from(self, earlier: Tree) -> None:
        """Give the copy the files that it lacks from `earlier`, which has them as the origin once did."""
        for name, status in earlier.scan().items():
            with contextlib.suppress(OSError, SkillError):
                if _can_be_copied(earlier, name, status) and self.tree.status(name) is None:
                    content = transfer(earlier, name, status, self.tree)
                    self._agreed[name] = _Agreement(status, self.tree.status(name) or status, content, 0)
                    self._is_saved = False

    def scan(self) -> dict[str, Status]:
        """Return what the copy holds now."""
        found = {} if self.is_gone else self.tree.scan(self._is_skipped, strict=True)
        return {name: status for name, status in found.items() if _can_be_copied(self.tree, name, status)}

    def changes(self) -> list[FileChange]:
        """Return what differs from the last agreement, by name. A file that was only touched has not changed."""
        if self.is_gone:  # then it has deleted nothing
            return []
        found = self.scan()
        changes = []
        for name in sorted(found.keys() | self._agreed.keys()):
            agreed, now = self._agreed.get(name), found.get(name)
            if agreed and now is None:
                now = self.tree.status(name)  # a scan lists neither what is skipped nor a folder that holds something
            with contextlib.suppress(databases.UnavailableError):
                if self._is_as_agreed_in_copy(name, now):
                    continue
            changes.append(FileChange(name, agreed.origin if agreed else None, now))
        return changes

    def is_as_agreed_in_origin(self, name: str, now: Status | None) -> bool:
        """Tell whether the origin, where `name` has the state `now`, still has what the copy was given."""
        return self._is_as_agreed(self.origin, name, now)

    def agreed_fingerprint(self, name: str) -> str | None:
        """Return the fingerprint of what the copy was given under `name`, or None if it was given nothing."""
        agreed = self._agreed.get(name)
        return agreed.fingerprint if agreed else None

    def agree(self, name: str, content: str | None) -> None:
        """Note that both sides now have the entry with the fingerprint `content`, or that neither has one."""
        self._is_saved = False
        theirs, ours = self.origin.status(name), self.tree.status(name)
        if content is None or theirs is None or ours is None:
            self._agreed.pop(name, None)
        else:  # either may have changed since it was read, so neither counts as checked
            self._agreed[name] = _Agreement(theirs, ours, content, 0)

    def count_as_deleted(self, files: Mapping[str, Status]) -> None:
        """Let the gate delete files that the copy was not given, if the origin still has them in these states."""
        for name, status in files.items():
            if self.origin.status(name) == status and (content := fingerprint(self.origin, name, status)):
                self._agreed[name] = _Agreement(status, status, content, 0)
                self._is_saved = False

    def discard(self, name: str) -> None:
        """Drop the copy's change to `name`. The next `refresh` gives it the origin's."""
        self.tree.remove(name)
        self.agree(name, None)
        for parent in parents_of(name):
            if self.origin.status(parent) != EMPTY_FOLDER and self.tree.status(parent) == EMPTY_FOLDER:
                self.tree.remove(parent)

    def save(self) -> None:
        """Write the agreement to the state file, if there is one."""
        if self._state_file and not self._is_saved:
            self._state_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            Tree(self._state_file.parent).write(self._state_file.name, [json.dumps(self._agreed).encode()])
        self._is_saved = True

    def _give(self, name: str, status: Status) -> None:
        ours = self.tree.status(name)
        if ours == status == EMPTY_FOLDER:
            self.agree(name, _FOLDER)
        elif self._is_as_agreed_in_copy(name, ours):
            if ours and EMPTY_FOLDER in (ours, status):
                self.tree.remove(name)
            started = time.time_ns()
            with contextlib.suppress(IsADirectoryError):  # the copy has put something in that folder
                content = transfer(self.origin, name, status, self.tree)
                self._agreed[name] = _Agreement(status, self.tree.status(name) or status, content, started)
                self._is_saved = False
        elif (same := fingerprint(self.tree, name, ours)) == fingerprint(self.origin, name, status):
            self.agree(name, same)

    def _take_back(self, name: str) -> None:
        ours = self.tree.status(name)
        if ours is None:
            self.agree(name, None)
        elif self._is_as_agreed_in_copy(name, ours):
            self.tree.remove(name, with_emptied_folders=True)
            self.agree(name, None)

    def _is_as_agreed_in_copy(self, name: str, now: Status | None) -> bool:
        return self._is_as_agreed(self.tree, name, now)

    def _is_as_agreed(self, side: Tree, name: str, now: Status | None) -> bool:
        agreed = self._agreed.get(name)
        if agreed is None or now is None:
            return agreed is None and now is None
        then = agreed.copy if side is self.tree else agreed.origin
        is_database = agreed.fingerprint.startswith(_DATABASE)
        has_log = is_database and databases.has_side_files(side, name)
        if now == then and _is_settled(now, agreed.checked_ns) and not has_log:
            return True
        started = time.time_ns()
        if (now.size != then.size and not is_database) or fingerprint(side, name, now) != agreed.fingerprint:
            return False
        self._note_checked(name, side, now, started)
        return True

    def _note_checked(self, name: str, side: Tree, now: Status, checked_ns: int) -> None:
        """Spare the next look a reading of this side. The other side is trusted no more than it was."""
        agreed = self._agreed[name]
        theirs, ours = (
            status if _is_settled(status, agreed.checked_ns) else status._replace(inode=-1)
            for status in (agreed.origin, agreed.copy)
        )
        if side is self.tree:
            ours = now
        else:
            theirs = now
        self._agreed[name] = _Agreement(theirs, ours, agreed.fingerprint, checked_ns)
        self._is_saved = False


def _is_settled(status: Status, checked_ns: int) -> bool:
    """Tell whether any write after `checked_ns` would have changed `status`. File systems' clocks move in steps."""
    step = _TICK_NS if status.changed_ns % _SECOND_NS else 2 * _SECOND_NS
    return not stat.S_ISREG(status.mode) or status.changed_ns + step < checked_ns


def _can_be_copied(tree: Tree, name: str, status: Status) -> bool:
    if stat.S_IFMT(status.mode) not in (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR):
        return False
    return not DRAFT.search(name) and not databases.is_side_file(tree, name)


def _describe(status: Status, digest: str) -> str:
    if stat.S_ISDIR(status.mode):
        return _FOLDER
    if stat.S_ISREG(status.mode):
        return f"file {status.mode & 0o777:o} {digest}"
    return f"link {status.target}"
