"""Where workspaces are kept: a folder, or anything that fsspec reaches."""

import contextlib
import functools
import hashlib
import os
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol, TypeVar

from langchain_agent_skills._util import remove_tree
from langchain_agent_skills.errors import ConfigurationError
from langchain_agent_skills.workspace.tree import pieces_of

T = TypeVar("T")
R = TypeVar("R")
_TRANSFERS_AT_ONCE = 16
_BYTES_FOR_EACH_REQUEST = 8 * 2**20
_SECONDS_BEFORE_EACH_TRY = (0, 0.05, 0.2, 0.5, 1, 2)
_TOKEN_BYTES = 32


class Storage(Protocol):
    """Named objects below a root. Every method blocks, and raises `OSError` when the storage fails."""

    def read(self, name: str) -> bytes | None:
        """Return a small object, or None if there is none."""

    def write(self, name: str, data: bytes) -> None:
        """Replace a small object. A reader sees the old or the new."""

    def create(self, name: str, data: bytes) -> bool:
        """Write a small object unless it exists. Of all who try, on any machine, only one gets True."""

    def upload(self, name: str, data: bytes) -> None:
        """Write a new object, which nobody reads before this has returned."""

    def download(self, name: str, size: int) -> Iterator[bytes]:
        """Yield the pieces of an object, whose `size` may be any."""

    def names_in(self, folder: str) -> list[str]:
        """List what lies directly below `folder`."""

    def modified(self, name: str) -> float:
        """Return when an object was written, in seconds since 1970, or 0 if there is none."""

    def remove(self, name: str) -> None:
        """Remove an object, if it is there."""

    def remove_folder(self, folder: str) -> None:
        """Remove everything below `folder`, or raise `OSError` if any of it stays."""

    def each(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Do `work`, which uses this storage, for every item, side by side where that is faster."""


def storage_at(root: Path | str) -> Storage:
    """Return the storage for a folder or an fsspec URL."""
    if isinstance(root, Path):
        return FolderStorage(root)
    return _url_storage(root, os.getpid())  # a client does not survive a fork


def make_private_folder(folder: Path) -> None:
    """Make a folder, and any that are missing above it, for this user alone."""
    if not folder.is_dir():
        make_private_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)


def _signature_mark(name: str) -> bytes:
    """Return what comes between an object's data and its writer's token. No other name has the same."""
    return b"\0writer-" + hashlib.sha256(name.encode(errors="replace")).hexdigest()[:16].encode()


def _signed(name: str, data: bytes) -> bytes:
    """Return `data` in a form that no other writer has, even one with the same data."""
    return data + _signature_mark(name) + uuid.uuid4().hex.encode()


def _unsigned(name: str, stored: bytes) -> bytes:
    """Return the data of an object, whether or not it was signed."""
    mark = _signature_mark(name)
    if stored.endswith(mark, 0, -_TOKEN_BYTES):
        return stored[: -len(mark) - _TOKEN_BYTES]
    return stored


class FolderStorage:
    """A `Storage` in a local folder or on a shared volume."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def read(self, name: str) -> bytes | None:
        try:
            return _unsigned(name, (self._root / name).read_bytes())  # the folder may be a copy of a bucket
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, name: str, data: bytes) -> None:
        with self._draft(name, data) as draft:
            os.replace(draft, self._root / name)

    def create(self, name: str, data: bytes) -> bool:
        with self._draft(name, data) as draft:
            try:
                self._link(draft, self._root / name)
            except FileExistsError:
                return False
        return True

    def upload(self, name: str, data: bytes) -> None:
        path = self._root / name
        try:
            path.write_bytes(data)
        except FileNotFoundError:
            make_private_folder(path.parent)
            path.write_bytes(data)

    def download(self, name: str, size: int) -> Iterator[bytes]:
        with (self._root / name).open("rb") as file:
            yield from pieces_of(file)

    def names_in(self, folder: str) -> list[str]:
        try:
            return sorted(os.listdir(self._root / folder))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def modified(self, name: str) -> float:
        try:
            return (self._root / name).stat().st_mtime
        except FileNotFoundError:
            return 0

    def remove(self, name: str) -> None:
        (self._root / name).unlink(missing_ok=True)

    def remove_folder(self, folder: str) -> None:
        remove_tree(self._root / folder)

    def each(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        return [work(item) for item in items]

    @contextlib.contextmanager
    def _draft(self, name: str, data: bytes) -> Iterator[Path]:
        draft = (self._root / name).with_name(f"{uuid.uuid4().hex}.draft")
        make_private_folder(draft.parent)
        try:
            draft.write_bytes(data)
            yield draft
        finally:
            draft.unlink(missing_ok=True)

    @staticmethod
    def _link(draft: Path, path: Path) -> None:
        try:
            os.link(draft, path)
        except FileExistsError:
            raise
        except OSError:  # SMB and FAT have no hard links
            path.touch(exist_ok=False)
            os.replace(draft, path)


class UrlStorage:
    """A `Storage` on an fsspec file system."""

    def __init__(self, url: str) -> None:
        try:
            import fsspec

            self._fs, root = fsspec.core.url_to_fs(url)
        except (ImportError, ValueError) as error:
            advice = "Install langchain-agent-skills[remote] and the package for its protocol, such as s3fs."
            raise ConfigurationError(f"`workspace_root` cannot be opened: {error}. {advice}") from error
        self._root = root.rstrip("/")

    def read(self, name: str) -> bytes | None:
        stored = self._read_as_stored(name)
        return None if stored is None else _unsigned(name, stored)

    def write(self, name: str, data: bytes) -> None:
        with self._at(name, make_folder=True) as path:
            self._fs.pipe_file(path, data)

    def create(self, name: str, data: bytes) -> bool:
        if self._fs.async_impl:
            return self._create_in_object_store(name, _signed(name, data))
        with contextlib.suppress(FileExistsError), self._at(name, make_folder=True) as path:
            with self._fs.open(path, "xb") as file:
                file.write(data)
            return True
        return False

    def upload(self, name: str, data: bytes) -> None:
        self.write(name, data)

    def download(self, name: str, size: int) -> Iterator[bytes]:
        # Not `open`, which on some file systems gives all readers of an object one shared position.
        for start in range(0, size, _BYTES_FOR_EACH_REQUEST):
            with self._at(name) as path:
                piece = self._fs.cat_file(path, start=start, end=min(size, start + _BYTES_FOR_EACH_REQUEST))
            yield piece

    def names_in(self, folder: str) -> list[str]:
        with contextlib.suppress(FileNotFoundError), self._at(folder) as path:
            return sorted(inner.rstrip("/").rpartition("/")[2] for inner in self._fs.ls(path, detail=False))
        return []

    def modified(self, name: str) -> float:
        with contextlib.suppress(FileNotFoundError), self._at(name) as path:
            return float(self._fs.modified(path).timestamp())
        return 0

    def remove(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError), self._at(name) as path:
            self._fs.rm_file(path)

    def remove_folder(self, folder: str) -> None:
        with contextlib.suppress(FileNotFoundError), self._at(folder) as path:
            self._fs.rm(path, recursive=True)
        # S3 answers a bulk delete with success, and s3fs drops its list of failures. A single delete gives the reason.
        if left := self._objects_below(folder):
            self.each(self.remove, left)
            if left := self._objects_below(folder):
                raise OSError(f"The storage of workspaces did not delete {len(left)} objects, such as {left[0]!r}.")

    def each(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        with ThreadPoolExecutor(_TRANSFERS_AT_ONCE) as pool:
            return list(pool.map(work, items))

    def _create_in_object_store(self, name: str, signed: bytes) -> bool:
        """Make a conditional write. If it fails, the object itself says who won, because the error does not.

        Each store words its refusal in its own way, Amazon's 409 means "try again", and a client that repeats a
        write whose answer was lost is refused because of its own object.
        """
        for pause in _SECONDS_BEFORE_EACH_TRY:
            time.sleep(pause)
            try:
                with self._at(name) as path:
                    self._fs.pipe_file(path, signed, mode="create")
            except OSError as error:
                failure = error
            else:
                return True
            stored = self._read_as_stored(name)
            if stored is not None:
                return stored == signed
            if isinstance(failure, PermissionError | FileNotFoundError):  # no right to write, or no such bucket
                break
        raise failure

    def _read_as_stored(self, name: str) -> bytes | None:
        with contextlib.suppress(FileNotFoundError), self._at(name) as path:
            return bytes(self._fs.cat_file(path))
        return None

    def _objects_below(self, folder: str) -> list[str]:
        with contextlib.suppress(FileNotFoundError), self._at(folder) as path:
            # For a while, SeaweedFS passes an emptied folder off as an object.
            objects = [inner for inner in self._fs.find(path) if inner != path and not inner.endswith("/")]
            return [inner.removeprefix(f"{self._root}/") for inner in objects]
        return []

    @contextlib.contextmanager
    def _at(self, name: str, make_folder: bool = False) -> Iterator[str]:
        """Yield an object's full path, and turn whatever the client raises into an `OSError`."""
        path = f"{self._root}/{name}"
        try:
            self._fs.invalidate_cache()  # other workers write here too
            if make_folder and not self._fs.async_impl:  # object stores have no folders
                self._fs.makedirs(path.rpartition("/")[0], exist_ok=True)
            yield path
        except OSError:
            raise
        except Exception as error:
            raise OSError(f"The storage of workspaces failed: {type(error).__name__}") from error


@functools.lru_cache(maxsize=32)
def _url_storage(url: str, _process_id: int) -> UrlStorage:
    return UrlStorage(url)
