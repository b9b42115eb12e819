"""`StoreSource`: which namespace a caller reads and writes."""

import asyncio
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any

from langgraph.runtime import Runtime
from langgraph.store.base import BaseStore

from langchain_agent_skills._util import LRU, call_maybe_async, run_sync
from langchain_agent_skills.errors import ConfigurationError
from langchain_agent_skills.skill import Diagnostic, Listing
from langchain_agent_skills.sources.base import SkillSource
from langchain_agent_skills.sources.caller import callback_error, current_caller_info, current_runtime
from langchain_agent_skills.sources.fetched import fingerprint, remove_caches
from langchain_agent_skills.sources.store import items
from langchain_agent_skills.sources.store.copy import LibraryCopy, cache_label
from langchain_agent_skills.sources.store.items import Library, Namespace, escape
from langchain_agent_skills.sources.store.upload import Storable, prepare

_MAX_COPIES = 16_384
_MAX_TOOLKITS = 64
_CONTEXT_IGNORED = (
    "`context=` would be ignored, and every caller would share this skill. Pass `tenant=` instead, or first give "
    "this source to a SkillToolkit that has `tenant=`, or make its `namespace` a function of the runtime."
)
# The last write to each namespace, so that every source in this process sees it at once.
_writes: LRU[object] = LRU(_MAX_COPIES)


