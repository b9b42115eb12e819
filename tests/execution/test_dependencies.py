import asyncio
import hashlib
import importlib.util
import os
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.execution import index as index_module
from langchain_agent_skills.execution.remote import RemoteRunner
from langchain_agent_skills.execution.requirements import declared_packages
from langchain_agent_skills.execution.unconfined import SubprocessRunner
from langchain_agent_skills.skill.grant import Grant

from .test_remote import LocalBackend

USE = "import demo_lib; print(demo_lib.WORD)"
GRANT = Grant(packages=("demo-lib",))


class Index(ThreadingHTTPServer):
    def __init__(self, folder):
        self.folder, self.requests = folder, []

        class Handler(SimpleHTTPRequestHandler):
            def log_message(handler, *_):
                self.requests.append(handler.path)

        super().__init__(("127.0.0.1", 0), partial(Handler, directory=folder))
        self.url = f"http://127.0.0.1:{self.server_port}"

    def publish(self, name, files):
        (folder := self.folder / name.replace("_", "-")).mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(path := folder / f"{name}-1.0-py3-none-any.whl", "w") as wheel:
            info = f"{name}-1.0.dist-info"
            files = {
                **files,
                f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
                f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            }
            for file, text in {**files, f"{info}/RECORD": "".join(f"{file},,\n" for file in files)}.items():
                wheel.writestr(file, text)
        return path


