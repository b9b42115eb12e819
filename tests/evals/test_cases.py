import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from langchain_agent_skills import ConfigurationError
from langchain_agent_skills.evals.cases import read_cases
from langchain_agent_skills.evals.checks import grade_plainly, parse_check
from langchain_agent_skills.evals.results import Outcome
from tests.support import write_skill

CASE = {"id": 7, "prompt": "Añade", "expected_output": "A sum."}


def read(folder, document, encoding="utf-8"):
    text = document if isinstance(document, str) else json.dumps(document, ensure_ascii=False)
    files = {"evals/evals.json": text.encode(encoding), "evals/files/in/a.csv": "1", ".env": "KEY=1"}
    return read_cases(write_skill(folder, files=files) / "evals/evals.json", folder)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "document",
    [
        {"skill_name": "s", "evals": [CASE | {"assertions": ["It adds."]}]},
        {"evals": [CASE | {"expectations": ["It adds."], "files": None}]},
        {"cases": [CASE | {"assertions": [{"name": "adds", "text": "It adds.", "type": "quality"}]}]},
        [{"id": "7", "question": "Añade", "ground_truth": "A sum.", "expected_behavior": "It adds."}],
    ],
)
def test_the_ways_in_which_cases_are_written(tmp_path, document, encoding):
    [case] = read(tmp_path, document, encoding)
    assert (case.id, case.prompt, case.expected_output) == ("7", "Añade", "A sum.")
    assert [(check.text, check.test) for check in case.checks] == [("It adds.", None)]


def test_the_expected_output_is_graded_where_there_is_no_assertion(tmp_path):
    assert "A sum." in read(tmp_path, [CASE])[0].checks[0].text


@pytest.mark.parametrize("name", ["evals/files/in/a.csv", "./files/in/a.csv", "in/", "evals\\files\\in\\a.csv"])
def test_input_files(tmp_path, name):
    assert read(tmp_path, [CASE | {"files": [name]}])[0].files == {"in/a.csv": tmp_path / "evals/files/in/a.csv"}


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ('{\n"evals": [,]}', "evals.json:2: it is not valid JSON"),
        ("[" * 100_000, "cannot be read"),
        ({"evals": []}, "a list of cases"),
        ([CASE, {"id": 2}], "case 2: it has no `prompt`"),
        ([{"prompt": "x"}], "needs `assertions`"),
        ([CASE, CASE], "the id '7' too"),
        ([CASE | {"assertions": ["The answer matches /(/"]}], "not a regular expression"),
        ([CASE | {"files": ["gone.csv"]}], "'gone.csv' is not a file"),
        ([CASE | {"files": ["../outside.txt"]}], "is not a file"),
        ([CASE | {"files": [".env"]}], "is not a file"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_wrong_file_is_refused_with_its_cause(tmp_path, document, cause):
    (tmp_path / "outside.txt").touch()
    with pytest.raises(ConfigurationError, match=cause):
        read(tmp_path / "s", document)


KEYS = st.sampled_from(["evals", "prompt", "id", "assertions", "files", "expected_output", "type", "value", "text"])
VALUES = st.recursive(
    st.sampled_from([None, 1, True, "", "x", "regex", "(", "\0"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@given(st.dictionaries(KEYS, VALUES, max_size=3))
def test_any_case_is_read_or_refused(tmp_path_factory, changes):
    try:
        [case] = read(tmp_path_factory.getbasetemp() / "any", [CASE | changes])
    except ConfigurationError as error:
        assert "evals.json" in str(error)
    else:
        assert case.prompt and all(isinstance(check.text, str) and check.text for check in case.checks)


@pytest.mark.parametrize(
    ("assertion", "passed"),
    [
        ('The answer contains "total  IS 12".', True),
        ("The response includes `13`", False),
        ("The answer does not contain 'sum'", True),
        ("The output does not contain 'sum'", False),
        (r"The answer matches /is \d+/", True),
        ("The answer is valid JSON", False),
        ("The file `out.json` is valid JSON", True),
        ("The file *.json exists", True),
        ("The file chart.png does not exist", True),
        ('The file chart.png does not contain "x"', False),
        ({"type": "contains_phrase", "phrase": "12", "text": "Has the total"}, True),
        ({"type": "not_contains_pattern", "pattern": "[0-9]"}, False),
        ({"type": "file_exists", "path": "chart.png"}, False),
        ('The answer contains "12" and explains why', None),
        ("The output includes a chart", None),
    ],
)
def test_plain_checks(tmp_path, assertion, passed):
    (tmp_path / "out.json").write_text('{"sum": 12}')
    outcome = Outcome("The total\nis 12.", [], {"out.json": tmp_path / "out.json"}, ["out.json"])
    check = parse_check(assertion)
    assert (grade_plainly(check, outcome).passed if check.test else None) is passed
