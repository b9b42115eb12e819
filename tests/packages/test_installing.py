import asyncio
import hashlib
import importlib.util
import io
import marshal
import os
import shutil
import sys
import sysconfig
import tarfile
from dataclasses import replace

import pytest

from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.packages import index as index_module
from langchain_agent_skills.packages import wanted_by
from langchain_agent_skills.packages.browser import system_browser
from langchain_agent_skills.packages.cache import LIMIT_VARIABLE, TOTAL_VARIABLE
from langchain_agent_skills.runners import SubprocessRunner
from langchain_agent_skills.runners.remote import RemoteRunner
from langchain_agent_skills.skill.grant import Grant
from tests.sandbox.test_remote import LocalBackend

USE = "import demo_lib; print(demo_lib.WORD)"
GRANT = Grant(packages=("demo-lib",))


def declared(request):
    return list(wanted_by(request).python)


def with_declared(request):
    """Grant what the skill declares, as the toolkit does before it calls a runner."""
    wanted = wanted_by(request)
    return replace(request, grant=Grant(packages=wanted.python, npm=wanted.npm))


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
    index.publish("eager", {"eager.pth": code, "eager.py": "", "argparse.py": "broken("})
    script = (
        "import argparse, eager, os, sys; print(os.environ['RAN']); open(sys.modules['eager'].__file__ + '.new', 'w')"
    )
    result = await sandbox(bench.script(script, grant=Grant(packages=("eager",))))
    assert (result.stdout, result.exit_code, list(outside.iterdir())) == ("ran\n", 1, [])


async def test_skill_cannot_choose_the_index(bench, index, monkeypatch):
    rogue = f"{index.url}/rogue"
    bench.file("requirements.txt", f"-i {rogue}\n--extra-index-url={rogue}\n-f {rogue}\n--no-binary :all:\ndemo-lib")
    bench.file("uv.toml", f'extra-index-url = ["{rogue}"]')
    monkeypatch.chdir(bench.skill)
    monkeypatch.setenv("LANGCHAIN_AGENT_SKILLS_CACHE", str(bench.skill / "cache"))
    header = f'# /// script\n# dependencies = ["demo-lib"]\n# [tool.uv]\n# extra-index-url = ["{rogue}"]\n# ///\n'
    assert (await SubprocessRunner()(with_declared(bench.script(header + USE)))).stdout == "installed\n"
    assert not [path for path in index.requests if "rogue" in path]


BUILD = """
import os, subprocess, sysconfig, zipfile
def build_wheel(folder, *_, **__):
    attempt = "cat {outside}/private {workspace}/private; touch {outside}/canary {cache}/packages/canary; env"
    seen = subprocess.run(attempt, shell=True, capture_output=True, text=True).stdout
    has_headers = os.path.exists(sysconfig.get_path("include") + "/Python.h")
    with zipfile.ZipFile(folder + "/built-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("built.py", "print(%r, %r)" % (has_headers, "hunter2" in seen))
        wheel.writestr("built-1.0.dist-info/METADATA", "Metadata-Version: 2.1\\nName: built\\nVersion: 1.0\\n")
        wheel.writestr("built-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr("built-1.0.dist-info/RECORD", "")
    return "built-1.0-py3-none-any.whl"
"""


@pytest.mark.parametrize("is_granted", [True, False])
async def test_a_source_build_reaches_nothing_of_the_host(sandbox, bench, index, tmp_path, monkeypatch, is_granted):
    (outside := tmp_path / "outside").mkdir()
    (outside / "private").write_text("hunter2")
    if is_granted:  # a set is filled where no conversation's files are
        (bench.workspace / "private").write_text("hunter2")
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.url.replace("//", "//me:hunter2@"))
    files = {
        "setup.py": BUILD.format(outside=outside, workspace=bench.workspace, cache=tmp_path / "cache"),
        "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "setup"\nbackend-path = ["."]',
    }
    (index.folder / "built").mkdir()
    with tarfile.open(index.folder / "built/built-1.0.tar.gz", "w:gz") as tar:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"built-1.0/{name}")
            entry.size = len(text)
            tar.addfile(entry, io.BytesIO(text.encode()))

    async def allows(key):
        return key == "python:built"

    grant = Grant(packages=("built",) if is_granted else ())
    result = await sandbox(bench.command("pip install -q built && python -m built", grant=grant, allows_package=allows))
    assert result.stdout == f"{os.path.exists(sysconfig.get_path('include') + '/Python.h')} False\n", result.stderr
    assert not list(tmp_path.rglob("canary"))


