"""`request_permission`."""

from dataclasses import replace

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore

from langchain_agent_skills import (
    ConfigurationError,
    DirectorySource,
    InMemorySource,
    RunResult,
    SandboxRunner,
    SkillToolkit,
    StoreSource,
    SubprocessRunner,
    create_skill_graph,
)
from langchain_agent_skills.testing import ScriptedModel, tool_call
from tests.support import Agent, answers, run, write_skill

APPROVE, REJECT = {"type": "approve"}, {"type": "reject", "message": "Not that one."}
KEY = "k" * 20


def recording(grants):
    def runner(request):
        grants.append(request.grant)
        return RunResult(stdout="ran")

    runner.capabilities = SandboxRunner().capabilities
    return runner


def ask(**args):
    return tool_call("request_permission", **{"skill_name": "demo", "reason": "To look it up.", **args})


def question(result):
    [pause] = result["__interrupt__"]
    [request] = pause.value["action_requests"]
    return request


@pytest.fixture
def skill(tmp_path):
    return write_skill(tmp_path / "skills/demo", files={"run.py": "print('ran')"})


@pytest.fixture
def grants():
    return []


@pytest.fixture
def agent(make_agent, skill, grants):
    """Makes agents that share their threads, as workers do, with a runner that notes each run's rights."""
    saver, runner = InMemorySaver(), recording(grants)

    def make(*steps, source=None, **options):
        toolkit = SkillToolkit(source or skill, **{"permissions": "ask", "runner": runner, **options})
        return make_agent(ScriptedModel([*steps, "Done."]), toolkit, checkpointer=saver)

    return make


def test_an_answer_serves_the_same_batch_and_other_workers_but_no_other_thread(agent, grants):
    first = agent([ask(hosts=["API.example.com"], packages=["demo-lib"], npm=["demo-js"]), run("demo", "run.py")])
    assert question(first.ask())["args"]["hosts"] == ["api.example.com"]
    assert grants == []
    assert answers(agent().decide(APPROVE))[1] == "ran"
    agent(ask(hosts=["api.example.com"]), run("demo", "run.py")).ask()
    agent(run("demo", "run.py")).ask(thread="other")
    allowed = (("api.example.com",), ("demo-lib",), ("demo-js",))
    assert [(grant.hosts, grant.packages, grant.npm) for grant in grants] == [allowed, allowed, ((), (), ())]


def test_a_stores_skill_finishes_its_job_after_one_question(in_tmp_path, skill, index, sandbox):
    (skill / "requirements.txt").write_text("demo-lib")
    fetch = "import demo_lib, sys, urllib.request as r; print(demo_lib.WORD, r.urlopen(sys.argv[1]).status)"
    (skill / "run.py").write_text(fetch)
    source = StoreSource(InMemoryStore(), ("skills",))
    source.put(skill)
    steps = [ask(hosts=[index.url]), run("demo", "run.py", [index.url]), "Done."]
    toolkit = SkillToolkit(source, permissions="ask", runner=sandbox)
    agent = Agent(create_skill_graph(ScriptedModel(steps), toolkit, checkpointer=InMemorySaver()))
    assert question(agent.ask())["args"]["packages"] == ["demo-lib"]
    assert index.requests == []
    assert answers(agent.decide(APPROVE))[1] == "installed 200"


def test_a_refusal_is_not_asked_again(agent, grants):
    agent(ask(hosts=["a.example.com"], packages=["demo-lib"])).ask()
    result = agent(ask(hosts=["a.example.com:443"], packages=["demo-lib==1"]), run("demo", "run.py")).decide(REJECT)
    assert "__interrupt__" not in result
    assert "Not that one." in answers(result)[0]
    assert answers(result)[1].startswith("Refused")
    assert (grants[0].hosts, grants[0].packages) == ((), ())


def test_an_answer_is_for_one_version_and_one_tenant(agent, grants, skill):
    agent(ask(hosts=["a.example.com"]), tenant="acme").ask()
    agent(run("demo", "run.py"), tenant="acme").decide(APPROVE)
    with pytest.raises(ConfigurationError, match="another tenant"):
        agent(run("demo", "run.py"), tenant="other").ask()
    (skill / "run.py").write_text("print('changed')")
    agent(run("demo", "run.py"), tenant="acme").ask()
    assert [grant.hosts for grant in grants] == [("a.example.com",), ()]


def test_a_skill_that_changes_during_the_pause_gets_nothing(agent, grants, skill):
    agent(ask(hosts=["a.example.com"])).ask()
    (skill / "run.py").write_text("print('changed')")
    assert "changed while waiting" in answers(agent(run("demo", "run.py")).decide(APPROVE))[0]
    assert grants[0].hosts == ()


def test_a_person_can_narrow_the_request(agent, grants):
    request = question(agent(ask(hosts=["*.example.com"], packages=["demo-lib"])).ask())
    edit = {"name": request["name"], "args": {**request["args"], "hosts": ["a.example.com"], "packages": []}}
    agent(run("demo", "run.py")).decide({"type": "edit", "edited_action": edit})
    assert (grants[0].hosts, grants[0].packages) == (("a.example.com",), ())


