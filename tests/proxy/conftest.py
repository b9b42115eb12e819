import os
import socket
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from langchain_agent_skills.sandbox import Landlock
from langchain_agent_skills.sandbox.proxy import open_proxy
from langchain_agent_skills.sandbox.proxy.certificates import Authority
from langchain_agent_skills.skill.grant import make_grant
from tests.proxy.servers import KEY, Client, Server, proxy_policy
from tests.sandbox.conftest import SANDBOXES, bench, make_runner  # noqa: F401


@pytest.fixture(scope="session")
def trusted(tmp_path_factory):
    """The authority of our servers, and a file that holds its certificate."""
    authority, file = Authority(), tmp_path_factory.mktemp("authority") / "ours.pem"
    file.write_bytes(authority.pem)
    return authority, file


@pytest.fixture(autouse=True)
def dns(monkeypatch, trusted):
    """Cuts the test off from the machine's proxy and resolver. A name maps to its answers in turn; the last stays."""
    for name in list(os.environ):
        if name.lower().endswith(("_proxy", "_ca_bundle", "_ca_certs", "_registry")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("SSL_CERT_FILE", str(trusted[1]))
    monkeypatch.setenv("SSL_CERT_DIR", str(trusted[1].parent))

    class Answers(dict):
        asked = ()

    answers = Answers({name: ["127.0.0.1"] for name in ("api.test", "cdn.api.test", "other.test", "127.0.0.1")})

    def getaddrinfo(name, port, *_, **__):
        answers.asked += (name,)
        if name not in answers:
            raise socket.gaierror(socket.EAI_NONAME, "Not one of ours")
        address = answers[name].pop(0) if len(answers[name]) > 1 else answers[name][0]
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (address, port))]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    return answers


@pytest.fixture(scope="session", params=[*SANDBOXES, "landlock without namespaces"])
def sandbox(request):
    if request.param in SANDBOXES:
        return make_runner(request.param)
    made = make_runner("landlock", timeout=120)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Landlock, "works", lambda _: False)
        assert made.report().backend
    return made


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def api(stack, trusted):
    return stack.enter_context(Server(trusted[0]))


@pytest.fixture
def other(stack, trusted):
    return stack.enter_context(Server(trusted[0]))


@pytest.fixture
def plain(stack):
    return stack.enter_context(Server())


@pytest.fixture
def client_for(stack):
    """Opens a proxy for a grant, or for hosts and the secret KEY."""

    def open_one(*hosts, grant=None, key=KEY):
        grant = grant or make_grant("demo", network=hosts, secrets=key and {"KEY": key})
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        return Client(stack.enter_context(open_proxy(proxy_policy(grant), folder)))

    return open_one
