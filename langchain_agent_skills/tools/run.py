"""The tools that run something: resolve, check, approve, run."""

from collections.abc import Awaitable, Callable

from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.tools.approval import ask, run_once
from langchain_agent_skills.tools.context import CallContext
from langchain_agent_skills.tools.jobs import CommandParameters, Job, ScriptParameters, command_job, script_job
from langchain_agent_skills.tools.order import after_earlier_calls
from langchain_agent_skills.tools.spec import P, Reply, ToolSpec


def _run_action(
    name: str, about: str, parameters: type[P], prepare: Callable[[CallContext, P], Awaitable[Job]]
) -> ToolSpec[P]:
    async def act(caller: CallContext, values: P) -> Reply:
        job = await prepare(caller, values)
        if job.uses_workspace:
            await after_earlier_calls(caller)
        answer = await ask(caller, job, name, values.model_dump(exclude_unset=True))
        if answer is None:
            return await job.run()
        (decision, is_current), note = answer, ""
        if decision["type"] == "respond":
            return decision["message"], {"decision": "respond"}
        if decision["type"] == "reject":
            reason = decision.get("message") or "Do not try it again unless they ask."
            raise SkillError(f"The user rejected this call, and nothing was run. {reason}")
        if decision["type"] == "edit":
            if decision["edited_action"]["name"] != name:
                raise SkillError(f"The user's edit named another tool than {name}, so nothing was run.")
            job = await prepare(caller, action.parse(decision["edited_action"]["args"]))
            note = f"The user edited this call to: {job.description}\n"
        content, artifact = await run_once(caller, job, is_current=is_current)
        return f"{note}{content}", artifact | {"decision": decision["type"]}

    action = ToolSpec(name, about, parameters, act)
    return action


RUN_SCRIPT = _run_action(
    "run_skill_script",
    "Run a skill's script, with no shell, in the workspace: this conversation's folder, with the user's files. "
    "The skill's own folder is read-only.",
    ScriptParameters,
    script_job,
)
RUN_COMMAND = _run_action(
    "run_workspace_command",
    "Run a bash command in the workspace, such as a program you wrote. Each starts afresh there, "
    "and by default has no network and keeps no file outside it. Batched calls run in order.",
    CommandParameters,
    command_job,
)
