"""Keeping this machine's folders and the storage's versions in step. Only changed files move."""

import contextlib
import functools
import logging
import os
import stat
import uuid
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from langchain_agent_skills._util import WORKSPACE_SUFFIX
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.workspace import background, marks
from langchain_agent_skills.workspace.contents import Upload
from langchain_agent_skills.workspace.events import TooLargeError
from langchain_agent_skills.workspace.gate import parents_of
from langchain_agent_skills.workspace.history import BY_THE_APPLICATION, Author, Changes, History, StoredFile
from langchain_agent_skills.workspace.index import Index
from langchain_agent_skills.workspace.links import outward_links
from langchain_agent_skills.workspace.names import shown
from langchain_agent_skills.workspace.paths import AROUND, CACHE, WORK, WorkspacePaths, tree_of
from langchain_agent_skills.workspace.tree import DRAFT, EMPTY_FOLDER, Status, Tree, differing

logger = logging.getLogger("langchain_agent_skills")
_FOUND = Author("found")
_BLOCK_BYTES = 4096


@functools.lru_cache(maxsize=1024)
def _mode_of_new_folders(parent: Path) -> int:
    """Make one to find out. The umask cannot be read without setting it, and an ACL may overrule it."""
    probe = parent / f"probe-{uuid.uuid4().hex}"
    try:
        probe.mkdir()
    except OSError:  # a full disk must not stop the command that frees it
        return 0o755
    mode = probe.stat().st_mode & 0o777
    probe.rmdir()
    return mode