class StoreSource(SkillSource):
    """Skills in a LangGraph store, which can be added and removed while agents run.

    A load, read or run first confirms with the store that the skill is still there. Only the catalog can be stale.

    Args:
        store: The default is the running graph's.
        namespace: A tuple of labels, or a function of the runtime that returns one. With none, each tenant of the
            toolkit has its own skills, and a toolkit with no `tenant=` uses `("skills",)`.
        refresh: The seconds between checks for other processes' writes.
        timeout: The most seconds that the store may take.

    Example:
        ```python
        stored = StoreSource(store)
        toolkit = SkillToolkit("skills", stored, tenant=lambda runtime: runtime.context["org"])
        diagnostics = stored.put(uploaded_zip, tenant="acme")
        ```
    """

    def __init__(
        self,
        store: BaseStore | None = None,
        namespace: str | Sequence[str] | Callable[[Runtime[Any]], Any] | None = None,
        *,
        refresh: float = 2,
        timeout: float = 60,
    ) -> None:
        self._store = store
        self._namespace = namespace
        self._refresh = refresh
        self._timeout = timeout
        self._refreshes = 0
        self._tenant_functions: deque[Callable[[Runtime[Any]], Awaitable[str | None]]] = deque(maxlen=_MAX_TOOLKITS)
        self._last_store: BaseStore | None = None
        self._copies_by_tenant: LRU[LRU[LibraryCopy]] = LRU(_MAX_COPIES)
        self._erasure_lock = threading.Lock()
        self._latest_erasure: str | None = None
        self._erasures_seen: set[tuple[str, str]] = set()

    async def get_skills(self, runtime: Runtime[Any]) -> Listing:
        """Return the skills in the caller's namespace.

        Raises:
            ConfigurationError: There is no store, or the namespace cannot be worked out.
            SourceError: The store has never answered.
        """
        copy = await self._copy_for(runtime, current_caller_info().tenant)
        write = _writes.get(copy.library.namespace)
        if write is not copy.last_write or copy.refreshes != self._refreshes:
            copy.expire()
            copy.last_write, copy.refreshes = write, self._refreshes
        return await copy.get_skills(runtime)

    def refresh(self) -> None:
        """Make each caller's next call wait for a new look at the store."""
        self._refreshes += 1

    def put(
        self, skill: Storable, *, tenant: str | None = None, context: Any = None, store: BaseStore | None = None
    ) -> list[Diagnostic]:
        """Add a skill, or replace the whole skill of that name. Readers see the old version or the new.

        Inside a graph, it acts for the running caller unless told otherwise.

        Args:
            skill: A skill's folder; a `Skill` with no functions; or a zip or tar file, as a path or bytes, all of
                whose skills are put. Up to 64 MiB.
            tenant: Whose skill it is, if this source has no namespace of its own.
            context: The context from which the toolkit's `tenant`, or this source's `namespace`, finds the caller.
            store: Needed outside a graph, if this source has no store of its own.

        Returns:
            What was repaired or left out, with file, line and fix.

        Raises:
            SourceError: It holds no usable skill, or passes a limit. Nothing is stored.
            ConfigurationError: `tenant` or `context` is missing, or would be ignored.
        """
        return run_sync(self.aput(skill, tenant=tenant, context=context, store=store))

    async def aput(
        self, skill: Storable, *, tenant: str | None = None, context: Any = None, store: BaseStore | None = None
    ) -> list[Diagnostic]:
        """Like `put`, for async code."""
        copy = await self._copy_to_write(tenant, context, store)
        upload = await asyncio.to_thread(prepare, skill, copy.versions, self._timeout)
        try:
            for name, archive in upload.archives.items():
                await asyncio.to_thread(copy.library.write, escape(name), archive)
        finally:
            _writes.put(copy.library.namespace, object())
        return upload.diagnostics

    def saved_versions(
        self, name: str, *, tenant: str | None = None, context: Any = None, store: BaseStore | None = None
    ) -> list[bytes]:
        """Return every version of a skill that agents have saved, as zip files, oldest first. It blocks.

        Args:
            name: The skill's name.
            tenant: As for `put`.
            context: As for `put`.
            store: As for `put`.
        """
        return run_sync(self._copy_to_write(tenant, context, store)).library.saved_versions(escape(name))

    async def save_for(self, runtime: Runtime[Any], tenant: str | None, name: str, files: Mapping[str, bytes]) -> None:
        """Keep a skill that a caller's agent has written. The tool `save_skill` calls this itself."""
        library = (await self._copy_for(runtime, tenant)).library
        archive = await asyncio.to_thread(items.zipped, files)
        try:
            await asyncio.to_thread(library.write, escape(name), archive, by_agent=True)
        finally:
            _writes.put(library.namespace, object())

    def delete(
        self, name: str, *, tenant: str | None = None, context: Any = None, store: BaseStore | None = None
    ) -> None:
        """Remove a skill from the store and the cache, if it is there. No worker loads or runs it afterwards.

        Args:
            name: The skill's name as it was put, with no prefix.
            tenant: As for `put`.
            context: As for `put`.
            store: As for `put`.

        Raises:
            ConfigurationError: `tenant` or `context` is missing, or would be ignored.
        """
        run_sync(self.adelete(name, tenant=tenant, context=context, store=store))

    async def adelete(
        self, name: str, *, tenant: str | None = None, context: Any = None, store: BaseStore | None = None
    ) -> None:
        """Like `delete`, for async code."""
        copy = await self._copy_to_write(tenant, context, store)
        try:
            await asyncio.to_thread(copy.library.delete, escape(name))
        finally:
            _writes.put(copy.library.namespace, object())
        await asyncio.to_thread(copy.remove_from_cache, escape(name))

    def erase(self, tenant: str, *, store: BaseStore | None = None) -> None:
        """Remove a tenant's skills, and make every worker drop its copies. `SkillToolkit.erase` calls this.

        A namespace that you chose may be shared by several tenants, so there only the copies go.

        Args:
            tenant: The tenant, as the toolkit's `tenant` names it.
            store: Needed outside a graph, if this source has no store of its own and has not used one yet.

        Raises:
            ConfigurationError: There is no store, or `tenant` is empty.
        """
        run_sync(self.aerase(tenant, store=store))

    async def aerase(self, tenant: str, *, store: BaseStore | None = None) -> None:
        """Like `erase`, for async code."""
        tenant = _tenant_name(tenant)
        if self.has_fixed_namespace:
            return
        runtime = current_runtime(store=store)
        await asyncio.to_thread(self._erase, self._store_of(runtime, fallback=self._last_store), tenant)

    def use_tenants(self, tenant_of: Callable[[Runtime[Any]], Awaitable[str | None]]) -> None:
        """Learn how a toolkit finds a caller's tenant, for `put` and `delete`. The toolkit calls this itself."""
        self._tenant_functions.append(tenant_of)

    @property
    def has_fixed_namespace(self) -> bool:
        """Whether every caller has the same skills."""
        return self._namespace is not None and not callable(self._namespace)

    def _store_of(self, runtime: Runtime[Any], fallback: BaseStore | None = None) -> BaseStore:
        for store in (self._store, runtime.store, fallback):
            if store is not None:
                self._last_store = store
                return store
        raise ConfigurationError("StoreSource has no store. Pass one to it, or `store=` to the agent or to this call.")

    async def _copy_for(self, runtime: Runtime[Any], tenant: str | None) -> LibraryCopy:
        if self.has_fixed_namespace:
            tenant = None  # every tenant shares it, so its skills are the application's
        library = Library(self._store_of(runtime), await self._namespace_of(runtime, tenant))
        if tenant is None and callable(self._namespace):
            tenant = "/".join(library.namespace)  # it depends on the caller, so its skills are not the application's

        def make() -> LibraryCopy:
            drop_erased = partial(self._drop_erased_tenants, library.store)
            return LibraryCopy(library, tenant, drop_erased, refresh=self._refresh, timeout=self._timeout)

        copies = self._copies_by_tenant.get_or_make(fingerprint(tenant), lambda: LRU(_MAX_COPIES))
        return copies.get_or_make((id(library.store), library.namespace), make)

    async def _namespace_of(self, runtime: Runtime[Any], tenant: str | None) -> Namespace:
        if self._namespace is None:
            return _default_namespace(tenant)
        try:
            found = await call_maybe_async(self._namespace, runtime) if callable(self._namespace) else self._namespace
            labels = (found,) if isinstance(found, str) else tuple(found)
        except Exception as error:
            raise callback_error("The store's namespace", error, runtime) from error
        # A missing tenant must not become a shared one called "None".
        if not labels or not all(isinstance(label, str) and label for label in labels):
            raise ConfigurationError(f"A namespace is one or more labels of non-empty text, not {labels!r}.")
        return tuple(map(escape, labels))

    async def _copy_to_write(self, tenant: str | None, context: Any, store: BaseStore | None) -> LibraryCopy:
        """Find where a write goes. An argument that would make no difference is refused, not ignored."""
        if tenant is not None and self._namespace is not None:
            raise ConfigurationError("`tenant=` would be ignored, because this StoreSource has a namespace of its own.")
        if tenant is not None and context is not None:
            raise ConfigurationError("Pass `tenant=` or `context=`, not both.")
        uses_context = callable(self._namespace) or (self._namespace is None and self._tenant_functions)
        if context is not None and not uses_context:
            raise ConfigurationError(_CONTEXT_IGNORED)

        runtime = current_runtime(context, store)
        if tenant is not None:
            return await self._copy_for(runtime, _tenant_name(tenant))
        if self._tenant_functions and not self.has_fixed_namespace:
            return await self._copy_for(runtime, await self._tenant_of(runtime))
        return await self._copy_for(runtime, None)

    async def _tenant_of(self, runtime: Runtime[Any]) -> str | None:
        tenants = {await tenant_of(runtime) for tenant_of in tuple(self._tenant_functions)}
        if len(tenants) > 1:
            raise ConfigurationError("The toolkits that use this StoreSource name different tenants. Pass `tenant=`.")
        return tenants.pop()

    def _erase(self, store: BaseStore, tenant: str) -> None:
        if self._namespace is None:
            Library(store, _default_namespace(tenant)).delete_all()
            _writes.put(_default_namespace(tenant), object())
        items.record_erasure(store, fingerprint(tenant))
        self._drop_erased_tenants(store)

    def _drop_erased_tenants(self, store: BaseStore) -> None:
        """Drop the copies of tenants that any worker has erased. They will never call to find that out."""
        latest = items.latest_erasure(store)
        with self._erasure_lock:
            if latest in (None, self._latest_erasure):
                return
            erasures = items.erasures(store)
            for tenant_hash, _ in erasures - self._erasures_seen:
                self._copies_by_tenant.drop(tenant_hash)
                remove_caches(cache_label(tenant_hash))
            self._erasures_seen |= erasures
            self._latest_erasure = latest


def _default_namespace(tenant: str | None) -> Namespace:
    if tenant is None:
        return ("skills",)
    return ("skills", "tenants", escape(tenant))


def _tenant_name(tenant: object) -> str:
    if tenant in (None, ""):
        raise ConfigurationError(f"A tenant needs a name, not {tenant!r}.")
    return str(tenant)
