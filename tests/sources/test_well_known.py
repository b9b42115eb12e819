"""A web site's discovery index."""

import json
import shutil

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from langchain_agent_skills import SkillToolkit, SourceError, SubprocessRunner
from langchain_agent_skills.conformance import SourceConformance
from langchain_agent_skills.sources.caller import CallerInfo, asking_as
from langchain_agent_skills.sources.servers.entry import INDEX_SCHEMA
from langchain_agent_skills.sources.servers.server import digest_of
from langchain_agent_skills.sources.servers.well_known import WellKnownSource
from langchain_agent_skills.testing import ScriptedModel
from tests.sources.helpers import listed, names, site, skill_md, write, zipped
from tests.sources.test_archive import with_links
from tests.support import answers, run

FOLDER = ".well-known/agent-skills"
PLAIN = skill_md("plain").encode()
PACKED = zipped({"SKILL.md": skill_md("packed"), "scripts/run.sh": "echo ran", ".env": "KEY=1"})


@pytest.fixture
def server(tmp_path):
    with site(tmp_path / "www") as server:
        yield server


@pytest.fixture
def publish(tmp_path):
    def publish(contents, changes=None, schema=INDEX_SCHEMA):
        skills = []
        for name, content in contents.items():
            kind = "skill-md" if content.startswith(b"---") else "archive"
            item = {"name": name, "type": kind, "description": "Listed.", "url": name, "digest": digest_of(content)}
            skills.append(item | (changes or {}).get(name, {}))
        write(tmp_path / "www" / FOLDER, {**contents, "index.json": json.dumps({"$schema": schema, "skills": skills})})

    return publish


def fetched(server):
    return [request.path.rpartition("/")[2] for request in server.requests]


@pytest.mark.parametrize("tail", ["", "/", f"/{FOLDER}", f"/{FOLDER}/index.json"])
async def test_a_skill_is_fetched_when_it_is_used_and_once(server, publish, tail):
    publish({"plain": PLAIN, "packed": PACKED})
    packed, plain = listed(WellKnownSource(server.url + tail))
    assert fetched(server) == ["index.json"] and plain.is_foreign and plain.origin == server.url
    for _ in range(2):
        assert await plain.read_instructions() == "Instructions of plain."
        assert await packed.list_files() == ["SKILL.md", "scripts/run.sh"]
    assert fetched(server) == ["index.json", "plain", "packed"]


@pytest.mark.parametrize("content", [PLAIN, PACKED], ids=["file", "archive"])
async def test_content_that_does_not_match_its_digest_is_never_kept(server, publish, cache, content):
    publish({"one": content}, {"one": {"digest": digest_of(b"other")}})
    [skill] = listed(WellKnownSource(server.url))
    with pytest.raises(SourceError, match="digest"):
        await skill.read_instructions()
    assert not list(cache.rglob("SKILL.md"))


@pytest.mark.parametrize(
    "change",
    [{"type": "bundle"}, {"digest": None}, {"digest": "md5:00"}, {"name": "../up"}, {"description": " "}, {"url": 3}],
)
def test_an_unusable_entry_costs_only_itself(server, publish, change):
    publish({"plain": PLAIN, "odd": PLAIN}, {"odd": change})
    listing = listed(WellKnownSource(server.url))
    assert list(listing.by_name) == ["plain"] and next(iter(change)) in listing.diagnostics[0].message


@pytest.mark.parametrize(("schema", "cause"), [("https://example.com/9.json", "unknown"), (None, "draft 0.1")])
def test_another_schema_stops_the_client(server, publish, schema, cause):
    publish({"plain": PLAIN}, schema=schema)
    with pytest.raises(SourceError, match=cause):
        listed(WellKnownSource(server.url))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (zipped({"wrapper/SKILL.md": skill_md("one")}), "at its root"),
        (with_links("tar", {"SKILL.md": skill_md("one")}, {"out": "../.."}), "leads out"),
    ],
    ids=["wrapped", "link"],
)
async def test_a_malformed_archive_is_refused(server, publish, content, cause):
    publish({"one": content})
    with pytest.raises(SourceError, match=cause):
        await listed(WellKnownSource(server.url)).skills[0].list_files()


async def test_credentials_go_to_the_site_alone(server, publish, web):
    web.body = PLAIN
    publish({"away": PLAIN, "moved": PLAIN, "plain": PLAIN}, {"away": {"url": f"{web.url}/a"}})
    server.redirects[f"/{FOLDER}/moved"] = f"{web.url}/b"
    for skill in listed(WellKnownSource(server.url.replace("//", "//ann:hunter2@"), headers={"X-Key": "sesame"})):
        await skill.fetch()
    assert [("X-Key" in sent.headers, "Authorization" in sent.headers) for sent in server.requests] == [
        (True, True)
    ] * 3
    assert [len({"X-Key", "Authorization"} & set(sent.headers)) for sent in web.requests] == [0, 0]


async def test_an_index_cannot_name_a_local_file(server, publish, tmp_path):
    publish({"plain": PLAIN}, {"plain": {"url": (tmp_path / "www" / FOLDER / "plain").as_uri()}})
    with pytest.raises(SourceError, match="Could not get"):
        await listed(WellKnownSource(server.url)).skills[0].read_instructions()


def test_a_site_s_script_waits_for_approval(make_agent, server, publish):
    publish({"packed": PACKED})
    toolkit = SkillToolkit(f"{server.url}/{FOLDER}/index.json", runner=SubprocessRunner())
    agent = make_agent(ScriptedModel([run("packed", "run.sh"), "Done."]), toolkit, checkpointer=InMemorySaver())
    [pause] = agent.ask()["__interrupt__"]
    assert server.url in pause.value["action_requests"][0]["description"]
    assert answers(agent.decide({"type": "approve"})) == ["ran"]


async def test_a_loaded_skill_is_held_and_follows_a_newly_signed_url(server, publish):
    publish({"plain": PLAIN}, {"plain": {"url": "plain?signature=1"}})
    source = WellKnownSource(server.url)
    [loaded] = listed(source)
    with asking_as(CallerInfo(pins=frozenset([loaded.pin]))):
        publish({"plain": PLAIN}, {"plain": {"url": "plain?signature=2"}})
        source.refresh()
        await listed(source).skills[0].fetch()
        assert fetched(server)[-1] == "plain?signature=2"
        publish({"plain": PLAIN + b"Edited."})
        source.refresh()
        assert await listed(source).skills[0].read_instructions() == "Instructions of plain."
    assert "Edited." in await listed(source).skills[0].read_instructions()


def test_the_last_index_serves_during_an_outage(server, publish, tmp_path):
    publish({"plain": PLAIN})
    assert names(WellKnownSource(server.url)) == ["plain"]
    shutil.rmtree(tmp_path / "www")
    assert names(WellKnownSource(server.url)) == ["plain"]


class TestConformance(SourceConformance):
    @pytest.fixture
    def source(self, skills_folder, server, publish, tmp_path):
        contents, changes = {}, {}
        for skill in SkillToolkit(skills_folder).list_skills():
            shutil.make_archive(tmp_path / "x", "gztar", skill.path)
            contents[skill.name] = (tmp_path / "x.tar.gz").read_bytes()
            changes[skill.name] = {"description": skill.description}
        publish(contents, changes)
        return WellKnownSource(server.url)

    def test_lists(self, toolkit, context):
        """An index has no metadata for the suite's own test to find."""
        descriptions = [skill.description for skill in toolkit.list_skills()]
        assert descriptions == ["Greets people.", "Has no other file."] and not toolkit.diagnostics()
