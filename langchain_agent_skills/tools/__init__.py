"""One spec for each tool, and the path of a run."""

from langchain_agent_skills.tools.loading import LOAD, loaded_earlier_in_batch, loads_before
from langchain_agent_skills.tools.offer import SKILL_TOOLS, all_actions, offered_actions, system_text
from langchain_agent_skills.tools.resources import READ
from langchain_agent_skills.tools.workspace_files import FileAccess, file_access

__all__ = [
    "LOAD",
    "READ",
    "SKILL_TOOLS",
    "FileAccess",
    "all_actions",
    "file_access",
    "loaded_earlier_in_batch",
    "loads_before",
    "offered_actions",
    "system_text",
]
