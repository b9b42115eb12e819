"""Whether one skill matches a request so clearly that it is worth naming. It needs no index.

The thresholds were chosen on public skills and requests. docs/catalog.md has the figures.
"""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from langchain_agent_skills.search.words import terms_of
from langchain_agent_skills.skill import Skill

_LEAST_SCORE = 1.5  # more than any one word gives
_LEAST_LEAD = 2
_LEAST_SHARE = 0.3


def sure_match(candidates: Sequence[Skill], request: str) -> Skill | None:
    """Return the candidate whose name and description hold much of the request, and far more than any other's."""
    if not candidates:
        return None
    asked = _words(request)
    shared = [asked & _remembered_words(f"{skill.name} {skill.summary}") for skill in candidates]
    # Each word is worth one point, which the candidates that have it divide.
    holders = Counter(word for words in shared for word in words)
    scores = [round(sum(1 / holders[word] for word in words), 6) for words in shared]
    best = scores.index(max(scores))
    next_score = max(scores[:best] + scores[best + 1 :], default=0)
    if scores[best] < max(_LEAST_SCORE, _LEAST_LEAD * next_score):
        return None
    if len(shared[best]) / len(asked) < _LEAST_SHARE:
        return None
    return candidates[best]


@lru_cache(maxsize=2048)
def _remembered_words(text: str) -> frozenset[str]:
    return _words(text)


def _words(text: str) -> frozenset[str]:
    """Single characters are left out: in Chinese they would make one shared word count three times."""
    return frozenset(term.word for term in terms_of(text) if term.field != "head" and len(term.word) > 1)
