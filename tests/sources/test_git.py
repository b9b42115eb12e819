import base64
import json
import os
import shutil
import subprocess
import sys

import psutil
import pytest

from langchain_agent_skills import SkillToolkit
from langchain_agent_skills.errors import ConfigurationError, SourceError
from langchain_agent_skills.sources.fetched.git import GitSource
from tests.sources.helpers import commit, git, listed, names, skill_md, write
from tests.support import use, wait_until

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="Needs git.")


@pytest.fixture
def repo(tmp_path):
    commit(tmp_path / "repo", {"skills/one/SKILL.md": skill_md("one", "First.")})
    return tmp_path / "repo"


def description(source):
    return listed(source).by_name["one"].description


def test_branches_tags_and_commits(repo):
    first = git(repo, "rev-parse", "HEAD")
    git(repo, "tag", "light")
    git(repo, "tag", "--annotate", "v1", "--message=One")
    git(repo, "branch", "old/main")
    commit(repo, {"skills/one/SKILL.md": skill_md("one", "Second.")})
    expected = {None: "Second.", "main": "Second."} | dict.fromkeys(("light", "v1", "old/main", first), "First.")
    assert {ref: description(GitSource(repo.as_uri(), ref=ref)) for ref in expected} == expected
    assert first in listed(GitSource(repo.as_uri(), ref="v1")).skills[0].path.parts


def test_a_branch_is_followed_and_the_old_commit_kept(repo):
    source = GitSource(repo)
    old = listed(source)
    source.refresh()
    assert listed(source) is old
    commit(repo, {"skills/one/SKILL.md": skill_md("one", "Second.")})
    source.refresh()
    assert description(source) == "Second."
    assert "First." in (old.skills[0].path / "SKILL.md").read_text()


def test_without_the_origin_a_commit_is_silent_and_a_branch_warns(repo):
    pin = git(repo, "rev-parse", "HEAD")
    assert names(GitSource(repo, pin)) == names(GitSource(repo, "main")) == ["one"]
    shutil.rmtree(repo)
    pinned, branch = GitSource(repo, pin), GitSource(repo, "main")
    pinned.refresh()
    assert str(repo) in wait_until(lambda: listed(branch).diagnostics)[0].message
    assert names(pinned) == names(branch) == ["one"]


def test_path_is_a_literal_folder(repo):
    commit(repo, {"s*/two/SKILL.md": skill_md("two"), "skills-more/three/SKILL.md": skill_md("three")})
    assert names(GitSource(repo, path="/skills/")) == names(GitSource(repo, path="skills/one")) == ["one"]
    assert names(GitSource(repo, path="s*")) == ["two"]
    with pytest.raises(SourceError, match="nowhere"):
        listed(GitSource(repo, path="nowhere"))
    with pytest.raises(ConfigurationError, match="inside the repository"):
        GitSource(repo, path="../other")


@pytest.mark.parametrize("ref", ["nope", "abc1234", "--upload-pack=touch ran", "m*", "main:other"])
def test_a_ref_is_only_ever_a_name(repo, ref):
    with pytest.raises(SourceError, match="no branch or tag"):
        listed(GitSource(repo, ref))


async def test_links_stay_inside(repo, tmp_path):
    secret = write(tmp_path, {"outside/SKILL.md": skill_md("outside")}) / "outside"
    links = {"alias.md": "SKILL.md", "out": secret, "up": "../../..", "via": "up/lock", "loop": "loop"}
    for name, target in links.items():
        (repo / "skills/one" / name).symlink_to(target)
    commit(repo)
    listing = listed(GitSource(repo))
    [skill] = listing
    assert sorted(os.listdir(skill.path)) == await skill.list_files() == ["SKILL.md", "alias.md"]
    assert len([diagnostic for diagnostic in listing.diagnostics if "leads out" in diagnostic.message]) == 4


def test_submodules_and_lfs_files_are_reported(repo):
    commit(repo / "skills/vendor", {"two/SKILL.md": skill_md("two")})
    commit(repo, {"skills/one/big.bin": "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"})
    listing = listed(GitSource(repo))
    assert os.listdir(listing.by_name["one"].path) == ["SKILL.md"]
    submodule, large = (diagnostic.message for diagnostic in listing.diagnostics)
    assert "'skills/vendor', a submodule" in submodule and "'skills/one/big.bin', a Git LFS file" in large


def test_files_arrive_as_committed(repo, tmp_path, monkeypatch):
    commit(repo, {"skills/one/a.txt": "$Format:%H$\n"})
    commit(repo, {".gitattributes": "*.txt export-subst eol=crlf filter=shout\nskills export-ignore\n"})
    write(tmp_path, {"config": '[filter "shout"]\nsmudge = tr a-z A-Z\n[core]\nautocrlf = true\n'})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    assert (listed(GitSource(repo)).skills[0].path / "a.txt").read_bytes() == b"$Format:%H$\n"


