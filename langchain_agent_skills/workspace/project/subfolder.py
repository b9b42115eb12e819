"""The history of a project that is only a folder of its repository.

The rest of the repository is no part of the project. So the copy gets commits of ours, whose top is that folder, and
the commits that it adds are grafted back into the whole.
"""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

from langchain_agent_skills.workspace.project.git import Git, own_repository, with_nuls
from langchain_agent_skills.workspace.project.repository import Refs, Repository, head_commit

_COMMITS = 50
_BRANCHES = 10


class Subfolder:
    """Translates between the two histories.

    Args:
        repository: The user's.
        folder: Where to keep the objects that the copy may read.
        shown_as: The copy's commit for each of the user's. It is added to.
    """

    def __init__(self, repository: Repository, folder: Path, shown_as: dict[str, str]) -> None:
        self.store = own_repository(folder, repository.object_format)
        self.objects = folder / "objects"
        self._repository = repository
        self._shown_as = shown_as

    def shown(self, refs: Refs) -> Refs:
        """Return `HEAD` and the latest branches as the copy has them. One that never had the folder is left out."""
        branches = itertools.islice((name for name in refs if name.startswith("refs/heads/")), _BRANCHES)
        shown = {"HEAD": refs["HEAD"] if refs["HEAD"].startswith("refs/") else "refs/heads/main"}
        current = refs["HEAD"] if refs["HEAD"] in refs else "HEAD"
        for name in [*branches, *([current] if head_commit(refs) else [])]:
            if commit := self._shown_as.get(refs[name]) or self._cut_out(refs[name]):
                shown[name] = commit
        return shown

    def graft(self, git: Git, commits: Sequence[Sequence[str]], preferred: Sequence[str]) -> dict[str, str]:
        """Write a whole commit for each new one of the copy's, and return the user's commit for all that it has.

        Args:
            git: Reads both histories.
            commits: Each new commit with its parents, oldest first.
            preferred: Commits that differ only outside the folder look alike in the copy. The last of these wins.
        """
        known = [*self._shown_as, *(commit for commit in preferred if commit in self._shown_as)]
        whole = {self._shown_as[commit]: commit for commit in known}
        for commit, *shown_parents in commits:
            parents = [whole[parent] for parent in shown_parents]
            around = parents[0] if parents else next(reversed(preferred), None)
            inner = git.line("rev-parse", f"{commit}^{{tree}}")
            tree = _with_folder(git, around, self._repository.prefix.split("/")[:-1], inner)
            whole[commit] = _rewritten(git, commit, tree, parents)
        return whole

    def remember(self, whole: Mapping[str, str]) -> None:
        """Note the commits that `graft` returned, once both sides have their objects."""
        self._shown_as.update({commit: shown for shown, commit in whole.items()})

    def _cut_out(self, tip: str) -> str | None:
        repository, made, latest = self._repository, {}, None
        commits = repository.git("rev-list", "--first-parent", "--reverse", f"-{_COMMITS}", tip, "--", ".").split()
        with repository.git.quarantined(self.store.folder, [*repository.objects, self.objects]) as git:
            for commit in commits:
                if commit in self._shown_as:
                    latest = self._shown_as[commit]
                elif tree := git.line("rev-parse", "-q", "--verify", f"{commit}:{repository.prefix}"):
                    latest = made[commit] = _rewritten(git, commit, tree, [latest] if latest else [])
            if made:
                git.send(made.values(), self._shown_as.values(), self.store)
        if latest:
            self._shown_as.update(made | {tip: latest})
        return latest


def _rewritten(git: Git, commit: str, tree: str, parents: Sequence[str]) -> str:
    """Write a commit with the people and the message of `commit`, and return its id."""
    header, _, message = git("cat-file", "commit", commit).partition("\n\n")
    kept = [line for line in header.split("\n") if line.startswith(("author ", "committer ", "encoding "))]
    lines = [f"tree {tree}", *(f"parent {parent}" for parent in parents), *kept, "", message]
    return git.line("hash-object", "-t", "commit", "-w", "--stdin", text="\n".join(lines))


def _with_folder(git: Git, tree: str | None, way: Sequence[str], inner: str) -> str:
    """Write a tree that is `tree` with `inner` at the end of `way`, and return its id."""
    if not way:
        return inner
    entries = {}
    for entry in git.fields("ls-tree", "-z", "--full-tree", tree) if tree else ():
        entries[entry.partition("\t")[2]] = entry
    present = entries.get(way[0], "")
    below = present.split()[2] if present.startswith("040000 ") else None
    entries[way[0]] = f"040000 tree {_with_folder(git, below, way[1:], inner)}\t{way[0]}"
    return git.line("mktree", "-z", text=with_nuls(entries.values()))