@pytest.fixture
def index(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_"))]:
        monkeypatch.delenv(name)
    with Index(tmp_path / "index") as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        server.wheel = server.publish("demo_lib", {"demo_lib.py": "WORD = 'installed'"})
        monkeypatch.setenv("LANGCHAIN_AGENT_SKILLS_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
        monkeypatch.setenv("UV_DEFAULT_INDEX", server.url)
        yield server
        server.shutdown()


async def test_installed_once_for_concurrent_runs_and_never_again(runner, bench, index):
    progress = []
    on_output = lambda stream, text: progress.append(text) if stream == "progress" else None  # noqa: E731
    request = bench.script(USE, grant=GRANT, on_output=on_output)
    results = await asyncio.gather(*(runner(request) for _ in range(4)))
    assert [result.stdout for result in results] == ["installed\n"] * 4
    assert progress.count("Installing demo-lib\n") == 1
    index.requests.clear()
    progress.clear()
    assert (await runner(bench.command("python scripts/run.py", grant=GRANT))).stdout == "installed\n"
    assert (index.requests, progress, importlib.util.find_spec("demo_lib")) == ([], [], None)


async def test_package_code_runs_only_in_the_sandbox(sandbox, bench, index, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    code = f"import os; os.environ['RAN'] = 'ran'; os.system('touch {outside}/canary')\n"
    index.publish("eager", {"eager.pth": code, "sitecustomize.py": code, "argparse.py": "broken("})
    script = "import argparse, os, sys; print(os.environ['RAN']); open(sys.path[1] + '/new', 'w')"
    result = await sandbox(bench.script(script, grant=Grant(packages=("eager",))))
    assert (result.stdout, result.exit_code, list(outside.iterdir())) == ("ran\n", 1, [])


async def test_skill_cannot_choose_the_index(bench, index, monkeypatch):
    rogue = f"{index.url}/rogue"
    bench.file("requirements.txt", f"-i {rogue}\n--extra-index-url={rogue}\n-f {rogue}\n--no-binary :all:\ndemo-lib")
    bench.file("uv.toml", f'extra-index-url = ["{rogue}"]')
    monkeypatch.chdir(bench.skill)
    monkeypatch.setenv("LANGCHAIN_AGENT_SKILLS_CACHE", str(bench.skill / "cache"))
    header = f'# /// script\n# dependencies = ["demo-lib"]\n# [tool.uv]\n# extra-index-url = ["{rogue}"]\n# ///\n'
    assert (await SubprocessRunner()(bench.script(header + USE))).stdout == "installed\n"
    assert not [path for path in index.requests if "rogue" in path]


async def test_source_distribution_is_never_built(bench, index):
    (index.folder / "source-only").mkdir()
    (index.folder / "source-only/source_only-1.0.tar.gz").touch()
    with pytest.raises(SkillError, match="Could not install source-only as wheels"):
        await SubprocessRunner()(bench.script("", grant=Grant(packages=("source-only",))))
    assert not [path for path in index.requests if path.endswith(".tar.gz")]


async def test_hashes_are_checked_and_a_failure_is_not_cached(bench, index):
    bench.file("requirements.txt", f"demo-lib==1.0 --hash=sha256:{'0' * 64}")
    for _ in range(2):
        with pytest.raises(SkillError, match=r"(?i)hash mismatch"):
            await SubprocessRunner()(bench.script(USE))
    digest = hashlib.sha256(index.wheel.read_bytes()).hexdigest()
    bench.file("requirements.txt", f"demo-lib==1.0 \\\n    --hash=sha256:{digest}\n    # via nothing\n")
    assert (await SubprocessRunner()(bench.script(USE))).stdout == "installed\n"


async def test_pips_index_is_used_and_its_password_is_not_shown(bench, index, monkeypatch):
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    monkeypatch.setattr(index_module, "_configuration_folders", lambda: [bench.workspace.parent])
    (bench.workspace.parent / "pip").mkdir()
    url = index.url.replace("//", "//me:hunter2@")
    settings = f"[install]\nindex-url = {url}\nextra-index-url =\nfind-links = /no/such/folder\n"
    (bench.workspace.parent / "pip/pip.conf").write_text(settings)
    assert index_module.index_settings()[0]["UV_DEFAULT_INDEX"] == url
    assert (await SubprocessRunner()(bench.script(USE, grant=GRANT))).stdout == "installed\n"
    with pytest.raises(SkillError, match="absent") as failure:
        await SubprocessRunner()(bench.script(USE, grant=Grant(packages=("absent",))))
    assert "hunter2" not in str(failure.value)


async def test_pips_extra_index_does_not_hide_the_main_one(bench, index, monkeypatch):
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    (extra := index.folder / "extra/demo-lib").mkdir(parents=True)
    (extra / "demo_lib-0.9-py2-none-any.whl").touch()
    monkeypatch.setenv("PIP_INDEX_URL", index.url)
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{index.url}/extra")
    assert (await SubprocessRunner()(bench.script(USE, grant=GRANT))).stdout == "installed\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("folder", [".", "scripts"])
def test_requirements_as_people_save_them(bench, encoding, folder):
    text = "Demo_Lib >= 1  # 注释\r\n\r\njson\r\nold; python_version < '3'\r\n-r more.txt\r\n"
    bench.file(f"{folder}/requirements.txt", text.encode(encoding))
    bench.file(f"{folder}/more.txt", "other[extra]\n-r requirements.txt")
    assert declared_packages(bench.script("")) == ["demo-lib>=1", "other[extra]"]


def test_command_gets_the_headers_of_the_scripts_it_names(bench):
    bench.file("scripts/a.py", b'# /// script\r\n# dependencies = [\r\n#   "one",\r\n# ]\r\n# ///\r\n')
    for command in ("python scripts/a.py", 'python "$SKILL_DIR/scripts/a.py"', "python -m scripts.a"):
        assert declared_packages(bench.command(command)) == ["one"]
    assert declared_packages(bench.command("ls")) == []


@pytest.mark.parametrize(
    "line",
    ["x @ http://127.0.0.1/x.whl", "git+http://127.0.0.1/x", "-e .", "./x", "x-1-py3-none-any.whl", "x===${KEY}"],
)
def test_urls_and_paths_are_refused(bench, line):
    with pytest.raises(SkillError, match="not a URL or path"):
        declared_packages(bench.script(f'# /// script\n# dependencies = ["{line}"]\n# ///\n'))
    bench.file("requirements.txt", line)
    with pytest.raises(SkillError, match="not a URL or path"):
        declared_packages(bench.script(""))


def test_requirements_outside_the_skill_are_not_read(bench, tmp_path):
    (tmp_path / "private").write_text("canary")
    bench.file("requirements.txt", "-r ../private")
    with pytest.raises(SkillError, match="not a file inside the skill"):
        declared_packages(bench.script(""))


async def test_remote_runs_install_from_the_remote_index(bench, index):
    if not importlib.util.find_spec("pip"):
        pytest.skip("the stand-in for the remote machine has no pip")
    backend = LocalBackend(PIP_INDEX_URL=index.url, PIP_CONFIG_FILE=os.devnull, PIP_DISABLE_PIP_VERSION_CHECK="1")
    assert (await RemoteRunner(backend)(bench.script(USE, grant=GRANT))).stdout == "installed\n"
