"""One conversation's copy of a project."""

import contextlib
import os
import stat
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from filelock import FileLock

from langchain_agent_skills._util import WORKSPACE_SUFFIX, cache_dir
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.skill import RunRequest, RunResult
from langchain_agent_skills.workspace import background
from langchain_agent_skills.workspace.events import CommitsSetAside, Event, KeptApart
from langchain_agent_skills.workspace.gate import (
    Entered,
    FileChange,
    Held,
    HeldChanges,
    LaneGate,
    PrivateCopy,
    fingerprint,
    parents_of,
    pass_gate,
)
from langchain_agent_skills.workspace.paths import (
    AROUND,
    ATTACHMENTS,
    ATTACHMENTS_IN_A_PROJECT,
    WorkspacePaths,
    key_of,
    local_root,
)
from langchain_agent_skills.workspace.project.commits import bring_commits_back, keep_stash, undo_commits
from langchain_agent_skills.workspace.project.dependencies import Dependencies, replace_paths
from langchain_agent_skills.workspace.project.repository import Repository
from langchain_agent_skills.workspace.project.rule import ProjectRule
from langchain_agent_skills.workspace.project.selection import MADE_AGAIN, Selection
from langchain_agent_skills.workspace.project.twin import Twin
from langchain_agent_skills.workspace.project.undo import Journal
from langchain_agent_skills.workspace.storage import make_private_folder
from langchain_agent_skills.workspace.tree import Tree

_LARGEST_TEXT = 2**20
_PROJECTS = "projects"
_MARKS_A_CACHE = ("/pyvenv.cfg", "/CACHEDIR.TAG")


@dataclass
class Returned:
    """What became of a call's changes."""

    passed: list[FileChange]
    held: list[Held]
    """Of a run's changes, those that were not held before."""
    events: list[Event] = field(default_factory=list)


