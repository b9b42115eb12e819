"""Lending the caller's files to one run, and finding out what the run did to them."""

import asyncio
import collections
import contextlib
import re
import stat
from collections.abc import AsyncIterator, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from langchain_agent_skills import prompts
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.skill import Grant, RunRequest, Skill
from langchain_agent_skills.skill import project as project_rules
from langchain_agent_skills.thread import masking
from langchain_agent_skills.thread.caller import Caller
from langchain_agent_skills.thread.visit import (
    Visit,
    files_news,
    prepare_files,
    save,
    shared_files,
    visit,
    workspace_of,
)
from langchain_agent_skills.workspace import (
    AROUND,
    CACHE,
    WORK,
    Author,
    LinkWatch,
    Place,
    Status,
    Tree,
    access,
    key_of,
    local_root,
    make_private_folder,
    names,
)

__all__ = ["WorkingCopy", "files_news", "prepare_files", "shared_files", "working_copy", "workspace_of"]

_NOT_WATCHED_IN_A_PROJECT = {".git", "node_modules", "__pycache__", "site-packages"}
_SAVED_OUTPUT = re.compile(r"/tmp/output-[0-9a-f]{8}-std(?:out|err)\.log")
# Programs keep their settings in such a folder, many files at a time.
_PROGRAMS_FOLDER = re.compile(r"(?:~|/tmp)/(?:\.config/|\.local/(?:share|state)/|\.)[^/]+/")
_FEW_FILES = 5


@dataclass
class WorkingCopy:
    """A workspace as folders on this machine, for the time of one run. The last four fields are filled in after it."""

    request: RunRequest
    """A request with the folders filled in, and nothing to run yet."""
    masked: tuple[str, ...]
    """The credentials that the run could find in files."""
    commands_folders: dict[str, Path]
    """The real folders that the model's commands know as `/tmp` and `~`."""
    changes: dict[str, list[str]] = field(default_factory=dict)
    overlapped: bool = False
    notes: list[str] = field(default_factory=list)
    artifact: dict[str, Any] = field(default_factory=dict)

    def resolve(self, name: str) -> Path:
        """Return the real path of `name`, which must lie inside the working folder."""
        return self.request.workspace / Tree(self.request.workspace).resolve(name)


@contextlib.asynccontextmanager
async def working_copy(caller: Caller, skill: Skill | None, grant: Grant) -> AsyncIterator[WorkingCopy]:
    """Lend the caller's files to one run of `skill` with the rights `grant`."""
    with access.writing(workspace_of(caller).place) as overlapped:
        opened = await visit(caller, overlapped.is_set)
        if skill:
            await masking.note_credentials(opened, skill, grant)
        loan = _Loan(caller, opened, skill, grant)
        request = await asyncio.to_thread(loan.begin)
        around = opened.workspace.place.machine / AROUND
        commands_folders = {"/tmp": around / "tmp", "~": around / "home"}
        copy = WorkingCopy(request, await masking.credentials_for(caller, opened), commands_folders)
        try:
            yield copy
        finally:
            copy.changes = await asyncio.to_thread(loan.end)
            copy.overlapped, copy.notes, copy.artifact = overlapped.is_set(), opened.notes, opened.artifact()


def guarded_skills(caller: Caller, project: Path) -> tuple[Path, ...]:
    """Return the skills in a project that the model must not change, since their scripts have more rights than it."""
    folders = (skill.path.resolve() for skill in masking.skills_with_more_rights(caller.listing) if skill.path)
    return tuple(folder for folder in folders if folder.is_relative_to(project))


