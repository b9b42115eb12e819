"""Where the skills that agents save are kept: in a `StoreSource`, or in a folder."""

import asyncio
import hashlib
import os
import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from langgraph.runtime import Runtime

from langchain_agent_skills._util import LRU, remove_tree
from langchain_agent_skills.errors import ConfigurationError
from langchain_agent_skills.skill import SAVED_FOLDER, Diagnostic, Listing, Skill, read_skill
from langchain_agent_skills.sources.base import Combined, SkillSource, list_source, origins_in
from langchain_agent_skills.sources.caller import CallerInfo, asking_as, current_caller_info
from langchain_agent_skills.sources.fetched import safe_parts
from langchain_agent_skills.sources.listings import MAX_CALLERS
from langchain_agent_skills.sources.store import StoreSource

_FORMAT = "v1"
_VERSION = re.compile(r"([^.]+)\.([1-9][0-9]*)")


class SavedFolder(SkillSource):
    """Saved skills on disk. Each version is a folder `NAME.NUMBER` that never changes, and the highest is served.

    They lie in a folder that no other source searches, so none of those can serve them as the application's own.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.local_path = self._root = Path(folder).expanduser().absolute() / SAVED_FOLDER
        self._listings: LRU[tuple[dict[str, int], Listing]] = LRU(MAX_CALLERS)

    def get_skills(self, runtime: Runtime[Any]) -> Listing:
        """Return the newest version of each skill that the caller's tenant has saved."""
        return self._listing(current_caller_info().tenant)

    def save(self, name: str, files: Mapping[str, bytes], tenant: str | None) -> None:
        """Add a version, whole or not at all. It blocks."""
        folder = self._folder_of(tenant)
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".draft-") as scratch:
            draft = Path(scratch, "skill")
            for file_name, data in files.items():
                file = draft.joinpath(*safe_parts(file_name))
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(data)
            while draft.exists():
                version = folder / f"{name}.{_newest_in(folder).get(name, 0) + 1}"
                try:
                    draft.rename(version)
                except OSError:
                    if not version.exists():  # otherwise another worker took that number first
                        raise

    def erase(self, tenant: str) -> None:
        """Remove every version of a tenant's skills. It blocks."""
        remove_tree(self._folder_of(tenant))
        self._listings.drop(tenant)

    def _folder_of(self, tenant: str | None) -> Path:
        if tenant is None:
            return self._root / _FORMAT / "shared"
        return self._root / _FORMAT / hashlib.sha256(tenant.encode(errors="surrogatepass")).hexdigest()[:32]

    def _listing(self, tenant: str | None) -> Listing:
        folder = self._folder_of(tenant)
        newest = _newest_in(folder)
        # A number is used again after its folder is removed, which changes the time stamp.
        state = newest | {".": folder.stat().st_mtime_ns if newest else 0}
        known = self._listings.get(tenant)
        if known and known[0] == state:
            return known[1]
        skills = []
        diagnostics: list[Diagnostic] = []
        for name, number in sorted(newest.items()):
            skill, found = read_skill(folder / f"{name}.{number}" / "SKILL.md")
            if skill is None:
                diagnostics += found
                continue
            confirm = partial(self._confirm, tenant, name)
            skills.append(skill.with_changes(name=name, tenant=tenant, is_foreign=True, is_saved=True, confirm=confirm))
        return self._listings.put(tenant, (state, Listing(skills, diagnostics)))[1]

    async def _confirm(self, tenant: str | None, name: str, skill: Skill) -> Skill | None:
        return (await asyncio.to_thread(self._listing, tenant)).by_name.get(name)


def _newest_in(folder: Path) -> dict[str, int]:
    try:
        entries = os.listdir(folder)
    except FileNotFoundError:
        return {}
    newest: dict[str, int] = {}
    for found in filter(None, map(_VERSION.fullmatch, entries)):
        newest[found[1]] = max(int(found[2]), newest.get(found[1], 0))
    return newest


@dataclass(frozen=True)
class SaveTo:
    """A toolkit's `save_to`."""

    place: StoreSource | SavedFolder
    library: SkillSource
    """The toolkit's sources with the saved skills, before any view leaves some out."""

    @classmethod
    def beside(cls, source: SkillSource, given: object, *, has_tenants: bool) -> "SaveTo":
        """Read the option for a toolkit of `source`, or raise `ConfigurationError`."""
        if isinstance(given, StoreSource):
            if has_tenants and given.has_fixed_namespace:
                raise ConfigurationError("Tenants would share their saved skills. Give `save_to` no fixed namespace.")
            is_served = given in origins_in(source)
            return cls(given, source if is_served else Combined(source, given))
        if not isinstance(given, str | os.PathLike) or given == "" or "://" in str(given) or os.path.isfile(given):
            raise ConfigurationError("`save_to` must be a StoreSource, or a folder of this machine.")
        folder = SavedFolder(given)
        return cls(folder, Combined(source, folder))

    async def holders_of(self, name: str, runtime: Runtime[Any], tenant: str | None) -> list[Skill]:
        """Return the skills that have this name for a caller."""
        with asking_as(CallerInfo(tenant)):
            return [skill for skill in await list_source(self.library, runtime) if skill.name == name]

    async def save(self, name: str, files: Mapping[str, bytes], runtime: Runtime[Any], tenant: str | None) -> None:
        """Keep `files` as the newest version of a caller's skill."""
        if isinstance(self.place, StoreSource):
            await self.place.save_for(runtime, tenant, name, files)
        else:
            await asyncio.to_thread(self.place.save, name, files, tenant)
