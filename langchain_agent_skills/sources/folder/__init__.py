"""Skills in a local folder: finding them, and noticing edits."""

from langchain_agent_skills.sources.folder.directory import DirectorySource
from langchain_agent_skills.sources.folder.scan import Scan, stamp

__all__ = ["DirectorySource", "Scan", "stamp"]
