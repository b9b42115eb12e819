"""Skills in a git repository, fetched by the user's own `git` and so with the user's own credentials."""

import json
import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from langchain_agent_skills.errors import ConfigurationError, SourceError
from langchain_agent_skills.skill import Listing
from langchain_agent_skills.sources.fetched.git_command import run_git
from langchain_agent_skills.sources.fetched.git_login import ask_remote
from langchain_agent_skills.sources.fetched.transfer import transfer
from langchain_agent_skills.sources.fetched.tree import TreeSource
from langchain_agent_skills.sources.fetched.unpacking import MAX_BYTES, MAX_FILES, Unpacked, safe_parts, unpack
from langchain_agent_skills.sources.fetched.version_cache import VersionCache
from langchain_agent_skills.sources.redaction import public_url

_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}", re.IGNORECASE)
_SHA256_LENGTH = 64
_SUBMODULE_MODE = "160000"
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_MAX_LFS_POINTER_BYTES = 1024
# Files arrive as committed, and no filter program runs on them.
_ATTRIBUTES = "* -export-ignore -export-subst -filter -text -eol -ident -working-tree-encoding\n"
_Git = Callable[..., str]


class RefAndPath(NamedTuple):
    """A branch, tag or commit, and a path in it."""

    ref: str
    path: str


class RepositorySource(TreeSource):
    """The skills at the first of `places` whose ref the repository has.

    A browser's `/tree/fix/one/skills` does not say where the branch's name ends, so it stands for several places.
    """

    def __init__(
        self,
        url: str,
        places: Sequence[RefAndPath],
        origin: str,
        *,
        refresh: float = 300,
        timeout: float = 60,
        max_bytes: int = MAX_BYTES,
        max_files: int = MAX_FILES,
    ) -> None:
        self._places = [RefAndPath(ref, _inner_path(path)) for ref, path in places]
        self._max_bytes = max_bytes
        self._max_files = max_files
        versions = VersionCache("git", url, self._places, max_bytes, max_files)
        super().__init__(origin, versions, refresh=refresh, timeout=timeout, url=url)

    def _restore(self) -> Listing | None:
        current = self._versions.current()
        if current is None:
            return None
        commit, path = json.loads(current)
        return self._cached(commit, path)

    def _fetch(self) -> Listing:
        pinned = next((place for place in self._places if _COMMIT.fullmatch(place.ref)), None)
        if pinned and self._versions.has(pinned.ref.lower()):
            return self._listing(pinned.ref.lower(), pinned.path)
        with (
            self._versions.staging(self._timeout) as staging,
            transfer(self.origin, timeout=self._timeout, max_bytes=self._max_bytes, show=not self._good) as report,
        ):
            git = partial(run_git, staging, report)
            if pinned:
                commit = pinned.ref.lower()
                place = RefAndPath(commit, pinned.path)
            else:
                place, commit = self._resolve(git)
            if not self._versions.has(commit):
                commit = self._download(git, staging, place.ref, commit)
                self._versions.add(commit, self._unpack(git, staging, commit, place.path), staging)
            self._versions.set_current(json.dumps([commit, place.path]), staging)
        return self._listing(commit, place.path)

    def _resolve(self, git: _Git) -> tuple[RefAndPath, str]:
        """Return the first place that exists, with its ref's whole name, and its commit."""
        patterns = []
        for ref, _ in self._places:
            patterns += [ref, f"{ref}^{{}}"]  # the second is the commit that an annotated tag points to
        commits = {}
        for line in ask_remote(git, self._url, ["ls-remote"], patterns).splitlines():
            commit, _, name = line.partition("\t")
            commits[name] = commit
        for ref, path in self._places:
            for name in (ref, f"refs/{ref}", f"refs/tags/{ref}", f"refs/heads/{ref}"):
                if name in commits:
                    # For an annotated tag, the line that ends in ^{} has the commit.
                    return RefAndPath(name, path), commits.get(f"{name}^{{}}", commits[name])
        refs = " or ".join(repr(ref) for ref, _ in self._places)
        raise SourceError(f"It has no branch or tag named {refs}. A commit needs its whole id.")

    def _download(self, git: _Git, staging: Path, ref: str, expected: str) -> str:
        """Fetch one commit and return its id, which is not `expected` if a branch has just moved."""
        hashing = ["--object-format=sha256"] if len(expected) == _SHA256_LENGTH else []
        git("init", "--quiet", "--bare", "--template=", *hashing)
        (staging / "git" / "info").mkdir(exist_ok=True)
        (staging / "git" / "info" / "attributes").write_text(_ATTRIBUTES)
        fetch = ["fetch", "--quiet", "--no-tags", "--no-auto-gc"]
        try:
            ask_remote(git, self._url, [*fetch, "--depth=1"], [ref])
        except SourceError as error:
            if "does not support shallow" not in str(error):
                raise
            ask_remote(git, self._url, fetch, [ref])  # a plain web server can only give the whole history
        return git("rev-parse", "--verify", "FETCH_HEAD^{commit}").strip()

    def _unpack(self, git: _Git, staging: Path, commit: str, path: str) -> Unpacked:
        """Unpack the whole commit, so that skills find the files that they share. Failing that, unpack `path`."""
        try:
            return self._unpack_paths(git, staging, commit, [])
        except SourceError as error:
            if not path:
                raise
            reason = str(error)
        (staging / "tree.tar").unlink(missing_ok=True)
        folder = re.sub(r"(?i)/skill\.md$", "", path)
        unpacked = self._unpack_paths(git, staging, commit, [folder])
        unpacked.left_out[f"{folder}/.."] = f"the rest of the repository ({reason.rstrip('.')})"
        return unpacked

    def _unpack_paths(self, git: _Git, staging: Path, commit: str, paths: list[str]) -> Unpacked:
        git("archive", "--output=tree.tar", commit, "--", *paths)
        name = Path(public_url(self._url)).stem
        limits: dict[str, Any] = {"max_files": self._max_files, "max_bytes": self._max_bytes}
        unpacked = unpack(staging / "tree.tar", name, exact_names=True, **limits)
        for entry in git("ls-tree", "-rz", commit, "--", *paths).split("\0"):
            if entry.startswith(_SUBMODULE_MODE):
                unpacked.left_out[entry.partition("\t")[2]] = "a submodule"
        _leave_out_lfs_pointers(unpacked)
        return unpacked


