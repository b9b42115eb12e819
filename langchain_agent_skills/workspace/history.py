"""The numbered versions of a workspace's files, as the storage has them.

A version lists what changed. It counts once its number is taken, which only one writer can do, and the contents
that it names are stored before that. So a worker that dies while saving leaves the old files or the new.
"""

import collections
import json
import stat
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from langchain_agent_skills.workspace import names
from langchain_agent_skills.workspace.contents import Chunks, Contents, Upload
from langchain_agent_skills.workspace.paths import WORK, WorkspacePaths

_PATIENCE_WITH_A_WRITER = 40
BY_THE_APPLICATION = ("application", "found")
"""The kinds of version that belong to no branch of the conversation."""


@dataclass(frozen=True, slots=True)
class StoredFile:
    """A file, a link, an empty folder, or a folder that has a mode of its own."""

    mode: int
    content: str = ""
    """The SHA-256 of a file, or the target of a link."""
    size: int = 0
    modified_ns: int = field(default=0, compare=False)


@dataclass(frozen=True)
class Author:
    """Who made a version."""

    kind: Literal["application", "message", "agent", "found", "checkout", "interrupted"]
    """`found` is for changes that nobody announced, and `checkout` for a move to another version's files.

    `interrupted` is what a run had written when it was cut short. It is kept to be recovered, and given to no branch.
    """
    call: str | None = None
    """The tool call, if its conversation can go back to before it."""
    step: str | None = None
    """The checkpoint from which that call ran."""
    conversation: str | None = None
    node: str = ""
    """The node that the agent is, if it runs inside another graph."""
    received: tuple[str, ...] = ()
    """What this version took in, so that it is taken only once: a message's files, or another thread's.

    A checkout lists all that its branch has taken in.
    """
    started: str | None = None
    """When the call started, as an id that sorts among its thread's checkpoints. It replaces `step` and its like."""

    @property
    def moment(self) -> str:
        """Where the version stands among checkpoints. It is empty if no conversation that can go back made it."""
        return self.started or self.step or ""


Changes = Mapping[str, StoredFile | None]


@dataclass(frozen=True)
class Version:
    """One change to a workspace."""

    author: Author
    changes: Changes
    stored: Mapping[str, str] = field(default_factory=dict)
    """The objects that were uploaded for it, by the SHA-256 of their bytes."""
    dropped: Collection[str] = ()
    """The contents that earlier versions lose, to stay within the disk limit."""
    time: float = 0
    chunks: Mapping[str, Chunks] = field(default_factory=dict)
    """The chunks of each new content that has several."""
    is_purge: bool = False
    """Whether the files that it deletes are erased from every earlier version too."""

    def to_json(self) -> bytes:
        """Return the stored form."""
        changes = {name: entry_to_json(entry) for name, entry in self.changes.items()}
        return json.dumps(vars(self) | {"author": vars(self.author), "changes": changes}).encode()

    @staticmethod
    def from_json(data: bytes) -> "Version":
        """Read the stored form, or raise `ValueError`."""
        saved = json.loads(data)
        changes = {name: entry and StoredFile(*entry) for name, entry in saved["changes"].items()}
        return Version(**saved | {"author": Author(**saved["author"]), "changes": changes})


def entry_to_json(entry: StoredFile | None) -> list[object] | None:
    """Return the arguments that make `entry` again."""
    if entry is None:
        return None
    return [entry.mode, entry.content, entry.size, entry.modified_ns]


