import asyncio
import base64
import gzip
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.graph import START, StateGraph
from langgraph.runtime import Runtime
from langgraph.store.base import PutOp, SearchOp
from langgraph.store.memory import InMemoryStore
from langgraph.store.postgres import AsyncPostgresStore, PostgresStore

from langchain_agent_skills import SkillToolkit, SubprocessRunner
from langchain_agent_skills.errors import ConfigurationError, SourceError
from langchain_agent_skills.skill.model import Skill
from langchain_agent_skills.sources.store import StoreSource
from langchain_agent_skills.testing import ScriptedModel
from tests.sources.helpers import cached_text, elsewhere, listed, names, skill_md, write, zipped
from tests.support import answers, load, run, wait_until


def skill(name, text="Does a thing."):
    return Skill(name, text, text, resources={"a.txt": text, "deep/b.bin": b"\0\xff" + text.encode()})


def by_context(runtime):
    return runtime.context


def test_put_replace_and_delete_show_at_once_in_this_process(store):
    writer, reader = StoreSource(store), StoreSource(store, refresh=3600)
    assert names(reader) == []
    writer.put(skill("one", "old"))
    [old] = listed(reader)
    writer.put(Skill("one", "new"))
    [new] = listed(reader)
    assert (new.description, os.listdir(new.path)) == ("new", ["SKILL.md"])
    assert (old.path / "deep/b.bin").read_bytes() == b"\0\xffold"
    writer.delete("one")
    assert names(reader) == [] and store.search(("skills",)) == []


def test_another_process_s_write_shows_at_the_first_call_after_a_pause(store, monkeypatch):
    monkeypatch.setattr("langchain_agent_skills.sources.store.copy._IDLE_WAIT_SECONDS", 60)
    source = StoreSource(store, refresh=0)
    StoreSource(store, "elsewhere").put(skill("one"))
    assert names(source) == []
    for kind in ("skill-content", "skill-index"):
        [item] = store.search(("elsewhere", kind))
        store.put(("skills", kind), item.key, item.value)
    listing = listed(source)
    assert list(listing.by_name) == ["one"] and all(listed(source) is listing for _ in range(20))


def test_a_store_that_hangs_holds_up_no_call_with_a_copy(monkeypatch):
    source, answering = StoreSource(InMemoryStore(), refresh=0), threading.Event()
    source.put(skill("one"))
    listing, batch = listed(source), InMemoryStore.batch
    monkeypatch.setattr(InMemoryStore, "batch", lambda *arguments: answering.wait() and batch(*arguments))
    listings = {listed(source) for _ in range(20)}
    answering.set()
    assert listings == {listing}


async def test_a_folder_keeps_its_bytes_and_leaves_its_secrets(store, tmp_path):
    files = {"SKILL.md": skill_md("one").replace("\n", "\r\n"), "inner/SKILL.md": skill_md("inner"), ".env": "KEY=1"}
    write(tmp_path, {"outside.txt": "private"})
    (write(tmp_path / "one", files) / "link").symlink_to(tmp_path / "outside.txt")
    source = StoreSource(store)
    source.put(tmp_path / "one")
    [stored] = listed(source)
    assert sorted(os.listdir(stored.path)) == ["SKILL.md", "inner"]
    assert await stored.list_files() == ["SKILL.md", "inner/SKILL.md"]
    assert (stored.path / "SKILL.md").read_bytes() == files["SKILL.md"].encode()


def test_namespaces_are_exact(store):
    tenants = [("a",), ("a", "b"), ("ab",), ("a.b",), ("a%2Eb",), ("a/b",), ("a\0",), ("a", "skill-index"), ("_",)]
    source = StoreSource(store, by_context)
    for number, tenant in enumerate(tenants):
        source.put(skill(f"only-{number}"), context=tenant)
    assert [names(source, context=tenant) for tenant in tenants] == [[f"only-{n}"] for n in range(len(tenants))]


