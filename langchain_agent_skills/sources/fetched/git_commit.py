"""One commit in a scratch repository: fetching it, if need be a part at a time, and unpacking it."""

import contextlib
import posixpath
import shutil
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from langchain_agent_skills.errors import SourceError
from langchain_agent_skills.sources.fetched.git_login import ask_remote
from langchain_agent_skills.sources.fetched.unpacking import Unpacked, check_limits, unpack
from langchain_agent_skills.sources.redaction import public_url

FOLDER, LINK, SUBMODULE = "040000", "120000", "160000"
_SHA256_LENGTH = 64
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_MAX_LFS_POINTER_BYTES = 1024
_IDS_PER_COMMAND = 400 if sys.platform == "win32" else 4000
# Files arrive as committed, and no filter program runs on them.
_ATTRIBUTES = "* -export-ignore -export-subst -filter -text -eol -ident -working-tree-encoding\n"
_FETCH = ["fetch", "--quiet", "--no-tags", "--no-auto-gc"]
_NO_CONTENT = "--filter=blob:none"


class PartRefused(Exception):
    """The server left out the files' content, and then did not give what it was asked for."""


class Entry(NamedTuple):
    """A file, folder, link or submodule of a commit."""

    mode: str
    id: str


class Commit:
    """A commit that is being fetched into `staging`.

    Attributes:
        id: Its id, which is not the expected one if a branch has just moved.
        entries: Everything in it, by path.
        missing: The ids of the files whose content has not been fetched.
        tar: The tar file that was unpacked last.
    """

    def __init__(self, git: Callable[..., str], staging: Path, url: str, max_files: int, max_bytes: int) -> None:
        self._git = git
        self._repository = staging / "git"
        self._url = url
        self._max_files = max_files
        self._max_bytes = max_bytes
        self.id = ""
        self.entries: dict[str, Entry] = {}
        self.missing: set[str] = set()
        self.tar = staging / "tree.tar"

    def fetch(self, ref: str, expected: str, *, names_only: bool) -> None:
        """Start afresh, and fetch `ref`. A server that cannot filter sends the files' content even so."""
        shutil.rmtree(self._repository, ignore_errors=True)
        self.tar.unlink(missing_ok=True)
        hashing = {"GIT_DEFAULT_HASH": "sha256" if len(expected) == _SHA256_LENGTH else "sha1"}
        self._git("init", "--quiet", "--bare", "--template=", variables=hashing)
        (self._repository / "info").mkdir(exist_ok=True)
        (self._repository / "info" / "attributes").write_text(_ATTRIBUTES)
        try:
            self._ask([*_FETCH, "--depth=1", *([_NO_CONTENT] if names_only else [])], [ref])
        except SourceError as error:
            if "does not support shallow" not in str(error):
                raise
            self._ask(_FETCH, [ref])  # a plain web server can only give the whole history
        self.id = self._git("rev-parse", "--verify", "FETCH_HEAD^{commit}").strip()
        self.entries = {}
        for line in self._git("ls-tree", "-rtz", self.id).split("\0")[:-1]:
            about, _, name = line.partition("\t")
            mode, _, object_id = about.split()
            self.entries[name] = Entry(mode, object_id)
        self.missing = set()
        if names_only:
            objects = self._git("rev-list", "--objects", "--no-walk", "--missing=print", self.id).split("\n")
            self.missing = {line[1:] for line in objects if line.startswith("?")}

    def unpack(self, paths: Collection[str] = ()) -> Unpacked:
        """Unpack these files and folders, or else all, after fetching what they lack.

        Raises:
            SourceError: They pass a limit, or cannot be unpacked.
            PartRefused: The server did not give them.
        """
        entries = {name: entry for name, entry in self.entries.items() if not paths or lies_in(name, paths)}
        check_limits(len(entries), 0, self._max_files, self._max_bytes)
        self._fetch_content({entry.id for entry in entries.values()})
        self._git("archive", f"--output={self.tar.name}", self.id, "--", *sorted(paths))
        root_name = Path(public_url(self._url)).stem
        unpacked = unpack(self.tar, root_name, exact_names=True, max_files=self._max_files, max_bytes=self._max_bytes)
        unpacked.left_out |= self.describe_submodules([name for name in entries if entries[name].mode == SUBMODULE])
        _leave_out_lfs_pointers(unpacked)
        return unpacked

    def describe_submodules(self, names: list[str], inner_path: str = "") -> dict[str, str]:
        """Say how to add each submodule. None is fetched: only the application chooses which repositories it trusts."""
        urls = self._submodule_urls() if names else {}
        described = dict.fromkeys(names, "a submodule whose URL is not in .gitmodules")
        path = f", path={inner_path!r}" if inner_path else ""
        for name in urls.keys() & names:
            source = f"GitSource({urls[name]!r}, ref={self.entries[name].id!r}{path})"
            described[name] = f"a submodule. For its skills, add the source {source}"
        return described

    def _submodule_urls(self) -> dict[str, str]:
        """Return each submodule's URL, without credentials, by its path."""
        file = self.entries.get(".gitmodules")
        if file is None:
            return {}
        self._fetch_content({file.id})
        settings = {}
        with contextlib.suppress(SourceError):  # a malformed file costs no skill
            for line in self._git("config", "--no-includes", f"--blob={file.id}", "--list", "-z").split("\0"):
                key, _, value = line.partition("\n")
                settings[key] = value
        urls = {}
        for key, path in settings.items():
            if key.endswith(".path") and (url := settings.get(f"{key.removesuffix('.path')}.url")):
                urls[path] = public_url(_absolute(url, public_url(self._url)))
        return urls

    def _fetch_content(self, ids: set[str]) -> None:
        wanted = sorted(ids & self.missing)
        # Told that we have the commit, the server would take it that we have its files.
        command = ["-c", "fetch.negotiationAlgorithm=noop", *_FETCH, _NO_CONTENT]
        try:
            for start in range(0, len(wanted), _IDS_PER_COMMAND):
                self._ask(command, wanted[start : start + _IDS_PER_COMMAND])
        except SourceError as error:
            if "`max_bytes`" in str(error):
                raise
            raise PartRefused from error
        self.missing -= ids

    def _ask(self, command: list[str], refs: list[str]) -> None:
        url = self._url
        if _NO_CONTENT in command and Path(url).is_absolute() and Path(url).is_dir():
            url = Path(url).as_uri()  # git cannot fetch in parts from a bare path
        # A filter makes git note the remote, and later fetch from it unasked, one file at a time and with no login.
        config = self._repository / "config"
        before = config.read_bytes()
        try:
            ask_remote(self._git, url, command, refs)
        finally:
            config.write_bytes(before)


def lies_in(name: str, paths: Collection[str]) -> bool:
    """Tell whether `name` is one of `paths`, or lies below one."""
    while name and name not in paths:
        name = name.rpartition("/")[0]
    return bool(name)


def _absolute(url: str, repository: str) -> str:
    """Return a submodule's URL, which may be relative to its repository's."""
    if not url.startswith(("./", "../")):
        return url
    base = repository.rstrip("/") + "/"
    for part in posixpath.normpath(url).split("/"):
        if part == "..":
            base = base[: max(base.rfind("/", 0, -1), base.rfind(":", 0, -1)) + 1]
        else:
            base += f"{part}/"
    return base.rstrip("/")


def _leave_out_lfs_pointers(unpacked: Unpacked) -> None:
    """Git LFS keeps a file's content elsewhere, and its pointer must not pass for the file."""
    for file in sorted(unpacked.root.rglob("*")):
        is_small_file = file.is_file() and file.stat().st_size < _MAX_LFS_POINTER_BYTES
        if is_small_file and file.read_bytes().startswith(_LFS_POINTER):
            file.unlink()
            unpacked.left_out[file.relative_to(unpacked.root).as_posix()] = "a Git LFS file"
