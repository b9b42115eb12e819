"""Files to and from a remote machine, as zip archives. Links never travel, and nothing that returns is trusted."""

import io
import os
import shutil
import zipfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from langchain_agent_skills.errors import SkillError

_TOO_LARGE = "The run's files are over the limit set by RemoteRunner(max_transfer_mb=...)."


def pack(places: Mapping[str, Path], extra: Mapping[str, str], hidden: Collection[str], limit: int) -> bytes:
    """Return an archive of each file or folder under its name, without the `hidden` real paths."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
        for name, text in extra.items():
            archive.writestr(name, text.encode(errors="replace"))
        for name, place in places.items():
            for path in _walk(root := place.resolve(), root, hidden):
                if (limit := limit - path.stat().st_size) < 0:
                    raise SkillError(_TOO_LARGE)
                archive.write(path, (name / path.relative_to(root)).as_posix())
    return buffer.getvalue()


def _walk(path: Path, root: Path, hidden: Collection[str]) -> Iterator[Path]:
    if str(path) in hidden or not (path.is_file() or path.is_dir()):
        return
    if path.is_symlink():  # a link to a file that travels anyway goes as a copy
        real = path.resolve()
        private = any(real.is_relative_to(other) for other in hidden if not root.is_relative_to(other))
        if private or not real.is_file() or not real.is_relative_to(root):
            return
    yield path
    for child in path.iterdir() if path.is_dir() else ():
        yield from _walk(child, root, hidden)


def unpack(archive: zipfile.ZipFile, deleted: Iterable[str], workspace: Path) -> None:
    """Apply a run's changes. Every name is checked before the first is applied."""
    removals = [_inside(workspace, name) for name in sorted(deleted, reverse=True)]
    entries = {_inside(workspace, e.filename): e for e in archive.infolist() if e.filename != "result.json"}
    for path in removals:
        with suppress(OSError):  # it is gone already, or another run has put files in it
            path.rmdir() if path.is_dir() and not path.is_symlink() else path.unlink()
    for path, entry in entries.items():
        if path.is_symlink() or path.is_file():
            path.unlink()
        if entry.is_dir():
            path.mkdir(parents=True, exist_ok=True)
            continue
        if path.is_dir():
            path.rmdir()
        path.parent.mkdir(parents=True, exist_ok=True)
        with archive.open(entry) as source, path.open("xb") as target:
            shutil.copyfileobj(source, target)
        path.chmod(path.stat().st_mode | (entry.external_attr >> 16) & 0o100)


def opened(data: bytes, limit: int) -> zipfile.ZipFile:
    """Open a returned archive, unless it would expand beyond `limit` bytes."""
    archive = zipfile.ZipFile(io.BytesIO(data))
    if sum(entry.file_size for entry in archive.infolist()) > limit:
        raise SkillError(_TOO_LARGE)
    return archive


def _inside(workspace: Path, name: str) -> Path:
    top, *parts = name.rstrip("/").split("/")
    path = workspace.resolve().joinpath(*parts)
    plain = all(part not in ("", ".", "..") and os.path.basename(part) == part for part in parts)
    if top != "workspace" or not parts or not plain or path.parent.resolve() != path.parent:
        raise SkillError(f"The remote run returned {name!r}, which leads out of the workspace. No file was taken.")
    return path
