"""Writing one file, or copying in one folder, as a version of its own."""

import contextlib
import logging
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from langchain_agent_skills._util import WORKSPACE_SUFFIX, read_bounded
from langchain_agent_skills.workspace import access, names
from langchain_agent_skills.workspace.events import NotAFileError
from langchain_agent_skills.workspace.history import Author
from langchain_agent_skills.workspace.links import outward_links
from langchain_agent_skills.workspace.local_copy import LocalCopy
from langchain_agent_skills.workspace.paths import WORK, WorkspacePaths
from langchain_agent_skills.workspace.storage import make_private_folder
from langchain_agent_skills.workspace.tree import Status, Tree, pieces_of

logger = logging.getLogger("langchain_agent_skills")


@dataclass
class Change:
    """One name of a locked workspace, which is about to be written."""

    local: LocalCopy
    name: str
    """As it was given."""
    location: names.Location
    written: list[str] = field(default_factory=list)

    @property
    def shown_name(self) -> str:
        """The name as reports have it, however it was spelt."""
        return names.shown(f"{self.location.prefix or WORK}/{self.location.name}")

    def read(self) -> bytes | None:
        """Return the content that `write` would replace, or None if there is none."""
        tree, name = self.location.tree, self.location.name
        if tree.status(name) is None:
            return None
        with tree.open(name) as file:
            return read_bounded(file, self.name)

    def write(self, data: bytes) -> None:
        """Replace the file, which keeps its mode."""
        self._write_file([data], len(data), None)

    def copy(self, source: Path) -> None:
        """Copy a file or a folder here, so that a clean repository arrives clean."""
        if source.is_dir():
            self._copy_folder(Tree(source.resolve(), is_ours=False))
            return
        with source.open("rb") as content:
            status = os.fstat(content.fileno())
            self._write_file(pieces_of(content), status.st_size, status.st_mode | 0o600)

    def statuses(self) -> dict[str, Status]:
        """Return the state of what has been written, by its name in a version."""
        tree, name, prefix = self.location.tree, self.location.name, self.location.prefix
        if self.written in ([], [name]):
            return {f"{prefix}/{name}": status for name in self.written if (status := tree.status(name))}
        # One walk of a folder costs far less than finding each of its files from the top.
        found = Tree(self.location.path).scan(prefix=f"{name}/".removeprefix("./"))
        return {f"{prefix}/{inner}": found[inner] for inner in self.written if inner in found}

    def _write_file(self, content: Iterable[bytes], size: int, mode: int | None) -> None:
        tree, name = self.location.tree, self.location.name
        status = tree.status(name)
        if status and not stat.S_ISREG(status.mode):
            raise NotAFileError(name)
        self._make_way({name: size})
        tree.write(name, content, mode)
        self.written.append(name)

    def _copy_folder(self, source: Tree) -> None:
        """Leave out the links that lead out of it, and the workspaces when it holds them."""
        found = source.scan(lambda name: name.endswith(WORKSPACE_SUFFIX), strict=True)
        for link in outward_links(source, found):
            del found[link]
        tree, prefix = self.location.tree, f"{self.location.name}/".removeprefix("./")
        self._make_way({prefix + name: status.size for name, status in found.items()})
        tree.make_folder(self.location.name)
        for name, status in found.items():
            if stat.S_ISDIR(status.mode):
                tree.make_folder(prefix + name)
            elif os.path.isabs(status.target):
                tree.link(prefix + name, os.path.relpath(status.target, (source.root / name).parent))
            elif status.target:
                tree.link(prefix + name, status.target)
            elif stat.S_ISREG(status.mode):
                with source.open(name) as content:
                    tree.write(prefix + name, pieces_of(content), status.mode | 0o600)
            self.written.append(prefix + name)
        if prefix and not found:
            self.written.append(self.location.name)

    def _make_way(self, sizes: Mapping[str, int]) -> None:
        """Check that these files fit, and keep what someone has put straight into their places."""
        if self.location.prefix is None:
            return
        full = {f"{self.location.prefix}/{name}": size for name, size in sizes.items()}
        self.local.require_room(full)
        if self.location.tree.status(self.location.name):
            self.local.save_before_replacing(full)


@contextlib.contextmanager
def changing(
    paths: WorkspacePaths, project: Path | None, max_bytes: int, name: str, author: Author
) -> Iterator[Change]:
    """Lock a workspace with its latest files in place, and store what the block writes."""
    with access.writing(paths), access.opened(paths, max_bytes) as local:
        local.fetch()
        change = Change(local, name, names.locate(paths, project, name))
        make_private_folder(change.location.tree.root)
        yield change
        if change.location.prefix is None:
            return
        found = change.statuses()
        try:
            local.save(author, found, is_whole=False)
        except OSError as error:
            if paths.is_remote:
                raise
            logger.warning("%r was written, but no version of it could be kept: %s", name, error)
        for clashing, other in local.set_aside.items():
            logger.warning("Two wrote %r at once. The other content is in %r.", *map(names.shown, (clashing, other)))
