"""The tools that read, write and edit a workspace's files."""

import asyncio
import contextlib
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from pydantic import Field

from langchain_agent_skills import prompts
from langchain_agent_skills._util import Content, not_found, read_bounded, sniff
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.sandbox import Project
from langchain_agent_skills.skill import project as project_rules
from langchain_agent_skills.thread import (
    Caller,
    Visit,
    clashes,
    credentials_for,
    guarded_skills,
    masked,
    take_turn,
    visit,
)
from langchain_agent_skills.tools.spec import Offset, P, Parameters, Reply, ToolSpec
from langchain_agent_skills.workspace import Change, access, names

_LINE_END = r"(?>\r\n?|\n)"


class PathParameters(Parameters):
    path: str = Field(pattern=r"^[^\x00]*$")


class ReadParameters(PathParameters):
    offset: Offset = 0


class WriteParameters(PathParameters):
    content: str


class EditParameters(PathParameters):
    old_text: str = Field(min_length=1, description="Text that occurs exactly once")
    new_text: str


@dataclass(frozen=True)
class FileAccess:
    """The caller's files as a model may use them. Every method blocks."""

    caller: Caller
    opened: Visit
    credentials: tuple[str, ...]

    def read(self, name: str) -> bytes:
        """Return a file's content, with credentials masked."""
        try:
            with self.opened.workspace.open(name) as file:
                return self.shown(name, read_bounded(file, name))
        except FileNotFoundError:
            raise SkillError(not_found(name, self.opened.workspace.files(), "workspace file")) from None

    def shown(self, name: str, data: bytes) -> bytes:
        """Return what a model may see of a file's content."""
        workspace = self.opened.workspace
        if workspace.project and (path := workspace.resolve(name)).name == "config":
            cleaned = Project(str(workspace.project)).cleaned.get(str(path))  # git's, which may hold a token
            data = data if cleaned is None else cleaned.encode()
        return masked(data, self.credentials)

    @contextlib.contextmanager
    def changing(self, name: str) -> Iterator[Change]:
        """Lock a file to change it, unless a project keeps it from the model. No parallel agent's edit is undone."""
        with self.opened.workspace.changing(name, self.opened.author) as change:
            if change.location.prefix is None and self._is_guarded(name, change.location):
                raise SkillError(prompts.files.read_only(name))
            yield change
        self.opened.history = change.mirror.history  # a busy worker may have read it anew meanwhile
        self.opened.notes += clashes(change.mirror)

    def _is_guarded(self, typed: str, location: names.Location) -> bool:
        project, path = location.tree.root, location.path
        if project_rules.is_read_only(typed) or project_rules.is_read_only(location.name):
            return True
        if ".git" in location.name.lower().split("/"):  # git itself writes there, in a command
            return True
        if path.exists() and not os.access(path, os.W_OK):
            return True
        guarded = (*map(str, guarded_skills(self.caller, project)), *Project(str(project)).read_only)
        return any(path.is_relative_to(folder) for folder in guarded)


async def file_access(caller: Caller) -> FileAccess:
    """Open the caller's workspace for a tool that reads or writes a file."""
    opened = await visit(caller)
    return FileAccess(caller, opened, await credentials_for(caller, opened))


def _read(files: FileAccess, parameters: ReadParameters) -> Content:
    workspace, name = files.opened.workspace, parameters.path
    is_folder = workspace.resolve(name).is_dir() or name.rstrip("/") in ("~", "/tmp")
    if is_folder or (not workspace.resolve(name).exists() and workspace.files(name)):
        return (
            prompts.pages.page(prompts.files.listing(workspace.files(name), name), parameters.offset)
            or "(empty folder)"
        )
    return prompts.pages.present(files.read(name), name, parameters.offset)


def _write(files: FileAccess, parameters: WriteParameters) -> Content:
    with files.changing(parameters.path) as change:
        change.write(parameters.content.encode())
    return f"Wrote {len(parameters.content):,} characters to {parameters.path}."


def _edit(files: FileAccess, parameters: EditParameters) -> Content:
    name = parameters.path
    files.read(name)  # for its errors, which name similar files
    with files.changing(name) as change:
        if change.location.tree.status(change.location.name) is None:
            raise SkillError(f"{name} belongs to a skill's scripts, and only they can change it.")
        with change.location.tree.open(change.location.name) as file:
            data = read_bounded(file, name)
        shown = files.shown(name, data)
        if shown != data:  # tried on this first, so that no guess at a masked credential is answered
            _replaced(shown, parameters)
        change.write(_replaced(data, parameters))
    return f"Edited {name}."


def _replaced(data: bytes, parameters: EditParameters) -> bytes:
    encoding = sniff(data)[0]
    if encoding is None:
        raise SkillError(f"{parameters.path} is a binary file. Change it with a script or a command.")
    if encoding == "ascii":
        encoding = "utf-8"
    text = data.decode(encoding)
    # The model was shown plain line ends, whatever the file has.
    lines = re.split(_LINE_END, parameters.old_text)
    around = re.split(_LINE_END.join(map(re.escape, lines)), text)
    if len(around) != 2:
        advice = "Include more of the text around it." if around[1:] else "Read the file and copy the text exactly."
        raise SkillError(f"old_text occurs {len(around) - 1} times in {parameters.path}. {advice}")
    line_end = [*re.findall(_LINE_END, text[:10_000]), "\n"][0]
    return re.sub(_LINE_END, line_end, parameters.new_text).join(around).encode(encoding)


def _with_notes(content: Content, notes: list[str]) -> Content:
    lines = [f"Note: {note}" for note in notes]
    if isinstance(content, str):
        return "\n".join([content, *lines])
    return [*content, *({"type": "text", "text": line} for line in lines)]


def _file_action(name: str, about: str, parameters: type[P], work: Callable[[FileAccess, P], Content]) -> ToolSpec[P]:
    async def act(caller: Caller, values: P) -> Reply:
        await take_turn(caller)
        files = await file_access(caller)
        content = await asyncio.to_thread(work, files, values)
        await asyncio.to_thread(access.mark_used, files.opened.workspace.place, files.opened.history)
        return _with_notes(content, files.opened.notes), values.model_dump(include={"path"}) | files.opened.artifact()

    return ToolSpec(name, about, parameters, act, workspace_use="exclusive")


READ_FILE = _file_action(
    "read_workspace_file",
    'Read a text file or look at an image in the workspace, which holds the user\'s files. A folder or "." is listed.',
    ReadParameters,
    _read,
)
WRITE_FILE = _file_action("write_workspace_file", "Write a text file in the workspace.", WriteParameters, _write)
EDIT_FILE = _file_action("edit_workspace_file", "Replace a piece of text in a workspace file.", EditParameters, _edit)
