"""The one-method base of all sources, the decorators that it hands out, and the simplest source."""

from __future__ import annotations

import inspect
import itertools
import logging
import os
import pickle
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cachetools import TTLCache

from langchain_agent_skills._util import LRU, call_maybe_async
from langchain_agent_skills.errors import ConfigurationError, SourceError
from langchain_agent_skills.skill import Listing, Secrets, Skill, make_grant
from langchain_agent_skills.sources.caller import CallerInfo, callback_error, current_caller_info
from langchain_agent_skills.sources.listings import (
    MAX_CALLERS,
    Derived,
    SameSkills,
    first_of_each_name,
    joined,
    room_for_views,
    with_grant,
)

if TYPE_CHECKING:
    from langgraph.runtime import Runtime

    from langchain_agent_skills.sources.tools import ToolLike

logger = logging.getLogger("langchain_agent_skills")
SkillFilter = Callable[[Skill, "Runtime[Any]"], bool | Awaitable[bool]]
CallerTest = Callable[["Runtime[Any]"], bool | Awaitable[bool]]


class SkillSource(ABC):
    """Where skills come from. Subclass it and write `get_skills`.

    The other methods each return a new source and leave this one as it is. `a + b` has the skills of both.

    Example:
        ```python
        class TeamSkills(SkillSource):
            def get_skills(self, runtime):
                return [Skill(row.name, row.description, row.text) for row in rows_of(runtime.context.team)]

        toolkit = SkillToolkit(TeamSkills().cached(60) + DirectorySource("skills"))
        ```
    """

    local_path: Path | None = None
    """The file or folder of this machine that it reads. In a project, a model's changes there are held."""

    @abstractmethod
    def get_skills(self, runtime: Runtime[Any]) -> Iterable[Skill] | Awaitable[Iterable[Skill]]:
        """Return this caller's skills. It may be sync or async, and is called before every model and tool call.

        Return the same `Skill` objects while nothing has changed, and the catalog and index are not made again.

        Args:
            runtime: LangGraph's runtime, with the caller's `context` and `store`.
        """

    def refresh(self) -> None:
        """Forget what is cached, so that the next call has the skills as they are now. It blocks.

        Override it in a source of your own that keeps a copy.

        Raises:
            SourceError: An origin could not be checked. The others were.
        """
        failures = []
        for source in _sources_in(self):
            try:
                source.refresh()
            except SourceError as error:
                failures.append(str(error))
        if failures:
            raise SourceError(" ".join(failures))

    def __add__(self, other: SkillSource) -> SkillSource:
        return Combined(self, other) if isinstance(other, SkillSource) else NotImplemented

    def filtered(self, predicate: SkillFilter) -> SkillSource:
        """Keep the skills that a caller may see. To that caller, the others do not exist.

        Args:
            predicate: A sync or async function of the skill and the runtime, asked for each skill at each call.
                If it raises, the call ends with a `ConfigurationError`.
        """
        return _Filtered(self, predicate)

    def only(self, *names: str) -> SkillSource:
        """Keep the skills with these names. Unlike a predicate, this costs nothing at each call."""
        kept = frozenset(names)

        def keep(listing: Listing) -> Listing:
            skills = [skill for skill in listing if skill.name in kept]
            return Listing(skills, listing.diagnostics)

        return _Mapped(self, keep)

    def deduplicated(self) -> SkillSource:
        """Keep the first skill of each name, with a diagnostic for each different one that it shadows."""
        return _Mapped(self, first_of_each_name)

    def prefixed(self, prefix: str) -> SkillSource:
        """Rename each skill to `prefix-name`, to keep it apart from another source's of that name."""

        def rename(listing: Listing) -> Listing:
            skills = [skill.with_changes(name=f"{prefix}-{skill.name}") for skill in listing]
            return Listing(skills, listing.diagnostics)

        return _Mapped(self, rename)

    def granted(
        self,
        name: str,
        *,
        packages: Iterable[str] = (),
        npm: Iterable[str] = (),
        programs: Iterable[str] = (),
        network: bool | Iterable[str] = False,
        secrets: Secrets | None = None,
        env: Mapping[str, str] | None = None,
        settings: Mapping[str, str] | None = None,
        read: Iterable[str | os.PathLike[str]] = (),
        tools: Iterable[ToolLike] = (),
        home: bool = False,
        when: CallerTest | None = None,
        tenants: bool = False,
    ) -> SkillSource:
        """Allow one skill's runs more than the sandbox does by default. Grants for the same skill add up.

        Args:
            name: The skill's name in this source. If no skill has it, there is a diagnostic.
            packages: Python requirements to install for it.
            npm: npm packages to install for it.
            programs: System programs, such as `ffmpeg`, to fetch from conda-forge if the machine lacks them.
            network: Hosts that it may reach, such as `api.example.com`, `*.example.org` or `127.0.0.1:8000`.
                True gives it the whole network.
            secrets: Credentials by variable name, or a function of the runtime that returns them.
                With hosts, the run sees only a stand-in.
            env: Keys that its scripts must hold themselves, by variable name. Such a script runs apart from
                the model's code, and commands do not get them.
            settings: Plain values by variable name, which commands and the model see too.
            read: More files and folders that it may read.
            tools: Tools or functions that its own scripts may call, with `call-tool` or `skill_tools.call`.
                Such a script runs apart from the model's code, and commands do not get them.
            home: Whether its `HOME` lasts across the conversations of callers with the same tenant and keys.
            when: A sync or async function of the runtime. Only callers for whom it is true get the grant.
            tenants: Whether a tenant's own skill of this name gets the grant too. Anyone who can upload
                a skill can then use what is granted.

        Raises:
            ConfigurationError: A host, a variable or a secret is not valid, or `when` is not a function.

        Example:
            ```python
            source.granted("weather", network=["api.example.com"], when=lambda runtime: runtime.context.is_paying)
            ```
        """
        from langchain_agent_skills.sources.tools import tools_by_name  # it imports LangChain

        if when is not None and not callable(when):
            raise ConfigurationError(f"granted({name!r}) needs a function of the runtime as `when`.")
        grant = make_grant(
            name,
            packages=packages,
            npm=npm,
            programs=programs,
            network=network,
            secrets=secrets,
            env=env,
            read=read,
            home=home,
            tools=tools_by_name(f"granted({name!r}, tools=)", tools),
            settings=settings,
            is_for_some_callers=when is not None,
        )
        return _Mapped(self, with_grant(name, grant, tenants=tenants), when)

    def cached(self, ttl: float = 60, *, key: Callable[[Runtime[Any]], Hashable] | None = None) -> SkillSource:
        """Ask this source at most once in `ttl` seconds for each caller.

        Args:
            ttl: How long an answer is served.
            key: A function of the runtime that tells callers apart. By default they differ when their context,
                user, store or thread does. Tenants never share an answer, whatever it returns.
        """
        return _Cached(self, ttl, key or _caller)


