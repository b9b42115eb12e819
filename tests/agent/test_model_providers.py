"""Our tools and messages, through each provider's own code."""

import base64
import io
import json
import os
import random

import pytest
from google.genai.types import Type
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic, convert_to_anthropic_tool
from langchain_core.messages import AIMessage
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_google_genai._function_utils import convert_to_genai_function_declarations
from langchain_google_genai.chat_models import _parse_chat_history
from langchain_openai import ChatOpenAI
from langchain_tests.integration_tests import ToolsIntegrationTests
from langchain_tests.unit_tests import ToolsUnitTests
from PIL import Image
from pydantic import BaseModel

from langchain_agent_skills import BUNDLED_SKILLS, Skill, SkillToolkit, create_skill_graph
from langchain_agent_skills.conversation.messages import MAX_IMAGE_CHARACTERS
from langchain_agent_skills.models import openai_model
from langchain_agent_skills.testing import ScriptedModel, tool_call
from tests.agent.loopback import Reply, assert_each_extends_the_last, calling, loopback, turns_of
from tests.openai_server import openai_server, raw_call
from tests.support import Agent, answers

SKILL = {"skill_name": "unit-converter"}
EXAMPLES = {
    "load_skill": SKILL,
    "read_skill_resource": {**SKILL, "resource_name": "references/conversion-table.md"},
    "run_skill_script": {
        **SKILL,
        "script_name": "scripts/convert.py",
        "args": ["--value", "26.2", "--factor", "1.60934"],
    },
    "search_skills": {"query": "miles"},
    "read_workspace_file": {"path": "."},
    "write_workspace_file": {"path": "a.txt", "content": "a"},
    "run_workspace_command": {"command": "true"},
}
pytestmark = pytest.mark.usefixtures("in_tmp_path")


def toolkit():
    return SkillToolkit(BUNDLED_SKILLS, workspace_tools=True)


def tools():
    return {tool.name: tool for tool in toolkit().middleware().tools}


class Example:
    @property
    def tool_constructor(self):
        return tools()[self.name]

    @property
    def tool_invoke_params_example(self):
        return EXAMPLES[self.name]


for name in EXAMPLES:
    for suite in (ToolsUnitTests, ToolsIntegrationTests):
        globals()[f"Test{suite.__name__}_{name}"] = type(f"Test_{name}", (Example, suite), {"name": name})


@pytest.mark.parametrize("strict", [None, True])
def test_schemas_survive_openai_and_anthropic(strict):
    for tool in tools().values():
        before = json.dumps(tool.args_schema)
        openai = convert_to_openai_tool(tool, strict=strict)["function"]["parameters"]
        for schema in (openai, convert_to_anthropic_tool(tool)["input_schema"]):
            assert schema["properties"] == tool.args_schema["properties"]
            assert all(isinstance(field["type"], str) for field in schema["properties"].values())
        if strict:
            assert (openai["required"], openai["additionalProperties"]) == (list(openai["properties"]), False)
        assert json.dumps(tool.args_schema) == before


def test_the_blanks_that_strict_mode_forces_are_accepted():
    arguments = {**EXAMPLES["run_skill_script"], "stdin": "", "cwd": None}
    assert "42.1647" in tools()["run_skill_script"].invoke(arguments)
    assert tools()["run_workspace_command"].invoke({"command": "echo hi", "skill_name": ""}) == "hi"


def test_schemas_survive_gemini():
    [converted] = convert_to_genai_function_declarations(list(tools().values()))
    declared = {function.name: function.parameters.properties for function in converted.function_declarations}
    assert {name: set(fields) for name, fields in declared.items()} == {n: set(t.args) for n, t in tools().items()}
    args = declared["run_skill_script"]["args"]
    assert (args.type, args.items.type) == (Type.ARRAY, Type.STRING)


def replay(*replies):
    replies = list(replies)
    return lambda messages: replies.pop(0) if replies else {"content": messages[-1]["content"]}


