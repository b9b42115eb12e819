import shutil

import pytest
from mcp.extensions.skills.server import Skills
from mcp.server import MCPServer

from langchain_agent_skills import ArchiveSource, DirectorySource, GitSource, MCPSource, StoreSource
from langchain_agent_skills.conformance import SourceConformance
from langchain_agent_skills.sources.mcp_server import create_mcp_server
from tests.sources.helpers import commit, serving


class TestDirectory(SourceConformance):
    @pytest.fixture
    def source(self, skills_folder):
        return DirectorySource(skills_folder)


class TestSkillFile(SourceConformance):
    @pytest.fixture
    def source(self, skills_folder, tmp_path):
        shutil.make_archive(tmp_path / "x", "zip", skills_folder)
        return ArchiveSource((tmp_path / "x.zip").rename(tmp_path / "x.skill"))


class TestTarOverHTTP(SourceConformance):
    @pytest.fixture
    def source(self, skills_folder, tmp_path, web):
        shutil.make_archive(tmp_path / "x", "gztar", skills_folder)
        web.body = (tmp_path / "x.tar.gz").read_bytes()
        return ArchiveSource(f"{web.url}/x.tar.gz")


class TestGit(SourceConformance):
    @pytest.fixture
    def source(self, skills_folder, tmp_path):
        commit(tmp_path)
        return GitSource(tmp_path.as_uri(), ref="main", path=skills_folder.name)


class TestStore(SourceConformance):
    @pytest.fixture
    def context(self):
        return {"tenant": "ann@example.com"}

    @pytest.fixture
    def source(self, skills_folder, store, context):
        source = StoreSource(store, lambda runtime: ("tenants", runtime.context["tenant"]))
        for folder in skills_folder.iterdir():
            source.put(folder, context=context)
        return source


class TestTheSDKServerOverHTTP(SourceConformance):
    @pytest.fixture
    def source(self, skills_folder):
        with serving(MCPServer(extensions=[Skills(skills_folder)], log_level=None).streamable_http_app()) as url:
            yield MCPSource(url)


class TestOurServer(SourceConformance):
    @pytest.fixture
    def source(self, skills_folder):
        return MCPSource(create_mcp_server(DirectorySource(skills_folder)))
