"""Every word that a model reads, by topic: `prompts.report.rejected(...)`."""

from langchain_agent_skills.prompts import (
    catalog,
    contents,
    files,
    hints,
    instructions,
    judging,
    language,
    news,
    permissions,
    report,
    suggestions,
    tools,
    usage,
)
from langchain_agent_skills.prompts.catalog import DEFAULT_BUDGET, DEFAULT_TEMPLATE, Catalog, Detail, entries
from langchain_agent_skills.prompts.instructions import command_again, filled_instructions, render_skill
from langchain_agent_skills.prompts.news import BROKEN_CALL, REFUSED_CALL, WRITTEN_AS_TEXT
from langchain_agent_skills.prompts.report import (
    ALREADY_STARTED,
    NO_CHECKPOINTER,
    about_the_stage,
    describe,
    out_of_order,
    outside_the_skill,
)
from langchain_agent_skills.prompts.suggestions import suggest

__all__ = [
    "ALREADY_STARTED",
    "BROKEN_CALL",
    "DEFAULT_BUDGET",
    "DEFAULT_TEMPLATE",
    "NO_CHECKPOINTER",
    "REFUSED_CALL",
    "WRITTEN_AS_TEXT",
    "Catalog",
    "Detail",
    "about_the_stage",
    "catalog",
    "command_again",
    "contents",
    "describe",
    "entries",
    "files",
    "filled_instructions",
    "hints",
    "instructions",
    "judging",
    "language",
    "news",
    "out_of_order",
    "outside_the_skill",
    "permissions",
    "render_skill",
    "report",
    "suggest",
    "suggestions",
    "tools",
    "usage",
]
