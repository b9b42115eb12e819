"""One worker's copy of the skills in one namespace."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import unquote

from langchain_agent_skills.errors import SourceError
from langchain_agent_skills.skill import Diagnostic, Listing, Skill
from langchain_agent_skills.sources.fetched import MAX_FILES, RemoteSource, VersionCache, fingerprint, successor, unpack
from langchain_agent_skills.sources.folder import Scan
from langchain_agent_skills.sources.store.items import MAX_SKILL_BYTES, Library, archive_in, check_format, is_saved

_IDLE_WAIT_SECONDS = 0.2
# A script that started before its skill was replaced may still be reading the old files.
_REPLACED_KEPT_SECONDS = 3600


def cache_label(tenant_hash: str) -> str:
    """Return the label of the caches that hold this tenant's skills."""
    return f"store-{tenant_hash}"


@dataclass(frozen=True)
class _Fetched:
    version: str
    skill: Skill | None
    diagnostics: tuple[Diagnostic, ...] = ()


class LibraryCopy(RemoteSource):
    """The skills of one namespace, unpacked in the cache.

    It calls the store's sync methods on threads. An async store passes them to its own event loop.

    Args:
        library: The namespace.
        tenant: Whose skills they are, or None if they are the application's.
        drop_erased_tenants: Called, blocking, before each check of a tenant's namespace.
    """

    def __init__(
        self,
        library: Library,
        tenant: str | None,
        drop_erased_tenants: Callable[[], None],
        *,
        refresh: float,
        timeout: float,
    ) -> None:
        super().__init__("store:" + "/".join(map(unquote, library.namespace)), refresh=refresh, timeout=timeout)
        self.library = library
        self.versions = VersionCache(cache_label(fingerprint(tenant)), library.namespace)
        self.last_write: object = None
        """The write by this process that the copy last caught up with."""
        self.refreshes = 0
        """How many calls of its source's `refresh` it has caught up with."""
        self._tenant = tenant
        self._drop_erased_tenants = drop_erased_tenants
        self._known: tuple[dict[str, _Fetched], Listing] | None = None

    def _patience(self, overdue: float) -> float:
        # A tenant who comes back expects what was uploaded meanwhile, and a sound store answers in milliseconds.
        was_idle = overdue > self._interval
        return _IDLE_WAIT_SECONDS if was_idle and not self._error else 0

    def _fetch(self) -> Listing:
        if self._tenant is not None:
            self._drop_erased_tenants()
        known, listing = self._known or ({}, Listing())
        index = self.library.index()
        # A write between two pages shifts the items, so only asking for a skill can show that it is gone.
        rechecked = {key: self.library.index_item(key) for key in known.keys() - index.keys()}
        found = {}
        for key, item in sorted((index | rechecked).items()):
            fetched = self._get(key, item, known.get(key))
            if fetched is not None:
                found[key] = fetched

        has_changed = self._known is None or found != known
        if has_changed:
            skills = [fetched.skill for fetched in found.values() if fetched.skill]
            diagnostics: list[Diagnostic] = []
            for each in found.values():
                diagnostics += each.diagnostics
            listing = Listing(skills, diagnostics)
            self._known = found, listing
        self._remove_old_versions(found, has_changed)
        return listing

    def _remove_old_versions(self, found: dict[str, _Fetched], has_changed: bool) -> None:
        """Remove the versions of deleted skills at once, and replaced versions when they have gone unused."""
        current = {fetched.version for fetched in found.values()}
        listed_skills = {_skill_of(version) for version in current}
        old = []
        for version in set(self.versions.versions()) - current:
            is_deleted = has_changed and _skill_of(version) not in listed_skills
            if is_deleted or self.versions.is_unused(version, _REPLACED_KEPT_SECONDS):
                old.append(version)
        self._remove(old)

    def remove_from_cache(self, key: str) -> None:
        """Remove every cached version of a skill. It blocks."""
        self._remove([version for version in self.versions.versions() if _skill_of(version) == fingerprint(key)])

    def _remove(self, versions: list[str]) -> None:
        if versions:
            with self.versions.staging(self._timeout) as staging:
                self.versions.remove(versions, staging)

    def _get(self, key: str, index: dict[str, Any] | None, known: _Fetched | None) -> _Fetched | None:
        """Return the skill that `index` names, or the one that has replaced it since, or None if it is gone."""
        while index is not None:
            version = _version(key, index)
            if known and known.version == version and (known.skill is None or self.versions.has(version)):
                return known
            try:
                check_format(index)
            except SourceError as error:
                return self._unusable(key, version, error)
            if self.versions.has(version):
                return self._read(key, version, index)
            content = self.library.read(key, index)
            if content is not None:
                return self._add(key, version, index, content)
            newer = self.library.index_item(key)
            index = None if newer == index else newer
        return None

    def _add(self, key: str, version: str, index: dict[str, Any], content: dict[str, Any]) -> _Fetched:
        with self.versions.staging(self._timeout) as staging:
            try:
                (staging / "zip").write_bytes(archive_in(content))
                unpacked = unpack(staging / "zip", unquote(key), max_files=MAX_FILES, max_bytes=MAX_SKILL_BYTES)
            except (SourceError, ValueError, KeyError, TypeError) as error:
                return self._unusable(key, version, error)
            self.versions.add(version, unpacked, staging)
        return self._read(key, version, index)

    def _unusable(self, key: str, version: str, error: Exception) -> _Fetched:
        message = f"Skipped {unquote(key)!r} in {self.origin}: {self._explain(error)}"
        return _Fetched(version, None, (Diagnostic("error", message, "Put it again, or upgrade this package."),))

    def _read(self, key: str, version: str, index: dict[str, Any]) -> _Fetched:
        found = Scan(self.versions.folder() / version).listing
        if not found:
            return _Fetched(version, None, found.diagnostics)
        outermost = min(found, key=lambda skill: len(str(skill.path)))
        skill = outermost.with_changes(
            name=unquote(key),
            origin=self.origin,
            is_foreign=True,
            is_saved=is_saved(index),
            tenant=self._tenant,
            nested=(),  # a skill inside this one is only its files: it was never put, and could not be deleted
            neighbours=(),
            has_script_files=any(skill.has_scripts for skill in found),
            confirm=partial(self._confirm, key, version),
        )
        return _Fetched(version, skill, found.diagnostics)

    async def _confirm(self, key: str, version: str, skill: Skill) -> Skill | None:
        """Return the skill as the store has it now. With no answer from the store, nothing is loaded or run."""
        try:
            async with asyncio.timeout(self._timeout):
                return await asyncio.to_thread(self._newest, key, version, skill)
        except Exception as error:
            message = f"Could not confirm that {skill.name!r} is still in {self.origin}: {self._explain(error)}"
            raise SourceError(message) from None

    def _newest(self, key: str, version: str, skill: Skill) -> Skill | None:
        self.versions.doubt(version)
        fetched = self._get(key, self.library.index_item(key), _Fetched(version, skill))
        if fetched is not None and fetched.skill is skill:
            return skill
        self.expire()
        if fetched is None:
            self.remove_from_cache(key)
            return None
        if fetched.skill is None:  # replaced by something that this release cannot read
            return None
        return successor(skill, fetched.skill)


def _version(key: str, index: dict[str, Any]) -> str:
    return f"{fingerprint(key)}-{fingerprint(sorted(index.items()))[:16]}"


def _skill_of(version: str) -> str:
    return version.partition("-")[0]
