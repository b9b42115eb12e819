"""How skills and queries become words. Each writing system has its own field, because each splits differently."""

import re
import string
import unicodedata
from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple

from tantivy import Document, Filter, Index, Schema, SchemaBuilder, TextAnalyzer, TextAnalyzerBuilder, Tokenizer

from langchain_agent_skills._util import sendable
from langchain_agent_skills.skill import Skill

# The name and description count five times among the body's words, and a little more in a field of their own.
_HEAD_REPEATS = 5
_HEAD_BOOST = 0.3
_TAG_REPEATS = 3
_MAX_BODY_CHARACTERS = 50_000  # as much as loading shows
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\u0e00-\u0e7f"
# Written out twice, not with `+`, which lets the engine skip ahead.
_OTHER_SCRIPTS = re.compile("([{0}][{0}]*)".format(f"{_UNSPACED}\u0400-\u04ff"))
# Names that differ only in signs, which the tokenizer drops. Each pattern starts with its sign, to be found quickly.
_SPELLED_OUT = (
    (re.compile(r"\+\+(?<=\b[Cc]\+\+)"), "pp "),
    (re.compile(r"#(?<=\b[CcFf]#)(?![A-Za-z])"), "sharp "),
    (re.compile(r"\.(?:NET|(?:(?<!\w\.)|(?<=\b(?i:asp|ado)\.)|(?<=\b(?i:vb)\.))[Nn]et)(?![A-Za-z])"), " dotnet "),
)
_MAX_TAG_CHARACTERS = 1_000
_FUNCTION_WORDS = """
    about after again all also am an and any are as at be because been before being both but by can could did do does
    doing don each for from had has have having he her here his how if in into is it its just ll me more most my no nor
    not now of off on once only or other our out over please re same she should so some such than that the their them
    then there these they this those through to too under until up ve very was we were what when where which while who
    why will with would you your
"""


class Term(NamedTuple):
    """One word of a query."""

    field: str
    word: str
    weight: float


def terms_of(query: str) -> list[Term]:
    """Split a query. Its text is only ever words, never query syntax."""
    terms = []
    for field, part in _head_fields(query):
        weight = _HEAD_BOOST if field == "head" else 1.0
        terms += [Term(field, word, weight) for word in dict.fromkeys(_analyzers()[field].analyze(part))]
    return terms


def tags_of(skill: Skill) -> str:
    """Return the skill's `tags` and `keywords`, a list or text, from its front matter or its `metadata`."""
    # Some clients keep theirs under their own name, as in `metadata.hermes.tags`.
    places = [skill.front_matter, skill.metadata, *skill.metadata.values()]
    values = [place.get(key) for place in places if isinstance(place, Mapping) for key in ("tags", "keywords")]
    tags = [tag for value in values for tag in (value if isinstance(value, list | tuple) else [value])]
    return sendable(" ".join(dict.fromkeys(tag for tag in tags if isinstance(tag, str)))[:_MAX_TAG_CHARACTERS])


def document(key: int, head: str, tags: str, body: str) -> Document:
    """Return the document for a skill whose name and summary are `head`. No text is stored in it."""
    made = Document()
    made.add_integer("key", key)
    for field, text in _head_fields(f"{head} "):
        made.add_text(field, text if field == "head" else f"{text} " * _HEAD_REPEATS)
    for field, text in _fields(f"{tags} " * _TAG_REPEATS + body[:_MAX_BODY_CHARACTERS]):
        made.add_text(field, text)
    return made


def open_index(folder: str | None = None) -> Index:
    """Open or create the index in `folder`, or make one in memory."""
    index = Index(schema(), folder)
    index.config_reader("manual")
    for field, analyzer in _analyzers().items():
        index.register_tokenizer(field, analyzer)
    return index


@cache
def schema() -> Schema:
    """Return the fields that every index has."""
    builder = SchemaBuilder()
    builder.add_integer_field("key", indexed=True, fast=True)
    for field in _analyzers():
        builder.add_text_field(field, tokenizer_name=field, index_option="freq")
    return builder.build()


@cache
def _analyzers() -> dict[str, TextAnalyzer]:
    common = _FUNCTION_WORDS.split()
    return {
        "head": _words("english", Filter.custom_stopword([*common, "a", "i", "s", "t"])),
        "latin": _words("english", Filter.custom_stopword([*common, *string.ascii_lowercase, *string.digits])),
        "cyrillic": _words("russian", Filter.stopword("russian")),
        # With no spaces to go by, every character and every pair of them stands for a word.
        "unspaced": TextAnalyzerBuilder(Tokenizer.ngram(1, 2)).filter(Filter.custom_stopword([" "])).build(),
    }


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


def _spelled_out(text: str) -> str:
    """Write C++, C#, F# and .NET as `cpp`, `csharp`, `fsharp` and `dotnet`, as skills' names do."""
    for signs, letters in _SPELLED_OUT:
        text = signs.sub(letters, text)
    return text


def _fields(text: str) -> list[tuple[str, str]]:
    parts = [text] if text.isascii() else _OTHER_SCRIPTS.split(text)
    fields = {
        "latin": [_spelled_out(" ".join(parts[::2]))],
        "cyrillic": [run for run in parts[1::2] if run[0] <= "\u04ff"],
        "unspaced": [run for run in parts[1::2] if run[0] > "\u04ff"],
    }
    return [(field, " ".join(words)) for field, words in fields.items() if words]
