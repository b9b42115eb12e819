"""Files in and out, as chat applications send them."""

import base64
import hashlib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from langchain_agent_skills import DirectorySource, SandboxRunner, SkillToolkit, SubprocessRunner
from langchain_agent_skills.testing import ScriptedModel, tool_call
from langchain_agent_skills.thread.files.attachments import attachments_in
from langchain_agent_skills.workspace import Author
from tests.support import Agent, answers, on, run, write_skill
from tests.workspace.support import simple_agent, toolkit_on

DATA = base64.b64encode(b"a,b\n").decode()
SHEET = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
BLOCKS = [
    {"type": "file", "base64": DATA, "mime_type": SHEET, "filename": "q3.xlsx"},
    {"type": "file", "base64": DATA, "mime_type": SHEET, "extras": {"filename": "../../q3.xlsx"}},
    {"type": "file", "source_type": "base64", "data": DATA, "mime_type": SHEET, "metadata": {"filename": "q3.xlsx"}},
    {"type": "file", "file": {"filename": "C:\\me\\q3.xlsx", "file_data": f"data:{SHEET};base64,{DATA}"}},
    {"type": "file", "mimeType": SHEET, "data": DATA, "metadata": {"filename": "q3.xlsx"}},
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


def test_a_file_is_saved_on_arrival_and_only_once(make_agent):
    toolkit = toolkit_on(".skill-workspaces")
    model = ScriptedModel(["Seen.", shell("echo c >> q3.xlsx"), shell("cat q3.xlsx; ls"), "ok"])
    agent = make_agent(model, toolkit, checkpointer=InMemorySaver())
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{DATA}"}}
    linked = {"type": "image", "url": "http://127.0.0.1:9/never.png"}
    agent.send(message(BLOCKS[0], image, linked))
    assert toolkit.workspace("t").read("q3.xlsx") == b"a,b\n"
    assert model.inputs[0].messages[-1].content[1:3] == [image, linked]
    content, more, picture, sheet = answers(agent.ask())[-1].splitlines()
    assert (content, more, sheet) == ("a,b", "c", "q3.xlsx")
    assert picture.endswith(".png") and picture in model.inputs[0].messages[-1].text


def test_a_file_that_is_not_base64_is_reported(tmp_path):
    model = ScriptedModel([shell("ls"), "ok"])
    agent = simple_agent(toolkit_on(tmp_path), model)
    assert answers(agent.send(message(BLOCKS[0] | {"base64": "a,b;c,d!"}))) == ["(no output)"]
    assert "could not be saved" in told(model)[0]


def test_a_file_overwrites_nothing_in_a_project(tmp_path, in_tmp_path):
    (tmp_path / "q3.xlsx").write_text("mine")
    model = ScriptedModel([shell("cat .skill-attachments/q3.xlsx q3.xlsx"), "ok"])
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


def told(model):
    """Returns the text of the latest request's messages with attached files."""
    return [each.text for each in model.inputs[-1].messages if "attached file" in each.text and each.type == "human"]


def test_files_in_messages_follow_checkpoints(root):
    model = ScriptedModel(lambda sent: "ok" if sent[-1].type == "tool" else shell("cat q3.xlsx; cat q3-* z 2>&-; true"))
    agent = simple_agent(toolkit_on(root), model)
    agent.send(message(spreadsheet(b"first")))
    after_first, second = agent.graph.get_state(on("t")).config, (spreadsheet(b"second"), spreadsheet(b"!", "z"))
    assert answers(agent.send(message(*second)))[-1] == "firstsecond!"
    assert answers(agent.graph.invoke(message(spreadsheet(b"other")), after_first))[-1] == "firstother"
    assert '"q3-2.xlsx"' in told(model)[-1]
    assert answers(agent.graph.invoke({"messages": ["Go."]}, after_first))[-1] == "first"
    assert answers(agent.send(message(*second)))[-1] == "firstsecond!"
    before_the_call = next(state for state in agent.graph.get_state_history(on("t")) if state.next == ("tools",))
    assert answers(agent.graph.invoke(None, before_the_call.config))[-1] == "firstsecond!"


def test_a_file_outlives_a_summary_of_its_message(make_agent):
    model = ScriptedModel(["Seen.", shell("cat q3.xlsx"), "ok", shell("cat q3.xlsx"), "ok"])
    agent = make_agent(model, toolkit_on(".skill-workspaces"), checkpointer=InMemorySaver())
    agent.send(message(BLOCKS[0]))
    agent.graph.update_state(on("t"), {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), AIMessage("A summary.")]})
    summarised = agent.state()
    assert answers(agent.ask()) == ["a,b"]
    if make_agent.has_only_messages:  # the summary is all that a copy of such a state would have
        return
    agent.graph.update_state(on("copy"), summarised, as_node="model")
    assert answers(agent.ask(thread="copy")) == ["a,b"]


def test_a_history_that_is_sent_again_undoes_no_edit(tmp_path):
    model = ScriptedModel(lambda sent: "ok" if sent[-1].type == "tool" else shell("echo c >> q3.xlsx"))
    toolkit, upload = toolkit_on(tmp_path), {"role": "user", "content": [BLOCKS[0]]}
    workspace = toolkit.workspace("t")
    for saver, history in (
        (InMemorySaver(), [upload]),
        (InMemorySaver(), [upload, ("ai", "ok"), "More."]),
        (None, [upload, ("ai", "ok"), upload]),
    ):
        Agent(create_agent(model, middleware=[toolkit.middleware()], checkpointer=saver)).send({"messages": history})
    assert {name: workspace.read(name) for name in workspace.files()} == {
        "q3.xlsx": b"a,b\nc\nc\nc\n",
        "q3-2.xlsx": b"a,b\n",
    }


