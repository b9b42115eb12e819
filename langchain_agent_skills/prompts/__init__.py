"""Every word that a model reads, by topic: `prompts.report.rejected(...)`."""

from langchain_agent_skills.prompts import (
    catalog,
    delegation,
    errors,
    files,
    hints,
    instructions,
    judging,
    news,
    pages,
    permissions,
    report,
    suggestions,
    tools,
)
from langchain_agent_skills.prompts.catalog import Catalog, entries
from langchain_agent_skills.prompts.instructions import filled_instructions, render_skill
from langchain_agent_skills.prompts.report import (
    ALREADY_STARTED,
    NO_CHECKPOINTER,
    about_the_stage,
    describe,
    out_of_order,
    outside_the_skill,
)

__all__ = [
    "ALREADY_STARTED",
    "NO_CHECKPOINTER",
    "Catalog",
    "about_the_stage",
    "catalog",
    "delegation",
    "describe",
    "entries",
    "errors",
    "files",
    "filled_instructions",
    "hints",
    "instructions",
    "judging",
    "news",
    "out_of_order",
    "outside_the_skill",
    "pages",
    "permissions",
    "render_skill",
    "report",
    "suggestions",
    "tools",
]
