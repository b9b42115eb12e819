"""Our tools and messages, through each provider's own code."""

import io
import json
import os

import pytest
from google.genai.types import Type
from langchain_anthropic import ChatAnthropic, convert_to_anthropic_tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_google_genai._function_utils import convert_to_genai_function_declarations
from langchain_google_genai.chat_models import _parse_chat_history
from langchain_openai import ChatOpenAI
from langchain_tests.integration_tests import ToolsIntegrationTests
from langchain_tests.unit_tests import ToolsUnitTests
from PIL import Image

from langchain_agent_skills import BUNDLED_SKILLS, SkillToolkit, create_skill_graph
from langchain_agent_skills.testing import ScriptedModel, tool_call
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


@pytest.mark.skipif(not os.environ.get("OPENAI_API_KEY"), reason="No live model: set OPENAI_API_KEY.")
def test_a_live_model_uses_the_skill():
    model = ChatOpenAI(model=os.environ.get("OPENAI_MODEL", "gpt-5-mini"))
    result = Agent(create_skill_graph(model, SkillToolkit(BUNDLED_SKILLS))).ask("How many kilometers is 26.2 miles?")
    assert any("42.1647" in answer for answer in answers(result))
    assert "42.16" in result["messages"][-1].text
