"""How often search finds the right skill, beside bm25s with bodies."""

import logging

import bm25s
import Stemmer

from langchain_agent_skills import SkillToolkit


def score(rankings, requests):
    """A namesake that is listed under its folder counts as the skill."""
    pairs = [
        ([name.rpartition("/")[2] for name in names], r["skill"]) for names, r in zip(rankings, requests, strict=True)
    ]
    return {f"top {k}": sum(skill in names[:k] for names, skill in pairs) / len(pairs) for k in (1, 5, 20)}


def with_bm25s(skills, queries):
    """Stemmed, without stop words, and with the name and description five times."""
    options = {"stopwords": "en", "stemmer": Stemmer.Stemmer("english"), "show_progress": False}
    index = bm25s.BM25()
    texts = [f"{skill.name} {skill.description} " * 5 + skill.instructions for skill in skills]
    index.index(bm25s.tokenize(texts, **options), show_progress=False)
    found, _ = index.retrieve(bm25s.tokenize(queries, **options), k=20, show_progress=False)
    return [[skills[row].name for row in rows] for rows in found]


def other_rankings(library, requests, *, hybrid):
    """The rankings of bm25s, and of this package with embeddings."""
    logging.getLogger("langchain_agent_skills").setLevel(logging.ERROR)
    queries = [request["query"] for request in requests]
    # Skills that only a user may invoke are out of our search, so they are kept out of the baseline's way too.
    rankings = {"bm25s": with_bm25s([s for s in SkillToolkit(library).list_skills() if not s.user_only], queries)}
    if hybrid:
        from benchmarks.minilm import MiniLM

        embeddings = MiniLM()
        embeddings.embed_query("Fail here, since search would go on with keywords alone.")
        toolkit = SkillToolkit(library, embeddings=embeddings)
        rankings["ours with all-MiniLM-L6-v2"] = [[s.name for s in toolkit.search(query, 20)] for query in queries]
    return rankings
