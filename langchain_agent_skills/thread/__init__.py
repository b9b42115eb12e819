"""Who is calling, and what their thread remembers. Start reading at `Caller`, in `caller.py`.

Here too are the order of the calls in a batch, the audit trail, and in `compat.py` all use of LangGraph's internals.
"""

from langchain_agent_skills.thread.attachments import for_model
from langchain_agent_skills.thread.caller import (
    ANONYMOUS_ID,
    Caller,
    RunningCall,
    find_caller,
    on_behalf_of,
    running_call,
)
from langchain_agent_skills.thread.compat import (
    agent_place,
    is_inside_tool_call,
    saved_pauses,
    wait_for_resume,
)
from langchain_agent_skills.thread.config import (
    Approval,
    PermissionRequest,
    Permissions,
    Tenant,
    ToolkitConfig,
    Verdict,
    as_tool,
    project_folder,
    root_at,
)
from langchain_agent_skills.thread.events import audit
from langchain_agent_skills.thread.masking import credentials_for, masked
from langchain_agent_skills.thread.order import WorkspaceUse, in_progress, take_turn, wait_for_earlier_calls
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
    "ANONYMOUS_ID",
    "KEY",
    "RECEIPT",
    "VERSION",
    "Approval",
    "Caller",
    "Load",
    "LoadedSkillsState",
    "PermissionRequest",
    "Permissions",
    "RunningCall",
    "Tenant",
    "ToolkitConfig",
    "Verdict",
    "Visit",
    "WorkingCopy",
    "WorkspaceUse",
    "agent_place",
    "as_tool",
    "audit",
    "clashes",
    "credentials_for",
    "digest",
    "edition_of",
    "files_news",
    "find_caller",
    "for_model",
    "guarded_skills",
    "held_facts",
    "in_progress",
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
    "shared_files",
    "take_turn",
    "visit",
    "wait_for_earlier_calls",
    "wait_for_resume",
    "working_copy",
    "workspace_of",
]
