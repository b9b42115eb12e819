"""Workers that share a storage but no disk, and tenants that share the workers."""

import asyncio
import os
import shutil
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from types import SimpleNamespace

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.store.memory import InMemoryStore

from langchain_agent_skills import ConfigurationError, RunResult, SkillToolkit, StoreSource
from langchain_agent_skills.testing import ScriptedModel, tool_call
from langchain_agent_skills.workspace.change import Change
from langchain_agent_skills.workspace.history import Author, History
from tests.support import names, on, use, write_skill
from tests.workspace.support import command, read, simple_agent, toolkit_on


class Watched(MemoryFileSystem):
    """Notes each access, and fails the writes whose path holds `failing`."""

    protocol = "watched"
    calls, failing = [], None

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("watched://"))

    def invalidate_cache(self, path=None):
        self.calls.append(("any", path))

    def _open(self, path, mode="rb", **options):
        if mode != "rb" and self.failing and self.failing in path:
            raise RuntimeError("The connection broke.")
        self.calls.append(("read" if mode == "rb" else "write", path))
        return super()._open(path, mode, **options)

    def cat_file(self, path, *args, **options):
        self.calls.append(("read", path))
        return super().cat_file(path, *args, **options)


@pytest.fixture
def url():
    fsspec.register_implementation("watched", Watched, clobber=True)
    Watched.calls.clear()
    yield f"watched://{uuid.uuid4().hex}"
    Watched.failing = None


@pytest.fixture
def on_disk(tmp_path, monkeypatch):
    """Moves this process to another worker's disk."""
    return lambda name: monkeypatch.setenv("LANGCHAIN_AGENT_SKILLS_CACHE", str(tmp_path / name))


def moved(kind):
    return [path.split("/")[-2].partition("-")[0] for each, path in Watched.calls if each == kind]


def test_everything_that_a_run_leaves_reaches_another_worker(url, on_disk):
    on_disk("one")
    command(toolkit_on(url), "mkdir empty; echo echo ran > x.sh; chmod +x x.sh; ln -s x.sh y; : > none; echo h > ~/h")
    on_disk("two")
    assert command(toolkit_on(url), "./y; ls; cat ~/h; rm none").text.startswith("ran\nempty\nnone\nx.sh\ny\nh\n")
    on_disk("one")
    assert toolkit_on(url).workspace("t").files() == ["x.sh"]


def test_a_turn_that_runs_nothing_touches_no_storage(url):
    toolkit = toolkit_on(url)
    toolkit.workspace("t").write("a.txt", "A")
    Watched.calls.clear()
    agent = simple_agent(toolkit, ScriptedModel(["Hello.", "Hello."]))
    agent.ask(), agent.ask(thread="new")
    assert Watched.calls == []


@pytest.mark.slow
def test_a_run_that_changes_one_file_of_5000_moves_one_file_and_a_manifest(url, on_disk, tmp_path):
    (tmp_path / "many").mkdir()
    for number in range(5000):
        (tmp_path / f"many/{number}").write_text(str(number))
    toolkit = toolkit_on(url)
    on_disk("one")
    toolkit.workspace("t").add(tmp_path / "many")
    on_disk("two")
    toolkit.workspace("t").files()
    Watched.calls.clear()
    command(toolkit, "echo new > many/7")
    assert moved("write") == ["contents", "versions"]
    on_disk("one")
    Watched.calls.clear()
    assert toolkit.workspace("t").read("many/7") == b"new\n"
    assert moved("read").count("contents") == 1


@pytest.mark.parametrize("failing", ["contents/", "versions-"])
def test_a_save_that_fails_leaves_the_old_version_and_is_reported(url, on_disk, failing):
    toolkit = toolkit_on(url)
    on_disk("one")
    command(toolkit, "echo old | tee a b")
    Watched.failing = failing
    assert "could not be stored" in command(toolkit, "echo new | tee a b").text
    with pytest.raises(OSError, match="storage"):
        toolkit.workspace("t").write("c", "C")
    on_disk("two")
    assert [toolkit.workspace("t").read(name) for name in toolkit.workspace("t").files()] == [b"old\n"] * 2


