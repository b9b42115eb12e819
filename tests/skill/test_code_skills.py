import asyncio
import enum
import json
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from langchain_agent_skills import ConfigurationError, Skill, SkillToolkit
from langchain_agent_skills.testing import ScriptedModel, tool_call
from tests.support import answers, run, use


class Size(enum.Enum):
    SMALL = "small"


class Address(BaseModel):
    city: str


@pytest.fixture
def quota():
    skill = Skill(name="quota", description="Quotas.", instructions="Reserve with care.")
    skill.add_resource("policy", "Static text.")

    @skill.script
    def reserve(units: int, dry_run: bool = False) -> dict:
        """Reserve some units."""
        return {"units": units, "dry_run": dry_run}

    @skill.script(name="ship")
    async def send(
        to: Address,
        tags: list[str] = (),
        size: Size = Size.SMALL,
        mode: Literal["air", "sea"] = "air",
        json: Annotated[str | None, Field(description="a note")] = None,
    ):
        return [to.city, list(tags), size.name, mode, json]

    return skill


def call(skill, script, args):
    return use(SkillToolkit(skill), "run_skill_script", skill_name=skill.name, script_name=script, args=args)


@pytest.mark.parametrize(
    "args",
    [
        ["--units", "2", "--dry-run"],
        ["--dry_run", "true", "--units=2"],
        ["--dry-run", "2"],
        ["2", "true"],
        ["units=2", "dry_run=yes"],
        [2, True],
        {"units": "2", "--dry-run": True},
        '{"units": 2, "dry_run": true}',
        ['{"units": 2, "dry_run": true}'],
        "--units 2 --dry-run",
    ],
)
def test_spellings_of_the_same_call(quota, args):
    assert json.loads(call(quota, "reserve", args).text) == {"units": 2, "dry_run": True}


@pytest.mark.parametrize("args", [["-3", "--no-dry-run"], {"units": -3, "dry_run": None}, ["--units", "-3"]])
def test_negative_numbers_and_switches_turned_off(quota, args):
    assert json.loads(call(quota, "reserve", args).text) == {"units": -3, "dry_run": False}


@pytest.mark.parametrize(
    ("args", "named"),
    [(["--units", "many"], "units"), ([], "units"), (["--units"], "units"), (["2", "--fast"], "fast"), ("1 no 3", "3")],
)
def test_a_bad_value_gets_the_field_and_the_usage(quota, args, named):
    message = call(quota, "reserve", args)
    problem, usage = message.text.split("Usage: ")
    assert message.status == "error"
    assert named in problem
    assert usage == "reserve --units <integer> [--dry-run <boolean, default false>]"


@pytest.mark.parametrize("tags", [["a", "b"], ['["a", "b"]'], ["a", "--tags", "b"]])
def test_structured_parameters(quota, tags):
    message = call(quota, "ship", ["--to", '{"city": "Oslo"}', "--tags", *tags, "--json", "[1]"])
    assert json.loads(message.text) == ["Oslo", ["a", "b"], "SMALL", "air", "[1]"]


def test_loading_shows_each_usage(quota):
    text = use(SkillToolkit(quota), "load_skill", skill_name="quota").text
    assert "- policy" in text
    assert "- reserve --units <integer> [--dry-run <boolean, default false>]: Reserve some units." in text
    assert all(part in text for part in ("air|sea", "a note", '"city"'))


@dataclass
class Tenant:
    region: str


def test_a_class_carries_its_client_and_sees_each_callers_runtime(make_agent):
    class Billing(Skill):
        def __init__(self):
            super().__init__("billing", "Bills.")
            self.reads = 0
            self.resource(self.usage)
            self.script(self.charge)

        def usage(self, runtime: "OnlyForTypeCheckers") -> str:  # noqa: F821
            self.reads += 1
            return f"{runtime.context.region} {self.reads}"

        async def charge(self, amount: "float", runtime) -> str:
            return f"{amount} in {runtime.context.region}"

    read = tool_call("read_skill_resource", skill_name="billing", resource_name="usage")
    model = ScriptedModel([read, "ok", {**read, "id": "again"}, run("billing", "charge", ["2"]), "ok"])
    toolkit = SkillToolkit(Billing())
    agent = make_agent(model, toolkit, context_schema=Tenant)
    assert answers(agent.ask(context=Tenant("eu"))) == ["eu 1"]
    assert answers(agent.ask(context=Tenant("us"))) == ["us 2", "2.0 in us"]
    assert "runtime" not in use(toolkit, "load_skill", skill_name="billing").text


@pytest.mark.parametrize("error", [KeyError("gone"), SystemExit("gone"), StopIteration()])
def test_a_function_that_raises_gives_the_model_an_error(quota, error):
    @quota.script
    def fail():
        raise error

    message = call(quota, "fail", None)
    assert message.status == "error"
    assert type(error).__name__ in message.text


def test_results_are_capped_and_never_blank(quota):
    quota.script(lambda: "a" * 50_000 + "z", name="long")
    quota.script(lambda: None, name="quiet")
    text = call(quota, "long", []).text
    assert "20,001 characters cut" in text
    assert "az\nNote: stdout was cut." in text
    assert call(quota, "quiet", []).text == "(no output)"


def test_sync_callers_share_one_loop_so_async_clients_keep_working(quota):
    loops = []

    @quota.script
    async def note():
        loops.append(asyncio.get_running_loop())

    call(quota, "note", [])
    call(quota, "note", [])
    assert loops[0] is loops[1]
    assert loops[0].is_running()


def test_mistakes_in_a_definition_are_refused_at_once(quota):
    with pytest.raises(ConfigurationError, match="description"):
        Skill("a", " ")
    with pytest.raises(ConfigurationError, match="named parameters"):
        quota.script(lambda *words: words)
    with pytest.raises(ConfigurationError, match="Make it a script"):
        quota.resource(name="lookup")(lambda key: key)


def test_what_partial_binds_is_hidden_and_fixed(quota):
    def charge(amount: int, tenant: str, client: asyncio.Lock):
        return f"{amount} from {tenant}"

    quota.script(partial(charge, tenant="acme", client=asyncio.Lock()))
    assert "acme" not in use(SkillToolkit(quota), "load_skill", skill_name="quota").text
    assert call(quota, "charge", ["2"]).text == "2 from acme"
    assert call(quota, "charge", ["2", "--tenant", "globex"]).status == "error"
    with pytest.raises(ConfigurationError, match="partial"):
        quota.script(charge)


def test_ordinary_signatures(quota):
    @quota.script
    def plan(limit: int = Field(5, gt=0), level: Literal[1, 2] = 1, count=3, dry=True):
        return [limit, level, count * 2, dry]

    assert json.loads(call(quota, "plan", "--level 2 --count 2 --dry false").text) == [5, 2, 4, False]
    assert "limit: Input should be greater than 0" in call(quota, "plan", ["--limit", "-3"]).text
