import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from pydantic import ValidationError

from langchain_agent_skills import ConfigurationError, DirectorySource, Skill, SkillToolkit
from langchain_agent_skills.testing import ScriptedModel, tool_call
from tests.support import answers, load, on, run, use, write_skill

APPROVE = {"type": "approve"}


@pytest.fixture
def folder(tmp_path):
    for name in ("kit", "hidden"):
        write_skill(
            tmp_path / "skills" / name, files={"scripts/log.sh": 'echo "$1" >> log; echo "ran $1"', "lib.sh": ""}
        )
    return tmp_path / "skills/kit"


@pytest.fixture
def start(folder, make_agent):
    def start(*steps, approval=True):
        toolkit = SkillToolkit(DirectorySource(folder.parent).only("kit"), approval=approval, workspace_tools=True)
        agent = make_agent(ScriptedModel([*steps, "Done."]), toolkit, checkpointer=InMemorySaver())
        agent.log = lambda: toolkit.workspace("t").read("log").split() if toolkit.workspace("t").files() else []
        return agent, agent.ask().get("__interrupt__", [])

    return start


def edit(**args):
    return {"type": "edit", "edited_action": {"name": "run_skill_script", "args": {"script_name": "log", **args}}}


def test_only_the_script_pauses_and_in_langchains_format(start):
    read = tool_call("read_skill_resource", skill_name="kit", resource_name="scripts/log.sh")
    agent, [pause] = start(load("kit"), read, run("kit", "log", ["a b"]))
    version = pause.value["action_requests"][0]["description"][-32:]
    assert pause.value == {
        "action_requests": [
            {
                "name": "run_skill_script",
                "args": {"skill_name": "kit", "script_name": "log", "args": ["a b"]},
                "description": f"Run the script scripts/log.sh 'a b' with the skill 'kit'\nCode version: {version}",
            }
        ],
        "review_configs": [
            {"action_name": "run_skill_script", "allowed_decisions": ["approve", "edit", "reject", "respond"]}
        ],
    }
    assert agent.log() == []
    assert answers(agent.decide(APPROVE))[-1].startswith("ran a b")
    assert agent.log() == [b"a", b"b"]


@pytest.mark.parametrize(
    ("decision", "answer", "log"),
    [
        ({"type": "reject", "message": "Not today."}, "nothing was run. Not today.", []),
        ({"type": "respond", "message": "It is 7."}, "It is 7.", []),
        (edit(skill_name="kit", args=["b"]), "edited this call to: Run the script scripts/log.sh b", [b"b"]),
        (edit(skill_name="hidden", args=["b"]), "no skill named 'hidden'", []),
        ({"type": "edit", "edited_action": {"name": "load_skill", "args": {}}}, "another tool", []),
    ],
)
def test_the_other_decisions(start, decision, answer, log):
    agent, _ = start(run("kit", "log", "a"))
    result = agent.decide(decision)
    assert answer in answers(result)[0]
    assert (agent.log(), result["messages"][-1].text) == (log, "Done.")


def test_the_approver_is_shown_everything_that_steers_the_script(start):
    _, [pause] = start(tool_call("run_skill_script", skill_name="kit", script_name="log", stdin="yes", cwd="skill"))
    assert "\ncwd: skill\nstdin: yes\n" in pause.value["action_requests"][0]["description"]


def test_a_malformed_answer_can_be_given_again(start):
    agent, _ = start(run("kit", "log", "a"))
    with pytest.raises(ValidationError):
        agent.decide({"type": "yes"})
    assert agent.log() == []
    agent.decide(APPROVE)
    assert agent.log() == [b"a"]


def test_parallel_calls_are_each_decided_and_run_once(start):
    command = tool_call("run_workspace_command", command="echo c >> log")
    agent, pauses = start([run("kit", "log", "a"), run("kit", "log", "b"), command, load("kit")])
    pauses.sort(key=lambda pause: pause.value["action_requests"][0]["args"].get("args", ["c"]))
    for pause, kind in zip(pauses, ["approve", "reject", "approve"], strict=True):
        result = agent.send(Command(resume={pause.id: {"decisions": [{"type": kind}]}}))
    assert agent.log() == [b"a", b"c"]
    assert len(answers(result)) == 4


@pytest.mark.slow
def test_more_calls_than_worker_threads(start):
    agent, pauses = start([run("kit", "log", [str(number)]) for number in range(40)])
    agent.send(Command(resume={pause.id: {"decisions": [APPROVE]} for pause in pauses}))
    assert list(map(int, agent.log())) == list(range(40))


