"""Unpacking a zip or tar file that nobody has vouched for."""

import gzip
import os
import re
import stat
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, Literal

from langchain_agent_skills.errors import SourceError
from langchain_agent_skills.skill.files import skill_file_in
from langchain_agent_skills.skill.parsing import read_skill

MAX_BYTES = 256 * 2**20
MAX_FILES = 20_000
LEFT_OUT = "left-out.txt"
_MAX_DEPTH = 64
_TAR_OVERHEAD = 4096
_WINDOWS_UNSAFE = re.compile(r".*:.*|.*[. ]|(?:con|prn|aux|nul|com\d|lpt\d)(?:\..*)?", re.IGNORECASE)


@dataclass(frozen=True)
class _Entry:
    name: str
    kind: Literal["file", "folder", "link", "special"]
    size: int
    mode: int
    open: Callable[[], Any]
    target: str = ""


def safe_parts(name: str) -> list[str]:
    """Split a remote file's name into parts that stay below the folder they are joined to, or refuse it."""
    parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
    is_unsafe = os.name == "nt" and any(map(_WINDOWS_UNSAFE.fullmatch, parts))
    if is_unsafe or ".." in parts or "\0" in name or re.match(r"[/\\]|[A-Za-z]:", name):
        raise SourceError(f"The entry {name[:200]!r} leads outside its folder.")
    if len(parts) > _MAX_DEPTH:
        raise SourceError(f"The entry {name[:200]!r} is over {_MAX_DEPTH} folders deep.")
    return parts


def check_limits(files: int, size: int, max_files: int, max_bytes: int) -> None:
    if files > max_files:
        raise SourceError(f"It has over {max_files:,} files, which is the limit `max_files`.")
    if size > max_bytes:
        raise SourceError(f"It is over {max_bytes:,} bytes, which is the limit `max_bytes`.")


def write_file(path: Path, stream: IO[bytes], mode: int = 0) -> None:
    """Write a new file. Programs can be run even when their origin keeps no run bit."""
    path.parent.mkdir(parents=True, exist_ok=True)
    chunk = stream.read(2**20)
    is_program = mode & 0o111 or chunk.startswith((b"#!", b"\x7fELF"))
    with open(path, "xb", opener=partial(os.open, mode=0o755 if is_program else 0o644)) as file:
        while chunk:
            file.write(chunk)
            chunk = stream.read(2**20)


def unpack(archive: Path, name: str, *, max_files: int, max_bytes: int, keep_links: bool = False) -> Path:
    """Unpack beside `archive` into `<new folder>/<name>`, and return the new folder."""
    folder = Path(tempfile.mkdtemp(dir=archive.parent))
    root = Path(tempfile.mkdtemp(dir=folder))  # a name that no link can guess
    links: dict[Path, str] = {}
    size = 0
    for count, entry in enumerate(_entries(archive, max_bytes + max_files * _TAR_OVERHEAD), 1):
        # Both readers stop at an entry's stated size, so it can be believed before a byte is read.
        size += entry.size
        check_limits(count, size, max_files, max_bytes)
        parts = safe_parts(entry.name)
        if entry.kind == "special" or (entry.kind == "link" and not keep_links):
            raise SourceError(f"The entry {entry.name[:200]!r} is a link or a device. Pack plain files only.")
        if not parts or "__MACOSX" in parts or parts[-1].startswith("._"):
            continue
        path = root.joinpath(*parts)
        try:
            (path if entry.kind == "folder" else path.parent).mkdir(parents=True, exist_ok=True)
            if entry.kind == "link":
                links[path] = entry.target
            elif entry.kind == "file":
                with entry.open() as stream:
                    write_file(path, stream, entry.mode)
        except (FileExistsError, NotADirectoryError):
            raise SourceError(f"The entry {entry.name[:200]!r} clashes with another.") from None
    for link in _make_links(root, links):
        note_left_out(folder, link, "a link that is broken or leads out of what was fetched")
    root.rename(folder / _folder_name(root, name))
    return folder


def note_left_out(folder: Path, name: str, kind: str) -> None:
    """Record an omission beside the content, so that every process that uses the copy reports it."""
    with (folder / LEFT_OUT).open("a", encoding="utf-8") as notes:
        notes.write(f"{name!r}, {kind}\n")


def _entries(archive: Path, max_tar_bytes: int) -> Iterator[_Entry]:
    with archive.open("rb") as file:
        start = file.read(262)
    is_gzip = start.startswith(b"\x1f\x8b")
    if is_gzip or start[257:] == b"ustar":
        with (
            _BoundedGzip(archive, max_tar_bytes) if is_gzip else archive.open("rb") as stream,
            tarfile.TarFile(fileobj=stream) as tar,
        ):
            for m in tar:
                kind: Any = "file" if m.isfile() else "folder" if m.isdir() else "link" if m.issym() else "special"
                yield _Entry(m.name, kind, max(m.size, 0), m.mode, partial(tar.extractfile, m), m.linkname)
    elif zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            for info in zipped.infolist():
                if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # others expand unbounded
                    raise SourceError("It uses a rare compression method. Zip it with the default, deflate.")
                mode = info.external_attr >> 16
                kind = "special" if stat.S_ISLNK(mode) else "folder" if info.filename.endswith(("/", "\\")) else "file"
                yield _Entry(_zip_name(info), kind, info.file_size, mode, partial(zipped.open, info))
    else:
        raise SourceError("It is neither a zip nor a tar file.")


class _BoundedGzip(gzip.GzipFile):
    """`tarfile` reads a header of any stated size into memory before it shows the entry."""

    def __init__(self, path: Path, limit: int) -> None:
        super().__init__(path)
        self._limit = limit

    def read(self, size: int | None = -1) -> bytes:
        if self.tell() + (size or 0) > self._limit:
            raise SourceError("It expands past the limit `max_bytes`.")
        return super().read(size)


def _zip_name(info: zipfile.ZipInfo) -> str:
    """macOS and Info-ZIP write UTF-8 names without the flag that says so."""
    try:
        return info.filename if info.flag_bits & 0x800 else info.filename.encode("cp437").decode()
    except UnicodeError:
        return info.filename


def _make_links(root: Path, links: dict[Path, str]) -> list[str]:
    """Keep the links that end below `root`, and name the rest. Made last, they have nothing written through them."""
    made = []
    for path, target in links.items():
        try:
            path.symlink_to(target)
        except OSError:
            continue
        made.append(path)
    inside = root.resolve()
    kept = {path for path in made if os.path.exists(path) and path.resolve().is_relative_to(inside)}
    for path in set(made) - kept:
        path.unlink()
    return [path.relative_to(root).as_posix() for path in links if path not in kept]


def _folder_name(root: Path, fallback: str) -> str:
    """A skill at the root has no folder of its own, so it gets one that bears its name."""
    file = skill_file_in(root)
    skill = read_skill(file, Path(fallback))[0] if file else None
    return re.sub(r"[^\w-]+", "-", skill.name if skill else fallback)[:64] or "skill"
