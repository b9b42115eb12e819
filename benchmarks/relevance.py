"""How often search finds the right skill, beside bm25s with bodies."""

import logging

import bm25s
import Stemmer

from langchain_agent_skills import SkillToolkit


def score(rankings, requests):
    pairs = list(zip(rankings, requests, strict=True))
    return {
        "top 1": sum(names[:1] == [request["skill"]] for names, request in pairs) / len(pairs),
        "top 5": sum(request["skill"] in names[:5] for names, request in pairs) / len(pairs),
    }


def with_bm25s(skills, queries):
    """Stemmed, without stop words, and with the name and description five times."""
    options = {"stopwords": "en", "stemmer": Stemmer.Stemmer("english"), "show_progress": False}
    index = bm25s.BM25()
    texts = [f"{skill.name} {skill.description} " * 5 + skill.instructions for skill in skills]
    index.index(bm25s.tokenize(texts, **options), show_progress=False)
    found, _ = index.retrieve(bm25s.tokenize(queries, **options), k=5, show_progress=False)
    return [[skills[row].name for row in rows] for rows in found]


def relevance(library, requests, *, hybrid):
    logging.getLogger("langchain_agent_skills").setLevel(logging.ERROR)
    queries = [request["query"] for request in requests]
    toolkits = {"ours": SkillToolkit(library)}
    if hybrid:
        from benchmarks.minilm import MiniLM

        embeddings = MiniLM()
        embeddings.embed_query("Fail here, since search would go on with keywords alone.")
        toolkits["ours with all-MiniLM-L6-v2"] = SkillToolkit(library, embeddings=embeddings)
    rankings = {name: [[s.name for s in kit.search(query)] for query in queries] for name, kit in toolkits.items()}
    # Skills that only a user may invoke are out of our search, so they are kept out of the baseline's way too.
    rankings["bm25s"] = with_bm25s([s for s in toolkits["ours"].list_skills() if not s.user_only], queries)
    return {name: score(ranking, requests) for name, ranking in rankings.items()}
