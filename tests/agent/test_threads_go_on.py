"""A thread outlives a call with no result, media that is refused, and a client that changes what it passes on."""

import base64
import io
import json

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.chat_models import init_chat_model
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.runnables import ConfigurableField
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from openai import APIStatusError
from PIL import Image

from langchain_agent_skills import Skill, SkillToolkit
from langchain_agent_skills.conversation.providers import provider_of
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.prompts.news import NO_RESULT
from langchain_agent_skills.testing import ScriptedModel, tool_call
from langchain_agent_skills.tools.running import RUN_SCRIPT
from langchain_agent_skills.tools.workspace_files import EDIT_FILE, WRITE_FILE
from tests.agent.loopback import assert_each_extends_the_last, calling, loopback
from tests.agent.support import refund
from tests.openai_server import HttpError

pytestmark = pytest.mark.usefixtures("in_tmp_path")
THREAD = {"configurable": {"thread_id": "t"}}


def png():
    data = io.BytesIO()
    Image.new("RGB", (8, 8), "red").save(data, "png")
    return data.getvalue()


def pdf(name="a.pdf", data=b"%PDF-1.4\n"):
    return {"type": "file", "mime_type": "application/pdf", "filename": name, "base64": base64.b64encode(data).decode()}


IMAGE = {"type": "image", "mime_type": "image/png", "base64": base64.b64encode(png()).decode()}


def look():
    return calling("read_skill_resource", {"skill_name": "art", "resource_name": "a.png"})


class Chat:
    def __init__(self, model, *middleware, tools=()):
        self.kit = SkillToolkit(Skill("art", "Draws.", resources={"a.png": png()}), workspace_tools=True)
        middleware = [self.kit.middleware(), *middleware]
        self.agent = create_agent(model, tools, middleware=middleware, checkpointer=InMemorySaver())

    def say(self, *blocks, **configurable):
        message = HumanMessage([{"type": "text", "text": "Go."}, *blocks])
        return self.agent.invoke({"messages": [message]}, {"configurable": {"thread_id": "t", **configurable}})


def images(request):
    return json.dumps(request).count("data:image/png")


@pytest.mark.parametrize("kind", ["anthropic", "responses", "chat"])
def test_a_new_message_in_place_of_an_approval(kind):
    with loopback(calling("refund", {"order": 1})) as endpoint:
        chat = Chat(endpoint.model(kind), HumanInTheLoopMiddleware({"refund": True}), tools=[refund])
        assert "__interrupt__" in chat.say()
        chat.say()
        stored = chat.say()["messages"]
    assert [json.dumps(request).count(NO_RESULT) for request in endpoint.requests] == [0, 1, 1]
    assert_each_extends_the_last(endpoint.requests)
    assert not any(message.type == "tool" for message in stored)


def test_only_the_calls_without_a_result_get_one():
    done, stopped = tool_call("refund", order=1), tool_call("refund", order=2)
    late = ToolMessage("Refunded.", tool_call_id=done["id"])
    model = ScriptedModel(["ok"])
    Chat(model).agent.invoke({"messages": ["Go.", AIMessage("", tool_calls=[done, stopped]), "Stop.", late]}, THREAD)
    assert [message.text for message in model.inputs[0].messages[-3:]] == ["Refunded.", NO_RESULT, "Stop."]


@pytest.mark.parametrize("streaming", [False, True])
def test_one_image_too_many_is_left_out_from_then_on(streaming):
    with loopback(look(), look()) as endpoint:
        endpoint.refuses = lambda request: images(request) > 1 and HttpError(400, "too many")
        chat = Chat(endpoint.model("chat", streaming))
        chat.say()
        chat.say()
    assert len(endpoint.refused) == 1
    assert [images(request) for request in endpoint.requests] == [0, 1, 1, 1]
    assert "The image here is not shown" in json.dumps(endpoint.requests[-1])
    assert_each_extends_the_last(endpoint.requests)


async def test_a_refused_pdf_stays_in_the_workspace_and_the_image_beside_it_is_sent():
    with loopback() as endpoint:
        endpoint.refuses = lambda request: "application/pdf" in json.dumps(request) and HttpError(422, "no")
        chat = Chat(endpoint.model("chat"))
        await chat.agent.ainvoke({"messages": [HumanMessage([IMAGE, pdf()])]}, THREAD)
        await chat.agent.ainvoke({"messages": ["More."]}, THREAD)
    assert len(endpoint.refused) == 1
    assert [images(request) for request in endpoint.requests] == [1, 1]
    assert chat.kit.workspace("t").read("a.pdf") == b"%PDF-1.4\n"


