import hashlib
import io
import os
import stat
import tarfile
import unicodedata
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from langchain_agent_skills.errors import ConfigurationError, SourceError
from langchain_agent_skills.sources.fetched.archive import ArchiveSource
from langchain_agent_skills.sources.fetched.unpacking import unpack
from tests.sources.helpers import listed, names, skill_md, write, zipped
from tests.support import wait_until

ONE = {"one/SKILL.md": skill_md("one")}


@pytest.fixture
def archive(tmp_path):
    def make(content, **options):
        (tmp_path / "x.skill").write_bytes(zipped(content) if isinstance(content, dict) else content)
        return ArchiveSource(tmp_path / "x.skill", **options)

    return make


@pytest.mark.parametrize(
    "files",
    [
        {"SKILL.md": skill_md("one"), "docs/a.md": "A"},
        {"one/SKILL.md": skill_md("one"), "one/docs/a.md": "A"},
        {"./repo-main/skills/one/SKILL.md": skill_md("one"), "./repo-main/skills/one/docs/a.md": "A"},
        {"one\\": "", "one\\SKILL.md": skill_md("one"), "one\\docs\\a.md": "A"},
        {**ONE, "one/docs/a.md": "A", "__MACOSX/one/._SKILL.md": "x", "one/docs/._a.md": "x", "one/.DS_Store": "x"},
    ],
)
async def test_every_layout_gives_the_same_skill(archive, files):
    listing = listed(archive(files))
    [skill] = listing
    assert (skill.name, await skill.list_files(), listing.diagnostics) == ("one", ["SKILL.md", "docs/a.md"], ())


def test_several_skills(archive):
    assert names(archive({**ONE, "two/SKILL.md": skill_md("two")})) == ["one", "two"]


def test_utf8_names_without_the_flag(archive):
    [skill] = listed(archive(zipped({**ONE, "one/XXX.md": "A"}).replace(b"XXX.md", "表.md".encode())))
    assert (skill.path / "表.md").read_text() == "A"


def test_files_can_be_run_and_their_copies_edited(archive):
    [skill] = listed(archive({**ONE, "one/tool": "#!/bin/sh\n"}))
    assert os.access(skill.path / "tool", os.X_OK)
    assert (skill.path / "SKILL.md").stat().st_mode & 0o700 == 0o600


@pytest.mark.parametrize("name", ["../x", "one/../../x", "..\\x", "/x", "\\x", "C:\\x", "C:x", "a/" * 70 + "x"])
def test_an_entry_that_escapes_refuses_the_archive(archive, cache, name):
    with pytest.raises(SourceError, match=r"x\.skill: The entry"):
        listed(archive({**ONE, name: "x"}))
    assert not list(cache.rglob("SKILL.md"))


