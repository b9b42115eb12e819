"""Giving a workspace's files to one run, and finding out what the run did to them."""

import asyncio
import collections
import contextlib
import re
import stat
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from langchain_agent_skills._util import WORKSPACE_SUFFIX
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.skill import BackgroundRun, Grant, RunRequest, RunResult, map_values
from langchain_agent_skills.workspace import access, background, homes, names
from langchain_agent_skills.workspace.agent_files import held_changes, own_copy, without_busy_home
from langchain_agent_skills.workspace.events import Deleted, DeletedError, NotSaved
from langchain_agent_skills.workspace.gate import Lane, PrivilegedCopy
from langchain_agent_skills.workspace.layer import SAVED_FROM_SKILLS, SkillLayer
from langchain_agent_skills.workspace.marks import RunMark
from langchain_agent_skills.workspace.opened import OpenWorkspace
from langchain_agent_skills.workspace.paths import AROUND, CACHE, ENVIRONMENT, WORK, WorkspacePaths, local_root
from langchain_agent_skills.workspace.records import Records
from langchain_agent_skills.workspace.storage import make_private_folder
from langchain_agent_skills.workspace.tree import Status, Tree, differing

_SAVED_OUTPUT = re.compile(r"/tmp/output-[0-9a-f]{8}-std(?:out|err)\.log")
# Programs keep their settings in such a folder, many files at a time.
_PROGRAMS_FOLDER = re.compile(r"(?:~|/tmp)/(?:\.config/|\.local/(?:share|state)/|\.)[^/]+/")
_FEW_FILES = 5
_AREAS = {"/tmp": "tmp", "~": "home"}


@dataclass(frozen=True)
class Rights:
    """Whose run it is, as far as that decides which files it gets."""

    grant: Grant = field(default_factory=Grant)
    skill_name: str | None = None
    user: str | None = None
    """Whose lasting HOME a skill gets, where the workspace has no tenant."""
    skills: Collection[Path] = ()
    """Where the application's skills come from. In a project, a change there is held."""
    lanes: Sequence[Lane] = ()
    """The parallel tasks that the run's agent is in, outermost first. In any, it works on a copy of its own."""


@dataclass(frozen=True)
class Folders:
    """The real folders of one run."""

    work: Path
    home: Path
    tmp: Path


class BackgroundFiles:
    """A background run's use of its workspace. Later calls save and report what it has finished writing."""

    def __init__(self, opened: OpenWorkspace, applications_links: Mapping[str, str]) -> None:
        self._paths, self._max_bytes, self._id = opened.paths, opened.max_bytes, opened.history.id
        self._mark = RunMark(opened.paths, applications_links)
        self._run: BackgroundRun | None = None

    def use_for(self, run: BackgroundRun) -> None:
        """Name the run, once it has started."""
        self._run = run
        background.add(run, self._paths)

    def is_deleted(self) -> bool:
        """Tell whether any worker has deleted the workspace. It blocks."""
        with contextlib.suppress(OSError):
            return self._paths.find() != self._id
        return False

    def close(self) -> None:
        """Save what the run left, unless another that is at work will. A project's gate waits for a call. It blocks."""
        try:
            with (
                contextlib.suppress(OSError, SkillError),
                access.opened(self._paths, self._max_bytes, self._id) as local,
            ):
                before = local.index.statuses.copy()
                self._end()
                local.recover()
                background.keep_unreported(self._paths, before, local.index.statuses)
        finally:
            self._end()

    def _end(self) -> None:
        self._mark.end(is_saved=False)
        if self._run:
            background.remove(self._run)


