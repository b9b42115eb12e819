"""A BM25 index of names, descriptions and bodies."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import tantivy

from langchain_agent_skills.objects.skill import Skill

_HEAD_WEIGHT = 5
_MAX_BODY_CHARACTERS = 100_000
_MAX_QUERY_CHARACTERS = 4_000
_CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\u0e00-\u0e7f"
_OTHER_SCRIPTS = re.compile(f"([{_CJK}\u0400-\u04ff]+)")


class KeywordIndex:
    """Documents by key. Each script has its own field, because each splits into words differently."""

    def __init__(self) -> None:
        self._analyzers = {
            "latin": _words("english"),
            "cyrillic": _words("russian"),
            "unspaced": tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.whitespace()).build(),
        }
        builder = tantivy.SchemaBuilder()
        builder.add_integer_field("key", indexed=True, fast=True)
        for field in self._analyzers:
            builder.add_text_field(field, tokenizer_name=field, index_option="freq")
        self._schema = builder.build()
        self._index = tantivy.Index(self._schema)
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
            writer.delete_documents_by_query(tantivy.Query.term_query(self._schema, "key", key))
        for key in new:
            skill = add[key]
            head = unicodedata.normalize("NFKC", f"{skill.name} {skill.description}")
            document = tantivy.Document()
            document.add_integer("key", key)
            for field, text in [*_fields(head)] * _HEAD_WEIGHT + [*_fields(skill.instructions[:_MAX_BODY_CHARACTERS])]:
                document.add_text(field, text)
            writer.add_document(document)
        writer.commit()
        writer.wait_merging_threads()
        self._index.reload()
        self._keys = (self._keys - gone) | new

    def search(self, text: str, visible: Mapping[int, Skill], k: int) -> list[Skill]:
        """Rank the `visible` documents. The text is only ever words, never query syntax."""
        text = unicodedata.normalize("NFKC", text[:_MAX_QUERY_CHARACTERS])
        terms = dict.fromkeys((f, term) for f, part in _fields(text) for term in self._analyzers[f].analyze(part))
        clauses = [(tantivy.Occur.Should, tantivy.Query.term_query(self._schema, f, t, "freq")) for f, t in terms]
        query, searcher = tantivy.Query.boolean_query(clauses), self._index.searcher()
        limit = k + 5
        while True:
            hits = searcher.search(query, limit, count=False).hits
            keys: list[Any] = searcher.fast_field_values("key", [address for _, address in hits])
            ranked = [(-round(hit[0], 3), visible[key]) for hit, key in zip(hits, keys, strict=True) if key in visible]
            # Go on past a tie, so that every worker puts the same skills in the same order.
            if len(hits) < limit or (len(ranked) >= k and ranked[k - 1][0] < -round(hits[-1][0], 3)):
                return [skill for _, skill in sorted(ranked, key=lambda pair: (pair[0], pair[1].name))[:k]]
            limit *= 8


def _words(language: str) -> tantivy.TextAnalyzer:
    builder = tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.simple())
    filters = tantivy.Filter
    for step in (filters.remove_long(60), filters.lowercase(), filters.ascii_fold(), filters.stopword(language)):
        builder = builder.filter(step)
    return builder.filter(filters.stemmer(language)).build()


def _fields(text: str) -> Iterable[tuple[str, str]]:
    if text.isascii():
        return [("latin", text)]
    parts = _OTHER_SCRIPTS.split(text.encode(errors="replace").decode())
    unspaced = [run for run in parts[1::2] if run[0] > "\u04ff"]
    # With no spaces to go by, every character and every pair of them stands for a word.
    grams = (gram for run in unspaced for gram in (" ".join(run), " ".join(map(str.__add__, run, run[1:]))))
    return [
        ("latin", " ".join(parts[::2])),
        ("cyrillic", " ".join(run for run in parts[1::2] if run[0] <= "\u04ff")),
        ("unspaced", " ".join(grams)),
    ]
