"""Runs across odd thread ids, lost checkpoints and full disks."""

import errno
import uuid

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.types import Command

from langchain_agent_skills import RunResult, SkillToolkit, create_skill_graph
from langchain_agent_skills.runs import record
from langchain_agent_skills.testing import ScriptedModel
from tests.support import Agent, answers, command, on, resume_all, run, write_skill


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


def counting_toolkit(tmp_path, runs, then=lambda: None):
    def runner(request):
        runs.append(request)
        then()
        return RunResult(stdout=f"run {len(runs)}")

    return SkillToolkit(write_skill(tmp_path / "kit", files={"pay.sh": ""}), runner=runner)


def test_a_run_that_needed_no_approval_is_repeated_by_a_replay_but_not_by_a_resume(tmp_path, make_agent):
    saver, runs = FailingSaver(), []
    toolkit = counting_toolkit(tmp_path, runs, then=lambda: setattr(saver, "is_down", len(runs) == 1))
    agent = make_agent(paying(), toolkit, checkpointer=saver)
    with pytest.raises(ConnectionError):
        agent.ask(durability="sync")
    saver.is_down = False
    before_the_run = agent.graph.get_state(on("t")).config
    assert answers(agent.send(None)) == ["run 1"]
    assert answers(agent.graph.invoke(None, before_the_run)) == ["run 2"]


def test_middleware_that_tries_a_call_again_gets_a_new_run(tmp_path, in_tmp_path):
    twice = wrap_tool_call(lambda request, handler: handler(request) and handler(request))
    middleware = [twice, counting_toolkit(tmp_path, []).middleware()]
    assert answers(Agent(create_agent(paying(), middleware=middleware, checkpointer=InMemorySaver())).ask()) == [
        "run 2"
    ]


def test_only_the_latest_records_are_kept(tmp_path, in_tmp_path, monkeypatch):
    monkeypatch.setattr(record, "KEPT", 2)
    toolkit = counting_toolkit(tmp_path, [])
    agent = Agent(create_skill_graph(paying(), toolkit, checkpointer=InMemorySaver()))
    monkeypatch.setattr(record, "_PRUNED_ONCE_IN", 1)
    for _ in range(4):
        agent.ask()
    records = toolkit.workspace("t").records
    assert [records.read(f"runs/{name}")[2:7] for name in records.names_in("runs")] == ["run 3", "run 4"]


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
