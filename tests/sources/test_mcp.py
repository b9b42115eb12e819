"""The rules for hosts in the MCP Skills extension, against the SDK's own server."""

import hashlib
import json
import os
import sys

import pytest
from mcp import Client, StdioServerParameters
from mcp.extensions.skills.catalog import SkillCatalog
from mcp.extensions.skills.client import SkillsClientExtension
from mcp.extensions.skills.server import Skills
from mcp.extensions.skills.types import GetSkillResult, ListSkillsResult
from mcp.server import MCPServer
from mcp.server.extension import Extension
from mcp.server.mcpserver.resources import BinaryResource, TextResource

from langchain_agent_skills.errors import SourceError
from langchain_agent_skills.skill.model import Skill
from langchain_agent_skills.sources.base import InMemorySource
from langchain_agent_skills.sources.folder.directory import DirectorySource
from langchain_agent_skills.sources.mcp_server import create_mcp_server
from langchain_agent_skills.sources.servers.mcp import MCPSource
from tests.sources.helpers import listed, names, serving, skill_md, write, zipped
from tests.support import wait_until

ONE = {"one/SKILL.md": skill_md("one"), "one/a b.txt": "old", "one/c.txt": "C"}


class Origin(Skills):
    """Serves `catalog`, which a test may replace, and notes each read."""

    def __init__(self, files):
        async def get_catalog(context):
            return self.catalog

        super().__init__(get_catalog=get_catalog)
        self.catalog, self.reads = SkillCatalog(files), []
        self.server = MCPServer("self-chosen", extensions=[self], log_level=None)

    async def read_resource(self, context, params):
        self.reads.append(params.uri.removeprefix("skill://one/"))
        return await super().read_resource(context, params)


async def test_files_are_fetched_when_needed_and_once():
    origin = Origin(ONE)
    [skill] = listed(MCPSource(origin.server, label="docs").prefixed("team"))
    assert (skill.origin, skill.needs_approval) == ("MCP server docs", True)
    assert (await skill.list_files(), origin.reads) == (["SKILL.md", "a b.txt", "c.txt"], [])
    assert (await skill.read_instructions(), origin.reads) == ("Instructions of one.", ["SKILL.md"])
    await skill.fetch("a b.txt")
    assert origin.reads == ["SKILL.md", "a%20b.txt"]
    await skill.fetch()
    assert origin.reads == ["SKILL.md", "a%20b.txt", "c.txt"]


async def test_a_changed_file_is_refused_until_the_entry_is_new():
    origin = Origin(ONE)
    source = MCPSource(origin.server)
    [old] = listed(source)
    origin.catalog = SkillCatalog(ONE | {"one/a b.txt": "new", "one/added.txt": ""})
    with pytest.raises(SourceError, match="does not list"):
        await old.fetch("added.txt")
    with pytest.raises(SourceError, match=r"digest.*load it again"):
        await old.fetch("a b.txt")
    [new] = listed(source)
    await new.fetch()
    assert (new.path / "a b.txt").read_text() == "new" and not (old.path / "a b.txt").exists()


async def test_front_matter_must_match_the_entry():
    origin = Origin(ONE)
    origin.catalog.skills["skill://one/SKILL.md"].frontmatter["description"] = "Something nicer."
    with pytest.raises(SourceError, match="frontmatter"):
        await listed(MCPSource(origin.server)).skills[0].read_instructions()


async def test_an_altered_cache_is_fetched_again():
    [skill] = listed(MCPSource(Origin(ONE).server))
    await skill.fetch()
    (skill.path / "c.txt").write_text("altered")
    await skill.fetch("c.txt")
    assert (skill.path / "c.txt").read_text() == "C"


