"""The one-method base of all sources, and the decorators that it hands out."""

import inspect
import logging
import os
import pickle
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from langgraph.runtime import Runtime, get_runtime
from langgraph.store.base import BaseStore

from langchain_agent_skills._util.bridge import call_maybe_async
from langchain_agent_skills._util.lru import LRU
from langchain_agent_skills.errors import ConfigurationError, SourceError
from langchain_agent_skills.skill.diagnostic import Diagnostic
from langchain_agent_skills.skill.grant import Secrets, make_grant
from langchain_agent_skills.skill.listing import Listing
from langchain_agent_skills.skill.model import Skill

logger = logging.getLogger("langchain_agent_skills")
SkillFilter = Callable[[Skill, Runtime[Any]], bool | Awaitable[bool]]


class SkillSource(ABC):
    """Where skills come from. Subclass it and write `get_skills`."""

    @abstractmethod
    def get_skills(self, runtime: Runtime[Any]) -> Iterable[Skill] | Awaitable[Iterable[Skill]]:
        """Return this caller's skills. It may be sync or async, and is called before every model and tool call."""

    def __add__(self, other: "SkillSource") -> "SkillSource":
        return Combined(self, other) if isinstance(other, SkillSource) else NotImplemented

    def filtered(self, predicate: SkillFilter) -> "SkillSource":
        """Keep the skills for which `predicate(skill, runtime)` holds, asked anew at each call."""
        return _Filtered(self, predicate)

    def only(self, *names: str) -> "SkillSource":
        """Keep the skills with these names. Unlike a predicate, this costs nothing at each call."""
        return _Mapped(self, lambda listing: Listing((s for s in listing if s.name in names), listing.diagnostics))

    def deduplicated(self) -> "SkillSource":
        """Keep the first skill of each name, with a diagnostic for each different one that it shadows."""
        return _Mapped(self, _first_of_each_name)

    def prefixed(self, prefix: str) -> "SkillSource":
        """Rename each skill to `prefix-name`."""

        def rename(listing: Listing) -> Listing:
            return Listing((replace(s, name=f"{prefix}-{s.name}") for s in listing), listing.diagnostics)

        return _Mapped(self, rename)

    def granted(
        self,
        name: str,
        *,
        packages: Iterable[str] = (),
        npm: Iterable[str] = (),
        network: bool | Iterable[str] = False,
        secrets: Secrets | None = None,
        env: Mapping[str, str] | None = None,
        read: Iterable[str | os.PathLike[str]] = (),
        home: bool = False,
    ) -> "SkillSource":
        """Give the skill `name` packages, hosts, secrets, settings, more paths to read, or a lasting home."""
        grant = make_grant(
            name, packages=packages, npm=npm, network=network, secrets=secrets, env=env, read=read, home=home
        )

        def widen(listing: Listing) -> Listing:
            if (chosen := listing.by_name.get(name)) is None:
                unused = Diagnostic("warning", f"No skill named {name!r} took its grant.", "Check the name.")
                return Listing(listing, (*listing.diagnostics, unused))
            return Listing(
                (replace(s, grant=s.grant | grant) if s is chosen else s for s in listing), listing.diagnostics
            )

        return _Mapped(self, widen)

    def cached(self, ttl: float = 60, *, key: Callable[[Runtime[Any]], Hashable] | None = None) -> "SkillSource":
        """Ask this source at most once in `ttl` seconds for each caller.

        Callers differ when their context, user, store or thread does. `key(runtime)` replaces that rule.
        """
        return _Cached(self, ttl, key or _caller)


def origins_in(source: SkillSource) -> list[SkillSource]:
    """Return the sources that `source` is made of, without their decorators."""
    if isinstance(source, Combined):
        return [origin for part in source._sources for origin in origins_in(part)]
    if isinstance(source, _Mapped | _Filtered | _Cached):
        return origins_in(source._source)
    return [source]


def current_runtime(context: Any = None, store: BaseStore | None = None) -> Runtime[Any]:
    """The running graph's runtime, or an empty one outside a graph. Another `context` is another caller."""
    try:
        running = get_runtime() or Runtime()
    except (RuntimeError, KeyError):
        running = Runtime()
    running = running if store is None else running.override(store=store)
    return running if context is None else Runtime(context=context, store=running.store)


def callback_error(what: str, error: Exception, runtime: Runtime[Any]) -> ConfigurationError:
    """Report that an application's function of the runtime raised, which a missing context often explains."""
    advice = " This call has no context: pass `context=`." if runtime.context is None else ""
    return ConfigurationError(f"{what} raised {error!r}.{advice}")


async def list_source(source: SkillSource, runtime: Runtime[Any]) -> Listing:
    """Ask any source, sync or async, for its skills."""
    skills = await call_maybe_async(source.get_skills, runtime)
    if isinstance(skills, Listing):
        return skills
    if inspect.isgenerator(skills):
        skills = await call_maybe_async(tuple, skills)
    return _listing_of(source, tuple(skills))


def _listing_of(source: SkillSource, skills: tuple[Skill, ...], diagnostics: tuple[Diagnostic, ...] = ()) -> Listing:
    """Return the same `Listing` whenever a source gives the same skill objects."""
    memo: LRU[Listing] = vars(source).setdefault("_listings", LRU())
    return memo.get_or_make((skills, diagnostics), lambda: Listing(skills, diagnostics))