def tarred(files, others=(), **options):
    """`others` holds the name, type and target of each entry that is no plain file."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz", **options) as tar:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            tar.addfile(entry, io.BytesIO(text.encode()))
        for name, kind, target in others:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = kind, target
            tar.addfile(entry)
    return buffer.getvalue()


def with_links(form, files, links):
    if form == "tar":
        return tarred(files, [(name, tarfile.SYMTYPE, target) for name, target in links.items()])
    entries = {zipfile.ZipInfo(name): target for name, target in links.items()}
    for entry in entries:
        entry.external_attr = (stat.S_IFLNK | 0o777) << 16
    return zipped(files | entries)


@pytest.mark.parametrize("form", ["zip", "tar"])
def test_links_that_stay_inside_work_and_the_others_are_named(archive, tmp_path, form):
    outside = write(tmp_path, {"outside/secret.txt": "private"}) / "outside"
    good = {"one/alias.md": "../notes/real.md", "one/notes": "../notes"}
    bad = {"one/out": str(outside), "one/up": "../..", "one/via": "up/x", "one/gone": "nothing", "one/loop": "loop"}
    listing = listed(archive(with_links(form, {**ONE, "notes/real.md": "Real."}, good | bad)))
    [skill] = listing
    assert sorted(os.listdir(skill.path)) == ["SKILL.md", "alias.md", "notes"]
    assert (skill.path / "alias.md").read_text() == (skill.path / "notes/real.md").read_text() == "Real."
    assert all(any(repr(name) in found.message for found in listing.diagnostics) for name in bad)


@pytest.mark.parametrize("form", ["zip", "tar"])
def test_nothing_is_written_through_a_link(archive, tmp_path, form):
    (outside := tmp_path / "outside").mkdir()
    links = {"one/door": str(outside), "one/door/planted": "../SKILL.md"}
    assert names(archive(with_links(form, ONE, links))) == ["one"]
    assert not os.listdir(outside)


def test_hard_links_are_files_and_devices_are_named(archive, tmp_path):
    secret = write(tmp_path, {"secret.txt": "private"}) / "secret.txt"
    others = [
        ("one/same.txt", tarfile.LNKTYPE, "data/a.txt"),
        ("one/door", tarfile.SYMTYPE, str(tmp_path)),
        ("one/stolen", tarfile.LNKTYPE, str(secret)),
        ("one/stolen-too", tarfile.LNKTYPE, "one/door/secret.txt"),
        ("one/pipe", tarfile.FIFOTYPE, ""),
        ("one/device", tarfile.CHRTYPE, ""),
    ]
    listing = listed(archive(tarred({**ONE, "data/a.txt": "A"}, others)))
    [skill] = listing
    assert sorted(os.listdir(skill.path)) == ["SKILL.md", "same.txt"] and (skill.path / "same.txt").read_text() == "A"
    assert len(listing.diagnostics) == 5


@pytest.mark.parametrize("name", ["résumé.md", "がっこう/한글.txt"])
@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_names_in_either_unicode_form_open_as_text_spells_them(archive, name, form):
    listing = listed(archive({**ONE, unicodedata.normalize(form, f"one/{name}"): "A"}))
    assert (listing.skills[0].path / name).read_text() == "A" and not listing.diagnostics


def test_one_name_in_both_forms_refuses_nothing(archive):
    listing = listed(archive({**ONE, "one/\xe9.md": "first", "one/e\u0301.md": "second"}))
    assert (listing.skills[0].path / "\xe9.md").read_text() == "first"
    assert "another Unicode form" in listing.diagnostics[0].message


@pytest.mark.parametrize(("name", "code_page"), [("模板.md", "gbk"), ("отчёт.md", "cp866"), ("café.md", "cp437")])
@pytest.mark.parametrize("form", ["zip", "tar"])
async def test_names_in_a_legacy_code_page_can_be_read_and_their_cause_is_named(archive, name, code_page, form):
    stand_in = "Q" * len(name.encode(code_page))
    content = zipped({**ONE, f"one/{stand_in}": "A"}).replace(stand_in.encode(), name.encode(code_page))
    if form == "tar":
        content = tarred({**ONE, f"one/{name}": "A"}, format=tarfile.GNU_FORMAT, encoding=code_page)
    listing = listed(archive(content))
    [skill] = listing
    [_, shown] = await skill.list_files()
    assert (skill.path / shown).read_text() == "A" and (shown == name or code_page != "cp437")
    assert "legacy code page" in listing.diagnostics[0].message


def test_skills_share_the_rest_of_their_archive(archive):
    [skill] = listed(archive({"skills/one/SKILL.md": skill_md("one"), "tools/shared.txt": "S"}))
    assert (skill.shared_root / "tools/shared.txt").read_text() == "S" and not skill.is_foreign


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ({"zeros": bytes(10**6)}, {"max_bytes": 10**5}, "max_bytes"),
        ({f"{n}": "" for n in range(11)}, {"max_files": 10}, "max_files"),
        ({f"{n}/a/b/c/d": "" for n in range(3)}, {"max_files": 10}, "max_files"),
        (zipped(ONE).replace(b"PK\3\4", b"PK\0\0"), {}, "damaged"),
        ({"a": "", "a/b": ""}, {}, "clashes"),
        ({"a/b": "", "a\\b": ""}, {}, "clashes"),
        (b"<html>Sign in</html>", {}, "neither a zip nor a tar"),
        (ONE, {"sha256": "0" * 64}, "SHA-256"),
    ],
)
def test_refusals_name_their_cause(archive, content, options, cause):
    with pytest.raises(SourceError, match=cause):
        listed(archive(content, **options))


def test_content_that_would_expand_in_memory_is_refused(archive):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz", pax_headers={"comment": "0" * 10**6}) as tar:
        tar.addfile(tarfile.TarInfo("empty"))
    with pytest.raises(SourceError, match="max_bytes"):
        listed(archive(buffer.getvalue(), max_bytes=10**5, max_files=10))
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_BZIP2) as packed:
        packed.writestr("a", "a")
    with pytest.raises(SourceError, match="compression method"):
        listed(archive(buffer.getvalue()))


def test_bad_arguments_fail_at_once(archive, tmp_path):
    with pytest.raises(SourceError, match=r"missing\.zip"):
        ArchiveSource(tmp_path / "missing.zip")
    with pytest.raises(ConfigurationError, match="sha256"):
        archive(ONE, sha256="")


def test_an_archive_without_skills_says_so(archive):
    assert "No skill was found" in listed(archive({"README.md": ""})).diagnostics[0].message


def test_a_local_archive_is_followed_as_it_changes(archive):
    source = archive(ONE, refresh=0)
    assert listed(source) is listed(source)
    assert names(archive({"two/SKILL.md": skill_md("two")})) == names(source) == ["two"]


def test_file_and_other_fsspec_urls(tmp_path):
    import fsspec

    file = write(tmp_path, {"a b.zip": zipped(ONE)}) / "a b.zip"
    fsspec.filesystem("memory").pipe("/skills.zip", zipped(ONE))
    assert names(ArchiveSource(file.as_uri())) == names(ArchiveSource("memory://skills.zip")) == ["one"]


def test_a_pinned_archive_is_downloaded_once_whatever_its_signature(web):
    web.body = zipped(ONE)
    digest = hashlib.sha256(web.body).hexdigest().upper()
    for signature in ("a%2Fb", "c"):
        assert names(ArchiveSource(f"{web.url}/a b.zip?sig={signature}", sha256=digest)) == ["one"]
    assert [request.path for request in web.requests] == ["/a%20b.zip?sig=a%2Fb"]


def test_an_unchanged_etag_spares_the_download(web):
    web.body = zipped(ONE)
    source = ArchiveSource(f"{web.url}/x.zip")
    for _ in range(5):
        source.refresh()
    assert len(web.downloads()) == 2


def test_a_download_stops_at_the_size_limit(web):
    web.body = bytes(2000)
    web.flowing.clear()
    with pytest.raises(SourceError, match="max_bytes"):
        listed(ArchiveSource(f"{web.url}/x.zip", max_bytes=1000))


def test_a_terminal_shows_progress(web, monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.setattr("langchain_agent_skills.sources.fetched.transfer._QUIET_SECONDS", -1)
    web.body = zipped(ONE)
    wait_until(lambda: names(ArchiveSource(f"{web.url}/x.zip")))
    output = capsys.readouterr()
    assert f"Fetching {web.url}/x.zip" in output.err and f"/{len(web.body)} bytes" in output.err
    assert not output.out


PIECES = st.sampled_from(["..", ".", "/", "\\", "a", "b", "C:", " ", "~", "\n", "é", "%2e", "__MACOSX", "SKILL.md"])


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(st.lists(PIECES, min_size=1, max_size=7).map("".join), min_size=1, max_size=3, unique=True))
def test_no_entry_name_writes_outside_its_folder(tmp_path_factory, entries):
    base = tmp_path_factory.mktemp("names")
    file = write(base, {"1/2/3/x.zip": zipped(dict.fromkeys(entries, "content"))}) / "1/2/3/x.zip"
    try:
        root = unpack(file, "x", max_files=30, max_bytes=100).root
    except SourceError:
        root = file.parent
    assert all(path.is_relative_to(root) for path in base.rglob("*") if path.is_file() and path != file)
