"""Which of a project's files the copy gets."""

import contextlib
import os
import re
import shutil
import stat
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from langchain_agent_skills._util import is_hidden, is_private_key
from langchain_agent_skills.workspace.gate import parents_of
from langchain_agent_skills.workspace.paths import ATTACHMENTS_IN_A_PROJECT
from langchain_agent_skills.workspace.project.git import Git, own_repository, with_nuls
from langchain_agent_skills.workspace.project.repository import Repository
from langchain_agent_skills.workspace.tree import Status, Tree

MADE_AGAIN = frozenset({
    *(".git", "node_modules", ".venv", "site-packages", "__pycache__", ".cache", ".coverage", ".hypothesis"),
    *(".pytest_cache", ".mypy_cache", ".ruff_cache", ".tox", ".nox", ".eslintcache", ".turbo", ".next", ".gradle"),
    ATTACHMENTS_IN_A_PROJECT,
})  # fmt: skip
"""The names of what programs make again. The copy has its own, which never come back and are never reported."""
# An untracked dot file is somebody's own settings, and often holds a token. These are known not to.
_PLAIN_DOT_FILE = re.compile(
    r"\.(?:git(?:ignore|attributes|keep|hub)|editorconfig|dockerignore|flake8|pylintrc|coveragerc|nvmrc"
    r"|(?:python|node|ruby)-version|(?:eslint|prettier|babel|mocha|stylelint)(?:rc|ignore)(?:\.\w+)?"
    r"|env\.(?:example|sample|template))"
)
_KEY_NAME = re.compile(
    r"(?!.*(?:example|sample|template|\.pub$))(?:id_(?:rsa|dsa|ecdsa|ed25519).*|.*\.(?:key|ppk|jks)|\.env\W.*)", re.I
)


def is_secret_name(name: str) -> bool:
    """Tell whether a name in the project is that of a secret or a workspace, or lies in one."""
    return is_hidden(name) or _KEY_NAME.fullmatch(name.rpartition("/")[2]) is not None


