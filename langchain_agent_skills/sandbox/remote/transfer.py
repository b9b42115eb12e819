"""Files to and from a remote machine, as zip archives. No link comes back, and nothing that returns is trusted."""

import io
import json
import os
import re
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from langchain_agent_skills._util import is_private
from langchain_agent_skills.sandbox.api import Folders, Policy
from langchain_agent_skills.sandbox.events import SandboxError
from langchain_agent_skills.sandbox.standalone.output import KEPT_CHARACTERS

_SYSTEM_FOLDER = re.compile(r"/(?:usr|s?bin|lib\d*|etc|dev|proc|sys)(?:/|$)")
_ALTERNATES = "/objects/info/alternates"
_LARGEST_REPORT = 2 * 13 * KEPT_CHARACTERS  # two streams, and JSON spells a character in up to twelve bytes


class Layout:
    """Where each of a process's folders lies in a job's folder on the remote machine."""

    def __init__(self, folders: Folders, policy: Policy, root: str) -> None:
        self.folders, self.policy, self.root = folders, policy, root
        writable = {"workspace": folders.work, "home": folders.home, "tmp": folders.tmp}
        writable["layer"] = next((path for path in policy.write if path not in writable.values()), None)
        self.writable = {name: folder for name, folder in writable.items() if folder}
        self.granted = {f"read/{number}/{path.name}": path.absolute() for number, path in enumerate(policy.read)}
        self.code = _code_places(policy.code)
        places = {**self.granted, **self.code, **self.writable}
        self._remote_names = {
            str(form): f"{root}/{name}" for name, path in places.items() for form in (path.resolve(), path)
        }

    def to_remote(self, text: str) -> str:
        """Rewrite this machine's paths in `text` as the remote machine's."""
        moved = _replace_paths(text, self._remote_names)
        return moved.replace(os.sep, "/") if moved.startswith(self.root) else moved

    def holds(self, path: str) -> bool:
        """Tell whether an absolute path is among those that are sent, or is one that any machine has."""
        return self.to_remote(path) != path or _SYSTEM_FOLDER.match(path) is not None

    def to_local(self, text: str) -> str:
        """Rewrite the remote machine's paths in `text` as this one's."""
        return _replace_paths(text, {remote: local for local, remote in self._remote_names.items()})


def _code_places(code: tuple[Path, ...]) -> dict[str, Path]:
    """Name the code so that its parts keep their places beside each other."""
    if not code:
        return {}
    common = os.path.commonpath([path.parent if path.is_file() else path for path in code])
    return {Path("skill", path.relative_to(common)).as_posix(): path for path in code}


def _replace_paths(text: str, places: Mapping[str, str]) -> str:
    paths = "|".join(map(re.escape, sorted(places, key=len, reverse=True)))
    return re.sub(rf"(?<![\w.-])(?:{paths})(?![\w-]|\.\w)", lambda found: places[found[0]], text)


def pack(layout: Layout, extra: Mapping[str, bytes], limit: int) -> bytes:
    """Return an archive of the run's folders and the `extra` files, without what the run may not see."""
    buffer, links = io.BytesIO(), {}
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
        for name, content in extra.items():
            archive.writestr(name, content)
        for name, path in dict(_travelling(layout)).items():
            if _stays_a_link(path, layout):
                links[name] = layout.to_remote(os.path.realpath(path))
                continue
            limit -= path.stat().st_size
            if limit < 0:
                raise SandboxError("remote_too_large")
            if name.endswith(_ALTERNATES):  # it names the folders in which git finds more objects
                archive.writestr(name, os.fsencode(layout.to_remote(os.fsdecode(path.read_bytes()))))
            else:
                archive.write(path, name)
        archive.writestr("links.json", json.dumps(links))
    return buffer.getvalue()


def _stays_a_link(path: Path, layout: Layout) -> bool:
    """Node finds a package's own packages from its real place, and a layer links to code that it has not copied."""
    if not path.is_symlink():
        return False
    return "node_modules" in path.parts or any(map(path.readlink().is_relative_to, layout.code.values()))