def origins_in(source: SkillSource) -> list[SkillSource]:
    """Return the sources that `source` is made of, without their decorators."""
    return [part for part in _parts_of(source) if not isinstance(part, Combined | _Mapped | _Filtered | _Cached)]


def mapped(source: SkillSource, change: Callable[[Listing], Listing]) -> SkillSource:
    """Return `source` with `change` applied once to each of its listings."""
    return _Mapped(source, change)


def forget_tenant(source: SkillSource, tenant: str) -> None:
    """Drop what every `.cached()` in `source` holds for `tenant`."""
    for part in _parts_of(source):
        if isinstance(part, _Cached):
            part.forget(tenant)


def _parts_of(source: SkillSource) -> Iterator[SkillSource]:
    yield source
    for part in _sources_in(source):
        yield from _parts_of(part)


def _sources_in(source: SkillSource) -> tuple[SkillSource, ...]:
    if isinstance(source, Combined):
        return source._sources
    return (source._source,) if isinstance(source, _Mapped | _Filtered | _Cached) else ()


async def list_source(source: SkillSource, runtime: Runtime[Any]) -> Listing:
    """Ask any source, sync or async, for its skills."""
    skills = await call_maybe_async(source.get_skills, runtime)
    if isinstance(skills, Listing):
        return skills
    if inspect.isgenerator(skills):
        skills = await call_maybe_async(tuple, skills)
    if "_same_skills" not in vars(source):  # a subclass need not call our `__init__`
        vars(source)["_same_skills"] = SameSkills()
    same: SameSkills = vars(source)["_same_skills"]
    return same.listing_of(tuple(skills))


class Combined(SkillSource):
    """The skills of several sources, in order. One that fails costs the others nothing."""

    def __init__(self, *sources: SkillSource) -> None:
        self._sources = sources
        self._joined = Derived()
        self._incomplete: LRU[Listing] = LRU()

    async def get_skills(self, runtime: Runtime[Any]) -> Listing:
        """Return the skills of those that answer.

        Raises:
            SourceError: Every source failed.
        """
        listings, failures = [], []
        for source in self._sources:
            try:
                listings.append(await list_source(source, runtime))
            except ConfigurationError:
                raise
            except SourceError as error:
                failures.append(str(error))
            except Exception as error:
                failures.append(f"{type(source).__name__}: {error!r}.")
        if failures and not listings:
            raise SourceError(" ".join(failures))
        if failures or not listings:  # an error's text may differ each time, so only the latest are kept
            key = (*map(weakref.ref, listings), *failures)
            return self._incomplete.get_or_make(key, lambda: joined(listings, failures))
        return self._joined.get(listings, lambda: joined(listings, failures))


