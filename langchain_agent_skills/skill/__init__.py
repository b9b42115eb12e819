"""What a skill is: its `SKILL.md`, its files and functions, what it is granted, and how its scripts are called.

Nothing here knows where a skill came from, and nothing imports LangChain.
"""

from langchain_agent_skills._util import WORKSPACE_SUFFIX, is_hidden, is_private, is_read_only, is_secret
from langchain_agent_skills.skill.bundled import BUNDLED_SKILLS
from langchain_agent_skills.skill.diagnostic import Diagnostic
from langchain_agent_skills.skill.export import export_files, render
from langchain_agent_skills.skill.files import (
    SAVED_FOLDER,
    bundled_files,
    file_digest,
    folder_digest,
    installed_elsewhere,
    is_environment,
    is_script,
    is_searched,
    is_shared,
    skill_file_in,
)
from langchain_agent_skills.skill.functions import SkillFunction, explain, spell_out
from langchain_agent_skills.skill.grant import PROGRAM_NAME, Grant, Secrets, make_grant
from langchain_agent_skills.skill.listing import Listing
from langchain_agent_skills.skill.model import Skill, as_flag
from langchain_agent_skills.skill.parsing import (
    IGNORED,
    MAX_DESCRIPTION_CHARACTERS,
    MAX_NAME_CHARACTERS,
    MAX_SKILL_FILE_BYTES,
    has_inline_commands,
    parse_skill,
    read_skill,
)
from langchain_agent_skills.skill.pending import Outcome, PendingRun, Run
from langchain_agent_skills.skill.pins import Pins
from langchain_agent_skills.skill.placeholders import SKILL_DIR_PLACEHOLDER, Filled, fill
from langchain_agent_skills.skill.request import (
    BackgroundRun,
    Emit,
    Layer,
    RunRequest,
    RunResult,
    ScriptRunner,
    Stream,
    map_values,
)
from langchain_agent_skills.skill.specification import check_specification
from langchain_agent_skills.skill.stored import Library, StoredSkill, content_key, read_skill_file
from langchain_agent_skills.skill.tool_names import match_tools, unmatched_tools
from langchain_agent_skills.skill.usage import Parameter, Script, Usage, read_script, usage_from_mention, usage_of

__all__ = [
    "BUNDLED_SKILLS",
    "IGNORED",
    "MAX_DESCRIPTION_CHARACTERS",
    "MAX_NAME_CHARACTERS",
    "MAX_SKILL_FILE_BYTES",
    "PROGRAM_NAME",
    "SAVED_FOLDER",
    "SKILL_DIR_PLACEHOLDER",
    "WORKSPACE_SUFFIX",
    "BackgroundRun",
    "Diagnostic",
    "Emit",
    "Filled",
    "Grant",
    "Layer",
    "Library",
    "Listing",
    "Outcome",
    "Parameter",
    "PendingRun",
    "Pins",
    "Run",
    "RunRequest",
    "RunResult",
    "Script",
    "ScriptRunner",
    "Secrets",
    "Skill",
    "SkillFunction",
    "StoredSkill",
    "Stream",
    "Usage",
    "as_flag",
    "bundled_files",
    "check_specification",
    "content_key",
    "explain",
    "export_files",
    "file_digest",
    "fill",
    "folder_digest",
    "has_inline_commands",
    "installed_elsewhere",
    "is_environment",
    "is_hidden",
    "is_private",
    "is_read_only",
    "is_script",
    "is_searched",
    "is_secret",
    "is_shared",
    "make_grant",
    "map_values",
    "match_tools",
    "parse_skill",
    "read_script",
    "read_skill",
    "read_skill_file",
    "render",
    "skill_file_in",
    "spell_out",
    "unmatched_tools",
    "usage_from_mention",
    "usage_of",
]