class History:
    """The versions of the workspace with `workspace_id` that this process has read. The first has the number 1."""

    def __init__(self, paths: WorkspacePaths, workspace_id: str) -> None:
        self.id = workspace_id
        self.versions: list[Version] = []
        self.files: dict[str, StoredFile] = {}
        """The files of the latest version."""
        self.received: frozenset[str] = frozenset()
        """What the latest version has taken in."""
        self.contents = Contents(paths)
        self.records = 0
        """How many changes and chunks are held in memory."""
        self._paths = paths
        self._uploaded: set[str] = set()
        self._uploads_since: dict[int, list[str]] = {}
        # The contents that the limit never takes: a message's files, and the latest upload of each name.
        self._protected: dict[tuple[str, str], str] = {}

    def catch_up(self) -> None:
        """Read the versions that others have added."""
        if not self.versions:
            count = sum(name.endswith(".json") for name in self._paths.storage.names_in(self._versions_folder))
            for listed in self._paths.storage.each(self._read, range(1, count + 1)):
                if listed is None:
                    break
                self._add(listed)
        while version := self._read(len(self.versions) + 1):
            self._add(version)

    def append(self, author: Author, changes: Changes, upload: Upload | None = None, max_bytes: int = 0) -> bool:
        """Add a version. Return False, having caught up, if another worker was faster.

        With an `upload`, which has its new contents, earlier contents make way beyond `max_bytes`.
        """
        version = Version(author, changes, time=time.time())
        if upload is None:
            return self._publish(version)
        named = {entry.content for entry in changes.values() if entry and not self.keeps(entry)}
        new = {digest: upload.chunks[digest] for digest in named if upload.is_whole(digest)}
        needed = {chunk: size for chunks in new.values() for chunk, size in chunks}
        stored = {chunk: upload.objects[chunk] for chunk in needed if chunk not in self.contents.objects}
        excess = self.contents.size + sum(needed[chunk] for chunk in stored) - max_bytes
        # The files from before an interrupted run are about to be put back, and must be there.
        dropped = self._to_drop(version, needed, excess) if excess > 0 and author.kind != "interrupted" else []
        cut = {digest: chunks for digest, chunks in new.items() if len(chunks) > 1}
        return self._publish(replace(version, stored=stored, dropped=dropped, chunks=cut))

    def purge(self, is_purged: Callable[[str], bool]) -> None:
        """Erase files from every version, and from the storage whatever content no other file has had."""
        while True:
            purged: dict[str, StoredFile | None] = {}
            theirs: set[str] = set()
            others: set[str] = set()
            for version in self.versions:
                for name, entry in version.changes.items():
                    if is_purged(name):
                        purged[name] = None
                    if entry:
                        (theirs if name in purged else others).add(entry.content)
            dropped = sorted((theirs - others) & self.contents.chunks.keys())
            purge = Version(Author("application"), purged, dropped=dropped, time=time.time(), is_purge=True)
            if not purged or self._publish(purge):
                break
        # An earlier removal may have been cut short.
        unused = {name for version in self.versions for name in version.stored.values()}
        unused -= set(self.contents.objects.values())
        self.contents.remove(unused.intersection(self._paths.storage.names_in(self.contents.folder)))

    def files_at(self, number: int, also: Iterable[Version] = ()) -> dict[str, StoredFile]:
        """Return the files of a version, with the changes of `also` made to them."""
        files: dict[str, StoredFile] = {}
        for version in (*self.versions[:number], *also):
            _apply(version.changes, files)
        return files

    def uploads_since(self, number: int) -> list[str]:
        """Return the files in the working folder that the application has written since, shallowest first."""
        # With no checkpointer, every turn asks for all of them.
        remembered = self._uploads_since
        if number in remembered:
            return remembered[number]
        written: dict[str, StoredFile | None] = {}
        for version in self.versions[number:]:
            if version.author.kind == "application":
                written |= {name: self.files.get(name) for name in version.changes}
        uploads = []
        for name, entry in written.items():
            if entry and stat.S_ISREG(entry.mode) and name.startswith(f"{WORK}/"):
                uploads.append(names.shown(name))
        if uploads:
            uploads.sort(key=lambda name: name.count("/"))
            remembered.clear()
            remembered[number] = uploads
        return uploads

    def received_at(self, number: int, also: Iterable[Version] = ()) -> set[str]:
        """Return what a version, and then `also`, has taken in."""
        received: set[str] = set()
        for version in (*self.versions[:number], *also):
            if version.author.kind == "checkout":
                received.clear()
            received.update(version.author.received)
        return received

    def keeps(self, entry: StoredFile) -> bool:
        """Tell whether an entry can still be put in place."""
        return not entry.size or entry.content in self.contents.chunks

    def content_of(self, entry: StoredFile) -> Iterator[bytes]:
        """Yield the pieces of a file that is kept."""
        if entry.size:
            yield from self.contents.read(entry.content)

    def version_name(self, number: int) -> str:
        """Return the name in the storage of a version."""
        return f"{self._versions_folder}/{number:08}.json"

    @property
    def _versions_folder(self) -> str:
        return f"{self._paths.records}/versions-{self.id}"

    def _publish(self, version: Version) -> bool:
        if not self._paths.storage.create(self.version_name(len(self.versions) + 1), version.to_json()):
            self.catch_up()
            return False
        self.contents.remove(self._add(version))
        return True

    def _read(self, number: int) -> Version | None:
        # A storage with no atomic write, such as SFTP, shows a version before it is whole, and keeps it if its
        # writer dies.
        for _ in range(_PATIENCE_WITH_A_WRITER):
            data = self._paths.storage.read(self.version_name(number))
            if data is None:
                return None
            try:
                return Version.from_json(data)
            except ValueError:
                time.sleep(0.05)
        return Version(Author("found"), {})

    def _add(self, version: Version) -> list[str]:
        """Take in the next version, and return the objects that are no longer needed."""
        if version.is_purge:
            self._erase(version.changes)
        self.versions.append(version)
        self.records += 1 + len(version.changes) + sum(map(len, version.chunks.values()))
        _apply(version.changes, self.files)
        kind = version.author.kind
        if kind != "agent" or not all(entry and stat.S_ISREG(entry.mode) for entry in version.changes.values()):
            self._uploads_since = {}
        if kind == "checkout":
            self.received = frozenset()
        if version.author.received:
            self.received = self.received.union(version.author.received)
        for name, entry in version.changes.items():
            if not entry or not entry.size:
                continue
            digest = entry.content
            self.contents.add(digest, version.chunks.get(digest) or [(digest, entry.size)], version.stored)
            if kind == "message":
                self._protected[kind, digest] = digest
            elif kind in BY_THE_APPLICATION:
                self._protected[kind, name] = digest
                self._uploaded.add(digest)
        return [name for digest in version.dropped for name in self.contents.forget(digest)]

    def _erase(self, purged: Collection[str]) -> None:
        for at, version in enumerate(self.versions):
            if any(name in purged for name in version.changes):
                rest = {name: entry for name, entry in version.changes.items() if name not in purged}
                self.versions[at] = replace(version, changes=rest)

    def _to_drop(self, version: Version, needed: Collection[str], excess: int) -> list[str]:
        """Choose the contents that make way, oldest first, among those that no file has now.

        An upload goes only after the application has replaced it, and only for the application's own sake.
        """
        staying = {entry.content for entry in {**self.files, **version.changes}.values() if entry}
        kind = version.author.kind
        staying.update(
            digest for (by, name), digest in self._protected.items() if by != kind or name not in version.changes
        )
        if kind not in BY_THE_APPLICATION:
            staying |= self._uploaded
        candidates = [digest for digest in self.contents.chunks if digest not in staying]
        dropped = []
        released: collections.Counter[str] = collections.Counter()
        for digest in sorted(candidates, key=self._uploaded.__contains__):
            if excess <= 0:
                break
            dropped.append(digest)
            for chunk, size in self.contents.chunks[digest]:
                released[chunk] += 1
                if released[chunk] == self.contents.uses[chunk] and chunk not in needed:
                    excess -= size
        return dropped


def _apply(changes: Changes, files: dict[str, StoredFile]) -> None:
    for name, entry in changes.items():
        if entry is None:
            files.pop(name, None)
        else:
            files[name] = entry
