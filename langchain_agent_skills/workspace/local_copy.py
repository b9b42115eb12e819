"""Keeping this machine's folders and the storage's versions in step. Only changed files move."""

import contextlib
import hashlib
import json
import stat
import uuid
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.workspace.events import TooLargeError
from langchain_agent_skills.workspace.history import Author, Changes, History, StoredFile, entry_to_json
from langchain_agent_skills.workspace.links import is_applications, outward_links
from langchain_agent_skills.workspace.paths import AROUND, CACHE, WORK, WorkspacePaths, tree_of
from langchain_agent_skills.workspace.tree import DRAFT, EMPTY_FOLDER, Status, Tree, pieces_of


class Index:
    """What each local file was when it last agreed with the storage.

    It is a journal on disk, so that a change to one file costs one line however many there are.
    """

    def __init__(self) -> None:
        self.entries: dict[str, StoredFile] = {}
        self.statuses: dict[str, Status] = {}
        self._journal = b""

    def load(self, path: Path) -> None:
        """Take in what other processes have added."""
        journal = path.read_bytes() if path.exists() else b""
        if not journal.startswith(self._journal):
            self.entries, self.statuses, self._journal = {}, {}, b""
        for line in journal[len(self._journal) :].splitlines():
            with contextlib.suppress(ValueError):  # its writer was cut short, so those files are read again
                changes = {}
                for name, pair in json.loads(line).items():
                    changes[name] = pair and (StoredFile(*pair[0]), Status(*pair[1]))
                self._take(changes)
        self._journal = journal

    def update(self, path: Path, changes: Mapping[str, tuple[StoredFile, Status] | None]) -> None:
        """Record the state of some files, or with None that they are gone."""
        if not changes:
            return
        saved = {name: pair and (entry_to_json(pair[0]), pair[1]) for name, pair in changes.items()}
        line = b"\n" + json.dumps(saved).encode()
        with path.open("ab") as file:
            file.write(line)
        self._journal += line
        self._take(changes)

    def _take(self, changes: Mapping[str, tuple[StoredFile, Status] | None]) -> None:
        for name, pair in changes.items():
            if pair is None:
                self.entries.pop(name, None)
                self.statuses.pop(name, None)
            else:
                self.entries[name], self.statuses[name] = pair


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
    has_fetched: bool = False

    def __post_init__(self) -> None:
        self._index_path = self.paths.machine / f"index-{self.history.id}.jsonl"
        self._trees = {area: tree_of(self.paths, area) for area in (WORK, AROUND)}
        self._uploaded: dict[str, str] = {}
        self.index.load(self._index_path)

    def scan(self, allowed_links: Mapping[str, str] | None = None) -> dict[str, Status]:
        """Return this machine's files, having removed runs' outward links and the drafts of a worker that died.

        With `allowed_links`, no other outward link stays.
        """
        work = self._trees[WORK].scan()
        for link in outward_links(self._trees[WORK], work):
            target = work.pop(link).target
            is_allowed = allowed_links is None or allowed_links.get(link) == target
            # One that was stored led inside then, and has been re-aimed since.
            if is_allowed and f"{WORK}/{link}" not in self.index.entries and is_applications(self.paths, link, target):
                self.applications_links[link] = target
            else:
                self._trees[WORK].remove(link)
                self.removed_links.append(link)
        found = {f"{WORK}/{name}": status for name, status in work.items()}
        found |= {f"{AROUND}/{name}": status for name, status in self._trees[AROUND].scan().items() if "/" in name}
        for draft in [name for name in found if DRAFT.search(name)]:
            self._remove(draft)
            del found[draft]
        return found

    def save(self, author: Author, found: Mapping[str, Status], *, is_whole: bool = True) -> None:
        """Store what differs in `found`: a whole scan, or some files' states. Then fetch others' changes."""
        differing = {name: status for name, status in found.items() if status != self.index.statuses.get(name)}
        gone = [name for name in self.index.entries if name not in found] if is_whole else []
        if author.kind == "found" and self.paths.is_remote:  # no run deleted them: the cache was cleaned
            self.index.update(self._index_path, dict.fromkeys(gone))
            gone = []
        names = self._within_limit(differing, gone)
        entries = self._store_all({name: differing[name] for name in names})
        changes = {name: entry for name, entry in entries.items() if entry != self.index.entries.get(name)}
        self._commit(author, {**changes, **dict.fromkeys(gone)}, differing)
        seen = {name: (entry, differing[name]) for name, entry in entries.items()}
        self.index.update(self._index_path, {**seen, **dict.fromkeys(gone)})
        self.fetch()

    @property
    def is_behind(self) -> bool:
        """Whether the latest version has changes that the local files lack."""
        return self.index.entries != self.history.files

    def fetch(self) -> None:
        """Make the local files those of the latest version. A file that is being changed here is left alone."""
        if not self.is_behind:
            return
        self.has_fetched = True
        latest, local = self.history.files, self.index.entries
        outdated = [name for name in {*latest, *local} if latest.get(name) != local.get(name)]
        outdated = [name for name in outdated if not self._has_unsaved_change(name)]
        removed = [name for name in outdated if name not in latest]
        for name in removed:
            self._remove(name, with_emptied_folders=True)
        self.index.update(self._index_path, dict.fromkeys(removed))
        wanted = [name for name in outdated if name in latest]
        statuses = self.paths.storage.each(lambda name: self.put(name, latest[name], self.history), wanted)
        placed = {}
        for name, status in zip(wanted, statuses, strict=True):
            if status:
                placed[name] = (latest[name], status)
        self.index.update(self._index_path, placed)

    def restore(self, author: Author, number: int, *, with_uploads: bool = False) -> None:
        """Put exactly one version's files in place, as a new version, having saved what is there.

        With `with_uploads`, what the application has put in or changed since that version stays too.
        Files that are no longer kept are left out, and listed in `missing`.
        """
        self.save(Author("found"), self.scan())
        while True:
            later = self.history.versions[number:] if with_uploads else []
            uploads = [version for version in later if version.author.kind in ("application", "found")]
            wanted, now = self.history.files_at(number, uploads), self.history.files
            changes = {name: wanted.get(name) for name in {*wanted, *now} if wanted.get(name) != now.get(name)}
            self.missing = [name for name, entry in changes.items() if entry and not self.history.keeps(entry)]
            changes |= dict.fromkeys(self.missing)
            received = self.history.received_at(number, uploads)
            checkout = replace(author, kind="checkout", received=tuple(sorted(received)))
            if self.history.append(checkout, changes, {}, self.max_bytes):
                return self.fetch()

    def put(self, name: str, entry: StoredFile, history: History) -> Status | None:
        """Make a local file from what `history` has stored. Return None if that cannot be done."""
        tree, inner = self._locate(name)
        if not history.keeps(entry):
            self.missing.append(name)
            return None
        try:
            if stat.S_ISDIR(entry.mode):
                tree.remove(inner)
                tree.make_folder(inner)
            elif stat.S_ISLNK(entry.mode):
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

    def require_room(self, sizes: Mapping[str, int]) -> None:
        """Raise `TooLargeError` if files of these names and sizes would take the workspace past its limit."""
        replaced = sum(self.index.entries[name].size for name in sizes if name in self.index.entries)
        total = sum(entry.size for entry in self.index.entries.values()) - replaced + sum(sizes.values())
        if total > self.max_bytes and sum(sizes.values()) > replaced:
            raise TooLargeError(total, self.max_bytes)

    def _within_limit(self, differing: Mapping[str, Status], gone: Collection[str]) -> list[str]:
        """Choose what to store, smallest first. A sparse file can be far larger than the room that it takes."""
        replaced = {*differing, *gone}
        room = self.max_bytes - sum(entry.size for name, entry in self.index.entries.items() if name not in replaced)
        chosen: list[str] = []
        for name in sorted(differing, key=lambda name: differing[name].size):
            if CACHE.match(name):
                continue
            room -= differing[name].size
            if room >= 0:
                chosen.append(name)
            else:
                self.left_out.append(name)
        return chosen

    def _store_all(self, statuses: Mapping[str, Status]) -> dict[str, StoredFile]:
        try:
            stored = self.paths.storage.each(lambda name: self._store(name, statuses[name]), statuses)
        except OSError:
            with contextlib.suppress(OSError):  # each new attempt would otherwise fill the disk further
                self.paths.storage.each(
                    self.paths.storage.remove, map(self.history.object_name, self._uploaded.values())
                )
            raise
        return {name: entry for name, entry in zip(statuses, stored, strict=True) if entry}

    def _store(self, name: str, status: Status) -> StoredFile | None:
        """Upload a file's content if it is new. Pipes, sockets and files that have just gone give None."""
        if stat.S_ISDIR(status.mode) or status.target:
            return StoredFile(stat.S_IFMT(status.mode), status.target)
        if not stat.S_ISREG(status.mode):
            return None
        if not status.size:
            return StoredFile(status.mode, modified_ns=status.modified_ns)
        # From a copy, because a parallel run may change the file between the hash and the upload.
        object_name = uuid.uuid4().hex
        digest = hashlib.sha256()
        tree, inner = self._locate(name)
        copy = self.paths.machine / "drafts" / object_name
        try:
            source = tree.open(inner)
        except (FileNotFoundError, NotADirectoryError, PermissionError, SkillError):
            return None
        try:
            with source, copy.open("wb") as target:
                for chunk in pieces_of(source):
                    digest.update(chunk)
                    target.write(chunk)
                entry = StoredFile(status.mode, digest.hexdigest(), target.tell(), status.modified_ns)
            is_new = not self.history.has(entry.content)
            if is_new and self._uploaded.setdefault(entry.content, object_name) == object_name:
                self.paths.storage.upload(self.history.object_name(object_name), copy)
        finally:
            copy.unlink(missing_ok=True)
        return entry

    def _commit(self, author: Author, changes: Changes, statuses: Mapping[str, Status]) -> None:
        while True:
            merged = self._merged(author, changes)
            if not merged and not author.received:
                return
            if self.history.append(author, merged, self._uploaded, self.max_bytes):
                return
            for name, entry in changes.items():  # the faster worker may have dropped a content that is needed here
                if entry and not self.history.keeps(entry) and entry.content not in self._uploaded:
                    self._store(name, statuses[name])

    def _merged(self, author: Author, changes: Changes) -> Changes:
        """Return `changes` as they apply to the latest version. Where two changed one file, both contents stay."""
        merged: dict[str, StoredFile | None] = {}
        for name, ours in changes.items():
            theirs = self.history.files.get(name)
            if ours == theirs:
                continue
            if theirs is None or theirs == self.index.entries.get(name) or stat.S_ISDIR(theirs.mode):
                merged[name] = ours
            elif ours is not None and not stat.S_ISDIR(ours.mode):
                path = PurePosixPath(name)
                number = len(self.history.versions) + 1
                aside = str(path.with_name(f"{path.stem[:50]}.conflict-{number}{path.suffix[:12]}"))
                self.set_aside[name] = aside
                # What was merely found here is left over from a run that died, and must not displace finished work.
                if author.kind == "found":
                    merged[aside] = ours
                else:
                    merged[name] = ours
                    merged[aside] = theirs
        return merged

    def _has_unsaved_change(self, name: str) -> bool:
        return self.status(name) not in (None, EMPTY_FOLDER, self.index.statuses.get(name))

    def _remove(self, name: str, with_emptied_folders: bool = False) -> None:
        tree, inner = self._locate(name)
        # Never HOME or `/tmp` themselves, in which a parallel run may be working.
        tree.remove(inner, with_emptied_folders=with_emptied_folders and name.startswith(f"{WORK}/"))

    def _locate(self, name: str) -> tuple[Tree, str]:
        area, _, inner = name.partition("/")
        return self._trees[area], inner