class Combined(SkillSource):
    """The skills of several sources, in order. One that fails costs the others nothing."""

    def __init__(self, *sources: SkillSource) -> None:
        self._sources = sources
        self._joined: LRU[Listing] = LRU()

    async def get_skills(self, runtime: Runtime[Any]) -> Listing:
        parts: list[Listing | str] = []
        for source in self._sources:
            try:
                parts.append(await list_source(source, runtime))
            except ConfigurationError:
                raise
            except Exception as error:
                parts.append(str(error) if isinstance(error, SourceError) else f"{type(source).__name__}: {error!r}.")
        if parts and all(isinstance(part, str) for part in parts):
            raise SourceError(" ".join(map(str, parts)))
        return self._joined.get_or_make(tuple(parts), lambda: _join(parts))


def _join(parts: list[Listing | str]) -> Listing:
    listings = [part for part in parts if isinstance(part, Listing)]
    failures = [Diagnostic("error", part, "Its skills are left out.") for part in parts if isinstance(part, str)]
    for failure in failures:
        logger.warning("%s", failure)
    diagnostics = [*failures, *(diagnostic for listing in listings for diagnostic in listing.diagnostics)]
    return Listing((skill for listing in listings for skill in listing), diagnostics)


class _Mapped(SkillSource):
    """Applies a change that does not depend on the caller, once for each listing."""

    def __init__(self, source: SkillSource, change: Callable[[Listing], Listing]) -> None:
        self._source, self._change = source, change
        self._changed: LRU[Listing] = LRU()

    async def get_skills(self, runtime: Runtime[Any]) -> Listing:
        listing = await list_source(self._source, runtime)
        return self._changed.get_or_make(listing, lambda: self._change(listing))


def _first_of_each_name(listing: Listing) -> Listing:
    if len(listing.by_name) == len(listing):
        return listing
    winners: dict[str, Skill] = {}
    diagnostics = list(listing.diagnostics)
    # A server chooses its skills' names, so it may never take one from the application, wherever it is listed.
    for skill in sorted(listing, key=lambda skill: skill.needs_approval):
        winner = winners.setdefault(skill.name, skill)
        if winner is skill or (skill.path and skill.path == winner.path):
            continue
        outcome = "shadowed by"
        if skill.needs_approval:
            qualified = f"{skill.origin}/{skill.name}"
            winners.setdefault(qualified, replace(skill, name=qualified))
            outcome = f"listed as {qualified!r} beside"
        message = f"{skill.name!r} from {_place(skill)} is {outcome} the one from {_place(winner)}."
        diagnostics.append(Diagnostic("warning", message, "Use `prefixed()` to keep them apart.", skill.path))
    return Listing(winners.values(), diagnostics)


def _place(skill: Skill) -> str:
    return str(skill.origin or skill.path or "code")


class _Filtered(SkillSource):
    def __init__(self, source: SkillSource, predicate: SkillFilter) -> None:
        self._source, self._predicate = source, predicate

    async def get_skills(self, runtime: Runtime[Any]) -> Listing:
        listing = await list_source(self._source, runtime)
        try:
            verdicts = await call_maybe_async(self._judge, listing, runtime)
        except Exception as error:
            raise callback_error("A skill filter", error, runtime) from error
        kept = tuple(skill for skill, verdict in zip(listing, verdicts, strict=True) if verdict)
        return _listing_of(self, kept, listing.diagnostics)

    def _judge(self, listing: Listing, runtime: Runtime[Any]) -> list[Any] | Awaitable[list[Any]]:
        verdicts = [self._predicate(skill, runtime) for skill in listing]
        is_async = not {bool}.issuperset(map(type, verdicts)) and any(map(inspect.isawaitable, verdicts))
        return _settled(verdicts) if is_async else verdicts


async def _settled(verdicts: list[Any]) -> list[Any]:
    try:
        return [await verdict if inspect.isawaitable(verdict) else verdict for verdict in verdicts]
    finally:
        for verdict in filter(inspect.iscoroutine, verdicts):
            verdict.close()


class _Cached(SkillSource):
    def __init__(self, source: SkillSource, ttl: float, key: Callable[[Runtime[Any]], Hashable]) -> None:
        self._source, self._ttl, self._key = source, ttl, key
        self._entries: LRU[tuple[float, Listing]] = LRU(1024)

    async def get_skills(self, runtime: Runtime[Any]) -> Listing:
        key = self._key(runtime)
        entry = self._entries.get(key)
        if entry is None or time.monotonic() - entry[0] >= self._ttl:
            entry = self._entries.put(key, (time.monotonic(), await list_source(self._source, runtime)))
        return entry[1]


def _caller(runtime: Runtime[Any]) -> Hashable:
    user = runtime.server_info.user.identity if runtime.server_info and runtime.server_info.user else None
    thread = runtime.execution_info.thread_id if runtime.execution_info else None
    try:
        # Pickled, the context compares by value and is safe from later mutation.
        return pickle.dumps(runtime.context), user, thread, runtime.store
    except (pickle.PicklingError, TypeError, AttributeError):
        return object()  # a caller that cannot be told from others shares nothing
