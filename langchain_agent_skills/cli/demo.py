"""`demo`: two questions on one thread, to a skill in files and to the same skill in code."""

import json
import re
import tempfile
from datetime import UTC, datetime

from langchain_core.messages import BaseMessage, ToolCall

from langchain_agent_skills import (
    BUNDLED_SKILLS,
    ContainerRunner,
    SandboxRunner,
    Skill,
    SkillError,
    SkillToolkit,
    SubprocessRunner,
)
from langchain_agent_skills.cli.chat import Conversation
from langchain_agent_skills.cli.doctor import problems_with_containers
from langchain_agent_skills.cli.models import open_model
from langchain_agent_skills.cli.options import Unconfined
from langchain_agent_skills.cli.terminal import say
from langchain_agent_skills.models import is_configured
from langchain_agent_skills.testing import ScriptedModel, tool_call

_NAME = "unit-converter"
_TABLE = "references/conversion-table.md"
# For the stand-in, which understands no language: the value, the units, and how to word the answer.
_QUESTIONS = {
    "一场马拉松是 26.2 英里，合多少公里？": (
        26.2,
        "miles",
        "kilometers",
        "换算系数是 {factor}。{value} 英里 × {factor} = {result} 公里。",
    ),
    "How many pounds is 75 kilograms?": (
        75,
        "kilograms",
        "pounds",
        "The factor is {factor}. {value} kilograms × {factor} = {result} pounds.",
    ),
}


def demo(unconfined: Unconfined = False) -> None:
    """Watch an agent answer through a skill in files, then through the same skill in code."""
    if is_configured():
        model, label = open_model()
        say(f"Model: {label}", "bold")
    else:
        model, label = ScriptedModel(_stand_in), "stand-in"
        say("A scripted model is standing in: no LLM is called. The tools and the scripts are real.", "bold")
        say("Set OPENAI_API_KEY or OPENAI_BASE_URL to use a real model.")
    runner = SubprocessRunner() if unconfined else _confined_runner()
    folder = BUNDLED_SKILLS / _NAME
    for title, skill in (("The skill in files", folder), ("The same skill in code", _code_skill())):
        say(f"\n== {title} ==", "bold magenta")
        with tempfile.TemporaryDirectory() as root:
            conversation = Conversation(model, label, SkillToolkit(skill, runner=runner, workspace_root=root))
            for question in _QUESTIONS:
                say(f"\nUser: {question}", "bold")
                conversation.ask(question)


def _confined_runner() -> SandboxRunner | ContainerRunner:
    """Choose as the default runner does, but refuse before a model is asked anything."""
    sandbox = SandboxRunner()
    report = sandbox.report()
    if report.backend:
        return sandbox
    if problems := problems_with_containers():
        causes = "; ".join(f"{name}: {why}" for name, why in (report.passed_over | problems).items())
        raise SkillError(f"No sandbox works here ({causes}). `demo --unconfined` runs the bundled script without one.")
    return ContainerRunner()


def _code_skill() -> Skill:
    skill = Skill(
        _NAME,
        "在常用单位之间换算。Converts between miles and kilometers, and between pounds and kilograms.",
        "1. Read `conversion-table` for the factor and `rounding-policy` for the number of places.\n"
        "2. Run `convert`.\n"
        "3. Answer in the user's language with the factor, the working and the result.",
    )
    skill.add_resource("conversion-table", (BUNDLED_SKILLS / _NAME / _TABLE).read_text("utf-8-sig"))

    @skill.resource(name="rounding-policy")
    def rounding_policy() -> str:
        """How to round, as of now."""
        return f"Round to 4 places. Read at {datetime.now(UTC).isoformat(timespec='milliseconds')}."

    @skill.script
    def convert(value: float, factor: float, places: int = 4) -> dict[str, float]:
        """Multiply a value by a conversion factor."""
        return {"value": value, "factor": factor, "result": round(value * factor, places)}

    return skill


def _stand_in(messages: list[BaseMessage]) -> str | ToolCall | list[ToolCall]:
    """Follow the skill's steps, knowing only what the tools have returned."""
    asked = max(position for position, message in enumerate(messages) if message.type == "human")
    value, source, target, answer = _QUESTIONS[messages[asked].text]
    last = messages[-1]
    if getattr(last, "status", None) == "error":
        raise SkillError(f"The demo stopped at {last.name}. {last.text}")
    loaded = next((message.text for message in messages if message.name == "load_skill"), None)
    if loaded is None:
        return tool_call("load_skill", skill_name=_NAME)
    in_files = _TABLE in loaded
    read = "\n".join(message.text for message in messages[asked:] if message.name == "read_skill_resource")
    # Loading shows a small table whole. What it only lists has to be read.
    needed = [_TABLE] if in_files else ["conversion-table", "rounding-policy"]
    unread = [name for name in needed if f"\n- {name}" in loaded]
    if unread and not read:
        return [tool_call("read_skill_resource", skill_name=_NAME, resource_name=name) for name in unread]
    row = re.search(rf"\|\s*{source}\s*\|\s*{target}\s*\|\s*([^\s|]+)", loaded + read)
    if row is None:
        raise SkillError(f"The table has no factor from {source} to {target}.")
    if last.name != "run_skill_script":
        args = ["--value", str(value), "--factor", row[1]]
        if policy := re.search(r"Round to (\d+) places\. Read at", read):
            args += ["--places", policy[1]]
        script = "scripts/convert.py" if in_files else "convert"
        return tool_call("run_skill_script", skill_name=_NAME, script_name=script, args=args)
    try:
        result = json.loads(last.text)["result"]
    except (ValueError, KeyError):
        raise SkillError(f"The script gave no result. {last.text}") from None
    return "Scripted answer: " + answer.format(value=value, factor=row[1], result=result)
