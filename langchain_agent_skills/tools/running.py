"""The tools `run_skill_script` and `run_workspace_command`. What they ask for is done in `runs/`."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainValidator, WithJsonSchema

from langchain_agent_skills import prompts
from langchain_agent_skills.runs import ApprovalForm, Arguments, CommandCall, ScriptCall, parse_arguments, perform
from langchain_agent_skills.thread import Caller
from langchain_agent_skills.tools.spec import Parameters, Reply, ToolSpec, as_json_text

Timeout = Annotated[
    float | None, Field(gt=0, le=prompts.processes.LONGEST_TIMEOUT, description=prompts.processes.TIMEOUT)
]
Background = Annotated[bool, Field(description=prompts.processes.BACKGROUND)]


class ScriptParameters(Parameters):
    """The parameters of `run_skill_script`."""

    skill_name: str
    script_name: str
    args: Annotated[
        Arguments,
        PlainValidator(parse_arguments),
        WithJsonSchema({"type": "array", "items": {"type": "string"}}),
        Field(description=prompts.tools.ARGS),
    ] = []  # noqa: RUF012
    stdin: Annotated[str | None, BeforeValidator(as_json_text)] = None
    cwd: Annotated[
        str,
        BeforeValidator(lambda value: value or "workspace"),
        Field(description=prompts.tools.CWD),
    ] = "workspace"
    timeout: Timeout = None
    background: Background = False

    def as_call(self) -> ScriptCall:
        """Return them as the plain data that a run starts from."""
        return ScriptCall(
            skill_name=self.skill_name,
            script_name=self.script_name,
            args=self.args,
            stdin=self.stdin,
            cwd=self.cwd,
            timeout=self.timeout,
            background=self.background,
        )


class CommandParameters(Parameters):
    """The parameters of `run_workspace_command`."""

    command: str = Field(min_length=1)
    skill_name: str | None = Field(None, description=prompts.tools.COMMANDS_SKILL)
    timeout: Timeout = None
    background: Background = False

    def as_call(self) -> CommandCall:
        """Return them as the plain data that a run starts from."""
        return CommandCall(
            command=self.command, skill_name=self.skill_name, timeout=self.timeout, background=self.background
        )


async def _run_script(caller: Caller, parameters: ScriptParameters) -> Reply:
    return await perform(caller, parameters.as_call(), approval_form(RUN_SCRIPT, parameters))


async def _run_command(caller: Caller, parameters: CommandParameters) -> Reply:
    return await perform(caller, parameters.as_call(), approval_form(RUN_COMMAND, parameters))


async def run_command(caller: Caller, command: str, timeout: float | None, max_output: int | None) -> Reply:
    """Run a command for another library's tool, by the same path and with limits of its own."""
    parameters = RUN_COMMAND.parse({"command": command})
    call = replace(parameters.as_call(), timeout=timeout, max_output=max_output)
    return await perform(caller, call, approval_form(RUN_COMMAND, parameters))


def approval_form(tool: ToolSpec[Any], parameters: Parameters) -> ApprovalForm:
    """Return how a call of `tool` is put to the person who approves it."""
    args = parameters.model_dump(exclude_unset=True)
    return ApprovalForm(tool.name, args, read_edit=lambda edited: tool.parse(edited).as_call())


RUN_SCRIPT = ToolSpec(
    "run_skill_script",
    prompts.tools.RUN_SCRIPT,
    ScriptParameters,
    _run_script,
    workspace_use="exclusive",
    runs_code=True,
)
RUN_COMMAND = ToolSpec(
    "run_workspace_command",
    prompts.tools.RUN_COMMAND,
    CommandParameters,
    _run_command,
    workspace_use="exclusive",
    runs_code=True,
)
