"""`run`: one script, through the tool that an agent calls. `show` shares that call, and `chat` the session."""

import re
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import ToolException
from langgraph.prebuilt import ToolRuntime

from langchain_agent_skills import SkillError, SkillToolkit, SubprocessRunner, Workspace
from langchain_agent_skills.cli.options import (
    SOURCES_HELP,
    Files,
    Grants,
    Json,
    Output,
    Sources,
    Unconfined,
    name_and_sources,
    open_toolkit,
)
from langchain_agent_skills.cli.terminal import note, say, say_json
from langchain_agent_skills.errors import NoSandboxError
from langchain_agent_skills.thread import KEY, Load

THREAD = "cli"


def run(
    skill: str,
    script: str,
    args: Annotated[list[str] | None, typer.Argument(help="The script's arguments, after --.")] = None,
    sources: Annotated[list[str] | None, typer.Option("--source", "-s", help=SOURCES_HELP)] = None,
    stdin: Annotated[
        typer.FileText | None, typer.Option(encoding="utf-8-sig", help="A file for the script's stdin, or - for ours.")
    ] = None,
    files: Files = None,
    output: Output = None,
    grants: Grants = None,
    unconfined: Unconfined = False,
    as_json: Json = False,
) -> None:
    """Run one script exactly as an agent would, and print what the model would get."""
    skill, sources = name_and_sources(skill, sources)
    call = {"skill_name": skill, "script_name": script, "args": args or [], "stdin": stdin.read() if stdin else None}
    with open_session(sources, files, output, grants, unconfined) as session:
        message = call_tool(session.toolkit, "run_skill_script", **call)
        if not as_json:
            say(message.text)
    report = {key: value for key, value in message.artifact.items() if key != "workspace"}
    if as_json:
        say_json({**report, "text": message.text, "outputs": session.outputs})
    if report["hint"] or report["notes"]:  # their advice is worded for an application
        note("On the command line, give a file with --file and a right with --grant.")
    raise typer.Exit(0 if report["exit_code"] == 0 else 1)


def call_tool(toolkit: SkillToolkit, name: str, /, **args: Any) -> ToolMessage:
    """Call a tool as a model would. A call that it refuses is the command's error."""
    tools = {tool.name: tool for tool in toolkit.middleware().tools}
    tool = tools[name].model_copy(update={"handle_tool_error": False})
    config: RunnableConfig = {"configurable": {"thread_id": THREAD}}
    # The user named the skill, which also reaches one that is hidden from models until then.
    state = {"messages": [], KEY: {"skills": [Load(name=args["skill_name"], id=None)]}}
    runtime: ToolRuntime[None, Any] = ToolRuntime(state, None, config, lambda _: None, name, None)
    call = ToolCall(name=name, args={**args, "runtime": runtime}, id=name, type="tool_call")
    try:
        message: ToolMessage = tool.invoke(call, config)
    except ToolException as refusal:
        cause = refusal.__cause__ or refusal
        if isinstance(cause, NoSandboxError):
            raise SkillError(f"{cause} On the command line, that is --unconfined.") from None
        raise SkillError(str(cause)) from None
    return message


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
