"""The repository in the copy. The host writes and reads its files as data, and never runs git on it."""

import contextlib
import hashlib
import json
import os
import re
import stat
import tempfile
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from pathlib import Path

from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.workspace.project.git import alternates, own_repository, with_nuls
from langchain_agent_skills.workspace.project.repository import Refs, Repository
from langchain_agent_skills.workspace.project.selection import MADE_AGAIN
from langchain_agent_skills.workspace.project.subfolder import Subfolder
from langchain_agent_skills.workspace.tree import EMPTY_FOLDER, Tree, pieces_of

# Any other setting may hold a token, or name a program that the run does not have.
_SHARED_SETTING = re.compile(
    r"(?:user|author|committer)\.(?:name|email)|core\.(?:autocrlf|eol|filemode|ignorecase|precomposeunicode|symlinks)"
    r"|init\.defaultbranch|branch\.[\w./-]+\.(?:remote|merge)|remote\.[\w./-]+\.(?:url|fetch)"
)
_CREDENTIAL_IN_URL = re.compile(r"(?<=://)[^/]*@|\?.*")
_IDENTITY = re.compile(r"GIT_(AUTHOR|COMMITTER)_(NAME|EMAIL)")
_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_BRANCH_OR_TAG = re.compile(r"refs/(?:heads|tags)/[^\x00-\x20\x7f~^:?*\[\\]+(?<!\.lock)")
_OBJECT_FILE = re.compile(r"[0-9a-f]{2}/[0-9a-f]{38,62}|pack/pack-[0-9a-f]+\.(?:pack|idx)")
_ALTERNATES = "objects/info/alternates"
_LARGEST_TEXT = 2**26
_OF_THE_CONVERSATION = ("shown_as", "own_commits", "moves")


@dataclass
class Memory:
    """What the two repositories last agreed on, and what the conversation has done to the user's."""

    real: Refs = field(default_factory=dict)
    shown: Refs = field(default_factory=dict)
    """The same refs in the copy."""
    index: str = ""
    """The digest of the user's index."""
    left_out: list[str] = field(default_factory=list)
    settings: str = ""
    stash: str = ""
    """The latest stash of the copy's that the user has."""
    # The rest is the same for all of a conversation's copies.
    shown_as: dict[str, str] = field(default_factory=dict)
    """For `Subfolder`."""
    own_commits: list[str] = field(default_factory=list)
    moves: list[tuple[Refs, Refs]] = field(default_factory=list)
    """The user's refs before and after each time that they were moved, as far as they were concerned."""


