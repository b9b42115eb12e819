"""The plugins that a `.claude-plugin/marketplace.json` lists but does not hold."""

import json
import re
from pathlib import Path
from typing import Any

from langchain_agent_skills.skill import Diagnostic
from langchain_agent_skills.sources.remote import public_url


def plugins_elsewhere(folder: Path, origin: str) -> list[Diagnostic]:
    """Name each plugin of the marketplace in `folder` whose files are somewhere else, and say how to add it.

    None is fetched, because only the application chooses which repositories it trusts. No command is run.
    """
    file = folder / ".claude-plugin" / "marketplace.json"
    if not file.is_file():
        return []
    try:
        plugins = [(plugin["name"], plugin["source"]) for plugin in json.loads(file.read_bytes())["plugins"]]
    except (ValueError, KeyError, TypeError, RecursionError):
        message = f"The marketplace.json of {origin} is not a list of plugins with names and sources."
        return [Diagnostic("warning", message, "Mend it. The skills beside it are listed all the same.", file)]
    return [
        Diagnostic("warning", f"The plugin {name!r} is listed by {origin}, but is not in it.", _advice(source), file)
        for name, source in plugins
        if isinstance(source, dict)
    ]


def _advice(source: dict[str, Any]) -> str:
    kind = source.get("source")
    if kind == "command":
        return "Its source is a command, which is never run. Install it yourself, and add its folder."
    if kind not in ("github", "url", "git-subdir"):
        return f"Its source is of the kind {kind!r}. Install it yourself, and add its folder."
    url = public_url(str(source.get("repo") or source.get("url")))
    if re.fullmatch(r"[\w.-]+/[\w.-]+", url):
        url = f"https://github.com/{url}"
    ref = source.get("sha") or source.get("ref") or ""
    location = f"{url}#{ref}:{source.get('path') or ''}".rstrip("#:")
    return f"To use it, add {location!r} as a source."
