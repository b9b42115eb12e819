"""Programs on demand, from a small channel that each test builds."""

import hashlib
import io
import json
import os
import tarfile
import time

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from langchain_agent_skills import ConfigurationError, DirectorySource, SkillToolkit, create_skill_graph
from langchain_agent_skills.packages.programs import store
from langchain_agent_skills.packages.programs.channel import channel_in
from langchain_agent_skills.sandbox import find_program
from langchain_agent_skills.skill import Grant
from langchain_agent_skills.testing import ScriptedModel, tool_call
from tests.sandbox.conftest import make_runner
from tests.support import Agent, answers, run, use, write_skill

pytestmark = pytest.mark.skipif(bool(find_program("typst") or find_program("tectonic")), reason="They must be absent.")


def executable(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


@pytest.fixture
def channel(tmp_path, monkeypatch):
    """`typst` and `tectonic` are well known. `house-tool` is not."""
    folder, records = tmp_path / "mirror/conda-forge/noarch", {}
    folder.mkdir(parents=True)
    for name, command in (("typst", "typst"), ("tectonic", "tectonic"), ("house-tool", "house")):
        record = {"name": name, "version": "1", "build": "0", "build_number": 0, "depends": [], "subdir": "noarch"}
        files = {
            f"bin/{command}": f'#!/bin/sh\necho {command} ran "$@"\n' + "#" * 600_000,
            f"bin/.{name}-post-link.sh": f"touch {tmp_path}/link-script-ran",
        }
        paths = [{"_path": path, "path_type": "hardlink"} for path in files]
        files |= {"info/index.json": json.dumps(record)}
        files |= {"info/paths.json": json.dumps({"paths_version": 1, "paths": paths})}
        archive = folder / f"{name}-1-0.tar.bz2"
        with tarfile.open(archive, "w:bz2") as tar:
            for path, text in files.items():
                entry = tarfile.TarInfo(path)
                entry.size, entry.mode = len(text), 0o755
                tar.addfile(entry, io.BytesIO(text.encode()))
        records[archive.name] = {**record, "sha256": hashlib.sha256(archive.read_bytes()).hexdigest()}
    (folder / "repodata.json").write_text(json.dumps({"packages": records}))
    (tmp_path / "condarc").write_text(f"custom_channels:\n  conda-forge: {(tmp_path / 'mirror').as_uri()}\n")
    monkeypatch.delenv("CONDA_CHANNELS")
    monkeypatch.setenv("CONDARC", str(tmp_path / "condarc"))
    monkeypatch.setenv("LANGCHAIN_AGENT_SKILLS_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return folder


def play(script, name="x.sh", programs=(), **options):
    write_skill(store.root().parent.parent / "skills/demo", files={name: script})
    toolkit = SkillToolkit(DirectorySource("skills").granted("demo", programs=programs), **options)
    return use(toolkit, "run_skill_script", skill_name="demo", script_name=name)


def test_the_first_run_finds_a_program_from_a_subprocess(channel, runner, tmp_path):
    script = "import shutil, subprocess\nsubprocess.run([shutil.which('typst'), 'a b'], env={}, check=True)"
    assert "typst ran a b" in play(script, "x.py", runner=runner).text
    assert not (tmp_path / "link-script-ran").exists()
    (channel / "repodata.json").unlink()
    assert "typst ran again" in play("typst again", runner=runner).text


async def test_a_download_shows_progress_and_takes_none_of_the_time_limit(channel, bench, monkeypatch):
    fetch, events = store.Fetcher._fetch, []
    monkeypatch.setattr(store.Fetcher, "_fetch", lambda *args: (time.sleep(3), fetch(*args)))
    request = bench.command("typst", programs=("typst",), timeout=2.5, on_output=lambda *event: events.append(event))
    assert (await make_runner("subprocess")(request)).stdout == "typst ran\n"
    assert ("progress", "Fetching typst\n") in events


def test_a_refused_program_is_absent_even_if_cached_and_is_reported_at_exit_zero(channel, sandbox):
    play("typst", runner=sandbox)
    [cached] = store.root().glob("known/typst/*/bin/typst")
    script = f"command -v typst; {cached}; typst; tectonic"
    reply = play(script, programs=["tectonic"], permissions="none", runner=sandbox)
    assert (reply.artifact["stdout"], reply.artifact["exit_code"]) == ("tectonic ran\n", 0)
    assert 'granted("demo", programs=["typst"])' in reply.artifact["hint"]


def test_a_function_hears_only_of_what_a_run_mentions(channel):
    asked = set()

    def permissions(request):
        asked.update(request.programs)
        return request.programs == ("typst",)

    reply = play("typst; command -v tectonic", permissions=permissions)
    assert (reply.artifact["stdout"], asked) == ("typst ran\n", {"typst", "tectonic"})


def test_what_a_person_allows_then_works(channel, tmp_path):
    write_skill(tmp_path / "skills/demo", files={"x.sh": "house"})
    ask = tool_call("request_permission", skill_name="demo", reason="To work.", programs=["house-tool"])
    model = ScriptedModel([run("demo", "x.sh"), ask, run("demo", "x.sh"), "Done."])
    agent = Agent(create_skill_graph(model, SkillToolkit("skills", permissions="ask"), checkpointer=InMemorySaver()))
    assert "Programs: house-tool" in str(agent.ask()["__interrupt__"])
    before, _, after = answers(agent.decide({"type": "approve"}))
    assert "request_permission(" in before
    assert "house ran" in after


def test_apt_and_brew_install_or_fail(channel, sandbox):
    script = "sudo apt-get update -qq && sudo -E A=1 apt-get install -y typst sed && brew install tectonic && typst\n"
    reply = play(script + "apt install libreoffice-writer || echo failed", runner=sandbox)
    expected = ["typst: installed", "sed: already installed", "tectonic: installed", "typst ran", "failed"]
    assert reply.artifact["stdout"].splitlines()[1:] == expected
    assert "system package libreoffice" in reply.artifact["hint"]


def test_a_failed_download_is_reported(channel):
    reply = play("pwsh-absent; true", programs=["no-such-package"])
    assert "no-such-package could not be fetched" in reply.text
    assert "pwsh-absent is not installed" in reply.artifact["hint"]


@pytest.mark.parametrize("call", ["run(['typst'])", "run('typst', shell=True)"])
def test_a_refused_program_is_named_when_python_calls_it(channel, call):
    reply = play(f"import subprocess\nsubprocess.{call}", "x.py", permissions="none")
    assert 'programs=["typst"]' in reply.artifact["hint"]


def test_the_program_unused_for_longest_makes_room(channel, monkeypatch):
    monkeypatch.setenv(store.LIMIT_VARIABLE, "1")
    play("typst; tectonic")
    assert len(list(store.root().glob("known/*/*/bin"))) == 2  # both were in use
    os.utime(next(store.root().glob("known/typst/*/.whole")), (0, 0))
    play("house", programs=["house-tool"])
    assert {path.parts[-3] for path in store.root().glob("*/*/*/bin")} == {"tectonic", "house-tool"}


@pytest.mark.parametrize("name", ["https://example.com/x.conda", "other::jq", "../jq", "x-1-0.conda", "-x", ""])
def test_a_program_is_only_a_name(name, tmp_path):
    with pytest.raises(ConfigurationError, match="by name"):
        DirectorySource(tmp_path).granted("demo", programs=[name])


@pytest.mark.parametrize(
    "settings",
    [
        {"channel_alias": "https://example.com/"},
        {"channels": ["defaults", "https://example.com/conda-forge"], "channel_alias": "https://example.org"},
        {"mirrored_channels": {"conda-forge": ["https://example.com/conda-forge"]}},
    ],
)
def test_the_users_mirror_is_used(settings):
    assert channel_in(settings) == "https://example.com/conda-forge"


async def test_the_users_own_programs_come_first_and_show_nothing_else(sandbox, bench, tmp_path, monkeypatch):
    home = tmp_path / "home"
    executable(home / ".local/bin/typst", "#!/bin/sh\necho own\n")
    tool = executable(home / "tools/linked/bin/linked", f"#!/bin/sh\ncat {home}/tools/linked/lib/word\n")
    (home / ".local/bin/linked").symlink_to(tool)
    executable(home / "venv/bin/of-a-venv", "#!/bin/sh\necho private\n")
    private = [home / ".local/bin/notes.txt", home / ".local/share/token", home / "venv/pyvenv.cfg", home / ".netrc"]
    texts = {home / "tools/linked/lib/word": "linked\n", home / "tools/linked/pyvenv.cfg": ""}
    for path, text in (dict.fromkeys(private, "private") | texts).items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", f"{home}/.local/bin:{home}/venv/bin:{home}:{os.environ['PATH']}")
    result = await sandbox(
        bench.command(f"typst; linked; of-a-venv; cat {' '.join(map(str, private))}", programs=("typst",))
    )
    assert (result.stdout, result.missing_programs) == ("own\nlinked\n", ("of-a-venv",))
    assert find_program("linked")
    assert not find_program("of-a-venv")


async def test_a_granted_folder_of_the_home_is_in_the_runs_home(runner, bench, tmp_path, monkeypatch):
    settings = executable(tmp_path / "user/.config/tool/settings", "metric")
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    (home := tmp_path / "own-home").mkdir()
    result = await runner(bench.command("cat ~/.config/tool/settings", home=home, grant=Grant(read=(settings.parent,))))
    assert result.stdout == "metric"
    assert not os.path.lexists(home / ".config/tool")


@pytest.mark.slow
@pytest.mark.skipif(not os.environ.get("TEST_INSTALL"), reason="Downloads packages: set TEST_INSTALL=1.")
def test_a_real_program(channel, monkeypatch):
    monkeypatch.delenv("CONDARC")
    assert "ripgrep" in play("rg --version").artifact["stdout"]
