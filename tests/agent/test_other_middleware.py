"""Living beside other middleware, listed before ours or after it."""

import json

import pytest
from deepagents.backends import FilesystemBackend
from deepagents.middleware.summarization import SummarizationMiddleware as DeepSummarization
from langchain.agents import create_agent
from langchain.agents.middleware import (
    ClearToolUsesEdit,
    ContextEditingMiddleware,
    LLMToolSelectorMiddleware,
    ModelFallbackMiddleware,
    PIIMiddleware,
    SummarizationMiddleware,
    dynamic_prompt,
    wrap_model_call,
)
from langchain.agents.middleware.types import AgentMiddleware
from langchain_core.messages import RemoveMessage, trim_messages
from langgraph.checkpoint.memory import InMemorySaver

from langchain_agent_skills import Skill, SkillToolkit, create_skill_graph
from langchain_agent_skills.testing import ScriptedModel, tool_call
from tests.agent.loopback import calling, loopback
from tests.agent.support import assert_only_grows, everything, refund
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


@pytest.fixture(params=[(kind, order) for kind in COMPACTORS for order in ("ours-first", "ours-last")], ids=str)
def compacting(request, in_tmp_path):
    kind, order = request.param

    def make(model, kit, mode="sync"):
        middleware = [kit.middleware(), COMPACTORS[kind]()][:: 1 if order == "ours-first" else -1]
        return Agent(create_agent(model, middleware=middleware, checkpointer=InMemorySaver()), mode)

    return make


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_instructions_come_back_exactly_once_and_not_in_the_system_prompt(compacting, mode):
    model = ScriptedModel([load("first"), load("second"), "ok", "ok", "ok"])
    agent = compacting(model, toolkit(), mode)
    for _ in range(3):
        agent.ask()
    assert all(everything(sent).count(BODIES["first"]) == 1 for sent in model.inputs[1:])
    assert all(everything(sent).count(BODIES["second"]) == 1 for sent in model.inputs[2:])
    assert len({sent.system for sent in model.inputs}) == 1
    assert "Step of" not in json.dumps(agent.state()["loaded_skills"])


def test_past_the_budget_the_model_is_told_and_can_load_again(compacting):
    model = ScriptedModel([load("first"), load("second"), "ok", "ok", load("first"), "ok"])
    agent = compacting(model, toolkit(restore_budget=1200))
    for _ in range(3):
        agent.ask()
    told, reloaded = (everything(sent) for sent in model.inputs[-2:])
    assert BODIES["second"] in told
    if "[cleared]" not in told:  # what is cleared before it is read comes back whatever the budget
        assert BODIES["first"] not in told
        assert "of first are not here. Call load_skill again" in told
    assert BODIES["first"] in reloaded


def test_a_commands_arguments_come_back_only_while_it_runs(compacting):
    model = ScriptedModel([tool_call("nothing"), tool_call("nothing"), tool_call("nothing"), *["ok"] * 5])
    agent = compacting(model, SkillToolkit(Skill("fix", "x", "Fix issue $ARGUMENTS now.")))
    for text in ("/fix 12", "a", "b", "c", "d"):
        agent.ask(text)
    assert all(everything(sent).count("Fix issue 12 now.") == 1 for sent in model.inputs[:4])
    assert all(everything(sent).count("Fix issue") == 1 for sent in model.inputs)
    assert all("12" not in sent.messages[-1].text + sent.system for sent in model.inputs[4:])


def test_restored_instructions_stay_where_they_were_put(make_agent):
    model = ScriptedModel([load("first"), "ok", "ok", "ok", "ok"])
    agent = make_agent(model, toolkit(), checkpointer=InMemorySaver())
    agent.graph.update_state(on("t"), {"messages": [RemoveMessage(m.id) for m in agent.ask()["messages"]]})
    for _ in range(3):
        agent.ask()
    assert BODIES["first"] in model.inputs[2].messages[1].text
    assert_only_grows(model.inputs[2:])


def test_a_sliding_window_stores_the_restored_text_once():
    agent = Agent(
        create_agent(
            ScriptedModel(lambda sent: "ok"), middleware=[toolkit().middleware(), Trim()], checkpointer=InMemorySaver()
        )
    )
    for text in ("/first", *"abcdef"):
        agent.ask(text)
    assert str(agent.state()).count("End.") == 2


def test_the_graph_restores_after_messages_are_removed(in_tmp_path):
    model = ScriptedModel([load("first"), "ok", load("first"), "ok"])
    agent = Agent(create_skill_graph(model, toolkit(), checkpointer=InMemorySaver()))
    messages = agent.ask()["messages"]
    assert BODIES["first"] not in model.inputs[-1].system
    agent.graph.update_state(on("t"), {"messages": [RemoveMessage(message.id) for message in messages[:-1]]})
    assert "already loaded" in answers(agent.ask())[0]
    assert BODIES["first"] in model.inputs[-1].messages[-3].text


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


