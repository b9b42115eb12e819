"""What all remote sources share, seen through an archive on a loopback server."""

import asyncio
import base64
import logging
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.runtime import Runtime

from langchain_agent_skills.errors import ConfigurationError, SourceError
from langchain_agent_skills.skill.model import Skill
from langchain_agent_skills.sources.base import InMemorySource
from langchain_agent_skills.sources.fetched.archive import ArchiveSource
from langchain_agent_skills.sources.fetched.git import GitSource
from langchain_agent_skills.sources.folder.scan import Scan
from langchain_agent_skills.sources.redaction import public_url
from langchain_agent_skills.sources.servers.mcp import MCPSource
from tests.sources.helpers import listed, names, skill_md, zipped
from tests.support import wait_until

FETCH = "import sys; from langchain_agent_skills.sources.fetched.archive import *; ArchiveSource(sys.argv[1]).refresh()"


def version(text):
    return zipped({"one/SKILL.md": skill_md("one", text), "one/data.txt": text})


@pytest.fixture
def url(web):
    web.body = version("old")
    return f"{web.url}/x.zip"


def test_many_loops_share_one_fetch_and_one_listing(web, url):
    source = ArchiveSource(url)
    assert not web.requests
    with ThreadPoolExecutor(8) as pool:
        listings = list(pool.map(lambda _: asyncio.run(source.get_skills(Runtime())), range(8)))
    assert len(set(listings)) == len(web.requests) == 1


def test_a_cancelled_caller_on_a_closed_loop_costs_the_next_nothing(web, url):
    web.flowing.clear()
    source = ArchiveSource(url)
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(source.get_skills(Runtime()), 0.01))
    web.flowing.set()
    assert (names(source), len(web.requests)) == (["one"], 1)


def test_a_refresh_blocks_no_call_and_changes_no_file(web, url):
    source = ArchiveSource(url, refresh=0)
    old = listed(source)
    web.flowing.clear()
    web.body = version("new")
    wait_until(lambda: listed(source) and web.stalled.is_set())
    assert listed(source) is old
    assert listed(ArchiveSource(url)).skills[0].description == "old"
    web.flowing.set()
    wait_until(lambda: listed(source).skills[0].description == "new")
    assert (old.skills[0].path / "data.txt").read_text() == "old"


def test_the_last_good_copy_serves_until_the_origin_is_back(web, url):
    good = listed(ArchiveSource(url))
    web.status = 503
    source = ArchiveSource(url, refresh=0)
    stale = wait_until(lambda: (listing := listed(source)).diagnostics and listing)
    assert [skill.path for skill in stale] == [skill.path for skill in good]
    assert url in stale.diagnostics[0].message and "503" in stale.diagnostics[0].message
    with pytest.raises(SourceError, match="503"):
        source.refresh()
    assert listed(source) is stale
    web.status = 200
    wait_until(lambda: not listed(source).diagnostics)


def test_a_dead_origin_costs_other_sources_nothing_and_is_not_asked_at_each_call(web, url):
    web.status = 500
    source = ArchiveSource(url) + InMemorySource(Skill("local", "Is here."))
    listings = {listed(source) for _ in range(50)}
    [listing] = listings
    assert list(listing.by_name) == ["local"] and url in listing.diagnostics[0].message
    assert len(web.requests) < 10


def test_a_stalled_download_times_out(web, url):
    web.flowing.clear()
    with pytest.raises(SourceError, match=rf"{url}: It took over 0\.3 seconds"):
        listed(ArchiveSource(url, timeout=0.3))


def test_the_next_process_recovers_from_one_killed_during_a_fetch(web, url, cache):
    web.flowing.clear()
    with subprocess.Popen([sys.executable, "-c", FETCH, url]) as process:
        try:
            wait_until(lambda: web.stalled.is_set() and list(cache.rglob("staging-*/archive")))
        finally:
            process.kill()
    web.flowing.set()
    assert names(ArchiveSource(url)) == ["one"]
    assert not list(cache.rglob("staging-*"))


