"""Whatever happens to the library, each request extends the one before."""

import io
import json
import random

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import messages_from_dict, messages_to_dict
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from PIL import Image

from langchain_agent_skills import Skill, SkillToolkit, create_skill_graph
from langchain_agent_skills.testing import ScriptedModel, tool_call
from tests.agent.loopback import CLIENTS, Reply, assert_each_extends_the_last, calling, loopback, turns_of
from tests.agent.support import Shelf, assert_only_grows, everything, refund
from tests.support import Agent, answers, load, wrapped_graph

pytestmark = pytest.mark.usefixtures("in_tmp_path")
TOPICS = ["invoice", "weather", "poetry", "database", "garden", "chess"]


def filler(count):
    return [Skill(f"filler-skill-{n}", f"Knows {TOPICS[n % 6]} matters of kind {n}.", "Fill.") for n in range(count)]


def scripted(name):
    skill = Skill(name, "Counts.", "Run count.")
    skill.script(lambda: "Counted.", name="count")
    return skill


class World:
    """One thread, with a new worker for every turn."""

    def __init__(self, seed, endpoint, model, keeper):
        self.random, self.endpoint, self.model, self.keeper = random.Random(seed), endpoint, model, keeper
        self.shelf = Shelf(Skill("style", "Style.", "Be plain."), Skill("orders", "Orders.", "Refund.", tools=[refund]))
        self.hidden, self.saver, self.messages = set(), InMemorySaver(), []

    def change_the_library(self):
        name, number = self.random.choice(list(self.shelf.skills)), self.random.randrange(1000)
        changes = [
            lambda: self.shelf.put(Skill(f"new-{number}", f"{self.random.choice(TOPICS)} help.", "Do $ARGUMENTS.")),
            lambda: self.shelf.put(Skill(name, f"Edited {number}.", f"Step {number}.")),
            lambda: self.shelf.put(*filler(self.random.choice([30, 80, 300]))),
            lambda: self.shelf.put(scripted(f"counter-{number}")),
            lambda: len(self.shelf.skills) > 1 and self.shelf.skills.pop(name),
            lambda: self.hidden.symmetric_difference_update({name}),
        ]
        self.random.choice(changes)()

    def take_a_turn(self):
        name, picture = self.random.choice(list(self.shelf.skills)[:8]), io.BytesIO()
        Image.new("RGB", (4, 4), "red").save(picture, "png")
        self.shelf.skills[name].add_resource("a.png", picture.getvalue())
        steps = [
            calling("load_skill", {"skill_name": name}),
            calling("load_skill", {"skill_name": "orders"}),
            calling(name, {}),
            calling("refund", {"order": 1}),
            calling("call_skill_tool", {"tool_name": "refund", "arguments": '{"order": 2}'}),
            calling("search_skills", {"query": "chess"}),
            calling("read_skill_resource", {"skill_name": name, "resource_name": "a.png"}),
        ]
        self.endpoint.replies += [*self.random.sample(steps, self.random.randrange(3)), Reply()]
        self.ask(self.random.choice([f"/{name} {name}", "Thanks", "帮我下棋", *(f"Help with {t}" for t in TOPICS[:3])]))

    def ask(self, text):
        source = self.shelf.filtered(lambda skill, _: skill.name not in self.hidden)
        toolkit, mode = (
            SkillToolkit(source, catalog_budget=2000, preload=["style"]),
            self.random.choice(["sync", "async"]),
        )
        options = {"system_prompt": "Be brief.", "checkpointer": self.saver if self.keeper == "checkpointer" else None}
        graph = create_skill_graph(self.model(), toolkit, **options)
        way = self.random.random()
        if way < 1 / 3:
            graph = create_agent(self.model(), middleware=[toolkit.middleware()], **options)
        elif way < 2 / 3:
            graph = wrapped_graph(self.model(), toolkit, **options)
        if self.keeper == "parent":
            graph = StateGraph(MessagesState).add_node("agent", graph).add_edge(START, "agent").compile(self.saver)
        if self.keeper == "client":
            result = Agent(graph, mode).send({"messages": [*messages_from_dict(self.messages), text]}, None)
            self.messages = json.loads(json.dumps(messages_to_dict(result["messages"])))
        else:
            Agent(graph, mode).ask(text)


