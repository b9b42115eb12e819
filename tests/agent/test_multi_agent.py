import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from langchain_agent_skills import Skill, SkillState, SkillToolkit, create_skill_graph
from langchain_agent_skills.testing import ScriptedModel, tool_call
from tests.support import Agent, answers, load, run, write_skill


@pytest.fixture
def library(tmp_path, in_tmp_path):
    write_skill(tmp_path / "skills/collect", body="Collect steps.", files={"go.sh": "echo 1 2 3 > data.txt"})
    write_skill(tmp_path / "skills/report", body="Report steps.", files={"go.sh": "wc -w < data.txt | tr -d ' '"})
    write_skill(tmp_path / "skills/deploy", body="Deploy steps.", extra="disable-model-invocation: true\n")
    return tmp_path / "skills"


def specialist(skill):
    return ScriptedModel([run(skill, "go.sh"), lambda sent: sent[-1].text])


def test_views_share_one_scan(library):
    toolkit = SkillToolkit(library)
    everything = toolkit.list_skills()
    assert toolkit.only("collect").list_skills() == everything[:1]
    assert toolkit.filtered(lambda skill, _: skill.name == "report").list_skills() == everything[2:]
    assert toolkit.list_skills() == everything


@pytest.mark.parametrize("thread", ["t", None])
def test_a_supervisor_passes_a_file_between_two_specialists(library, make_agent, thread):
    toolkit, reporter = SkillToolkit(library), specialist("report")
    tools = [toolkit.subagent("collect", specialist("collect")), toolkit.subagent("report", reporter)]
    model = ScriptedModel([tool_call("ask_collect", task="Collect."), tool_call("ask_report", task="Count."), "ok"])
    result = make_agent(model, toolkit.only(), tools=tools).ask("A private remark.", thread)
    assert answers(result) == ["(no output)\nCreated in the workspace: data.txt", "3"]
    fresh = reporter.inputs[0]
    assert [message.text for message in fresh.messages[1:]] == ["Count."]
    assert "Report steps." in fresh.system
    assert "collect" not in fresh.system


def test_a_specialists_approval_reaches_the_user(library, make_agent):
    toolkit = SkillToolkit(library, approval=True)
    model = ScriptedModel([tool_call("ask_collect", task="Collect."), "ok"])
    tools = [toolkit.subagent("collect", specialist("collect"))]
    agent = make_agent(model, toolkit, tools=tools, checkpointer=InMemorySaver())
    assert "go.sh" in agent.ask()["__interrupt__"][0].value["action_requests"][0]["description"]
    assert "data.txt" in answers(agent.decide({"type": "approve"}))[0]


def test_a_hidden_skills_specialist_cannot_be_called(make_agent):
    toolkit = SkillToolkit(Skill("admin", "x")).filtered(lambda skill, runtime: runtime.context["admin"])
    tools = [toolkit.subagent("admin", ScriptedModel(["Did it."]), description="Administers.")]
    agent = make_agent(ScriptedModel([tool_call("ask_admin", task="Go."), "ok"] * 2), toolkit, tools=tools)
    assert "no skill named" in answers(agent.ask(context={"admin": False}))[0]
    assert answers(agent.ask(context={"admin": True})) == ["Did it."]


def test_parallel_subgraphs_keep_each_others_loads(library):
    toolkit, parent = SkillToolkit(library), StateGraph(SkillState)
    for name in ("collect", "report"):
        parent.add_node(name, create_skill_graph(ScriptedModel([load(name), "ok"]), toolkit.only(name)))
        parent.add_edge(START, name)
    remembered = Agent(parent.compile(InMemorySaver())).ask()["loaded_skills"]["skills"]
    assert sorted(entry["name"] for entry in remembered) == ["collect", "report"]


def test_a_subgraph_of_a_parent_that_keeps_only_messages(library):
    model = ScriptedModel([load("collect"), "ok", load("collect"), "ok"])
    parent = StateGraph(MessagesState).add_node("skills", create_skill_graph(model, SkillToolkit(library)))
    agent = Agent(parent.add_edge(START, "skills").compile(InMemorySaver()))
    agent.ask()
    assert "already loaded" in answers(agent.ask())[1]


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_inside_a_deep_agent_and_as_its_subagents(library, mode):
    toolkit = SkillToolkit(library)
    models = {
        name: ScriptedModel([load("report"), run("report", "go.sh"), lambda sent: sent[-1].text]) for name in "ab"
    }
    subagents = [
        {"name": "a", "description": "x", "runnable": create_skill_graph(models["a"], toolkit)},
        {"name": "b", "description": "x", "runnable": create_agent(models["b"], middleware=[toolkit.middleware()])},
    ]
    tasks = [tool_call("task", subagent_type=name, description="/deploy now") for name in "ab"]
    model = ScriptedModel([load("collect"), run("collect", "go.sh"), tasks, "ok"])
    deep = create_deep_agent(
        model, middleware=[toolkit.middleware()], subagents=subagents, checkpointer=InMemorySaver()
    )
    agent = Agent(deep, mode)
    assert answers(agent.ask())[2:] == ["3", "3"]
    assert [entry["name"] for entry in agent.state()["loaded_skills"]["skills"]] == ["collect"]
    for seen in (str(model.inputs[0]) for model in models.values()):
        assert "Collect steps." not in seen
        assert "Deploy steps." not in seen