def test_processes_that_fetch_at_once_leave_one_copy(web, url, cache):
    web.flowing.clear()
    with subprocess.Popen([sys.executable, "-c", FETCH, url]) as process, ThreadPoolExecutor() as pool:
        web.stalled.wait(60)
        ours = pool.submit(names, ArchiveSource(url))
        web.flowing.set()
        assert (ours.result(), process.wait()) == (["one"], 0)
    assert len(list(cache.rglob("SKILL.md"))) == 1


def test_only_versions_unused_for_a_month_are_removed(web, url):
    source, folders = ArchiveSource(url), []
    for text in ("ancient", "recent", "new"):
        web.body = version(text)
        source.refresh()
        folders.append(listed(source).skills[0].path)
        if text == "recent":
            os.utime(folders[0].parents[1], (0, 0))
    assert [folder.exists() for folder in folders] == [False, True, True]


def test_a_search_for_local_skills_never_finds_the_cache(url, cache):
    assert names(ArchiveSource(url)) == ["one"]
    assert not Scan(cache).listing


def test_credentials_are_sent_and_never_shown(web, url, cache):
    [skill] = listed(ArchiveSource(url.replace("//", "//ann:hunter2@") + "?token=sesame"))
    assert web.requests[0].headers["Authorization"] == f"Basic {base64.b64encode(b'ann:hunter2').decode()}"
    assert skill.origin == url
    assert not [path for path in map(str, cache.rglob("*")) if "hunter2" in path or "sesame" in path]


def test_other_credentials_get_no_copy(web, url):
    assert names(ArchiveSource(url, storage_options={"headers": {"Authorization": "right"}})) == ["one"]
    web.status = 403
    with pytest.raises(SourceError, match="403"):
        listed(ArchiveSource(url, storage_options={"headers": {"Authorization": "wrong"}}))


@pytest.mark.parametrize("kind", [ArchiveSource, GitSource, MCPSource])
@pytest.mark.parametrize("status", [401, 404])
def test_errors_hold_no_credentials(web, url, caplog, kind, status):
    caplog.set_level(logging.DEBUG, "langchain_agent_skills")
    web.status = status
    with pytest.raises(SourceError, match=url) as raised:
        listed(kind(url.replace("//", "//ann:hunter2@") + "?token=sesame"))
    shown = f"{raised.value} {raised.value.__context__} {caplog.text}"
    assert "hunter2" not in shown and "sesame" not in shown


def test_a_malformed_header_is_not_echoed(url):
    with pytest.raises(SourceError, match="header") as raised:
        listed(MCPSource(url, headers={"Authorization": "Bearer sesame\n"}))
    assert "sesame" not in str(raised.value)


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("https://token@example.com/a.git", "https://example.com/a.git"),
        ("https://ann:p@ss/w#rd@example.com/a.git", "https://example.com/a.git"),
        ("https://example.com:8443/a@1.0/b.zip?by=ann@example.org", "https://example.com:8443/a@1.0/b.zip"),
        ("git@example.com:team/a.git", "git@example.com:team/a.git"),
    ],
)
def test_public_url(given, shown):
    assert public_url(given) == shown


@pytest.mark.parametrize(("kind", "module", "extra"), [(ArchiveSource, "fsspec", "remote"), (MCPSource, "mcp", "mcp")])
def test_a_missing_extra_is_named(url, monkeypatch, kind, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ConfigurationError, match=f"`{extra}` extra"):
        kind(url)


def test_a_child_forked_during_a_fetch_gets_its_skills_and_spoils_nothing(web):
    program = """if True:
        import os, sys, threading
        from langchain_agent_skills.sources.locations import source_at
        source = source_at(sys.argv[1])
        threading.Thread(target=source.refresh).start()
        input()
        if not os.fork():
            sys.exit()  # which runs every finalizer
        os.wait()
        is_parent = os.fork()
        print("forked", flush=True) if is_parent else source.refresh()
        sys.exit(is_parent and os.wait()[1])
    """
    web.body = skill_md("one").encode()
    web.flowing.clear()
    command = [sys.executable, "-W", "ignore", "-c", program, f"{web.url}/one/SKILL.md"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert web.stalled.wait(60)
        os.write(process.stdin.fileno(), b"\n")
        assert process.stdout.readline() == b"forked\n"
        web.flowing.set()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
