"""What users stored with a release opens whole. `freeze.py` made each folder here with the release that names it."""

import base64
import json
import shutil
from collections import defaultdict
from pathlib import Path

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore

from langchain_agent_skills import SkillToolkit, StoreSource, SubprocessRunner
from langchain_agent_skills.testing import ScriptedModel
from tests.released.freeze import SHELLS, build_agent, write_skills
from tests.support import Agent, answers, load, use

THREADS = [f"{shell}/{moment}" for shell in SHELLS for moment in ("waiting", "crashed")]


@pytest.fixture(params=["0.1.0", "0.2.0"])
def frozen(request):
    return Path(__file__).parent / request.param


@pytest.fixture
def toolkit(frozen, tmp_path):
    shutil.unpack_archive(frozen / "workspaces.zip", tmp_path / "workspaces")
    skills = write_skills(tmp_path / "skills")
    return SkillToolkit(skills, approval=True, runner=SubprocessRunner(), workspace_root=tmp_path / "workspaces")


def thawed_saver(threads, thread, moved=None):
    """`moved` is the old and the new path of the folder that holds the skills."""
    saver = InMemorySaver()
    for kind, data in threads[thread]:
        saved = saver.serde.loads_typed((kind, base64.b64decode(data)))
        parent = saved["parent_config"] or {"configurable": {"thread_id": thread, "checkpoint_ns": ""}}
        config = saver.put(parent, saved["checkpoint"], saved["metadata"], saved["checkpoint"]["channel_versions"])
        writes = defaultdict(list)
        for task_id, channel, value in saved["pending_writes"]:
            if moved and channel == "__interrupt__":
                rename_folder(value, *moved)
            writes[task_id].append((channel, value))
        for task_id, written in writes.items():
            saver.put_writes(config, written, task_id)
    return saver


def rename_folder(pauses, old, new):
    """A request for permission names its skill's folder. A deployment keeps that path, and a test cannot."""
    for pause in pauses:
        for request in pause.value["action_requests"]:
            request["description"] = request["description"].replace(old, new)


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("thread", THREADS)
def test_a_pending_approval_runs_exactly_once_and_the_thread_goes_on(frozen, toolkit, thread, mode):
    model = ScriptedModel(["Paid.", load("ledger"), "Again."])
    saver = thawed_saver(json.loads((frozen / "threads.json").read_text()), thread)
    agent = Agent(build_agent(thread.partition("/")[0], model, toolkit, saver), mode)

    result = agent.decide({"type": "approve"}, thread)
    assert answers(result)[-1].startswith("paid bob")
    assert toolkit.workspace(thread).read("paid.txt") == b"ann\nbob\n"
    sent = "\n".join(message.text for message in model.inputs[0].messages)
    assert "Review notes.txt line by line." in sent
    assert sent.count("Book each payment once.") == 1

    assert agent.ask("Once more.", thread)["messages"][-1].text == "Again."
    assert "\n".join(message.text for message in model.inputs[-1].messages).count("Book each payment once.") == 1


def test_workspaces_are_listed_with_their_files(toolkit):
    assert sorted(workspace.thread_id for workspace in toolkit.workspaces()) == sorted(THREADS)
    for workspace in toolkit.workspaces():
        assert workspace.files() == ["in/notes.txt", "paid.txt"]
        assert workspace.read("in/notes.txt").decode() == "Grüße"


def test_skills_in_a_store_load_with_their_files(frozen, in_tmp_path):
    store = InMemoryStore()
    for namespace, key, value in json.loads((frozen / "store.json").read_text()):
        store.put(tuple(namespace), key, value)
    assert [skill.name for skill in SkillToolkit(StoreSource(store)).list_skills()] == ["review"]

    toolkit = SkillToolkit(StoreSource(store, ("tenants", "ann@example.com")), runner=SubprocessRunner())
    assert "Use it on white." in use(toolkit, "load_skill", skill_name="logo.v2").text
    assert "paid cy" in use(toolkit, "run_skill_script", skill_name="ledger", script_name="pay.sh", args=["cy"]).text
    ledger, logo = toolkit.list_skills()
    assert (ledger.path / "assets/seal.bin").read_bytes() == b"\0\1\2"
    assert (logo.path / "logo.png").read_bytes() == b"\x89PNG"
