"""A conversation's files, where they are kept, and the record of its runs."""

from langchain_agent_skills.workspace.change import Change
from langchain_agent_skills.workspace.folder import DEFAULT_MAX_BYTES, Workspace
from langchain_agent_skills.workspace.history import Author, History, Version
from langchain_agent_skills.workspace.links import LinkWatch
from langchain_agent_skills.workspace.mirror import AROUND, CACHE, WORK, Mirror
from langchain_agent_skills.workspace.place import Place, key_of, local_root
from langchain_agent_skills.workspace.storage import make_private_folder
from langchain_agent_skills.workspace.tree import Status, Tree

__all__ = [
    "AROUND",
    "CACHE",
    "DEFAULT_MAX_BYTES",
    "WORK",
    "Author",
    "Change",
    "History",
    "LinkWatch",
    "Mirror",
    "Place",
    "Status",
    "Tree",
    "Version",
    "Workspace",
    "key_of",
    "local_root",
    "make_private_folder",
]
