import json

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from langchain_agent_skills import ConfigurationError
from langchain_agent_skills.evals import Triggers, read_triggers

GOOD = {"query": "Añade", "should_trigger": True}
SPELLINGS = {True: [True, "true", "True", "yes", 1], False: [False, "false", "FALSE ", "no", 0]}
KEYS = st.sampled_from(["query", "should_trigger", "queries", "evals", "skill_name", "assertions"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    file = tmp_path_factory.mktemp("triggers") / "queries.json"

    def read(document, encoding="utf-8"):
        file.write_text(json.dumps(document, ensure_ascii=False, indent=1), encoding, newline="\r\n")
        return read_triggers(file)

    return read


@seed(26)
@given(
    queries=st.lists(st.tuples(st.text(min_size=1).filter(str.strip), st.booleans()), min_size=1, max_size=4),
    spelling=st.integers(0, 4),
    key=st.sampled_from(["query", "prompt"]),
    wrapper=st.sampled_from([None, "queries", "evals"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_every_form_of_the_file_gives_its_queries(read, queries, spelling, key, wrapper, encoding):
    entries = [{key: text, "should_trigger": SPELLINGS[mark][spelling]} for text, mark in queries]
    document = {"skill_name": "sums", wrapper: entries} if wrapper else entries
    assert read(document, encoding) == Triggers("sums" if wrapper else None, queries)


@seed(26)
@given(st.lists(VALUES, max_size=3))
def test_no_entry_is_dropped_in_silence(read, others):
    try:
        found = read([GOOD, *others])
    except ConfigurationError as error:
        assert "queries.json, query " in str(error)
    else:
        if found is None:
            assert any(isinstance(entry, dict) and entry.get("assertions") for entry in others)
        else:
            assert len(found.queries) == 1 + len(others)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"query": "Add"}, "must be true or false"),
        ({"query": "Add", "should_trigger": "maybe"}, "must be true or false"),
        ({"query": " ", "should_trigger": False}, "no `query`"),
        ("Add", "no `query`"),
    ],
)
def test_a_wrong_entry_is_named(read, entry, message):
    with pytest.raises(ConfigurationError, match=f"query 2: .*{message}"):
        read([GOOD, entry])


@pytest.mark.parametrize("document", [[], 3, [{"query": "Add"}], {"evals": [GOOD | {"assertions": ["It adds."]}]}])
def test_other_files_are_left_to_the_reader_of_cases(read, document):
    assert read(document) is None
