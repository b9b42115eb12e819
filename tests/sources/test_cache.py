"""A cache that is deleted, emptied or read-only."""

import os
import shutil
import tempfile

import pytest
from langgraph.store.memory import InMemoryStore

from langchain_agent_skills import ArchiveSource, GitSource, SkillToolkit, SourceError, StoreSource, SubprocessRunner
from tests.sources.helpers import commit, listed, names, skill_md, write, zipped
from tests.support import use

FILES = {"one/SKILL.md": skill_md("one"), "one/run.sh": 'cat "$(dirname "$0")/data.txt"', "one/data.txt": "the data"}


@pytest.fixture(params=["git", "pinned git", "local archive", "web archive", "store"])
def make_source(request, tmp_path, web):
    first = commit(tmp_path / "repo", FILES)
    web.body = zipped(FILES)
    write(tmp_path, {"x.zip": web.body})
    store = InMemoryStore()
    StoreSource(store).put(tmp_path / "repo/one")
    return {
        "git": lambda: GitSource(tmp_path / "repo"),
        "pinned git": lambda: GitSource(tmp_path / "repo", first),
        "local archive": lambda: ArchiveSource(tmp_path / "x.zip"),
        "web archive": lambda: ArchiveSource(f"{web.url}/x.zip"),
        "store": lambda: StoreSource(store, refresh=3600),
    }[request.param]


def run_it(source):
    toolkit = SkillToolkit(source, runner=SubprocessRunner())
    return use(toolkit, "run_skill_script", skill_name="one", script_name="run.sh", args=[]).text


DAMAGE = {
    "deleted": shutil.rmtree,
    "emptied": lambda cache: [file.unlink() for file in list(cache.rglob("*")) if file.is_file()],
    "one file gone": lambda cache: next(cache.rglob("data.txt")).unlink(),
    "one file cut": lambda cache: next(cache.rglob("data.txt")).write_text(""),
}


def test_a_damaged_cache_is_fetched_again(make_source, cache, in_tmp_path):
    source = make_source()
    assert run_it(source) == "the data"
    for name, damage in DAMAGE.items():
        damage(cache)
        assert run_it(source) == "the data", name
        damage(cache)
        assert (listed(make_source()).skills[0].path / "data.txt").read_text() == "the data", name


def test_a_deleted_cache_of_a_branch_that_has_moved_gives_the_new_commit(tmp_path, cache, in_tmp_path):
    commit(tmp_path / "repo", FILES)
    source = GitSource(tmp_path / "repo")
    assert run_it(source) == "the data"
    shutil.rmtree(cache)
    commit(tmp_path / "repo", {"one/data.txt": "newer data"})
    assert run_it(source) == "newer data"


def test_a_deleted_cache_of_an_origin_that_is_down_says_so(web, cache, in_tmp_path):
    web.body = zipped(FILES)
    source = ArchiveSource(f"{web.url}/x.zip")
    assert run_it(source) == "the data"
    shutil.rmtree(cache)
    web.status = 503
    assert "503" in run_it(source)


@pytest.fixture
def freeze(cache, tmp_path, monkeypatch):
    """Makes the cache read-only. Modes do not bind root, so the answer that a read-only mount gives is added."""
    access = os.access

    def mounted_read_only(path, mode):
        return access(path, mode) and not (mode & os.W_OK and str(path).startswith(str(cache)))

    def freeze():
        for path in (cache, *cache.rglob("*")):
            path.chmod(path.stat().st_mode & ~0o222)
        monkeypatch.setattr(
            os, "access", lambda path, mode: not str(path).startswith(str(cache)) and access(path, mode)
        )
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    yield freeze
    for path in (cache, *cache.rglob("*")):
        path.chmod(0o700)


def test_a_warm_read_only_cache_serves_and_is_left_alone(make_source, cache, freeze, in_tmp_path):
    assert names(make_source()) == ["one"]
    freeze()
    before = {path: path.stat().st_mtime_ns for path in (cache / "sources").rglob("*")}
    source = make_source()
    assert run_it(source) == "the data" and not listed(source).diagnostics
    assert {path: path.stat().st_mtime_ns for path in (cache / "sources").rglob("*")} == before


def test_a_read_only_cache_serves_offline_and_follows_its_origin_online(web, freeze):
    web.body = zipped(FILES)
    assert names(ArchiveSource(f"{web.url}/x.zip")) == ["one"]
    freeze()
    web.status = 503
    source = ArchiveSource(f"{web.url}/x.zip")
    assert names(source) == ["one"]
    web.status, web.body = 200, zipped({"two/SKILL.md": skill_md("two")})
    source.refresh()
    assert names(source) == ["two"]


def test_a_stand_in_for_the_cache_that_others_can_write_is_refused(web, freeze, tmp_path):
    web.body = zipped(FILES)
    freeze()
    assert names(ArchiveSource(f"{web.url}/x.zip")) == ["one"]
    next(tmp_path.glob("langchain-agent-skills-*")).chmod(0o777)
    with pytest.raises(SourceError, match="not private"):
        listed(ArchiveSource(f"{web.url}/x.zip"))
