"""Search over whichever skills a caller may see, with one index behind all callers."""

import logging
import weakref
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from langchain_core.embeddings import Embeddings

from langchain_agent_skills._util.bridge import call_maybe_async
from langchain_agent_skills._util.locks import Lock
from langchain_agent_skills._util.lru import LRU
from langchain_agent_skills.errors import ConfigurationError
from langchain_agent_skills.skill.listing import Listing
from langchain_agent_skills.skill.model import Skill

if TYPE_CHECKING:
    from langchain_agent_skills.search.keywords import KeywordIndex
    from langchain_agent_skills.search.vectors import Matrix

logger = logging.getLogger("langchain_agent_skills")
_FUSION_DEPTH = 50
_FUSION_DAMPING = 5


@dataclass
class _View:
    """One listing's part of the index."""

    index: "KeywordIndex"
    skills: dict[int, Skill]
    matrix: "Matrix | None" = None
    results: LRU[list[Skill]] = field(default_factory=lambda: LRU(4096))


class Search:
    """Nothing is imported or indexed until the first query."""

    def __init__(self, embeddings: Embeddings | None = None) -> None:
        self._index: KeywordIndex | None = None
        self._views: weakref.WeakKeyDictionary[Listing, _View] = weakref.WeakKeyDictionary()
        self._lock = Lock()
        self._vectors = None
        if embeddings is not None:
            try:
                from langchain_agent_skills.search.vectors import VectorIndex
            except ModuleNotFoundError as error:
                raise ConfigurationError("`embeddings=` needs NumPy: install the `embeddings` extra.") from error
            self._vectors = VectorIndex(embeddings)

    async def find(self, listing: Listing, query: str, k: int) -> list[Skill]:
        """The `k` best matches among the skills of `listing` that a model may load."""
        if k < 1 or not query.strip() or not listing.for_model:
            return []
        view = self._views.get(listing) or await call_maybe_async(self._add, listing)
        key = (hash(query), k)
        found = view.results.get(key)
        return view.results.put(key, await self._rank(view, query, k)) if found is None else found

    def _add(self, listing: Listing) -> _View:
        from langchain_agent_skills.search.keywords import KeywordIndex

        with self._lock:
            if listing not in self._views:
                self._index = self._index or KeywordIndex()
                skills = {skill.text_hash: skill for skill in listing.for_model.values()}
                self._index.update(skills, keep=set(skills).union(*(view.skills for view in self._views.values())))
                self._views[listing] = _View(self._index, skills)
            return self._views[listing]

    async def _rank(self, view: _View, query: str, k: int) -> list[Skill]:
        if self._vectors is None:
            return view.index.search(query, view.skills, k)
        skills, depth = list(view.skills.values()), max(k, _FUSION_DEPTH)
        by_words = view.index.search(query, view.skills, depth)
        try:
            if view.matrix is None:
                view.matrix = await call_maybe_async(self._vectors.matrix, skills)
            by_meaning = [
                skills[row] for row in await call_maybe_async(self._vectors.rank, query[:4000], view.matrix, depth)
            ]
        except Exception as error:
            logger.warning("The embeddings failed, so this search used keywords alone: %r", error)
            return by_words[:k]
        # Reciprocal rank fusion. Keywords see the bodies too, so they count double.
        scores: dict[Skill, float] = {}
        for weight, ranking in ((2, by_words), (1, by_meaning)):
            for rank, skill in enumerate(ranking):
                scores[skill] = scores.get(skill, 0) + weight / (_FUSION_DAMPING + rank)
        return sorted(scores, key=scores.__getitem__, reverse=True)[:k]
