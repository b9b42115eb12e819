"""The ways in which authors spell a skill's own folder."""

import re

SKILL_DIR_PLACEHOLDER = re.compile(
    r"\$\{(?:CLAUDE_)?SKILL_DIR\}|\$(?:CLAUDE_)?SKILL_DIR\b|\{\{?(?:base|skill)[-_]?dir\}?\}|<skill[-_]dir(?:ectory)?>",
    re.IGNORECASE,
)