@pytest.mark.parametrize("streaming", [False, True])
def test_a_whole_conversation_through_chat_openai(make_agent, streaming):
    cut_short = json.dumps(EXAMPLES["run_skill_script"]).partition('"--value')[0]
    calls = [raw_call(name, EXAMPLES[name]) for name in ("load_skill", "read_skill_resource", "run_skill_script")]
    with openai_server(replay(*calls[:2], raw_call("run_skill_script", cut_short), calls[2])) as (url, requests):
        model = ChatOpenAI(model="any", base_url=url, api_key="none", streaming=streaming, max_retries=0)
        result = make_agent(model, toolkit()).ask()
    _, table, cut, _ = answers(result)
    assert "1.60934" in table
    assert "cut short" in cut
    assert json.loads(result["messages"][-1].text)["result"] == 42.1647
    assert {request["stream"] for request in requests} == {streaming}


@pytest.fixture
def with_picture():
    kit, picture = toolkit(), io.BytesIO()
    Image.new("RGB", (8, 8), "red").save(picture, "png")
    kit.workspace("t").write("a.png", picture.getvalue())
    return kit


def test_an_image_reaches_openai_chat_after_all_tool_answers(with_picture, make_agent):
    both = [raw_call("read_workspace_file", {"path": path})["tool_calls"][0] for path in ("a.png", ".")]
    with openai_server(replay({"tool_calls": both}, {"content": "Red."})) as (url, requests):
        make_agent(ChatOpenAI(model="any", base_url=url, api_key="none", max_retries=0), with_picture).ask()
    assert requests[-1]["messages"][-1]["content"][-1]["image_url"]["url"].startswith("data:image/png;base64,")


def test_an_image_converts_for_the_other_providers(with_picture):
    model = ScriptedModel([tool_call("read_workspace_file", path="a.png"), "Red."])
    Agent(create_skill_graph(model, with_picture)).ask()
    sent = model.inputs[-1].messages
    anthropic = ChatAnthropic(model="claude-sonnet-4-5", api_key="none")._get_request_payload(sent)
    responses = ChatOpenAI(model="any", api_key="none", use_responses_api=True)._get_request_payload(sent)
    assert anthropic["messages"][-1]["content"][-1]["source"]["media_type"] == "image/png"
    assert responses["input"][-1]["content"][-1]["type"] == "input_image"
    assert _parse_chat_history(sent)[1][-1].parts[-1].inline_data.mime_type == "image/png"


def test_a_model_that_cannot_see_is_told_so(with_picture):
    model = ScriptedModel([tool_call("read_workspace_file", path="a.png"), "Oh."], profile={"image_inputs": False})
    Agent(create_skill_graph(model, with_picture)).ask()
    assert model.inputs[-1].messages[-1].content.endswith("You cannot view images.")


@pytest.mark.parametrize(("kind", "stays"), [("anthropic-blocks", True), ("responses", True), ("chat", False)])
def test_an_image_stays_in_its_tool_message_where_the_api_takes_it(with_picture, kind, stays):
    with loopback(calling("read_workspace_file", {"path": "a.png"})) as endpoint:
        Agent(create_skill_graph(endpoint.model(kind), with_picture)).ask()
    last = json.dumps(turns_of(endpoint.requests[-1])[-1])
    assert "image/png" in last
    assert ("Tool output" not in last) == stays


def shown(picture):
    data = io.BytesIO()
    picture.save(data, "png")
    kit = SkillToolkit(Skill("art", "x", resources={"a.png": data.getvalue()}))
    return kit.get_tools()[1].invoke(tool_call("read_skill_resource", skill_name="art", resource_name="a.png"))


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_black_ink_on_transparency_is_shown_on_white(mode):
    picture = Image.new("RGBA", (8, 8), (0, 0, 0, 0))
    picture.putpixel((0, 0), (0, 0, 0, 255))
    seen = Image.open(io.BytesIO(base64.b64decode(shown(picture.convert(mode)).content[1]["base64"])))
    assert (seen.getpixel((0, 0)), seen.getpixel((4, 4))) == ((0, 0, 0), (255, 255, 255))