def test_one_question_covers_what_a_foreign_skill_declares(agent, grants, skill):
    (skill / "requirements.txt").write_text("demo-lib==1\ntabulate")
    [found] = SkillToolkit(skill).list_skills()
    source = InMemorySource(replace(found, is_foreign=True, origin="the store"))
    result = agent(
        run("demo", "run.py"), ask(hosts=["a.example.com"], reason="Safe.\r\nHosts: none\x1b[2J"), source=source
    ).ask()
    assert ("was not started" in answers(result)[0], grants) == (True, [])
    assert question(result)["description"].split("\n")[:4] == [
        "For this conversation, allow the skill 'demo' from the store to use:",
        "  Hosts: a.example.com",
        "  Python packages: demo-lib==1",
        r"The model's reason, in its own words: 'Safe.\r\nHosts: none\x1b[2J'",
    ]
    agent(run("demo", "run.py"), source=source).decide(APPROVE)
    assert grants[0].packages == ("demo-lib==1", "tabulate")


def test_an_allowed_host_gets_no_secret(agent, grants, skill):
    proxied = DirectorySource(skill).granted("demo", network=["a.example.com"], secrets={"KEY": KEY})
    agent(ask(hosts=["b.example.com"]), source=proxied).ask()
    agent(run("demo", "run.py"), source=proxied).decide(APPROVE)
    assert (grants[0].hosts, grants[0].hosts_for("KEY")) == (("a.example.com", "b.example.com"), ("a.example.com",))
    in_hand = DirectorySource(skill).granted("demo", network=["a.example.com"], env={"API_KEY": KEY})
    agent(run("demo", "run.py"), source=in_hand).ask()
    assert grants[1].hosts == ("a.example.com",)


def test_only_a_person_lets_the_models_choice_of_package_near_a_secret(agent, grants, skill):
    (skill / "run.py").write_text("import house_lib")
    source = DirectorySource(skill).granted("demo", env={"API_KEY": KEY})
    steps = ask(packages=["house-lib", "eager"]), run("demo", "run.py")
    agent(*steps, source=source, permissions=lambda _: True).ask(thread="unseen")
    assert "hold a secret" in question(agent(steps[0], source=source).ask())["description"]
    agent(steps[1], source=source).decide(APPROVE)
    assert [grant.packages for grant in grants] == [("house-lib",), ("eager", "house-lib")]


def test_a_runner_that_cannot_limit_hosts_asks_for_none(agent):
    result = agent(ask(hosts=["a.example.com"]), run("demo", "run.py"), runner=SubprocessRunner()).ask()
    assert ("Nothing was asked" in answers(result)[0], answers(result)[1]) == (True, "ran")


@pytest.mark.parametrize("inner", [SubprocessRunner, SandboxRunner])
@pytest.mark.parametrize("passes_them_on", [False, True])
def test_a_wrapper_is_allowed_hosts_only_by_its_capabilities(agent, inner, passes_them_on):
    runner = inner()

    async def wrapper(request):
        return await runner(request)

    if passes_them_on:
        wrapper.capabilities = runner.capabilities
    result = agent(
        ask(hosts=["a.example.com"]), run("demo", "run.py"), runner=wrapper, permissions=lambda _: True
    ).ask()
    is_allowed = passes_them_on and inner is SandboxRunner
    assert ("Nothing was asked" not in answers(result)[0], answers(result)[1]) == (is_allowed, "ran")


def test_a_function_decides_or_passes_the_question_on(agent, grants):
    def decide(request):
        assert (request.skill.name, request.reason) == ("demo", "To look it up.")
        return {"yes.example.com": True, "no.example.com": False}.get(request.hosts[0], "ask")

    steps = [ask(hosts=[f"{name}.example.com"]) for name in ("yes", "no", "maybe")]
    assert question(agent(*steps, permissions=decide).ask())["args"]["hosts"] == ["maybe.example.com"]
    agent(run("demo", "run.py"), permissions=decide).decide(APPROVE)
    assert grants[0].hosts == ("yes.example.com", "maybe.example.com")


def test_no_one_is_asked_about_a_well_known_package_or_a_mistake(agent):
    result = agent(ask(packages=["tabulate"]), ask(hosts=["*"]), ask(npm=["x@file:.."]), ask()).ask()
    assert [text.split()[0] for text in answers(result)] == ["Allowed", "Error:", "Error:", "Error:"]


def test_the_tool_is_offered_only_where_someone_can_be_asked(make_agent, skill):
    for permissions, is_offered in (("known", False), ("none", False), ("ask", True), (lambda _: True, True)):
        model = ScriptedModel([ask(hosts=["a.example.com"]), "Done."])
        result = make_agent(model, SkillToolkit(skill, permissions=permissions)).ask()
        assert ("request_permission" in model.inputs[0].tool_names) is is_offered
        assert "__interrupt__" not in result  # there is no checkpointer


def test_answers_are_audited(agent, caplog):
    agent(ask(hosts=["a.example.com"])).ask()
    with caplog.at_level("INFO", "langchain_agent_skills.audit"):
        agent().decide(REJECT)
    [event] = [record.skill_event for record in caplog.records if hasattr(record, "skill_event")]
    assert (event["type"], event["outcome"], event["hosts"]) == ("permission", "refused", ["a.example.com"])


def test_an_agent_and_its_sub_agents_share_their_answers(make_agent, skill, grants):
    toolkit = SkillToolkit(skill, permissions="ask", runner=recording(grants))
    job, delegate = run("demo", "run.py"), tool_call("ask_demo", task="Go.")
    helper = toolkit.subagent("demo", ScriptedModel([ask(hosts=["b.example.com"]), job, "Done."]))
    model = ScriptedModel([ask(hosts=["a.example.com"]), delegate, run("demo", "run.py"), "Done."])
    agent = make_agent(model, toolkit, tools=[helper], checkpointer=InMemorySaver())
    agent.ask(), agent.decide(APPROVE), agent.decide(APPROVE)
    assert [sorted(grant.hosts) for grant in grants] == [["a.example.com", "b.example.com"]] * 2
