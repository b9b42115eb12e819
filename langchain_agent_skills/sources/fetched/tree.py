"""What archives and repositories share: a tree of files, fetched whole and kept in the cache."""

import asyncio
import json
import posixpath
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from langchain_agent_skills._util import LRU
from langchain_agent_skills.errors import SourceError
from langchain_agent_skills.skill import Diagnostic, Listing, Skill, skill_file_in
from langchain_agent_skills.sources.fetched.remote import RemoteSource
from langchain_agent_skills.sources.fetched.unpacking import Unpacked
from langchain_agent_skills.sources.fetched.version_cache import Manifest, VersionCache, are_intact
from langchain_agent_skills.sources.folder import Scan
from langchain_agent_skills.sources.redaction import public_url


class TreeSource(RemoteSource):
    """A source whose skills lie in one tree of files, the rest of which they may read and run."""

    def __init__(self, origin: str, versions: VersionCache, **options: Any) -> None:
        super().__init__(origin, **options)
        self._versions = versions
        self._listings: LRU[Listing] = LRU(1)
        self.served: tuple[str, str] | None = None
        """The version that was listed last, and the folder in it."""
        self._held: str | None = None

    def hold(self, version: str, path: str) -> None:
        """Serve this version from now on, where the origin can be asked for one."""
        self._held = version
        if self.served != (version, path):  # no other version may stand in for it while the origin is down
            self._good = self._served = None
        self.expire()

    def _cached(self, version: str | None, path: str = "") -> Listing | None:
        """Like `_listing`, for a version that may not be in the cache."""
        if version and self._held in (None, version) and self._versions.has(version):
            return self._listing(version, path)
        return None

    def _listing(self, version: str, path: str = "") -> Listing:
        """Return the skills below `path` in a cached version, as the same object each time."""
        self.served = version, path
        return self._listings.get_or_make((version, path), lambda: self._read(version, path))

    def _read(self, version: str, path: str) -> Listing:
        manifest = self._versions.manifest(version)
        root = (self._versions.folder() / version / manifest.root_name).resolve()
        folder = _folder_meant(root, path)
        found = Scan(folder, shared=root, keep=True).listing
        diagnostics = [
            *found.diagnostics,
            *omissions(manifest, self.origin, _relative(folder, root)),
            *plugins_elsewhere(folder, self.origin),
        ]
        if not found:
            message = f"No skill was found in {self.origin}."
            diagnostics.append(Diagnostic("warning", message, "A skill needs a SKILL.md."))
        confirm = _CachedTree(self, version, root, _by_skill(manifest.sizes)).confirm
        return Listing((skill.with_changes(origin=self.origin, confirm=confirm) for skill in found), diagnostics)

    def _repair(self, version: str, skill: Skill) -> Skill | None:
        """Fetch again. The origin may have moved on since, so find the skill in the new listing by its folder."""
        self._versions.doubt(version)
        self.refresh()
        for fresh in self._good or ():
            if self._place_of(fresh) == self._place_of(skill):
                return successor(skill, fresh)
        return None

    def _place_of(self, skill: Skill) -> tuple[str, ...]:
        """Return the skill's folder within its tree, whatever the version and the name of the root."""
        return Path(skill.path or "").relative_to(self._versions.folder().resolve()).parts[2:]


@dataclass(frozen=True)
class _CachedTree:
    source: TreeSource
    version: str
    root: Path
    sizes_by_skill: dict[str, dict[str, int]]

    async def confirm(self, skill: Skill) -> Skill | None:
        """Return `skill`, fetched again if files that it may use have gone from the cache."""
        return await asyncio.to_thread(self._confirm, skill)

    def _confirm(self, skill: Skill) -> Skill | None:
        folders = {"", _relative(skill.path or self.root, self.root)}
        if all(are_intact(self.root, self.sizes_by_skill.get(folder, {})) for folder in folders):
            return skill
        return self.source._repair(self.version, skill)


def successor(listed: Skill, fresh: Skill) -> Skill:
    """Return `fresh` with what decorators gave to `listed`, the skill that it replaces."""
    return fresh.with_changes(name=listed.name, grant=fresh.grant if fresh.is_saved else listed.grant)


def omissions(tree: Manifest | Unpacked, origin: str, folder: str = "") -> list[Diagnostic]:
    """Say what could not be unpacked as it was, in `folder` or else anywhere."""
    prefix = f"{folder}/".lstrip("/")
    found = [
        Diagnostic("error", f"Left out of {origin}: {name!r}, {kind}.", "Publish the files themselves.")
        for name, kind in tree.left_out.items()
        if name.startswith(prefix)
    ]
    garbled = [repr(name) for name in tree.garbled if name.startswith(prefix)]
    if garbled:
        message = f"Names in {origin} are in a legacy code page, and may be garbled: {', '.join(garbled[:3])}."
        found.append(Diagnostic("warning", message, "Pack it again with UTF-8 names, as 7-Zip's `-mcu` does."))
    return found


def _by_skill(sizes: dict[str, int]) -> dict[str, dict[str, int]]:
    """Group files by the skill's folder that holds them, so that a load need not look at all. The rest go under ""."""
    skill_folders = {posixpath.dirname(name) for name in sizes if posixpath.basename(name).lower() == "skill.md"}
    groups: dict[str, dict[str, int]] = defaultdict(dict)
    for name, size in sizes.items():
        folder = posixpath.dirname(name)
        while folder and folder not in skill_folders:
            folder = posixpath.dirname(folder)
        groups[folder][name] = size
    return groups


def _folder_meant(root: Path, path: str) -> Path:
    """Return the folder to list. A file stands for the skill that it is part of, or else for its folder."""
    target = (root / path).resolve()
    if target.is_dir():
        return target
    if not target.exists():
        raise SourceError(f"It has no folder {path!r}.")
    for folder in target.parents:
        if folder.is_relative_to(root) and skill_file_in(folder):
            return folder
    if target.parent.name == ".claude-plugin":
        return target.parent.parent
    return target.parent


def _relative(folder: Path, root: Path) -> str:
    return "/".join(folder.relative_to(root).parts)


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