class Selection:
    """One look at a project. It blocks.

    Args:
        root: The project.
        private: The application's folders in it, such as its cache, by name.
        scratch: A folder of ours.
        is_given: Tells whether the copy already has a file in that state, which spares reading it.

    Attributes:
        files: What the copy gets.
        repositories: The git repository of the project and of each folder that has its own, by the folder's prefix.
        venvs: The virtual environments.
    """

    def __init__(
        self, root: Path, private: Collection[str], scratch: Path, is_given: Callable[[str, Status], bool]
    ) -> None:
        self.files: dict[str, Status] = {}
        self.repositories: dict[str, Repository] = {}
        self._root, self._scratch = root, scratch
        self._listers: dict[str, Git] = {}
        self._unwanted: set[str] = set()
        names = self._list("") if shutil.which("git") else self._walk()
        self.venvs = self._find_venvs(names)
        closed = tuple(f"{folder}/" for folder in (*private, *self.venvs))
        for name in names:
            status = None if name.startswith(closed) or name in self._unwanted else _status(f"{root}/{name}")
            if status and not stat.S_ISDIR(status.mode):
                self.files[name] = status
        # A file that the copy already has was judged when it was given.
        for name in [name for name, status in self.files.items() if status.target or not is_given(name, status)]:
            if is_secret_name(name) or not self._is_harmless(name):
                del self.files[name]
        self._drop_what_secrets_link_to(names)

    def left_out_of(self, prefix: str) -> set[str]:
        """Return the files that a repository tracks and the user has, and that the copy does not get."""
        repository = self.repositories[prefix]
        tracked = {entry.partition("\t")[2] for entry in repository.index}
        lacking = {name for name in tracked if prefix + name not in self.files}
        lacking -= {inner.removeprefix(prefix).rstrip("/") for inner in self.repositories}
        if not lacking:
            return lacking
        # A sparse checkout lacks files that the user has not deleted.
        sparse = {line[2:] for line in repository.git.fields("ls-files", "-z", "-t") if line.startswith("S ")}
        return {name for name in lacking if name in sparse or os.path.lexists(self._root / prefix / name)}

    def ignored(self, names: Iterable[str]) -> set[str]:
        """Return those of `names` that the user's git ignores, whether or not they exist."""
        asked: dict[str, list[str]] = {}
        for name in names:
            above = list(parents_of(name))
            if self._listers and not any(os.path.islink(self._root / folder) for folder in above):
                prefix = next((f"{folder}/" for folder in above if f"{folder}/" in self._listers), "")
                asked.setdefault(prefix, []).append("./" + name.removeprefix(prefix))
        ignored = set()
        for prefix, inner in asked.items():
            found = self._listers[prefix].fields("check-ignore", "-z", "--stdin", "--no-index", text=with_nuls(inner))
            ignored |= {prefix + name.removeprefix("./") for name in found}
        return ignored - self.files.keys()

    def _list(self, prefix: str) -> list[str]:
        """Return what git lists below a folder, with what the repositories inside it list."""
        folder = self._root / prefix
        repository = Repository.find(folder)
        if prefix and (repository is None or repository.prefix):
            return []  # a submodule that is not checked out
        tracked, inner = {}, []
        if repository:
            self.repositories[prefix], git = repository, repository.git
            tracked = {entry.partition("\t")[2]: entry for entry in repository.index}
            inner = [f"{name}/" for name, entry in tracked.items() if entry.startswith("160000 ")]
        else:
            git = Git(folder).using(GIT_DIR=own_repository(self._scratch / "empty").folder, GIT_WORK_TREE=folder)
        self._listers[prefix] = git
        excluded = (f"--exclude={name}" for name in MADE_AGAIN)
        untracked = git.fields("ls-files", "-z", "--others", "--exclude-standard", *excluded)
        inner += [name for name in untracked if name.endswith("/") and not _is_private_dot_file(name)]
        own = [*tracked, *(name for name in untracked if not name.endswith("/"))]
        self._unwanted.update(prefix + name for name in untracked if _is_private_dot_file(name))
        if repository and any(setting.key.startswith("filter.") for setting in repository.settings):
            # Such a file is not what git stores: it is decrypted, or large. The run's git could not turn it back.
            fields = git.fields("check-attr", "-z", "--stdin", "filter", text=with_nuls(own))
            filters = zip(fields[::3], fields[2::3], strict=True)
            self._unwanted.update(prefix + name for name, value in filters if value not in ("unspecified", "unset"))
        names = [prefix + name for name in own]
        for name in inner:
            if (folder / name / ".git").exists():
                names += self._list(prefix + name)
        return names

    def _walk(self) -> list[str]:
        """List a project on a machine that has no git."""
        names = list(Tree(self._root, is_ours=False).scan(lambda name: name in MADE_AGAIN or is_hidden(name)))
        self._unwanted.update(filter(_is_private_dot_file, names))
        return names

    def _find_venvs(self, names: list[str]) -> list[str]:
        """Look beside each Python project's settings, since git lists no folder that it ignores."""
        marks = ("/pyproject.toml", "/setup.py", "/requirements.txt")
        places = {"", *(name.rpartition("/")[0] for name in names if name.endswith(marks))}
        found = {name.rpartition("/")[0] for name in names if name.endswith("/pyvenv.cfg")}
        for place in places:
            for settings in (self._root / place).glob("*/pyvenv.cfg"):
                found.add(settings.parent.relative_to(self._root).as_posix())
        return sorted(found)

    def _is_harmless(self, name: str) -> bool:
        """Tell whether a file is no private key, and a link means the same in the copy as in the project."""
        if target := self.files[name].target:
            inside = os.path.normpath(os.path.join(os.path.dirname(name), target))
            return not os.path.isabs(target) and inside.split(os.sep)[0] != os.pardir
        with contextlib.suppress(OSError):
            return not is_private_key(self._root / name)
        return False

    def _drop_what_secrets_link_to(self, names: list[str]) -> None:
        """Look in each folder, and in the ignored ones directly below, since git mostly ignores such a link."""
        listed = {name.rpartition("/")[0] for name in names}
        listed = {"", *listed, *(parent for folder in listed for parent in parents_of(folder))}
        folders = list(listed)
        for folder in folders:  # the list grows
            with contextlib.suppress(OSError), os.scandir(self._root / folder) as entries:
                for entry in entries:
                    if entry.is_symlink() and is_secret_name(entry.name):
                        self._drop(Path(os.path.relpath(os.path.realpath(entry), self._root)).as_posix())
                    elif folder in listed and entry.is_dir(follow_symlinks=False) and entry.name not in MADE_AGAIN:
                        name = f"{folder}/{entry.name}".removeprefix("/")
                        folders += [] if name in listed else [name]

    def _drop(self, place: str) -> None:
        for name in [name for name in self.files if f"{name}/".startswith(f"{place}/")]:
            del self.files[name]


def _is_private_dot_file(name: str) -> bool:
    return any(part.startswith(".") and not _PLAIN_DOT_FILE.fullmatch(part) for part in name.split("/"))


def _status(path: str) -> Status | None:
    """Return the state of a file, a link or a folder. It is the same as `Tree.status`, and much faster."""
    with contextlib.suppress(OSError):
        now = os.lstat(path)
        if stat.S_IFMT(now.st_mode) in (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR):
            target = os.readlink(path) if stat.S_ISLNK(now.st_mode) else ""
            return Status(now.st_mode, now.st_size, now.st_mtime_ns, now.st_ctime_ns, now.st_ino, target)
    return None
