"""Every word that a model reads, by topic.

Import the package and name the topic, as in `prompts.news.load_again(name)`. Callers hand over data, and get text.

A small model needs each call written out as JSON, to copy. With `is_plain`, a text has sentences instead.
"""

from langchain_agent_skills.prompts import (
    catalog,
    contents,
    delegation,
    errors,
    files,
    held,
    hints,
    instructions,
    judging,
    news,
    pages,
    permissions,
    processes,
    programs,
    report,
    sandbox,
    saving,
    script_tools,
    suggestions,
    tools,
)

__all__ = [
    "catalog",
    "contents",
    "delegation",
    "errors",
    "files",
    "held",
    "hints",
    "instructions",
    "judging",
    "news",
    "pages",
    "permissions",
    "processes",
    "programs",
    "report",
    "sandbox",
    "saving",
    "script_tools",
    "suggestions",
    "tools",
]
