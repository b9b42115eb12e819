"""A conversation's files: where they are kept, their versions, and giving them to a run.

`Workspace` is the way in. `workspace.checkout(...)` gives a run its folders, and `workspace.open_for(...)` serves a
call that only reads or writes a file. What happened comes back as data: an `Event`, or a `WorkspaceError`.
"""

from langchain_agent_skills.workspace.agent_files import AgentFiles, own_copy
from langchain_agent_skills.workspace.change import Change
from langchain_agent_skills.workspace.checkout import BackgroundFiles, Checkout, Rights
from langchain_agent_skills.workspace.defaults import default_root
from langchain_agent_skills.workspace.events import (
    BadNameError,
    CommitsSetAside,
    Conflict,
    Deleted,
    DeletedError,
    Event,
    HiddenError,
    KeepsMovingError,
    KeptApart,
    NotAFileError,
    NotBroughtBack,
    NotCopied,
    NotRestored,
    NotSaved,
    NotTakenBack,
    OutsideError,
    OverLimit,
    ReadOnlyError,
    TooLargeError,
    WorkspaceError,
)
from langchain_agent_skills.workspace.folder import DEFAULT_MAX_BYTES, Workspace
from langchain_agent_skills.workspace.gate import FileChange, Lane, PrivateCopy, pass_gate
from langchain_agent_skills.workspace.history import Author, History, Version
from langchain_agent_skills.workspace.layer import SAVED_FROM_SKILLS, saved_folder
from langchain_agent_skills.workspace.names import as_typed
from langchain_agent_skills.workspace.opened import OpenWorkspace
from langchain_agent_skills.workspace.outputs import KeptOutput, keep_outputs
from langchain_agent_skills.workspace.paths import ATTACHMENTS_IN_A_PROJECT, ENVIRONMENT
from langchain_agent_skills.workspace.project import replace_paths
from langchain_agent_skills.workspace.records import Records
from langchain_agent_skills.workspace.roots import WorkspaceKey, erase_tenant, list_workspaces, prune_workspaces
from langchain_agent_skills.workspace.tree import Status, Tree

__all__ = [
    "ATTACHMENTS_IN_A_PROJECT",
    "DEFAULT_MAX_BYTES",
    "ENVIRONMENT",
    "SAVED_FROM_SKILLS",
    "AgentFiles",
    "Author",
    "BackgroundFiles",
    "BadNameError",
    "Change",
    "Checkout",
    "CommitsSetAside",
    "Conflict",
    "Deleted",
    "DeletedError",
    "Event",
    "FileChange",
    "HiddenError",
    "History",
    "KeepsMovingError",
    "KeptApart",
    "KeptOutput",
    "Lane",
    "NotAFileError",
    "NotBroughtBack",
    "NotCopied",
    "NotRestored",
    "NotSaved",
    "NotTakenBack",
    "OpenWorkspace",
    "OutsideError",
    "OverLimit",
    "PrivateCopy",
    "ReadOnlyError",
    "Records",
    "Rights",
    "Status",
    "TooLargeError",
    "Tree",
    "Version",
    "Workspace",
    "WorkspaceError",
    "WorkspaceKey",
    "as_typed",
    "default_root",
    "erase_tenant",
    "keep_outputs",
    "list_workspaces",
    "own_copy",
    "pass_gate",
    "prune_workspaces",
    "replace_paths",
    "saved_folder",
]
