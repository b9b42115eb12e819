"""What the gateway serves, keeps and refuses, asked directly."""

import base64
import json
import os
import subprocess

import pytest

from langchain_agent_skills._util import cache_dir
from langchain_agent_skills.packages import Gateway
from langchain_agent_skills.packages.gateway import downloads, python
from langchain_agent_skills.sandbox import Route
from langchain_agent_skills.sandbox.proxy.certificates import Authority
from tests.packages.indexes import Index, tarball, use_only


@pytest.fixture
def index(monkeypatch, tmp_path):
    index = Index()
    use_only(index, monkeypatch, tmp_path)
    yield index
    index.stop()


def allowing(*names, projects=()):
    return Gateway(lambda registry, name: name in names, projects=projects)


def get(gateway, url):
    """Return the status and the body, or None twice if the gateway has no such address."""
    answer = gateway.answer(url, "*/*")
    if answer is None:
        return None, None
    if isinstance(answer.body, bytes):
        return answer.status, answer.body
    with answer.body:
        return answer.status, answer.body.read()


def test_uv_tells_its_default_index():
    assert python._default_index().startswith("https://")


def test_an_unused_gateway_runs_no_program(index, tmp_path, monkeypatch):
    monkeypatch.delattr(subprocess, "Popen")
    variables = allowing().variables(Route("http://127.0.0.1:1", tmp_path / "ca.pem", tmp_path))
    assert (variables["PIP_INDEX_URL"], index.asked) == (f"{index.url}/simple", [])


def test_a_source_archive_brings_what_builds_it(index):
    files = {
        "old-1.0/pyproject.toml": '[build-system]\nrequires = ["builder"]',
        "old-1.0/PKG-INFO": "Requires-Dist: lib",
    }
    data = index.list_file("old", "old-1.0.tar.gz", tarball(files))
    for name in ("builder", "lib"):
        index.wheel(name)
    gateway = allowing("old")
    assert get(gateway, f"{index.url}/files/old-1.0.tar.gz") == (200, data)
    assert [get(gateway, f"{index.url}/simple/{name}/")[0] for name in ("builder", "lib", "other")] == [200, 200, 403]


def test_a_lock_files_word_allows_nothing(index, tmp_path):
    index.npm("app")
    index.npm("extra")
    packages = {"": {"dependencies": {"app": "1"}}, "node_modules/app": {"dependencies": {"extra": "1"}}}
    (tmp_path / "package-lock.json").write_text(json.dumps({"packages": packages | {"node_modules/extra": {}}}))
    assert get(allowing("app", projects=[tmp_path]), f"{index.url}/npm/extra/-/extra-1.0.0.tgz")[0] == 403
    assert index.asked == ["/npm/app"]


def test_the_cache_serves_when_the_index_is_away_and_is_not_another_indexs(index, monkeypatch):
    data = index.wheel("app")
    url = f"{index.url}/files/app-1.0-py3-none-any.whl"
    assert get(allowing("app"), url) == (200, data)
    index.stop()
    gateway = allowing("app", "new")
    assert get(gateway, url) == (200, data)
    assert get(gateway, f"{index.url}/simple/new/")[0] == 424
    assert [(failure.name, failure.cause) for failure in gateway.record.failed] == [("new", "unreachable")]
    monkeypatch.setenv("PIP_INDEX_URL", index.url.replace("//", "//bob:other@") + "/simple")
    assert get(allowing("app"), url)[0] == 424


def test_the_cache_is_bounded(index, monkeypatch):
    monkeypatch.setattr(downloads, "MOST_BYTES", 100_000)
    for number in range(6):
        data = index.list_file("app", f"app-{number}-py3-none-any.whl", os.urandom(40_000))
        assert get(allowing("app"), f"{index.url}/files/app-{number}-py3-none-any.whl") == (200, data)
    assert 40_000 < sum(file.stat().st_size for file in (cache_dir() / "downloads-1").iterdir()) <= 100_000


def test_a_damaged_download_is_not_kept(index):
    data, path = index.wheel("app"), "/files/app-1.0-py3-none-any.whl"
    index.pages[path] = b"cut"
    assert get(allowing("app"), index.url + path)[0] == 424
    index.pages[path] = data
    assert get(allowing("app"), index.url + path) == (200, data)


def test_a_private_name_does_not_come_from_a_later_index_of_uvs(index, monkeypatch):
    index.wheel("house")
    index.pages["/private/house/"] = index.pages["/simple/house/"]
    monkeypatch.setenv("UV_INDEX", f"{index.url}/private")
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{index.url}/simple")
    assert [get(allowing("house"), f"{index.url}/{part}/house/")[0] for part in ("private", "simple")] == [200, 404]


def test_a_broken_configuration_serves_nothing(index, tmp_path, monkeypatch):
    (tmp_path / "uv.toml").write_text("[[index")
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    gateway = allowing("app")
    variables = gateway.variables(Route("http://127.0.0.1:1", tmp_path / "ca.pem", tmp_path))
    assert get(gateway, f"{variables['PIP_INDEX_URL']}/app/")[0] == 424
    assert [failure.cause for failure in gateway.record.failed] == ["configuration"]


@pytest.mark.parametrize("keeper", ["netrc", "keyring"])
def test_a_private_authority_and_a_kept_login_are_used(index, tmp_path, monkeypatch, keeper):
    authority = Authority()
    secure = Index(authority.context_for("127.0.0.1"))
    secure.login = "Basic " + base64.b64encode(b"ann:made-up").decode()
    secure.wheel("app")
    monkeypatch.setenv("PIP_INDEX_URL", secure.url.replace("//", "//ann@") + "/simple")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    texts = {"netrc": "machine 127.0.0.1 login ann password made-up", "keyring": "#!/bin/sh\necho made-up"}
    (tmp_path / keeper).write_text(texts[keeper])
    (tmp_path / keeper).chmod(0o700)
    (tmp_path / "ca.pem").write_bytes(authority.pem)
    try:
        assert get(allowing("app"), f"{secure.url}/simple/app/") == (424, b"untrusted")
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem"))
        assert get(allowing("app"), f"{secure.url}/simple/app/")[0] == 200
    finally:
        secure.stop()