def _travelling(layout: Layout) -> Iterator[tuple[str, Path]]:
    folders = layout.folders
    hidden = {path.resolve() for path in layout.policy.hidden}
    hidden.add(folders.work.parent.resolve())  # the other conversations' files
    for name, place in {**layout.granted, **layout.code, **layout.writable}.items():
        root = place.resolve()
        for path in _walk(root, layout, hidden - {root, *root.parents}, hides_secrets=name in layout.code):
            yield (name / path.relative_to(root)).as_posix(), path


def _walk(root: Path, layout: Layout, hidden: set[Path], hides_secrets: bool) -> Iterator[Path]:
    def is_visible(real: Path) -> bool:
        if not real.is_relative_to(root) or not hidden.isdisjoint([real, *real.parents]):
            return False
        return not hides_secrets or not any(is_private(part) or part == ".git" for part in real.relative_to(root).parts)

    pending = [root]
    while pending:
        path = pending.pop()
        if _stays_a_link(path, layout):
            if is_visible(path):
                yield path
        elif path.is_symlink():  # a link to a file that travels anyway goes as a copy
            if os.path.isfile(path) and is_visible(path) and is_visible(path.resolve()):
                yield path
        elif is_visible(path) and (path.is_file() or path.is_dir()):
            yield path
            pending += path.iterdir() if path.is_dir() else ()


def bring_back(data: bytes, layout: Layout, limit: int) -> dict[str, Any]:
    """Apply the changes in a job's archive, and return its report. Every name is checked before one is applied."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        entries = [entry for entry in archive.infolist() if entry.filename != "result.json"]
        if (
            sum(entry.file_size for entry in entries) > limit
            or archive.getinfo("result.json").file_size > _LARGEST_REPORT
        ):
            raise SandboxError("remote_too_large")
        report: dict[str, Any] = json.loads(archive.read("result.json"))
        if "error" in report:
            return report
        removals = [_local_path(layout, name) for name in sorted(report["deleted"], reverse=True)]
        additions = [(_local_path(layout, entry.filename), entry) for entry in entries]
        for path in filter(None, removals):
            _remove(path)
        for target, entry in additions:
            if target:
                _extract(archive, entry, target)
    return report


def _local_path(layout: Layout, name: str) -> Path | None:
    """Return where a returned name belongs, or None if it is not to be kept."""
    top, *parts = name.rstrip("/").split("/")
    if top in ("home", "tmp", "layer") and top not in layout.writable:
        return None
    is_plain = bool(parts) and all(part not in ("", ".", "..") and os.path.basename(part) == part for part in parts)
    path = layout.writable[top].resolve().joinpath(*parts) if top in layout.writable and is_plain else None
    if path and _is_linked_package(path, layout):
        return None
    if path is None or path.parent.resolve() != path.parent:
        raise SandboxError("remote_path_leads_out", name=name)
    return path


def _is_linked_package(path: Path, layout: Layout) -> bool:
    """What the run installed in place of a link to one of the granted packages stays on the remote machine."""
    return "node_modules" in path.parts and any(path.resolve().is_relative_to(each) for each in layout.granted.values())


def _remove(path: Path) -> None:
    with suppress(OSError):  # it is gone already, or another run has put files in it
        if path.is_dir() and not path.is_symlink():
            path.rmdir()
        else:
            path.unlink()


def _extract(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, path: Path) -> None:
    if path.is_symlink() or path.is_file():
        path.unlink()
    if entry.is_dir():
        path.mkdir(parents=True, exist_ok=True)
        return
    if path.is_dir():
        path.rmdir()
    path.parent.mkdir(parents=True, exist_ok=True)
    with archive.open(entry) as source, path.open("xb") as target:
        shutil.copyfileobj(source, target)
    path.chmod(path.stat().st_mode | (entry.external_attr >> 16) & 0o100)
