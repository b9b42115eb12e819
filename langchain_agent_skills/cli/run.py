"""`run`: one script, by the path that an agent's call takes. `show` uses `call_tool`, and `chat` the session."""

import re
import stat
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
from langchain_agent_skills._util import is_hidden, is_read_only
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
from langchain_agent_skills.workspace import ATTACHMENTS_IN_A_PROJECT, FileChange, PrivateCopy, Tree, pass_gate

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
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Let outputs replace files in that folder.")] = False,
    grants: Grants = None,
    unconfined: Unconfined = False,
    as_json: Json = False,
) -> None:
    """Run one script exactly as an agent would, and print what the model would get."""
    skill, sources = name_and_sources(skill, sources)
    given = stdin.read() if stdin else None
    with open_session(sources, files, output, grants, unconfined, overwrite=overwrite) as session:
        try:
            result = session.toolkit.run(skill, script, args or [], stdin=given, thread_id=THREAD)
        except NoSandboxError as error:
            raise SkillError(f"{error} On the command line, that is --unconfined.") from None
        if not as_json:
            say(result.text)
    report = {key: value for key, value in result.artifact.items() if key != "workspace"}
    if as_json:
        say_json({**report, "text": result.text, "outputs": session.outputs})
    # A missing right shows only as a failure, or as advice that is worded for an application.
    if report["exit_code"] != 0 or report["hint"] or report["notes"]:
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
        raise SkillError(str(refusal.__cause__ or refusal)) from None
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

    def save_outputs(self, folder: Path | None, *, overwrite: bool = False) -> None:
        """Copy out the files that are new or changed. Those of a project stay where they are.

        What the gate keeps out of the user's folder goes to a new one.
        """
        names = [name for name in self._output_names() if self.workspace.resolve(name).is_file()]  # no pipe or socket
        if not names:
            return
        with tempfile.TemporaryDirectory() as scratch:
            target = Tree((folder or _new_output_folder()).resolve(), is_ours=False)
            copy = PrivateCopy(target, Path(scratch))
            inner_names = {name: re.sub("^~/", "home/", name).lstrip("/").removeprefix("./") for name in names}
            if overwrite:
                present = {inner: target.status(inner) for inner in inner_names.values()}
                copy.refresh(
                    {inner: status for inner, status in present.items() if status and stat.S_ISREG(status.mode)}
                )
            for name, inner in inner_names.items():
                with self.workspace.open(name) as content:
                    copy.tree.write(inner, content)
            held = {each.name for each in pass_gate(copy, _rule_for_outputs if folder else lambda _: None).held}
            elsewhere = Tree(_new_output_folder()) if held else target
            for inner in inner_names.values():
                if inner in held:
                    note(f"Kept out of {folder}, where it would replace a file or be run unasked: {inner}")
                    with copy.tree.open(inner) as content:
                        elsewhere.write(inner, content)
                self.outputs.append((elsewhere if inner in held else target).root / inner)
                note(f"Output: {self.outputs[-1]}")

    def _output_names(self) -> list[str]:
        elsewhere = [*self.workspace.files("/tmp"), *self.workspace.files("~")]
        given = {name.replace(ATTACHMENTS_IN_A_PROJECT, "/tmp/attachments", 1) for name in self.attached}
        names = [name for name in elsewhere if name not in given and "/." not in name]  # no programs' settings
        if self._is_project:
            return names
        now = self.workspace.snapshot()
        return names + [name for name in self.workspace.files() if now.get(name) != self._before.get(name)]

    def _attach(self, file: Path) -> str:
        if self._is_project:  # which must not gain a file that no one asked for
            return self.workspace.add(file, f"{ATTACHMENTS_IN_A_PROJECT}/{file.absolute().name}")
        return self.workspace.add(file)


def _rule_for_outputs(change: FileChange) -> str | None:
    """The folder may be a repository, and a file named HEAD can turn any folder into one."""
    parts = change.name.lower().split("/")
    is_gits = ".git" in parts or parts[-1] in ("head", ".gitattributes", ".gitignore")
    return "runs_unasked" if is_gits or is_read_only(change.name) or is_hidden(change.name) else None


def _new_output_folder() -> Path:
    """Return a new workspace's folder, because git, `pack` and the search for skills all pass over those."""
    return Workspace(Path(".skill-workspaces"), f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4()}").path


@contextmanager
def open_session(
    sources: Sources,
    files: Files,
    output: Path | None,
    grants: Grants,
    unconfined: bool,
    *,
    overwrite: bool = False,
    **options: Any,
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
            session.save_outputs(output, overwrite=overwrite)
