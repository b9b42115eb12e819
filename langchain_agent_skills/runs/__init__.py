"""The path of a run: resolve, authorise, approve, execute, report. Start reading at `perform`, in `run.py`.

It takes a `Caller` and plain data, and knows nothing of the tool that a model called.
"""

from langchain_agent_skills.runs.approve import ask_person, was_asked
from langchain_agent_skills.runs.arguments import Arguments, parse_arguments
from langchain_agent_skills.runs.authorise import (
    PERMISSION_TOOL,
    Answer,
    HostOrPackage,
    answers_for,
    answers_in,
    as_lists,
    can_ask,
    keep_answers,
    policy_verdicts,
    version_of,
)
from langchain_agent_skills.runs.execute import execute_run, run_function
from langchain_agent_skills.runs.kept_packages import BY_THE_MODEL, keep_packages
from langchain_agent_skills.runs.lookup import Location, locate
from langchain_agent_skills.runs.overflow import is_saved_output, read_saved_output
from langchain_agent_skills.runs.processes import forward_port
from langchain_agent_skills.runs.resolve import CommandCall, ProcessCall, ScriptCall
from langchain_agent_skills.runs.run import ApprovalForm, perform

__all__ = [
    "BY_THE_MODEL",
    "PERMISSION_TOOL",
    "Answer",
    "ApprovalForm",
    "Arguments",
    "CommandCall",
    "HostOrPackage",
    "Location",
    "ProcessCall",
    "ScriptCall",
    "answers_for",
    "answers_in",
    "as_lists",
    "ask_person",
    "can_ask",
    "execute_run",
    "forward_port",
    "is_saved_output",
    "keep_answers",
    "keep_packages",
    "locate",
    "parse_arguments",
    "perform",
    "policy_verdicts",
    "read_saved_output",
    "run_function",
    "version_of",
    "was_asked",
]