class GitSource(RepositorySource):
    """Every skill in a git repository, or in one of its folders. The skills may read and run its other files.

    Your own `git` fetches it, with your keys, credential helpers and configuration. For a URL as a browser shows
    it, with `/tree/` or `/blob/`, give the URL itself to `SkillToolkit`.

    Args:
        url: Whatever `git clone` takes: a URL, `user@host:path`, or a local path.
        ref: A branch, a tag or a whole commit id. A cached commit id needs no network. The default is `HEAD`.
        path: The folder whose skills are listed. The default is the whole repository.
        refresh: The seconds between checks of a branch or tag.
        timeout: The most seconds that a fetch may take.
        max_bytes: The most that the download, or its files, may hold.
        max_files: The most files and folders.

    Raises:
        ConfigurationError: `path` leads out of the repository.

    Example:
        ```python
        toolkit = SkillToolkit(GitSource("git@example.com:team/skills.git", ref="v2", path="skills"))
        ```
    """

    def __init__(
        self,
        url: str | os.PathLike[str],
        ref: str | None = None,
        path: str | os.PathLike[str] = "",
        *,
        refresh: float = 300,
        timeout: float = 60,
        max_bytes: int = MAX_BYTES,
        max_files: int = MAX_FILES,
    ) -> None:
        url = os.fspath(url)
        is_remote = re.match(r"[^/\\]{2,}:", url)  # a URL or `host:path`, but not `C:\`
        if not is_remote:
            url = str(Path(url).expanduser().absolute())
        folder = _inner_path(os.fspath(path))
        origin = public_url(url)
        if ref:
            origin += f"@{ref}"
        if folder:
            origin += f" ({folder})"
        places = [RefAndPath(ref or "HEAD", folder)]
        super().__init__(
            url, places, origin, refresh=refresh, timeout=timeout, max_bytes=max_bytes, max_files=max_files
        )


def _inner_path(path: str) -> str:
    try:
        return "/".join(safe_parts(path.lstrip("/")))
    except SourceError:
        raise ConfigurationError(f"`path` must be a folder inside the repository, not {path!r}.") from None


def _leave_out_lfs_pointers(unpacked: Unpacked) -> None:
    """Git LFS keeps a file's content elsewhere, and its pointer must not pass for the file."""
    for file in sorted(unpacked.root.rglob("*")):
        is_small_file = file.is_file() and file.stat().st_size < _MAX_LFS_POINTER_BYTES
        if is_small_file and file.read_bytes().startswith(_LFS_POINTER):
            file.unlink()
            unpacked.left_out[file.relative_to(unpacked.root).as_posix()] = "a Git LFS file"
