"""Files in and out, as chat applications send them."""

import base64

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from langchain_agent_skills import SkillToolkit
from langchain_agent_skills.testing import ScriptedModel, tool_call
from langchain_agent_skills.thread.files.attachments import attachments_in
from tests.support import Agent, answers, on
from tests.workspace.support import simple_agent, toolkit_on

DATA = base64.b64encode(b"a,b\n").decode()
SHEET = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
BLOCKS = [
    {"type": "file", "base64": DATA, "mime_type": SHEET, "filename": "q3.xlsx"},
    {"type": "file", "base64": DATA, "mime_type": SHEET, "extras": {"filename": "../../q3.xlsx"}},
    {"type": "file", "source_type": "base64", "data": DATA, "mime_type": SHEET, "metadata": {"filename": "q3.xlsx"}},
    {"type": "file", "file": {"filename": "C:\\me\\q3.xlsx", "file_data": f"data:{SHEET};base64,{DATA}"}},
    {"type": "input_file", "filename": "q3.xlsx", "file_data": f"data:{SHEET};base64,{DATA}"},
    {"type": "document", "title": "q3.xlsx", "source": {"type": "base64", "media_type": SHEET, "data": DATA}},
]


def message(*blocks):
    return {"messages": [HumanMessage([{"type": "text", "text": "Go."}, *blocks])]}


def shell(line):
    return tool_call("run_workspace_command", command=line)


@pytest.mark.parametrize("block", BLOCKS)
def test_a_spreadsheet_goes_to_the_workspace_alone(tmp_path, block):
    model = ScriptedModel([shell("cat q3.xlsx"), "ok"])
    assert answers(simple_agent(toolkit_on(tmp_path), model).send(message(block))) == ["a,b"]
    sent = str(model.inputs[0].messages[-1].content)
    assert '"q3.xlsx"' in sent
    assert DATA not in sent


def test_a_file_is_saved_when_first_needed_and_only_once(make_agent):
    toolkit = toolkit_on(".skill-workspaces")
    model = ScriptedModel(["Seen.", shell("echo c >> q3.xlsx"), shell("cat q3.xlsx; ls"), "ok"])
    agent = make_agent(model, toolkit, checkpointer=InMemorySaver())
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{DATA}"}}
    linked = {"type": "image", "url": "http://127.0.0.1:9/never.png"}
    agent.send(message(BLOCKS[0], image, linked))
    assert toolkit.workspaces() == []
    assert model.inputs[0].messages[-1].content[1:3] == [image, linked]
    content, more, picture, sheet = answers(agent.ask())[-1].splitlines()
    assert (content, more, sheet) == ("a,b", "c", "q3.xlsx")
    assert picture.endswith(".png") and picture in model.inputs[0].messages[-1].text


def test_a_file_that_is_not_base64_is_reported(tmp_path):
    agent = simple_agent(toolkit_on(tmp_path), ScriptedModel([shell("ls"), "ok"]))
    assert "could not be saved" in answers(agent.send(message(BLOCKS[0] | {"base64": "a,b;c,d!"})))[0]


def test_a_file_overwrites_nothing_in_a_project(tmp_path, in_tmp_path):
    (tmp_path / "q3.xlsx").write_text("mine")
    model = ScriptedModel([shell("cat /tmp/attachments/q3.xlsx q3.xlsx"), "ok"])
    agent = simple_agent(SkillToolkit(project=".", workspace_tools=True), model)
    assert answers(agent.send(message(BLOCKS[0]))) == ["a,b\nmine"]


@given(st.lists(st.text() | st.sampled_from(["..", "a", "A", "a-3", "-rf", ".env", "~", "é" * 300]), max_size=4))
def test_any_names_become_safe_and_distinct(given_names):
    blocks = [BLOCKS[0] | {"filename": name} for name in given_names]
    saved = [file.name for file in attachments_in(HumanMessage(blocks), SkillToolkit()._config).values()]
    assert len({name.lower() for name in saved}) == len(given_names)
    assert all(name.isprintable() and "/" not in name and name[0] not in ".-~" for name in saved)
    assert all(len(name.encode()) <= 255 for name in saved)


def test_the_model_is_told_once_of_files_that_the_application_put_in(root, make_agent):
    toolkit = toolkit_on(root)
    model = ScriptedModel(["One.", shell("touch own"), "Two.", "Three."])
    agent = make_agent(model, toolkit, checkpointer=InMemorySaver())
    toolkit.workspace("t").write("sales.csv", "1")
    agent.ask(), agent.ask()
    toolkit.workspace("t").write("costs.csv", "2")
    agent.ask()
    first, *_, last = ("".join(each.text for each in call.messages) for call in model.inputs)
    assert (first.count("sales.csv"), last.count("sales.csv"), last.count("costs.csv")) == (1, 1, 1)


def spreadsheet(content, name="q3.xlsx"):
    return BLOCKS[0] | {"base64": base64.b64encode(content).decode(), "filename": name}


def test_files_in_messages_follow_checkpoints(root):
    model = ScriptedModel(lambda sent: "ok" if sent[-1].type == "tool" else shell("cat *"))
    agent = simple_agent(toolkit_on(root), model)
    agent.send(message(spreadsheet(b"first")))
    after_first, second = agent.graph.get_state(on("t")).config, message(spreadsheet(b"second"), spreadsheet(b"!", "z"))
    assert answers(agent.send(second))[-1] == "second!"
    assert answers(agent.graph.invoke({"messages": ["Go."]}, after_first))[-1] == "first"
    assert answers(agent.send(second))[-1] == "second!"
    before_the_call = next(state for state in agent.graph.get_state_history(on("t")) if state.next == ("tools",))
    assert answers(agent.graph.invoke(None, before_the_call.config))[-1] == "second!"


def test_a_file_outlives_a_summary_of_its_message(make_agent):
    model = ScriptedModel(["Seen.", shell("cat q3.xlsx"), "ok", shell("ls"), shell("ls"), "ok"])
    agent = make_agent(model, toolkit_on(".skill-workspaces"), checkpointer=InMemorySaver())
    agent.send(message(BLOCKS[0]))
    agent.graph.update_state(on("t"), {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), AIMessage("A summary.")]})
    summarised = agent.state()
    assert answers(agent.ask()) == ["a,b"]

    agent.graph.update_state(on("copy"), summarised, as_node="model")
    first, second = answers(agent.ask(thread="copy"))
    assert "attach it again" in first
    assert "attach it again" not in second


def test_a_history_that_is_sent_again_undoes_no_edit(tmp_path):
    model = ScriptedModel(lambda sent: "ok" if sent[-1].type == "tool" else shell("echo c >> q3.xlsx; cat q3.xlsx"))
    agent = Agent(create_agent(model, middleware=[toolkit_on(tmp_path).middleware()]))
    upload = {"role": "user", "content": [BLOCKS[0]]}
    agent.send({"messages": [upload]})
    [edited_twice] = answers(agent.send({"messages": [upload, ("ai", "ok"), "More."]}))
    assert edited_twice.startswith("a,b\nc\nc\nChanged")
    [uploaded_anew] = answers(agent.send({"messages": [upload, ("ai", "ok"), upload]}))
    assert uploaded_anew.startswith("a,b\nc\nChanged")
