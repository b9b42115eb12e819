"""Where skills come from, and which of them a caller gets.

`base` has `SkillSource` and its decorators. Each kind of source has a package, which builds on those before it:
`folder`, `fetched`, then `servers` and `store`. `locations` picks the kind for a path or URL, and `mcp_server`
serves any source to other clients. `saved` keeps the skills that agents write.
"""

from typing import TYPE_CHECKING

from langchain_agent_skills._util import on_first_use
from langchain_agent_skills.sources.base import (
    Combined,
    InMemorySource,
    SkillFilter,
    SkillSource,
    forget_tenant,
    list_source,
    origins_in,
)
from langchain_agent_skills.sources.caller import CallerInfo, asking_as, callback_error, current_runtime
from langchain_agent_skills.sources.fetched import (
    MAX_BYTES,
    MAX_FILES,
    ArchiveSource,
    GitSource,
    RemoteSource,
    check_limits,
)
from langchain_agent_skills.sources.folder import DirectorySource, Scan
from langchain_agent_skills.sources.locations import source_at
from langchain_agent_skills.sources.redaction import public_url
from langchain_agent_skills.sources.servers import MCPSource, WellKnownSource

if TYPE_CHECKING:
    from langchain_agent_skills.sources.mcp_server import create_mcp_server
    from langchain_agent_skills.sources.saved import SavedFolder, SaveTo
    from langchain_agent_skills.sources.store import StoreSource
    from langchain_agent_skills.sources.tools import ToolLike, as_tool, tools_by_name
else:  # these import LangChain or LangGraph, which listing a folder does not need
    __getattr__ = on_first_use(
        __name__,
        mcp_server=["create_mcp_server"],
        saved=["SaveTo", "SavedFolder"],
        store=["StoreSource"],
        tools=["ToolLike", "as_tool", "tools_by_name"],
    )
from langchain_agent_skills.sources.base import mapped
from langchain_agent_skills.sources.fetched import TreeSource

__all__ = [
    "MAX_BYTES",
    "MAX_FILES",
    "ArchiveSource",
    "CallerInfo",
    "Combined",
    "DirectorySource",
    "GitSource",
    "InMemorySource",
    "MCPSource",
    "RemoteSource",
    "SaveTo",
    "SavedFolder",
    "Scan",
    "SkillFilter",
    "SkillSource",
    "StoreSource",
    "ToolLike",
    "TreeSource",
    "WellKnownSource",
    "as_tool",
    "asking_as",
    "callback_error",
    "check_limits",
    "create_mcp_server",
    "current_runtime",
    "forget_tenant",
    "list_source",
    "mapped",
    "origins_in",
    "public_url",
    "source_at",
    "tools_by_name",
]