class ProjectCopy:
    """The folder in which a conversation's runs and file tools work, in place of the project `root`. It blocks.

    An agent in `lanes` has a copy of its own. The held changes and what `undo` needs are the whole conversation's.

    Attributes:
        folder: The copy, which has the project's own name.
        readable: After `refresh`, what a run must be able to read outside it: packages, and git's objects.
        size: After `refresh`, the bytes that it was given.
    """

    def __init__(self, paths: WorkspacePaths, root: Path, lanes: Entered = ()) -> None:
        self.root = root
        key = key_of(str(root))[-12:]
        self._paths = paths
        self._home = paths.machine / _PROJECTS / key
        self._own = lanes[-1][1] / key if lanes else self._home
        self._lanes = lanes
        self._gate_lock = local_root(paths.root) / f".project-{key}{WORKSPACE_SUFFIX}"
        self._attachments = Tree(paths.machine / AROUND / "tmp" / ATTACHMENTS)
        self.folder = self._own / "copy" / (root.name or "project")
        self.readable: list[Path] = []
        self.size = 0
        self.held = HeldChanges(self._home / "held")
        self._private = [local_root(paths.root), Path(os.path.realpath(cache_dir()))]
        self._origin = Tree(root, is_ours=False)
        self._journal = Journal(self._origin, self._home / "undo")
        self._packages = Dependencies(root, Tree(self.folder), self._own / "packages.json")

    def refresh(self) -> None:
        """Give the copy what the user has changed, committed or installed since the last call."""
        with self._locked():
            copy = self._open()
            inside = [path.relative_to(self.root).as_posix() for path in self._private if self.root in path.parents]
            self._selection = selection = Selection(self.root, inside, self._home, copy.is_as_agreed_in_origin)
            self._add_own_files(copy)
            for name in self.held.reasons():
                if name in selection.files and not copy.is_as_agreed_in_origin(name, selection.files[name]):
                    copy.discard(name)  # the user's is newer. The held one can still be accepted
            of_others: set[str] = set()
            if gate := self._lane_gate():
                gate.refresh(copy, selection.files)
                of_others = gate.written_by_others()
            else:
                copy.refresh(selection.files)
            self._packages.refresh(selection)
            self.readable = list(self._packages.readable)
            for twin in self._twins():
                # Or `git commit -a` would take back what another lane has committed.
                outdated = {name.removeprefix(twin.prefix) for name in of_others if name.startswith(twin.prefix)}
                twin.refresh(selection.left_out_of(twin.prefix) | outdated, selection.venvs)
                self.readable += twin.readable
            self.size = sum(status.size for status in selection.files.values())

    def place_attachments(self) -> None:
        """Put the files from the user's messages where every runner has them, which is in the copy."""
        with self._locked(), contextlib.suppress(NotADirectoryError, FileExistsError):  # a run has put something there
            if copy := self._copy_of_attachments():
                copy.refresh(self._attachments.scan())

    def return_attachments(self) -> None:
        """Bring what a run wrote among the attachments to the workspace's `/tmp`. The workspace must be locked."""
        with self._locked(), contextlib.suppress(NotADirectoryError, FileExistsError):
            if copy := self._copy_of_attachments():
                pass_gate(copy)

    def bring_back(self, skills: Collection[Path], only: Collection[str] | None = None) -> Returned:
        """Send the copy's changes through the gate, and then its commits.

        Args:
            skills: The files and folders that the application takes skills from.
            only: The names that a file tool wrote. By default, all that has changed comes back.
        """
        with self._changing_project():
            copy, gate = self._open(), self._lane_gate()
            changes = self._without_caches(copy, copy.changes())
            busy = background.being_written(self._paths)
            changes = [change for change in changes if not (change.after and change.after.inode in busy)]
            of_others = gate.written_by_others() if gate else set()
            if only is not None:  # a clash that is left out would count as settled
                changes = [change for change in changes if change.name in only or change.name in of_others]
            changes = [self._with_real_path(copy, change) for change in changes]
            rule = ProjectRule(copy, self._selection, self._private, skills)
            rule.ignored = self._selection.ignored(change.name for change in changes)
            through_gate = gate.bring_back if gate else pass_gate
            passage = through_gate(copy, rule, changes=changes, before_change=self._journal.note)
            for change in passage.passed:
                self.held.forget(change.name)
            held = [each for each in passage.held if not each.change.is_folder]
            newly_held = self.held.keep(copy, held)
            if only is None:
                held = newly_held
            returned = Returned([change for change in passage.passed if not change.is_folder], held)
            returned.events += [KeptApart(*pair) for pair in passage.kept_apart.items()]
            for twin in self._twins() if only is None else ():
                if event := bring_commits_back(twin, lambda name: name in of_others or rule.is_guarded(name)):
                    returned.events.append(event)
                if event := keep_stash(twin):
                    returned.events.append(event)
            if only is None and self._has_started_a_repository():
                returned.events.append(CommitsSetAside("no_repository"))
        return returned

    def accept(self, name: str) -> None:
        """Make a held change in the project, so that it can be undone like any other."""
        with self._changing_project():
            self.held.accept(name, self._origin, self._journal.note)

    def undo(self) -> list[str]:
        """Take back the conversation's commits and changes, apart from what the user has changed since."""
        with self._changing_project():
            for records in sorted(self._home.glob("git/*/prefix")):
                prefix = os.fsdecode(records.read_bytes())
                if repository := Repository.find(self.root / prefix):
                    undo_commits(Twin(repository, Tree(self.folder), prefix, records.parent, records.parent))
            copy = self._open()
            for name in self.held.reasons():
                with contextlib.suppress(OSError):
                    copy.discard(name)
                self.held.forget(name)
            copy.save()
            return self._journal.undo()

    def name_in_copy(self, name: str) -> str:
        """Return the name in the copy of a file that a model names, perhaps by the project's real path."""
        path = Path(name)
        if path.is_relative_to(self.root) and not path.is_relative_to(self._home.parents[1]):
            return str(self.folder / path.relative_to(self.root))
        return name

    def is_made_again(self, name: str) -> bool:
        """Tell whether a name in the copy is git's own, a package's or a cache's. No such file comes back."""
        in_venv = any(name.startswith(f"{venv}/") for venv in self._selection.venvs)
        return in_venv or not MADE_AGAIN.isdisjoint(name.split("/"))

    def package_file(self, name: str) -> Path | None:
        """Return the real path of a name that leads into the user's installed packages, or None."""
        real = Path(os.path.realpath(self.folder / name))
        is_linked = real.is_relative_to(self.root) and any(map(real.is_relative_to, self._packages.readable))
        return real if is_linked else None

    def for_run(self, request: RunRequest) -> RunRequest:
        """Return a request in which the project's path means the copy, and that can read what the copy links to."""
        as_they_are = [self._home.parents[1], request.home, request.skill_dir, *request.shared, *request.grant.read]
        places = {path: path for path in as_they_are if path and self.root in path.parents}
        places[self.root] = self.folder
        read = request.grant.read if request.grant.is_privileged else (*request.grant.read, *self.readable)
        return replace(
            request,
            command=request.command and replace_paths(request.command, places),
            args=tuple(replace_paths(argument, places) for argument in request.args),
            grant=replace(request.grant, read=read),
            max_disk_bytes=request.max_disk_bytes and request.max_disk_bytes + self.size,
        )

    def for_report(self, result: RunResult) -> RunResult:
        """Return a result that names the project where the run named its copy."""
        places = {self.folder: self.root}
        return replace(
            result,
            stdout=replace_paths(result.stdout, places),
            stderr=replace_paths(result.stderr, places),
            overflow={stream: replace_paths(text, places) for stream, text in result.overflow.items()},
        )

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        make_private_folder(self._home)
        with FileLock(self._home / "lock").acquire(poll_interval=0.005):
            if not (self._home / "root").exists():
                Tree(self._home).write("root", [os.fsencode(self.root)])
            yield

    @contextlib.contextmanager
    def _changing_project(self) -> Iterator[None]:
        """Keep other conversations from writing between the gate's look at a file and its change of it."""
        with self._locked(), FileLock(self._gate_lock).acquire(poll_interval=0.005):
            yield

    def _lane_gate(self) -> LaneGate | None:
        return LaneGate(self._lanes, self._home.name) if self._lanes else None

    def _copy_of_attachments(self) -> PrivateCopy | None:
        folder = self.folder / ATTACHMENTS_IN_A_PROJECT
        if not self._attachments.root.exists() and not folder.exists():
            return None
        return PrivateCopy(self._attachments, folder, self._own / "attachments.json")

    def _open(self) -> PrivateCopy:
        return PrivateCopy(self._origin, self.folder, self._own / "files.json", MADE_AGAIN.__contains__)

    def _twins(self) -> Iterator[Twin]:
        for prefix, repository in self._selection.repositories.items():
            records = self._home / "git" / key_of(f"{prefix}\0{repository.own}")[-12:]
            twin = Twin(repository, Tree(self.folder), prefix, records, self._own / "git" / records.name)
            if not (records / "prefix").exists():
                Tree(records).write("prefix", [os.fsencode(prefix)])
            yield twin

    def _add_own_files(self, copy: PrivateCopy) -> None:
        """Give the copy what the conversation made and git does not list, until the user changes it."""
        for name, content in self._journal.latest().items():
            if name in self._selection.files or not (status := self._origin.status(name)):
                continue
            with contextlib.suppress(OSError, SkillError):
                is_given = name in copy.given and copy.is_as_agreed_in_origin(name, status)
                if is_given or fingerprint(self._origin, name, status) == content:
                    self._selection.files[name] = status

    def _without_caches(self, copy: PrivateCopy, changes: list[FileChange]) -> list[FileChange]:
        """Leave out the venvs, and the new folders that programs have marked as their caches."""
        marked = {change.name.rpartition("/")[0] for change in changes if change.name.endswith(_MARKS_A_CACHE)}
        if marked:
            marked -= {folder for name in copy.given for folder in parents_of(name)}
        closed = tuple(f"{folder}/" for folder in (*marked, *self._selection.venvs))
        return [change for change in changes if not change.name.startswith(closed)]

    def _with_real_path(self, copy: PrivateCopy, change: FileChange) -> FileChange:
        """Where a command wrote the project's path into a text, it wrote the copy's. The user must not get that."""
        after = change.after
        if after is None or not stat.S_ISREG(after.mode) or after.size > _LARGEST_TEXT:
            return change
        with contextlib.suppress(OSError, SkillError), copy.tree.open(change.name) as file:
            data = file.read(_LARGEST_TEXT + 1)
            if os.fsencode(self.folder) in data and b"\0" not in data and len(data) == after.size:
                copy.tree.write(change.name, [data.replace(os.fsencode(self.folder), os.fsencode(self.root))])
                return replace(change, after=copy.tree.status(change.name))
        return change

    def _has_started_a_repository(self) -> bool:
        """Tell, once, whether the copy of a folder that is not under git has a repository."""
        told = self._home / "told-of-repository"
        if "" in self._selection.repositories or told.exists() or not (self.folder / ".git/HEAD").exists():
            return False
        told.touch()
        return True


def copies_in(paths: WorkspacePaths) -> list[ProjectCopy]:
    """Return a copy for each project that a conversation has worked on, on this machine."""
    roots = sorted(paths.machine.glob(f"{_PROJECTS}/*/root"))
    return [ProjectCopy(paths, Path(os.fsdecode(file.read_bytes()))) for file in roots]
