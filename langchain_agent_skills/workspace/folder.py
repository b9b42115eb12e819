"""A folder for each conversation: the scripts' working directory, and the way files go in and out."""

import contextlib
import hashlib
import json
import os
import re
import shutil
import stat
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Literal

from langchain_agent_skills._util.locks import Lock
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.skill.files import WORKSPACE_SUFFIX
from langchain_agent_skills.workspace.records import Records

Snapshot = dict[str, tuple[int, int, int, bool]]
_RECORDS = f".records{WORKSPACE_SUFFIX}"  # the suffix keeps it out of every skill
_writers: dict[threading.Event, "Workspace"] = {}
_writers_lock = Lock()


@dataclass(frozen=True)
class Workspace:
    """One conversation's files. No method follows a link out of the folder."""

    root: Path
    thread_id: str
    anonymous: bool = False
    """True for a run that had no thread id. Its `thread_id` is then made up, and cannot clash with a real one."""

    def _repr_html_(self) -> str:
        from langchain_agent_skills.notebook import workspace_html

        sizes = {name: size for name, (_, size, _, is_link) in self.snapshot().items() if not is_link}
        return workspace_html(self.thread_id, sizes, self.read)

    @property
    def _key(self) -> str:
        digest = hashlib.sha256(json.dumps([self.thread_id, self.anonymous]).encode()).hexdigest()
        return f"{re.sub(r'[^a-z0-9]+', '-', self.thread_id[:24].lower()).strip('-') or 'thread'}-{digest[:24]}"

    @property
    def path(self) -> Path:
        """The folder, made on first use."""
        return self.create()

    def create(self) -> Path:
        folder = self.root.resolve() / f"{self._key}{WORKSPACE_SUFFIX}"
        if not folder.is_dir():
            self.root.mkdir(parents=True, exist_ok=True)
            if not any(self.root.iterdir()):  # in a folder of the user's own, this would hide their files from git
                (self.root / ".gitignore").write_text("*\n")
            self._records_folder.mkdir(parents=True, exist_ok=True)
            identity = {"version": 1, "thread_id": self.thread_id, "anonymous": self.anonymous}
            (self._records_folder / "workspace.json").write_text(json.dumps(identity))
            folder.mkdir(exist_ok=True)
        return folder

    @property
    def records(self) -> Records:
        """The facts that are kept about this workspace, out of its scripts' reach."""
        return Records(self._records_folder, self.create)

    @property
    def _records_folder(self) -> Path:
        return self.root / _RECORDS / self._key

    def files(self) -> list[str]:
        """List the files by relative name."""
        return sorted(name for name, (*_, is_link) in self.snapshot().items() if not is_link)

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return file.read()

    def write(self, name: str, content: str | bytes) -> None:
        """Write a file, making its folders. Text is saved as UTF-8."""
        data = content.encode() if isinstance(content, str) else content
        with self.writing(), self.open(name, "wb") as file:
            file.write(data)

    def add(self, file: str | os.PathLike[str], name: str | None = None) -> str:
        """Copy in a file or a folder, and return its name in the workspace."""
        name = name or Path(os.path.abspath(file)).name
        if os.path.isdir(file):
            self.resolve(name).mkdir(parents=True, exist_ok=True)
            for inner in sorted(Path(file).iterdir()):
                # Not through a link, nor into the workspaces themselves when the folder holds them.
                if not inner.is_symlink() and not inner.name.endswith(WORKSPACE_SUFFIX):
                    self.add(inner, f"{name}/{inner.name}")
        elif Path(file).resolve() != self.resolve(name):
            with open(file, "rb") as source, self.open(name, "wb") as target:
                shutil.copyfileobj(source, target)
        return name

    def delete(self) -> None:
        """Remove the folder and everything in it."""
        folder = self.path
        for parent, folders, _ in os.walk(folder):
            for inner in (Path(parent, name) for name in folders):
                if not inner.is_symlink():
                    inner.chmod(0o700)  # copies of a skill's read-only folders are read-only too
        shutil.rmtree(folder)
        shutil.rmtree(self._records_folder, ignore_errors=True)

    def resolve(self, name: str) -> Path:
        """The real path of `name`, which must lie inside."""
        folder = self.path
        path = Path(os.path.realpath(folder / name))
        if not path.is_relative_to(folder):
            raise SkillError(f"{name!r} is outside the workspace. Use a path relative to it.")
        return path

    def open(self, name: str, mode: Literal["rb", "wb"] = "rb") -> BinaryIO:
        """Open a regular file."""
        path = self.resolve(name)
        if os.open not in os.supports_dir_fd:
            if mode == "wb":
                path.parent.mkdir(parents=True, exist_ok=True)
            return open(path, mode)
        # Step by step and through no link, since a running script could swap one in after the check.
        *folders, leaf = path.relative_to(self.path).parts or (".",)
        with contextlib.ExitStack() as opened:
            opened.callback(os.close, at := os.open(self.path, os.O_RDONLY))
            for folder in folders:
                if mode == "wb":
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(folder, dir_fd=at)
                opened.callback(os.close, at := os.open(folder, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=at))
            safely = os.O_NOFOLLOW | os.O_NONBLOCK
            file = open(leaf, mode, opener=lambda _, flags: os.open(leaf, flags | safely, 0o666, dir_fd=at))  # noqa: SIM115
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            file.close()
            raise SkillError(f"{name!r} is not a regular file.")
        return file

    @contextlib.contextmanager
    def writing(self) -> Iterator[threading.Event]:
        """Mark a time in which files may change. The event is set if another writer shares any of it."""
        overlapped = threading.Event()
        with _writers_lock:
            for other in (event for event, workspace in _writers.items() if workspace == self):
                other.set()
                overlapped.set()
            _writers[overlapped] = self
        try:
            yield overlapped
        finally:
            with _writers_lock:
                del _writers[overlapped]

    def snapshot(self) -> Snapshot:
        """Each file's and link's identity, size and time, to tell later what a run did."""
        return dict(_entries(str(self.path)))

    def changes_since(self, before: Snapshot) -> dict[str, list[str]]:
        """Say what a run created, changed and deleted, and remove the links it made that lead outside."""
        after, folder = self.snapshot(), self.path
        touched = sorted(name for name in after if after[name] != before.get(name))
        # The application would otherwise read one of its own files in the belief that it is an output.
        escaping = [n for n in touched if after[n][3] and not Path(os.path.realpath(folder / n)).is_relative_to(folder)]
        for name in escaping:
            (folder / name).unlink(missing_ok=True)
        return {
            "created": [name for name in touched if name not in before and name not in escaping],
            "changed": [name for name in touched if name in before and name not in escaping],
            "deleted": sorted(before.keys() - after.keys()),
            "removed_links": escaping,
        }


def list_workspaces(root: Path) -> list[Workspace]:
    identities = (json.loads(file.read_text()) for file in sorted(root.glob(f"{_RECORDS}/*/workspace.json")))
    return [Workspace(root, identity["thread_id"], identity["anonymous"]) for identity in identities]


def _entries(folder: str) -> Iterator[tuple[str, tuple[int, int, int, bool]]]:
    pending = [""]
    while pending:
        prefix = pending.pop()
        with contextlib.suppress(OSError), os.scandir(os.path.join(folder, prefix)) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    pending.append(f"{prefix}{entry.name}/")
                    continue
                with contextlib.suppress(FileNotFoundError):  # a parallel run may remove it
                    status = entry.stat(follow_symlinks=False)
                    yield prefix + entry.name, (status.st_ino, status.st_size, status.st_mtime_ns, entry.is_symlink())