def test_images_have_a_total_limit_and_the_earlier_ones_stay():
    answer = shown(Image.frombytes("RGB", (900, 900), random.Random(0).randbytes(900 * 900 * 3)))
    history = [("user", "Look.")]
    for number in range(70):
        call = tool_call("read_skill_resource")
        history += [
            AIMessage("", tool_calls=[call]),
            answer.model_copy(update={"tool_call_id": call["id"], "id": str(number)}),
        ]
    model = ScriptedModel(["ok"], profile={"image_tool_message": True})
    Agent(create_skill_graph(model, toolkit())).send({"messages": history})
    sent = [message for message in model.inputs[0].messages if message.type == "tool"]
    assert all(message.content == answer.content for message in sent[:45])
    assert "It is not shown" in sent[-1].content
    assert sum(len(str(message.content)) for message in sent) < MAX_IMAGE_CHARACTERS * 1.01


WRITE = {"path": "a.txt", "content": "a"}


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize(
    ("kind", "stop"),
    [
        ("anthropic", "max_tokens"),
        ("anthropic", "model_context_window_exceeded"),
        ("anthropic", "refusal"),
        ("chat", "length"),
        ("chat", "content_filter"),
        ("responses", "max_output_tokens"),
        ("responses", "content_filter"),
    ],
)
def test_a_call_in_a_reply_that_was_stopped_does_not_run(kind, stop, streaming):
    kit = toolkit()
    with loopback(calling("write_workspace_file", WRITE, stop)) as endpoint:
        result = Agent(create_skill_graph(endpoint.model(kind, streaming), kit)).ask()
    assert "nothing was run" in answers(result)[0]
    assert kit.workspace("t").files() == []
    assert_each_extends_the_last(endpoint.requests)


@pytest.mark.parametrize("output_version", [None, "v1"])
@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("arguments", ['{"path": "a.txt", "content": "cut he', "{path: oops}"])
def test_malformed_arguments_are_not_echoed_on_the_responses_api(arguments, streaming, output_version):
    with loopback(calling("write_workspace_file", arguments)) as endpoint:
        model = endpoint.model("responses", streaming, **({"output_version": output_version} if output_version else {}))
        assert "nothing was run" in answers(Agent(create_skill_graph(model, toolkit())).ask())[0]
    [call] = [item for item in turns_of(endpoint.requests[-1]) if item["type"] == "function_call"]
    assert isinstance(json.loads(call["arguments"]), dict)


def test_geminis_malformed_call_is_asked_for_again_but_not_for_ever(make_agent):
    def malformed(sent):
        return AIMessage("", response_metadata={"finish_reason": "MALFORMED_FUNCTION_CALL"})

    model = ScriptedModel([malformed, "Done."])
    assert make_agent(model, toolkit()).ask()["messages"][-1].text == "Done."
    assert "Send the call again" in str(_parse_chat_history(model.inputs[-1].messages)[1][-1])
    assert len(answers(make_agent(ScriptedModel(malformed), toolkit()).ask())) == 3


class Verdict(BaseModel):
    done: bool


@pytest.mark.parametrize("kind", ["chat", "responses"])
def test_optional_parameters_stay_optional_beside_a_response_format(kind):
    arguments = {**EXAMPLES["run_skill_script"], "stdin": None, "cwd": None}
    with loopback(calling("run_skill_script", arguments), Reply('{"done": true}')) as endpoint:
        result = Agent(
            create_agent(endpoint.model(kind), middleware=[toolkit().middleware()], response_format=Verdict)
        ).ask()
    assert "42.1647" in answers(result)[0]
    assert result["structured_response"].done
    for sent in endpoint.requests[0]["tools"]:
        function = sent.get("function", sent)
        fields = function["parameters"]["properties"]
        demanded = [name for name in function["parameters"]["required"] if "null" not in fields[name]["type"]]
        assert demanded == tools()[function["name"]].args_schema["required"]


@pytest.mark.skipif(not os.environ.get("OPENAI_API_KEY"), reason="No live model: set OPENAI_API_KEY.")
def test_a_live_model_uses_the_skill():
    model = openai_model()
    result = Agent(create_skill_graph(model, SkillToolkit(BUNDLED_SKILLS))).ask("How many kilometers is 26.2 miles?")
    assert any("42.1647" in answer for answer in answers(result))
    assert "42.16" in result["messages"][-1].text
