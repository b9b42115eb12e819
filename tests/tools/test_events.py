"""The audit trail."""

import logging

from langchain_core.callbacks import BaseCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver

from langchain_agent_skills import DirectorySource, RunResult, SkillToolkit
from langchain_agent_skills.testing import ScriptedModel, tool_call
from tests.support import load, on, resume_all, run, use, write_skill


class Listener(BaseCallbackHandler):
    def __init__(self):
        self.events = []

    def on_custom_event(self, name, data, **_):
        self.events += [data] if name == "skill_event" else []


def logged(caplog):
    return [record.skill_event for record in caplog.records if hasattr(record, "skill_event")]


def test_each_step_is_an_event_and_a_log_record_with_no_secret(tmp_path, make_agent, caplog):
    caplog.set_level(logging.INFO, "langchain_agent_skills")
    folder = write_skill(tmp_path / "kit", files={"go.sh": 'echo "$API_KEY"; exit "$1"', "notes.md": "Notes."})
    source = DirectorySource(folder).granted("kit", env={"API_KEY": "hunter2"})
    read = tool_call("read_skill_resource", skill_name="kit", resource_name="notes")
    steps = [load("kit"), read, run("kit", "go", ["0", "hunter2"]), run("kit", "go", ["3"]), run("kit", "go"), "Done."]
    toolkit = SkillToolkit(source, approval=True, tenant=lambda runtime: "acme")
    agent, listener = make_agent(ScriptedModel(steps), toolkit, checkpointer=InMemorySaver()), Listener()
    agent.graph = agent.graph.with_config(on("t"), callbacks=[listener])
    result = agent.ask()
    for kind in ("approve", "approve", "reject"):
        result = agent.send(resume_all(result, kind))

    assert [(event["type"], event["outcome"]) for event in listener.events] == [
        ("loaded", "succeeded"),
        ("read", "succeeded"),
        ("decided", "approve"),
        ("ran", "succeeded"),
        ("decided", "approve"),
        ("ran", "failed"),
        ("decided", "reject"),
    ]
    [facts] = {(event["tenant"], event["thread_id"], event["skill"], event["digest"]) for event in listener.events}
    assert facts == ("acme", "t", "kit", toolkit.list_skills()[0].content_digest())
    assert logged(caplog) == listener.events
    assert "hunter2" not in caplog.text


def test_the_digest_follows_the_files_and_a_refused_host_is_an_event(tmp_path, in_tmp_path, caplog):
    caplog.set_level(logging.INFO, "langchain_agent_skills")
    folder = write_skill(tmp_path / "kit", files={"go.sh": "echo 1"})
    toolkit = SkillToolkit(folder, runner=lambda _: RunResult(refused_hosts=("api.example.com:443",)))
    for text in ("echo 2", "echo 3"):
        (folder / "go.sh").write_text(text)
        use(toolkit, "run_skill_script", skill_name="kit", script_name="go.sh")
    first, second = (event for event in logged(caplog) if event["type"] == "host_refused")
    assert first["host"] == "api.example.com:443"
    assert first["digest"] != second["digest"]
