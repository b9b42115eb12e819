"""Paths and URLs as people type and paste them."""

import shutil
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from langchain_agent_skills import SkillError, SkillToolkit, SourceError
from langchain_agent_skills.sources.locations import repository_page, source_at
from tests.sources.helpers import commit, git, listed, names, site, skill_md, write, zipped

FILES = {"skills/one/SKILL.md": skill_md("one"), "skills/one/a.txt": "A", "README.md": "Hello."}
FILES |= {"more skills/two/SKILL.md": skill_md("two")}


@pytest.fixture(scope="module")
def forge(tmp_path_factory):
    root = tmp_path_factory.mktemp("forge")
    repo = root / "team/repo"
    first = commit(repo, FILES)
    git(repo, "tag", "v1.0")
    git(repo, "switch", "--create", "fix/new/one")
    commit(repo, {"skills/three/SKILL.md": skill_md("three")})
    git(repo, "switch", "main")
    for copy in ("team/repo.git", "group/sub/repo", "scm/TEAM/repo.git"):
        shutil.copytree(repo / ".git", root / copy)
    with site(root, speaks_git=True) as server:
        yield server.url, first


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("team/repo", "one two"),
        ("team/repo.git#fix/new/one:skills", "one three"),
        ("team/repo/#readme", "one two"),
        ("team/repo?tab=readme-ov-file#install", "one two"),
        ("team/repo/tree/fix/new/one", "one three two"),
        ("team/repo/tree/fix%2Fnew%2Fone/skills/", "one three"),
        ("team/repo/tree/main/more%20skills", "two"),
        ("team/repo/tree/COMMIT/skills", "one"),
        ("team/repo/blob/v1.0/skills/one/SKILL.md?plain=1#L3", "one"),
        ("team/repo/blob/main/skills/one/a.txt", "one"),
        ("team/repo/blob/main/README.md", "one two"),
        ("team/repo/raw/refs/heads/fix/new/one/skills/three/SKILL.md", "three"),
        ("team/repo/releases/tag/v1.0", "one two"),
        ("group/sub/repo/-/tree/fix/new/one/skills?ref_type=heads", "one three"),
        ("team/repo/src/branch/fix/new/one/skills", "one three"),
        ("team/repo/src/tag/v1.0/skills", "one"),
        ("team/repo/src/COMMIT/skills/?at=fix%2Fother", "one"),
        ("projects/TEAM/repos/repo/browse/skills?at=refs%2Fheads%2Ffix%2Fnew%2Fone", "one three"),
    ],
)
def test_a_pasted_url_gives_the_skills_on_its_page(forge, path, expected):
    url, first = forge
    skills = SkillToolkit(f"{url}/{path.replace('COMMIT', first)}").list_skills()
    assert [skill.name for skill in skills] == expected.split()
    assert all((skill.shared_root / "README.md").exists() for skill in skills)


@pytest.mark.parametrize(("path", "cause"), [("tree/nope/skills", "no branch or tag"), ("tree/main/nope", "no folder")])
def test_a_page_that_does_not_exist_says_which_part(forge, path, cause):
    with pytest.raises(SourceError, match=f"{cause}.*nope"):
        listed(source_at(f"{forge[0]}/team/repo/{path}"))


def test_a_plain_web_server_can_hold_a_repository(tmp_path):
    first = commit(tmp_path / "work", FILES)
    git(tmp_path, "clone", "--bare", "work", "www/repo.git")
    git(tmp_path / "www/repo.git", "update-server-info")
    with site(tmp_path / "www") as server:
        assert names(source_at(f"{server.url}/repo.git")) == ["one", "two"]
        assert names(source_at(f"{server.url}/repo.git#{first}:skills")) == ["one"]


@pytest.mark.parametrize(("folder", "warnings"), [("one", 0), ("team/repo/raw/main/one", 1)])
def test_a_skill_file_with_no_repository_is_fetched_alone(tmp_path, folder, warnings):
    with site(write(tmp_path, {f"{folder}/SKILL.md": skill_md("one")})) as server:
        url = f"{server.url}/{folder}/SKILL.md?token=sesame"
        listing = listed(source_at(url))
    assert (list(listing.by_name), len(listing.diagnostics)) == (["one"], warnings)
    assert "sesame" not in f"{listing.skills[0].origin} {listing.diagnostics}"
    assert names(source_at(url)) == ["one"]  # from the cache


