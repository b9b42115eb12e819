"""Skills in a git repository, fetched by the user's own `git` and so with the user's own credentials."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from langchain_agent_skills.errors import ConfigurationError, SourceError
from langchain_agent_skills.skill.listing import Listing
from langchain_agent_skills.sources.remote import RemoteSource, public_url
from langchain_agent_skills.sources.transfer import Report, transfer
from langchain_agent_skills.sources.unpack import MAX_BYTES, MAX_FILES, note_left_out, safe_parts, unpack
from langchain_agent_skills.sources.version_cache import VersionCache

_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
# Inside a git hook, these would turn our commands on the user's own repository.
_REPOSITORY_VARIABLE = re.compile(r"GIT_(?:\w*DIR|WORK_TREE|\w+_FILE|\w*OBJECT_\w+|NAMESPACE|QUARANTINE_PATH)")
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
# Files arrive as committed, and no filter program runs on them.
_ATTRIBUTES = "* -export-ignore -export-subst -filter -text -eol -ident -working-tree-encoding\n"


class GitSource(RemoteSource):
    """Every skill below `path` at `ref`: a branch, a tag or a whole commit id. A cached commit id needs no network."""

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
        if not re.match(r"[^/\\]{2,}:", url):  # neither a URL nor `host:path`
            url = str(Path(url).expanduser().absolute())
        try:
            self._path = "/".join(safe_parts(os.fspath(path).lstrip("/")))
        except SourceError:
            raise ConfigurationError(f"`path` must be a folder inside the repository, not {path!r}.") from None
        origin = public_url(url) + (f"@{ref}" if ref else "") + (f" ({self._path})" if self._path else "")
        super().__init__(origin, refresh=refresh, timeout=timeout, url=url)
        self._ref = ref or "HEAD"
        self._pin = self._ref.lower() if _COMMIT.fullmatch(self._ref.lower()) else None
        self._max_bytes, self._max_files = max_bytes, max_files
        self._versions = VersionCache("git", url, self._ref, self._path, max_bytes, max_files)

    def _restore(self) -> Listing | None:
        return self._versions.find(self._versions.current(), self.origin)

    def _fetch(self) -> Listing:
        if (pinned := self._versions.find(self._pin, self.origin)) is not None:
            return pinned
        with (
            self._versions.staging(self._timeout) as staging,
            transfer(self.origin, timeout=self._timeout, max_bytes=self._max_bytes, show=not self._good) as report,
        ):
            ref, commit = (self._pin, self._pin) if self._pin else self._resolve(staging, report)
            if not self._versions.has(commit):
                commit = self._download(ref, commit, staging, report)
            self._versions.set_current(commit, staging)
        return self._versions.listing(commit, self.origin)

    def _resolve(self, staging: Path, report: Report) -> tuple[str, str]:
        """Return the ref's whole name and its commit."""
        lines = _git(staging, report, "ls-remote", "--", self._url, self._ref, f"{self._ref}^{{}}").splitlines()
        commits = {name: commit for commit, _, name in (line.partition("\t") for line in lines)}
        for name in (self._ref, f"refs/{self._ref}", f"refs/tags/{self._ref}", f"refs/heads/{self._ref}"):
            if name in commits:
                return name, commits.get(f"{name}^{{}}", commits[name])
        raise SourceError(f"It has no branch or tag named {self._ref!r}. A commit needs its whole id.")

    def _download(self, ref: str, expected: str, staging: Path, report: Report) -> str:
        """Fetch one commit onto the shelf and return its id, which is not `expected` if a branch has just moved."""
        hashing = ["--object-format=sha256"] if len(expected) == 64 else []
        _git(staging, report, "init", "--quiet", "--bare", "--template=", *hashing)
        (staging / "git" / "info").mkdir(exist_ok=True)
        (staging / "git" / "info" / "attributes").write_text(_ATTRIBUTES)
        _git(staging, report, "fetch", "--quiet", "--depth=1", "--no-tags", "--no-auto-gc", "--", self._url, ref)
        commit = _git(staging, report, "rev-parse", "--verify", "FETCH_HEAD^{commit}").strip()
        paths = [self._path] if self._path else []
        _git(staging, report, "archive", "--output=tree.tar", commit, "--", *paths)
        name = Path(public_url(self._url)).stem
        tree = unpack(staging / "tree.tar", name, max_files=self._max_files, max_bytes=self._max_bytes, keep_links=True)
        _leave_out_pointers(tree, _git(staging, report, "ls-tree", "-rz", commit, "--", *paths))
        self._versions.add(commit, tree)
        return commit


def _leave_out_pointers(tree: Path, entries: str) -> None:
    """Submodules and Git LFS files live elsewhere, and an LFS pointer must not pass for its file."""
    for entry in entries.split("\0"):
        if entry.startswith("160000 "):
            note_left_out(tree, entry.partition("\t")[2], "a submodule")
    for file in sorted(tree.rglob("*")):
        if file.is_file() and file.stat().st_size < 1024 and file.read_bytes().startswith(_LFS_POINTER):
            file.unlink()
            note_left_out(tree, "/".join(file.relative_to(tree).parts[1:]), "a Git LFS file")


def _git(staging: Path, report: Report, *arguments: str) -> str:
    environment = {name: value for name, value in os.environ.items() if not _REPOSITORY_VARIABLE.fullmatch(name)}
    with subprocess.Popen(
        ["git", "--literal-pathspecs", *arguments],
        cwd=staging,
        env=environment | {"GIT_DIR": str(staging / "git"), "GIT_TERMINAL_PROMPT": "0"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,  # with no terminal, ssh fails where it would wait for a password
    ) as process:
        try:
            while True:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    output, errors = process.communicate(timeout=0.2)
                    break
                report(_largest_file(staging), None)
        except BaseException:
            if sys.platform != "win32":
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            raise
    if process.returncode:
        raise SourceError(errors.strip() or f"git {arguments[0]} failed.")
    return output


def _largest_file(staging: Path) -> int:
    """The size of the pack or the tar file that git is writing."""
    with contextlib.suppress(OSError):  # git renames files as it goes
        return max((file.stat().st_size for file in staging.rglob("*")), default=0)
    return 0