class Checkout:
    """The files of one run. Get it from `Workspace.checkout`.

    Attributes:
        folders: Where the run works.
        workspace_folder: Where the application finds what the run made in its working folder.
        request: A request with those folders and the rights filled in, and nothing to run yet.
        changes: Afterwards, the names that were `created`, `changed` and `deleted` in the working folder, those
            written `elsewhere`, and the `removed_links`. It is empty if the files could not be looked at.
        events: What else happened to the files.
        overlapped: Afterwards, whether another writer in this process was at work in the same folders.
        withheld: What a run with more rights than the model did not get.
        set_aside: The new name of each file that such a run replaced without having seen it.
        layer: The layer over the skill's folder, once a skill has run.
        held: Why the gate held back each change that it did, by name.
    """

    def __init__(self, opened: OpenWorkspace, rights: Rights) -> None:
        self.changes: dict[str, list[str]] = {}
        self.events = opened.events
        self.overlapped = False
        self.withheld: list[str] = []
        self.set_aside: list[str] = []
        self.held: dict[str, str] = {}
        self.layer: SkillLayer | None = None
        self._opened = opened
        self._rights = rights
        self._ids = {opened.paths: opened.history.id}
        self._applications_links: dict[str, str] = {}
        self._used_bytes: int | None = None

        # A run with more rights than the model's commands must not start from settings that they wrote.
        suffix = ""
        if rights.skill_name and rights.grant.is_privileged:
            suffix = homes.own_folders_suffix(rights.skill_name)
        self._home = self._open_home()
        self.folders = Folders(
            work=opened.working_folder,
            home=self._home.machine / AROUND / f"home{suffix}",
            tmp=opened.paths.machine / AROUND / f"tmp{suffix}",
        )
        make_private_folder(self.folders.home)
        make_private_folder(self.folders.tmp)
        self.workspace_folder = opened.project.root if opened.project else self.folders.work
        self._tmp_name = self.folders.tmp.name
        self._agent = own_copy(opened, rights.lanes, self._tmp_name)
        self._agent_before = self._agent.look() if self._agent else {}
        if self._agent:
            self.folders = replace(self.folders, work=self._agent.work, tmp=self._agent.tmp)
        self._before = {paths: self._scan_before(paths) for paths in self._ids}
        self._mark = RunMark(opened.paths, self._applications_links)
        self.request = self._empty_request()

    def resolve(self, name: str) -> Path:
        """Return the real path of `name`, which must lie inside the working folder. It blocks."""
        if project := self._opened.project:
            name = project.name_in_copy(name)
        return self.folders.work / Tree(self.folders.work).resolve(name)

    @property
    def is_own_copy(self) -> bool:
        """Whether its folders are those of an agent that runs beside others, which go when that agent ends."""
        return bool(self._rights.lanes)

    def for_background(self) -> BackgroundFiles:
        """Let a run go on using the folders after this call. The result must be closed. It blocks."""
        return BackgroundFiles(self._opened, self._applications_links)

    async def run(self, request: RunRequest, start: Callable[[RunRequest], Awaitable[RunResult]]) -> RunResult:
        """Have `start` run a request. One with more rights than the model is kept from code that the model wrote."""
        start = partial(self._run_in_layer, start)
        if project := self._opened.project:
            return project.for_report(await self._run(project.for_run(request), start))
        return await self._run(request, start)

    async def _run(self, request: RunRequest, start: Callable[[RunRequest], Awaitable[RunResult]]) -> RunResult:
        if self._agent:
            in_copy = self._agent.in_copy
            args = map_values(request.args, lambda word, _: in_copy(word))
            request = replace(request, args=args, command=request.command and in_copy(request.command))
        with self._agent.in_use() if self._agent else contextlib.nullcontext():
            if self._rights.grant.is_privileged:
                return await self._run_privileged(request, start)
            return await start(request)

    async def _run_in_layer(
        self, start: Callable[[RunRequest], Awaitable[RunResult]], request: RunRequest
    ) -> RunResult:
        if request.skill_dir is None or request.skill_name is None:
            return await start(request)
        self.layer = layer = SkillLayer(self._opened.paths, request, request.skill_dir, request.skill_name)
        in_layer = await asyncio.to_thread(layer.open)
        try:
            return await start(in_layer)
        finally:
            with contextlib.suppress(OSError, SkillError):  # the files stay in the layer, and the next run saves them
                await asyncio.to_thread(layer.save)

    async def _run_privileged(
        self, request: RunRequest, start: Callable[[RunRequest], Awaitable[RunResult]]
    ) -> RunResult:
        paths = self._opened.paths
        commands_folders = {"/tmp": paths.machine / AROUND / "tmp", "~": paths.machine / AROUND / "home"}
        if self._agent and (commands := await asyncio.to_thread(own_copy, self._opened, self._rights.lanes)):
            commands_folders["/tmp"] = commands.tmp
        stage = PrivilegedCopy(request, commands_folders, paths.work.parent / f".staging{WORKSPACE_SUFFIX}")
        try:
            await asyncio.to_thread(stage.open)
            result = await start(stage.request)
        finally:
            await asyncio.to_thread(self._bring_back, stage)
        self.withheld = stage.withheld
        self.set_aside = stage.set_aside
        return replace(
            result,
            stdout=stage.unstaged(result.stdout),
            stderr=stage.unstaged(result.stderr),
            overflow={stream: stage.unstaged(text) for stream, text in result.overflow.items()},
        )

    def _bring_back(self, stage: PrivilegedCopy) -> None:
        opened = self._opened
        try:
            with contextlib.suppress(DeletedError), access.opened(opened.paths, opened.max_bytes, opened.history.id):
                reasons = stage.bring_back(lambda folder: held_changes(opened.paths, _AREAS.get(folder, WORK)))
                for (folder, name), reason in reasons.items():
                    self.held[names.shown_in(_AREAS.get(folder, WORK), name)] = str(reason)
        finally:
            stage.remove()

    def finish(self) -> None:
        """Store what the run changed, and fill in `changes`. A failure only makes an event. It blocks."""
        is_saved = False
        try:
            before, after = self._save_and_compare()
        except DeletedError:
            self.events.append(Deleted())
        except (OSError, SkillError) as error:  # the run's result must reach the model all the same
            self.events.append(NotSaved(error, self._opened.paths.is_remote))
        else:
            is_saved = not any(isinstance(event, NotSaved) for event in self.events)
            if agent := self._agent:  # the workspace has other agents' changes too
                before = {name: each for name, each in before.items() if not agent.covers(name)} | self._agent_before
                after = {name: each for name, each in after.items() if not agent.covers(name)} | agent.look()
            self.changes = _compare(before, after, self._opened.removed_links)
        finally:
            self._mark.end(is_saved=is_saved)

    def _open_home(self) -> WorkspacePaths:
        """Return the workspace that has the run's HOME: the conversation's, or the one that its skill keeps."""
        opened, rights = self._opened, self._rights
        if not rights.skill_name or not rights.grant.home:
            return opened.paths
        home = homes.lasting_home(opened.paths, rights.skill_name, rights.user, rights.grant)
        Records(opened.paths).note_home(home)
        with access.opened(home, opened.max_bytes) as local:
            local.catch_up()
            self._ids[home] = local.history.id
        return home

    def _empty_request(self) -> RunRequest:
        opened = self._opened
        all_workspaces = local_root(opened.paths.root)
        return RunRequest(
            workspace=self.folders.work,
            grant=self._rights.grant,
            home=self.folders.home,
            tmp=self.folders.tmp,
            hidden=(all_workspaces,),
            max_disk_bytes=opened.max_bytes,
            used_disk_bytes=self._used_bytes,
        )

    def _save_and_compare(self) -> tuple[dict[str, Status], dict[str, Status]]:
        """Return the files that may have changed, as they were and as they are, by the names that the model knows."""
        before: dict[str, Status] = {}
        after: dict[str, Status] = {}
        for change in self._opened.bring_back(self._rights.skills):
            name = names.shown_in(WORK, change.name)
            if change.before:
                before[name] = change.before
            if change.after:
                after[name] = change.after
        self.held |= self._opened.held
        for paths in self._ids:
            found = self._scan_and_save(paths)
            before |= self._shown(paths, differing(self._before[paths], found))
            after |= self._shown(paths, differing(found, self._before[paths]))
        return before, after

    def _shown(self, paths: WorkspacePaths, found: Mapping[str, Status]) -> dict[str, Status]:
        prefixes = self._prefixes_in(paths)
        shown = {}
        environment = f"{AROUND}/{self.folders.home.name}/{ENVIRONMENT}/"
        for name, status in found.items():
            if name.startswith(environment):
                continue
            if name.startswith(prefixes) and not CACHE.match(name) and not stat.S_ISDIR(status.mode):
                shown[names.shown(name)] = status
        return shown

    def _prefixes_in(self, paths: WorkspacePaths) -> tuple[str, ...]:
        """Return how the names of this run's files start. Other runs may have another HOME and `/tmp`."""
        prefixes = []
        if paths == self._home and not self._rights.grant.holds_credential:  # or it is not the model's to know
            prefixes.append(f"{AROUND}/{self.folders.home.name}/")
        if not paths.is_home:
            prefixes += [f"{WORK}/", f"{AROUND}/{self._tmp_name}/"]
        return tuple(prefixes)

    def _scan_before(self, paths: WorkspacePaths) -> dict[str, Status]:
        with access.opened(paths, self._opened.max_bytes, self._ids[paths]) as local:
            found = background.without_unreported(paths, local.before_run())
            if background.runs_in(paths):  # this call saves what they have written since the last, so it reports that
                found = local.index.statuses.copy()
            if len(self._ids) == 1 and self._opened.project is None:
                self._used_bytes = local.used_bytes()
        self._opened.note_conflicts(local)
        self._applications_links |= local.applications_links
        self._opened.removed_links += local.removed_links
        return found

    def _scan_and_save(self, paths: WorkspacePaths) -> dict[str, Status]:
        opened = self._opened
        with access.opened(paths, opened.max_bytes, self._ids[paths]) as local:
            agent = None if paths.is_home else self._agent
            if agent:
                agent.bring_back()
                self.held |= agent.held
            found = dict(local.finished(local.scan(self._applications_links)))
            opened.removed_links += local.removed_links
            self._before[paths] |= local.save_older(found, self._mark)
            opened.save(local, opened.author, without_busy_home(local, found, self._mark.path) if agent else found)
            if agent and not any(isinstance(event, NotSaved) for event in self.events):
                self._mark.end(is_saved=True)  # under the lock, so that exactly one run is the last
            if not paths.is_home:
                opened.mark_used()
        return found


