"""What `freeze_more.py` stored with a release opens whole, on a machine that has none of that release's cache."""

import json
import tarfile
import uuid
from pathlib import Path

import fsspec
import pytest
from langgraph.store.memory import InMemoryStore

from langchain_agent_skills import ConfigurationError, InMemorySource, Skill, SkillToolkit
from langchain_agent_skills.testing import ScriptedModel
from tests.packages.conftest import index, registry  # noqa: F401
from tests.released.freeze import APPROVE, SHELLS, build_agent
from tests.released.freeze_more import ARCHIVE, TENANTS, ask_for, make_toolkit
from tests.released.test_stored_data import thawed_saver
from tests.support import answers, command, load, names, on, run, use


class Thawed:
    """An application's data, and new workers that go on with it."""

    def __init__(self, folder):
        self.folder, self.store = folder, InMemoryStore()
        self.saved = json.loads((folder / "saved.json").read_text())
        self.savers = {}
        for namespace, key, value in self.saved["store"]:
            self.store.put(tuple(namespace), key, value)

    def toolkit(self, **options):
        return make_toolkit(self.folder, self.store, **options)

    def saver(self, thread):
        """A thread that was never stored starts empty."""
        if thread not in self.savers:
            moved = self.saved["folder"], str(self.folder)
            self.savers[thread] = thawed_saver({thread: [], **self.saved["threads"]}, thread, moved)
        return self.savers[thread]

    def play(self, thread, *steps, send=None, config=None, shell="middleware", **options):
        agent = build_agent(shell, ScriptedModel([*steps, "Done."]), self.toolkit(**options), self.saver(thread))
        return agent.invoke(send or {"messages": ["Go on."]}, config or on(thread))

    def output(self, thread, call, **options):
        """Return what one run prints."""
        answer = self.play(thread, call, **options)["messages"][-2]
        assert answer.status == "success", answer.text
        return answer.artifact["stdout"].strip()


@pytest.fixture(params=["0.2.0"])
def thawed(request, tmp_path):
    with tarfile.open(Path(__file__).parent / request.param / ARCHIVE) as archive:
        archive.extraction_filter = lambda entry, _: entry  # it is our own, and modes are part of the data
        archive.extractall(tmp_path / "thawed")
    return Thawed(tmp_path / "thawed")


@pytest.fixture(params=["local", "remote"])
def branched(request, thawed):
    """The thread that has two branches, and the toolkit's options that reach its files."""
    if request.param == "local":
        return "local", {}
    url = f"memory://{uuid.uuid4().hex}"
    fsspec.filesystem("memory").put(str(thawed.folder / "bucket"), url, recursive=True)
    return "remote", {"workspace_root": url}


def verdict(result):
    """Return the first word of the last answer to a request for permission."""
    return "Asked" if "__interrupt__" in result else answers(result)[-1].split()[0].rstrip(":")


@pytest.mark.usefixtures("index")
@pytest.mark.parametrize("shell", SHELLS)
def test_a_pending_request_for_permission_is_answered_and_the_run_behind_it_starts(thawed, shell):
    thread = f"{shell}/asking"
    result = thawed.play(thread, send=APPROVE, shell=shell)
    assert "__interrupt__" not in result
    assert [text.split()[0] for text in answers(result)[-2:]] == ["Allowed", "installed"]
    assert verdict(thawed.play(thread, ask_for(hosts=["rates.example"]), shell=shell)) == "Allowed"


@pytest.mark.usefixtures("index")
@pytest.mark.parametrize("shell", SHELLS)
def test_a_half_answered_reply_goes_on_with_only_the_new_answer(thawed, shell):
    thread = f"{shell}/half-answered"
    result = thawed.play(thread, send=APPROVE, shell=shell)
    assert "__interrupt__" not in result
    assert "request_permission" in answers(result)[-1]
    assert verdict(thawed.play(thread, ask_for("diary", hosts=["diary.example"]), shell=shell)) == "Allowed"


@pytest.mark.usefixtures("index")
@pytest.mark.parametrize("shell", SHELLS)
def test_answers_that_a_client_could_have_written_are_asked_for_once_more(thawed, shell):
    thread = f"{shell}/answered"
    assert "request_permission" in answers(thawed.play(thread, run("rates", "house.py"), shell=shell))[-1]
    assert verdict(thawed.play(thread, ask_for(hosts=["rates.example"], packages=["demo-lib"]), shell=shell)) == "Asked"
    thawed.play(thread, send=APPROVE, shell=shell)
    assert thawed.output(thread, run("rates", "house.py"), shell=shell) == "installed"
    for host, expected in (("rates.example", "Allowed"), ("ads.example", "Asked")):
        assert verdict(thawed.play(thread, ask_for(hosts=[host]), shell=shell)) == expected
    assert thawed.play("new", run("rates", "house.py"), shell=shell)["messages"][-2].status == "error"


