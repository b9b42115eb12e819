"""Search over whichever skills a caller may see."""

import logging
import threading
import weakref
from collections import defaultdict
from collections.abc import Sequence
from typing import Protocol

from langchain_core.embeddings import Embeddings

from langchain_agent_skills._util import LRU, call_maybe_async
from langchain_agent_skills.errors import ConfigurationError
from langchain_agent_skills.skill import Listing, Skill

logger = logging.getLogger("langchain_agent_skills")
_MAX_QUERY_CHARACTERS = 4_000
_FUSION_DEPTH = 50
_FUSION_DAMPING = 5


class Index(Protocol):
    """Ranks skills for a query. One index serves every caller, and follows their listings by itself."""

    async def rank(self, listing: Listing, query: str, k: int) -> list[Skill]:
        """Return at most `k` of `listing.for_model`, best first."""


class Search:
    """Finds skills by keywords and, given `embeddings`, by meaning. Nothing is indexed until the first query.

    Raises:
        ConfigurationError: `embeddings` is given, and NumPy is not installed.
    """

    def __init__(self, embeddings: Embeddings | None = None) -> None:
        self._by_words: Index | None = None
        self._by_meaning: Index | None = None
        self._results: LRU[list[str]] = LRU(4096)
        self._lock = threading.Lock()
        if embeddings is not None:
            try:
                from langchain_agent_skills.search.vectors import VectorIndex
            except ModuleNotFoundError as error:
                raise ConfigurationError("`embeddings=` needs NumPy: install the `embeddings` extra.") from error
            self._by_meaning = VectorIndex(embeddings)

    async def find(self, listing: Listing, query: str, k: int) -> list[Skill]:
        """Return the `k` best matches among the skills of `listing` that a model may load."""
        if k < 1 or not query.strip() or not listing.for_model:
            return []
        query = query[:_MAX_QUERY_CHARACTERS]
        # Names and a weak reference, so that an old result keeps no skill alive.
        key = (weakref.ref(listing), hash(query), k)
        names = self._results.get(key)
        if names is None:
            names = self._results.put(key, await self._rank(listing, query, k))
        return [listing.for_model[name] for name in names]

    def sure_match(self, candidates: Sequence[Skill], query: str) -> Skill | None:
        """Return the one of a few `candidates` that clearly fits `query`, if there is one."""
        from langchain_agent_skills.search.sure import sure_match

        return sure_match(candidates, query[:_MAX_QUERY_CHARACTERS])

    async def _rank(self, listing: Listing, query: str, k: int) -> list[str]:
        by_words: Index = self._by_words or await call_maybe_async(self._keyword_index)
        if self._by_meaning is None:
            return [skill.name for skill in await by_words.rank(listing, query, k)]
        depth = max(k, _FUSION_DEPTH)
        # Keywords see the bodies too, so they count double.
        rankings = [(2, await by_words.rank(listing, query, depth))]
        try:
            rankings.append((1, await self._by_meaning.rank(listing, query, depth)))
        except Exception as error:
            logger.warning("The embeddings failed, so this search used keywords alone: %r", error)
        return _fused(rankings)[:k]

    def _keyword_index(self) -> Index:
        from langchain_agent_skills.search.keywords import KeywordIndex

        with self._lock:
            self._by_words = self._by_words or KeywordIndex()
            return self._by_words


def _fused(rankings: Sequence[tuple[int, list[Skill]]]) -> list[str]:
    """Merge weighted rankings by reciprocal rank fusion."""
    scores: defaultdict[str, float] = defaultdict(float)
    for weight, ranking in rankings:
        for rank, skill in enumerate(ranking):
            scores[skill.name] += weight / (_FUSION_DAMPING + rank)
    return sorted(scores, key=scores.__getitem__, reverse=True)