class _Loan:
    """The folders of one run. Both methods block."""

    def __init__(self, caller: Caller, opened: Visit, skill: Skill | None, grant: Grant) -> None:
        self._caller, self._opened, self._grant = caller, opened, grant
        self._workspace = workspace = opened.workspace
        # A run with more rights than the model's commands must not start from settings that they wrote.
        self._suffix = f"-{key_of(skill.name)[-12:]}" if skill and grant.is_privileged else ""
        self._home = workspace.place
        if skill and grant.home:
            self._home = Place(workspace.root, skill.name, tenant=workspace.tenant or opened.user, is_home=True)
        self._ids = {workspace.place: opened.history.id}
        self._before: dict[str, Status] = {}
        self._applications_links: dict[str, str] = {}

    def begin(self) -> RunRequest:
        workspace, project = self._workspace, self._workspace.project
        if self._home.is_home:
            workspace.records.note_home(self._home)
            with access.opened(self._home, workspace.max_bytes) as mirror:
                self._opened.notes += save(mirror, Author("found"), mirror.scan())
                self._ids[self._home] = mirror.history.id
        home = self._home.machine / AROUND / f"home{self._suffix}"
        tmp = workspace.place.machine / AROUND / f"tmp{self._suffix}"
        for folder in (home, tmp):
            make_private_folder(folder)
        self._before = self._look(None)
        self._watch = LinkWatch(workspace.place, self._applications_links)
        return RunRequest(
            workspace=project or workspace.place.work,
            grant=self._grant,
            home=home,
            tmp=tmp,
            is_project=project is not None,
            shared=guarded_skills(self._caller, project) if project else (),
            hidden=(local_root(workspace.root),) if local_root(workspace.root) != project else (),
            max_disk_bytes=workspace.max_bytes,
        )

    def end(self) -> dict[str, list[str]]:
        try:
            after = self._look(self._opened.author)
        except access.WorkspaceDeletedError as error:
            self._opened.notes.append(str(error))
            return {}
        except (OSError, SkillError) as error:  # the run's result must reach the model all the same
            self._opened.notes.append(prompts.files.not_saved(error, self._workspace.place.is_remote))
            return {}
        self._watch.end()
        before, removed_links = self._before, self._opened.removed_links
        touched = sorted(name for name in after if not _is_same(after[name], before.get(name)))
        elsewhere = {name for name in touched if name.startswith(("~/", "/tmp/"))}
        gone = before.keys() - after.keys() - set(removed_links)
        return {
            "created": [name for name in touched if name not in before and name not in elsewhere],
            "changed": [name for name in touched if name in before and name not in elsewhere],
            "deleted": sorted(name for name in gone if not name.startswith(("~/", "/tmp/"))),
            "elsewhere": _without_noise(sorted(elsewhere)),
            "removed_links": removed_links,
        }

    def _look(self, author: Author | None) -> dict[str, Status]:
        """Return the run's files by the names that the model knows. With an `author`, store their changes."""
        found: dict[str, Status] = {}
        for place, workspace_id in self._ids.items():
            found |= self._of_this_run(place, self._scan(place, workspace_id, author))
        if project := self._workspace.project:
            in_project = Tree(project, is_ours=False).scan(_is_not_watched)
            found |= {names.shown_in(WORK, name): status for name, status in in_project.items()}
        return {name: status for name, status in found.items() if not stat.S_ISDIR(status.mode)}

    def _scan(self, place: Place, workspace_id: str, author: Author | None) -> dict[str, Status]:
        version, known = self._opened.scan or (None, {})
        if author is None and not place.is_home and version == len(self._opened.history.versions):
            return known
        with access.opened(place, self._workspace.max_bytes, workspace_id) as mirror:
            scanned = mirror.scan(self._applications_links if author else None)
            self._applications_links |= mirror.applications_links
            self._opened.removed_links += mirror.removed_links
            if author:
                self._opened.notes += save(mirror, author, scanned)
            if author and not place.is_home:
                self._opened.history = mirror.history  # a busy worker may have read it anew meanwhile
                access.mark_used(place, mirror.history)
        return scanned

    def _of_this_run(self, place: Place, scanned: Mapping[str, Status]) -> dict[str, Status]:
        folders = [f"{AROUND}/home{self._suffix}/"] if place == self._home else []
        if not place.is_home:
            folders += [f"{WORK}/", f"{AROUND}/tmp{self._suffix}/"]
        seen = (name for name in scanned if name.startswith(tuple(folders)) and not CACHE.match(name))
        return {names.shown(name): scanned[name] for name in seen}


def _is_same(after: Status, before: Status | None) -> bool:
    """Compare all but the time of the last change to the inode, which a hard link to the file moves too."""
    return before is not None and after._replace(changed_ns=0) == before._replace(changed_ns=0)


def _is_not_watched(name: str) -> bool:
    return name in _NOT_WATCHED_IN_A_PROJECT or project_rules.is_hidden(name)


def _without_noise(found: Iterable[str]) -> list[str]:
    """Leave out the output that we saved, and let one name stand for a program's many files."""
    folders = {name: _PROGRAMS_FOLDER.match(name) for name in found if not _SAVED_OUTPUT.fullmatch(name)}
    counts = collections.Counter(folder[0] for folder in folders.values() if folder)
    crowded = {folder for folder, count in counts.items() if count > _FEW_FILES}
    return [name for name, folder in folders.items() if not (folder and folder[0] in crowded)] + sorted(crowded)
