"""The lock file: making it, filling a cache from it, and what a locked toolkit refuses."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from langchain_agent_skills import ConfigurationError, SkillError, SkillToolkit
from langchain_agent_skills.cli import main
from langchain_agent_skills.locking import guard
from langchain_agent_skills.locking.file import parse_lock
from langchain_agent_skills.sources import source_at
from tests.packages.conftest import FileServer
from tests.packages.test_programs import channel  # noqa: F401
from tests.support import names, use, write_skill

pytestmark = pytest.mark.usefixtures("in_tmp_path")
HASH = "sha256:" + "0" * 64


@pytest.fixture
def cli(capsys):
    def call(*words):
        with pytest.raises(SystemExit) as exit:
            main(words)
        said = capsys.readouterr()
        return exit.value.code, said.out + said.err

    return call


def commit(folder):
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.com"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "next"], ["update-server-info"]):
        subprocess.run(["git", *identity, *words], cwd=folder, check=True)


@pytest.mark.slow
def test_a_locked_repository_runs_with_no_server(cli, index, registry, channel, tmp_path, monkeypatch):  # noqa: F811
    repository = tmp_path / "served/repo"
    write_skill(repository / "py", files={"x.py": "import tabulate\nprint(tabulate.WORD)"})
    write_skill(repository / "js", files={"x.js": "console.log(require('demo-js'))"})
    write_skill(repository / "sh", files={"x.sh": "typst now"})
    commit(repository)
    Path("constraints.txt").write_text("tabulate<5")
    monkeypatch.setenv("UV_CONSTRAINT", str(tmp_path / "constraints.txt"))
    with FileServer(repository.parent).serving() as server:
        url = f"{server.url}/repo/.git"
        code, said = cli("lock", url, "-g", "js:npm=demo-js")
        assert code == 0, said
        assert "Added skill py: Python package tabulate 1.0" in said
        text = Path("skills.lock").read_text()
        assert not [place for place in (index.url, registry.url, str(tmp_path)) if place in text]

        index.publish("tabulate", {"tabulate.py": "WORD = 'tabulate 2'"}, version="2.0")
        assert cli("lock", url, "-g", "js:npm=demo-js", "--check")[0] == 0
        (repository / "py/x.py").write_text("print('moved on')")
        commit(repository)

        # Another hash for each kind in turn, which the real file then fails to match.
        lock = json.loads(text)["skills"]
        monkeypatch.setenv("LANGCHAIN_AGENT_SKILLS_CACHE", str(tmp_path / "empty"))
        for real, other, complaint in (
            (lock["js"]["npm"]["node_modules/demo-js"]["integrity"], "sha512-" + "A" * 86 + "==", "EINTEGRITY"),
            (lock["py"]["python"]["tabulate==1.0"][0], HASH, "Hash mismatch"),
            (lock["sh"]["programs"]["typst"]["linux-64"]["typst=1=0"], HASH, "does not have the hash"),
        ):
            Path("other.lock").write_text(text.replace(real, other))
            code, said = cli("sync", "--lock", "other.lock")
            assert (code, complaint in said) == (2, True), said
        code, said = cli("sync")
        assert code == 0, said
    for stopped in (index, registry):
        stopped.shutdown()
        stopped.server_close()
    shutil.rmtree(channel)
    shutil.rmtree(tmp_path / "empty/downloads", ignore_errors=True)

    toolkit = SkillToolkit(source_at(url).granted("js", npm=["demo-js"]), lock="skills.lock")
    assert toolkit.run("py", "x.py").stdout == "tabulate 1\n"
    assert toolkit.run("js", "x.js").stdout == "demo-js\n"
    assert toolkit.run("sh", "x.sh").stdout == "typst ran now\n"
    assert toolkit.diagnostics() == []
    (toolkit.list_skills()[-1].path / "x.sh").write_text("typst won")
    with pytest.raises(SkillError, match=r"differs from skills\.lock"):
        toolkit.run("sh", "x.sh")


def test_another_cached_commit_does_not_stand_in_for_the_locked_one(cli, tmp_path, monkeypatch):
    repository = write_skill(tmp_path / "repo.git/demo").parent
    commit(repository)
    assert cli("lock", "repo.git")[0] == 0
    (repository / "shared.py").write_text("print('new')")
    commit(repository)
    monkeypatch.setenv("LANGCHAIN_AGENT_SKILLS_CACHE", str(tmp_path / "other"))
    assert names(SkillToolkit("repo.git")) == ["demo"]
    repository.rename("away")
    with pytest.raises(SkillError, match="Could not get skills"):
        SkillToolkit("repo.git", lock="skills.lock").list_skills()
    Path("away").rename(repository)
    assert cli("sync")[0] == 0
    [skill] = SkillToolkit("repo.git", lock="skills.lock").list_skills()
    assert not (skill.path.parent / "shared.py").exists()


def test_a_plugins_shared_script_is_locked_too(cli):
    write_skill(Path("kit/skills/demo"), body="Run ${CLAUDE_PLUGIN_ROOT}/tool.py")
    Path("kit/.claude-plugin").mkdir()
    Path("kit/.claude-plugin/plugin.json").write_text('{"name": "kit"}')
    Path("kit/tool.py").write_text("print(1)")
    cli("lock", "kit", "--lock", "kit/skills.lock")
    toolkit = SkillToolkit("kit", lock="kit/skills.lock")
    assert len(names(toolkit)) == 1
    Path("kit/tool.py").write_text("print(2)")
    assert names(toolkit) == []


def test_an_edit_after_start_up_is_refused_until_it_is_undone(cli):
    script = write_skill(Path("skills/demo"), files={"x.py": "print(1)"}) / "x.py"
    cli("lock", "skills")
    toolkit = SkillToolkit("skills", lock="skills.lock")
    assert toolkit.run("demo", "x.py").stdout == "1\n"
    script.write_text("print(2)")
    assert "differs from skills.lock" in use(toolkit, "load_skill", skill_name="demo").text
    assert "differs from skills.lock" in use(toolkit, "run_skill_script", skill_name="demo", script_name="x.py").text
    assert (names(toolkit), [found.level for found in toolkit.diagnostics()]) == ([], ["error"])
    code, said = cli("lock", "skills", "--check")
    assert (code, "Changed skill demo" in said, cli("sync")[0]) == (1, True, 1)
    script.write_text("print(1)")
    assert (names(toolkit), cli("lock", "skills", "--check")[0]) == (["demo"], 0)


def test_a_turn_hashes_only_what_it_uses_and_shows_nothing_unlocked(cli, monkeypatch):
    for number in range(20):
        write_skill(Path(f"skills/s{number}"))
    cli("lock", "skills")
    write_skill(Path("skills/new"), description="Unreviewed.")
    write_skill(Path("skills/s1"), description="Unreviewed.")
    hashed, real = [], guard.file_digest
    monkeypatch.setattr(guard, "file_digest", lambda file: hashed.append(file.parent.name) or real(file))
    toolkit = SkillToolkit("skills", lock="skills.lock")
    assert "Unreviewed" not in toolkit.system_prompt()
    assert "Do it." in use(toolkit, "load_skill", skill_name="s7").text
    assert set(hashed) == {"s7"}
    assert "'new' is not in skills.lock" in " ".join(map(str, toolkit.diagnostics()))


def test_a_script_gets_no_package_or_edited_sibling_that_the_lock_lacks(cli):
    write_skill(Path("skills/demo"), body="See ../helper.", files={"x.py": "print(1)"})
    helper = write_skill(Path("skills/helper"), files={"y.py": "1"})
    cli("lock", "skills")
    with pytest.raises(SkillError, match="not in the lock file"):
        SkillToolkit(source_at("skills").granted("demo", packages=["demo-lib"]), lock="skills.lock").run("demo", "x.py")
    (helper / "y.py").write_text("2")
    with pytest.raises(SkillError, match="'helper' differs"):
        SkillToolkit("skills", lock="skills.lock").run("demo", "x.py")


def test_the_file_is_the_same_in_any_folder(cli, tmp_path, monkeypatch):
    for folder in (tmp_path / "one", tmp_path / "two/deeper"):
        write_skill(folder / "skills/demo")
        shutil.copy(zipped(tmp_path), folder)
        monkeypatch.chdir(folder)
        assert cli("lock", str(folder / "skills"), "more.zip")[0] == 0
        assert cli("sync")[0] == 0
        assert names(SkillToolkit("skills", "more.zip", lock="skills.lock")) == ["demo", "packed"]
    assert (tmp_path / "one/skills.lock").read_bytes() == Path("skills.lock").read_bytes()


def zipped(folder):
    if not (folder / "more.zip").exists():
        shutil.make_archive(folder / "more", "zip", write_skill(folder / "unpacked/packed").parent)
    return folder / "more.zip"


@pytest.mark.parametrize(
    ("content", "message"),
    [('{"version": 2, "new": 1}', "Upgrade"), ("{\n<<<<<<< HEAD\n", "merge conflict"), ("[]", "malformed")],
)
def test_a_file_that_cannot_be_used_says_why(content, message):
    Path("skills.lock").write_text(content)
    with pytest.raises(ConfigurationError, match=message):
        SkillToolkit([], lock="skills.lock")


JSON = st.recursive(
    st.none() | st.integers() | st.text() | st.sampled_from([HASH, [HASH], "a==1", "--index-url x"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text() | st.just("a==1"), inner, max_size=2),
    max_leaves=4,
)


@given(st.sampled_from(["digest", "python", "npm", "programs", "npm_needs"]), JSON, st.none() | st.integers(0, 200))
def test_any_file_is_read_back_the_same_or_refused(field, value, cut):
    skill = {"digest": HASH, "summary": HASH, field: value}
    content = json.dumps({"version": 1, "sources": {}, "skills": {"a": skill}}).encode()[:cut]
    try:
        lock = parse_lock(content, "x")
    except ConfigurationError:
        return
    assert parse_lock(lock.text().encode("utf-16"), "x") == lock
    assert not any(pin.startswith("-") or "\n" in pin for pin in lock.skills["a"].python)
