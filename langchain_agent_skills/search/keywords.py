"""BM25 over names, descriptions, tags and bodies."""

import math
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tantivy import Occur, Query, Searcher

from langchain_agent_skills._util import call_maybe_async
from langchain_agent_skills.search.shards import DiskShard, MemoryShard, Shard
from langchain_agent_skills.search.words import Term, schema, terms_of
from langchain_agent_skills.skill import Library, Listing, Skill, StoredSkill

# A caller with this few of a shard's skills is searched by their keys. Otherwise others' hits are skipped.
_FEW = 256
# Words that match this many documents in all are as many as a turn can afford. The commonest, which say least, go.
_MAX_MATCHES = 40_000
_LEAST_TERMS = 4
_SMALL = 4_000  # up to this many documents, counting matches would cost more than it saves


@dataclass(frozen=True, slots=True)
class _Part:
    """The skills that one listing has in one shard. It stays small, because each tenant may have its own."""

    shard: Shard
    size: int
    keys: list[int] | None
    """Their keys, if they are few."""
    renamed: Mapping[int, str]
    """The names of those that were indexed under another, by key."""


class KeywordIndex:
    """An `Index` of words. A tenant's own skills are never written to disk, and never sway another's ranking."""

    def __init__(self) -> None:
        self._on_disk: weakref.WeakKeyDictionary[Library, DiskShard] = weakref.WeakKeyDictionary()
        self._application = MemoryShard()
        self._of_tenant: weakref.WeakValueDictionary[str, MemoryShard] = weakref.WeakValueDictionary()
        self._parts: weakref.WeakKeyDictionary[Listing, list[_Part]] = weakref.WeakKeyDictionary()
        self._lock = threading.Lock()

    async def rank(self, listing: Listing, query: str, k: int) -> list[Skill]:
        """Return the `k` best matches. Equal scores go by name, so that every worker gives the same order."""
        parts = self._parts.get(listing) or await call_maybe_async(self._add, listing)
        searchers = [part.shard.searcher for part in parts]
        scored = []
        for part, searcher, words in zip(parts, searchers, _queries(searchers, terms_of(query)), strict=True):
            scored += _best(part, searcher, words, listing.for_model, k)
        scored.sort(key=lambda pair: (-pair[0], pair[1].name))
        return [skill for _, skill in scored[:k]]

    def _add(self, listing: Listing) -> list[_Part]:
        groups: defaultdict[Library | str | None, list[Any]] = defaultdict(list)
        for skill in listing.for_model.values():
            library = skill.library if isinstance(skill, StoredSkill) else None
            groups[skill.tenant or library].append(skill)
        with self._lock:
            if listing not in self._parts:
                self._parts[listing] = [self._part(owner, skills) for owner, skills in groups.items()]
            return self._parts[listing]

    def _part(self, owner: Library | str | None, skills: list[Any]) -> _Part:
        shard: DiskShard | MemoryShard
        renamed = {}
        if isinstance(owner, Library):
            shard = self._on_disk.setdefault(owner, DiskShard(owner))
            shard.follow(owner)
            renamed = {skill.key: skill.name for skill in skills if skill.name != skill.scanned_name}
        else:
            shard = self._application if owner is None else self._tenant_shard(owner)
            shard.add(skills)
        is_few = len(skills) <= min(_FEW, shard.searcher.num_docs // 8)
        keys = [shard.key_of(skill) or 0 for skill in skills] if is_few else None
        return _Part(shard, len(skills), keys, renamed)

    def _tenant_shard(self, tenant: str) -> MemoryShard:
        shard = self._of_tenant.get(tenant)
        if shard is None:
            shard = self._of_tenant[tenant] = MemoryShard()
        return shard


def _queries(searchers: Sequence[Searcher], terms: list[Term]) -> Iterator[Query]:
    """Yield a query for each shard, weighted as if they were all one index, so that their scores compare."""
    sizes = [searcher.num_docs for searcher in searchers]
    if len(sizes) == 1 and sizes[0] <= _SMALL:
        yield _any_of({term: term.weight for term in terms})
        return
    counts = {term: [searcher.doc_freq(term.field, term.word) for searcher in searchers] for term in terms}
    totals = {term: sum(counts[term]) for term in terms}
    weights = {term: term.weight * _rarity(totals[term], sum(sizes)) for term in _affordable(totals)}
    for number, size in enumerate(sizes):
        # tantivy multiplies by the word's rarity in this shard alone.
        yield _any_of({term: weight / _rarity(counts[term][number], size) for term, weight in weights.items()})


def _any_of(weights: Mapping[Term, float]) -> Query:
    clauses, fields = [], schema()
    for term, weight in weights.items():
        clause = Query.term_query(fields, term.field, term.word, "freq")
        clauses.append((Occur.Should, clause if weight == 1 else Query.boost_query(clause, weight)))
    return Query.boolean_query(clauses)


def _affordable(matches: Mapping[Term, int]) -> list[Term]:
    chosen: list[Term] = []
    spent = 0
    for term in sorted(filter(matches.get, matches), key=lambda term: matches[term] / term.weight):
        spent += matches[term]
        if spent > _MAX_MATCHES and len(chosen) >= _LEAST_TERMS:
            break
        chosen.append(term)
    return chosen


def _rarity(matches: int, documents: int) -> float:
    """BM25's inverse document frequency."""
    return math.log(1 + (max(documents - matches, 0) + 0.5) / (matches + 0.5))


def _best(
    part: _Part, searcher: Searcher, query: Query, visible: Mapping[str, Skill], k: int
) -> list[tuple[float, Skill]]:
    """Return at least the `k` best of the part's skills, with their scores."""
    limit = k + 5
    if part.keys is None:
        limit = limit * max(searcher.num_docs, part.size) // part.size
    else:
        among = Query.const_score_query(Query.term_set_query(schema(), "key", part.keys), 0)
        query = Query.boolean_query([(Occur.Must, among), (Occur.Must, query)])
    while True:
        hits = searcher.search(query, min(limit, searcher.num_docs + 1), count=False).hits
        keys: list[Any] = searcher.fast_field_values("key", [address for _, address in hits])
        found: list[tuple[float, Skill]] = []
        for (exact_score, _), key in zip(hits, keys, strict=True):
            score = round(exact_score, 3)
            if len(found) >= k and score < found[-1][0]:
                return found
            skill = visible.get(part.renamed.get(key) or part.shard.name_of(key) or "")
            if skill is not None and part.shard.key_of(skill) == key:
                found.append((score, skill))
        # A tie is followed to its end, unless workers share the index, and so break it alike.
        if len(hits) < limit or (len(found) >= k and isinstance(part.shard, DiskShard)):
            return found
        limit *= 8
