"""The tools that read, write and edit a workspace's files."""

import asyncio
import re
from collections.abc import Callable

from pydantic import Field

from langchain_agent_skills._util.content import Content, folder_listing, page, present, read_bounded, sniff
from langchain_agent_skills._util.locks import Lock
from langchain_agent_skills._util.names import not_found
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.tools.context import CallContext
from langchain_agent_skills.tools.order import take_turn
from langchain_agent_skills.tools.spec import Offset, P, Parameters, Reply, ToolSpec
from langchain_agent_skills.tools.workspaces import workspace_of
from langchain_agent_skills.workspace.folder import Workspace

_LINE_END = r"(?>\r\n?|\n)"
# Parallel agents may edit one file at once, and neither may undo the other.
_writing = Lock()


class PathParameters(Parameters):
    path: str = Field(pattern=r"^[^\x00]*$")


class ReadParameters(PathParameters):
    offset: Offset = 0


class WriteParameters(PathParameters):
    content: str


class EditParameters(PathParameters):
    old_text: str = Field(min_length=1, description="Text that occurs exactly once")
    new_text: str


def _read(workspace: Workspace, parameters: ReadParameters) -> Content:
    path = workspace.resolve(parameters.path)
    if path.is_dir():
        listing = folder_listing(workspace.files(), path.relative_to(workspace.path).as_posix())
        return page(listing, parameters.offset) or "(empty folder)"
    return present(_bytes(workspace, parameters.path), parameters.path, parameters.offset)


def _write(workspace: Workspace, parameters: WriteParameters) -> Content:
    with _writing:
        workspace.write(parameters.path, parameters.content)
    return f"Wrote {len(parameters.content):,} characters to {parameters.path}."


def _edit(workspace: Workspace, parameters: EditParameters) -> Content:
    with _writing:
        data = _bytes(workspace, parameters.path)
        if (encoding := sniff(data)[0]) is None:
            raise SkillError(f"{parameters.path} is a binary file. Change it with a script or a command.")
        encoding = "utf-8" if encoding == "ascii" else encoding
        text = data.decode(encoding)
        # The model was shown plain line ends, whatever the file has.
        lines = re.split(_LINE_END, parameters.old_text)
        around = re.split(_LINE_END.join(map(re.escape, lines)), text)
        if len(around) != 2:
            advice = "Include more of the text around it." if around[1:] else "Read the file and copy the text exactly."
            raise SkillError(f"old_text occurs {len(around) - 1} times in {parameters.path}. {advice}")
        line_end = [*re.findall(_LINE_END, text[:10_000]), "\n"][0]
        new = re.sub(_LINE_END, line_end, parameters.new_text)
        workspace.write(parameters.path, new.join(around).encode(encoding))
    return f"Edited {parameters.path}."


def _bytes(workspace: Workspace, name: str) -> bytes:
    try:
        with workspace.open(name) as file:
            return read_bounded(file, name)
    except FileNotFoundError:
        raise SkillError(not_found(name, workspace.files(), "workspace file")) from None


def _file_action(name: str, about: str, parameters: type[P], work: Callable[[Workspace, P], Content]) -> ToolSpec[P]:
    async def act(caller: CallContext, values: P) -> Reply:
        await take_turn(caller)
        return await asyncio.to_thread(work, workspace_of(caller), values), values.model_dump(include={"path"})

    return ToolSpec(name, about, parameters, act, workspace_use="exclusive")


READ_FILE = _file_action(
    "read_workspace_file",
    'Read a text file or look at an image in the workspace, which holds the user\'s files. A folder or "." is listed.',
    ReadParameters,
    _read,
)
WRITE_FILE = _file_action("write_workspace_file", "Write a text file in the workspace.", WriteParameters, _write)
EDIT_FILE = _file_action("edit_workspace_file", "Replace a piece of text in a workspace file.", EditParameters, _edit)
