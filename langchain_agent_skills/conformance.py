"""Tests that every source passes. Run them on a source of your own by subclassing `SourceConformance`."""

import asyncio
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.runtime import Runtime
from langgraph.types import Command

from langchain_agent_skills import SkillToolkit, SubprocessRunner
from langchain_agent_skills.sources import SkillSource, list_source

_BINARY = bytes(range(256))
_TEXT = "Grüße, 你好."
_FILES: dict[str, str | bytes] = {
    "greeter/SKILL.md": "---\nname: greeter\ndescription: Greets people.\nmetadata:\n  version: '1.10'\n---\nBe warm.",
    "greeter/references/a guide.md": _TEXT,
    "greeter/assets/data.bin": _BINARY,
    "greeter/scripts/helper.py": "import hashlib\ndef digest(data): return hashlib.sha256(data).hexdigest()",
    "greeter/scripts/greet.py": (
        "import pathlib, sys, helper\n"
        "print(sys.argv[1:], helper.digest((pathlib.Path(__file__).parents[1] / 'assets/data.bin').read_bytes()))"
    ),
    "plain/SKILL.md": "---\nname: plain\ndescription: Has no other file.\n---\nBe brief.",
}
Call = Callable[..., ToolMessage]


class SourceConformance:
    """A pytest suite that checks that a source of file skills lists, loads, reads and runs like the built-in ones.

    Override the `source` fixture to serve the skills in `skills_folder`, and `context` if it needs one.

    Example:
        ```python
        class TestMySource(SourceConformance):
            @pytest.fixture
            def source(self, skills_folder):
                return MySource(upload(skills_folder))
        ```
    """

    @pytest.fixture
    def skills_folder(self, tmp_path: Path) -> Path:
        """A folder that holds two skills, one in each subfolder."""
        for name, content in _FILES.items():
            file = tmp_path / "skills" / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "skills"

    @pytest.fixture
    def source(self, skills_folder: Path) -> SkillSource:
        """The source under test. Override it."""
        pytest.fail("Override the `source` fixture: return your source, serving the skills in `skills_folder`.")

    @pytest.fixture
    def context(self) -> Any:
        """The caller's `runtime.context`."""
        return None

    @pytest.fixture
    def toolkit(self, source: SkillSource, tmp_path: Path) -> SkillToolkit:
        """A toolkit over the source, whose scripts run unconfined."""
        return SkillToolkit(source, runner=SubprocessRunner(), workspace_root=tmp_path / "workspaces")

    @pytest.fixture
    def call(self, toolkit: SkillToolkit, context: Any) -> Call:
        """Call a tool as a model would, and approve the call if asked."""
        builder = StateGraph(MessagesState).add_node("tools", ToolNode(toolkit.get_tools())).add_edge(START, "tools")

        def call(tool: str, **arguments: Any) -> ToolMessage:
            graph: Any = builder.compile(checkpointer=InMemorySaver())
            config = {"configurable": {"thread_id": "conformance"}}
            request = AIMessage("", tool_calls=[{"name": tool, "args": arguments, "id": "1"}])
            state = graph.invoke({"messages": [request]}, config, context=context)
            if "__interrupt__" in state:
                state = graph.invoke(Command(resume={"decisions": [{"type": "approve"}]}), config, context=context)
            message: ToolMessage = state["messages"][-1]
            return message

        return call

    def test_lists(self, toolkit: SkillToolkit, context: Any) -> None:
        """Both skills are listed, with their descriptions and metadata."""
        skills = {skill.name: skill for skill in toolkit.list_skills(context=context)}
        assert {name: skill.description for name, skill in skills.items()} == {
            "greeter": "Greets people.",
            "plain": "Has no other file.",
        }
        assert skills["greeter"].metadata == {"version": "1.10"}
        assert not toolkit.diagnostics(context=context)

    def test_gives_the_same_skill_objects_on_any_event_loop(self, source: SkillSource, context: Any) -> None:
        """Nothing is made anew while nothing changes."""
        first, second = (asyncio.run(list_source(source, Runtime(context=context))) for _ in range(2))
        assert first is second, "New objects make the toolkit rebuild its catalog. Keep them, or use `.cached()`."

    def test_loads(self, call: Call) -> None:
        """Loading shows the instructions and the files."""
        loaded = call("load_skill", skill_name="greeter").text
        for expected in ("Be warm.", "references/a guide.md", "scripts/greet.py"):
            assert expected in loaded, loaded

    def test_reads_text(self, call: Call) -> None:
        """A text resource arrives whole."""
        read = call("read_skill_resource", skill_name="greeter", resource_name="references/a guide.md").text
        assert _TEXT in read, read

    def test_reads_binary(self, call: Call, toolkit: SkillToolkit, context: Any) -> None:
        """A binary resource keeps its bytes, and is not dumped as text."""
        read = call("read_skill_resource", skill_name="greeter", resource_name="assets/data.bin").text
        assert str(len(_BINARY)) in read and "\0" not in read, read
        [folder] = [skill.path for skill in toolkit.list_skills(context=context) if skill.name == "greeter"]
        assert folder and (folder / "assets" / "data.bin").read_bytes() == _BINARY

    def test_runs_a_script_among_its_files(self, call: Call) -> None:
        """A script finds its siblings and its assets."""
        ran = call("run_skill_script", skill_name="greeter", script_name="scripts/greet.py", args=["a b", "$c"]).text
        assert f"['a b', '$c'] {hashlib.sha256(_BINARY).hexdigest()}" in ran, ran

    @pytest.mark.parametrize("name", ["missing.md", "../../outside.md"])
    def test_reads_nothing_else(self, call: Call, skills_folder: Path, name: str) -> None:
        """A path that is missing or leads out is an error."""
        (skills_folder.parent / "outside.md").write_text("Private.")
        answer = call("read_skill_resource", skill_name="greeter", resource_name=name)
        assert answer.status == "error" and "Private." not in answer.text, answer.text
