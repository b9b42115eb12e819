"""Where skills come from, and which of them a caller gets."""

from langchain_agent_skills.sources.asker import Asker, asking_as
from langchain_agent_skills.sources.base import (
    Combined,
    SkillFilter,
    SkillSource,
    callback_error,
    current_runtime,
    forget_tenant,
    list_source,
    origins_in,
)
from langchain_agent_skills.sources.fetched import MAX_BYTES, MAX_FILES, ArchiveSource, GitSource, check_limits
from langchain_agent_skills.sources.folder import DirectorySource, Scan
from langchain_agent_skills.sources.locations import source_at
from langchain_agent_skills.sources.mcp_server import create_mcp_server
from langchain_agent_skills.sources.memory import InMemorySource
from langchain_agent_skills.sources.remote import RemoteSource, public_url
from langchain_agent_skills.sources.servers import MCPSource, WellKnownSource
from langchain_agent_skills.sources.store import StoreSource

__all__ = [
    "MAX_BYTES",
    "MAX_FILES",
    "ArchiveSource",
    "Asker",
    "Combined",
    "DirectorySource",
    "GitSource",
    "InMemorySource",
    "MCPSource",
    "RemoteSource",
    "Scan",
    "SkillFilter",
    "SkillSource",
    "StoreSource",
    "WellKnownSource",
    "asking_as",
    "callback_error",
    "check_limits",
    "create_mcp_server",
    "current_runtime",
    "forget_tenant",
    "list_source",
    "origins_in",
    "public_url",
    "source_at",
]
