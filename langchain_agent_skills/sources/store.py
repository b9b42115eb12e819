"""Skills in a LangGraph store, under a namespace that may depend on the caller."""

import asyncio
import base64
import io
import os
import re
import uuid
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from langgraph.runtime import Runtime
from langgraph.store.base import BaseStore, Item

from langchain_agent_skills._util.bridge import call_maybe_async, run_sync
from langchain_agent_skills._util.lru import LRU
from langchain_agent_skills.errors import ConfigurationError, SourceError
from langchain_agent_skills.skill.diagnostic import Diagnostic
from langchain_agent_skills.skill.export import export_files
from langchain_agent_skills.skill.files import skill_file_in
from langchain_agent_skills.skill.listing import Listing
from langchain_agent_skills.skill.model import Skill
from langchain_agent_skills.skill.parsing import read_skill
from langchain_agent_skills.sources.base import SkillSource, callback_error, current_runtime
from langchain_agent_skills.sources.remote import RemoteSource
from langchain_agent_skills.sources.scan import Scan
from langchain_agent_skills.sources.unpack import MAX_FILES, check_limits, safe_parts, unpack
from langchain_agent_skills.sources.version_cache import VersionCache, fingerprint

FORMAT = 1
MAX_SKILL_BYTES = 64 * 2**20
_INDEX, _CONTENT = "skill-index", "skill-content"
_PAGE = 10_000
_TENANTS = 4096
_IDLE_WAIT_SECONDS = 0.2
Namespace = tuple[str, ...]
Storable = Skill | str | os.PathLike[str]
# The last write to each namespace, so that every source in this process sees it at once.
_writes: LRU[object] = LRU(_TENANTS)


class StoreSource(SkillSource):
    """The skills under `namespace` in `store`, or else in the graph's own store.

    `namespace` is a tuple of labels, or a function of the runtime that returns one. The methods that write
    act for the running graph's caller, or for the one with the given `context` and `store`.
    """

    def __init__(
        self,
        store: BaseStore | None = None,
        namespace: str | Sequence[str] | Callable[[Runtime[Any]], Any] = ("skills",),
        *,
        refresh: float = 2,
        timeout: float = 60,
    ) -> None:
        self._store, self._namespace = store, namespace
        self._refresh, self._timeout = refresh, timeout
        self._copies: LRU[_Copy] = LRU(_TENANTS)

    async def get_skills(self, runtime: Runtime[Any]) -> Listing:
        store, namespace = await self._locate(runtime)
        copy = self._copies.get_or_make(
            (id(store), namespace), lambda: _Copy(store, namespace, self._refresh, self._timeout)
        )
        if (write := _writes.get(namespace)) is not copy.write:
            copy.expire()
            copy.write = write
        return await copy.get_skills(runtime)

    def put(self, skill: Storable, *, context: Any = None, store: BaseStore | None = None) -> None:
        """Add or replace one whole skill: a folder, or a `Skill` that holds no functions."""
        _put(*run_sync(self._locate(current_runtime(context, store))), skill)

    async def aput(self, skill: Storable, *, context: Any = None, store: BaseStore | None = None) -> None:
        await asyncio.to_thread(_put, *await self._locate(current_runtime(context, store)), skill)

    def delete(self, name: str, *, context: Any = None, store: BaseStore | None = None) -> None:
        """Remove a skill, if it is there."""
        _delete(*run_sync(self._locate(current_runtime(context, store))), name)

    async def adelete(self, name: str, *, context: Any = None, store: BaseStore | None = None) -> None:
        await asyncio.to_thread(_delete, *await self._locate(current_runtime(context, store)), name)

    async def _locate(self, runtime: Runtime[Any]) -> tuple[BaseStore, Namespace]:
        store = runtime.store if self._store is None else self._store
        if store is None:
            raise ConfigurationError("StoreSource has no store. Pass one to it, or `store=` to the agent.")
        try:
            found = await call_maybe_async(self._namespace, runtime) if callable(self._namespace) else self._namespace
            labels = (found,) if isinstance(found, str) else tuple(found)
        except Exception as error:
            raise callback_error("The store's namespace", error, runtime) from error
        # A missing tenant must not become a shared one called "None".
        if not labels or not all(isinstance(label, str) and label for label in labels):
            raise ConfigurationError(f"A namespace is one or more labels of non-empty text, not {labels!r}.")
        return store, tuple(map(_escape, labels))


def _escape(text: str) -> str:
    """Stores refuse NUL, and the dots of a tenant such as `ann@example.com`."""
    return re.sub(r"[%.\0]", lambda found: f"%{ord(found[0]):02X}", text)


