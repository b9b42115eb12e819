"""A large library: what a restart and an edit cost, and that its cache can only cost time."""

import errno
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace

import pytest

from langchain_agent_skills import DirectorySource, InMemorySource, Skill, SkillError, SkillToolkit
from langchain_agent_skills._util import progress, snapshot
from langchain_agent_skills.search import shards
from langchain_agent_skills.skill.stored import StoredSkill
from langchain_agent_skills.sources.folder import directory, entries, folders, scan, watch
from tests.counting import count_calls
from tests.support import names, use, wait_until, write_skill

SIZE = 12


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LANGCHAIN_AGENT_SKILLS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def library(tmp_path, monkeypatch, cache):
    """A dozen skills that count as many, and are looked at again on every call."""
    monkeypatch.setattr(scan, "_STORED_ABOVE", 5)
    monkeypatch.setattr(watch, "_WATCH_ABOVE", 5)
    monkeypatch.setattr(directory, "_FRESH_SECONDS", 0)
    for number in range(SIZE):
        write_skill(tmp_path / f"library/group/s{number}", body=f"Covers word{number}.", files={"refs/a.md": ""})
    return tmp_path / "library"


@pytest.fixture
def work(monkeypatch):
    steps = [(scan, "look_at"), (entries, "read_skill_file"), (entries, "parse_skill"), (shards, "document")]
    return count_calls(monkeypatch, *steps)


def found(toolkit, query):
    return [skill.name for skill in toolkit.search(query)]


def edit(library, number, body):
    write_skill(library / f"group/s{number}", body=body)


def test_a_restart_reads_nothing(library, work):
    assert found(SkillToolkit(library), "word3") == ["s3"]
    assert work["parse_skill"] == work["document"] == SIZE
    work.clear()
    toolkit = SkillToolkit(library)
    assert found(toolkit, "word4") == ["s4"]
    assert not work
    assert not any("instructions" in vars(skill) for skill in toolkit.list_skills())
    assert "Covers word4." in use(toolkit, "load_skill", skill_name="s4").text


def test_new_time_stamps_alone_cost_no_parsing(library, work):
    found(SkillToolkit(library), "word3")
    shutil.copytree(library.rename(library.with_name("moved")), library)
    work.clear()
    assert found(SkillToolkit(library), "word3") == ["s3"]
    assert work["parse_skill"] == work["document"] == 0


def test_an_edit_between_processes_that_keeps_size_and_time(library, work):
    found(SkillToolkit(library), "word3")
    before = (library / "group/s3/SKILL.md").stat()
    edit(library, 3, "Covers zebra.")
    os.utime(library / "group/s3/SKILL.md", ns=(before.st_atime_ns, before.st_mtime_ns))
    work.clear()
    toolkit = SkillToolkit(library)
    assert (found(toolkit, "zebra"), found(toolkit, "word3")) == (["s3"], [])
    assert set(work.values()) == {1}


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere events come late.")
def test_one_edit_costs_one_skills_work(library, work, monkeypatch):
    toolkit = SkillToolkit(library)
    found(toolkit, "word3")
    before = toolkit.list_skills()
    edit(library, 3, "Covers zebras.")
    work.clear()
    stamped, stamp = set(), folders.stamp
    monkeypatch.setattr(folders, "stamp", lambda path: stamped.add(path) or stamp(path))
    assert found(toolkit, "zebra") == ["s3"]
    assert set(work.values()) == {1}
    assert len(stamped) <= 3
    assert [skill.name for skill in toolkit.list_skills() if skill not in before] == ["s3"]


def test_removed_and_replaced_skills_leave_the_disk_index(library, cache):
    toolkit = SkillToolkit(library)
    found(toolkit, "word3")
    edit(library, 3, "New.")
    shutil.rmtree(library / "group/s4")
    wait_until(lambda: not found(toolkit, "word3 word4"))
    [index] = cache.glob("libraries/*/index")
    assert shards.open_index(str(index)).searcher().num_docs == SIZE - 1


