"""What a grant accepts, masks and hands over."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langgraph.errors import GraphInterrupt
from pydantic import SecretStr

from langchain_agent_skills._util.hosts import parse_entry
from langchain_agent_skills.errors import ConfigurationError, SkillError
from langchain_agent_skills.skill.grant import make_grant


def grant(**rights):
    return make_grant("demo", **rights)


def test_a_setting_is_no_right_and_commands_get_it():
    made = grant(settings={"REGION": "eu-central-1"}) | grant(settings={"YEAR": "2025"})
    assert (made.masked_values, made.is_privileged) == ((), False)
    assert made.for_commands().real_env == {"REGION": "eu-central-1", "YEAR": "2025"}
    with pytest.raises(ConfigurationError, match="would show KEY to the model"):
        grant(settings={"KEY": SecretStr("hunter2")})


@pytest.mark.parametrize("value", ["2025", "true", "metric", "utf-8", ""])
def test_a_short_value_in_env_is_isolated_but_not_masked(value):
    made = grant(env={"ANY": value})
    assert (made.masked_values, made.is_privileged, made.for_commands().real_env) == ((), True, {})


@pytest.mark.parametrize("name", ["API_KEY", "STRIPE_SK", "OPENAI", "SORT_KEY"])
@pytest.mark.parametrize("value", ["0a1b2c3d4e5f6a7b8c9d0e", "hunter2", "swordfish"])
def test_a_key_is_masked_whatever_its_name(name, value):
    made = grant(env={name: value})
    assert (made.masked_values, made.is_privileged) == ((value,), True)


@pytest.mark.parametrize(
    ("value", "masked"),
    [
        ("postgres://app:p%40ss-word@db/shop", {"p%40ss-word", "p@ss-word"}),
        ("redis://:hunter@2@cache:6379", {"hunter@2"}),
        ("https://0123456789abcdef@errors.example.com/1", {"0123456789abcdef"}),
        ("https://example.com/v1?units=metric&k=0123456789abcdef", {"0123456789abcdef"}),
        ("Bearer 0123456789abcdef", {"0123456789abcdef"}),
        ("Server=db;User=app;Password=hunter2;", {"hunter2"}),
    ],
)
def test_a_password_inside_a_value_is_masked_alone_too(value, masked):
    made = grant(env={"TARGET": value})
    assert (set(made.masked_values), made.is_privileged) == ({value, *masked}, True)


def test_with_hosts_no_run_holds_the_secret():
    made = grant(
        network=["a.test"], secrets={"ANY": SecretStr("hunter2")}, env={"ANY": "old"}, settings={"UNITS": "metric"}
    )
    assert (made.real_env, made.is_privileged, made.uses_proxy) == ({"UNITS": "metric"}, False, True)
    assert made.for_commands().proxied_secrets == {"ANY": "hunter2"}
    assert made.masked_values == ()
    assert "hunter2" not in repr(made)


@pytest.mark.parametrize("network", [True, False])
def test_with_no_list_of_hosts_only_bundled_scripts_hold_the_secret(network):
    made = grant(network=network, secrets={"ANY": "hunter2"})
    assert (made.real_env, made.masked_values, made.is_privileged) == ({"ANY": "hunter2"}, ("hunter2",), True)
    command = made.for_commands().with_allowed_hosts(["b.test"])
    assert (command.secrets, command.hosts, command.is_privileged) == ({}, ("b.test",), False)


@pytest.mark.parametrize(
    "rights", [{"secrets": {"ANY": "hunter2"}}, {"env": {"KEY": "hunter2"}, "network": ["a.test"]}]
)
def test_a_run_that_holds_a_credential_gains_no_host(rights):
    assert not grant(**rights).with_allowed_hosts(["b.test"]).allows_host("b.test")


async def test_grants_add_up_and_each_secret_keeps_its_hosts():
    made = grant(network="a.test", secrets={"A": "1", "BOTH": "2"}) | grant(secrets={"LOOSE": "3"})
    made |= grant(network="b.test", secrets=lambda _: {"B": "4", "BOTH": "2"})
    made = (await made.for_caller(None)).with_allowed_hosts(["c.test"])
    both = ("a.test", "b.test")
    assert {name: made.hosts_for(name) for name in made.secrets} == {
        "A": both[:1],
        "B": both[1:],
        "BOTH": both,
        "LOOSE": both,
    }
    assert made.hosts == (*both, "c.test")


async def test_the_whole_network_never_turns_a_stand_in_into_the_secret():
    with pytest.raises(ConfigurationError, match="KEY is granted for a list of hosts"):
        await (grant(network=["a.test"], secrets={"KEY": "hunter2"}) | grant(network=True)).for_caller(None)


async def test_secrets_come_from_a_sync_or_async_function_of_the_runtime():
    async def later(runtime):
        return {"B": runtime.upper()}

    made = grant(secrets=lambda runtime: {"A": runtime}) | grant(secrets=later) | grant(secrets=lambda _: None)
    assert (await made.for_caller("acme")).secrets == {"A": "acme", "B": "ACME"}
    assert made.secrets == {}


@pytest.mark.parametrize(
    ("function", "kind", "said"),
    [
        (lambda _: int("hunter2"), SkillError, "secrets function raised ValueError"),
        (lambda _: {"KEY": None, "OTHER": "hunter2"}, SkillError, "has no KEY for this user"),
        (lambda _: "hunter2", ConfigurationError, "needs a mapping"),
        (lambda _: {"KEY": b"hunter2"}, ConfigurationError, "needs text as the value of KEY"),
    ],
)
async def test_a_failing_secrets_function_is_named_but_no_value_is(function, kind, said, caplog):
    with pytest.raises(SkillError, match=said) as raised:
        await grant(secrets=function).for_caller(None)
    assert (raised.type, raised.value.__cause__, "hunter2" in f"{raised.value}{caplog.text}") == (kind, None, False)


async def test_a_secrets_function_can_pause_the_graph():
    def log_in(_):
        raise GraphInterrupt

    with pytest.raises(GraphInterrupt):
        await grant(secrets=log_in).for_caller(None)


@pytest.mark.parametrize("secrets", [{"KEY": None}, {"KEY": " "}, "hunter2", ["hunter2"], {"KEY=hunter2": "x"}])
def test_mistaken_secrets_are_refused_at_once(secrets):
    with pytest.raises(ConfigurationError, match="granted") as raised:
        grant(secrets=secrets)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("typed", "entry"),
    [
        (" API.Example.com. ", "api.example.com"),
        ("*.example.org:8443", "*.example.org:8443"),
        ("https://example.com/", "example.com:443"),
        ("http://127.0.0.1:8000", "127.0.0.1:8000"),
        ("[0:0::1]:8000", "[::1]:8000"),
        ("bücher.example", "xn--bcher-kva.example"),
    ],
)
def test_hosts_as_people_type_them(typed, entry):
    assert grant(network=[typed]).hosts == (entry,)


NO_HOSTS = ["", "*", "a.*.com", "*a.com", "*.1.2.3.4", "a.com:0", "a.com:65536", "a.com:*", "a.com, b.com", "127.1"]
NO_HOSTS += ["10.0.0.0/8", "ftp://a.com", "a..com", "[a.com]", None]
NO_HOSTS += ["https://me:hunter2@a.com", "https://a.com/hunter2", "a.com?k=hunter2"]


@pytest.mark.parametrize("typed", NO_HOSTS)
def test_what_is_no_host_is_refused_with_the_forms_that_are(typed):
    with pytest.raises(ConfigurationError, match=r"in network: .* Entries look like") as raised:
        grant(network=[typed])
    assert "hunter2" not in str(raised.value)


@given(st.text("ab1.:*[]/@é。 \n", max_size=10))
def test_an_entry_has_one_spelling_or_is_refused(text):
    try:
        entry = parse_entry(text)
    except ValueError:
        return
    assert parse_entry(str(entry)) == entry
    assert entry.covers(entry)


def test_an_entry_with_no_port_covers_the_two_web_ports():
    made = grant(network=["a.test", "*.b.test:443"])
    assert all(map(made.allows_host, ["a.test:80", "a.test:443", "x.y.b.test:443", "*.x.b.test:443"]))
    assert not any(map(made.allows_host, ["a.test:22", "x.a.test", "b.test:443", "x.b.test", "*.a.test"]))