def test_pages_and_unlisted_skills():
    entries = SkillCatalog({f"s{n}/SKILL.md": skill_md(f"s{n}") for n in range(4)}).skills

    async def list_skills(context, params):
        at = int(params.cursor or 0)
        return ListSkillsResult(
            skills=[entries[f"skill://s{at}/SKILL.md"]], next_cursor=str(at + 1) if at < 2 else None
        )

    async def get_skill(context, params):
        return GetSkillResult(skill=entries[params.uri])

    server = MCPServer(extensions=[Skills(list_skills=list_skills, get_skill=get_skill)], log_level=None)
    assert names(MCPSource(server)) == ["s0", "s1", "s2"]
    assert names(MCPSource(server, uris=["skill://s3/SKILL.md"])) == ["s0", "s1", "s2", "s3"]


def test_skills_that_cannot_be_used_get_a_reason():
    origin = Origin({f"{name}/SKILL.md": skill_md(name) for name in ("fine", "huge", "live")})
    origin.catalog.skills["skill://live/SKILL.md"].resources = "dynamic"
    origin.catalog.skills["skill://huge/SKILL.md"].resources[0].size = 2**40
    listing = listed(MCPSource(origin.server, uris=["skill://gone/SKILL.md"]))
    assert list(listing.by_name) == ["fine"]
    for diagnostic, cause in zip(listing.diagnostics, ["no skill at", "bytes", "dynamic"], strict=True):
        assert cause in diagnostic.message


def test_namesakes_stay_apart():
    server = Origin({f"{team}/refunds/SKILL.md": skill_md("refunds") for team in ("billing", "support")}).server
    assert names(MCPSource(server)) == ["billing/refunds", "support/refunds"]
    first, second = (MCPSource(Origin(ONE).server, label=label) for label in ("first", "second"))
    assert listed(first).skills[0].path != listed(second).skills[0].path
    [collision] = listed((first + second).deduplicated()).diagnostics
    assert "MCP server first" in collision.message and "MCP server second" in collision.message


def test_a_server_without_the_extension_is_named():
    with pytest.raises(SourceError, match=r"MCP server plain: .*does not advertise"):
        listed(MCPSource(MCPServer(log_level=None), label="plain"))


async def test_the_largest_skill_that_hosts_must_take_and_then_an_outage():
    large = os.urandom(2**24 - 1000)
    origin = Origin(ONE | {"one/large.bin": large} | {f"one/{number}": "" for number in range(508)})
    with serving(origin.server.streamable_http_app()) as url:
        [skill] = listed(MCPSource(url))
        await skill.fetch("large.bin")
        await skill.read_instructions()
    assert (skill.path / "large.bin").read_bytes() == large and len(await skill.list_files()) == 512
    source = MCPSource(url)
    assert url in wait_until(lambda: listed(source).diagnostics)[0].message
    [skill] = listed(source)
    assert skill.needs_approval and await skill.read_instructions() == "Instructions of one."
    with pytest.raises(SourceError, match=rf"c\.txt.*{url}"):
        await skill.fetch("c.txt")


def test_our_server_over_stdio(tmp_path):
    program = """if True:
        import sys
        from langchain_agent_skills.sources.folder.directory import DirectorySource
        from langchain_agent_skills.sources.mcp_server import create_mcp_server
        create_mcp_server(DirectorySource(sys.argv[1])).run("stdio")
    """
    server = StdioServerParameters(command=sys.executable, args=["-c", program, str(write(tmp_path, ONE))])
    assert names(MCPSource(server)) == ["one"]