def test_two_workers_that_write_at_once_lose_nothing(url, on_disk):
    def overtaken(request):
        on_disk("two")
        command(toolkit_on(url), "echo theirs > both.txt; echo 2 > only-theirs; echo changed > doomed")
        on_disk("one")
        (request.workspace / "both.txt").write_text("ours\n")
        (request.workspace / "doomed").unlink()
        return RunResult()

    on_disk("one")
    workspace = toolkit_on(url).workspace("t")
    workspace.write("doomed", "old")
    assert "at the same time" in command(toolkit_on(url, runner=overtaken), "true").text
    contents = sorted(workspace.read(name) for name in workspace.files())
    assert contents == [b"2\n", b"changed\n", b"ours\n", b"theirs\n"]


def test_an_edit_that_another_worker_overtakes_keeps_both_and_says_so(url, monkeypatch):
    toolkit, write = toolkit_on(url), Change.write

    def overtaken(change, data):
        monkeypatch.setattr(Change, "write", write)
        history = History(change.local.paths, change.local.history.id)
        history.catch_up()
        history.append(Author("agent"), {"work/a.txt": history.files["work/theirs"]})
        write(change, data)

    toolkit.workspace("t").write("a.txt", "old")
    toolkit.workspace("t").write("theirs", "theirs")
    monkeypatch.setattr(Change, "write", overtaken)
    assert "a.conflict-4.txt" in use(toolkit, "edit_workspace_file", path="a.txt", old_text="old", new_text="ours").text
    assert [toolkit.workspace("t").read(name) for name in ("a.txt", "a.conflict-4.txt")] == [b"ours", b"theirs"]


@pytest.mark.parametrize("pattern", ["*", "*/*/*.skill-workspace", "**/a.txt"])
def test_a_cleaned_cache_loses_no_file(url, on_disk, tmp_path, pattern):
    on_disk("one")
    toolkit_on(url).workspace("t").write("a.txt", "A")
    cleaned = list((tmp_path / "one").glob(pattern))
    assert cleaned
    for path in cleaned:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert command(toolkit_on(url), "cat a.txt").text == "A"


def test_only_one_claim_of_many_succeeds(root):
    def claim(_):
        return toolkit_on(root).workspace("t").records.claim("run")

    assert toolkit_on(root).workspace("t").records.claim("other")
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(claim, range(16))) == 1


def test_looking_at_a_workspace_creates_nothing(root, tmp_path):
    toolkit = toolkit_on(root)
    workspace = toolkit.workspace("t")
    assert (workspace.files(), workspace.files("~"), workspace.exists()) == ([], [], False)
    assert workspace.records.read("x") is None
    assert "0 files" in workspace._repr_html_()
    with pytest.raises(FileNotFoundError):
        workspace.read("a")
    workspace.delete()
    assert toolkit.workspaces() == []
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
async def test_1000_conversations_of_100_tenants_show_no_mix_up(tmp_path):
    toolkit, turns = toolkit_on(tmp_path, tenant=lambda runtime: runtime.context), asyncio.Semaphore(20)
    builder = StateGraph(MessagesState).add_node("tools", ToolNode(toolkit.middleware().tools))
    graph = builder.add_edge(START, "tools").compile()
    everyone = [(f"tenant-{number // 10}", str(number % 10)) for number in range(1000)]

    async def call(tenant, thread, name, **args):
        reply = AIMessage("", tool_calls=[tool_call(name, path="mine", **args)])
        async with turns:
            return (await graph.ainvoke({"messages": [reply]}, on(thread), context=tenant))["messages"][-1].text

    await asyncio.gather(*(call(*who, "write_workspace_file", content=str(who)) for who in everyone))
    assert all(toolkit.workspace(who[1], tenant=who[0]).read("mine").decode() == str(who) for who in everyone)
    sample = everyone[::37]
    assert await asyncio.gather(*(call(*who, "read_workspace_file") for who in sample)) == list(map(str, sample))


def test_a_tenant_must_be_named_but_older_workspaces_stay_reachable(root):
    toolkit_on(root).workspace("old").write("a", "A")
    toolkit = toolkit_on(root, tenant=lambda runtime: runtime.context)
    assert toolkit.workspace("old").files() == ["a"]
    with pytest.raises(ConfigurationError, match="tenant="):
        toolkit.workspace("new")
    assert toolkit_on(root, tenant="acme").workspace("new") == toolkit.workspace("new", tenant="acme")