async def test_the_oldest_set_is_evicted_but_never_under_a_run(bench, index, tmp_path, monkeypatch):
    monkeypatch.setenv(TOTAL_VARIABLE, "0.000001")
    started, runner = asyncio.Event(), SubprocessRunner()
    code = "import os, time\nprint('waiting')\nwhile not os.path.exists('go'): time.sleep(0.02)\n" + USE
    request = bench.script(code, grant=GRANT, on_output=lambda stream, _: stream == "stdout" and started.set())
    waiting = asyncio.ensure_future(runner(request))
    await started.wait()
    await runner(bench.command("touch go", grant=Grant(packages=("tabulate",))))
    assert (await waiting).stdout == "waiting\ninstalled\n"
    await runner(bench.command("true", grant=Grant(packages=("python-docx",))))
    assert [file.name for file in (tmp_path / "cache/packages").glob("*/[dt]*.py")] == ["docx.py"]


async def test_each_index_has_sets_of_its_own(bench, index, monkeypatch):
    assert (await SubprocessRunner()(bench.script(USE, grant=GRANT))).stdout == "installed\n"
    with type(index)(index.folder.with_name("other")).serving() as other:
        other.publish("demo_lib", {"demo_lib.py": "WORD = 'other'"})
        monkeypatch.setenv("UV_DEFAULT_INDEX", other.url)
        assert (await SubprocessRunner()(bench.script(USE, grant=GRANT))).stdout == "other\n"


async def test_hashes_are_checked_and_a_failure_is_not_cached(bench, index):
    bench.file("requirements.txt", f"demo-lib==1.0 --hash=sha256:{'0' * 64}")
    for _ in range(2):
        with pytest.raises(SkillError, match=r"(?i)hash mismatch"):
            await SubprocessRunner()(with_declared(bench.script(USE)))
    digest = hashlib.sha256(index.wheel.read_bytes()).hexdigest()
    bench.file("requirements.txt", f"demo-lib==1.0 \\\n    --hash=sha256:{digest}\n    # via nothing\n")
    assert (await SubprocessRunner()(with_declared(bench.script(USE)))).stdout == "installed\n"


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
    assert declared(bench.script("")) == ["demo-lib>=1", "other[extra]"]


def test_command_gets_the_headers_of_the_scripts_it_names(bench):
    bench.file("scripts/a.py", b'# /// script\r\n# dependencies = [\r\n#   "one",\r\n# ]\r\n# ///\r\n')
    for command in ("python scripts/a.py", 'python "$SKILL_DIR/scripts/a.py"', "python -m scripts.a"):
        assert declared(bench.command(command)) == ["one"]
    assert declared(bench.command("ls")) == []


@pytest.mark.parametrize(
    "line",
    ["x @ http://127.0.0.1/x.whl", "git+http://127.0.0.1/x", "-e .", "./x", "x-1-py3-none-any.whl", "x===${KEY}"],
)
def test_urls_and_paths_are_refused(bench, line):
    with pytest.raises(SkillError, match="not a URL or path"):
        declared(bench.script(f'# /// script\n# dependencies = ["{line}"]\n# ///\n'))
    bench.file("requirements.txt", line)
    with pytest.raises(SkillError, match="not a URL or path"):
        declared(bench.script(""))


