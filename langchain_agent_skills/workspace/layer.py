"""A conversation's writable layer over a skill's folder.

Not every backend has mounts, so the layer is a copy at another path, which only this machine has. What runs write in
it is also saved in the conversation's HOME, and so versions hold those files and nothing else of the skill. Scripts
are mended on their way into the copy. A run with more rights than the model gets a copy that no run can write.
"""

import contextlib
import json
import os
import re
import stat
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from filelock import FileLock

from langchain_agent_skills import sandbox
from langchain_agent_skills._util import cache_dir
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.skill import Layer, RunRequest, is_environment, is_script, skill_file_in
from langchain_agent_skills.workspace import background
from langchain_agent_skills.workspace.gate import parents_of, transfer
from langchain_agent_skills.workspace.paths import AROUND, WorkspacePaths, key_of
from langchain_agent_skills.workspace.storage import make_private_folder
from langchain_agent_skills.workspace.tree import EMPTY_FOLDER, Status, Tree, pieces_of

SAVED_FROM_SKILLS = ".skill-files"
"""The folder of HOME that has what runs wrote in each skill's layer."""
_OUTSIDE = ".beside-the-skill"
_INSTALLED = {"node_modules", ".venv", "venv", "__pycache__"}
"""What an installer can make again. It stays in the copy, and is neither walked nor saved."""
_PACKAGE = re.compile(r"(?:^|/)node_modules/(?:@[^/]+/|(?!@|\.bin$))[^/]+$")
"""Each is linked by itself, so that npm can add others beside it."""
_LARGEST_COPY = 32 * 2**20
_MOST_SHARED_FILES = 500
_BLOCK_BYTES = 4096
_SHELL_SUFFIXES = (".sh", ".bash", ".zsh", ".ksh", ".env", ".inc")
_SHELL_LINE = re.compile(rb"#![^\n]*\b(?:ba|da|z|k)?sh\b")
_BOM = b"\xef\xbb\xbf"
_ERRORS = (OSError, SkillError)


def saved_folder(skill_name: str) -> str:
    """Return where in HOME a skill's saved files are."""
    is_plain = re.fullmatch(r"[a-z0-9-]{1,64}", skill_name)
    return f"{SAVED_FROM_SKILLS}/{skill_name if is_plain else key_of(skill_name)}"


