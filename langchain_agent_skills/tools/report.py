"""What the model and the application are told about a run."""

import re
import time
from dataclasses import asdict
from typing import Any

from langchain_agent_skills._util.content import sendable
from langchain_agent_skills.execution.request import RunResult
from langchain_agent_skills.prompts.catalog import escape
from langchain_agent_skills.tools.context import PendingRun

_LISTED_CHANGES = 40
_INTERNALS = re.compile(r"((?:^|/)(?:\.git|node_modules|__pycache__)/).*")
_CHANGE_LABELS = {
    "created": "Created in the workspace",
    "changed": "Changed in the workspace",
    "deleted": "Deleted from the workspace",
    "removed_links": "Links removed, because they led out of the workspace",
}


def report(
    pending: PendingRun, result: RunResult, started: float, changes: dict[str, list[str]]
) -> tuple[str, dict[str, Any]]:
    lines = [result.stdout.rstrip("\r\n")]
    if result.stderr.strip():
        lines.append(f"[stderr]\n{result.stderr.rstrip()}")
    if result.timed_out:
        lines.append("Error: timed out and was stopped. Any output above is partial.")
    elif result.exit_code:
        lines.append(f"Error: exit code {result.exit_code}")
    lines = [line for line in lines if line.strip()] or ["(no output)"]
    if result.hint:
        lines.append(f"Hint: {result.hint}")
    for kind, names in changes.items():
        if names := list(dict.fromkeys(_INTERNALS.sub(r"\1…", name) for name in names)):
            shown = (name if name.isprintable() else escape(ascii(name)) for name in names[:_LISTED_CHANGES])
            more = f" and {len(names) - _LISTED_CHANGES} more" if len(names) > _LISTED_CHANGES else ""
            lines.append(f"{_CHANGE_LABELS[kind]}: {', '.join(shown)}{more}")
    artifact = {
        "skill": pending.skill and pending.skill.name,
        "script": pending.script,
        "args": list(pending.args),
        "command": pending.command,
        **asdict(result),
        "duration": round(time.monotonic() - started, 4),
        **{kind: list(map(sendable, changes.get(kind, []))) for kind in _CHANGE_LABELS},
    }
    return "\n".join(lines), artifact
