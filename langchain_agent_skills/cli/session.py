"""A toolkit with one workspace, which takes the attached files and gives up the outputs at the end."""

import re
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from langchain_agent_skills import SkillError, SkillToolkit, SubprocessRunner, Workspace
from langchain_agent_skills.cli.conversation import THREAD
from langchain_agent_skills.cli.options import Files, Grants, Sources, open_toolkit
from langchain_agent_skills.cli.terminal import note


class Session:
    """One workspace, the names of the files attached to it, and the paths of its outputs."""

    def __init__(self, toolkit: SkillToolkit, files: list[Path], is_project: bool) -> None:
        if len({file.name for file in files}) < len(files):
            raise SkillError("Two attached files have the same name. Rename one.")
        self.toolkit, self.workspace = toolkit, toolkit.workspace(THREAD)
        self._is_project = is_project
        self.attached = [self._attach(file) for file in files]
        self.outputs: list[Path] = []
        self._before = {} if is_project else self.workspace.snapshot()

    def save_outputs(self, folder: Path | None) -> None:
        """Copy out the files that are new or changed. Those of a project stay where they are."""
        for name in self._output_names():
            if not self.workspace.resolve(name).is_file():  # a pipe or a socket
                continue
            folder = folder or _new_output_folder()
            target = folder.absolute() / re.sub("^~/", "home/", name).lstrip("/")
            target.parent.mkdir(parents=True, exist_ok=True)
            with self.workspace.open(name) as content, target.open("wb") as copy:
                shutil.copyfileobj(content, copy)
            self.outputs.append(target)
            note(f"Output: {target}")

    def _output_names(self) -> list[str]:
        elsewhere = [*self.workspace.files("/tmp"), *self.workspace.files("~")]
        names = [name for name in elsewhere if name not in self.attached and "/." not in name]  # no programs' settings
        if self._is_project:
            return names
        now = self.workspace.snapshot()
        return names + [name for name in self.workspace.files() if now.get(name) != self._before.get(name)]

    def _attach(self, file: Path) -> str:
        if self._is_project:  # which must not gain a file that no one asked for
            return self.workspace.add(file, f"/tmp/{file.absolute().name}")
        return self.workspace.add(file)


def _new_output_folder() -> Path:
    """Return a new workspace's folder, because git, `pack` and the search for skills all pass over those."""
    return Workspace(Path(".skill-workspaces"), f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4()}").path


@contextmanager
def open_session(
    sources: Sources, files: Files, output: Path | None, grants: Grants, unconfined: bool, **options: Any
) -> Iterator[Session]:
    """Make a toolkit with `options` in a temporary folder, and save its outputs when the block ends."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as root:
        runner = SubprocessRunner() if unconfined else None
        toolkit = open_toolkit(sources, grants, runner=runner, workspace_root=root, **options)
        session = Session(toolkit, files or [], is_project=options.get("project") is not None)
        if output:  # now, so that a wrong path costs no work
            output.mkdir(parents=True, exist_ok=True)
        try:
            yield session
        finally:
            session.save_outputs(output)