@dataclass
class LocalCopy:
    """One workspace, while its lock is held. Names include their area, and every method blocks."""

    paths: WorkspacePaths
    history: History
    index: Index
    max_bytes: int
    removed_links: list[str] = field(default_factory=list)
    applications_links: dict[str, str] = field(default_factory=dict)
    """The outward links that the application made itself, with their targets. They are not stored."""
    set_aside: dict[str, str] = field(default_factory=dict)
    """For each file that two wrote at once, the name that the other content got."""
    left_out: list[str] = field(default_factory=list)
    """The files that are too large to store."""
    missing: list[str] = field(default_factory=list)
    """The files that could not be put in place."""

    def __post_init__(self) -> None:
        self._index_path = self.paths.machine / f"index-{self.history.id}.jsonl"
        self._trees = {area: tree_of(self.paths, area) for area in (WORK, AROUND)}
        self._has_fetched = False
        self._usual_mode = _mode_of_new_folders(self.paths.machine)
        self.index.load(self._index_path)

    def scan(self, allowed_links: Mapping[str, str] | None = None) -> dict[str, Status]:
        """Return this machine's files, having removed runs' outward links and the drafts of a worker that died.

        With `allowed_links`, no other outward link stays.
        """
        found = self._trees[WORK].scan(prefix=f"{WORK}/", known=self.index.statuses, usual_mode=self._usual_mode)
        links = {name.removeprefix(f"{WORK}/"): status for name, status in found.items() if status.target}
        for link in outward_links(self._trees[WORK], links):
            name, target = f"{WORK}/{link}", links[link].target
            del found[name]
            is_allowed = allowed_links is None or allowed_links.get(link) == target
            # One that was stored led inside then, and has been re-aimed since.
            if is_allowed and name not in self.index.entries and marks.is_applications(self.paths, link, target):
                self.applications_links[link] = target
            else:
                self._trees[WORK].remove(link)
                self.removed_links.append(link)
        around = self._trees[AROUND].scan(usual_mode=self._usual_mode)
        found |= {f"{AROUND}/{name}": status for name, status in around.items() if "/" in name}
        for draft in [name for name in found if WORKSPACE_SUFFIX in name and DRAFT.search(name)]:
            self._remove(draft)
            del found[draft]
        return found

    def save(self, author: Author, found: Mapping[str, Status], *, is_whole: bool = True) -> None:
        """Store what differs in `found`: a whole scan, or some files' states. Then fetch others' changes."""
        found = self.finished(found)
        changed = differing(found, self.index.statuses)
        gone = self._gone_from(found, changed) if is_whole else self._filled_folders(changed)
        if author.kind == "found" and self.paths.is_remote and is_whole:  # no run deleted them: the cache was cleaned
            self.index.update(self._index_path, dict.fromkeys(gone))
            gone = []
        upload = Upload(self.history.contents)
        entries = self._store_all({name: changed[name] for name in self._within_limit(changed, gone)}, upload)
        if is_whole:
            self.index.unstored = sum(changed[name].size + _BLOCK_BYTES for name in changed if name not in entries)
        changes = {name: entry for name, entry in entries.items() if self._is_write(author, name, entry, changed[name])}
        self._commit(author, {**changes, **dict.fromkeys(gone)}, changed, upload)
        upload.discard_unused()  # not after a failure, since the storage may have taken the version all the same
        seen = {name: (entry, changed[name]) for name, entry in entries.items()}
        self.index.update(self._index_path, {**seen, **dict.fromkeys(gone)})
        self.fetch()

    def finished(self, found: Mapping[str, Status]) -> Mapping[str, Status]:
        """Return a scan in which the files that a background run is writing are as they were last saved."""
        busy = background.being_written(self.paths)
        if not busy:
            return found
        unfinished = {name for name, status in found.items() if status.inode in busy}
        saved = {name: self.index.statuses[name] for name in unfinished & self.index.statuses.keys()}
        return {name: status for name, status in found.items() if name not in unfinished} | saved

    def before_run(self) -> dict[str, Status]:
        """Return the files as a run finds them. They are walked only if someone else may have changed them."""
        is_alone = not marks.runs_in(self.paths).at_work
        if is_alone and marks.is_private(self.paths):
            return self.index.statuses.copy()
        found = self.scan()
        if is_alone:
            with contextlib.suppress(OSError):  # a full disk must not stop the command that frees it
                self.save(_FOUND, found)
        if self.paths.is_remote:
            self.fetch()  # if that failed while saving, the run must not go on with outdated files
        return self.scan() if self._has_fetched else found

    def save_older(self, found: Mapping[str, Status], run: marks.RunMark) -> dict[str, Status]:
        """Store and return the changes in `found` that are older than a run, if `before_run` did not look for any.

        Someone may reach the folder without having asked for its path, as with a file manager.
        """
        if not marks.is_private(self.paths):
            return {}
        changed = differing(found, self.index.statuses)
        older = {name: status for name, status in changed.items() if self._is_older(name, status, run.started_ns)}
        if not older or marks.runs_in(self.paths).at_work != [run.path]:
            return {}
        with contextlib.suppress(OSError):
            self.save(_FOUND, older, is_whole=False)
        if any(name in self.index.entries for name in older):
            marks.set_private(self.paths, False)
        self.left_out.clear()  # the run's own save lists them again
        return older

    def recover(self) -> None:
        """Clear up after the runs that did not save their changes. Those of a killed worker are taken back."""
        runs = marks.runs_in(self.paths)
        if not runs.killed and not runs.ended:
            return
        found = self.scan()
        if runs.at_work:
            return  # their files cannot be told from the others'
        with contextlib.suppress(OSError):  # a full disk must not stop the command that frees it
            if runs.killed:
                self.save(Author("interrupted"), found)
                self._take_back_interrupted()
            else:
                self.save(_FOUND, found)
            for mark in (*runs.killed, *runs.ended):
                mark.unlink(missing_ok=True)

    def catch_up(self, *, look: bool = False) -> None:
        """Put the latest files in place, keeping any that are in the way. With `look`, replace those that are lost."""
        self.fetch()
        if (look or self.index.outdated(self.history)) and not marks.runs_in(self.paths).at_work:
            self.save(_FOUND, self.scan())

    def fetch(self) -> None:
        """Make the local files those of the latest version. A file that is being changed here is left alone."""
        latest, outdated = self.history.files, sorted(self.index.outdated(self.history))
        if not outdated:
            return
        self._has_fetched = True
        outdated = [name for name in outdated if not self._has_unsaved_change(name)]
        removed = [name for name in outdated if name not in latest]
        for name in removed:
            self._remove(name, with_emptied_folders=True)
            if self.status(name) == EMPTY_FOLDER:  # it holds something, and has only lost its mode
                self.put(name, StoredFile(stat.S_IFDIR), self.history)
        self.index.update(self._index_path, dict.fromkeys(removed))
        emptied = {folder for name in removed for folder in parents_of(name)}
        wanted = sorted(name for name in {*outdated, *emptied} if name in latest)
        statuses = self.paths.storage.each(lambda name: self.put(name, latest[name], self.history), wanted)
        placed = {}
        for name, status in zip(wanted, statuses, strict=True):
            if status:
                placed[name] = (latest[name], status)
        self.index.update(self._index_path, placed)

    def go_back(self, author: Author, number: int) -> None:
        """Put a version's files in place for a branch, with what the application has put in since.

        Call `save_what_is_there` first. Files that are no longer kept are left out, and listed in `missing`.
        """
        while number and self.history.versions[number - 1].author.kind == "interrupted":
            number -= 1
        while True:
            uploads = [each for each in self.history.versions[number:] if each.author.kind in BY_THE_APPLICATION]
            wanted = self.history.files_at(number, uploads)
            self.missing = [name for name, entry in wanted.items() if not self.history.keeps(entry)]
            for name in self.missing:
                del wanted[name]
            if self._check_out(author, wanted, self.history.received_at(number, uploads)):
                return

    def restore(self, number: int) -> None:
        """Put all of a version in place for the application, having saved what is there, or raise."""
        self.save_what_is_there()
        wanted = self.history.files_at(number)
        if unsaved := [shown(name) for name in self.left_out if name in wanted or name in self.history.files]:
            raise OSError(f"{unsaved} would be replaced, and are too large to be saved first.")
        while True:
            if lost := sorted(shown(name) for name, entry in wanted.items() if not self.history.keeps(entry)):
                raise FileNotFoundError(f"Version {number} is no longer kept whole. It lacks {lost}.")
            # What has been received stays so, or the next call would write the messages' files again.
            if self._check_out(Author("checkout"), wanted, self.history.received):
                break
        if self.missing:
            raise OSError(f"Other files are in the way of {[shown(name) for name in self.missing]}.")

    def save_what_is_there(self) -> None:
        """Store the changes that nobody announced. While a run is at work, they may be half written."""
        self.save(Author("interrupted") if marks.runs_in(self.paths).at_work else _FOUND, self.scan())

    def save_before_replacing(self, names: Collection[str]) -> None:
        """Store the changes to some files that nobody announced."""
        found = {name: status for name in names if (status := self.status(name)) and stat.S_ISREG(status.mode)}
        if differing(found, self.index.statuses) and not marks.runs_in(self.paths).at_work:
            with contextlib.suppress(OSError):  # a full disk must not stop the write that frees it
                self.save(_FOUND, found, is_whole=False)

    def purge(self, is_purged: Callable[[str], bool]) -> None:
        """Erase files from this machine, from every version and from the storage."""
        for name in filter(is_purged, self.scan()):
            self._remove(name, with_emptied_folders=True)
        self.history.purge(is_purged)
        self.fetch()

    def put(self, name: str, entry: StoredFile, history: History) -> Status | None:
        """Make a local file from what `history` has stored. Return None if that cannot be done."""
        tree, inner = self._locate(name)
        if not history.keeps(entry):
            self.missing.append(name)
            return None
        try:
            if stat.S_ISDIR(entry.mode):
                if tree.status(inner) != EMPTY_FOLDER:
                    tree.remove(inner)
                tree.make_folder(inner, stat.S_IMODE(entry.mode) or self._usual_mode)
                return Status(entry.mode)
            if stat.S_ISLNK(entry.mode):
                tree.link(inner, entry.content)
            else:
                tree.write(inner, history.content_of(entry), entry.mode, entry.modified_ns)
        except (IsADirectoryError, NotADirectoryError):  # two writers made a file and a folder of one name
            self.missing.append(name)
            return None
        return tree.status(inner)

    def status(self, name: str) -> Status | None:
        """Return the state of a local file, or None if it is not there."""
        tree, inner = self._locate(name)
        return tree.status(inner)

    def used_bytes(self) -> int | None:
        """Return about how much of the disk the local files take, if this process has ever walked them."""
        if self.index.unstored is None:
            return None
        return self.index.size + len(self.index.entries) * _BLOCK_BYTES + self.index.unstored

    def require_room(self, sizes: Mapping[str, int]) -> None:
        """Raise `TooLargeError` if files of these names and sizes would take the workspace past its limit."""
        replaced = sum(self.index.entries[name].size for name in sizes if name in self.index.entries)
        total = self.index.size - replaced + sum(sizes.values())
        if total > self.max_bytes and sum(sizes.values()) > replaced:
            raise TooLargeError(total, self.max_bytes)

    def _check_out(self, author: Author, wanted: Mapping[str, StoredFile], received: Collection[str]) -> bool:
        """Make a new version of exactly these files, and put it in place. Return False if another worker was faster."""
        now = self.history.files
        changes = {name: wanted.get(name) for name in {*wanted, *now} if wanted.get(name) != now.get(name)}
        if not self.history.append(replace(author, kind="checkout", received=tuple(sorted(received))), changes):
            return False
        self.fetch()
        # A file that was too large to save has been left as it is.
        self.missing = sorted({*self.missing, *self.index.outdated(self.history)})
        return True

    def _gone_from(self, found: Mapping[str, Status], changed: Collection[str]) -> list[str]:
        known = self.index.entries
        if len(found) - sum(name not in known for name in changed) == len(known):
            return []
        return [name for name in known if name not in found]

    def _filled_folders(self, written: Collection[str]) -> list[str]:
        """Return the folders above some files that the index has as empty."""
        folders = {name.rpartition("/")[0] for name in written}
        above = {str(parent) for folder in folders for parent in PurePosixPath(folder).parents}
        return [name for name in folders | above if self.index.statuses.get(name) == EMPTY_FOLDER]

    def _is_older(self, name: str, status: Status, time_ns: int) -> bool:
        """Tell whether a file has lain there unchanged since before a time. Moving a folder stamps only the folder."""
        if not 0 < status.changed_ns < time_ns or CACHE.match(name):
            return False
        tree, inner = self._locate(name)
        try:
            return all(os.lstat(tree.root / up).st_ctime_ns < time_ns for up in PurePosixPath(inner).parents[:-1])
        except OSError:
            return False

    def _is_write(self, author: Author, name: str, entry: StoredFile, status: Status) -> bool:
        """A write counts even if the content is the same, since another branch may have other content there."""
        if entry != self.index.entries.get(name):
            return True
        before = self.index.statuses[name]
        is_written = (status.modified_ns, status.inode) != (before.modified_ns, before.inode)
        return is_written and author.kind != "found"  # a copy of the whole root looks the same

    def _take_back_interrupted(self) -> None:
        number, interrupted = len(self.history.versions), self.history.versions[-1:]
        if not interrupted or interrupted[0].author.kind != "interrupted":
            return
        before, written = self.history.files_at(number - 1), interrupted[0].changes
        while True:
            changes = {name: before.get(name) for name in written if self.history.files.get(name) == written[name]}
            if self.history.append(Author("checkout", received=tuple(sorted(self.history.received))), changes):
                break
        self.fetch()
        message = "A run in the workspace %r was cut short. Its changes were taken back, and are kept as version %d."
        logger.warning(message, self.paths.thread_id, number)

    def _within_limit(self, changed: Mapping[str, Status], gone: Collection[str]) -> list[str]:
        """Choose what to store, smallest first. A sparse file can be far larger than the room that it takes."""
        known = self.index.entries
        room = self.max_bytes - self.index.size + sum(known[name].size for name in (*changed, *gone) if name in known)
        chosen: list[str] = []
        for name in sorted(changed, key=lambda name: changed[name].size):
            if CACHE.match(name):
                continue
            room -= changed[name].size
            if room >= 0:
                chosen.append(name)
            else:
                self.left_out.append(name)
        return chosen

    def _store_all(self, statuses: Mapping[str, Status], upload: Upload) -> dict[str, StoredFile]:
        try:
            stored = self.paths.storage.each(lambda name: self._store(name, statuses[name], upload), statuses)
        except OSError:
            upload.discard_unused()  # each new attempt would otherwise fill the disk further
            raise
        return {name: entry for name, entry in zip(statuses, stored, strict=True) if entry}

    def _store(self, name: str, status: Status, upload: Upload) -> StoredFile | None:
        """Upload what is new in a file. Pipes, sockets and files that have just gone give None."""
        if stat.S_ISDIR(status.mode):
            return StoredFile(status.mode)
        if status.target:
            return StoredFile(stat.S_IFMT(status.mode), status.target)
        if not stat.S_ISREG(status.mode):
            return None
        if not status.size:
            return StoredFile(status.mode, modified_ns=status.modified_ns)
        tree, inner = self._locate(name)
        try:
            source = tree.open(inner)
        except (FileNotFoundError, NotADirectoryError, PermissionError, SkillError):
            return None
        with source:
            digest, size = upload.add(source, status.size)
        return StoredFile(status.mode, digest, size, status.modified_ns)

    def _commit(self, author: Author, changes: Changes, statuses: Mapping[str, Status], upload: Upload) -> None:
        while True:
            merged = self._merged(author, changes)
            if not merged and not author.received:
                return
            if self.history.append(author, merged, upload, self.max_bytes):
                return
            for name, entry in changes.items():  # the faster worker may have dropped a chunk that is needed here
                if entry and not self.history.keeps(entry) and not upload.is_whole(entry.content):
                    self._store(name, statuses[name], upload)

    def _merged(self, author: Author, changes: Changes) -> Changes:
        """Return `changes` as they apply to the latest version. Where two changed one file, both contents stay."""
        merged: dict[str, StoredFile | None] = {}
        for name, ours in changes.items():
            theirs = self.history.files.get(name)
            if ours == theirs and (ours is None or author.kind == "found"):
                continue
            if theirs is None or theirs in (ours, self.index.entries.get(name)) or stat.S_ISDIR(theirs.mode):
                merged[name] = ours
            elif ours is not None and not stat.S_ISDIR(ours.mode):
                path = PurePosixPath(name)
                number = len(self.history.versions) + 1
                aside = str(path.with_name(f"{path.stem[:50]}.conflict-{number}{path.suffix[:12]}"))
                self.set_aside[name] = aside
                # What was merely found here is left over from a run that died, and must not displace finished work.
                if author.kind in ("found", "interrupted"):
                    merged[aside] = ours
                else:
                    merged[name] = ours
                    merged[aside] = theirs
        return merged

    def _has_unsaved_change(self, name: str) -> bool:
        return self.status(name) not in (None, EMPTY_FOLDER, self.index.statuses.get(name))

    def _remove(self, name: str, with_emptied_folders: bool = False) -> None:
        tree, inner = self._locate(name)
        if name.startswith(f"{AROUND}/") and "/" in inner:
            # HOME and `/tmp` themselves stay, since a parallel run may be working in them.
            folder, _, inner = inner.partition("/")
            tree = Tree(tree.root / folder)
        tree.remove(inner, with_emptied_folders=with_emptied_folders)

    def _locate(self, name: str) -> tuple[Tree, str]:
        area, _, inner = name.partition("/")
        return self._trees[area], inner