@pytest.mark.parametrize("keeper", ["checkpointer", "parent", "client"])
@pytest.mark.parametrize("streaming", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", CLIENTS)
def test_random_events_never_change_what_was_sent(kind, streaming, keeper):
    with loopback() as endpoint:
        world = World(f"{kind} {streaming} {keeper}", endpoint, lambda: endpoint.model(kind, streaming), keeper)
        for _ in range(8):
            world.take_a_turn()
            world.change_the_library()
    assert {bool(request.get("stream")) for request in endpoint.requests} == {streaming}
    assert "<skills_update>" in json.dumps(endpoint.requests[-1])
    assert_each_extends_the_last(endpoint.requests)


def test_the_model_hears_once_of_skills_added_edited_and_removed(make_agent):
    shelf = Shelf(Skill("kept", "Stays."), Skill("edited", "Before."), Skill("removed", "Goes."))
    model = ScriptedModel([load("edited"), "ok", "ok", load("removed"), "ok"])
    agent = make_agent(model, SkillToolkit(shelf), checkpointer=InMemorySaver())
    agent.ask()
    shelf.put(Skill("added", "Is new."), Skill("edited", "After.", "New steps."))
    del shelf.skills["removed"]
    agent.ask()
    news = model.inputs[-1].messages[-1].text
    for expected in ("- added: Is new.", "- edited: After.", "do not use: removed.", "has changed", "New steps."):
        assert expected in news
    assert "kept" not in news
    assert "no skill named 'removed'" in answers(agent.ask())[-1]
    assert everything(model.inputs[-1]).count("<skills_update>") == 1
    assert_only_grows(model.inputs)


def test_a_library_that_outgrows_its_budget_and_gets_its_first_script(make_agent):
    run = 'run_skill_script {"skill_name": "counter", "script_name": "count"}'
    shelf, model = (
        Shelf(Skill("a", "x")),
        ScriptedModel(["ok", load('search_skills {"query": "counts"}'), load(run), "ok"]),
    )
    agent = make_agent(model, SkillToolkit(shelf, catalog_budget=1000), checkpointer=InMemorySaver())
    agent.ask()
    shelf.put(*filler(200), scripted("counter"))
    result = agent.ask("Help with chess")
    news = model.inputs[1].messages[-1].text
    for expected in (
        "There are now 202 skills",
        '{"name": "search_skills"',
        '{"name": "run_skill_script"',
        "- filler-skill-5",
    ):
        assert expected in news
    assert answers(result) == ["- counter: Counts.", "Counted."]
    assert [call["name"] for call in result["messages"][-3].tool_calls] == ["run_skill_script"]
    assert_only_grows(model.inputs)


@pytest.mark.parametrize(
    ("kind", "block"), [("anthropic-blocks", "tool_addition"), ("responses-blocks", "additional_tools")]
)
def test_an_unlocked_tool_arrives_in_the_providers_block_after_the_whole_batch(kind, block):
    batch = Reply(
        "", calling("load_skill", {"skill_name": "orders"}).calls + calling("load_skill", {"skill_name": "b"}).calls
    )
    toolkit = SkillToolkit(Skill("orders", "x", tools=[refund]), Skill("b", "x"))
    with loopback(batch, calling("refund", {"order": 7}), Reply("")) as endpoint:
        agent = Agent(create_skill_graph(endpoint.model(kind), toolkit, checkpointer=InMemorySaver()))
        assert answers(agent.ask())[-1] == "Refunded 7."
        agent.ask()
    first, second = endpoint.requests[:2]
    assert "refund" not in json.dumps(first)
    assert "call_skill_tool" not in json.dumps(second)
    assert block in json.dumps(turns_of(second)[-1])
    assert "Refund an order." in json.dumps(turns_of(second)[-1])
    assert_each_extends_the_last(endpoint.requests)


def test_with_no_block_a_call_through_the_dispatcher_is_approved_under_its_real_name():
    def through(arguments):
        return tool_call("call_skill_tool", tool_name="refund", arguments=arguments)

    model = ScriptedModel([load("orders"), through('{"order": '), through('{"order": 7}'), "ok"])
    middleware = [
        SkillToolkit(Skill("orders", "x", tools=[refund])).middleware(),
        HumanInTheLoopMiddleware({"refund": True}),
    ]
    agent = Agent(create_agent(model, middleware=middleware, checkpointer=InMemorySaver()))
    [request] = agent.ask()["__interrupt__"][0].value["action_requests"]
    assert (request["name"], request["args"]) == ("refund", {"order": 7})
    _, malformed, done = answers(agent.decide({"type": "approve"}))
    assert ("not a JSON object" in malformed, done) == (True, "Refunded 7.")
    assert '"order": {"type": "integer"}' in model.inputs[1].messages[-1].text
    *_, call, answer = model.inputs[-1].messages
    assert call.tool_calls[0]["name"] == answer.name == "call_skill_tool"
    assert_only_grows(model.inputs)


@pytest.mark.parametrize("kind", ["anthropic-blocks", "anthropic", "chat"])
def test_the_first_skill_of_an_empty_library(kind):
    shelf = Shelf()
    with loopback() as endpoint:
        agent = Agent(create_skill_graph(endpoint.model(kind), SkillToolkit(shelf), checkpointer=InMemorySaver()))
        agent.ask()
        shelf.put(Skill("first", "Is here."))
        agent.ask()
        agent.ask()
    assert "first: Is here." in json.dumps(endpoint.requests[1])
    if kind == "chat":  # nothing was signed, and it has no other way to get a tool
        assert endpoint.requests.pop(0).get("tools") is None
        assert endpoint.requests[0]["tools"][0]["function"]["name"] == "load_skill"
    assert_each_extends_the_last(endpoint.requests)


def test_a_client_that_keeps_only_roles_and_text(make_agent):
    model, history = ScriptedModel(lambda sent: "ok"), []
    toolkit = SkillToolkit(filler(300), catalog_budget=2000)
    for text in ("Help with chess", "/filler-skill-1 a", "Now poetry", "/filler-skill-1 b"):
        history += [("user", text)]
        make_agent(model, toolkit).send({"messages": history}, None)
        history += [("assistant", "ok")]
    assert everything(model.inputs[-1]).count("Fill.") == 1
    assert_only_grows(model.inputs)


def test_agents_that_share_messages_each_keep_their_own_catalog():
    toolkit, parent = SkillToolkit(Skill("sales", "Sells."), Skill("legal", "Advises.")), StateGraph(MessagesState)
    models = {name: ScriptedModel(lambda sent: "ok") for name in ("sales", "legal")}
    parent.add_sequence([(name, create_skill_graph(model, toolkit.only(name))) for name, model in models.items()])
    agent = Agent(parent.add_edge(START, "sales").compile(InMemorySaver()))
    agent.ask()
    agent.ask()
    assert "Sells." not in str(models["legal"].inputs)
    for model in models.values():
        assert_only_grows(model.inputs)


def test_a_tenant_gets_nothing_of_another_that_has_its_thread_id(make_agent):
    skills = [Skill("secret", "Of acme.", "Acme's steps."), Skill("orders", "x", tools=[refund])]
    toolkit = SkillToolkit(skills, tenant=lambda runtime: runtime.context["org"], preload=["secret"])
    toolkit = toolkit.filtered(lambda skill, runtime: skill.name != "secret" or runtime.context["org"] == "acme")
    model = ScriptedModel([load("orders"), "ok", tool_call("refund", order=1), "ok"])
    make_agent(model, toolkit, checkpointer=InMemorySaver()).ask(context={"org": "acme"})
    theirs = make_agent(model, toolkit, checkpointer=InMemorySaver())
    assert "comes with a skill" in answers(theirs.ask(context={"org": "bolt"}))[-1]
    assert "cme" not in everything(model.inputs[-1])
