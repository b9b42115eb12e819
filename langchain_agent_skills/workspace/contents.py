"""The contents of a workspace's files in the storage.

A small file is one object. A large one is cut where its bytes say, so that an edit adds only the chunks around it.
"""

import collections
import contextlib
import hashlib
import itertools
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import BinaryIO

from pyfastcdc import FastCDC

from langchain_agent_skills.workspace.paths import WorkspacePaths

Chunks = Sequence[tuple[str, int]]
"""The SHA-256 and the size of each chunk of a file, in order."""
_LARGEST_UNCUT = 2**18
_CHUNKS_AT_ONCE = 8


class Contents:
    """Which contents the storage has, by their SHA-256. An object stays while any content needs it."""

    def __init__(self, paths: WorkspacePaths) -> None:
        self.storage = paths.storage
        self.folder = f"{paths.records}/contents"
        self.size = 0
        """The bytes of all the objects."""
        self.chunks: dict[str, Chunks] = {}
        """The chunks of each content, oldest content first."""
        self.objects: dict[str, str] = {}
        """The name of each chunk's object."""
        self.uses: collections.Counter[str] = collections.Counter()
        """How often each chunk occurs in the contents."""

    def add(self, digest: str, chunks: Chunks, new_objects: Mapping[str, str]) -> None:
        """Note a content, if all of its chunks are there."""
        if digest in self.chunks or not self.are_stored(chunks, new_objects):
            return
        self.chunks[digest] = chunks
        for chunk, size in chunks:
            self.uses[chunk] += 1
            if chunk not in self.objects:
                self.objects[chunk] = new_objects[chunk]
                self.size += size

    def are_stored(self, chunks: Chunks, new_objects: Mapping[str, str]) -> bool:
        """Tell whether every one of `chunks` has an object."""
        return all(chunk in self.objects or chunk in new_objects for chunk, _ in chunks)

    def forget(self, digest: str) -> list[str]:
        """Forget a content, and return the objects that no other needs."""
        unused = []
        for chunk, size in self.chunks.pop(digest, ()):
            self.uses[chunk] -= 1
            if not self.uses[chunk]:
                del self.uses[chunk]
                unused.append(self.objects.pop(chunk))
                self.size -= size
        return unused

    def read(self, digest: str) -> Iterator[bytes]:
        """Yield the pieces of a content."""
        objects = [(f"{self.folder}/{self.objects[chunk]}", size) for chunk, size in self.chunks[digest]]
        if len(objects) == 1:  # format 2 kept even the largest file as one
            yield from self.storage.download(*objects[0])
            return
        for start in range(0, len(objects), _CHUNKS_AT_ONCE):
            batch = objects[start : start + _CHUNKS_AT_ONCE]
            yield from self.storage.each(lambda each: b"".join(self.storage.download(*each)), batch)

    def remove(self, objects: Iterable[str]) -> None:
        """Remove objects from the storage."""
        if full_names := [f"{self.folder}/{name}" for name in objects]:
            self.storage.each(self.storage.remove, full_names)


class Upload:
    """The contents that are stored for a version, before it counts."""

    def __init__(self, contents: Contents) -> None:
        self.chunks: dict[str, Chunks] = {}
        self.objects: dict[str, str] = {}
        self._contents = contents

    def add(self, file: BinaryIO, expected_size: int) -> tuple[str, int]:
        """Store what is new in a file, and return its SHA-256 and size.

        It is read only once, so the hash is that of what was stored even if a parallel run changes the file.
        """
        if expected_size <= _LARGEST_UNCUT:
            digest, size = self._put(file.read(expected_size))
            self.chunks[digest] = [(digest, size)]
            return digest, size
        whole = hashlib.sha256()
        chunks: list[tuple[str, int]] = []
        pieces = (bytes(chunk.data) for chunk in _cutter_for(expected_size).cut_stream(file))
        while batch := list(itertools.islice(pieces, _CHUNKS_AT_ONCE)):
            for piece in batch:
                whole.update(piece)
            chunks += self._contents.storage.each(self._put, batch)
        self.chunks[whole.hexdigest()] = chunks
        return whole.hexdigest(), sum(size for _, size in chunks)

    def is_whole(self, digest: str) -> bool:
        """Tell whether the storage has all of a content that was added."""
        return digest in self.chunks and self._contents.are_stored(self.chunks[digest], self.objects)

    def discard_unused(self) -> None:
        """Remove the objects that no version has taken."""
        taken = self._contents.objects
        with contextlib.suppress(OSError):
            self._contents.remove(name for chunk, name in self.objects.items() if taken.get(chunk) != name)

    def _put(self, data: bytes) -> tuple[str, int]:
        digest = hashlib.sha256(data).hexdigest()
        # A name of its own, since another worker may be removing an older object with the same bytes.
        name = uuid.uuid4().hex
        if data and digest not in self._contents.objects and self.objects.setdefault(digest, name) == name:
            self._contents.storage.upload(f"{self._contents.folder}/{name}", data)
        return digest, len(data)


def _cutter_for(size: int) -> FastCDC:
    """Cut a file in at least eight chunks, and a very large one in as few objects as is reasonable."""
    average = 2**14
    while average < 2**20 and size >= average * 128:
        average *= 8
    return FastCDC(average, max_size=2 * average)