@pytest.fixture(params=[1, -1], ids=["ours-first", "ours-last"])
def beside(request, in_tmp_path):
    def make(model, kit, *others, mode="sync", **options):
        middleware = [kit.middleware(), *others] if request.param == 1 else [*others, kit.middleware()]
        return Agent(create_agent(model, middleware=middleware, checkpointer=InMemorySaver(), **options), mode)

    return make


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("prompt", [lambda request: "Be brief.", lambda request: f"Be brief. {request.system_prompt}"])
def test_a_dynamic_prompt_keeps_the_catalog(beside, prompt, mode):
    model = ScriptedModel([load("first"), "ok"])
    beside(model, toolkit(), dynamic_prompt(prompt), mode=mode).ask()
    assert model.inputs[0].system.startswith("Be brief.")
    assert model.inputs[0].system.count("- first: x") == 1
    assert_only_grows(model.inputs)


def test_a_tool_selector_leaves_the_tools_that_the_prompt_asks_for(beside):
    selector = ScriptedModel(lambda sent: tool_call("ToolSelectionResponse", tools=["refund"]))
    model = ScriptedModel([load("first"), "ok"])
    kit = toolkit(workspace_tools=True)
    result = beside(model, kit, LLMToolSelectorMiddleware(model=selector), tools=[refund]).ask()
    assert BODIES["first"] in answers(result)[0]
    assert [sent.tool_names for sent in model.inputs] == [["load_skill", "read_skill_resource", "refund"]] * 2


@wrap_model_call
def redact_requests(request, handler):
    edited = [
        m.model_copy(update={"content": m.text.replace("ann@example.com", "[REDACTED]")}) for m in request.messages
    ]
    return handler(request.override(messages=edited))


@pytest.mark.parametrize("compactor", [None, *COMPACTORS])
@pytest.mark.parametrize(
    "redactor", [PIIMiddleware("email", apply_to_tool_results=True), redact_requests], ids=["pii", "own"]
)
def test_what_other_middleware_redacts_is_never_sent_around_it(beside, redactor, compactor):
    model = ScriptedModel([load("mail"), "ok", tool_call("nothing"), *["ok"] * 3, load("mail"), "ok"])
    compactors = COMPACTORS | {
        "context-editing": lambda: ContextEditingMiddleware(edits=[ClearToolUsesEdit(1, keep=1)])
    }
    others = [redactor, compactors[compactor]()] if compactor else [redactor]
    agent = beside(model, SkillToolkit(Skill("mail", "x", "Write to ann@example.com.")), *others)
    for text in ("Go.", "a", "b", "/mail", "c"):
        result = agent.ask(text)
    assert all("ann@example.com" not in everything(sent) for sent in model.inputs)
    assert "already loaded" not in answers(result)[-1]
    if compactor is None:
        assert everything(model.inputs[3]).count("Write to [REDACTED") == 1
        assert_only_grows(model.inputs)


def down():
    def fail(sent):
        raise ConnectionError("The model is down.")

    return ScriptedModel(fail)


def test_the_fallback_model_has_the_instructions_that_were_cleared(beside):
    model = ScriptedModel([load("first"), "ok", load("first"), "ok"])
    agent = beside(down(), toolkit(), ModelFallbackMiddleware(model), COMPACTORS["context-editing"]())
    agent.ask()
    assert "already loaded" in answers(agent.ask())[-1]
    assert all(everything(sent).count(BODIES["first"]) == 1 for sent in model.inputs[1:])


def test_the_fallback_model_gets_a_new_tool_in_its_own_form(beside):
    kit = SkillToolkit(Skill("orders", "x", tools=[refund]))
    with loopback(calling("load_skill", {"skill_name": "orders"})) as endpoint:
        beside(down(), kit, ModelFallbackMiddleware(endpoint.model("anthropic-blocks"))).ask()
    assert "tool_addition" in json.dumps(endpoint.requests[-1])
    assert "call_skill_tool" not in json.dumps(endpoint.requests)


def test_a_load_is_not_refused_when_the_text_was_removed_behind_our_back():
    @wrap_model_call
    def forget(request, handler):
        del request.messages[1:]
        return handler(request)

    model = ScriptedModel([load("first"), load("first"), "ok"])
    result = Agent(create_agent(model, middleware=[toolkit().middleware(), forget])).ask()
    assert [BODIES["first"] in answer for answer in answers(result)] == [True, True]