class _Mapped(SkillSource):
    """Applies a change once for each listing, for the callers that pass `when`."""

    def __init__(
        self, source: SkillSource, change: Callable[[Listing], Listing], when: CallerTest | None = None
    ) -> None:
        self._source = source
        self._change = change
        self._when = when
        self._changed = Derived()

    async def get_skills(self, runtime: Runtime[Any]) -> Listing:
        listing = await list_source(self._source, runtime)
        try:
            applies = self._when is None or await call_maybe_async(self._when, runtime)
        except Exception as error:
            raise callback_error("A grant's `when`", error, runtime) from error
        if not applies:
            return listing
        return self._changed.get([listing], lambda: self._change(listing))


class _Filtered(SkillSource):
    def __init__(self, source: SkillSource, predicate: SkillFilter) -> None:
        self._source, self._predicate = source, predicate
        self._views: weakref.WeakKeyDictionary[Listing, LRU[Listing]] = weakref.WeakKeyDictionary()

    async def get_skills(self, runtime: Runtime[Any]) -> Listing:
        listing = await list_source(self._source, runtime)
        try:
            kept = bytes(map(bool, await call_maybe_async(self._judge, listing, runtime)))
        except Exception as error:
            raise callback_error("A skill filter", error, runtime) from error
        if listing not in self._views:
            self._views[listing] = LRU(room_for_views(len(listing)))
        views = self._views[listing]
        return views.get_or_make(kept, lambda: Listing(itertools.compress(listing, kept), listing.diagnostics))

    def _judge(self, listing: Listing, runtime: Runtime[Any]) -> list[Any] | Awaitable[list[Any]]:
        verdicts = [self._predicate(skill, runtime) for skill in listing]
        if set(map(type, verdicts)) <= {bool}:  # the usual case, and far quicker to tell than the next
            return verdicts
        if any(map(inspect.isawaitable, verdicts)):
            return _settled(verdicts)
        return verdicts


async def _settled(verdicts: list[Any]) -> list[Any]:
    try:
        return [await verdict if inspect.isawaitable(verdict) else verdict for verdict in verdicts]
    finally:
        for verdict in filter(inspect.iscoroutine, verdicts):
            verdict.close()


class _Cached(SkillSource):
    def __init__(self, source: SkillSource, ttl: float, key: Callable[[Runtime[Any]], Hashable]) -> None:
        self._source, self._key = source, key
        self._answers: TTLCache[tuple[CallerInfo, Hashable], Listing] = TTLCache(MAX_CALLERS, ttl)
        self._erasures = 0
        self._lock = threading.Lock()

    async def get_skills(self, runtime: Runtime[Any]) -> Listing:
        key = current_caller_info(), self._key(runtime)
        with self._lock:
            listing, erasures = self._answers.get(key), self._erasures
        if listing is None:
            listing = await list_source(self._source, runtime)
            with self._lock:
                if erasures == self._erasures:  # or the answer may hold what was erased meanwhile
                    self._answers[key] = listing
        return listing

    def refresh(self) -> None:
        try:
            super().refresh()
        finally:
            with self._lock:
                self._erasures += 1
                self._answers.clear()

    def forget(self, tenant: str) -> None:
        with self._lock:
            self._erasures += 1
            for key in [key for key in self._answers if key[0].tenant == tenant]:
                self._answers.pop(key, None)
            self._answers.expire()


def _caller(runtime: Runtime[Any]) -> Hashable:
    user = runtime.server_info.user.identity if runtime.server_info and runtime.server_info.user else None
    thread = runtime.execution_info.thread_id if runtime.execution_info else None
    try:
        # Pickled, the context compares by value and is safe from later mutation.
        return pickle.dumps(runtime.context), user, thread, runtime.store
    except (pickle.PicklingError, TypeError, AttributeError):
        return object()  # a caller that cannot be told from others shares nothing


class InMemorySource(SkillSource):
    """A fixed set of `Skill` objects.

    Args:
        *skills: The skills. Of two with one name, the first wins.

    Example:
        ```python
        source = InMemorySource(Skill("greeter", "Greets people.", "Be warm.")).prefixed("team")
        ```
    """

    def __init__(self, *skills: Skill) -> None:
        self._listing = Listing(skills)

    async def get_skills(self, runtime: Runtime[Any]) -> Listing:
        """Return the skills. They are the same for every caller."""
        return self._listing
