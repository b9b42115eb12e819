"""The user's git repository: what it holds, and moving its branches."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from langchain_agent_skills.workspace.project.git import Git, GitError, with_nuls

Refs = dict[str, str]
"""An object's id for each full name. `HEAD` is among them, and may have a branch's full name instead."""
_UNFINISHED = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "BISECT_LOG", "rebase-merge", "rebase-apply")


class Setting(NamedTuple):
    """One line of git's resolved configuration, and the file that has it."""

    key: str
    value: str
    file: Path


def head_commit(refs: Mapping[str, str]) -> str | None:
    """Return the commit that is checked out, or None before the first."""
    head = refs.get("HEAD", "refs/")
    return refs.get(head) if head.startswith("refs/") else head


def ids_in(refs: Mapping[str, str]) -> set[str]:
    """Return the objects that `refs` name."""
    return {value for value in refs.values() if not value.startswith("refs/")}


@dataclass
class Repository:
    """The repository that a folder of the user's belongs to. Its properties are read once, so make one for each look.

    Attributes:
        git: Runs in that folder.
        top: The top of the work tree.
        own: Git's folder for this work tree.
        common: Git's folder for all of the repository's work trees.
        prefix: The way from `top` to the folder, which ends in a slash or is empty.
    """

    git: Git
    top: Path
    own: Path
    common: Path
    prefix: str
    object_format: str

    @classmethod
    def find(cls, folder: Path) -> "Repository | None":
        """Return the repository of `folder`. One that ignores the folder does not count."""
        git = Git(folder)
        questions = ("--show-toplevel", "--git-dir", "--git-common-dir", "--show-prefix", "--show-object-format")
        answers = git("rev-parse", *questions, codes=(0, 128)).split("\n")[:-1]
        if len(answers) != len(questions):
            return None
        top, own, common = ((folder / answer).resolve() for answer in answers[:3])
        if answers[3] and git.line("check-ignore", "."):
            return None
        return cls(git, top, own, common, answers[3], answers[4])

    @cached_property
    def settings(self) -> list[Setting]:
        """The configuration, with all that it includes. A later line overrules an earlier one."""
        fields = self.git.fields("config", "-z", "--list", "--show-origin")
        settings = []
        for origin, line in zip(fields[::2], fields[1::2], strict=True):
            key, has_value, value = line.partition("\n")
            settings.append(Setting(key, value if has_value else "true", self.top / origin.removeprefix("file:")))
        return settings

    @cached_property
    def index(self) -> list[str]:
        """The index's entries below the folder, each as its mode, id and stage, a tab, and its name."""
        return self.git.fields("ls-files", "-z", "--stage")

    @cached_property
    def refs(self) -> Refs:
        """The branches, tags and remote branches, the latest first, and `HEAD`."""
        options = ("--format=%(refname) %(objectname)", "--sort=-committerdate")
        lines = self.git("for-each-ref", *options, "refs/heads", "refs/tags", "refs/remotes").split("\n")[:-1]
        head = self.git.line("symbolic-ref", "-q", "HEAD") or self.git.line("rev-parse", "HEAD")
        return {"HEAD": head} | dict(line.split(" ") for line in lines)

    @property
    def objects(self) -> list[Path]:
        """The folder of its objects, and those that it borrows from."""
        folders = [self.common / "objects"]
        for folder in folders:  # the list grows
            with contextlib.suppress(OSError):
                lines = os.fsdecode((folder / "info/alternates").read_bytes()).splitlines()
                borrowed = [(folder / line).resolve() for line in lines if line and not line.startswith("#")]
                folders += [each for each in borrowed if each not in folders]
        return folders

    def is_busy(self) -> bool:
        """Tell whether the user is in the middle of a merge, a rebase or the like."""
        return any((self.own / name).exists() for name in _UNFINISHED)

    def checked_out_elsewhere(self) -> set[str]:
        """Return the branches of the repository's other work trees."""
        lines = self.git("for-each-ref", "--format=%(refname) %(HEAD)%(worktreepath)", "refs/heads").split("\n")[:-1]
        pairs = (line.split(" ", 1) for line in lines)
        return {name for name, place in pairs if place.strip() and not place.startswith("*")}

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep the user's git from changing the index or checking anything out. What was read before is read again."""
        lock = self.own / "index.lock"
        lock.touch(exist_ok=False)
        try:
            self._forget()
            yield
        finally:
            lock.unlink()

    def move(self, old: Refs, new: Refs, *, keep_staged: bool = False) -> None:
        """Change the refs from `old` to `new`, all or none, and make the index follow. The caller holds the lock.

        No file of the work tree is read or written.

        Args:
            old: What `HEAD` and the other refs are now. If one that is to change is not, `GitError` is raised.
            new: What they are to be.
            keep_staged: Whether to leave the entries of the index that differ from the old commit.
        """
        none = "0" * (64 if self.object_format == "sha256" else 40)
        names = sorted(name for name in {*old, *new} - {"HEAD"} if old.get(name) != new.get(name))
        updates = "".join(f"update {name} {new.get(name, none)} {old.get(name, none)}\n" for name in names)
        reason = ("-m", "langchain-agent-skills")
        with tempfile.TemporaryDirectory(dir=self.own) as scratch:
            index = self._index_after(head_commit(old), head_commit(new), Path(scratch), keep_staged)
            self.git("update-ref", *reason, "--stdin", text=updates)
            if new["HEAD"] != old["HEAD"] and new["HEAD"].startswith("refs/"):
                self.git("symbolic-ref", *reason, "HEAD", new["HEAD"])
            elif new["HEAD"] != old["HEAD"]:
                self.git("update-ref", *reason, "--no-deref", "HEAD", new["HEAD"])
            if index:
                index.replace(self.own / "index")
        self._forget()

    def _index_after(self, old: str | None, new: str | None, scratch: Path, keep_staged: bool) -> Path | None:
        """Write the index for the commit `new` in `scratch`, and return it. None if it would be the same."""
        if old == new:
            return None
        present, index = self.own / "index", scratch / "index"
        if present.exists():
            shutil.copy2(present, index)
        # Against the real work tree, git would hand the run's files to the user's clean filters.
        (scratch / "empty").mkdir()
        git = Git(scratch / "empty").using(GIT_DIR=self.own, GIT_WORK_TREE=scratch / "empty", GIT_INDEX_FILE=index)
        empty = git.line("hash-object", "-t", "tree", "--stdin")
        staged = git.fields("diff-index", "-z", "--cached", "--name-only", old or empty) if keep_staged else []
        fields = git.fields("diff-tree", "-z", "-r", old or empty, new or empty)
        entries = []
        for change, name in zip(fields[::2], fields[1::2], strict=True):
            _, mode, _, content, _ = change.split(" ")
            if name not in staged:
                entries.append(f"{mode} {content}\t{name}")
        if not entries:
            return None
        git("update-index", "-z", "--index-info", text=with_nuls(entries))
        if not index.exists():
            raise GitError("git wrote no index.")
        if present.exists():  # git reads a file again if it is no older than the index, which it could not do here
            shutil.copystat(present, index)
        return index

    def _forget(self) -> None:
        for name in ("refs", "index"):
            self.__dict__.pop(name, None)