def test_erase_removes_one_tenant_and_other_workers_drop_their_copies(url, on_disk, tmp_path):
    stored = StoreSource(InMemoryStore())
    toolkit = toolkit_on(url, stored, tenant=lambda runtime: runtime.context)
    for disk in ("one", "two"):
        on_disk(disk)
        for tenant in ("acme", "globex"):
            toolkit.workspace("1", tenant=tenant).write(f"{tenant}.txt", tenant)
            stored.put(write_skill(tmp_path / "own"), context=tenant)
    toolkit.erase("acme")
    on_disk("one")
    assert [(each.tenant, each.files()) for each in toolkit.workspaces()] == [("globex", ["globex.txt"])]
    assert list(tmp_path.rglob("acme*")) == []
    assert [name for name in Watched.store if "acme" in name and url[10:] in name] == []
    assert (names(toolkit, context="acme"), names(toolkit, context="globex")) == ([], ["own"])


def test_prune_removes_idle_workspaces_with_their_versions(tmp_path):
    toolkit, long_ago = toolkit_on(tmp_path, tenant="acme"), time.time() - 40 * 86400
    for thread in ("idle", "read", "written"):
        toolkit.workspace(thread).write("a", thread)
    for path in tmp_path.rglob("*"):
        os.utime(path, (long_ago, long_ago))
    read(toolkit, "a", thread="read")
    (toolkit.workspace("written").path / "b").write_text("B")
    assert [each.thread_id for each in toolkit.prune(older_than=timedelta(days=30))] == ["idle"]
    assert [each.thread_id for each in toolkit.workspaces()] == ["read", "written"]
    assert list(tmp_path.rglob("idle*")) == []


def test_prune_under_a_url(url):
    toolkit = toolkit_on(url)
    toolkit.workspace("t").write("a", "A")
    assert toolkit.prune(older_than=timedelta(hours=1)) == []
    assert toolkit.prune(older_than=timedelta(0)) == [toolkit.workspace("t")]
    assert toolkit.workspace("t").files() == []


def test_under_langgraph_server_a_threads_files_are_its_first_users(root):
    toolkit = toolkit_on(root)
    agent = simple_agent(toolkit)

    def ask(user, text):
        signed_in = {"langgraph_auth_user": SimpleNamespace(identity=user), "assistant_id": "a", "graph_id": "g"}
        config = {"configurable": {"thread_id": "t", **signed_in}}
        return agent.graph.invoke({"messages": [text]}, config)["messages"][-1].text

    toolkit.workspace("t").write("stored.txt", "kept")
    assert ask("ann", "cat stored.txt").startswith("kept")
    assert ask("bob", "ls; touch bobs").startswith("(no output)")
    assert toolkit.workspace("t", tenant="ann").files() == toolkit.workspace("t").files() == ["stored.txt"]
    toolkit.erase("ann")
    assert [each.files() for each in toolkit.workspaces()] == [["bobs"]]


@pytest.mark.parametrize(
    "option", [{"permissions": "all"}, {"tenant": ""}, {"project": "missing"}, {"max_workspace_bytes": 0}]
)
def test_a_wrong_option_is_refused_at_once(option):
    with pytest.raises(ConfigurationError):
        SkillToolkit(**option)


def test_large_files_with_one_content_reach_another_worker_whole(url, on_disk):
    content = os.urandom(9 * 2**20)
    on_disk("one")
    for name in "abcd":
        toolkit_on(url).workspace("t").write(name, content)
    on_disk("two")
    assert [toolkit_on(url).workspace("t").read(name) == content for name in "abcd"] == [True] * 4


@pytest.mark.parametrize("use_it", [lambda toolkit: read(toolkit, "a"), lambda toolkit: command(toolkit, "cat a")])
def test_prune_under_a_url_spares_a_workspace_that_is_only_read(url, monkeypatch, use_it):
    toolkit, now = toolkit_on(url), time.time
    toolkit.workspace("t").write("a", "A")
    for name, file in Watched.store.items():
        file.modified -= timedelta(seconds=50) * (url[10:] in name)
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: now() + 50)
        use_it(toolkit)
    assert toolkit.prune(older_than=timedelta(seconds=40)) == []


def test_what_a_killed_run_left_does_not_hide_a_newer_file_from_the_application(url, on_disk):
    on_disk("one")
    (toolkit_on(url).workspace("t").path / "out").write_text("half")
    on_disk("two")
    command(toolkit_on(url), "printf whole > out")
    on_disk("one")
    workspace = toolkit_on(url).workspace("t")
    assert [workspace.read(name) for name in workspace.files()] == [b"whole", b"half"]