def no_more_watches(self, folder):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("kind", ["native", "recursive", "none"])
def test_every_kind_of_change_shows(library, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(directory, "_SWEEP_SECONDS", 3600)
    if kind == "recursive":
        monkeypatch.setattr(watch, "_Inotify", watch._Recursive)
    elif kind == "none":
        monkeypatch.setattr(watch._Inotify, "add", no_more_watches)
    (library / "linked").symlink_to(write_skill(tmp_path / "away/linked"))
    toolkit = SkillToolkit(library)

    def swap_group():
        shutil.copytree(library / "group", tmp_path / "next")
        write_skill(tmp_path / "next/s1", description="Swapped.")
        (library / "group").rename(tmp_path / "gone")
        (tmp_path / "next").rename(library / "group")

    def state(skills):
        return [(s.name, s.description, s.path, s.user_only, s.has_scripts, s.nested, s.plugin) for s in skills]

    policy = "policy: {allow_implicit_invocation: %s}"
    for change in [
        lambda: write_skill(library / "group/s0", description="Edited."),
        lambda: write_skill(library / "group/s0", name="renamed"),
        lambda: write_skill(library / "new/skills/added"),
        lambda: (library / "new/plugin.json").write_text('{"$schema": "x", "name": "kit"}'),
        swap_group,
        lambda: write_skill(library / "group/s1", description="Edited after the swap."),
        lambda: (library / "group/s2/refs/run.py").touch(),
        lambda: write_skill(library / "group/s2/refs", name="inner"),
        lambda: write_skill(library / "group/s5", files={"agents/openai.yaml": policy % "false"}),
        lambda: (library / "group/s5/agents/openai.yaml").write_text(policy % "true"),
        lambda: write_skill(tmp_path / "away/linked", description="Edited elsewhere."),
        lambda: (library / "group/s6/SKILL.md").write_text("---\nname: hal"),
        lambda: write_skill(library / "group/s6"),
        lambda: shutil.rmtree(library / "group"),
    ]:
        before = state(toolkit.list_skills())
        change()
        expected = state(scan.Scan(library).listing)
        assert expected != before
        wait_until(lambda expected=expected: state(toolkit.list_skills()) == expected)


def test_an_edit_that_no_watch_hears_is_found_by_the_sweep(library, monkeypatch):
    monkeypatch.setattr(watch.Watcher, "touched", lambda self: set())
    monkeypatch.setattr(directory, "_SWEEP_SECONDS", 0)
    toolkit = SkillToolkit(library)
    names(toolkit)
    edit(library, 3, "Covers zebras.")
    wait_until(lambda: found(toolkit, "zebra") == ["s3"])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_and_its_parent_both_see_an_edit(library):
    toolkit = SkillToolkit(library)
    found(toolkit, "word3")
    edit(library, 3, "Covers zebras.")
    child = multiprocessing.get_context("fork").Process(target=lambda: os._exit(found(toolkit, "zebra") != ["s3"]))
    child.start()
    child.join()
    assert child.exitcode == 0
    wait_until(lambda: found(toolkit, "zebra") == ["s3"])


def flip_a_byte(file):
    data = bytearray(file.read_bytes())
    if data:
        data[len(data) // 3] ^= 0x55
    file.write_bytes(data)


@pytest.mark.parametrize("damage", [flip_a_byte, os.unlink, lambda file: file.write_bytes(b"")])
@pytest.mark.parametrize("pattern", ["*", "entries", "seal", "meta.json", "*.idx"])
def test_a_damaged_cache_is_built_again(library, cache, work, damage, pattern):
    names(SkillToolkit(library))
    found(SkillToolkit(library), "word3")
    files = [file for file in cache.rglob(pattern) if file.is_file()]
    assert files
    for file in files:
        damage(file)
    assert found(SkillToolkit(library), "word3") == ["s3"]
    work.clear()
    assert found(SkillToolkit(library), "word4") == ["s4"]
    assert not work


def test_the_cache_may_be_deleted_at_any_time(library, cache):
    toolkit = SkillToolkit(library)
    found(toolkit, "word3")
    shutil.rmtree(cache)
    assert found(toolkit, "word4") == ["s4"]
    edit(library, 3, "Covers zebras.")
    wait_until(lambda: sorted(found(toolkit, "zebra word5")) == ["s3", "s5"])


def test_other_codes_cache_is_not_used(library, work, monkeypatch):
    found(SkillToolkit(library), "word3")
    monkeypatch.setattr(snapshot, "_code_version", lambda: 1)
    found(SkillToolkit(library), "word3")
    assert work["parse_skill"] == work["document"] == 2 * SIZE


@pytest.mark.parametrize("folder", ["skill", "skill/usage", "sources/folder", "search", "_util"])
def test_an_edit_to_the_parsers_code_changes_the_caches_version(tmp_path, monkeypatch, folder):
    copy = shutil.copytree(snapshot._PACKAGE / folder, tmp_path / "package" / folder)
    monkeypatch.setattr(snapshot, "_PACKAGE", tmp_path / "package")
    before = snapshot._code_version.__wrapped__()
    assert snapshot._code_version.__wrapped__() == before
    (copy / "__init__.py").write_text("edited = True")
    assert snapshot._code_version.__wrapped__() != before


def test_an_index_that_cannot_be_written_is_still_used(library, cache, work):
    found(SkillToolkit(library), "word3")
    [index] = cache.glob("libraries/*/index")
    index.with_suffix(".lock").unlink(missing_ok=True)
    index.with_suffix(".lock").mkdir()  # no mode would stop root
    edit(library, 3, "Covers zebras.")
    work.clear()
    assert sorted(found(SkillToolkit(library), "zebra word5")) == ["s3", "s5"]
    assert work["document"] == 1


def test_with_nowhere_to_write(library, cache, monkeypatch):
    cache.write_text("in the way")
    monkeypatch.setattr(tempfile, "tempdir", str(cache))
    toolkit = SkillToolkit(library)
    assert found(toolkit, "word3") == ["s3"]
    edit(library, 3, "Covers zebras.")
    wait_until(lambda: found(toolkit, "zebra") == ["s3"])


@pytest.mark.slow
def test_processes_share_one_build(tmp_path, cache, work):
    for number in range(210):
        write_skill(tmp_path / f"many/s{number}", body=f"Covers word{number}.")
    program = "import sys, langchain_agent_skills as p; print(p.SkillToolkit(sys.argv[1]).search('word7')[0].name)"
    command = [sys.executable, "-c", program, tmp_path / "many"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as other:
        assert subprocess.check_output(command) == other.communicate()[0] == b"s7\n"
    assert found(SkillToolkit(tmp_path / "many"), "word8") == ["s8"]
    assert not work


def test_text_edited_during_a_build_is_not_filed_under_its_old_key(library):
    stale = SkillToolkit(InMemorySource(*(listing := scan.Scan(library, keep=True).listing)))
    edit(library, 3, "Covers zebras.")
    assert found(stale, "zebra") == []
    edit(library, 3, "Covers word3.")
    assert found(SkillToolkit(library), "word3") == ["s3"]
    assert isinstance(listing.by_name["s3"], StoredSkill)


def test_decorators_share_the_index(library, work):
    source = DirectorySource(library)
    found(SkillToolkit(source), "word3")
    work.clear()
    assert found(SkillToolkit(source.granted("s3", home=True).prefixed("v")), "word3") == ["v-s3"]
    assert found(SkillToolkit(source.only("s4")), "word3 word4") == ["s4"]
    assert not work


async def test_a_stored_skill_is_a_skill(library):
    first, second, *_ = scan.Scan(library, keep=True).listing
    changed = replace(first, description="About zebras.")
    assert (changed.instructions, changed.path) == ("Covers word0.", library / "group/s0")
    assert [skill.name for skill in await SkillToolkit(changed, second).asearch("zebra")] == ["s0"]
    shutil.rmtree(second.path)
    assert not await second.still_exists()
    assert "removed" in await second.read_instructions()
    with pytest.raises(SkillError, match="removed"):
        _ = second.instructions


def test_a_tenants_text_never_reaches_the_disk(library, cache):
    toolkit = SkillToolkit(library, Skill("own", "About qqsecretqq.", "And zzprivatezz.", tenant="acme"))
    assert sorted(found(toolkit, "qqsecretqq word3")) == ["own", "s3"]
    [index] = cache.glob("libraries/*/index")
    assert shards.open_index(str(index)).searcher().num_docs == SIZE
    held = b"".join(file.read_bytes() for file in cache.rglob("*") if file.is_file())
    assert b"Does a thing." in held
    assert b"qqsecretqq" not in held


def test_the_cache_of_a_deleted_library_is_removed(library, cache, monkeypatch):
    monkeypatch.setattr(entries, "_ABANDONED_SECONDS", -1)
    names(SkillToolkit(library))
    names(SkillToolkit(library.rename(library.with_name("moved"))))
    assert len(list(cache.glob("libraries/*"))) == 1


def test_a_long_build_shows_progress(library, monkeypatch, caplog):
    monkeypatch.setattr(progress, "_EVERY_SECONDS", 0)
    monkeypatch.setattr(progress, "_LEAST_ITEMS", SIZE)
    found(SkillToolkit(library), "word3")
    assert all(f"{activity} skills: 6 of {SIZE}" in caplog.text for activity in ("Reading", "Indexing"))
