"""A BM25 index of names, descriptions and bodies."""

import re
import string
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from tantivy import Document, Filter, Index, Occur, Query, SchemaBuilder, TextAnalyzer, TextAnalyzerBuilder, Tokenizer

from langchain_agent_skills._util.content import sendable
from langchain_agent_skills.skill.model import Skill

# The name and description count five times among the body's words, and a little more in a field of their own.
_HEAD_REPEATS = 5
_HEAD_BOOST = 0.3
_MAX_BODY_CHARACTERS = 50_000  # as much as loading shows
_MAX_QUERY_CHARACTERS = 4_000
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\u0e00-\u0e7f"
# Written out twice, not with `+`, which lets the engine skip ahead.
_OTHER_SCRIPTS = re.compile("([{0}][{0}]*)".format(f"{_UNSPACED}\u0400-\u04ff"))
_FUNCTION_WORDS = """
    about after again all also am an and any are as at be because been before being both but by can could did do does
    doing don each for from had has have having he her here his how if in into is it its just ll me more most my no nor
    not now of off on once only or other our out over please re same she should so some such than that the their them
    then there these they this those through to too under until up ve very was we were what when where which while who
    why will with would you your
"""


class KeywordIndex:
    """Documents by key. Each script has its own field, because each splits into words differently."""

    def __init__(self) -> None:
        common = _FUNCTION_WORDS.split()
        self._analyzers = {
            "head": _words("english", Filter.custom_stopword([*common, "a", "i", "s", "t"])),
            "latin": _words("english", Filter.custom_stopword([*common, *string.ascii_lowercase, *string.digits])),
            "cyrillic": _words("russian", Filter.stopword("russian")),
            # With no spaces to go by, every character and every pair of them stands for a word.
            "unspaced": TextAnalyzerBuilder(Tokenizer.ngram(1, 2)).filter(Filter.custom_stopword([" "])).build(),
        }
        builder = SchemaBuilder()
        builder.add_integer_field("key", indexed=True, fast=True)
        for field in self._analyzers:
            builder.add_text_field(field, tokenizer_name=field, index_option="freq")
        self._schema = builder.build()
        self._index = Index(self._schema)
        self._index.config_reader("manual")
        for field, analyzer in self._analyzers.items():
            self._index.register_tokenizer(field, analyzer)
        self._keys: set[int] = set()

    def update(self, add: Mapping[int, Skill], keep: Collection[int]) -> None:
        """Index those of `add` that are new, and drop every document that is not in `keep`."""
        new, gone = add.keys() - self._keys, self._keys.difference(keep)
        if not new and not gone:
            return
        writer = self._index.writer(num_threads=2 if len(new) > 200 else 1)
        for key in gone:
            writer.delete_documents_by_query(Query.term_query(self._schema, "key", key))
        for key in new:
            skill, document = add[key], Document()
            document.add_integer("key", key)
            for field, text in _head_fields(f"{skill.name} {skill.description} "):
                document.add_text(field, text if field == "head" else f"{text} " * _HEAD_REPEATS)
            for field, text in _fields(skill.instructions[:_MAX_BODY_CHARACTERS]):
                document.add_text(field, text)
            writer.add_document(document)
        writer.commit()
        writer.wait_merging_threads()
        self._index.reload()
        self._keys = (self._keys - gone) | new

    def search(self, text: str, visible: Mapping[int, Skill], k: int) -> list[Skill]:
        """Rank the `visible` documents. The text is only ever words, never query syntax."""
        clauses = []
        for field, part in _head_fields(text[:_MAX_QUERY_CHARACTERS]):
            for term in dict.fromkeys(self._analyzers[field].analyze(part)):
                clause = Query.term_query(self._schema, field, term, "freq")
                clauses.append((Occur.Should, Query.boost_query(clause, _HEAD_BOOST) if field == "head" else clause))
        query, searcher = Query.boolean_query(clauses), self._index.searcher()
        limit = k + 5
        while True:
            hits = searcher.search(query, limit, count=False).hits
            keys: list[Any] = searcher.fast_field_values("key", [address for _, address in hits])
            ranked = [(-round(hit[0], 3), visible[key]) for hit, key in zip(hits, keys, strict=True) if key in visible]
            # Go on past a tie, so that every worker puts the same skills in the same order.
            if len(hits) < limit or (len(ranked) >= k and ranked[k - 1][0] < -round(hits[-1][0], 3)):
                return [skill for _, skill in sorted(ranked, key=lambda pair: (pair[0], pair[1].name))[:k]]
            limit *= 8


def _words(language: str, stopwords: Filter) -> TextAnalyzer:
    builder = TextAnalyzerBuilder(Tokenizer.simple())
    for step in (Filter.remove_long(60), Filter.lowercase(), stopwords, Filter.ascii_fold(), Filter.stemmer(language)):
        builder = builder.filter(step)
    return builder.build()


def _head_fields(text: str) -> Iterator[tuple[str, str]]:
    for field, part in _fields(unicodedata.normalize("NFKC", sendable(text))):
        yield field, part
        if field == "latin":
            yield "head", part


def _fields(text: str) -> list[tuple[str, str]]:
    parts = [text] if text.isascii() else _OTHER_SCRIPTS.split(text)
    fields = {
        "latin": parts[::2],
        "cyrillic": [run for run in parts[1::2] if run[0] <= "\u04ff"],
        "unspaced": [run for run in parts[1::2] if run[0] > "\u04ff"],
    }
    return [(field, " ".join(words)) for field, words in fields.items() if words]