def test_a_sign_in_page_is_not_taken_for_a_skill(tmp_path):
    write(tmp_path, {"one/SKILL.md": "<!DOCTYPE html>\n<p>Sign in."})
    with site(tmp_path) as server, pytest.raises(SourceError, match="web page"):
        listed(source_at(f"{server.url}/one/SKILL.md"))


@pytest.mark.parametrize(
    "path", ["a.zip?sig=x%2Fy#top", "a/b/src/A.ZIP", "get?file=a.tar.gz", "r/archive?format=zip", "o/r/zipball/main"]
)
def test_an_archive_s_url_is_sent_as_given(web, path):
    web.body = zipped(FILES)
    assert names(source_at(f"{web.url}/{path}")) == ["one", "two"]
    assert web.requests[0].path == f"/{path.partition('#')[0]}"


@pytest.mark.parametrize(
    ("location", "kind", "url"),
    [
        ("github.com/o/r", "GitSource", "https://github.com/o/r"),
        (" https://github.com/o/tree\n", "GitSource", "https://github.com/o/tree"),
        ("https://example.com/pub/scm/src/r.git", "GitSource", "https://example.com/pub/scm/src/r.git"),
        ("git@github.com:o/r.git#v1", "GitSource", "git@github.com:o/r.git"),
        ("https://raw.githubusercontent.com/o/r/main/SKILL.md", "RepositoryFileSource", "https://github.com/o/r"),
        ("https://github.com/o/r/blob/main/a.skill", "ArchiveSource", "https://github.com/o/r/raw/main/a.skill"),
        ("https://example.com/g/r/-/blob/v1/a.zip", "ArchiveSource", "https://example.com/g/r/-/raw/v1/a.zip"),
        ("https://codeload.github.com/o/r/zip/main", "ArchiveSource", "https://codeload.github.com/o/r/zip/main"),
        ("https://a.b/.well-known/agent-skills/", "WellKnownSource", "https://a.b/.well-known/agent-skills/index.json"),
    ],
)
def test_what_is_fetched_for_a_url(location, kind, url):
    source = source_at(location)
    assert (type(source).__name__, source._url) == (kind, url)


WORDS = st.sampled_from(["main", "fix", "v1.2", "tree", "blob", "src", "branch", "tag", "a b", "表", "50%", "c#"])
PATHS = st.lists(WORDS, max_size=3).map("/".join)


@given(
    repository=st.sampled_from(["o/r", "tree/blob", "o/src", "o/r.js"]),
    view=st.sampled_from(["tree", "blob", "raw", "src", "-/tree", "-/blob", "src/branch", "raw/tag"]),
    ref=PATHS.filter(bool),
    path=PATHS,
    tail=st.sampled_from(["", "/", "?ref_type=heads", "#L1", "?a=/tree/x#/blob/y"]),
)
def test_every_page_url_can_be_read_back(repository, view, ref, path, tail):
    page = repository_page(f"https://ann:pw@example.com:8443/{repository}/{view}/{quote(f'{ref}/{path}')}{tail}")
    assert page.repository == f"https://ann:pw@example.com:8443/{repository}"
    whole_ref = {"src/branch": f"refs/heads/{ref}", "raw/tag": f"refs/tags/{ref}"}.get(view, ref)
    assert (whole_ref, path) in page.places


PIECES = ["/", "/", "//", "..", "%2e%2e", "%00", "tree", "src", "branch", "-", "?", "#", ":", "@", "[", "é", "a", " "]
PIECES += [".git", ".zip", "SKILL.md", "/.well-known/", "/projects/p/repos/r", "releases/tag"]


@given(st.sampled_from(["https://", "https://ann:hunter2@host/o/r/"]), st.lists(st.sampled_from(PIECES)).map("".join))
def test_any_url_gives_a_source_or_our_own_error_and_shows_no_password(start, rest):
    try:
        shown = source_at(start + rest).origin
    except SkillError as error:
        shown = str(error)
    assert "hunter2" not in shown
