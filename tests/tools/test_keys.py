"""A key that a script holds stays out of the conversation, and out of other callers' reach."""

import json

import pytest

from langchain_agent_skills import DirectorySource, SandboxRunner
from langchain_agent_skills.testing import ScriptedModel
from tests.support import answers, run, use, write_skill
from tests.workspace.support import command, read, simple_agent, toolkit_on

KEY = "CANARY0123456789abcdef"
NOTE = 'echo "$1" >> ~/notes; cat ~/notes'


@pytest.fixture
def make(tmp_path, in_tmp_path):
    def make(script, project=None, **grant):
        folder = tmp_path / "kit"
        if not folder.exists():
            write_skill(folder, files={"go.sh": script})
        source = DirectorySource(folder).granted("kit", **(grant or {"env": {"ANY": KEY}}))
        return toolkit_on(tmp_path / "root", source, project=project, runner=SandboxRunner())

    return make


def go(toolkit, *args, thread="t"):
    return use(toolkit, "run_skill_script", thread, skill_name="kit", script_name="go.sh", args=list(args))


def all_of(message):
    return message.text + json.dumps(message.artifact)


def test_settings_reach_scripts_commands_and_the_model(make):
    toolkit = make("echo $REGION", settings={"REGION": "eu-central-1"})
    assert go(toolkit).text == command(toolkit, "echo $REGION", skill_name="kit").text == "eu-central-1"
    assert '{"REGION": "eu-central-1"}' in use(toolkit, "load_skill", skill_name="kit").text


@pytest.mark.parametrize("name", ["debug.log", "$TMPDIR/debug.log"])
def test_a_log_is_masked_once_and_the_application_gets_the_original(make, name):
    toolkit = make(f'echo "Bearer $ANY in $YEAR" > {name}', env={"ANY": KEY, "YEAR": "2025"})
    message, name = go(toolkit), name.replace("$TMPDIR", "/tmp")
    assert (message.artifact["held"], "[secret] in its place" in message.text) == ([name], True)
    workspace = toolkit.workspace("t")
    assert read(toolkit, name) == workspace.read(name).decode() == "Bearer [secret] in 2025\n"
    assert workspace.read_held(name).decode() == f"Bearer {KEY} in 2025\n"
    workspace.accept(name)
    assert workspace.read(name).decode() == f"Bearer {KEY} in 2025\n"


@pytest.mark.parametrize("folder", [".", "$TMPDIR"])
@pytest.mark.parametrize(
    "write",
    [
        "echo $ANY > ~/k; tar -cf out -C ~ k",
        "python3 -c \"import os, pickle; pickle.dump({'key': os.environ['ANY']}, open('out', 'wb'))\"",
        "python3 -c \"import os, sqlite3; c = sqlite3.connect('out'); c.execute('pragma journal_mode=wal'); "
        "c.execute('create table t as select ?', [os.environ['ANY']]); c.commit(); os._exit(0)\"",
    ],
)
def test_a_file_that_masking_would_damage_is_held_whole(make, folder, write):
    toolkit = make(f"cd {folder}; {write}; echo fine > other.txt")
    prefix, workspace = "" if folder == "." else "/tmp/", toolkit.workspace("t")
    assert f"{prefix}out" in go(toolkit).artifact["held"]
    assert workspace.files(prefix or ".") == [f"{prefix}other.txt"]
    assert KEY.encode() in workspace.read_held(f"{prefix}out")


def test_no_name_holds_the_key(make):
    toolkit = make("mkdir $ANY; echo a > $ANY/a-$ANY.json; ln -s $ANY/a-$ANY.json last; touch $TMPDIR/$ANY ~/$ANY")
    assert "CANARY" not in all_of(go(toolkit)) + read(toolkit, "/tmp") + command(toolkit, "ls -lR").text
    assert read(toolkit, "[secret]/a-[secret].json") == read(toolkit, "last") == "a\n"


def test_a_value_that_the_users_files_hold_stays_in_them(make):
    toolkit = make("sort in.csv > out.csv; echo $ANY >> cut.txt", env={"STAGE": "production", "ANY": KEY})
    workspace = toolkit.workspace("t")
    workspace.write("in.csv", "production\n")
    workspace.write("cut.txt", KEY[:14] + "\n")
    assert go(toolkit).artifact["held"] == ["cut.txt"]
    assert (workspace.read("out.csv"), workspace.read("cut.txt")) == (b"production\n", b"[secret]\n[secret]\n")


def test_a_project_gets_no_key(make, tmp_path):
    (tmp_path / "shop").mkdir()
    toolkit = make("echo $ANY > debug.txt", project=tmp_path / "shop")
    go(toolkit)
    assert (tmp_path / "shop/debug.txt").read_text() == "[secret]\n"
    assert toolkit.workspace("t").read_held("debug.txt").decode() == f"{KEY}\n"


@pytest.mark.parametrize("home", [False, True])
def test_the_model_reads_a_scripts_home_only_if_it_holds_no_key(make, home):
    toolkit = make("echo SESSION > ~/login; echo $HOME", env={"ANY": "1"}, home=home)
    message = go(toolkit)
    assert "login" not in all_of(message) + read(toolkit, "~")
    for name in ("~/login", message.artifact["stdout"].strip() + "/login"):
        assert "SESSION" not in read(toolkit, name) + command(toolkit, f"cat {name}", skill_name="kit").text
    assert toolkit.workspace("t").read("~/login") == b"SESSION\n"
    assert "SESSION" not in read(toolkit_on(toolkit.workspace("t").root), "~/login")

    keyless = make("", network=True, home=home)
    go(keyless, thread="other")
    assert read(keyless, "~/login", thread="other") == "SESSION\n"


@pytest.mark.parametrize("network", [False, ["api.example.com"]])
def test_callers_with_different_keys_never_share_a_home(make, network):
    toolkit = make(NOTE, secrets=lambda runtime: {"ANY": f"key-of-{runtime.context}"}, network=network, home=True)

    def note(user, thread):
        agent = simple_agent(toolkit, ScriptedModel([run("kit", "go.sh", [thread]), "ok"]))
        return answers(agent.ask(thread=thread, context=user))[-1].split("\n")[:2]

    note("ann", "first")
    assert "first" not in note("bob", "second")
    assert note("ann", "third") == ["first", "third"]


def test_neither_do_the_commands_of_toolkits_with_different_keys(make):
    ann, bob = (make(NOTE, env={"ANY": key}, home=True) for key in ("a", "b"))
    command(ann, "echo ann > ~/mine", skill_name="kit")
    assert command(bob, "cat ~/mine", thread="2", skill_name="kit").status == "error"
    assert command(ann, "cat ~/mine", thread="3", skill_name="kit").text == "ann"


@pytest.mark.parametrize(("when", "notes"), [(None, "old\nnew\n"), (lambda _: True, "new\n")])
def test_a_home_from_before_keys_had_their_own_opens_only_if_all_callers_have_one_key(make, tmp_path, when, notes):
    go(make(NOTE, env={"ANY": KEY}, home=True), "old")
    [record] = (tmp_path / "root").rglob("keys")
    record.unlink()
    assert go(make(NOTE, env={"ANY": KEY}, home=True, when=when), "new", thread="2").artifact["stdout"] == notes
