"""Running a skill's script from Python, with no model. It takes the same path as a model's call."""

import asyncio
import os
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypedDict

from langchain_core.runnables import ensure_config
from langgraph.prebuilt import ToolRuntime
from langgraph.runtime import Runtime
from langgraph.store.base import BaseStore

from langchain_agent_skills import prompts
from langchain_agent_skills._util import call_maybe_async, sendable
from langchain_agent_skills.errors import ArgumentsError, ConfigurationError, SkillError
from langchain_agent_skills.runs import perform
from langchain_agent_skills.skill import PendingRun
from langchain_agent_skills.sources import current_runtime
from langchain_agent_skills.thread import (
    KEY,
    Approval,
    Caller,
    Load,
    OutputFile,
    OutputList,
    ToolkitConfig,
    files_of,
    find_caller,
    outputs_in,
)
from langchain_agent_skills.tools import RUN_SCRIPT, approval_form

ScriptArguments = Sequence[Any] | Mapping[str, Any]


class RunOptions(TypedDict, total=False):
    """The options of `SkillToolkit.run`.

    Attributes:
        thread_id: Whose workspace the script starts in. The default is the running graph's, or else a new one.
        check: Raise `SkillError` if the script fails.
        approve: The answer if the run needs approval: True, or a function of the `PendingRun`. By default it raises.
        stdin: What the script reads.
        cwd: Where it starts: `"workspace"`, a folder in it, `"skill"` or `"script"`.
        timeout: Its time limit, in seconds.
        context: The caller's runtime context. The default is the running graph's.
        tenant: Whose conversation it is, where no context says so.
        store: The store, for a code script or a `StoreSource` that uses the graph's.
    """

    thread_id: object
    check: bool
    approve: Approval
    stdin: str | None
    cwd: str | None
    timeout: float | None
    context: Any
    tenant: object
    store: BaseStore | None


@dataclass(frozen=True, kw_only=True)
class ScriptResult:
    """What came of `SkillToolkit.run`. A notebook shows its output and its files.

    Attributes:
        skill: The skill's name.
        script: The script's full name.
        stdout: What it printed or returned, without the cut that is made for a model.
        stderr: What it printed as errors.
        exit_code: 0 for success.
        timed_out: Whether it was stopped at the time limit.
        files: The files that it made or changed, as it left them.
        text: What a model would have read, with any notes and hints.
        artifact: The same plain data as a tool message has.
    """

    skill: str
    script: str
    stdout: str
    stderr: str
    exit_code: int | None
    timed_out: bool
    files: list[OutputFile]
    text: str = field(repr=False)
    artifact: Mapping[str, Any] = field(repr=False)

    @property
    def ok(self) -> bool:
        """Whether it ended in time, with exit code 0."""
        return self.exit_code == 0 and not self.timed_out

    def _repr_html_(self) -> str:
        from langchain_agent_skills.notebook import result_html

        return result_html(self)


async def run_script(
    config: ToolkitConfig,
    skill: str,
    script: str,
    args: ScriptArguments,
    *,
    thread_id: object = None,
    check: bool = False,
    approve: Approval = False,
    stdin: str | None = None,
    cwd: str | None = None,
    timeout: float | None = None,
    context: Any = None,
    tenant: object = None,
    store: BaseStore | None = None,
) -> ScriptResult:
    """Do what `SkillToolkit.run` describes."""
    if "" in (thread_id, tenant):  # a missing name must not become a shared one
        raise ConfigurationError("`thread_id` and `tenant` cannot be empty.")
    if not isinstance(approve, bool) and not callable(approve):
        raise ConfigurationError("`approve` must be True, False, or a function of a PendingRun.")
    call = {"skill_name": skill, "script_name": script, "args": _paths_as_text(args)}
    parameters = RUN_SCRIPT.parse(call | {"stdin": stdin, "cwd": cwd, "timeout": timeout})
    form = replace(approval_form(RUN_SCRIPT, parameters), decide=partial(_decide, approve))
    runtime = current_runtime(context, store)
    if tenant is not None:
        config = await _for_tenant(config, runtime, str(tenant))
    caller = await _caller(config, runtime, parameters.skill_name, None if thread_id is None else str(thread_id))
    try:
        with caller.sharing_workspace():
            text, artifact = await perform(caller, parameters.as_call(), form)
    except ArgumentsError as error:
        error.add_note(f"Usage: {error.usage}")
        raise
    except (OSError, UnicodeError) as error:
        raise SkillError(str(error)) from error
    result = ScriptResult(
        skill=artifact["skill"],
        script=artifact["script"],
        stdout=await _whole(caller, artifact, "stdout"),
        stderr=await _whole(caller, artifact, "stderr"),
        exit_code=artifact["exit_code"],
        timed_out=artifact["timed_out"],
        files=_own_files(config, artifact),
        text=sendable(text),
        artifact=artifact,
    )
    if check and not result.ok:
        raise SkillError(prompts.report.script_failed(result.skill, result.script, result.text))
    return result


async def _for_tenant(config: ToolkitConfig, runtime: Runtime[Any], tenant: str) -> ToolkitConfig:
    is_known = isinstance(config.tenant, str) or (config.tenant is not None and runtime.context is not None)
    if not is_known:
        return replace(config, tenant=tenant)
    if await config.tenant_of(runtime) != tenant:
        raise ConfigurationError(f"The caller's tenant is not {tenant!r}. Leave out `tenant`.")
    return config


async def _caller(config: ToolkitConfig, runtime: Runtime[Any], skill_name: str, thread_id: str | None) -> Caller:
    # The application named the skill, which also reaches one that is hidden from models until a user does.
    state = {"messages": [], KEY: {"skills": [Load(name=skill_name, id=None)]}}
    call_id = f"run-{uuid.uuid4().hex}"
    settings = ensure_config()
    if thread_id is not None:
        settings["configurable"] = {**settings["configurable"], "thread_id": thread_id}
    tool_runtime: Any = ToolRuntime(state, runtime.context, settings, runtime.stream_writer, call_id, runtime.store)
    caller = await find_caller(config, runtime, state, tool_runtime)
    # Even inside a graph, this call is not one that can pause and be resumed.
    return replace(caller, thread_id=thread_id or caller.thread_id, has_checkpointer=False)


async def _decide(approve: Approval, pending: PendingRun) -> bool:
    if callable(approve):
        return await call_maybe_async(approve, pending) is True  # a typed "no" is true too
    if not approve:
        raise SkillError(prompts.report.needs_an_answer(pending))
    return True


def _paths_as_text(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _paths_as_text(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_paths_as_text(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


async def _whole(caller: Caller, artifact: Mapping[str, Any], stream: str) -> str:
    """Return a stream from the file that has it, if it was cut. Otherwise the text itself says what is missing."""
    name = artifact["saved_output"].get(stream, "")
    if name.endswith(".log"):
        workspace = (await files_of(caller)).workspace
        with suppress(OSError):
            return (await asyncio.to_thread(workspace.read, name)).decode(errors="replace")
    return str(artifact[stream])


def _own_files(config: ToolkitConfig, artifact: Mapping[str, Any]) -> OutputList:
    """Inside a tool call, what is remembered has the files of that call's earlier runs too."""
    own = {*artifact["created"], *artifact["changed"], *artifact["elsewhere"], *artifact["saved_output"].values()}
    return OutputList(file for file in outputs_in(config, [artifact.get("remember", {})]) if file.name in own)
