"""What a model can call: one file for each tool.

To add one, write its `ToolSpec` in a new file, put its words in `prompts/tools.py`, and list it in `offer.py`.
"""

from langchain_agent_skills.tools.delegating import DELEGATE
from langchain_agent_skills.tools.loading import LOAD, loaded_earlier_in_batch, loads_before
from langchain_agent_skills.tools.offer import SKILL_TOOLS, all_actions, offered_actions, system_text
from langchain_agent_skills.tools.references import reference_digests, references_shown
from langchain_agent_skills.tools.resources import READ
from langchain_agent_skills.tools.running import RUN_COMMAND, RUN_SCRIPT, approval_form, run_command
from langchain_agent_skills.tools.spec import Parameters, Reply, SkillTool, ToolSpec
from langchain_agent_skills.tools.workspace_files import FileAccess, file_access

__all__ = [
    "DELEGATE",
    "LOAD",
    "READ",
    "RUN_COMMAND",
    "RUN_SCRIPT",
    "SKILL_TOOLS",
    "FileAccess",
    "Parameters",
    "Reply",
    "SkillTool",
    "ToolSpec",
    "all_actions",
    "approval_form",
    "file_access",
    "loaded_earlier_in_batch",
    "loads_before",
    "offered_actions",
    "reference_digests",
    "references_shown",
    "run_command",
    "system_text",
]
