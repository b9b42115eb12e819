"""Which changes the gate holds back from a project: those that would act on the user's machine with nobody asking."""

import contextlib
import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from importlib.machinery import all_suffixes
from pathlib import Path

from langchain_agent_skills._util import is_read_only
from langchain_agent_skills.workspace.gate import FileChange, PrivateCopy, Reason, parents_of
from langchain_agent_skills.workspace.project.repository import Repository
from langchain_agent_skills.workspace.project.selection import MADE_AGAIN, Selection, is_secret_name

# With a `HEAD`, git takes a folder for a repository and obeys its `config`. Attributes choose the filters that it runs.
_READ_BY_GIT = {".git", "head", ".gitattributes", ".lfsconfig"}
_MAKES_A_SKILL = {"skill.md", ".claude-plugin", ".codex-plugin", ".cursor-plugin"}
_PATH_SETTING = re.compile(r"core\.(?:hookspath|fsmonitor|attributesfile|excludesfile)|init\.templatedir")
_INCLUDE = re.compile(r"include(?:if\..*)?\.path")
_TEXT_SETTINGS = ("user.", "branch.", "remote.", "submodule.", "safe.", "core.worktree")
_MODULE_SUFFIXES = (*all_suffixes(), ".pth", ".pyw", ".pyd")
_LIBRARY = Path(__file__).parents[2]


class ProjectRule:
    """The rule for one passage through the gate. Names are compared in lower case, as some file systems do. It blocks.

    Args:
        copy: The project's copy.
        selection: What the copy was given.
        private: The application's folders, such as its cache.
        skills: The files and folders that the application takes skills from.
    """

    def __init__(
        self, copy: PrivateCopy, selection: Selection, private: Iterable[Path], skills: Collection[Path]
    ) -> None:
        self._copy, self._root, self._selection = copy, copy.origin.root, selection
        self._private, self._skills = private, skills
        self.ignored: set[str] = set()
        """Those of the changed names that git ignores."""

    def __call__(self, change: FileChange) -> str | None:
        """Return why a change is held, or None."""
        name = change.name
        if reason := self._by_name(name):
            return reason
        if name in self.ignored:
            return Reason.IGNORED
        if change.after and change.after.target and not self._leads_to_a_plain_file(name):
            return Reason.LINK
        if _is_gitignore(name) and self._may_uncover(name):
            return Reason.UNCOVERS
        return None

    def is_guarded(self, name: str) -> bool:
        """Tell whether a commit may have a file only as the user's folder has it."""
        is_unseen = name not in self._copy.given and os.path.lexists(self._root / name)
        is_made_again = not MADE_AGAIN.isdisjoint(name.lower().split("/")) and name not in self._copy.given
        if is_unseen or is_made_again or name in self.ignored:
            return True
        return _is_gitignore(name) or self._by_name(name) is not None

    def _by_name(self, name: str) -> str | None:
        lower = name.lower()
        parts = lower.split("/")
        if is_secret_name(name):
            return Reason.SECRET
        for place in (lower, *parents_of(lower), "."):
            if place in self._places:
                return self._places[place]
        if is_read_only(name) or ".git" in parts or parts[-1] in _READ_BY_GIT:
            return Reason.RUNS_UNASKED
        if not _MAKES_A_SKILL.isdisjoint(parts) or any(map(self._holds_a_skill, parents_of(name))):
            return Reason.SKILL
        if parts[-1] == "pyvenv.cfg" or self._is_new_module(name):
            return Reason.IMPORTED
        return None

    @cached_property
    def _places(self) -> dict[str, str]:
        """Return the reason for each file or folder that is held with all that it holds."""
        loaded = [vars(module).get("__file__") for module in list(sys.modules.values()) if hasattr(module, "__dict__")]
        inside = [file for file in loaded if isinstance(file, str) and self._may_be_inside(file)]
        venvs = [self._root / name for name in self._selection.venvs]
        on_path = [folder for folder in os.get_exec_path() if self._name_of(folder) != "."]
        paths: dict[Reason, Iterable[Path | str]] = {
            Reason.RUNS_UNASKED: [
                *on_path,
                *(path for each in self._selection.repositories.values() for path in _run_by(each)),
            ],
            Reason.IMPORTED: [*inside, *venvs, _LIBRARY, *self._around_python()],
            Reason.SKILL: self._skills,
            Reason.SECRET: self._private,
        }
        places: dict[str, str] = {}
        for reason, found in paths.items():
            for name in filter(None, map(self._name_of, found)):
                if name != "." or reason == Reason.SKILL:
                    places[name] = reason
        self._add_link_targets(places)
        return places

    def _around_python(self) -> list[str]:
        return [sys.prefix, *(entry for entry in sys.path if os.path.isfile(entry))]

    def _add_link_targets(self, places: dict[str, str]) -> None:
        """Hold what a held name links to, also in an ignored folder such as `.vscode`."""
        links = {name for name, status in self._selection.files.items() if status.target}
        for entry in os.listdir(self._root):
            if is_read_only(entry) or is_secret_name(entry):
                inner = (self._root / entry).glob("*") if (self._root / entry).is_dir() else ()
                links.update(path.relative_to(self._root).as_posix() for path in (self._root / entry, *inner))
        for name in links:
            if not os.path.islink(self._root / name):
                continue
            above = [places[place] for place in (name.lower(), *parents_of(name.lower())) if place in places]
            if is_read_only(name) or is_secret_name(name):
                above.append(Reason.RUNS_UNASKED)
            if any(map(self._holds_a_skill, parents_of(name))):
                above.append(Reason.SKILL)
            if above and (target := self._name_of(self._root / name)) and target != ".":
                places.setdefault(target, above[0])

    def _may_be_inside(self, file: str) -> bool:
        """Spare thousands of installed modules the cost of following their links."""
        return "site-packages" not in file and not file.startswith(os.path.dirname(os.__file__))

    def _name_of(self, path: Path | str) -> str | None:
        """Return the name of a path in the project, in lower case, or None if it lies outside."""
        real = Path(os.path.realpath(path))
        return real.relative_to(self._root).as_posix().lower() if real.is_relative_to(self._root) else None

    def _holds_a_skill(self, folder: str) -> bool:
        marks = ("SKILL.md", *_MAKES_A_SKILL)
        return any(os.path.lexists(self._root / folder / mark) for mark in marks)

    @cached_property
    def _import_folders(self) -> list[str]:
        return [name for name in map(self._name_of, sys.path) if name]

    def _is_new_module(self, name: str) -> bool:
        """Tell whether the application could import a file under a top-level name that the project did not have."""
        for folder in self._import_folders:
            prefix = "" if folder == "." else f"{folder}/"
            if not name.lower().startswith(prefix):
                continue
            top, _, rest = name[len(prefix) :].partition("/")
            if top.lower().endswith((".dist-info", ".egg-info")):  # libraries load the plugins that these name
                return True
            if not name.lower().endswith(_MODULE_SUFFIXES) or not top.partition(".")[0].isidentifier():
                continue
            if self._is_new(name, name[: len(prefix)] + top, rest):
                return True
        return False

    def _is_new(self, name: str, top: str, rest: str) -> bool:
        if name in self._selection.files:
            return False
        if not rest or ("/" not in rest and rest.lower().startswith("__init__.")):
            return True
        return top not in self._folders_with_modules

    @cached_property
    def _folders_with_modules(self) -> set[str]:
        modules = (name for name in self._selection.files if name.endswith(_MODULE_SUFFIXES))
        return {folder for name in modules for folder in parents_of(name)}

    def _leads_to_a_plain_file(self, link: str) -> bool:
        """Tell whether a link leads to a file that the run has. A link to a folder would give all of it new names."""
        real = Path(os.path.realpath(self._copy.tree.root / link))
        if not real.is_relative_to(self._copy.tree.root) or not real.is_file():
            return False
        target = real.relative_to(self._copy.tree.root).as_posix()
        is_unseen = target not in self._copy.given and os.path.lexists(self._root / target)
        return not is_unseen and not is_secret_name(target) and MADE_AGAIN.isdisjoint(target.split("/"))

    def _may_uncover(self, name: str) -> bool:
        """Tell whether a `.gitignore` does more than gain patterns. The next call would get what it uncovered."""
        old, new = (_patterns(tree.root / name) for tree in (self._copy.origin, self._copy.tree))
        if self._copy.tree.root.joinpath(name).is_symlink():
            return True
        remaining = iter(old)
        expected = next(remaining, None)
        for pattern in new:
            if pattern == expected:
                expected = next(remaining, None)
            elif pattern.startswith(b"!"):
                return True
        return expected is not None