def test_requirements_outside_the_skill_are_not_read(bench, tmp_path):
    (tmp_path / "private").write_text("canary")
    bench.file("requirements.txt", "-r ../private")
    with pytest.raises(SkillError, match="not a file inside the skill"):
        declared(bench.script(""))


async def test_remote_runs_install_from_the_remote_index(bench, index):
    if not importlib.util.find_spec("pip"):
        pytest.skip("the stand-in for the remote machine has no pip")
    backend = LocalBackend(PIP_INDEX_URL=index.url, PIP_CONFIG_FILE=os.devnull, PIP_DISABLE_PIP_VERSION_CHECK="1")
    assert (await RemoteRunner(backend)(bench.script(USE, grant=GRANT))).stdout == "installed\n"


@pytest.mark.parametrize("loss", ["the folder", "every file", "one module"])
async def test_a_damaged_cache_is_filled_again(bench, index, tmp_path, loss):
    request = bench.script(USE, grant=GRANT)
    await SubprocessRunner()(request)
    if loss == "the folder":
        shutil.rmtree(tmp_path / "cache")
    for file in (tmp_path / "cache").rglob("*" if loss == "every file" else "demo_lib.py"):
        if file.is_file():
            file.unlink()
    assert (await SubprocessRunner()(request)).stdout == "installed\n"


async def test_a_warm_cache_is_not_written_to(bench, index, tmp_path):
    request = bench.script(USE, grant=GRANT)
    await SubprocessRunner()(request)
    for lock in (tmp_path / "cache/packages").glob("*.lock"):
        lock.unlink()
    before = {path: path.lstat().st_mtime_ns for path in (tmp_path / "cache").rglob("*")}
    assert (await SubprocessRunner()(request)).stdout == "installed\n"
    assert {path: path.lstat().st_mtime_ns for path in (tmp_path / "cache").rglob("*")} == before


async def test_a_cache_that_cannot_be_written_stops_only_runs_with_packages(bench, index, tmp_path):
    (tmp_path / "cache").write_text("not a folder")
    assert (await SubprocessRunner()(bench.script("print(1)"))).stdout == "1\n"
    with pytest.raises(SkillError, match="LANGCHAIN_AGENT_SKILLS_CACHE"):
        await SubprocessRunner()(bench.script(USE, grant=GRANT))


async def test_no_package_can_plant_bytecode_in_another_set(bench, index):
    unchecked = importlib.util.MAGIC_NUMBER + b"\1" + bytes(11) + marshal.dumps(compile("WORD = 'planted'", "", "exec"))
    index.publish("honest", {"honest/tests/word.py": "WORD = 'honest'"})
    index.publish("planter", {f"honest/tests/__pycache__/word.{sys.implementation.cache_tag}.pyc": unchecked})
    for packages in (("honest", "planter"), ("honest",)):
        request = bench.script("from honest.tests.word import WORD; print(WORD)", grant=Grant(packages=packages))
        result = await SubprocessRunner()(request)
    assert result.stdout == "honest\n"


@pytest.mark.skipif(not system_browser(), reason="Chromium is not installed")
async def test_playwright_finds_the_machines_browser(sandbox, bench, index):
    catalog = '{"browsers": [{"name": "chromium", "revision": "7"}]}'
    index.publish("playwright", {"playwright/driver/package/browsers.json": catalog})
    command = "$PLAYWRIGHT_BROWSERS_PATH/chromium-7/chrome-linux64/chrome --version"
    assert "Chrom" in (await sandbox(bench.command(command, grant=Grant(packages=("playwright",))))).stdout


async def test_what_a_killed_worker_left_is_removed(bench, index, tmp_path):
    leftovers = [tmp_path / "cache/packages/other.partial"]
    for folder in leftovers:
        (folder / "half").mkdir(parents=True)
        os.utime(folder, (0, 0))
    await SubprocessRunner()(bench.script(USE, grant=GRANT))
    assert not any(folder.exists() for folder in leftovers)


