"""The files of an agent that runs beside others, and the changes that the gate has held back in a workspace."""

import contextlib
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from langchain_agent_skills.workspace import access, marks, names
from langchain_agent_skills.workspace.change import Change
from langchain_agent_skills.workspace.events import KeptApart
from langchain_agent_skills.workspace.gate import Held, HeldChanges, Lane, LaneCopies, PrivateCopy, has_lanes
from langchain_agent_skills.workspace.local_copy import LocalCopy
from langchain_agent_skills.workspace.opened import OpenWorkspace
from langchain_agent_skills.workspace.paths import AROUND, WORK, WorkspacePaths
from langchain_agent_skills.workspace.storage import make_private_folder
from langchain_agent_skills.workspace.tree import Status, Tree


def held_changes(paths: WorkspacePaths, area: str = WORK) -> HeldChanges:
    """Return what the gate has held back of `WORK`, `home` or `tmp`. The workspace must be locked to change it."""
    return HeldChanges(paths.machine / "held" / area)


def keep_held(paths: WorkspacePaths, area: str, copy: PrivateCopy, held: Sequence[Held]) -> dict[str, str]:
    """Keep changes for `accept`. Return the reason for each, by the name that the model knows."""
    held_changes(paths, area).keep(copy, held)
    return {names.shown_in(area, each.name): each.reason for each in held}


def without_busy_home(local: LocalCopy, found: dict[str, Status], own_run: Path | None = None) -> dict[str, Status]:
    """Return a scan with HOME as it was last saved, while other runs may be writing there. The last to end saves it."""
    if all(run == own_run for run in marks.runs_in(local.paths).at_work):
        return found
    home = f"{AROUND}/home"
    saved = {name: status for name, status in local.index.statuses.items() if name.startswith(home)}
    return {name: status for name, status in found.items() if not name.startswith(home)} | saved


def own_copy(opened: OpenWorkspace, lanes: Sequence[Lane], tmp: str = "tmp") -> "AgentFiles | None":
    """Return the up-to-date copy for a call in these lanes, or None if it works in the workspace itself. It blocks."""
    if not (lanes or has_lanes(opened.paths.machine)):
        return None
    areas = {WORK: opened.paths.work, tmp: opened.paths.machine / AROUND / tmp}
    if opened.project:  # its copy is the lane's own already
        del areas[WORK]
    with access.opened(opened.paths, opened.max_bytes, opened.history.id):
        make_private_folder(areas[tmp])
        copies = LaneCopies(opened.paths.machine, lanes, areas)  # with no lane, it clears those that have ended
    return AgentFiles(opened, copies, tmp) if lanes else None


class AgentFiles:
    """One call's use of its agent's own working folder and `/tmp`. HOME is shared. Every method blocks.

    Attributes:
        held: Why each change that could not be brought back was held, by name.
    """

    def __init__(self, opened: OpenWorkspace, copies: LaneCopies, tmp: str) -> None:
        self.work = copies.folders.get(WORK, opened.working_folder)
        self.tmp = copies.folders[tmp]
        self.held: dict[str, str] = {}
        self.in_use = copies.in_use
        self._opened = opened
        self._copies = copies

    def locate(self, name: str) -> names.Location | None:
        """Return where a name is, or None if it is in HOME or a project. It raises as `Workspace.resolve` does."""
        paths = self._opened.paths
        for area, folder in self._areas():
            if Path(name).is_relative_to(folder):  # as a script printed it
                name = names.shown_in(area, Path(name).relative_to(folder).as_posix())
        project = self._opened.project
        if project:
            name = project.name_in_copy(name)
        area, rest = names.split(paths, project.folder if project else None, name)
        if area not in dict(self._areas()):
            return None
        if Path(rest).is_relative_to(paths.work):
            rest = Path(rest).relative_to(paths.work).as_posix()
        tree = Tree(self.work if area == WORK else self.tmp)
        return names.Location(tree, tree.resolve(rest), WORK if area == WORK else f"{AROUND}/tmp")

    def open(self, name: str) -> BinaryIO:
        """Open a file of the copy for reading. It raises as `Workspace.open` does."""
        location = self.locate(name)
        if location and location.tree.status(location.name):
            return location.tree.open(location.name)
        if location and location.prefix != WORK:  # a script with more rights has a `/tmp` of its own
            for folder in self.tmp.parent.glob("tmp-*/"):
                if (tree := Tree(folder)).status(location.name):
                    return tree.open(location.name)
        raise FileNotFoundError(f"The workspace has no file {name!r}.")

    def covers(self, name: str) -> bool:
        """Tell whether a name, as the model knows it, lies where `look` looks."""
        return name.startswith("/tmp/") or not (name.startswith("~/") or self._opened.project)

    def look(self) -> dict[str, Status]:
        """Return the copy's files and links, by the names that the model knows."""
        found = {}
        for area, folder in self._areas():
            for name, status in Tree(folder).scan().items():
                if not stat.S_ISDIR(status.mode):
                    found[names.shown_in(area, name)] = status
        return found

    def files(self, folder: names.Location) -> list[str]:
        """List the files below a folder of the copy."""
        area = WORK if folder.prefix == WORK else "tmp"
        prefix = f"{folder.name}/".removeprefix("./")
        found = (name for name, status in folder.tree.scan().items() if stat.S_ISREG(status.mode))
        return sorted(names.shown_in(area, name) for name in found if name.startswith(prefix))

    @contextlib.contextmanager
    def changing(self, name: str, location: names.Location) -> Iterator[Change]:
        """Change one file in the copy, and bring the change back."""
        with self._locked() as local:
            yield Change(local, name, location)
            self.bring_back()
            self._opened.save(local, self._opened.author, without_busy_home(local, local.scan()))

    def in_copy(self, text: str) -> str:
        """Rewrite the workspace's real path, which the model may know, as the copy's."""
        return text.replace(str(self._opened.paths.work), str(self.work))

    def _areas(self) -> list[tuple[str, Path]]:
        return [("tmp", self.tmp)] if self._opened.project else [(WORK, self.work), ("tmp", self.tmp)]

    def _locked(self) -> contextlib.AbstractContextManager[LocalCopy]:
        return access.opened(self._opened.paths, self._opened.max_bytes, self._opened.history.id)

    def bring_back(self) -> None:
        """Take the call's changes through the gate. The workspace must be locked."""
        opened = self._opened
        merge = self._copies.bring_back()
        for area, name, other_name in merge.kept_apart:
            opened.events.append(KeptApart(_shown(area, name), _shown(area, other_name)))
        opened.removed_links += [_shown(area, name) for area, name in merge.removed_links]
        for area, copy, each in merge.held:
            self.held |= keep_held(opened.paths, area.partition("-")[0], copy, [each])


def _shown(area: str, name: str) -> str:
    return names.shown_in(area.partition("-")[0], name)
