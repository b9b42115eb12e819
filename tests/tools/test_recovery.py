"""Approved runs across odd thread ids, lost checkpoints and full disks."""

import errno
import uuid

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.types import Command

from langchain_agent_skills import RunResult, SkillToolkit, create_skill_graph
from langchain_agent_skills.testing import ScriptedModel
from tests.support import Agent, answers, command, resume_all, run, write_skill


@pytest.fixture
def toolkit(tmp_path, in_tmp_path):
    folder = write_skill(tmp_path / "kit", files={"pay.sh": 'echo "$1" >> paid; echo "paid $1"'})
    return SkillToolkit(folder, approval=True, workspace_tools=True)


def paying():
    return ScriptedModel(lambda sent: run("kit", "pay", ["ann"]) if sent[-1].type == "human" else "Done.")


@pytest.mark.parametrize("thread", [7, uuid.UUID(int=7)], ids=["int", "UUID"])
def test_a_thread_id_need_not_be_text(toolkit, make_agent, thread):
    agent = make_agent(paying(), toolkit, checkpointer=InMemorySaver())
    assert answers(agent.send(resume_all(agent.ask(thread=thread)), thread))[0].startswith("paid ann")
    assert toolkit.workspace(thread).read("paid") == b"ann\n"


@pytest.mark.parametrize("new_id", [uuid.uuid4, lambda: uuid.uuid4().int % 10**15], ids=["UUID", "int"])
def test_a_thread_id_need_not_be_text_in_postgres(toolkit, postgres_url, new_id):
    with PostgresSaver.from_conn_string(postgres_url) as saver:
        saver.setup()
        agent, thread = Agent(create_skill_graph(paying(), toolkit, checkpointer=saver)), new_id()
        assert answers(agent.send(resume_all(agent.ask(thread=thread)), thread))[0].startswith("paid ann")


class FailingSaver(InMemorySaver):
    is_down = False

    def put(self, *args, **kwargs):
        self._check()
        return super().put(*args, **kwargs)

    def put_writes(self, *args, **kwargs):
        self._check()
        return super().put_writes(*args, **kwargs)

    def _check(self):
        if self.is_down:
            raise ConnectionError("The database is restarting.")


EDIT = {"name": "run_skill_script", "args": {"skill_name": "kit", "script_name": "pay", "args": ["bob"]}}


@pytest.mark.parametrize("rejects_later", [False, True], ids=["invoke(None)", "a late rejection"])
@pytest.mark.parametrize(
    ("decision", "payee"), [({"type": "approve"}, "ann"), ({"type": "edit", "edited_action": EDIT}, "bob")]
)
def test_the_record_decides_when_the_checkpoint_lost_the_answer(toolkit, make_agent, decision, payee, rejects_later):
    saver = FailingSaver()
    agent = make_agent(paying(), toolkit, checkpointer=saver)
    paused = agent.ask()
    saver.is_down = True
    with pytest.raises(ConnectionError):
        agent.send(Command(resume={paused["__interrupt__"][0].id: {"decisions": [decision]}}))
    saver.is_down = False

    result = agent.send(resume_all(paused, "reject") if rejects_later else None)
    assert f"paid {payee}" in answers(result)[0]
    assert (result["messages"][-1].text, toolkit.workspace("t").read("paid")) == ("Done.", f"{payee}\n".encode())


def test_a_full_disk_does_not_hide_an_approved_runs_result(tmp_path, make_agent, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def runner(request):
        monkeypatch.setattr(type(toolkit.workspace("t").records), "write", full)
        return RunResult(stdout="PAID")

    toolkit = SkillToolkit(write_skill(tmp_path / "kit", files={"pay.sh": ""}), approval=True, runner=runner)
    agent = make_agent(paying(), toolkit, checkpointer=InMemorySaver())
    assert answers(agent.send(resume_all(agent.ask()))) == ["PAID"]


@pytest.mark.parametrize("hider", ["\r\x1b[2K", "\x9b2K", "\b\b\b", "\u202e", "\x0b", "\u2028"])
def test_nothing_in_an_approval_can_hide_its_text(toolkit, hider):
    calls = [command(f"rm x #{hider}echo hi\n\techo 你好"), run("kit", "pay", [f"a{hider}b"])]
    paused = Agent(create_skill_graph(ScriptedModel([calls]), toolkit, checkpointer=InMemorySaver())).ask()
    shown = "\n".join(pause.value["action_requests"][0]["description"] for pause in paused["__interrupt__"])
    assert shown.replace("\n", "").replace("\t", "").isprintable()
    assert f"rm x #{ascii(hider)[1:-1]}echo hi\n\techo 你好" in shown
