"""The PostgreSQL server that store and checkpoint tests run against."""

import os
import uuid

import pytest


@pytest.fixture(scope="session")
def postgres_url():
    """A database for this process alone, because parallel workers would race to make the same tables."""
    server = os.environ.get("TEST_POSTGRES_URL")
    if not server:
        pytest.skip("No PostgreSQL server: start one and set TEST_POSTGRES_URL.")
    import psycopg

    name = f"tests_{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        yield psycopg.conninfo.make_conninfo(server, dbname=name)
        connection.execute(f"DROP DATABASE {name} WITH (FORCE)")
