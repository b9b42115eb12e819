"""A user's own folder, which a conversation works on through a private copy.

`ProjectCopy.refresh` gives the copy the user's files (`selection`), packages (`dependencies`) and git repositories
(`repository`). `ProjectCopy.bring_back` sends its changes through the gate (`rule`), and then its commits (`commits`).
Both are noted, so that they can be taken back (`undo`).
"""

from langchain_agent_skills.workspace.project.copy import ProjectCopy, copies_in
from langchain_agent_skills.workspace.project.dependencies import replace_paths

__all__ = ["ProjectCopy", "copies_in", "replace_paths"]