@pytest.mark.parametrize("name", ["v1.2", "../up", "a\0b", "表格", "100%41"])
def test_any_name_is_only_a_name(store, cache, name):
    source = StoreSource(store)
    source.put(skill(name))
    [stored] = listed(source)
    assert stored.name == name and stored.path.resolve().is_relative_to(cache / "sources")


@pytest.mark.parametrize("namespace", [None, (), ("a", None), ("",)])
def test_a_missing_tenant_is_an_error(namespace):
    with pytest.raises(ConfigurationError, match="namespace"):
        listed(StoreSource(InMemoryStore(), by_context), context=namespace)


def test_the_graph_s_store_is_the_default_and_stores_do_not_mix():
    source, first, second = StoreSource(), InMemoryStore(), InMemoryStore()
    source.put(skill("one"), store=first)
    assert (names(source, store=first), names(source, store=second)) == (["one"], [])
    with pytest.raises(ConfigurationError, match="no store"):
        listed(source)


def test_a_graph_s_node_writes_for_its_own_caller():
    source, store = StoreSource(namespace=by_context), InMemoryStore()
    graph = StateGraph(dict).add_node("save", lambda state: source.put(skill("one"))).add_edge(START, "save")
    graph.compile(store=store).invoke({}, context="ann")
    assert [names(source, store=store, context=tenant) for tenant in ("ann", "bob")] == [["one"], []]


def test_what_cannot_be_stored_is_refused(tmp_path):
    source, with_function = StoreSource(InMemoryStore()), skill("one")
    with_function.script(lambda: 1)
    with pytest.raises(ConfigurationError, match="functions"):
        source.put(with_function)
    with pytest.raises(SourceError, match=r"no SKILL\.md"):
        source.put(tmp_path)
    with pytest.raises(SourceError, match="outside"):
        source.put(Skill("one", "Escapes.", resources={"../x": ""}))
    assert names(source) == []


def test_pages_are_followed_even_when_a_write_shifts_them(store, monkeypatch):
    monkeypatch.setattr("langchain_agent_skills.sources.store.items._PAGE", 4)
    source, expected = StoreSource(store), [f"skill-{number:02}" for number in range(13)]
    for name in expected:
        source.put(skill(name))
    assert names(source) == expected
    batch = type(store).batch

    def batch_with_a_delete_between_pages(self, operations):
        if any(isinstance(operation, SearchOp) and operation.offset == 4 for operation in operations):
            for name in ("skill-00", "skill-12"):
                self.delete(("skills", "skill-index"), name)
        return batch(self, operations)

    monkeypatch.setattr(type(store), "batch", batch_with_a_delete_between_pages)
    source.put(skill("skill-12"))
    assert set(expected[1:-1]) <= set(names(source))


def test_a_reader_never_sees_a_mix(store):
    source, done = StoreSource(store, refresh=0), threading.Event()
    source.put(skill("one", "0"))

    def read():
        seen = set()
        while not done.wait(0.001) or not seen:
            [found] = listed(source)
            seen.add((found.description, *((found.path / name).read_bytes() for name in ("a.txt", "deep/b.bin"))))
        return seen

    with ThreadPoolExecutor() as pool:
        reader = pool.submit(read)
        list(pool.map(lambda number: source.put(skill("one", str(number))), range(30)))
        done.set()
    assert all((a, b) == (text.encode(), b"\0\xff" + text.encode()) for text, a, b in reader.result())


@pytest.mark.parametrize(("change", "cause"), [({"format": 4}, "format is 4"), ({"zip": "AAAA"}, "neither a zip")])
def test_an_unreadable_item_costs_only_itself(store, change, cause):
    source = StoreSource(store)
    for name in ("good", "odd"):
        source.put(skill(name))
    item = store.search(("skills", "skill-content"), filter={"name": "odd"})[0]
    store.put(item.namespace, item.key, item.value | change)
    listing = listed(source)
    assert list(listing.by_name) == ["good"] and cause in listing.diagnostics[0].message


