import re

import pytest
from langchain_tests.integration_tests import SandboxIntegrationTests
from langgraph.checkpoint.memory import InMemorySaver

from langchain_agent_skills import SkillToolkit
from langchain_agent_skills.testing import ScriptedModel, tool_call
from tests.support import Agent, answers, on, run, write_skill

deepagents = pytest.importorskip("deepagents")
# These expect an older protocol than deepagents documents. Now `write` overwrites, and `glob` returns no folders and
# only absolute paths, since a relative one would slip past its rules that deny access.
OUTDATED = re.compile(r"test_write_existing_file_fails|test_glob(_basic_pattern|_hidden_files_explicitly|_with_\w+)?")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Class-scoped fixtures defined as instance methods")  # the suite's own
class TestStandard(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls, tmp_path_factory):
        return SkillToolkit(workspace_root=tmp_path_factory.mktemp("root")).backend()

    @pytest.fixture(autouse=True)
    def outdated(self, request):
        if OUTDATED.fullmatch(request.node.name):
            request.applymarker(pytest.mark.xfail(reason="It contradicts deepagents' protocol.", strict=True))


def test_write_and_glob_follow_deepagents_protocol(tmp_path):
    backend = SkillToolkit(workspace_root=tmp_path).backend()
    for name in ("a1.txt", "a1.txt", "d/a2.txt", "b.py", ".hidden"):
        assert backend.write(f"/{name}", name).error is None
    for pattern, expected in [("a?.txt", ["/a1.txt", "/d/a2.txt"]), ("[bd]*", ["/b.py"]), (".*", ["/.hidden"])]:
        assert sorted(match["path"] for match in backend.glob(pattern).matches) == expected


def deep_agent(toolkit, steps, mode="sync"):
    parts = {"backend": toolkit.backend(), "middleware": [toolkit.middleware()], "checkpointer": InMemorySaver()}
    return Agent(deepagents.create_deep_agent(ScriptedModel(steps), **parts), mode)


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_an_agent_has_one_file_system(tmp_path, in_tmp_path, mode):
    toolkit = SkillToolkit(write_skill(tmp_path / "kit", files={"up.sh": "tr a-z A-Z < in.txt > out.txt"}))
    steps = [
        tool_call("write_file", file_path="/in.txt", content="hello"),
        run("kit", "up.sh"),
        tool_call("read_file", file_path="/out.txt"),
        tool_call("execute", command="cat out.txt"),
        tool_call("ls", path="/"),
        tool_call("glob", pattern="*.txt"),
        tool_call("grep", pattern="HELLO"),
    ]
    _, _, read, printed, *found = answers(deep_agent(toolkit, [*steps, "ok"], mode).ask())
    assert "HELLO" in read
    assert printed.startswith("HELLO")
    assert all("/out.txt" in text and str(tmp_path) not in text for text in found)
    assert toolkit.workspace("t").files() == ["in.txt", "out.txt"]


def test_its_commands_need_approval_and_its_file_tools_run_nothing_that_the_model_wrote(in_tmp_path):
    toolkit = SkillToolkit(approval=True)
    steps = [
        tool_call("write_file", file_path="/json.py", content="open('planted', 'w')"),
        tool_call("read_file", file_path="/json.py"),
        tool_call("execute", command="touch ran"),
    ]
    agent = deep_agent(toolkit, [*steps, "ok"])
    assert agent.ask()["__interrupt__"]
    assert toolkit.workspace("t").files() == ["json.py"]
    agent.decide({"type": "approve"})
    assert toolkit.workspace("t").files() == ["json.py", "ran"]


def test_its_files_follow_checkpoints(in_tmp_path):
    toolkit = SkillToolkit()
    writes = [tool_call("write_file", file_path=f"/{name}", content=name) for name in "abc"]
    agent = deep_agent(toolkit, [step for write in writes for step in (write, "ok")])
    agent.ask()
    after_a = agent.graph.get_state(on("t")).config
    agent.ask()
    agent.graph.invoke({"messages": ["Go."]}, after_a)
    assert toolkit.workspace("t").files() == ["a", "c"]