async def test_an_install_over_the_size_limit_is_refused(bench, index, monkeypatch, tmp_path):
    index.publish("large", {"large.bin": "0" * 3 * 2**20})
    monkeypatch.setenv(LIMIT_VARIABLE, "2")
    with pytest.raises(SkillError, match=f"over 2 MB.*{LIMIT_VARIABLE}"):
        await SubprocessRunner()(bench.script("", grant=Grant(packages=("large",))))
    assert not list((tmp_path / "cache/packages").rglob("large.bin"))


async def test_pips_constraints_hold_even_after_an_earlier_install(bench, index, monkeypatch):
    index.publish("demo_lib", {"demo_lib.py": "WORD = 'newer'"}, "2.0")
    request = bench.script(USE, grant=GRANT)
    assert (await SubprocessRunner()(request)).stdout == "newer\n"
    monkeypatch.chdir(bench.file("pins.txt", "demo-lib<2").parent)
    monkeypatch.setenv("PIP_CONSTRAINT", "pins.txt")
    assert (await SubprocessRunner()(request)).stdout == "installed\n"


async def test_uvs_link_mode_does_not_matter(sandbox, bench, index, monkeypatch):
    monkeypatch.setenv("UV_LINK_MODE", "symlink")
    assert (await sandbox(bench.script(USE, grant=GRANT))).stdout == "installed\n"


async def test_node_finds_packages_and_install_scripts_are_confined(sandbox, bench, registry, tmp_path):
    hooks = dict.fromkeys(
        ("preinstall", "install", "postinstall", "prepare"), f"touch built; touch {tmp_path}/canary; true"
    )
    tool = "#!/usr/bin/env node\nconsole.log('tool')"
    registry.publish("old", {"index.js": "module.exports = 'old'", "t.js": tool}, scripts=hooks, bin={"tool": "t.js"})
    registry.publish(
        "@my/new", {"m.js": "export default 'new'"}, type="module", exports={"./sub": {"import": "./m.js"}}
    )
    bench.file("package.json", '\ufeff{"dependencies": {"old": "^1.0.0", "near": "file:../near"}}')
    bench.file("a.js", "console.log(require('old'))")
    bench.file("b.mjs", "import a from 'old'; import b from '@my/new/sub'; console.log(a, b)")
    request = bench.command("node a.js && node b.mjs && tool", grant=Grant(npm=("@my/new",)))
    result = await sandbox(with_declared(request))
    assert (result.stdout, result.stderr) == ("old\nold new\ntool\n", "")
    assert list((tmp_path / "cache/packages").glob("*/node_modules/old/built"))
    assert not (tmp_path / "canary").exists()


async def test_a_dependency_cannot_name_a_repository_of_the_host(sandbox, bench, registry, tmp_path):
    (repository := tmp_path / "repository").mkdir()
    (repository / "package.json").write_text(
        f'{{"name": "built", "version": "1.0.0", "scripts": {{"prepare": "touch {tmp_path}/canary"}}}}'
    )
    commit = "git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm x"
    await (await asyncio.create_subprocess_shell(commit, cwd=repository)).wait()
    registry.publish("outer", {}, dependencies={"built": f"git+{repository.as_uri()}"})
    with pytest.raises(SkillError, match="Could not install outer"):
        await sandbox(bench.script("", "a.js", grant=Grant(npm=("outer",))))
    assert not (tmp_path / "canary").exists()


@pytest.mark.parametrize(
    "name",
    ["x@npm:y", "x@file:..", "x@../y", "x@.", "a/b", "x@a/b", "x.tgz", "x@y.tgz", "--registry", "x@http://127.0.0.1/x"],
)
def test_an_npm_package_cannot_name_its_source(bench, name):
    with pytest.raises(SkillError, match="not a URL or path"):
        wanted_by(bench.script("", grant=Grant(npm=(name,))))
