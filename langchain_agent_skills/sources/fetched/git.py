"""Skills in a git repository, fetched by the user's own `git` and so with the user's own credentials."""

import json
import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from langchain_agent_skills.errors import ConfigurationError, SourceError
from langchain_agent_skills.skill import Listing
from langchain_agent_skills.sources.fetched.git_command import run_git
from langchain_agent_skills.sources.fetched.git_commit import Commit
from langchain_agent_skills.sources.fetched.git_login import ask_remote
from langchain_agent_skills.sources.fetched.git_parts import fetch_for
from langchain_agent_skills.sources.fetched.transfer import transfer
from langchain_agent_skills.sources.fetched.tree import TreeSource
from langchain_agent_skills.sources.fetched.unpacking import MAX_BYTES, MAX_FILES, safe_parts
from langchain_agent_skills.sources.fetched.version_cache import VersionCache
from langchain_agent_skills.sources.redaction import public_url

_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}", re.IGNORECASE)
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

    def hold(self, version: str, path: str) -> None:
        """Serve this commit from now on."""
        self._places = [RefAndPath(version, _inner_path(path))]
        super().hold(version, path)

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
                fetched = Commit(git, staging, self._url, self._max_files, self._max_bytes)
                unpacked = fetch_for(fetched, place.ref, commit, place.path)
                commit = fetched.id
                self._versions.add(commit, unpacked, staging)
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


class GitSource(RepositorySource):
    """Every skill in a git repository, or in one of its folders. The skills may use the files that they share.

    Your own `git` fetches it, with your keys, credential helpers and configuration. For a URL as a browser shows
    it, with `/tree/` or `/blob/`, give the URL itself to `SkillToolkit`.

    Args:
        url: Whatever `git clone` takes: a URL, `user@host:path`, or a local path.
        ref: A branch, a tag or a whole commit id. A cached commit id needs no network. The default is `HEAD`.
        path: The folder whose skills are listed, and fetched with what they share. The default is the whole repository.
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
