"""Unpacking a zip or tar file that nobody has vouched for."""

import gzip
import os
import re
import stat
import tarfile
import tempfile
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, Any, Literal

from langchain_agent_skills._util import is_unsafe_on_windows
from langchain_agent_skills.errors import SourceError
from langchain_agent_skills.skill import read_skill, skill_file_in

MAX_BYTES = 256 * 2**20
MAX_FILES = 20_000
_MAX_DEPTH = 64
_MAX_LINK_BYTES = 4096
_TAR_OVERHEAD = 4096
_UTF8_FLAG = 0x800
# `zipfile` raises RuntimeError for an entry that has a password.
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, RuntimeError, UnicodeError)

BAD_LINK = "a link that is broken or leads out of what was fetched"
_Kind = Literal["file", "folder", "link", "hard link", "special"]


@dataclass
class Unpacked:
    """An archive's files on disk, and what could not be kept as it was. Names are relative to `root`."""

    root: Path
    left_out: dict[str, str] = field(default_factory=dict)
    """What each entry was, by its name."""
    garbled: list[str] = field(default_factory=list)
    """The names that the archive holds in a code page that it does not state."""


@dataclass(frozen=True)
class _Entry:
    name: str
    kind: _Kind
    size: int
    mode: int
    open: Callable[[], Any]
    target: str = ""
    is_garbled: bool = False


def safe_parts(name: str) -> list[str]:
    """Split a remote file's name into parts that stay below the folder they are joined to.

    Raises:
        SourceError: The name leads outside that folder, or is too deep.
    """
    parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
    is_absolute = re.match(r"[/\\]|[A-Za-z]:", name)
    is_reserved = os.name == "nt" and any(map(is_unsafe_on_windows, parts))
    if is_absolute or is_reserved or ".." in parts or "\0" in name:
        raise SourceError(f"The entry {name[:200]!r} leads outside its folder.")
    if len(parts) > _MAX_DEPTH:
        raise SourceError(f"The entry {name[:200]!r} is over {_MAX_DEPTH} folders deep.")
    return parts


def check_limits(files: int, size: int, max_files: int, max_bytes: int) -> None:
    """Raise `SourceError` if there are too many files, or too many bytes."""
    if files > max_files:
        raise SourceError(f"It has over {max_files:,} files, which is the limit `max_files`.")
    if size > max_bytes:
        raise SourceError(f"It is over {max_bytes:,} bytes, which is the limit `max_bytes`.")


def write_file(path: Path, stream: IO[bytes], mode: int = 0) -> None:
    """Write a new file. A program can be run even when its origin keeps no run bit."""
    path.parent.mkdir(parents=True, exist_ok=True)
    chunk = stream.read(2**20)
    is_program = mode & 0o111 or chunk.startswith((b"#!", b"\x7fELF"))
    with open(path, "xb", opener=partial(os.open, mode=0o755 if is_program else 0o644)) as file:
        while chunk:
            file.write(chunk)
            chunk = stream.read(2**20)


def unpack(archive: Path, name: str, *, max_files: int, max_bytes: int, exact_names: bool = False) -> Unpacked:
    """Unpack `archive` into `<a new folder beside it>/<name>`.

    Args:
        archive: A zip, tar or gzipped tar file.
        name: What to call the root folder, unless a skill at the root gives it its own name.
        max_files: The most entries, with the folders that their names imply.
        max_bytes: The most that the files may hold.
        exact_names: Keep each name's Unicode form. Otherwise names are composed (NFC), as text and code spell them.

    Raises:
        SourceError: The archive is damaged, passes a limit, or has an entry that escapes or clashes.
    """
    folder = Path(tempfile.mkdtemp(dir=archive.parent))
    # Until every link has been checked, the root has a name that no link can guess.
    writer = _Writer(Path(tempfile.mkdtemp(dir=folder)), exact_names)
    size = 0
    try:
        for count, entry in enumerate(_entries(archive, max_bytes + max_files * _TAR_OVERHEAD), 1):
            size += entry.size  # both readers stop at the stated size, so it can be believed
            check_limits(count, size, max_files, max_bytes)
            writer.add(entry)
            check_limits(len(writer.paths), size, max_files, max_bytes)
    except _DAMAGE as error:
        raise SourceError(f"It is damaged or has a password: {error}") from None
    writer.make_links()
    unpacked = writer.unpacked
    unpacked.root = unpacked.root.rename(folder / _folder_name(unpacked.root, name))
    return unpacked


def lone_skill_file(content: bytes, name: str, staging: Path) -> Unpacked:
    """Lay out a `SKILL.md` in `staging` as `unpack` would an archive that held nothing else."""
    root = Path(tempfile.mkdtemp(dir=tempfile.mkdtemp(dir=staging)))
    (root / "SKILL.md").write_bytes(content)
    return Unpacked(root.rename(root.with_name(_folder_name(root, name))))


