"""A thread's files: which workspace and version are the caller's, attachments, and news of uploads."""

from langchain_agent_skills.thread.files.attachments import for_model
from langchain_agent_skills.thread.files.call import (
    CallFiles,
    Received,
    files_news,
    files_of,
    prepare_files,
    receive_attachments,
    records_of,
    shared_files,
    undo_abandoned_runs,
    worded_errors,
    workspace_of,
)
from langchain_agent_skills.thread.files.outputs import OutputFile, OutputList, outputs_in, outputs_of_turn

__all__ = [
    "CallFiles",
    "OutputFile",
    "OutputList",
    "Received",
    "files_news",
    "files_of",
    "for_model",
    "outputs_in",
    "outputs_of_turn",
    "prepare_files",
    "receive_attachments",
    "records_of",
    "shared_files",
    "undo_abandoned_runs",
    "worded_errors",
    "workspace_of",
]
