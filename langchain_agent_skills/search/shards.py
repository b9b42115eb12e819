"""The parts of the keyword index: one on disk for each large library, and one in memory for each owner of others."""

import contextlib
import ctypes
import logging
import os
import shutil
import tempfile
import weakref
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from filelock import FileLock
from tantivy import Document, Index, IndexWriter, Query, Searcher

from langchain_agent_skills._util import load_snapshot, save_snapshot, with_progress
from langchain_agent_skills.search.words import document, open_index, schema, tags_of
from langchain_agent_skills.skill import Library, Skill, StoredSkill

logger = logging.getLogger("langchain_agent_skills")
_SEAL = "seal"
_LEAST_HEAP = 15_000_000  # tantivy's, for each thread
_WAIT_FOR_BUILD_SECONDS = 600


class Shard(Protocol):
    """Documents by key."""

    searcher: Searcher

    def name_of(self, key: int) -> str | None:
        """Return the name under which the document's skill was indexed."""

    def key_of(self, skill: Skill) -> int | None:
        """Return the key of the skill's document, if it is here."""


class MemoryShard:
    """Skills whose text is in memory already. A document stays for as long as some skill with its text is alive."""

    def __init__(self) -> None:
        self._index = open_index()
        self.searcher = self._index.searcher()
        self._names: dict[int, str] = {}
        self._skills: dict[int, tuple[weakref.ref[Skill], int]] = {}  # by id, since a subclass may not be hashable
        self._sweep_at = 0

    def name_of(self, key: int) -> str | None:
        return self._names.get(key)

    def key_of(self, skill: Skill) -> int | None:
        known = self._skills.get(id(skill))
        return known[1] if known and known[0]() is skill else None

    def add(self, skills: Iterable[Skill]) -> None:
        """Index those of `skills` whose text is new."""
        keyed = [(hash((s.name, s.summary, tags_of(s), s.instructions)), s) for s in skills if self.key_of(s) is None]
        new = {key: skill for key, skill in keyed if key not in self._names}
        gone = self._dead_keys().difference(key for key, _ in keyed)
        if new or gone:
            documents = (document(key, f"{s.name} {s.summary}", tags_of(s), s.instructions) for key, s in new.items())
            _write(self._index, gone, documents, len(new))
            self.searcher = self._index.searcher()
        self._skills.update({id(skill): (weakref.ref(skill), key) for key, skill in keyed})
        self._names.update({key: skill.name for key, skill in new.items()})
        for key in gone:
            del self._names[key]

    def _dead_keys(self) -> set[int]:
        """Look only after some growth, so that adding one skill does not cost a pass over all."""
        if len(self._skills) < self._sweep_at:
            return set()
        self._skills = {number: known for number, known in self._skills.items() if known[0]() is not None}
        self._sweep_at = len(self._skills) * 9 // 8 + 1
        return self._names.keys() - {key for _, key in self._skills.values()}