def _compare(before: dict[str, Status], after: dict[str, Status], removed_links: list[str]) -> dict[str, list[str]]:
    created, changed, elsewhere = [], [], []
    for name in sorted(name for name in after if not _is_same(after[name], before.get(name))):
        if _is_elsewhere(name):
            elsewhere.append(name)
        elif name in before:
            changed.append(name)
        else:
            created.append(name)
    gone = before.keys() - after.keys() - set(removed_links)
    return {
        "created": created,
        "changed": changed,
        "deleted": sorted(name for name in gone if not _is_elsewhere(name)),
        "elsewhere": _without_noise(elsewhere),
        "removed_links": removed_links,
    }


def _is_elsewhere(name: str) -> bool:
    return name.startswith(("~/", "/tmp/"))


def _is_same(after: Status, before: Status | None) -> bool:
    """Compare all but the time of the last change to the inode, which a hard link to the file moves too."""
    return before is not None and after._replace(changed_ns=0) == before._replace(changed_ns=0)


def _without_noise(found: Iterable[str]) -> list[str]:
    """Leave out what we saved ourselves, and let one name stand for a program's many files."""
    folder_of = {}
    for name in found:
        if not _SAVED_OUTPUT.fullmatch(name) and not name.startswith(f"~/{SAVED_FROM_SKILLS}/"):
            match = _PROGRAMS_FOLDER.match(name)
            folder_of[name] = match[0] if match else ""
    counts = collections.Counter(folder_of.values())
    crowded = {folder for folder, count in counts.items() if folder and count > _FEW_FILES}
    return [name for name, folder in folder_of.items() if folder not in crowded] + sorted(crowded)
