"""Who is calling, and what their thread remembers."""

from langchain_agent_skills.thread.attachments import for_model
from langchain_agent_skills.thread.compat import (
    agent_place,
    checkpointer,
    is_inside_tool_call,
    saved_pauses,
    wait_for_resume,
)
from langchain_agent_skills.thread.config import Approval, Tenant, ToolkitConfig, as_tool, project_folder, root_at
from langchain_agent_skills.thread.context import Caller, find_caller
from langchain_agent_skills.thread.events import audit
from langchain_agent_skills.thread.identity import anonymous_id, current_thread_id, share_workspace
from langchain_agent_skills.thread.masking import credentials_for, masked
from langchain_agent_skills.thread.order import take_turn, wait_for_earlier_calls
from langchain_agent_skills.thread.permission_request import PermissionRequest, Permissions, Verdict
from langchain_agent_skills.thread.running_call import RunningCall, on_behalf_of, running_call
from langchain_agent_skills.thread.spec import Offset, P, Parameters, Reply, SkillTool, ToolSpec
from langchain_agent_skills.thread.state import (
    KEY,
    RECEIPT,
    VERSION,
    Load,
    LoadedSkillsState,
    digest,
    edition_of,
    held_facts,
    latest_calls,
    loads_in,
    memory_of,
    merge,
    messages_of,
    receipt_of,
    remember_in,
    remembered,
)
from langchain_agent_skills.thread.visit import Visit, clashes, visit
from langchain_agent_skills.thread.workspaces import (
    WorkingCopy,
    files_news,
    guarded_skills,
    prepare_files,
    shared_files,
    working_copy,
    workspace_of,
)

__all__ = [
    "KEY",
    "RECEIPT",
    "VERSION",
    "Approval",
    "Caller",
    "Load",
    "LoadedSkillsState",
    "Offset",
    "P",
    "Parameters",
    "PermissionRequest",
    "Permissions",
    "Reply",
    "RunningCall",
    "SkillTool",
    "Tenant",
    "ToolSpec",
    "ToolkitConfig",
    "Verdict",
    "Visit",
    "WorkingCopy",
    "agent_place",
    "anonymous_id",
    "as_tool",
    "audit",
    "checkpointer",
    "clashes",
    "credentials_for",
    "current_thread_id",
    "digest",
    "edition_of",
    "files_news",
    "find_caller",
    "for_model",
    "guarded_skills",
    "held_facts",
    "is_inside_tool_call",
    "latest_calls",
    "loads_in",
    "masked",
    "memory_of",
    "merge",
    "messages_of",
    "on_behalf_of",
    "prepare_files",
    "project_folder",
    "receipt_of",
    "remember_in",
    "remembered",
    "root_at",
    "running_call",
    "saved_pauses",
    "share_workspace",
    "shared_files",
    "take_turn",
    "visit",
    "wait_for_earlier_calls",
    "wait_for_resume",
    "working_copy",
    "workspace_of",
]