def test_the_last_copy_serves_when_the_database_is_gone(postgres_schema):
    with PostgresStore.from_conn_string(postgres_schema, ttl={"default_ttl": 1}) as store:
        store.setup()
        source = StoreSource(store, refresh=0)
        source.put(skill("one"))
        assert names(source) == ["one"]
        assert store.conn.execute("SELECT count(expires_at) FROM store").fetchone() == {"count": 0}
    assert "store:skills" in wait_until(lambda: listed(source).diagnostics)[0].message
    assert names(source) == ["one"]


async def test_a_store_that_belongs_to_one_loop_serves_every_loop(postgres_schema):
    async with AsyncPostgresStore.from_conn_string(postgres_schema) as store:
        await store.setup()
        source = StoreSource(store)
        await source.aput(skill("one"))
        assert list((await source.get_skills(Runtime())).by_name) == ["one"]
        await source.adelete("one")
        assert await asyncio.to_thread(names, source) == []


@pytest.mark.parametrize("survived", range(3))
def test_a_put_that_dies_leaves_every_host_on_one_version(store, tmp_path, monkeypatch, survived):
    old_host = StoreSource(store)
    old_host.put(skill("one", "old"))
    assert names(old_host) == ["one"]
    batch, writes = type(store).batch, []

    def dying(self, operations):
        writes.extend(operation for operation in operations if isinstance(operation, PutOp))
        if len(writes) > survived:
            raise ConnectionError
        return batch(self, operations)

    with monkeypatch.context() as patch, pytest.raises(ConnectionError):
        patch.setattr(type(store), "batch", dying)
        old_host.put(skill("one", "new"))
    monkeypatch.setenv("LANGCHAIN_AGENT_SKILLS_CACHE", str(tmp_path))
    seen = [listed(host).skills[0].description for host in (old_host, StoreSource(store))]
    assert seen == ["new" if survived == 2 else "old"] * 2
    old_host.delete("one")
    assert store.search(("skills",)) == []


def test_a_skill_in_format_1_is_read_replaced_and_deleted(store):
    content = base64.b64encode(zipped({"SKILL.md": skill_md("any", "old")})).decode()
    for key in ("one", "two"):
        store.put(("skills", "skill-content"), key, {"format": 1, "zip": content})
        store.put(("skills", "skill-index"), key, {"format": 1, "revision": "r"})
    source = StoreSource(store)
    assert [found.description for found in listed(source)] == ["old", "old"]
    source.put(skill("one", "new"))
    source.delete("two")
    assert [found.description for found in listed(source)] == ["new"]
    assert [item.value["format"] for item in store.search(("skills",))] == [2, 2]


def greeter(word):
    return Skill("one", "Greets.", f"Say {word}.", resources={"run.sh": f"echo ran-{word}"})


def test_a_load_or_run_goes_by_the_store_however_stale_the_catalog(make_agent, cache, tmp_path):
    store = InMemoryStore()
    source = StoreSource(store, refresh=3600)
    source.put(greeter("first"))
    toolkit = SkillToolkit(source.prefixed("team").cached(3600), runner=SubprocessRunner())

    def play():
        return answers(make_agent(ScriptedModel([load("team-one"), run("team-one", "run.sh"), "Done."]), toolkit).ask())

    assert "ran-first" in play()[1]
    with elsewhere(tmp_path):
        StoreSource(store).put(greeter("second"))
    loaded, ran = play()
    assert "Say second." in loaded and "ran-second" in ran
    with elsewhere(tmp_path):
        StoreSource(store).delete("one")
    assert all("no skill named" in answer for answer in play())
    assert "ran-" not in cached_text(cache)


