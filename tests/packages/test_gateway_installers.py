"""The real pip, uv and npm, in the real sandbox, behind the gateway."""

import base64
import shutil

import pytest

from langchain_agent_skills.sandbox import Bubblewrap, Landlock, TracedLandlock, Unconfined, first_working
from tests.packages.indexes import PIP, UV, Index, run_behind_gateway, use_only

pytestmark = pytest.mark.slow
needs_npm = pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")


@pytest.fixture(scope="module")
def backend():
    return first_working([kind(host_packages=True) for kind in (Bubblewrap, Landlock, TracedLandlock)])


@pytest.fixture
def index(monkeypatch, tmp_path):
    index = Index()
    use_only(index, monkeypatch, tmp_path)
    index.wheel("app", "lib[fast]")
    index.wheel("lib", "speed; extra == 'fast'", "lint; extra == 'dev'", extras=["fast", "dev"])
    index.wheel("speed")
    index.wheel("lint")
    yield index
    index.stop()


@pytest.fixture
def work(tmp_path):
    return tmp_path / "all/work"


@pytest.mark.parametrize("install", [f"{PIP} install", f"{UV} pip install"], ids=["pip", "uv"])
def test_an_allowed_name_brings_its_dependencies_and_the_login_stays_outside(
    backend, index, work, monkeypatch, install
):
    index.login = "Basic " + base64.b64encode(b"ann:made-up").decode()
    monkeypatch.setenv("PIP_INDEX_URL", index.url.replace("//", "//ann:made-up@") + "/simple")
    script = f'env; cat "${{XDG_CONFIG_DIRS%%:*}}/uv/uv.toml"; {install} --target got app; {install} --target got lint'
    result, record, asked = run_behind_gateway(backend, work, script, {"app"})
    assert (work / "got/speed.py").exists(), result.stderr
    assert record.refused == (("python", "lint"),)
    assert asked == ["app", "lint", "lib"]  # lint would be served if lib were allowed on its own
    assert "made-up" not in result.stdout + result.stderr
    assert not any("lint" in path for path in index.asked)


@pytest.mark.parametrize("way", ["network", "hosts", "unconfined", "traced"])
def test_every_kind_of_run_is_served(backend, index, work, way):
    rights = {"network": {"network": True}, "hosts": {"hosts": ("api.example.test",)}}.get(way, {})
    backend = {"unconfined": Unconfined(), "traced": TracedLandlock(host_packages=True)}.get(way, backend)
    if way == "traced" and not backend.works():
        pytest.skip(backend.problem)
    result, record, _ = run_behind_gateway(backend, work, f"{UV} pip install --target got speed", {"speed"}, **rights)
    assert result.exit_code == 0, result.stderr
    assert record.served == (("python", "speed"),)


def test_a_uv_lock_has_the_indexs_address_and_installs_again(backend, index, work):
    work.mkdir(parents=True)
    (work / "pyproject.toml").write_text('[project]\nname = "mine"\nversion = "1"\ndependencies = ["app"]\n')
    result, _, _ = run_behind_gateway(backend, work, f"{UV} lock", {"app"})
    assert f'registry = "{index.url}/simple"' in (work / "uv.lock").read_text(), result.stderr
    result, _, asked = run_behind_gateway(
        backend, work, f"{UV} sync --locked; .venv/bin/python -c 'import speed'", {"app"}
    )
    assert (result.exit_code, asked) == (0, ["app"]), result.stderr


@pytest.mark.parametrize("install", [f"{PIP} install", f"{UV} pip install"], ids=["pip", "uv"])
def test_a_folder_of_wheels_and_constraints_are_used(backend, index, work, tmp_path, monkeypatch, install):
    (tmp_path / "wheels").mkdir()
    for version in ("1.0", "2.0"):
        (tmp_path / f"wheels/house-{version}-py3-none-any.whl").write_bytes(
            index.wheel("house", "speed", version=version)
        )
    del index.pages["/simple/house/"]
    (tmp_path / "pins.txt").write_text("house<2\n")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "wheels"))
    monkeypatch.setenv("PIP_CONSTRAINT", str(tmp_path / "pins.txt"))
    result, record, _ = run_behind_gateway(backend, work, f"{install} --target got house", {"house"})
    assert (result.exit_code, record.failed) == (0, ()), result.stderr
    assert (work / "got/house.py").read_text() == "version = '1.0'"


@needs_npm
def test_npm_installs_from_a_scoped_registry_and_again_from_its_lock(backend, index, work, tmp_path):
    private = Index()
    private.login = "Bearer made-up"
    private.npm("@house/app", dependencies={"lib": "1"})
    index.npm("lib", dependencies={"other-name": "npm:leaf@1"})
    index.npm("leaf")
    place = private.url.removeprefix("http:")
    (tmp_path / "global-npmrc").write_text(f"@house:registry={private.url}/npm/\n{place}/npm/:_authToken=made-up\n")
    try:
        script = "echo {} > package.json; npm install @house/app; env; cat $npm_config_userconfig"
        result, _, _ = run_behind_gateway(backend, work, script, {"@house/app"})
        assert result.exit_code == 0, result.stderr
        assert "made-up" not in result.stdout
        assert f"{index.url}/npm/leaf/-/leaf-1.0.0.tgz" in (work / "package-lock.json").read_text()
        result, record, asked = run_behind_gateway(backend, work, "npm ci; npx -y other -i x", {"@house/app"})
    finally:
        private.stop()
    assert (work / "node_modules/other-name/index.js").exists(), result.stderr
    assert asked == ["@house/app", "other"]
    assert (record.refused, result.events) == ((("npm", "other"),), ())
