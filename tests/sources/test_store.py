import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.graph import START, StateGraph
from langgraph.runtime import Runtime
from langgraph.store.base import SearchOp
from langgraph.store.memory import InMemoryStore
from langgraph.store.postgres import AsyncPostgresStore, PostgresStore

from langchain_agent_skills.errors import ConfigurationError, SourceError
from langchain_agent_skills.skill.model import Skill
from langchain_agent_skills.sources.store import StoreSource
from tests.sources.helpers import listed, names, skill_md, write
from tests.support import wait_until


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
    monkeypatch.setattr("langchain_agent_skills.sources.store._IDLE_WAIT_SECONDS", 60)
    source = StoreSource(store, refresh=0)
    StoreSource(store, "elsewhere").put(skill("one"))
    assert names(source) == []
    for kind in ("skill-content", "skill-index"):
        store.put(("skills", kind), "one", store.get(("elsewhere", kind), "one").value)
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
    monkeypatch.setattr("langchain_agent_skills.sources.store._PAGE", 4)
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


@pytest.mark.parametrize(("change", "cause"), [({"format": 2}, "format is 2"), ({"zip": "AAAA"}, "neither a zip")])
def test_an_unreadable_item_costs_only_itself(store, change, cause):
    source = StoreSource(store)
    for name in ("good", "odd"):
        source.put(skill(name))
    item = store.get(("skills", "skill-content"), "odd")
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