class DiskShard:
    """A whole library, in a folder that processes share.

    Beside the index lies a seal: the keys of its documents and a checksum of each file. An index
    that does not match its seal is built again, because tantivy would trust what it reads.
    """

    searcher: Searcher

    def __init__(self, library: Library) -> None:
        self._folder = library.cache / "index"
        self._library = weakref.ref(library)
        self._indexed = -1
        self._is_private = False
        self._in_memory: tuple[Index, set[int]] | None = None
        self._checksums: dict[tuple[str, int, int], int] = {}

    def name_of(self, key: int) -> str | None:
        library = self._library()
        skill = library.skills.get(key) if library else None
        return skill.scanned_name if skill else None

    def key_of(self, skill: Skill) -> int | None:
        return skill.key if isinstance(skill, StoredSkill) and skill.library is self._library() else None

    def follow(self, library: Library) -> None:
        """Make the index hold the library's newest scan. A cache that cannot be used only costs time."""
        version, skills = library.version, library.skills
        if version == self._indexed:
            return
        while self._in_memory is None:
            try:
                is_whole = self._update_folder(skills)
                break
            except (OSError, ValueError) as error:  # tantivy raises ValueError
                logger.info("The search index cannot be kept in %s: %s", self._folder, error)
                self._fall_back()
        else:
            is_whole = self._update(*self._in_memory, skills)
        if is_whole:
            self._indexed = version

    def _fall_back(self) -> None:
        """Go on with a private copy of the index, which spares a read-only cache the build, or else in memory."""
        if not self._is_private:
            with contextlib.suppress(OSError):
                shared, private = self._folder, Path(tempfile.mkdtemp(prefix="skill-index-"))
                weakref.finalize(self, shutil.rmtree, private, ignore_errors=True)
                self._folder, self._is_private = private / "index", True
                self._folder.mkdir()
                with contextlib.suppress(OSError):
                    for name in os.listdir(shared):
                        shutil.copyfile(shared / name, self._folder / name)
                return
        self._in_memory = open_index(), set()

    def _update_folder(self, skills: Mapping[int, StoredSkill]) -> bool:
        folder = self._folder
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _locked(folder.with_suffix(".lock")):
            checksums, listed = load_snapshot(folder / _SEAL) or (None, ())
            if checksums is None or checksums != self._file_checksums():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                listed = ()
            keys = set(listed)
            was_current = keys == skills.keys()
            is_whole = self._update(open_index(str(folder)), keys, skills)
            if not was_current:
                save_snapshot(folder / _SEAL, (self._file_checksums(), list(keys)))
            return is_whole

    def _update(self, index: Index, keys: set[int], skills: Mapping[int, StoredSkill]) -> bool:
        """Bring `index`, and its `keys`, in line with `skills`. Return False if one was edited meanwhile."""
        new = [skill for key, skill in skills.items() if key not in keys]
        gone = keys.difference(skills)
        if new or gone:
            keys -= gone
            _write(index, gone, _documents(new, keys), len(new))
        self.searcher = index.searcher()
        return len(keys) == len(skills)

    def _file_checksums(self) -> dict[str, int]:
        """Read only the files that are new to this process."""
        found, checksums = {}, {}
        for file in self._folder.iterdir():
            if not file.name.startswith((_SEAL, ".tantivy")):
                status = file.stat()
                version = file.name, status.st_size, status.st_ctime_ns
                is_known = version in self._checksums and file.suffix != ".json"  # the others never change
                found[file.name] = checksums[version] = self._checksums[version] if is_known else _checksum(file)
        self._checksums = checksums
        return found


@contextlib.contextmanager
def _locked(file: Path) -> Iterator[None]:
    """Let one process update the index while the others wait for its result."""
    lock = FileLock(file)
    try:
        lock.acquire(timeout=5)
    except TimeoutError:
        logger.warning("Waiting for another process to index the skills.")
        lock.acquire(timeout=_WAIT_FOR_BUILD_SECONDS)
    try:
        yield
    finally:
        lock.release()


def _checksum(file: Path) -> int:
    checksum = 0
    with file.open("rb") as stream:
        while chunk := stream.read(2**18):
            checksum = zlib.crc32(chunk, checksum)
    return checksum


def _documents(skills: Sequence[StoredSkill], keys: set[int]) -> Iterator[Document]:
    """Read each skill's text and note its key. A key must never stand for newer text, so an edited one is left out."""
    for skill in with_progress(skills, "Indexing skills"):
        body = skill.searchable_text()
        if body is not None:
            keys.add(skill.key)
            yield document(skill.key, f"{skill.scanned_name} {skill.summary}", tags_of(skill), body)


def _write(index: Index, gone: Collection[int], documents: Iterable[Document], count: int) -> None:
    threads = 2 if count > 200 else 1
    # A larger heap makes fewer segments, which a large library needs for quick searches.
    writer = index.writer(threads * min(_LEAST_HEAP + count * 2_000, 100_000_000), threads)
    _delete(writer, gone)
    for made in documents:
        writer.add_document(made)
    writer.commit()
    writer.wait_merging_threads()
    index.reload()
    if threads > 1:
        del writer
        _return_freed_memory()


def _return_freed_memory() -> None:
    """glibc would keep what a build has freed, which is more than the library itself takes."""
    with contextlib.suppress(AttributeError, OSError, TypeError):  # another C library
        ctypes.CDLL(None).malloc_trim(0)


def _delete(writer: IndexWriter, keys: Collection[int]) -> None:
    if keys:
        writer.delete_documents_by_query(Query.term_set_query(schema(), "key", list(keys)))