class SkillLayer:
    """The layer for one run of a skill. Its methods block.

    Attributes:
        written: After `save`, the names in HOME of the files that the run wrote in the layer.
        restored: After `open`, the skill's scripts that an earlier run had changed, and that were put back.
    """

    def __init__(self, paths: WorkspacePaths, request: RunRequest, skill_dir: Path, skill_name: str) -> None:
        self.written: list[str] = []
        self.restored: list[str] = []
        self._request, self._skill_dir = request, skill_dir
        self._is_writable = not request.grant.is_privileged
        above = [folder for folder in request.shared if folder in skill_dir.parents]
        self._top = min([skill_dir.parent, *above], key=lambda folder: len(folder.parts))
        self._own = skill_dir.relative_to(self._top).as_posix()
        self._paths = paths
        self._folder = paths.machine / ("layers" if self._is_writable else "mended") / key_of(skill_name)[-12:]
        self._copy = Tree(self._folder / "files")
        self._home = Tree(paths.machine / AROUND / "home")
        self._saved = saved_folder(skill_name)
        self._given: dict[str, tuple[Status, Status]] = {}
        """For each name, the state of the file that it was copied from, and of the copy."""

    def open(self) -> RunRequest:
        """Bring the copy up to date, and return the request that runs in it."""
        request = self._request
        originals = _Originals(request, self._skill_dir, self._top).found
        if not self._is_writable and not any(_mending(*each) for each in originals.values()):
            return request
        with self._locked():
            saved = self._saved_files() if self._is_writable else {}
            if request.script and self._is_writable:
                self._restore_scripts(originals, saved)
            for name in sorted(self._given.keys() - originals.keys() - saved.keys(), reverse=True):
                del self._given[name]
                with contextlib.suppress(*_ERRORS):
                    self._copy.remove(name, with_emptied_folders=True)
            for name, (path, status) in originals.items():
                if name not in saved and self._is_outdated(name, status):
                    with self._giving(name, status):
                        self._give(name, path, status)
            for name, status in saved.items():
                if self._is_outdated(name, status):
                    with self._giving(name, status):
                        transfer(self._home, self._name_in_home(name), status, self._copy, name)
        shown = [folder for folder in (self._skill_dir, *request.shared) if folder.is_relative_to(self._top)]
        places = {folder: self._copy.root / folder.relative_to(self._top) for folder in shown}
        request = replace(request, layer=Layer(self._copy.root, places, self._is_writable))
        if not self._is_writable or request.max_disk_bytes is None:
            return request
        # The skill's own files take none of the conversation's room. What was installed beside them must be counted.
        size = sum(status.size + _BLOCK_BYTES for _, status in originals.values())
        used = request.used_disk_bytes
        if used is not None:
            used = None if (self._folder / "has-installed").exists() else used + size
        return replace(request, max_disk_bytes=request.max_disk_bytes + size, used_disk_bytes=used)

    def save(self) -> None:
        """Save in HOME what has been written in the copy."""
        if not self._is_writable or not self._folder.is_dir():
            return
        with self._locked():
            found = self._copy.scan(self._is_installed)
            for name in self._given.keys() - found.keys():
                if _INSTALLED.isdisjoint(name.split("/")) and self._given[name][0] != EMPTY_FOLDER:
                    with contextlib.suppress(*_ERRORS):
                        self._home.remove(self._name_in_home(name), with_emptied_folders=True)
            busy = background.being_written(self._paths)
            for name, status in found.items():
                is_content = (stat.S_ISREG(status.mode) or stat.S_ISLNK(status.mode)) and status.inode not in busy
                if is_content and not (name in self._given and _is_same(status, self._given[name][1])):
                    with contextlib.suppress(*_ERRORS):  # it stays in the copy, and the next run tries again
                        self._save_file(name, status)

    def _save_file(self, name: str, status: Status) -> None:
        in_home = self._name_in_home(name)
        transfer(self._copy, name, status, self._home, in_home)
        self._given[name] = (self._home.status(in_home) or status, status)
        self.written.append(f"~/{in_home}")

    def _is_installed(self, name: str) -> bool:
        if name in _INSTALLED:
            (self._folder / "has-installed").touch()
        return name in _INSTALLED

    def _restore_scripts(self, originals: dict[str, tuple[str, Status]], saved: dict[str, Status]) -> None:
        """A script that is started by its name is the version that was approved and audited, as are its helpers."""
        scripts = set(filter(self._is_script, originals))
        folders = {folder for name in scripts for folder in parents_of(name)}
        for name in sorted(folders | scripts):
            if saved.pop(name, None):
                self._home.remove(self._name_in_home(name), with_emptied_folders=True)
                self.restored.append(name.removeprefix(f"{self._own}/"))
            now = self._copy.status(name)
            if name in folders and now not in (None, EMPTY_FOLDER):  # a link to other code
                self._copy.remove(name)
            elif name in scripts and name in self._given and now != self._given[name][1]:
                del self._given[name]

    def _is_script(self, name: str) -> bool:
        return is_script(name.removeprefix(f"{self._own}/")) or f"{self._top}/{name}" == str(self._request.script)

    def _saved_files(self) -> dict[str, Status]:
        if self._home.status(self._saved) != EMPTY_FOLDER:  # which follows no link that a run left on the way
            return {}
        saved = {}
        for name, status in Tree(self._home.root / self._saved).scan().items():
            first, _, rest = name.partition("/")
            if stat.S_ISREG(status.mode) or stat.S_ISLNK(status.mode):
                saved[rest if first == _OUTSIDE else f"{self._own}/{name}"] = status
        return saved

    def _name_in_home(self, name: str) -> str:
        if name.startswith(f"{self._own}/"):
            return self._saved + name.removeprefix(self._own)
        return f"{self._saved}/{_OUTSIDE}/{name}"

    def _is_outdated(self, name: str, source: Status) -> bool:
        return name not in self._given or self._given[name][0] != source

    @contextlib.contextmanager
    def _giving(self, name: str, source: Status) -> Iterator[None]:
        with contextlib.suppress(*_ERRORS):  # the file cannot be read, or a run has put something in its way
            yield
            self._given[name] = (source, self._copy.status(name) or source)

    def _give(self, name: str, path: str, status: Status) -> None:
        if status.target:
            self._copy.link(name, status.target)
        elif status == EMPTY_FOLDER:
            self._copy.make_folder(name)
        else:
            with open(path, "rb") as file:
                if _mending(path, status):
                    self._copy.write(name, [_mended(path, file.read())], status.mode | 0o700, status.modified_ns)
                else:
                    self._copy.write(name, pieces_of(file), status.mode | 0o600, status.modified_ns)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """Hold the layer against the conversation's other runs, with `_given` read before and written afterwards."""
        make_private_folder(self._copy.root)
        state = self._folder / "given.json"
        with FileLock(self._folder / "lock").acquire(poll_interval=0.005):
            stored = json.loads(state.read_bytes()) if state.exists() else {}
            before = {name: (Status(*source), Status(*copy)) for name, (source, copy) in stored.items()}
            self._given = before.copy()
            yield
            if self._given != before:
                Tree(self._folder).write(state.name, [json.dumps(self._given).encode()])


