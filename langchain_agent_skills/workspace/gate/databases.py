"""SQLite databases, which are read and written through SQLite because another program may have them open.

A database's latest rows may be in a file beside it, and a program that has it open would not notice a replacement.
"""

import contextlib
import hashlib
import sqlite3
import stat
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from langchain_agent_skills.workspace.tree import Status, Tree, pieces_of

_SIDE_FILES = ("-wal", "-shm", "-journal")
_USUAL_SUFFIXES = (".db", ".db3", ".sqlite", ".sqlite3")
_MAGIC = b"SQLite format 3\0"
_SMALLEST_PAGE = 512
_HEADER_BYTES = 100
# The rest of the header counts writes and names the library, so it differs between equal databases.
_MEANINGFUL_HEADER = slice(44, 72)
_WAIT_SECONDS = 5


class UnavailableError(OSError):
    """A database is locked, damaged, or was written by another at the same time."""


def is_database(tree: Tree, name: str, status: Status | None) -> bool:
    """Tell whether a file is an SQLite database."""
    if status is None or not stat.S_ISREG(status.mode) or not status.size or status.size % _SMALLEST_PAGE:
        return False
    if not name.lower().endswith(_USUAL_SUFFIXES) and not has_side_files(tree, name):
        with tree.open(name) as file:
            if file.read(len(_MAGIC)) != _MAGIC:
                return False
    # Closing a file drops every lock that this process has on it. SQLite knows how to avoid that.
    try:
        with contextlib.closing(sqlite3.connect(f"{_uri(tree, name)}?immutable=1", uri=True)) as connection:
            connection.execute("PRAGMA schema_version")
    except sqlite3.Error as error:  # one that is in the middle of a write looks damaged
        return error.sqlite_errorcode != sqlite3.SQLITE_NOTADB and has_side_files(tree, name)
    return True


def has_side_files(tree: Tree, name: str) -> bool:
    """Tell whether a database has a log beside it, as it does while a program is using it."""
    return any(tree.status(name + suffix) for suffix in _SIDE_FILES)


def is_side_file(tree: Tree, name: str) -> bool:
    """Tell whether a file is a part of the database beside it."""
    database = name.rpartition("-")[0]
    if not name.endswith(_SIDE_FILES) or database.endswith("/") or not database:
        return False
    return is_database(tree, database, tree.status(database))


@contextlib.contextmanager
def snapshot(tree: Tree, name: str) -> Iterator[tuple[Path, str]]:
    """Yield a temporary file with all that is committed to a database, and a digest of its content."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "snapshot")
        with _connected(tree, name) as source, contextlib.closing(sqlite3.connect(path)) as target:
            target.execute("PRAGMA synchronous = OFF")
            source.execute("BEGIN")
            source.execute("PRAGMA schema_version")  # it takes the lock, or gives up, where a backup would wait forever
            source.backup(target)
        with path.open("rb") as file:
            digest = hashlib.sha256(file.read(_HEADER_BYTES)[_MEANINGFUL_HEADER])
            for piece in pieces_of(file):
                digest.update(piece)
        yield path, digest.hexdigest()


def overwrite(tree: Tree, name: str, content: Path, expected_digest: str | None) -> None:
    """Give a database the content of a snapshot, in one transaction that its other users see.

    Raises:
        UnavailableError: If it stays locked, or does not have the expected content at the time of the write.
    """
    deadline = time.monotonic() + _WAIT_SECONDS
    with _connected(tree, name) as target, contextlib.closing(sqlite3.connect(content)) as source:
        target.execute("PRAGMA schema_version")
        unchecked = [_stamps(tree, name)]
        with snapshot(tree, name) as (_, digest):
            if expected_digest not in (None, digest):
                raise UnavailableError(f"{name} was written meanwhile.")

        def check(result: int, _remaining: int, _total: int) -> None:
            if result in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
                if time.monotonic() > deadline:
                    raise UnavailableError(f"{name} is locked.")
            # The first step has taken the lock, and has written nothing yet.
            elif result == sqlite3.SQLITE_OK and unchecked and unchecked.pop() != _stamps(tree, name):
                raise UnavailableError(f"{name} was written meanwhile.")

        source.backup(target, pages=1, progress=check)


def _stamps(tree: Tree, name: str) -> list[tuple[int, int] | None]:
    found = (tree.status(name), tree.status(f"{name}-wal"))
    return [(status.size, status.modified_ns) if status else None for status in found]


def _uri(tree: Tree, name: str) -> str:
    return (tree.root / name).absolute().as_uri()


@contextlib.contextmanager
def _connected(tree: Tree, name: str) -> Iterator[sqlite3.Connection]:
    sides = {suffix: status for suffix in _SIDE_FILES if (status := tree.status(name + suffix))}
    if not all(stat.S_ISREG(status.mode) for status in sides.values()):
        raise UnavailableError(f"A log of {name} is not a regular file.")
    # Playing a journal back can delete a file that the journal names, so it is never done here.
    mode = "ro" if "-journal" in sides and sides["-journal"].size else "rw"
    try:
        uri = f"{_uri(tree, name)}?mode={mode}"
        with contextlib.closing(sqlite3.connect(uri, _WAIT_SECONDS, uri=True)) as connection:
            yield connection
    except sqlite3.Error as error:
        raise UnavailableError(f"{name}: {error}") from error
