"""The tool `manage_process`. It takes the path of a run, so input is approved and audited like one."""

from typing import Annotated, Literal

from pydantic import BeforeValidator

from langchain_agent_skills import prompts
from langchain_agent_skills.runs import ProcessCall, perform
from langchain_agent_skills.thread import Caller
from langchain_agent_skills.tools.running import approval_form
from langchain_agent_skills.tools.spec import Parameters, Reply, ToolSpec, as_json_text


class ProcessParameters(Parameters):
    """The parameters of `manage_process`."""

    process_id: str
    action: Literal["output", "input", "stop"]
    text: Annotated[str | None, BeforeValidator(as_json_text)] = None

    def as_call(self) -> ProcessCall:
        """Return them as the plain data that a run starts from."""
        return ProcessCall(process_id=self.process_id, action=self.action, text=self.text)


async def _manage(caller: Caller, parameters: ProcessParameters) -> Reply:
    return await perform(caller, parameters.as_call(), approval_form(MANAGE_PROCESS, parameters))


MANAGE_PROCESS = ToolSpec(
    "manage_process",
    prompts.processes.MANAGE,
    ProcessParameters,
    _manage,
    workspace_use="exclusive",
    runs_code=True,
)
