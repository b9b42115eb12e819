import json

import pytest
from deepagents.backends import FilesystemBackend
from deepagents.middleware.summarization import SummarizationMiddleware as DeepSummarization
from langchain.agents import create_agent
from langchain.agents.middleware import (
    ClearToolUsesEdit,
    ContextEditingMiddleware,
    SummarizationMiddleware,
    wrap_model_call,
)
from langchain.agents.middleware.types import AgentMiddleware
from langchain_core.messages import RemoveMessage, trim_messages
from langgraph.checkpoint.memory import InMemorySaver

from langchain_agent_skills import Skill, SkillToolkit, create_skill_graph
from langchain_agent_skills.testing import ScriptedModel
from tests.support import Agent, answers, load, on

BODIES = {name: f"# {name}\n" + f"Step of {name}, & <exactly> so.\n" * 30 + "End." for name in ("first", "second")}


class Trim(AgentMiddleware):
    def trimmed(self, request):
        return request.override(messages=trim_messages(request.messages, max_tokens=2, token_counter=len))

    def wrap_model_call(self, request, handler):
        return handler(self.trimmed(request))

    async def awrap_model_call(self, request, handler):
        return await handler(self.trimmed(request))


def summary():
    return ScriptedModel(lambda sent: "They talked.")


COMPACTORS = {
    "summarisation": lambda: SummarizationMiddleware(summary(), trigger=("messages", 4), keep=("messages", 1)),
    "context-editing": lambda: ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=1, keep=0)]),
    "trim": Trim,
    "deepagents": lambda: DeepSummarization(
        summary(), backend=FilesystemBackend(".", virtual_mode=True), trigger=("messages", 4), keep=("messages", 1)
    ),
}


def toolkit(**options):
    return SkillToolkit(*(Skill(name, "x", body) for name, body in BODIES.items()), **options)


def everything(sent):
    return "\n".join(message.text for message in sent.messages)


@pytest.fixture(params=[(kind, order) for kind in COMPACTORS for order in ("ours-first", "ours-last")], ids=str)
def compacting(request, in_tmp_path):
    kind, order = request.param

    def make(model, kit, mode="sync"):
        middleware = [kit.middleware(), COMPACTORS[kind]()][:: 1 if order == "ours-first" else -1]
        return Agent(create_agent(model, middleware=middleware, checkpointer=InMemorySaver()), mode)

    return make


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_instructions_come_back_exactly_once_most_recent_first(compacting, mode):
    model = ScriptedModel([load("first"), load("second"), "ok", "ok", "ok"])
    agent = compacting(model, toolkit(), mode)
    for _ in range(3):
        agent.ask()
    assert all(everything(sent).count(BODIES["first"]) == 1 for sent in model.inputs[1:])
    system = model.inputs[-1].system
    assert system.index(BODIES["second"]) < system.index(BODIES["first"])
    assert "Step of" not in json.dumps(agent.state()["loaded_skills"])


def test_past_the_budget_the_model_is_told_and_can_load_again(compacting):
    model = ScriptedModel([load("first"), load("second"), "ok", "ok", load("first"), "ok"])
    agent = compacting(model, toolkit(restore_budget=1200))
    for _ in range(3):
        agent.ask()
    told, reloaded = model.inputs[-2:]
    assert BODIES["second"] in told.system
    assert BODIES["first"] not in everything(told)
    assert "Call load_skill again before using them: first." in told.system
    assert BODIES["first"] in everything(reloaded)


def test_a_slash_commands_arguments_come_back_too(compacting):
    model = ScriptedModel(["ok"] * 4)
    agent = compacting(model, SkillToolkit(Skill("fix", "x", "Fix issue $ARGUMENTS now.")))
    for text in ("/fix 12", "a", "b", "c"):
        agent.ask(text)
    assert all(everything(sent).count("Fix issue 12 now.") == 1 for sent in model.inputs)


def test_the_graph_restores_after_messages_are_removed(in_tmp_path):
    model = ScriptedModel([load("first"), "ok", load("first"), "ok"])
    agent = Agent(create_skill_graph(model, toolkit(), checkpointer=InMemorySaver()))
    messages = agent.ask()["messages"]
    assert BODIES["first"] not in model.inputs[-1].system
    agent.graph.update_state(on("t"), {"messages": [RemoveMessage(message.id) for message in messages[:-1]]})
    assert "already loaded" in answers(agent.ask())[0]
    assert BODIES["first"] in model.inputs[-1].system


def test_later_middleware_still_sees_the_model_it_expects():
    @wrap_model_call
    def inspect_model(request, handler):
        assert isinstance(request.model, ScriptedModel)
        assert (request.model | (lambda message: message.text)).invoke("Side question") == "Side answer"
        return handler(request)

    model = ScriptedModel(["Side answer", "ok"])
    assert (
        Agent(create_agent(model, middleware=[toolkit().middleware(), inspect_model]))
        .ask("/first")["messages"][-1]
        .text
        == "ok"
    )
