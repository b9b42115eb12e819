"""The application's tools: those that scripts call, and those that front matter names."""

import asyncio
import json
import logging
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.tools import ToolRuntime
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import InjectedToolArg, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore
from langgraph.types import interrupt

from langchain_agent_skills import DirectorySource, RunResult, SkillToolkit, SubprocessRunner
from langchain_agent_skills.errors import ConfigurationError
from langchain_agent_skills.skill import match_tools
from langchain_agent_skills.testing import ScriptedModel, tool_call
from tests.support import Agent, answers, command, load, resume_all, run, use, write_skill

TRY = """import json, sys, skill_tools
for name, args in json.loads(sys.argv[1]):
    try:
        print(repr(skill_tools.call(name, **args)))
    except skill_tools.ToolError as error:
        print("error:", error)
"""
FILES = {
    "try.py": TRY,
    "go.sh": 'call-tool "$@"',
    "big.py": "import skill_tools\nskill_tools.call('echo', name='x' * 2**21)",
}


def echo(name: str | int) -> str | int:
    """Return it."""
    return name


def toolkit_with(tmp_path, tools, **options):
    source = DirectorySource(write_skill(tmp_path / "kit", files=FILES)).granted("kit", tools=tools)
    return SkillToolkit(source, workspace_root=tmp_path / "work", **options)


def calls(*pairs):
    return run("kit", "try.py", [json.dumps(pairs)])


def agent_with(toolkit, steps, mode="sync", middleware=(), **options):
    model = ScriptedModel([load("kit"), *steps, "Done."])
    return Agent(create_agent(model, middleware=[toolkit.middleware(), *middleware], **options), mode)


@pytest.mark.parametrize(("mode", "runner"), [("sync", None), ("async", SubprocessRunner())])
def test_a_script_calls_tools_as_the_caller(tmp_path, mode, runner):
    @tool
    async def who(runtime: ToolRuntime[dict], config: RunnableConfig, role: Annotated[str, InjectedToolArg] = "guest"):
        """Tell who calls."""
        plan = (await runtime.store.aget(("plans",), "ann")).value
        return [
            runtime.context["user"],
            role,
            config["configurable"]["thread_id"],
            plan,
            len(runtime.state["messages"]),
        ]

    store = InMemoryStore()
    store.put(("plans",), "ann", {"paid": True})
    toolkit = toolkit_with(tmp_path, [who, echo], runner=runner, workspace_tools=True)
    steps = [
        calls(("who", {"role": "admin", "runtime": {}}), ("echo", {"name": 7}), ("mcp__a__echo", {"name": "7"})),
        run("kit", "go.sh", ["echo", '{"name": "Zoë"}']),
        command("call-tool echo '{\"name\": 1}'", skill_name="kit"),
        command("python -c 'import skill_tools'", skill_name="kit"),
    ]
    result = agent_with(toolkit, steps, mode, store=store).ask(context={"user": "ann"})
    loaded, python, shell, by_command, by_import = answers(result)
    assert "may call these tools of the application: who, echo" in loaded
    assert "['ann', 'guest', 't', {'paid': True}, 4]\n7\n'7'" in python
    assert "Zoë" in shell
    assert "not found" in by_command
    assert "cannot be installed" in by_command
    assert "cannot be installed" in by_import


def test_failures_reach_the_script_and_the_audit_without_keys(tmp_path, caplog):
    def fail() -> str:
        """Fail."""
        raise RuntimeError("No answer from https://example.com/?key=hunter2")

    def flood() -> str:
        """Say too much."""
        return "x" * 2**24

    caplog.set_level(logging.INFO, "langchain_agent_skills.audit")
    steps = [calls(("fail", {}), ("flood", {}), ("other", {}), ("echo", {})), run("kit", "big.py")]
    result = agent_with(toolkit_with(tmp_path, [fail, flood, echo]), [*steps, run("kit", "go.sh", ["fail"])]).ask()
    _, tried, big, _ = answers(result)
    for words in ("RuntimeError", "result is over the limit", "It has: fail, flood, echo", "Field required"):
        assert words in tried
    assert "call is over the limit" in big
    assert result["messages"][-2].artifact["exit_code"] == 1
    assert "hunter2" not in str(answers(result))
    events = [record.skill_event for record in caplog.records if hasattr(record, "skill_event")]
    assert [(event["tool"], event["outcome"]) for event in events if event["type"] == "tool_called"] == [
        *[("fail", "failed"), ("flood", "failed"), (None, "refused")],
        *[("echo", "failed"), (None, "refused"), ("fail", "failed")],
    ]


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_script_skips_no_approval(tmp_path, mode):
    done = []

    def asks() -> None:
        """Ask first."""
        done.append(interrupt("Sure?"))

    def refund() -> None:
        """Be reviewed."""
        done.append("refund")

    own = toolkit_with(tmp_path, []).get_tools()
    toolkit = toolkit_with(tmp_path, [asks, refund, echo, *own], approval=True)
    step = calls(("asks", {}), ("refund", {}), ("run_skill_script", {}), ("echo", {"name": "fine"}))
    review = [HumanInTheLoopMiddleware({"refund": True})]
    agent = agent_with(toolkit, [step], mode, review, tools=[refund], checkpointer=InMemorySaver())
    told = answers(agent.send(resume_all(agent.ask())))[-1]
    assert done == []
    assert told.count("needs a person's approval") == 2
    assert "for the model alone" in told
    assert "'fine'" in told


