"""Skills that a server lists, and whose files are fetched when they are needed.

`server` has what the two protocols share, including the check of each file against the digest in the listing.
"""

from langchain_agent_skills.sources.servers.mcp import MCPSource
from langchain_agent_skills.sources.servers.well_known import WellKnownSource

__all__ = ["MCPSource", "WellKnownSource"]
