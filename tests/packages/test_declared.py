"""Requirements as people paste them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from langchain_agent_skills import SkillError
from langchain_agent_skills.packages.declared import header_packages, requirement_lines
from langchain_agent_skills.packages.files import Files

SPACES = st.text(" \t\xa0\u2009\u202f\u3000", min_size=1, max_size=3)


@given(space=SPACES, mark=st.sampled_from(["", "\u200b", "\ufeff", "\u200e"]))
def test_pasted_spaces_and_marks_give_the_clean_result(tmp_path_factory, space, mark):
    file = tmp_path_factory.getbasetemp().resolve() / "pasted-requirements.txt"
    file.write_text(f"{space}# all\n{mark}units{space}=={space}1.0{mark}{space}# pinned\n", encoding="utf-8")
    lines = list(requirement_lines(file, Files((file.parent,), ())))
    assert [line.split() for line in lines] == [["units", "==", "1.0"]]
    assert list(map(str, header_packages("x.py", {"dependencies": [f"units{space}==1.0{mark}"]}))) == ["units==1.0"]


def test_a_lookalike_sign_is_named():
    with pytest.raises(SkillError, match="fullwidth equals sign"):
        header_packages("x.py", {"dependencies": ["units\uff1d\uff1d1.0"]})