class _Originals:
    """What a copy holds of a skill and the folders that it shares: by name, the real path and its state.

    What is not worth copying is a link to the real thing, and the sandbox decides what can be seen through it.
    """

    def __init__(self, request: RunRequest, skill_dir: Path, top: Path) -> None:
        self.found: dict[str, tuple[str, Status]] = {}
        shared = [folder for folder in request.shared if folder.is_relative_to(top)]
        self._left_out = sandbox.hidden_in([skill_dir, *shared], [*request.hidden, cache_dir()])
        self._own, self._real = skill_dir.relative_to(top).as_posix(), os.path.realpath(skill_dir)
        self._room = _MOST_SHARED_FILES
        for folder in sorted(shared):
            name = folder.relative_to(top).as_posix()
            if folder in skill_dir.parents:
                self._add_around(os.path.realpath(folder), "" if folder == top else f"{name}/")
            elif not folder.is_relative_to(skill_dir) and not any(Path(name).is_relative_to(n) for n in self.found):
                self._add_shared(os.path.realpath(folder), name)
        self.found |= self._walk(self._real, self._own)

    def _add_around(self, folder: str, prefix: str) -> None:
        """Add what lies beside the way from a folder down to the skill."""
        for entry in self._entries(folder):
            name = prefix + entry.name
            if name == self._own or name in self.found:
                continue
            if self._own.startswith(f"{name}/"):
                self._add_around(entry.path, f"{name}/")
            elif entry.is_dir(follow_symlinks=False) and skill_file_in(Path(entry.path)):
                self.found[name] = _link(entry.path)  # a repository may have thousands
            else:
                self._add_shared(entry.path, name)

    def _add_shared(self, path: str, name: str) -> None:
        found = {}
        for inner, original in self._walk(path, name):
            found[inner] = original
            if len(found) > self._room:
                self.found[name] = _link(path)
                return
        self._room -= len(found)
        self.found |= found

    def _walk(self, start: str, name: str) -> Iterator[tuple[str, tuple[str, Status]]]:
        pending = [(start, name)]
        while pending:
            path, name = pending.pop()
            try:
                now = os.lstat(path)
            except OSError:
                continue
            if stat.S_ISLNK(now.st_mode):
                yield name, self._as_link(path)
            elif stat.S_ISREG(now.st_mode) and now.st_size > _LARGEST_COPY:
                yield name, _link(path)
            elif stat.S_ISREG(now.st_mode):
                yield name, (path, Status(now.st_mode, now.st_size, now.st_mtime_ns, now.st_ctime_ns, now.st_ino))
            elif stat.S_ISDIR(now.st_mode):
                entries = self._entries(path)
                is_installed = _PACKAGE.search(name) or is_environment([entry.name for entry in entries])
                if is_installed and path != self._real:
                    yield name, _link(path)
                elif not entries:
                    yield name, (path, EMPTY_FOLDER)
                else:
                    pending += [(entry.path, f"{name}/{entry.name}") for entry in entries]

    def _as_link(self, path: str) -> tuple[str, Status]:
        real = os.path.realpath(path)
        if Path(real).is_relative_to(self._real) and Path(path).is_relative_to(self._real):
            return _link(os.path.relpath(real, os.path.dirname(path)))
        return _link(real)

    def _entries(self, folder: str) -> list[os.DirEntry[str]]:
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            shown = [entry for entry in entries if entry.path not in self._left_out and entry.name != "__pycache__"]
            return sorted(shown, key=lambda entry: entry.name)
        return []


def _link(target: str) -> tuple[str, Status]:
    return target, Status(stat.S_IFLNK, target=target)


def _is_same(now: Status, before: Status) -> bool:
    """A file whose mode alone was changed is not worth saving."""
    return now._replace(mode=0, changed_ns=0) == before._replace(mode=0, changed_ns=0)


@lru_cache(maxsize=50_000)
def _mending(path: str, status: Status) -> bool:
    """Tell whether a file is a script or a program that lacks its run bit, or that Windows' line ends would break."""
    if not stat.S_ISREG(status.mode):
        return False
    with contextlib.suppress(OSError), open(path, "rb") as file:
        start = file.read(8)
        if start.removeprefix(_BOM).startswith((b"#!", b"\x7fELF")) or path.lower().endswith(_SHELL_SUFFIXES):
            content = start + file.read()
            return not status.mode & stat.S_IXUSR or _mended(path, content) != content
    return False


def _mended(path: str, content: bytes) -> bytes:
    """Shells choke on CRLF and a BOM. Other languages read both, so only their `#!` line is mended."""
    if b"\0" in content:
        return content
    content = content.removeprefix(_BOM)
    if _SHELL_LINE.match(content) or path.lower().endswith(_SHELL_SUFFIXES):
        return content.replace(b"\r\n", b"\n")
    return re.sub(rb"\A(#![^\n]*)\r\n", rb"\1\n", content)
