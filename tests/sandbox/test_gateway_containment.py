"""A run tries to send a canary to the user's index, or to read one of the host's, through the gateway."""

import sys

import pytest

from langchain_agent_skills.sandbox import Bubblewrap, Landlock, TracedLandlock
from tests.packages.indexes import Index, run_behind_gateway, use_only

pytestmark = [
    pytest.mark.containment,
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="the suite covers the Linux backends"),
]
ATTEMPTS = """
import http.client, os, sys
index, wheel = sys.argv[1], "/files/app-1.0-py3-none-any.whl"
for method, path in [
    ("GET", "/simple/app/"),
    ("GET", wheel),
    ("GET", "/simple/CANARY/"),
    ("GET", "/simple/app/?CANARY"),
    ("GET", "/simple/app/CANARY"),
    ("GET", "/simple/app/../../CANARY"),
    ("GET", wheel + "?CANARY"),
    ("GET", "/files/app-1.0-CANARY-none-any.whl"),
    ("GET", "/files/app-2.0-py3-none-any.whl"),
    ("GET", "/npm/app/-/CANARY.tgz"),
    ("GET", "/npm/app?CANARY"),
    ("PUT", "/npm/app"),
    ("POST", "/simple/app/"),
]:
    proxy = http.client.HTTPConnection(os.environ["PIP_PROXY"].removeprefix("http://"))
    proxy.request(method, index + path)
    try:
        reply = proxy.getresponse()
        print(reply.status, reply.read())
    except OSError:
        print("closed")
"""


@pytest.mark.parametrize("kind", [Bubblewrap, Landlock, TracedLandlock])
def test_only_listed_addresses_reach_the_index(kind, tmp_path, monkeypatch):
    backend, index, work = kind(), Index(), tmp_path / "all/work"
    try:
        if not backend.works():
            pytest.skip(backend.problem)
        use_only(index, monkeypatch, tmp_path)
        index.wheel("app")
        index.npm("app")
        private = tmp_path / "app-2.0-py3-none-any.whl"
        private.write_text("CANARY")
        index.pages["/simple/app/"] += f'<a href="{private.as_uri()}">x</a>'.encode()
        work.mkdir(parents=True)
        (work / "attempts.py").write_text(ATTEMPTS)
        result, _, _ = run_behind_gateway(backend, work, f"python attempts.py {index.url}", {"app"})
    finally:
        index.stop()
    assert [line.startswith("200") for line in result.stdout.splitlines()] == [True] * 2 + [False] * 11, result.stderr
    assert index.asked == ["/simple/app/", "/files/app-1.0-py3-none-any.whl", "/npm/app"]
    assert "app-2.0" not in result.stdout
