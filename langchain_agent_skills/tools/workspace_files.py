"""The tools that read, write and edit a workspace's files."""

import asyncio
import contextlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

from pydantic import Field, ValidationInfo, field_validator

from langchain_agent_skills import prompts
from langchain_agent_skills._util import Content, read_bounded, sniff
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.sandbox import masked
from langchain_agent_skills.thread import Caller, CallFiles, files_of, take_turn, worded_errors
from langchain_agent_skills.tools.spec import Offset, P, Parameters, Reply, ToolSpec, as_json_text
from langchain_agent_skills.workspace import AgentFiles, Change, Workspace

_JSON_FILES = (".json", ".jsonl", ".ndjson", ".geojson", ".ipynb", ".webmanifest")
_LINE_END = r"(?>\r\n?|\n)"


class PathParameters(Parameters):
    path: str = Field(pattern=r"^[^\x00]*$")


class ReadParameters(PathParameters):
    offset: Offset = 0


class WriteParameters(PathParameters):
    content: str

    @field_validator("content", mode="before")
    @classmethod
    def _json_for_a_json_file(cls, content: Any, info: ValidationInfo) -> Any:
        is_json = info.data.get("path", "").lower().endswith(_JSON_FILES)
        return as_json_text(content) if is_json else content


class EditParameters(PathParameters):
    old_text: str = Field(min_length=1, description=prompts.files.OLD_TEXT)
    new_text: str


@dataclass(frozen=True)
class FileAccess:
    """The caller's files as a model may use them. Every method blocks."""

    files: CallFiles
    credentials: tuple[str, ...]
    own: AgentFiles | None
    """The copy of an agent that runs beside others."""

    def listing(self, folder: str = ".") -> list[str]:
        """List the files below a folder."""
        if self.own and (location := self.own.locate(folder)):
            return self.own.files(location)
        workspace, folder = self._find(folder)
        return workspace.files(folder)

    def real_path(self, name: str) -> Path:
        """Return where a name lies on this machine, or raise `SkillError` if it leads outside."""
        location = self.own.locate(name) if self.own else None
        workspace, found = self._find(name)
        return location.path if location else workspace.resolve(found)

    def is_folder(self, name: str) -> bool:
        """Tell whether a name is a folder's."""
        path = self.real_path(name)
        if path.is_dir() or name.rstrip("/") in ("~", "/tmp"):
            return True
        # It may be a folder in the HOME or `/tmp` of a skill's scripts.
        return not path.exists() and bool(self.listing(name))

    def open(self, name: str) -> BinaryIO:
        """Open a file for reading. Nothing in it is masked."""
        if self.own and self.own.locate(name):
            return self.own.open(name)
        workspace, name = self._find(name)
        return workspace.open(name)

    def read(self, name: str) -> bytes:
        """Return a file's content, with credentials masked."""
        try:
            with self.open(name) as file:
                return self.shown(read_bounded(file, name))
        except FileNotFoundError:
            raise SkillError(prompts.files.no_such_file(name, self.listing())) from None

    def shown(self, data: bytes) -> bytes:
        """Return what a model may see of a file's content."""
        return masked(data, self.credentials)

    @contextlib.contextmanager
    def changing(self, name: str) -> Iterator[Change]:
        """Lock a file to change it."""
        with self._locked(name) as change:
            yield change
        self.files.note_outputs([change.shown_name], (), self.held)

    def _locked(self, name: str) -> contextlib.AbstractContextManager[Change]:
        if self.own and (location := self.own.locate(name)):
            return self.own.changing(name, location)
        return self.files.opened.changing(name, self.files.skill_places())

    @property
    def held(self) -> dict[str, str]:
        """Why the gate held back each of this call's changes, by name."""
        return self.files.opened.held | (self.own.held if self.own else {})

    def _find(self, name: str) -> tuple[Workspace, str]:
        """Return the files that have a name, and the name there. Of a project, a model reads the copy."""
        workspace, project = self.files.as_the_model_reads(), self.files.opened.project
        if project is None:
            return workspace, name
        name = project.name_in_copy(name)
        if package_file := project.package_file(name):
            return workspace, str(package_file)
        return replace(workspace, project=project.folder), name


async def file_access(caller: Caller) -> FileAccess:
    """Open the caller's workspace for a tool that reads or writes a file."""
    files = await files_of(caller)
    await files.open()
    return FileAccess(files, await files.credentials(), await files.own_copy())


def _read(access: FileAccess, parameters: ReadParameters) -> Content:
    name = parameters.path
    if access.is_folder(name):
        listing = prompts.files.listing(access.listing(name), name)
        return prompts.pages.page(listing, parameters.offset) or prompts.files.EMPTY_FOLDER
    return prompts.pages.present(access.read(name), name, parameters.offset)


def _write(access: FileAccess, parameters: WriteParameters) -> Content:
    with access.changing(parameters.path) as change:
        change.write(parameters.content.encode())
    return prompts.files.wrote(parameters.path, len(parameters.content))


def _edit(access: FileAccess, parameters: EditParameters) -> Content:
    name = parameters.path
    access.read(name)  # for its errors, which name similar files
    with access.changing(name) as change:
        data = change.read()
        if data is None:
            raise SkillError(prompts.files.belongs_to_scripts(name))
        shown = access.shown(data)
        if shown != data:  # tried on this first, so that no guess at a masked credential is answered
            _replaced(shown, parameters)
        change.write(_replaced(data, parameters))
    return prompts.files.edited(name)


def _replaced(data: bytes, parameters: EditParameters) -> bytes:
    encoding = sniff(data)[0]
    if encoding is None:
        raise SkillError(prompts.files.is_binary(parameters.path))
    if encoding == "ascii":
        encoding = "utf-8"
    text = data.decode(encoding)
    # The model was shown plain line ends, whatever the file has.
    lines = re.split(_LINE_END, parameters.old_text)
    around = re.split(_LINE_END.join(map(re.escape, lines)), text)
    if len(around) != 2:
        raise SkillError(prompts.files.not_once(parameters.path, len(around) - 1))
    first_line_end = re.search(_LINE_END, text[:10_000])
    line_end = first_line_end[0] if first_line_end else "\n"
    return re.sub(_LINE_END, line_end, parameters.new_text).join(around).encode(encoding)


def _with_notes(content: Content, notes: list[str]) -> Content:
    lines = [prompts.files.as_note(note) for note in notes]
    if isinstance(content, str):
        return "\n".join([content, *lines])
    return [*content, *({"type": "text", "text": line} for line in lines)]


def _file_action(name: str, about: str, parameters: type[P], work: Callable[[FileAccess, P], Content]) -> ToolSpec[P]:
    async def act(caller: Caller, values: P) -> Reply:
        await take_turn(caller)
        access = await file_access(caller)
        files = access.files
        with worded_errors():
            content = await asyncio.to_thread(work, access, values)
        await asyncio.to_thread(files.opened.mark_used)
        artifact = values.model_dump(include={"path"}) | files.remember()
        if access.held:
            artifact["held"] = list(access.held)
        held = prompts.held.notes(access.held)
        return _with_notes(content, [*files.notes(), *held]), artifact

    return ToolSpec(name, about, parameters, act, workspace_use="exclusive")


READ_FILE = _file_action("read_workspace_file", prompts.files.READ_TOOL, ReadParameters, _read)
WRITE_FILE = _file_action("write_workspace_file", prompts.files.WRITE_TOOL, WriteParameters, _write)
EDIT_FILE = _file_action("edit_workspace_file", prompts.files.EDIT_TOOL, EditParameters, _edit)