def test_a_call_ends_with_its_run_and_stays_out_of_the_stream(tmp_path):
    ended = []

    async def slow() -> None:
        """Never end."""
        try:
            await asyncio.Event().wait()
        finally:
            ended.append(True)

    async def started() -> None:
        """Wait for nothing."""

    async def slow_then_leave() -> None:
        """Let the script go."""
        (await asyncio.to_thread(lambda: next(tmp_path.rglob("waiting")))).unlink()
        await slow()

    script = "touch waiting; call-tool started; call-tool slow_then_leave & while [ -e waiting ]; do sleep .05; done"
    source = DirectorySource(write_skill(tmp_path / "kit", files={"go.sh": script}))
    toolkit = SkillToolkit(source.granted("kit", tools=[started, slow_then_leave]), workspace_root=tmp_path / "work")
    streamed = agent_with(toolkit, [run("kit", "go.sh")]).stream(stream_mode="messages")
    assert [message.name for message, _ in streamed if message.type == "tool"] == ["load_skill", "run_skill_script"]
    assert ended == [True]


def test_a_runner_that_cannot_carry_calls_refuses(tmp_path):
    toolkit = toolkit_with(tmp_path, [echo], runner=lambda request: RunResult(stdout="It ran."))
    assert "nothing was run" in use(toolkit, "run_skill_script", skill_name="kit", script_name="go.sh").text
    with pytest.raises(ConfigurationError, match="tools or functions, not str"):
        toolkit_with(tmp_path, ["echo"])


def test_tools_follow_the_caller_and_the_conversation_only_grows(tmp_path):
    async def tools(runtime):
        return [echo] if runtime.context["is_staff"] else []

    folder = write_skill(tmp_path / "kit", extra="allowed-tools: mcp__shop__echo\n")
    turn = [tool_call("echo", name="hello"), "Done."]
    model = ScriptedModel([load("kit"), *turn * 3])
    middleware = [SkillToolkit(folder, tools=tools).middleware()]
    agent = Agent(create_agent(model, middleware=middleware, checkpointer=InMemorySaver()))
    told = [answers(agent.ask(context={"is_staff": is_staff}))[-1] for is_staff in (False, True, False)]
    assert [text == "hello" for text in told] == [False, True, False]
    for before, after in zip(model.inputs, model.inputs[1:], strict=False):
        assert after.tools == before.tools
        assert [message.content for message in after.messages[: len(before.messages)]] == [
            message.content for message in before.messages
        ]


@pytest.mark.parametrize(
    ("written", "passed", "matched"),
    [
        ("mcp__a__find", "find a_find mcp__a__find", "mcp__a__find"),
        ("mcp__a__find", "find a_find b_find", "a_find"),
        ("mcp__a__find", "find", "find"),
        ("mcp__a__find", "b_find mcp__b__find", ""),
        ("mcp__a__find", "a_find a__find", ""),
        ("mcp__a__find mcp__b__find", "find", ""),
    ],
)
def test_a_name_matches_one_tool_or_none(written, passed, matched):
    assert list(match_tools(written.split(), passed.split()).values()) == matched.split()


def test_a_name_that_matches_nothing_gets_a_diagnostic(tmp_path):
    extra = "allowed-tools: Read Bash(git:*) mcp__a__echo mcp__a__gone ecoh\nmetadata:\n  include_tools: Lost\n"
    found = SkillToolkit(write_skill(tmp_path / "kit", extra=extra), tools=[echo]).diagnostics()
    assert [each.message.split("'")[3] for each in found] == ["Lost", "mcp__a__gone", "ecoh"]