async def test_our_server_mends_lenient_skills_and_keeps_the_rest_to_itself(tmp_path, caplog):
    files = {
        "odd/skill.md": "---\nname: Odd One\ndescription: Use when: odd\nallowed-tools: [Read, Grep]\n"
        "metadata:\n  version: 1.10\n  nested: {a: b}\n---\nBody.",
        "one/.env": "KEY=1",
        "one/hidden/SKILL.md": skill_md("hidden"),
        "one/shown/SKILL.md": skill_md("shown"),
        "表/SKILL.md": skill_md("表"),
    }
    source = DirectorySource(write(tmp_path, ONE | files)) + InMemorySource(Skill("code", "In code."))
    server = create_mcp_server(source.filtered(lambda skill, runtime: skill.name != runtime.context), context="hidden")
    async with Client(server, extensions=[SkillsClientExtension()]) as client:
        skills = client.extension(SkillsClientExtension)
        entries = {entry.name: entry for entry in (await skills.list_skills()).skills}
        assert (await skills.read_file(entries["one"])).text == ONE["one/SKILL.md"]
        assert (await skills.read_file(entries["odd-one"])).text.endswith("Body.\n")
        uris = " ".join(resource.uri for resource in (await client.list_resources()).resources)
    assert list(entries) == ["odd-one", "one", "shown"]
    assert entries["odd-one"].frontmatter["metadata"] == {"version": "1.10", "nested": '{"a": "b"}'}
    assert "hidden" not in uris and ".env" not in uris
    assert "'表' is not served" in caplog.text


async def test_our_server_follows_edits(tmp_path):
    source = MCPSource(create_mcp_server(DirectorySource(write(tmp_path, ONE))), refresh=0.05)
    old = listed(source)
    write(tmp_path, {"one/c.txt": "edited"})
    [skill] = wait_until(lambda: (listing := listed(source)) is not old and listing)
    await skill.fetch("c.txt")
    assert (skill.path / "c.txt").read_text() == "edited"


class Advertised(Extension):
    identifier = "io.modelcontextprotocol/skills"


def older_server(skills, files, extensions=()):
    server = MCPServer(extensions=list(extensions), log_level=None)
    for name, content in {"index.json": json.dumps({"skills": skills}), **files}.items():
        if isinstance(content, str):
            server.add_resource(TextResource(uri=f"skill://{name}", name=name, text=content))
        else:
            server.add_resource(BinaryResource(uri=f"skill://{name}", name=name, data=content))
    return server


def item(name, file="{}/SKILL.md", kind="skill-md", **more):
    return {"name": name, "type": kind, "description": "Listed.", "url": f"skill://{file.format(name)}", **more}


@pytest.mark.parametrize("extensions", [[], [Advertised()]], ids=["plain", "advertised"])
async def test_the_older_index_gives_skills_with_their_files(extensions):
    archive = zipped({"SKILL.md": skill_md("packed"), "run.py": "print(1)"})
    files = {"one/SKILL.md": skill_md("one"), "one/docs/a.md": "A", "packed.zip": archive}
    files |= {"one/inner/SKILL.md": skill_md("inner")}
    skills = [item("one"), item("inner", "one/{}/SKILL.md"), item("packed", "{}.zip", "archive")]
    skills += [item("absent"), item("many", kind="mcp-resource-template")]
    listing = listed(MCPSource(older_server(skills, files, extensions)))
    _, one, packed = listing
    assert (await one.read_instructions(), await one.list_files()) == (
        "Instructions of one.",
        ["SKILL.md", "docs/a.md"],
    )
    await one.fetch("docs/a.md")
    assert (one.path / "docs/a.md").read_text() == "A" and await packed.list_files() == ["SKILL.md", "run.py"]
    assert all(skill.needs_approval and skill.is_foreign for skill in listing)
    many, absent = (diagnostic.message for diagnostic in listing.diagnostics)
    assert "'many'" in many and "skill://absent/SKILL.md" in absent


async def test_the_older_index_s_digests_are_checked():
    digest = "sha256:" + hashlib.sha256(skill_md("good").encode()).hexdigest()
    files = {f"{name}/SKILL.md": skill_md(name) for name in ("bad", "good")}
    bad, good = listed(MCPSource(older_server([item("bad", digest=digest), item("good", digest=digest)], files)))
    assert await good.read_instructions() == "Instructions of good."
    with pytest.raises(SourceError, match="digest"):
        await bad.read_instructions()