class _Writer:
    """Writes entries below a root. Links are made last, so that nothing is written through one."""

    def __init__(self, root: Path, exact_names: bool) -> None:
        self.unpacked = Unpacked(root)
        self.paths: set[tuple[str, ...]] = set()
        """Every file and folder so far."""
        self._root = root
        self._exact_names = exact_names
        self._spellings: dict[str, str] = {}
        self._links: dict[str, _Entry] = {}

    def add(self, entry: _Entry) -> None:
        spelling = "/".join(safe_parts(entry.name))
        name = self._normalised(spelling)
        parts = tuple(name.split("/"))
        if not name or "__MACOSX" in parts or parts[-1].startswith("._"):
            return
        self.paths.update(parts[:depth] for depth in range(1, len(parts) + 1))
        if entry.is_garbled:
            self.unpacked.garbled.append(name)
        if entry.kind == "special":
            self.unpacked.left_out[name] = "a device or a pipe"
        elif entry.kind != "folder" and self._spellings.setdefault(name, spelling) != spelling:
            self.unpacked.left_out[spelling] = "a second file of that name, in another Unicode form"
        else:
            self._write(name, entry)

    def _write(self, name: str, entry: _Entry) -> None:
        path = self._root / name
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if entry.kind == "folder":
                path.mkdir(exist_ok=True)
            elif entry.kind == "file":
                with entry.open() as stream:
                    write_file(path, stream, entry.mode)
            else:
                self._links[name] = entry
        except (FileExistsError, NotADirectoryError):
            raise SourceError(f"The entry {entry.name[:200]!r} clashes with another.") from None

    def make_links(self) -> None:
        """Make the links that end below the root, and note the others."""
        # Hard links go first, while there is no symbolic link to lead one astray.
        hard_first = sorted(self._links, key=lambda name: self._links[name].kind != "hard link")
        made = {name for name in hard_first if self._make_link(name)}
        root = self._root.resolve()
        kept = {name for name in made if os.path.exists(root / name) and (root / name).resolve().is_relative_to(root)}
        for name in made - kept:
            (root / name).unlink()
        self.unpacked.left_out |= {name: BAD_LINK for name in self._links if name not in kept}

    def _make_link(self, name: str) -> bool:
        entry = self._links[name]
        target = self._normalised(entry.target)
        try:
            if entry.kind == "hard link":
                os.link(self._root.joinpath(*safe_parts(target)), self._root / name)
            else:
                os.symlink(target, self._root / name)
        except (OSError, ValueError, SourceError):
            return False
        return True

    def _normalised(self, name: str) -> str:
        return name if self._exact_names else unicodedata.normalize("NFC", name)


def _entries(archive: Path, max_tar_bytes: int) -> Iterator[_Entry]:
    with archive.open("rb") as file:
        start = file.read(262)
    if start.startswith(b"\x1f\x8b"):
        return _tar_entries(_BoundedGzip(archive, max_tar_bytes))
    if start[257:] == b"ustar":
        return _tar_entries(archive.open("rb"))
    if zipfile.is_zipfile(archive):
        return _zip_entries(archive)
    raise SourceError("It is neither a zip nor a tar file.")


def _tar_entries(stream: IO[bytes] | gzip.GzipFile) -> Iterator[_Entry]:
    with stream, tarfile.TarFile(fileobj=stream) as tar:
        for member in tar:
            name, is_garbled = _decoded(member.name.encode(errors="surrogateescape"))
            read = partial(tar.extractfile, member)
            yield _Entry(name, _tar_kind(member), max(member.size, 0), member.mode, read, member.linkname, is_garbled)


def _tar_kind(member: tarfile.TarInfo) -> _Kind:
    if member.isfile():
        return "file"
    if member.isdir():
        return "folder"
    if member.issym():
        return "link"
    if member.islnk():
        return "hard link"
    return "special"


def _zip_entries(archive: Path) -> Iterator[_Entry]:
    with zipfile.ZipFile(archive) as zipped:
        for info in zipped.infolist():
            if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # others expand unbounded
                raise SourceError("It uses a rare compression method. Zip it with the default, deflate.")
            name, is_garbled = _zip_name(info)
            mode = info.external_attr >> 16
            kind: _Kind = "folder" if name.endswith(("/", "\\")) else "file"
            target = ""
            if stat.S_ISLNK(mode):
                with zipped.open(info) as stream:
                    kind, target = "link", os.fsdecode(stream.read(_MAX_LINK_BYTES))
            yield _Entry(name, kind, info.file_size, mode, partial(zipped.open, info), target, is_garbled)


def _zip_name(info: zipfile.ZipInfo) -> tuple[str, bool]:
    """macOS and Info-ZIP write UTF-8 names without the flag that says so, and `zipfile` takes them for cp437."""
    if info.flag_bits & _UTF8_FLAG:
        return info.filename, False
    try:
        return _decoded(info.filename.encode("cp437"))
    except UnicodeEncodeError:  # from Python 3.12, `zipfile` finds a Unicode name in the extra fields
        return info.filename, False


def _decoded(name: bytes) -> tuple[str, bool]:
    """Return the name, and whether it had to be read in zip's own default code page."""
    try:
        return name.decode(), False
    except UnicodeDecodeError:
        return name.decode("cp437"), True


class _BoundedGzip(gzip.GzipFile):
    """A gzip file that stops expanding at a limit. `tarfile` would read a header of any stated size into memory."""

    def __init__(self, path: Path, limit: int) -> None:
        super().__init__(path)
        self._limit = limit

    def read(self, size: int | None = -1) -> bytes:
        if self.tell() + (size or 0) > self._limit:
            raise SourceError("It expands past the limit `max_bytes`.")
        return super().read(size)


def _folder_name(root: Path, fallback: str) -> str:
    """Return a safe name for a fetched folder: that of the skill at its root, if there is one."""
    name = fallback
    file = skill_file_in(root)
    if file is not None:
        skill, _ = read_skill(file, Path(fallback))
        name = skill.name if skill else fallback
    return re.sub(r"[^\w-]+", "-", name)[:64] or "skill"
