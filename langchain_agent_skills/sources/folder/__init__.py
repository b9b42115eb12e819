"""Skills in a local folder: finding them, and noticing edits.

A `Scan` walks the folders and parses each `SKILL.md`. Sources that fetch files use it on their copy too.
"""

from langchain_agent_skills.sources.folder.directory import DirectorySource
from langchain_agent_skills.sources.folder.plugins import plugins_above
from langchain_agent_skills.sources.folder.scan import Scan, stamp

__all__ = ["DirectorySource", "Scan", "plugins_above", "stamp"]
