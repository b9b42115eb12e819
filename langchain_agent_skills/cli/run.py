"""`run`: one script, through the tool that an agent calls."""

from typing import Annotated, Any

import typer
from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.prebuilt import ToolRuntime

from langchain_agent_skills import SkillError, SkillToolkit
from langchain_agent_skills.cli.conversation import THREAD
from langchain_agent_skills.cli.options import SOURCES_HELP, Files, Grants, Json, Output, Unconfined, name_and_sources
from langchain_agent_skills.cli.session import open_session
from langchain_agent_skills.cli.terminal import note, say, say_json
from langchain_agent_skills.thread import KEY, Load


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
    if "granted(" in " ".join([report["hint"] or "", *report["notes"]]):
        note("On the command line, give a file with --file and a right with --grant.")
    raise typer.Exit(0 if report["exit_code"] == 0 else 1)


def call_tool(toolkit: SkillToolkit, name: str, /, **args: Any) -> ToolMessage:
    """Call a tool as a model would. A call that it refuses is the command's error."""
    tool = next(tool for tool in toolkit.middleware().tools if tool.name == name)
    config: RunnableConfig = {"configurable": {"thread_id": THREAD}}
    # The user named the skill, which also reaches one that is hidden from models until then.
    state = {"messages": [], KEY: {"skills": [Load(name=args["skill_name"], id=None)]}}
    runtime: ToolRuntime[None, Any] = ToolRuntime(state, None, config, lambda _: None, name, None)
    call = ToolCall(name=name, args={**args, "runtime": runtime}, id=name, type="tool_call")
    message: ToolMessage = tool.invoke(call, config)
    if message.status == "error" and not message.artifact:
        advice = " On the command line, that is --unconfined." if "SubprocessRunner" in message.text else ""
        raise SkillError(message.text.removeprefix("Error: ") + advice)
    return message
