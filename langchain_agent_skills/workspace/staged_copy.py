"""A partial copy of a folder, whose changes are carried back to it. `staging` decides what goes in."""

import os
import shutil
import stat
import uuid
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from langchain_agent_skills._util import is_hidden, is_read_only
from langchain_agent_skills.sandbox import Project


@dataclass(frozen=True)
class Guards:
    """What a sandbox would keep from a run in `project`. A copy must not be a way around that."""

    project: Project | None = None
    hidden: tuple[Path, ...] = ()
    read_only: tuple[Path, ...] = ()

    def hides(self, path: Path) -> bool:
        """Tell whether the run may not read the real path `path`."""
        if self.project is None or not path.is_relative_to(self.project.root):
            return False
        inside = (folder for folder in self.hidden if folder.is_relative_to(self.project.root))
        return is_hidden(path.relative_to(self.project.root).as_posix()) or any(map(path.is_relative_to, inside))

    def protects(self, path: Path) -> bool:
        """Tell whether the run may not change the real path `path`."""
        if self.project is None or not path.is_relative_to(self.project.root):
            return False
        inside = (folder for folder in self.read_only if folder.is_relative_to(self.project.root))
        is_named = is_read_only(path.relative_to(self.project.root).as_posix()) or any(map(path.is_relative_to, inside))
        return is_named or self.project.guards(path) or self.hides(path)


class _Stamp(NamedTuple):
    mode: int
    version: tuple[int, ...] = ()


_FOLDER = _Stamp(stat.S_IFDIR)


class StagedCopy:
    """Some of the files below the real path `root`, in the new folder `folder`.

    Attributes:
        placed: The names that it was given, each with what tells whether it has changed.
        set_aside: The new name of each file that was replaced without having been given.
        not_saved: The names whose changes could not be carried back.
    """

    def __init__(self, root: Path, folder: Path, guards: Guards) -> None:
        self._root, self.folder, self._guards = root, folder, guards
        self.placed: dict[str, _Stamp] = {}
        self.set_aside: list[str] = []
        self.not_saved: list[str] = []
        folder.mkdir()

    def place(self, start: Path, leaves_out: Callable[[Path], bool]) -> list[str]:
        """Put in the real path `start` and what it holds. Return the names below it that `leaves_out` rejected."""
        left_out, pending = [], [start]
        with suppress(OSError, RecursionError):
            (self.folder / start.relative_to(self._root)).parent.mkdir(parents=True, exist_ok=True)
        while pending:
            path = pending.pop()
            name = path.relative_to(self._root).as_posix()
            real = Path(os.path.realpath(path)) if os.path.islink(path) else path
            if not real.is_relative_to(self._root) or self._guards.hides(path) or self._guards.hides(real):
                continue
            if path != start and leaves_out(path):
                left_out.append(name)
                continue
            with suppress(OSError):  # what cannot be read here, the run could not have read either
                self._place_one(path, real, self.folder / name)
                self.placed[name] = _stamp(self.folder / name)
                if self.placed[name] == _FOLDER:
                    pending += path.iterdir()
        return left_out

    def _place_one(self, path: Path, real: Path, target: Path) -> None:
        if os.path.lexists(target):
            return
        if real.is_file() and self._guards.protects(real):
            shutil.copy2(real, target)  # an edit in place would go through a link
        elif real.is_file():
            _link_or_copy(real, target)
        elif real.is_dir() and path != real:
            target.symlink_to(os.path.relpath(real, path.parent))
        elif real.is_dir():
            target.mkdir()

    def carry_back(self, unstaged: Callable[[str], str], without: Collection[Path]) -> None:
        """Make in `root` the changes that were made here, except in the inner folders `without`."""
        if os.path.realpath(self.folder) != str(self.folder) or not os.path.isdir(self.folder):
            return
        now = self._scan(without)
        for name, before in sorted(self.placed.items(), reverse=True):
            is_gone = name not in now or (now[name] == _FOLDER) != (before == _FOLDER)
            if is_gone and name != ".":
                self._try(name, self._remove)
        for name, stamp in sorted(now.items()):
            if stamp != self.placed.get(name):
                self._try(name, lambda name: self._bring_back(name, unstaged))

    def _scan(self, without: Collection[Path]) -> dict[str, _Stamp]:
        found: dict[str, _Stamp] = {}
        pending = [self.folder]
        while pending:
            folder = pending.pop()
            try:
                folder.chmod(0o700)
                stamps = {path: _stamp(path) for path in folder.iterdir() if path not in without}
            except OSError:
                self.not_saved.append(folder.relative_to(self.folder).as_posix())
                continue
            found |= {path.relative_to(self.folder).as_posix(): stamp for path, stamp in stamps.items()}
            pending += [path for path, stamp in stamps.items() if stamp == _FOLDER]
        return found

    def _try(self, name: str, change: Callable[[str], None]) -> None:
        """Make one change, if the run could have made it there. A failure costs no other file."""
        target = self._root / name
        if os.path.realpath(target.parent) == str(target.parent) and not self._guards.protects(target):
            with suppress(OSError):
                change(name)
                return
        if not os.path.isdir(target):
            self.not_saved.append(name)

    def _remove(self, name: str) -> None:
        if self.placed[name] == _FOLDER:
            with suppress(OSError):  # it holds something that the run did not see
                (self._root / name).rmdir()
        else:
            (self._root / name).unlink(missing_ok=True)

    def _bring_back(self, name: str, unstaged: Callable[[str], str]) -> None:
        source, target = self.folder / name, self._root / name
        mode = source.lstat().st_mode
        if stat.S_ISDIR(mode) and target.is_dir():
            return
        if stat.S_ISREG(mode) and target.is_file() and source.samefile(target):
            return  # an edit in place has gone through the link
        if not (stat.S_ISDIR(mode) or stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
            return
        if os.path.lexists(target) and self.placed.get(name, _FOLDER) == _FOLDER:
            # The run never saw this file, so it may have meant to add to it.
            aside = f"{name}.before-{uuid.uuid4().hex[:6]}"
            target.rename(self._root / aside)
            self.set_aside.append(aside)
        if stat.S_ISDIR(mode):
            target.mkdir()
            return
        draft = target.with_name(f".{uuid.uuid4().hex}.part")
        try:
            if stat.S_ISLNK(mode):
                draft.symlink_to(unstaged(os.readlink(source)))
            else:
                _link_or_copy(source, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def _stamp(path: Path) -> _Stamp:
    status = path.lstat()
    if stat.S_ISDIR(status.st_mode):
        return _FOLDER
    return _Stamp(status.st_mode, (status.st_ino, status.st_size, status.st_mtime_ns))