@pytest.mark.parametrize("file", ["scripts/log.sh", "lib.sh", "node_modules/a.js"])
def test_code_that_changed_while_waiting_is_not_run(start, folder, file):
    agent, _ = start(run("kit", "log", "a"), run("kit", "log", "b"))
    (folder / file).parent.mkdir(exist_ok=True)
    (folder / file).write_text('echo "$1" >> log')
    result = agent.decide(APPROVE)
    assert "changed while waiting" in answers(result)[0]
    assert agent.log() == []
    agent.decide(APPROVE)
    assert agent.log() == [b"b"]


def test_a_predicate_sees_the_resolved_call_and_cannot_undo_a_rejection(start):
    risky = {"b"}

    def approval(pending):
        assert (pending.skill.name, pending.script) == ("kit", "scripts/log.sh")
        return pending.args[0] in risky

    agent, pauses = start(run("kit", "LOG", "a"), run("kit", "log", "b"), approval=approval)
    risky.clear()
    agent.decide({"type": "reject"})
    assert (len(pauses), agent.log()) == (1, [b"a"])


def test_a_code_script_pauses_too(make_agent):
    skill, calls = Skill("code", "x"), []
    skill.script(lambda: calls.append(1), name="go")
    agent = make_agent(
        ScriptedModel([run("code", "go"), "ok"]), SkillToolkit(skill, approval=True), checkpointer=InMemorySaver()
    )
    assert (len(agent.ask()["__interrupt__"]), calls) == (1, [])
    agent.decide(APPROVE)
    assert calls == [1]


def test_an_approved_code_script_can_pause_by_itself(make_agent):
    skill = Skill("code", "x")
    skill.script(lambda: interrupt("Which one?"), name="go")
    model = ScriptedModel([run("code", "go"), "ok"])
    agent = make_agent(model, SkillToolkit(skill, approval=True), checkpointer=InMemorySaver())
    agent.ask()
    assert agent.decide(APPROVE)["__interrupt__"][0].value == "Which one?"
    assert answers(agent.send(Command(resume="That one."))) == ["That one."]


def test_a_loaded_skill_that_needs_approval_extends_it_to_commands(make_agent):
    def command():
        return tool_call("run_workspace_command", command="echo hi")

    toolkit = SkillToolkit(Skill("served", "x", needs_approval=True), workspace_tools=True)
    result = make_agent(
        ScriptedModel([command(), load("served"), command()]), toolkit, checkpointer=InMemorySaver()
    ).ask()
    assert (answers(result)[0], len(result["__interrupt__"])) == ("hi", 1)


def test_approval_with_no_checkpointer_is_a_clear_error(folder, make_agent):
    toolkit = SkillToolkit(folder, approval=True)
    with pytest.raises(ConfigurationError, match="checkpointer"):
        make_agent(ScriptedModel([run("kit", "log", "a")]), toolkit).ask()
    with pytest.raises(ConfigurationError, match="checkpointer"):
        use(toolkit, "run_skill_script", skill_name="kit", script_name="log")
    assert toolkit.workspace("t").files() == []


def test_a_code_scripts_real_values_are_what_is_judged(make_agent):
    skill = Skill("code", "x")
    skill.script(lambda dry_run=True: "Purged.", name="purge")
    toolkit = SkillToolkit(skill, approval=lambda run: run.args != ["--dry-run", "true"])
    steps = [
        tool_call("run_skill_script", skill_name="code", script_name="purge", args=a) for a in ({}, {"dry_run": False})
    ]
    [pause] = make_agent(ScriptedModel(steps), toolkit, checkpointer=InMemorySaver()).ask()["__interrupt__"]
    assert "purge --dry-run false" in pause.value["action_requests"][0]["description"]


@pytest.mark.parametrize(("is_edited", "log"), [(False, [b"a"]), (True, [])])
def test_updating_the_state_during_a_pause(start, folder, is_edited, log):
    agent, _ = start(run("kit", "log", "a"))
    agent.graph.update_state(on("t"), {"messages": []})
    (folder / "lib.sh").write_text("edited" if is_edited else "")
    agent.decide(APPROVE)
    assert agent.log() == log


def test_the_records_of_approved_runs_are_never_a_skills_files(folder, make_agent):
    toolkit = SkillToolkit(folder, approval=True, workspace_root=folder / "data")
    agent = make_agent(ScriptedModel([run("kit", "log", "a"), "ok"]), toolkit, checkpointer=InMemorySaver())
    toolkit.workspace("t").write("a.txt", "A")
    agent.ask()
    assert answers(agent.decide(APPROVE))[0].startswith("ran a")
    assert ".json" not in use(toolkit, "load_skill", thread="other", skill_name="kit").text
