"""The packages that the user has installed in the project, which a run reads where they are.

The copy has real `node_modules` and venv folders, with a link for each package. One link for the whole folder would
lead a workspace's packages, and an editable install, back to the user's files.
"""

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.workspace.project.selection import Selection
from langchain_agent_skills.workspace.tree import Tree

_NAMES_THE_PROJECT = re.compile(r".*\.(?:pth|egg-link)|_+editable.*\.py")
_OF_THE_INSTALLER = (".bin", ".pnpm", ".package-lock.json", ".modules.yaml")
_LARGEST_SCRIPT = 2**16


class Dependencies:
    """Links the packages of the project `root` into `copy`. It blocks.

    Attributes:
        readable: The user's folders that the links lead to, after `refresh`.
    """

    def __init__(self, root: Path, copy: Tree, state_file: Path) -> None:
        self.readable: list[Path] = []
        self._root, self._copy, self._state_file = root, copy, state_file
        self._made: list[str] = []

    def refresh(self, selection: Selection) -> None:
        """Link each folder of packages that is new, that the user has installed to, or that the copy has lost."""
        before = json.loads(self._state_file.read_bytes()) if self._state_file.exists() else {}
        after = {}
        self.readable = []
        for folder, parts, link in self._folders(selection):
            stamp = [part.stat().st_mtime_ns for part in parts]
            old_stamp, made = before.get(folder, (None, []))
            if stamp != old_stamp or self._copy.status(folder) is None:
                self._made = []
                for name in made:
                    with contextlib.suppress(OSError):
                        self._copy.remove(name)
                link(folder)
                made = self._made
            after[folder] = [stamp, made]
        if after != before:
            Tree(self._state_file.parent).write(self._state_file.name, [json.dumps(after).encode()])

    def _folders(self, selection: Selection) -> Iterator[tuple[str, list[Path], Callable[[str], None]]]:
        """Yield each folder of packages, the parts of it that an install changes, and what links it."""
        manifests = (name for name in selection.files if name.rpartition("/")[2] == "package.json")
        for name in sorted(
            {"node_modules", *(each.removesuffix("package.json") + "node_modules" for each in manifests)}
        ):
            folder = self._root / name
            if folder.is_dir() and folder.resolve() == folder:
                self.readable.append(folder)
                yield name, [folder, *filter(Path.is_dir, folder.glob("@*"))], self._link_node_modules
        for name in selection.venvs:
            folder = self._root / name
            if (folder / "bin").is_dir():
                parts = [folder / "bin", *folder.glob("lib/*/site-packages")]
                self.readable += [*parts, *_files_of_interpreter(folder / "bin/python")]
                yield name, parts, self._link_venv

    def _link_node_modules(self, folder: str) -> None:
        for entry in os.listdir(self._root / folder):
            name = f"{folder}/{entry}"
            if (entry.startswith("@") or entry == ".bin") and (self._root / name).is_dir():
                for inner in os.listdir(self._root / name):
                    self._link(f"{name}/{inner}")
            elif entry in _OF_THE_INSTALLER or not entry.startswith("."):  # the others are caches, which get written
                self._link(name)

    def _link_venv(self, folder: str) -> None:
        self._rewrite(f"{folder}/pyvenv.cfg")
        if (self._root / folder / "lib64").is_symlink():
            self._make_link(f"{folder}/lib64", "lib")
        for file in (self._root / folder / "bin").iterdir():
            name = f"{folder}/bin/{file.name}"
            if file.is_symlink() or not file.is_file() or not _is_script(file):
                self._link(name)
            else:
                self._rewrite(name)
        for file in (self._root / folder).glob("lib/*/site-packages/*"):
            name = file.relative_to(self._root).as_posix()
            if _NAMES_THE_PROJECT.fullmatch(file.name) and not file.is_symlink():
                self._rewrite(name)
            elif file.name != "__pycache__":
                self._link(name)

    def _link(self, name: str) -> None:
        real = Path(os.path.realpath(self._root / name))
        if real.is_relative_to(self._root) and not any(map(real.is_relative_to, self.readable)):
            real = self._copy.root / real.relative_to(self._root)  # one of the project's own packages
        self._make_link(name, str(real))

    def _make_link(self, name: str, target: str) -> None:
        with contextlib.suppress(OSError, SkillError):  # a run has installed its own there
            self._copy.link(name, target)
            self._made.append(name)

    def _rewrite(self, name: str) -> None:
        """Copy a text that names the project, so that it names the copy."""
        with contextlib.suppress(OSError, SkillError):
            file = self._root / name
            text = replace_paths(os.fsdecode(file.read_bytes()), {self._root: self._copy.root})
            self._copy.write(name, [os.fsencode(_with_short_shebang(text))], file.stat().st_mode)
            self._made.append(name)


def replace_paths(text: str, places: dict[Path, Path]) -> str:
    """Rewrite the paths in `text` that start with one of `places`. The longest decides."""
    paths = "|".join(re.escape(str(path)) for path in sorted(places, key=lambda path: len(str(path)), reverse=True))
    return re.sub(rf"(?<![\w.~-])(?:{paths})(?![\w-]|\.\w)", lambda found: str(places[Path(found[0])]), text)


def _with_short_shebang(text: str) -> str:
    """Start a Python script through the shell, as pip does, because the copy's path is too long for a `#!` line."""
    found = re.match(r"#!(/[^\n'\"$`\\]*/bin/python[\d.]*)\n", text)
    if found is None:
        return text
    return f"#!/bin/sh\n'''exec' \"{found[1]}\" \"$0\" \"$@\"\n' '''\n{text[found.end() :]}"


def _is_script(file: Path) -> bool:
    return file.stat().st_size < _LARGEST_SCRIPT and b"\0" not in file.read_bytes()


def _files_of_interpreter(python: Path) -> list[Path]:
    """Return a venv's Python and its standard library, which may be another than the application's."""
    real = python.resolve()
    if real == python or not real.is_file():
        return []
    return [real, *real.parent.parent.glob(f"lib/{real.name}"), *real.parent.parent.glob(f"lib/lib{real.name}*")]
