"""A toolkit with one workspace, which takes the attached files and gives up the outputs at the end."""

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
    def __init__(self, toolkit: SkillToolkit, files: list[Path]) -> None:
        if len({file.name for file in files}) < len(files):
            raise SkillError("Two attached files have the same name. Rename one.")
        self.toolkit, self.workspace = toolkit, toolkit.workspace(THREAD)
        self.attached = [self.workspace.add(file) for file in files]
        self.outputs: list[Path] = []
        self._before = self.workspace.snapshot()

    def save_outputs(self, folder: Path | None) -> None:
        """Copy out the files that are new or changed."""
        now = self.workspace.snapshot()
        for name in (name for name in self.workspace.files() if now[name] != self._before.get(name)):
            if not self.workspace.resolve(name).is_file():  # a pipe or a socket
                continue
            # Git, `pack` and the search for skills all pass over a workspace.
            folder = (
                folder or Workspace(Path(".skill-workspaces"), f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4()}").path
            )
            (target := folder.absolute() / name).parent.mkdir(parents=True, exist_ok=True)
            with self.workspace.open(name) as content, target.open("wb") as copy:
                shutil.copyfileobj(content, copy)
            self.outputs.append(target)
            note(f"Output: {target}")


@contextmanager
def open_session(
    sources: Sources, files: Files, output: Path | None, grants: Grants, unconfined: bool, **options: Any
) -> Iterator[Session]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as root:
        runner = SubprocessRunner() if unconfined else None
        session = Session(open_toolkit(sources, grants, runner=runner, workspace_root=root, **options), files or [])
        if output:  # now, so that a wrong path costs no work
            output.mkdir(parents=True, exist_ok=True)
        try:
            yield session
        finally:
            session.save_outputs(output)