def test_a_second_upload_keeps_the_first_and_every_request_has_the_same_names(root):
    toolkit, model = toolkit_on(root), ScriptedModel(lambda sent: "Seen.")
    agent, workspace = simple_agent(toolkit, model), toolkit.workspace("t")
    agent.send(message(spreadsheet(b"first")))
    workspace.write("q3.xlsx", "corrected")
    agent.send(message(spreadsheet(b"second")))
    before = told(model)
    agent.ask()
    assert told(model) == before
    assert '"q3.xlsx"' in before[0] and '"q3-2.xlsx"' in before[1]
    assert [workspace.read(name) for name in ("q3.xlsx", "q3-2.xlsx")] == [b"corrected", b"second"]


def test_a_file_that_could_not_be_saved_on_arrival_is_saved_by_the_next_tool(tmp_path):
    model = ScriptedModel(["Seen.", shell("cat q3.xlsx"), "ok"])
    (tmp_path / "root").write_text("in the way")
    agent = simple_agent(toolkit_on(tmp_path / "root"), model)
    agent.send(message(BLOCKS[0]))
    assert "could not be saved" in told(model)[0]
    (tmp_path / "root").unlink()
    [answer] = answers(agent.ask())
    assert "a,b" in answer and "now saved" in answer


@pytest.mark.parametrize("was_saved", [False, True])
def test_a_file_that_release_0_2_0_noted_is_saved_only_if_it_was_not(tmp_path, was_saved):
    toolkit, key = toolkit_on(tmp_path), hashlib.sha256(f"m/q3.xlsx/{DATA}".encode()).hexdigest()[:24]
    agent = simple_agent(toolkit, ScriptedModel([shell("cat *"), "ok"]))
    if was_saved:
        with toolkit.workspace("t").changing("q3.xlsx", Author("message", received=(key,))) as change:
            change.write(b"edited")
    memory = {"version": 2, "remember": {"attached:m": {key: "q3.xlsx"}}}
    stored = {"messages": [HumanMessage([BLOCKS[0]], id="m"), AIMessage("Seen.")], "loaded_skills": memory}
    agent.graph.update_state(on("t"), stored, as_node="model")
    assert answers(agent.ask()) == ["edited" if was_saved else "a,b"]


def test_an_image_from_a_javascript_client_reaches_the_model_in_a_form_that_python_knows(tmp_path):
    model = ScriptedModel(["Seen."])
    simple_agent(toolkit_on(tmp_path), model).send(message({"type": "image", "mimeType": "image/png", "data": DATA}))
    assert model.inputs[0].messages[-1].content[1] == {"type": "image", "mime_type": "image/png", "base64": DATA}


def test_a_name_from_macos_is_found_as_a_model_types_it(tmp_path):
    from_macos, typed = "Re\u0301sume\u0301 9.41\u202fAM", "R\u00e9sum\u00e9 9.41 AM"
    toolkit = toolkit_on(tmp_path / "root")
    workspace = toolkit.workspace("t")
    (tmp_path / "in" / from_macos).mkdir(parents=True)
    (tmp_path / "in" / from_macos / f"{from_macos}.c").write_text("C")
    workspace.write(f"{from_macos}.b", "B")
    workspace.add(tmp_path / "in")
    assert workspace.add(tmp_path / "in" / from_macos / f"{from_macos}.c") == f"{typed}.c"
    agent = simple_agent(toolkit, ScriptedModel([shell(f"cat '{typed}'.[abc]"), "ok"]))
    assert answers(agent.send(message(spreadsheet(b"A", f"{from_macos}.a")))) == ["ABC"]
    assert workspace.read(f"{from_macos}.b") == workspace.read(f"{from_macos}.b", version=1) == b"B"
    assert workspace.read(f"in/{typed}/{typed}.c") == b"C"
    workspace.purge(f"{from_macos}.b")
    assert f"{typed}.b" not in workspace.files()


@pytest.mark.parametrize("runner", [SandboxRunner, SubprocessRunner])
def test_in_a_project_the_path_that_the_model_is_told_works_on_each_runner(tmp_path, runner):
    path = ".skill-attachments/q3.xlsx"
    (tmp_path / "project").mkdir()
    for name in ("plain", "keyed"):
        (write_skill(tmp_path / "skills" / name) / "show.sh").write_text('cat "$1"')
    source = DirectorySource(tmp_path / "skills").granted("keyed", env={"KEY": "a-real-key"})
    toolkit = toolkit_on(tmp_path / "root", source, project=tmp_path / "project", runner=runner())
    steps = [shell(f"cat '{path}'"), tool_call("read_workspace_file", path=path)]
    model = ScriptedModel([*steps, run("plain", "show.sh", [path]), run("keyed", "show.sh", [path]), "ok"])
    assert [text[:3] for text in answers(simple_agent(toolkit, model).send(message(BLOCKS[0])))] == ["a,b"] * 4
    assert f'"{path}"' in told(model)[0]
    assert list((tmp_path / "project").iterdir()) == []