def _is_gitignore(name: str) -> bool:
    return name.rpartition("/")[2].lower() == ".gitignore"


def _patterns(file: Path) -> list[bytes]:
    if file.is_symlink() or not file.is_file():
        return []
    lines = (line.removesuffix(b"\r") for line in file.read_bytes().removeprefix(b"\xef\xbb\xbf").split(b"\n"))
    return [line for line in lines if line and not line.startswith(b"#")]


def _run_by(repository: Repository) -> Iterator[Path]:
    """Yield the files that the user's git reads as settings or runs, whether or not they exist yet."""
    hooks = [repository.common / "hooks"]
    yield repository.common
    for key, value, file in repository.settings:
        if _INCLUDE.fullmatch(key):
            yield file.parent / os.path.expanduser(value)
        elif _PATH_SETTING.fullmatch(key) and value not in ("true", "false"):
            hooks.append(repository.top / os.path.expanduser(value))
            yield hooks[-1]
        if file.is_file():
            yield file
        if not key.startswith(_TEXT_SETTINGS):  # any other may be a command, as a filter's or an alias's is
            for word in re.findall(r"[^\s\"'!;&|()]+", value):
                path = repository.top / os.path.expanduser(word)
                if os.path.isfile(path) or ("/" in word and not os.path.isdir(path)):
                    yield path
    for folder in hooks:
        with contextlib.suppress(OSError):
            yield from filter(Path.is_symlink, folder.iterdir())