def _put(store: BaseStore, namespace: Namespace, skill: Storable) -> None:
    skill = skill if isinstance(skill, Skill) else _read_folder(Path(skill).expanduser().absolute())
    files = export_files(skill)
    check_limits(len(files), sum(map(len, files.values())), MAX_FILES, MAX_SKILL_BYTES)
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr("/".join(safe_parts(name)), data)
    # The skill is one item, so no reader sees half of it. The small index item then says that it changed.
    content = {"format": FORMAT, "zip": base64.b64encode(packed.getvalue()).decode()}
    for kind, value in ((_CONTENT, content), (_INDEX, {"format": FORMAT, "revision": uuid.uuid4().hex})):
        store.put((*namespace, kind), _escape(skill.name), value, index=False, ttl=None)
    _writes.put(namespace, object())


def _delete(store: BaseStore, namespace: Namespace, name: str) -> None:
    for kind in (_INDEX, _CONTENT):
        store.delete((*namespace, kind), _escape(name))
    _writes.put(namespace, object())


def _read_folder(path: Path) -> Skill:
    file = path if path.is_file() else skill_file_in(path)
    skill, diagnostics = read_skill(file) if file else (None, [])
    if skill is None:
        raise SourceError(str(diagnostics[0]) if diagnostics else f"There is no SKILL.md in {path}.")
    return skill


class _Copy(RemoteSource):
    """One namespace. Its thread calls the store's sync methods, which async stores pass to their own loop."""

    def __init__(self, store: BaseStore, namespace: Namespace, refresh: float, timeout: float) -> None:
        super().__init__("store:" + "/".join(map(unquote, namespace)), refresh=refresh, timeout=timeout)
        self.write = _writes.get(namespace)
        self._store, self._namespace = store, namespace
        self._versions = VersionCache("store", namespace)
        self._known: tuple[dict[str, tuple[str, Listing]], Listing] = {}, Listing()

    def _patience(self, overdue: float) -> float:
        # A tenant who comes back expects what was uploaded meanwhile, and a sound store answers in milliseconds.
        return _IDLE_WAIT_SECONDS if overdue > self._interval and not self._error else 0

    def _fetch(self) -> Listing:
        known, listing = self._known
        found = {}
        for key, item in sorted(self._index(known).items()):
            version = fingerprint(key, item.value)
            is_known = key in known and known[key][0] == version and (not known[key][1] or self._versions.has(version))
            found[key] = known[key] if is_known else (version, self._load(item, version))
        if found != known:
            parts = [part for _, part in found.values()]
            listing = Listing((s for part in parts for s in part), (d for part in parts for d in part.diagnostics))
            self._known = found, listing
            with self._versions.staging(self._timeout) as staging:
                self._versions.remove_unused(staging)
        return listing

    def _index(self, known: dict[str, Any]) -> dict[str, Item]:
        index = (*self._namespace, _INDEX)
        items: dict[str, Item] = {}
        offset = 0
        # Only an empty page is the last, since a store may cap the limit.
        while page := self._search(index, offset):
            items |= {item.key: item for item in page if tuple(item.namespace) == index}  # search is by prefix
            offset += len(page)
        # A write between two pages shifts the items, so only `get` can say that one is gone.
        return items | {key: item for key in known.keys() - items.keys() if (item := self._store.get(index, key))}

    def _search(self, index: Namespace, offset: int, attempts: int = 5) -> Sequence[Item]:
        try:
            return self._store.search(index, limit=_PAGE, offset=offset)
        except RuntimeError:  # `InMemoryStore` walks a dict that another thread may be adding to
            if attempts == 1:
                raise
            return self._search(index, offset, attempts - 1)

    def _load(self, item: Item, version: str) -> Listing:
        name = unquote(item.key)
        if not self._versions.has(version):
            content = self._store.get((*self._namespace, _CONTENT), item.key)
            if content is None:  # deleted meanwhile
                return Listing()
            try:
                self._unpack(content.value, name, version)
            except OSError:
                raise  # the disk's fault, not the skill's
            except Exception as error:
                message = f"Skipped {name!r} in {self.origin}: {self._explain(error)}"
                return Listing((), [Diagnostic("error", message, "Put it again, or upgrade this package.")])
        found = Scan(self._versions.path / version).listing
        root = min(found, key=lambda skill: len(str(skill.path)), default=None)
        # A skill nested in this one is only its files: it was never put, and could not be deleted.
        return Listing([replace(root, name=name, origin=self.origin, nested=())] if root else [], found.diagnostics)

    def _unpack(self, value: dict[str, Any], name: str, version: str) -> None:
        if value.get("format") != FORMAT:
            raise SourceError(f"Its format is {value.get('format')!r}, and this version reads {FORMAT}.")
        with self._versions.staging(self._timeout) as staging:
            (staging / "zip").write_bytes(base64.b64decode(value["zip"]))
            self._versions.add(version, unpack(staging / "zip", name, max_files=MAX_FILES, max_bytes=MAX_SKILL_BYTES))