def test_a_hook_s_repository_is_left_alone(repo, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_OBJECT_DIRECTORY", str(tmp_path / "objects"))
    monkeypatch.setenv("GIT_WORK_TREE", str(tmp_path))
    assert names(GitSource(repo)) == ["one"]
    assert not (tmp_path / "objects").exists()


def test_the_user_s_credential_helper_is_asked(web, tmp_path, monkeypatch):
    write(tmp_path, {"config": '[credential]\nhelper = "!f() { echo username=ann; echo password=hunter2; }; f"\n'})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    web.status = 401
    with pytest.raises(SourceError, match="Authentication failed"):
        listed(GitSource(f"{web.url}/a.git"))
    assert web.requests[-1].headers["Authorization"] == f"Basic {base64.b64encode(b'ann:hunter2').decode()}"


def test_a_stalled_server_times_out(web):
    web.body = bytes(100)
    web.flowing.clear()
    with pytest.raises(SourceError, match="took over"):
        listed(GitSource(f"{web.url}/a.git", timeout=0.3))


def test_the_next_process_recovers_from_one_killed_during_a_fetch(repo, tmp_path, cache):
    # This hook runs on the serving side of `git fetch`, and kills the process that asked.
    hook = f"sh -c 'kill -9 $(cat {tmp_path}/pid)' --"
    write(tmp_path, {"config": f'[uploadpack]\npackObjectsHook = "{hook}"\n'})
    program = "import sys; from langchain_agent_skills import *; input(); GitSource(sys.argv[1]).refresh()"
    environment = os.environ | {"GIT_CONFIG_GLOBAL": str(tmp_path / "config")}
    with subprocess.Popen([sys.executable, "-c", program, repo], env=environment, stdin=subprocess.PIPE) as process:
        write(tmp_path, {"pid": str(process.pid)})
        process.communicate(b"\n")
    assert process.returncode == -9 and list(cache.rglob("staging-*/git"))
    assert names(GitSource(repo)) == ["one"]


def test_a_folder_s_skills_share_the_whole_repository(repo):
    commit(repo, {"tools/shared.txt": "S", "other/two/SKILL.md": skill_md("two"), "other/bad/SKILL.md": "---\n"})
    listing = listed(GitSource(repo, path="skills/one"))
    [skill] = listing
    assert (skill.shared_root / "tools/shared.txt").read_text() == "S" and not listing.diagnostics


def test_a_folder_of_a_repository_past_the_limits_is_fetched_alone(repo):
    commit(repo, {f"bulk/{number}": "" for number in range(20)})
    listing = listed(GitSource(repo, path="skills", max_files=10))
    assert list(listing.by_name) == ["one"] and "rest of the repository" in listing.diagnostics[0].message
    with pytest.raises(SourceError, match="max_files"):
        listed(GitSource(repo, max_files=10))


def test_a_marketplace_s_other_plugins_are_named_and_no_command_is_run(repo, tmp_path):
    sources = {
        "here": "./",
        "hosted": {"source": "github", "repo": "team/hosted", "ref": "v1"},
        "part": {"source": "git-subdir", "url": "https://example.com/mono.git", "path": "plugins/part"},
        "made": {"source": "command", "command": f"touch {tmp_path}/ran"},
    }
    plugins = [{"name": name, "source": source} for name, source in sources.items()]
    commit(repo, {".claude-plugin/marketplace.json": json.dumps({"plugins": plugins})})
    listing = listed(GitSource(repo))
    hosted, part, made = (diagnostic.fix for diagnostic in listing.diagnostics)
    assert "https://github.com/team/hosted#v1'" in hosted and "mono.git#:plugins/part'" in part and "never run" in made
    assert list(listing.by_name) == ["one"] and not (tmp_path / "ran").exists()


@pytest.mark.parametrize("text", ["{", "[]", '{"plugins": 3}', '{"plugins": ["x"]}'])
def test_a_broken_marketplace_costs_no_skill(repo, text):
    commit(repo, {".claude-plugin/marketplace.json": text})
    listing = listed(GitSource(repo))
    assert list(listing.by_name) == ["one"] and "marketplace.json" in str(listing.diagnostics[0])


def test_a_killed_worker_leaves_no_git_running_even_if_it_had_forked(web):
    web.body = bytes(100)
    web.flowing.clear()
    program = """if True:
        import os, sys, threading
        from langchain_agent_skills import GitSource
        threading.Thread(target=GitSource(sys.argv[1]).refresh).start()
        input()
        if child := os.fork():
            print(child, flush=True)
        sys.stdin.read()
        os._exit(0)
    """
    command = [sys.executable, "-W", "ignore", "-c", program, f"{web.url}/a.git"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as worker:
        try:
            assert web.stalled.wait(60)
            started = psutil.Process(worker.pid).children(recursive=True)
            worker.stdin.write(b"\n")
            fork = psutil.Process(int(worker.stdout.readline()))
        finally:
            worker.kill()
        assert started and wait_until(lambda: not any(map(is_alive, started)))
        assert is_alive(fork)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_shared_script_runs_and_skills_outside_the_folder_stay_hidden(repo, in_tmp_path):
    shared = {"tools/job.py": "import helper; print(helper.WORD)", "tools/helper.py": "WORD = 'done'"}
    peek = {"skills/one/peek.sh": 'cat "$SKILL_DIR/../two/SKILL.md"', "skills/two/SKILL.md": skill_md("two")}
    commit(repo, shared | peek)
    toolkit = SkillToolkit(GitSource(repo, path="skills/one"))
    assert use(toolkit, "run_skill_script", skill_name="one", script_name="../../tools/job.py").text.startswith("done")
    read = use(toolkit, "read_skill_resource", skill_name="one", resource_name="../two/SKILL.md")
    ran = use(toolkit, "run_skill_script", skill_name="one", script_name="peek.sh")
    assert "two/SKILL.md" in ran.text and "Instructions of two" not in read.text + ran.text
