"""The numbered versions of a workspace's files, as the storage has them.

A version lists what changed. It counts once its number is taken, which only one writer can do, and the contents
that it names are stored before that. So a worker that dies while saving leaves the old files or the new.
"""

import json
import stat
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from langchain_agent_skills.workspace import names
from langchain_agent_skills.workspace.paths import WORK, WorkspacePaths

_PATIENCE_WITH_A_WRITER = 40


@dataclass(frozen=True, slots=True)
class StoredFile:
    """A file, a link or an empty folder."""

    mode: int
    content: str = ""
    """The SHA-256 of a file, or the target of a link."""
    size: int = 0
    modified_ns: int = field(default=0, compare=False)


@dataclass(frozen=True)
class Author:
    """Who made a version."""

    kind: Literal["application", "message", "agent", "found", "checkout"]
    """`found` is for changes that nobody announced, and `checkout` for a move to another checkpoint's files."""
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
    """The objects that were uploaded for it, by the SHA-256 of their content."""
    dropped: Collection[str] = ()
    """The contents that earlier versions lose, to stay within the disk limit."""
    time: float = 0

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


@dataclass(frozen=True)
class _Content:
    name: str
    size: int
    is_from_agent: bool


class History:
    """The versions of the workspace with `workspace_id` that this process has read. The first has the number 1."""

    def __init__(self, paths: WorkspacePaths, workspace_id: str) -> None:
        self.id = workspace_id
        self.versions: list[Version] = []
        self.files: dict[str, StoredFile] = {}
        """The files of the latest version."""
        self._paths = paths
        self._stored: dict[str, _Content] = {}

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

    def append(self, author: Author, changes: Changes, uploaded: Mapping[str, str], max_bytes: int) -> bool:
        """Add a version. Return False, having caught up, if another worker was faster."""
        needed = {entry.content for entry in changes.values() if entry}
        stored = {digest: name for digest, name in uploaded.items() if digest in needed and not self.has(digest)}
        version = Version(author, changes, stored, self._to_drop(changes, stored, max_bytes), time.time())
        if not self._paths.storage.create(self.version_name(len(self.versions) + 1), version.to_json()):
            self.catch_up()
            return False
        unused = [self._object_of(digest) for digest in version.dropped]
        self._add(version)
        self._paths.storage.each(self._paths.storage.remove, unused)
        return True

    def files_at(self, number: int, also: Iterable[Version] = ()) -> dict[str, StoredFile]:
        """Return the files of a version, with the changes of `also` made to them."""
        files: dict[str, StoredFile] = {}
        for version in (*self.versions[:number], *also):
            _apply(version.changes, files)
        return files

    def uploads_since(self, number: int) -> list[str]:
        """Return the files in the working folder that the application has written after a version."""
        written: dict[str, StoredFile | None] = {}
        for version in self.versions[number:]:
            if version.author.kind == "application":
                written |= {name: self.files.get(name) for name in version.changes}
        uploads = []
        for name, entry in written.items():
            if entry and stat.S_ISREG(entry.mode) and name.startswith(f"{WORK}/"):
                uploads.append(names.shown(name))
        return uploads

    @property
    def received(self) -> set[str]:
        """What the latest version has taken in."""
        return self.received_at(len(self.versions))

    def received_at(self, number: int, also: Iterable[Version] = ()) -> set[str]:
        """Return what a version, and then `also`, has taken in."""
        received: set[str] = set()
        for version in (*self.versions[:number], *also):
            if version.author.kind == "checkout":
                received.clear()
            received.update(version.author.received)
        return received

    def has(self, digest: str) -> bool:
        """Tell whether that content is in the storage."""
        return digest in self._stored

    def keeps(self, entry: StoredFile) -> bool:
        """Tell whether an entry can still be put in place."""
        return not entry.size or self.has(entry.content)

    def content_of(self, entry: StoredFile) -> Iterator[bytes]:
        """Yield the pieces of a file that is kept."""
        if entry.size:
            yield from self._paths.storage.download(self._object_of(entry.content), entry.size)

    def object_name(self, name: str) -> str:
        """Return the full name in the storage of an uploaded object."""
        return f"{self._paths.records}/contents/{name}"

    def version_name(self, number: int) -> str:
        """Return the name in the storage of a version."""
        return f"{self._versions_folder}/{number:08}.json"

    @property
    def _versions_folder(self) -> str:
        return f"{self._paths.records}/versions-{self.id}"

    def _object_of(self, digest: str) -> str:
        return self.object_name(self._stored[digest].name)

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

    def _add(self, version: Version) -> None:
        self.versions.append(version)
        _apply(version.changes, self.files)
        for entry in version.changes.values():
            if entry and entry.content in version.stored:
                is_from_agent = version.author.kind == "agent"
                self._stored[entry.content] = _Content(version.stored[entry.content], entry.size, is_from_agent)
        for digest in version.dropped:
            self._stored.pop(digest, None)

    def _to_drop(self, changes: Changes, stored: Collection[str], max_bytes: int) -> list[str]:
        """Choose the contents that make way: the oldest that no file has now, and the application's last."""
        added = {entry.content: entry.size for entry in changes.values() if entry and entry.content in stored}
        excess = sum(added.values()) + sum(each.size for each in self._stored.values()) - max_bytes
        if excess <= 0:
            return []
        in_use = {entry.content for entry in {**self.files, **changes}.values() if entry}
        dropped = []
        for digest, each in sorted(self._stored.items(), key=lambda item: not item[1].is_from_agent):
            if excess > 0 and digest not in in_use:
                dropped.append(digest)
                excess -= each.size
        return dropped


def _apply(changes: Changes, files: dict[str, StoredFile]) -> None:
    for name, entry in changes.items():
        if entry is None:
            files.pop(name, None)
        else:
            files[name] = entry
