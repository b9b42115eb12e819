"""Serving a source's file skills to other clients, through the MCP Skills extension."""

import asyncio
import json
import re
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from langgraph.runtime import Runtime

from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.skill import (
    MAX_DESCRIPTION_CHARACTERS,
    MAX_NAME_CHARACTERS,
    Listing,
    Skill,
    bundled_files,
    export_files,
    render,
)
from langchain_agent_skills.sources.base import SkillSource, list_source, logger
from langchain_agent_skills.sources.fetched import import_extra
from langchain_agent_skills.sources.folder import stamp

if TYPE_CHECKING:
    from mcp.extensions.skills.catalog import SkillCatalog
    from mcp.server import MCPServer

_FRESH_SECONDS = 1.0


def create_mcp_server(source: SkillSource, *, name: str = "skills", context: Any = None) -> "MCPServer":
    """Return an MCP server that publishes a source's file skills. It runs no script, and has no authentication.

    Args:
        source: The skills, such as a toolkit's `source`.
        name: What the server calls itself.
        context: The one caller whose skills every client gets.

    Returns:
        The SDK's server. Call `.run("stdio")` or `.run("streamable-http", port=8000)`, or mount
        `.streamable_http_app()`.

    Raises:
        ConfigurationError: The `mcp` extra is missing.
    """
    import_extra("mcp", "mcp")
    from mcp.extensions.skills.server import Skills
    from mcp.server import MCPServer

    published = _Published()

    async def get_catalog(request: object) -> "SkillCatalog":
        listing = await list_source(source, Runtime(context=context))
        return await asyncio.to_thread(published.catalog, listing)

    return MCPServer(name, extensions=[Skills(get_catalog=get_catalog)], log_level=None)


class _Published:
    """The SDK's catalog, built again when a skill or one of its files changes."""

    def __init__(self) -> None:
        self._listing: Listing | None = None
        self._stamps: object = None
        self._fresh_until = 0.0
        self._lock = threading.Lock()

    def catalog(self, listing: Listing) -> "SkillCatalog":
        with self._lock:
            if listing is not self._listing or time.monotonic() >= self._fresh_until:
                stamps = {skill: _stamps_in(skill.path) for skill in listing.by_name.values() if skill.path}
                if stamps != self._stamps:
                    self._catalog = _build(stamps.keys())
                self._listing = listing
                self._stamps = stamps
                self._fresh_until = time.monotonic() + _FRESH_SECONDS
            return self._catalog


def _stamps_in(folder: Path) -> dict[str, object]:
    return {name: stamp(str(folder / name)) for name in bundled_files(folder)}


def _build(skills: Iterable[Skill]) -> "SkillCatalog":
    from mcp.extensions.skills.catalog import SkillCatalog

    catalogs: dict[str, SkillCatalog] = {}
    # A name that conforms is never taken by one that had to be mended.
    for skill in sorted(skills, key=lambda skill: _conforming_name(skill) != skill.name):
        name = _conforming_name(skill)
        try:
            if name in catalogs:
                raise ValueError(f"Another skill is served as {name!r}.")
            files = {f"{name}/{file}": data for file, data in export_files(skill).items()}
            try:
                catalogs[name] = SkillCatalog(files)
            except ValueError:  # the SDK refuses the front matter as it was written
                catalogs[name] = SkillCatalog(files | {f"{name}/SKILL.md": render(_conforming(skill, name), skill)})
        except (SkillError, ValueError, OSError) as error:
            logger.warning("%r is not served over MCP: %s", skill.name, error)
    return SkillCatalog(*(catalogs[name] for name in sorted(catalogs)))


def _conforming_name(skill: Skill) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", skill.name.lower()))[:MAX_NAME_CHARACTERS].rstrip("-")


def _conforming(skill: Skill, name: str) -> dict[str, Any]:
    """Front matter that this package reads leniently, in the strict form that the extension asks for."""

    def text(value: Any) -> str:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    fields = {**skill.front_matter, "name": name, "description": skill.description[:MAX_DESCRIPTION_CHARACTERS]}
    strict = {
        "license": text(fields.get("license", "")),
        "compatibility": text(fields.get("compatibility", ""))[:500],
        "allowed-tools": " ".join(skill.allowed_tools),
        "metadata": {key: text(value) for key, value in skill.metadata.items()},
    }
    empty = {key for key, value in strict.items() if not value}
    return {key: value for key, value in (fields | strict).items() if key not in empty}
