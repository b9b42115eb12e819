"""The path of a run: resolve, authorise, approve, execute, report."""

from langchain_agent_skills.runs.answers import (
    TOOL_NAME,
    Answer,
    Wish,
    answers_for,
    answers_in,
    as_lists,
    can_ask,
    keep_answers,
    policy_verdicts,
    version_of,
)
from langchain_agent_skills.runs.approval import ask_person, was_asked
from langchain_agent_skills.runs.arguments import parse_arguments
from langchain_agent_skills.runs.execute import execute
from langchain_agent_skills.runs.functions import run_function
from langchain_agent_skills.runs.kept_packages import BY_THE_MODEL, keep_packages
from langchain_agent_skills.runs.lookup import Location, locate
from langchain_agent_skills.runs.overflow import is_saved_output, read_saved_output
from langchain_agent_skills.runs.run import RUN_COMMAND, RUN_SCRIPT, run_command

__all__ = [
    "BY_THE_MODEL",
    "RUN_COMMAND",
    "RUN_SCRIPT",
    "TOOL_NAME",
    "Answer",
    "Location",
    "Wish",
    "answers_for",
    "answers_in",
    "as_lists",
    "ask_person",
    "can_ask",
    "execute",
    "is_saved_output",
    "keep_answers",
    "keep_packages",
    "locate",
    "parse_arguments",
    "policy_verdicts",
    "read_saved_output",
    "run_command",
    "run_function",
    "version_of",
    "was_asked",
]
