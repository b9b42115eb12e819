"""Errors carry facts, and only a model is given the advice."""

import io
import pickle

import pytest

from langchain_agent_skills import SkillError, prompts
from langchain_agent_skills._util import content, find_file
from langchain_agent_skills.skill import SkillFunction


def double(number: int):
    return 2 * number


@pytest.mark.parametrize(
    ("fail", "fact", "advice"),
    [
        (
            lambda: find_file("run", ["a/run.py", "b/run.py"], "script"),
            "'run' could be any of: a/run.py, b/run.py.",
            "Give the whole name.",
        ),
        (
            lambda: content.read_bounded(io.BytesIO(b"1234"), "big.csv"),
            "big.csv has 4 bytes, over the limit of 3.",
            "Process it with a script.",
        ),
        (
            lambda: SkillFunction(double).bind(["--number"]),
            "number: needs a value.",
            "Usage: double --number <integer>",
        ),
    ],
)
def test_a_model_gets_the_fact_and_what_to_do(monkeypatch, fail, fact, advice):
    monkeypatch.setattr(content, "MAX_FILE_BYTES", 3)
    with pytest.raises(SkillError) as raised:
        fail()
    error = pickle.loads(pickle.dumps(raised.value))
    assert str(error) == fact
    assert prompts.errors.failed(error) == f"Error: {fact} {advice}"