def test_a_conversation_keeps_its_python_packages(thawed, index):  # noqa: F811
    index.publish("tabulate", {"tabulate.py": "WORD = 'tabulate 2'"}, version="2.0")
    word = command("python -c 'import tabulate; print(tabulate.WORD)'")
    assert thawed.output("python", word) == "tabulate 1"
    assert thawed.output("new", word) == "tabulate 2"
    # Nothing in this script names the module, so only the record can bring it to the first try.
    assert thawed.output("python", run("rates", "late.py", ["docx"])) == "docx"


@pytest.mark.usefixtures("registry")
def test_a_conversation_keeps_its_npm_packages(thawed):
    assert thawed.output("npm", command("""node -p 'require("dekram".split("").reverse().join(""))'""")) == "marked"


def test_every_version_reads_back(thawed, branched):
    thread, options = branched
    workspace = thawed.toolkit(**options).workspace(thread)
    assert workspace.files() == ["go.sh", "in/notes.txt", "log.txt"]
    assert [workspace.read(name) for name in ("log.txt", "~/h.txt", "/tmp/t.txt")] == [b"A\nC\n", b"home\n", b"tmp\n"]

    logs = [workspace.read("log.txt", version=number) for number in range(2, 8)]
    assert logs == [b"A\n", b"A\n", b"A\n", b"A\nB\n", b"A\n", b"A\nC\n"]
    assert {workspace.read("in/notes.txt", version=number).decode() for number in range(1, 8)} == {"Grüße"}
    assert workspace.read("only-b.txt", version=5) == b"b\n"
    with pytest.raises(FileNotFoundError):
        workspace.read("log.txt", version=1)


def test_each_branch_goes_on_with_its_own_files(thawed, branched):
    thread, options = branched
    checkpoints = thawed.saved["branches"][thread]
    look = command("echo D >> log.txt; echo $(cat link ~/h.txt $TMPDIR/t.txt; ./go.sh; ls *.txt)")
    assert thawed.output(thread, look, **options) == "A C D home tmp ran log.txt"
    assert thawed.output(thread, look, config=checkpoints["A B"], **options) == "A B D home tmp ran log.txt only-b.txt"
    assert thawed.output(thread, look, config=checkpoints["A"], **options) == "A D home tmp ran log.txt"


@pytest.mark.parametrize("tenant", TENANTS)
def test_a_tenant_has_its_own_files_home_skills_and_conversation(thawed, tenant):
    thread = f"{tenant}/1"
    with pytest.raises(ConfigurationError, match="another tenant"):
        thawed.play(thread, tenant="someone else")
    [workspace] = thawed.toolkit(tenant=tenant).workspaces(tenant=tenant)
    assert (workspace.thread_id, workspace.read("payroll.csv").decode()) == (thread, tenant)
    assert workspace.read("~/diary.txt").decode() == f"{tenant}\n"
    assert thawed.output("new", run("diary", "note.sh", ["again"]), tenant=tenant) == f"{tenant}\nagain"

    assert f"Greet {tenant}." in answers(thawed.play("new", load("greet"), tenant=tenant))[-1]
    assert thawed.output(thread, run("greet", "hi.sh"), tenant=tenant) == f"hi {tenant}"
    assert verdict(thawed.play(thread, ask_for("greet", hosts=["cards.example"]), tenant=tenant)) == "Asked"


def test_erasing_a_tenant_removes_all_that_it_stored_and_no_more(thawed):
    acme, zeta = (thawed.toolkit(tenant=tenant) for tenant in TENANTS)
    [logo] = [skill for skill in acme.list_skills() if skill.name == "logo.v2"]
    assert "logo.png" in answers(thawed.play("logo", load("logo.v2"), tenant="acme"))[-1]
    assert (logo.path / "logo.png").read_bytes() == b"\x89PNG"

    acme.erase("acme")
    assert (acme.workspaces(tenant="acme"), sorted(names(acme))) == ([], ["diary", "rates"])
    assert thawed.output("new", run("diary", "note.sh", ["again"]), tenant="acme") == "again"
    assert sorted(names(zeta)) == ["diary", "greet", "rates"]
    assert zeta.workspace("zeta/1", tenant="zeta").read("~/diary.txt") == b"zeta\n"


def test_a_key_in_a_file_of_an_earlier_release_is_still_masked_for_the_model(thawed):
    old = thawed.toolkit(tenant="acme").workspace("acme/1", tenant="acme")
    source = InMemorySource(Skill("api", "Calls an API.")).granted("api", secrets={"KEY": "acme"})
    toolkit = SkillToolkit(source, workspace_root=old.root, tenant=lambda _: "acme", workspace_tools=True)
    assert use(toolkit, "read_workspace_file", "acme/1", path="payroll.csv").text == "[secret]"
    assert use(toolkit, "run_workspace_command", "acme/1", command="cat payroll.csv").text == "[secret]"
    assert old.read("payroll.csv") == b"acme"