class Twin:
    """A repository of the copy's own, which borrows the user's objects and starts from the user's refs and index.

    Args:
        repository: The user's.
        copy: The whole copy.
        prefix: The way to the folder in it that the repository is for, which ends in a slash or is empty.
        records: A folder for this repository that no run can write.
        own_records: The same, or one for this copy alone.
    """

    def __init__(self, repository: Repository, copy: Tree, prefix: str, records: Path, own_records: Path) -> None:
        self.repository, self.prefix, self.records = repository, prefix, records
        self._copy = copy
        self._files = (records / "conversation.json", own_records / "copy.json")
        for file in self._files:
            file.parent.mkdir(parents=True, exist_ok=True)
        self._saved = {file: _text_of(file) or "{}" for file in self._files}
        shared, own = map(json.loads, self._saved.values())
        self.memory = Memory(**shared, **own)
        self.subfolder = Subfolder(repository, records / "history", self.memory.shown_as) if repository.prefix else None
        self.readable = [self.subfolder.objects] if self.subfolder else repository.objects
        """The folders of objects that a run must be able to read."""

    def refresh(self, left_out: Collection[str], venvs: Collection[str]) -> None:
        """Give the copy what has changed in the user's repository. Git takes the names `left_out` as unchanged."""
        memory, repository = self.memory, self.repository
        refs = self.refs()
        if refs is None:
            self._start()
        elif refs != branches_and_tags(memory.shown):
            return  # a run is at work, or its worker was killed, and its commits have yet to come back
        self._write_settings(venvs)
        if repository.refs != memory.real:
            self._write_refs(self.subfolder.shown(repository.refs) if self.subfolder else repository.refs)
            memory.real = repository.refs
        if (self.index_digest(), sorted(left_out)) != (memory.index, memory.left_out):
            self._write_index(left_out)
            memory.index, memory.left_out = self.index_digest(), sorted(left_out)
        self.save()

    def refs(self) -> Refs | None:
        """Return the copy's `HEAD`, branches and tags. None if the run has removed or replaced the repository."""
        head = self._read("HEAD").strip().removeprefix("ref: ")
        is_head = _ID.fullmatch(head) or (_BRANCH_OR_TAG.fullmatch(head) and head.startswith("refs/heads/"))
        is_whole = self._read(_ALTERNATES) and self._copy.status(self._in_copy("refs")) == EMPTY_FOLDER
        if not (is_head and is_whole and self.memory.shown):
            return None
        found = {line.partition(" ")[2]: line.partition(" ")[0] for line in self._read("packed-refs").split("\n")}
        found |= {name: self._read(name).strip() for name in self._files_in("refs")}
        return {name: value for name, value in branches_and_tags(found).items() if _ID.fullmatch(value)} | {
            "HEAD": head
        }

    def stash(self) -> str | None:
        """Return the copy's latest stash, if it has one."""
        stash = self._read("refs/stash").strip()
        return stash if _ID.fullmatch(stash) else None

    def copy_objects_to(self, folder: Path) -> None:
        """Copy out the files of the objects that the run made. Nothing in them has been checked."""
        for name in self._files_in("objects"):
            inner = name.removeprefix("objects/")
            if _OBJECT_FILE.fullmatch(inner):
                with self._copy.open(self._in_copy(name)) as file:
                    Tree(folder).write(inner, pieces_of(file))

    def index_digest(self) -> str:
        """Return what tells whether the user has staged anything."""
        return hashlib.sha256(os.fsencode(with_nuls(self.repository.index))).hexdigest()

    def save(self) -> None:
        """Store `memory`."""
        own = asdict(self.memory)
        shared = {name: own.pop(name) for name in _OF_THE_CONVERSATION}
        for file, text in zip(self._files, map(json.dumps, (shared, own)), strict=True):
            if text != self._saved[file]:
                Tree(file.parent).write(file.name, [text.encode()])
            self._saved[file] = text

    def _start(self) -> None:
        """Make an empty repository, in place of whatever is there."""
        folder = f"{self.prefix}.git"
        if self._copy.status(folder):
            self._copy.remove(folder)  # it may be a file or a link
        for name in self._files_in(""):
            self._copy.remove(self._in_copy(name), with_emptied_folders=True)
        self._copy.make_folder(self._in_copy("refs"))
        self._write(_ALTERNATES, alternates(self.readable))
        self.memory.real, self.memory.index, self.memory.settings = {}, "", ""

    def _write_settings(self, venvs: Collection[str]) -> None:
        repository = self.repository
        settings = [(key, value) for key, value, _ in repository.settings if _SHARED_SETTING.fullmatch(key)]
        for name, value in os.environ.items():
            if found := _IDENTITY.fullmatch(name):
                settings.append((f"{found[1]}.{found[2]}".lower(), value))
        settings += [("core.repositoryformatversion", "0"), ("gc.auto", "0"), ("maintenance.auto", "false")]
        if repository.object_format != "sha1":
            settings += [("core.repositoryformatversion", "1"), ("extensions.objectformat", repository.object_format)]
        # Packages and caches never come back, so `git add -A` must not take them, whatever the user ignores.
        inside = (re.sub(r"[][*?\\ ]", r"\\\g<0>", name) for name in venvs if name.startswith(self.prefix))
        ours = [*sorted(MADE_AGAIN), *(f"/{name.removeprefix(self.prefix)}/" for name in inside)]
        ignored = "\n".join([*map(_text_of, self._ignore_files()), *ours, ""])
        files = {"config": "".join(_config_lines(*setting) for setting in settings), "info/exclude": ignored}
        digest = hashlib.sha256(json.dumps(files).encode()).hexdigest()
        if digest != self.memory.settings:  # otherwise the run keeps what it has set
            for name, text in files.items():
                self._write(name, os.fsencode(text))
            self.memory.settings = digest

    def _ignore_files(self) -> list[Path]:
        """Return the files of patterns to ignore that are not in the copy."""
        repository = self.repository
        named = [value for key, value, _ in repository.settings if key == "core.excludesfile"]
        default = os.path.join(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git/ignore")
        folder = repository.git.folder
        above = [each / ".gitignore" for each in reversed(folder.parents) if each.is_relative_to(repository.top)]
        own = repository.top / os.path.expanduser(named[-1] if named else default)
        return [own, repository.common / "info/exclude", *above]

    def _write_refs(self, refs: Refs) -> None:
        for name in self._files_in("refs"):
            if name.startswith(("refs/heads/", "refs/tags/", "refs/remotes/")):
                self._copy.remove(self._in_copy(name))
        lines = sorted(f"{value} {name}\n" for name, value in refs.items() if name != "HEAD")
        self._write("packed-refs", os.fsencode("".join(lines)))
        head = refs["HEAD"]
        self._write("HEAD", os.fsencode(f"ref: {head}\n" if head.startswith("refs/") else f"{head}\n"))
        if not self.subfolder and (self.repository.common / "shallow").exists():
            self._write("shallow", (self.repository.common / "shallow").read_bytes())
        self.memory.shown = dict(refs)

    def _write_index(self, left_out: Collection[str]) -> None:
        repository = self.repository
        entries = [entry.partition("\t") for entry in repository.index]
        if self.subfolder:  # what is staged is in no commit yet
            blobs = [about.split()[1] for about, _, _ in entries if not about.startswith("160000 ")]
            repository.git.send(blobs, (), self.subfolder.store, loose=True)
        skipped = [name for about, _, name in entries if name in left_out and about.endswith(" 0")]
        with tempfile.TemporaryDirectory(dir=self.records) as scratch:
            index = Path(scratch, "index")
            git = own_repository(self.records / "empty", repository.object_format)
            git = git.using(GIT_INDEX_FILE=index, GIT_WORK_TREE=git.folder)
            git("read-tree", "--empty")
            git("update-index", "-z", "--no-split-index", "--index-info", text=with_nuls(repository.index))
            if skipped:
                git("update-index", "-z", "--no-split-index", "--skip-worktree", "--stdin", text=with_nuls(skipped))
            self._write("index", index.read_bytes())

    def _in_copy(self, name: str) -> str:
        return f"{self.prefix}.git/{name}".rstrip("/")

    def _files_in(self, folder: str) -> list[str]:
        """Return the files and links below a folder of the repository, unless a link leads to it."""
        place = self._in_copy(folder)
        status = self._copy.status(place)
        if status is None or not stat.S_ISDIR(status.mode):
            return []
        found = Tree(self._copy.root / place).scan()
        return [f"{folder}/{name}".lstrip("/") for name, each in found.items() if not stat.S_ISDIR(each.mode)]

    def _read(self, name: str) -> str:
        with contextlib.suppress(OSError, SkillError), self._copy.open(self._in_copy(name)) as file:
            return os.fsdecode(file.read(_LARGEST_TEXT))
        return ""

    def _write(self, name: str, content: bytes) -> None:
        self._copy.write(self._in_copy(name), [content])


def branches_and_tags(refs: Refs) -> Refs:
    """Return the refs that can come back, which include `HEAD`."""
    return {name: value for name, value in refs.items() if name == "HEAD" or _BRANCH_OR_TAG.fullmatch(name)}


def _config_lines(key: str, value: str) -> str:
    section, _, rest = key.partition(".")
    subsection, _, name = rest.rpartition(".")
    if subsection:
        section, value = f'{section} "{subsection}"', _CREDENTIAL_IN_URL.sub("", value)
    escaped = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'[{section}]\n\t{name} = "{escaped}"\n'


def _text_of(file: Path) -> str:
    with contextlib.suppress(OSError):
        return os.fsdecode(file.read_bytes())
    return ""