async def test_nothing_is_loaded_while_the_store_cannot_confirm_it(monkeypatch):
    source = StoreSource(InMemoryStore())
    await source.aput(skill("one"))
    [stored] = await source.get_skills(Runtime())
    assert stored.is_foreign and await stored.still_exists()
    monkeypatch.setattr(InMemoryStore, "batch", lambda *arguments: 1 / 0)
    with pytest.raises(SourceError, match="Could not confirm"):
        await stored.still_exists()


def test_deleted_skills_leave_the_cache(store, cache, tmp_path):
    source = StoreSource(store, refresh=3600)
    for name in ("here", "there", "kept"):
        source.put(skill(name, f"first-{name}"))
    listed(source)
    source.put(skill("here", "second-here"))
    listed(source)
    source.delete("here")
    assert "-here" not in cached_text(cache) and "first-there" in cached_text(cache)
    with elsewhere(tmp_path):
        StoreSource(store).delete("there")
    assert names(StoreSource(store)) == ["kept"]  # as after a restart
    assert "-there" not in cached_text(cache) and "first-kept" in cached_text(cache)


def test_a_replaced_version_leaves_the_cache_once_no_run_can_need_it(cache):
    source = StoreSource(InMemoryStore())
    source.put(skill("one", "first"))
    [old] = listed(source)
    os.utime(old.path.parent, (0, 0))
    source.put(skill("one", "second"))
    listed(source)
    assert "first" not in cached_text(cache)


@pytest.mark.parametrize("form", ["bytes", "path", "tar", "no suffix"])
def test_an_uploaded_archive_is_put_and_its_diagnostics_returned(tmp_path, cache, form):
    files = {"pack/one/SKILL.md": skill_md("One!"), "pack/one/a.txt": "A", "pack/two/SKILL.md": skill_md("two")}
    files |= {"pack/bad/SKILL.md": "---\nname: bad\n", "pack/one/.env": "KEY=1"}
    upload = zipped(files)
    if form == "tar":
        upload = shutil.make_archive(tmp_path / "x", "gztar", write(tmp_path / "files", files))
    elif form != "bytes":
        name = "x.skill" if form == "path" else "tmp1a2b"
        upload = write(tmp_path, {name: upload}) / name
    source = StoreSource(InMemoryStore())
    diagnostics = source.put(upload)
    assert {(found.level, found.path.as_posix()) for found in diagnostics} == {
        ("warning", "pack/one/SKILL.md"),
        ("error", "pack/bad/SKILL.md"),
    }
    assert not cached_text(cache)
    one, two = listed(source)
    assert (one.name, sorted(os.listdir(one.path)), two.name) == ("One!", ["SKILL.md", "a.txt"], "two")


@pytest.mark.parametrize(
    ("upload", "cause"),
    [
        (b"", "neither a zip"),
        (zipped({"SKILL.md": skill_md("one")})[:-30], "neither a zip"),
        (gzip.compress(bytes(range(256)) * 99)[:-20], "damaged"),
        (zipped({"README.md": "Hello."}), "no usable skill"),
        (zipped({"SKILL.md": "---\nname: x\n"}), "never closed"),
        (zipped({"SKILL.md": skill_md("one"), "../x": ""}), "outside"),
        (zipped({"SKILL.md": skill_md("one"), "x" * 300: ""}), "too long"),
    ],
    ids=range(7),
)
def test_a_bad_upload_is_refused_with_its_cause(cache, upload, cause):
    source = StoreSource(InMemoryStore())
    with pytest.raises(SourceError, match=cause) as raised:
        source.put(upload)
    assert names(source) == [] and str(cache) not in str(raised.value)


@pytest.mark.parametrize(
    "more",
    [{".claude-plugin/plugin.json": '{"name": "p"}'}, {"skills/one/SKILL.md": skill_md("one") + "See ../../a.md"}],
)
def test_an_upload_is_told_that_its_shared_files_are_not_stored(more):
    [warning] = StoreSource(InMemoryStore()).put(zipped({"skills/one/SKILL.md": skill_md("one"), "a.md": "A"} | more))
    assert "only their own folders" in warning.message
