"""Fetching only a part of a repository, its submodules, and its kind of hash."""

import json
import os
import shutil

import pytest

from langchain_agent_skills import GitSource, SourceError, WellKnownSource
from langchain_agent_skills.sources.locations import source_at
from tests.sources.helpers import commit, git, listed, names, site, skill_md, write

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="Needs git.")
LIMIT = 200_000


@pytest.fixture
def repo(tmp_path):
    repo = tmp_path / "repo"
    (repo / "media").mkdir(parents=True)
    (repo / "media/film.bin").write_bytes(os.urandom(2 * LIMIT))
    commit(repo, {"skills/one/SKILL.md": skill_md("one"), ".gitattributes": "*.bin binary\n"})
    git(repo, "config", "uploadpack.allowFilter", "true")
    return repo


def files_of(listing):
    root = listing.skills[0].shared_root
    return {file.relative_to(root).as_posix() for file in root.rglob("*") if file.is_file()}


@pytest.mark.parametrize("path", ["skills", "skills/one/SKILL.md"])
def test_a_skill_is_not_refused_for_the_size_of_the_rest(repo, path):
    listing = listed(GitSource(repo, path=path, max_bytes=LIMIT))
    assert files_of(listing) == {"skills/one/SKILL.md"} and not listing.diagnostics


def test_a_mistyped_folder_is_named_without_fetching_the_rest(repo):
    with pytest.raises(SourceError, match="no folder 'skils'"):
        listed(GitSource(repo, path="skils", max_bytes=LIMIT))


def test_what_a_skill_names_or_links_to_comes_with_it(repo):
    shared = {"tools/job.py": "from lib.words import A", "lib/words.py": "A = 1", "package.json": "{}", "my data/a": ""}
    shared |= {"skills/two/SKILL.md": skill_md("two"), "skills/one/a.md": "Run ../../tools/job.py, then use two."}
    (repo / "skills/one/link").symlink_to("../../my data/a")
    commit(repo, shared | {"skills/three/SKILL.md": skill_md("three")})
    with site(repo.parent, speaks_git=True) as server:
        listing = listed(GitSource(f"{server.url}/repo", path="skills/one"))
    assert files_of(listing) == {*shared, "skills/one/SKILL.md", "skills/one/link"} and not listing.diagnostics


@pytest.mark.parametrize("manifest", ["kit/.claude-plugin/plugin.json", ".claude-plugin/marketplace.json"])
def test_the_whole_plugin_comes_with_its_skill(repo, manifest):
    text = json.dumps({"name": "kit", "plugins": [{"name": "kit", "source": "./kit"}]})
    commit(repo, {manifest: text, "kit/skills/two/SKILL.md": skill_md("two"), "kit/unnamed/a": "A"})
    listing = listed(GitSource(repo, path="kit/skills/two", max_bytes=LIMIT))
    assert "unnamed/a" in files_of(listing) and not listing.diagnostics


def test_a_plugin_past_the_limit_still_gives_what_the_skill_names(repo):
    commit(repo, {".claude-plugin/plugin.json": "{}", "skills/one/a.md": "See tools/a.", "tools/a": "A"})
    listing = listed(GitSource(repo, path="skills/one", max_bytes=LIMIT))
    assert "tools/a" in files_of(listing) and "rest of the repository" in listing.diagnostics[0].message


def test_a_server_that_filters_but_gives_no_single_file_still_works(repo, tmp_path, monkeypatch):
    write(tmp_path, {"config": "[protocol]\nversion = 0\n"})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    assert "media/film.bin" in files_of(listed(GitSource(repo, path="skills")))


@pytest.mark.parametrize("url", ["https://ann:sesame@example.com/team.git", "../team.git"])
def test_a_submodule_s_url_is_given_without_its_login(repo, url):
    pin = commit(repo / "skills/vendor", {"inner/two/SKILL.md": skill_md("two")})
    commit(repo, {".gitmodules": f'[submodule "a.b"]\npath = skills/vendor\nurl = {url}\n'})
    public = str(repo.parent / "team.git") if url.startswith(".") else "https://example.com/team.git"
    [diagnostic] = listed(GitSource(repo, path="skills")).diagnostics
    assert f"GitSource({public!r}, ref={pin!r})" in diagnostic.message
    with pytest.raises(SourceError) as raised:
        listed(GitSource(repo, path="skills/vendor/inner"))
    assert f"GitSource({public!r}, ref={pin!r}, path='inner')" in str(raised.value)


@pytest.mark.parametrize(("theirs", "ours"), [("sha1", "sha256"), ("sha256", "sha1")])
def test_the_repository_s_hash_need_not_be_git_s_default(tmp_path, monkeypatch, theirs, ours):
    git(tmp_path, "init", f"--object-format={theirs}", "repo")
    monkeypatch.setenv("GIT_DEFAULT_HASH", theirs)
    commit(tmp_path / "repo", {"skills/one/SKILL.md": skill_md("one")})
    git(tmp_path / "repo", "config", "uploadpack.allowFilter", "true")
    monkeypatch.setenv("GIT_DEFAULT_HASH", ours)
    assert names(GitSource(tmp_path / "repo")) == names(GitSource(tmp_path / "repo", path="skills")) == ["one"]


def test_a_bare_address_is_a_site_unless_it_names_a_ref():
    kinds = [type(source_at(f"https://example.com{rest}")) for rest in ("", "/", "/#main", "/repo")]
    assert kinds == [WellKnownSource, WellKnownSource, GitSource, GitSource]
