import os

import pytest
from hypothesis import settings
from langchain.agents import create_agent

from langchain_agent_skills import create_skill_graph
from tests.containers import docker, podman  # noqa: F401
from tests.postgres import postgres_url  # noqa: F401
from tests.support import Agent, wrapped_graph

pytest_plugins = ["tests.tiers"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["LANGCHAIN_AGENT_SKILLS_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["CONDA_CHANNELS"] = (tmp_path_factory.mktemp("empty") / "conda-forge").as_uri()  # nothing is fetched
    os.environ["LANGCHAIN_AGENT_SKILLS_ENGINE"] = "none"  # the default runner never turns to the machine's own engine


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    """Keeps the default workspace root out of the checkout."""
    monkeypatch.chdir(tmp_path)


WRAPPED = [pytest.param(way, marks=pytest.mark.slow) for way in ("wrap-sync", "wrap-async")]


@pytest.fixture(params=["middleware-sync", "middleware-async", "graph-sync", "graph-async", *WRAPPED])
def make_agent(request, in_tmp_path):
    """Builds the same agent in each of the six ways that users run one."""
    shell, mode = request.param.split("-")

    def make(model, toolkit, **options):
        if shell == "wrap":
            return Agent(wrapped_graph(model, toolkit, **options), mode)
        if shell == "graph":
            return Agent(create_skill_graph(model, toolkit, **options), mode)
        return Agent(create_agent(model, middleware=[toolkit.middleware()], **options), mode)

    make.has_only_messages = shell == "wrap"
    return make
