"""The PostgreSQL server that store and checkpoint tests run against."""

import os

import pytest


@pytest.fixture(scope="session")
def postgres_url() -> str:
    url = os.environ.get("TEST_POSTGRES_URL")
    if not url:
        pytest.skip("No PostgreSQL server: start one and set TEST_POSTGRES_URL.")
    return url