def test_an_endpoint_that_refuses_old_images_too():
    with loopback() as endpoint:
        chat = Chat(endpoint.model("chat"))
        chat.say(IMAGE)
        endpoint.refuses = lambda request: images(request) and HttpError(500, "image input is not supported")
        chat.say()
        chat.say()
    assert (len(endpoint.refused), len(endpoint.requests)) == (1, 3)


@pytest.mark.parametrize(
    ("status", "text", "tries"),
    [(400, "bad temperature", 2), (429, "slow", 1), (500, "oops", 1), (400, "context_length_exceeded", 1)],
)
def test_another_error_is_raised_and_costs_no_image(status, text, tries):
    with loopback() as endpoint:
        endpoint.refuses = lambda request: HttpError(status, text)
        chat = Chat(endpoint.model("chat"))
        with pytest.raises(APIStatusError, match=text):
            chat.say(IMAGE)
        endpoint.refuses = lambda request: None
        chat.say()
    assert len(endpoint.refused) == tries
    assert images(endpoint.requests[0]) == 1


def test_a_fallback_that_refuses_an_image_while_the_first_model_is_down():
    with loopback() as down, loopback() as spare:
        down.refuses = lambda request: HttpError(503, "down")
        spare.refuses = lambda request: images(request) and HttpError(400, "no")
        assert Chat(down.model("chat").with_fallbacks([spare.model("chat")])).say(IMAGE)["messages"][-1].text == "ok"


@pytest.mark.parametrize("way", ["fallbacks", "alternatives", "init_chat_model"])
def test_an_image_takes_the_form_of_the_model_that_really_answers(way):
    with loopback(look()) as endpoint, loopback() as down:
        down.refuses = lambda request: HttpError(503, "down")
        claude, gpt = down.model("anthropic-blocks"), endpoint.model("chat")
        if way == "fallbacks":
            model = claude.with_fallbacks([gpt])
        elif way == "alternatives":
            model = claude.configurable_alternatives(ConfigurableField("model"), **{"gpt-4o": gpt})
            model = model.with_config(configurable={"model": "gpt-4o"})
        else:
            model = init_chat_model("claude-opus-5", configurable_fields=["model"], base_url=endpoint.url, api_key="x")
        Chat(model).say(model="gpt-4o")
    assert images(endpoint.requests[-1]["messages"][-1]) == 1
    assert endpoint.requests[-1]["messages"][-1]["role"] == "user"


def test_one_text_only_fallback_rules_out_images_and_pdfs():
    blind = ChatOpenAI(model="house", api_key="none", profile={"image_inputs": False})
    provider = provider_of(ChatOpenAI(model="gpt-4o", api_key="none").with_fallbacks([blind]))
    assert (provider.sees_images, provider.profile["pdf_inputs"]) == (False, False)


def test_claude_on_bedrock_gets_no_block_for_new_tools():
    bedrock = type("ChatAnthropicBedrock", (ChatAnthropic,), {"__module__": "langchain_aws.chat_models.anthropic"})
    assert provider_of(ChatAnthropic(model="claude-opus-5", api_key="none")).adds_tools_by_block
    assert not provider_of(bedrock(model="claude-opus-5", api_key="none")).adds_tools_by_block


class ChatBedrockConverse(ScriptedModel):
    pass


def test_documents_keep_to_bedrocks_rules():
    model = ChatBedrockConverse(["ok"])
    names = ["q1_sales.pdf", "q1.sales.pdf", "报告", "d.pdf", "e.pdf", "f.pdf"]
    Chat(model).say(pdf("big.pdf", bytes(4_500_001)), *map(pdf, names))
    sent = model.inputs[0].messages[-1]
    documents = [block["name"] for block in sent.content if block["type"] == "file"]
    assert documents == ["q1 sales pdf", "q1 sales pdf (2)", "document", "d pdf", "e pdf"]
    assert "at most five" in sent.text


@pytest.mark.parametrize("value", [{"rows": [1, "é", None]}, []])
def test_decoded_json_is_text_again_where_only_its_value_matters(value):
    assert json.loads(WRITE_FILE.parse({"path": "a.JSON", "content": value}).content) == value
    assert json.loads(RUN_SCRIPT.parse({"skill_name": "s", "script_name": "x", "stdin": value}).stdin) == value


@pytest.mark.parametrize(
    ("tool", "values"),
    [
        (WRITE_FILE, {"path": "a.py", "content": {"a": True}}),
        (WRITE_FILE, {"path": "a.json", "content": {1: (2, 3)}}),
        (EDIT_FILE, {"path": "a.json", "old_text": [1], "new_text": "2"}),
    ],
)
def test_decoded_json_is_refused_where_its_text_matters(tool, values):
    with pytest.raises(SkillError, match="exact text is not known"):
        tool.parse(values)
