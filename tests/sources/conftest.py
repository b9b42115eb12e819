import threading
import uuid

import pytest
from langgraph.store.memory import InMemoryStore

from tests.sources.helpers import WebServer


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """A cache of this test's own, and no proxy between it and its servers."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("LANGCHAIN_AGENT_SKILLS_CACHE", str(folder))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield folder
    for thread in threading.enumerate():
        if thread.name in ("skills-check", "skills-fetch"):
            thread.join()


@pytest.fixture
def web():
    with WebServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.flowing.set()
        server.shutdown()


@pytest.fixture
def postgres_schema(postgres_url):
    """The connection string of an empty schema."""
    import psycopg

    schema = f"sources_{uuid.uuid4().hex}"
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
        yield psycopg.conninfo.make_conninfo(postgres_url, options=f"-csearch_path={schema}")
        connection.execute(f"DROP SCHEMA {schema} CASCADE")


@pytest.fixture(params=["memory", "postgres"])
def store(request):
    if request.param == "memory":
        yield InMemoryStore()
        return
    from langgraph.store.postgres import PostgresStore

    with PostgresStore.from_conn_string(request.getfixturevalue("postgres_schema")) as store:
        store.setup()
        yield store
