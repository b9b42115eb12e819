import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.embeddings import DeterministicFakeEmbedding, Embeddings

from langchain_agent_skills import Skill, SkillSource, SkillToolkit

SKILLS = [
    Skill("forms", "Fills forms in PDF files.", "Use AcroForm fields. Handles résumés."),
    Skill("chinese", "将文档翻译成英文，支持Markdown格式。"),
    Skill("japanese", "表計算ソフトのデータをグラフにします。"),
    Skill("korean", "회의록을 요약합니다."),
    Skill("russian", "Создаёт презентации из таблиц."),
    Skill("running", "Plans marathon training."),
]
TOOLKIT = SkillToolkit(SKILLS)


def found(toolkit, query, k=5, **caller):
    return [skill.name for skill in toolkit.search(query, k, **caller)]


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("filling a form", "forms"),
        ("acroform", "forms"),
        ("resume", "forms"),
        ("ＰＤＦ", "forms"),
        ("请帮我翻译这份文档", "chinese"),
        ("markdown", "chinese"),
        ("グラフを作って", "japanese"),
        ("회의록 요약해줘", "korean"),
        ("Сделай ПРЕЗЕНТАЦИЮ", "russian"),
        ("I trained for marathons", "running"),
        ('name:"forms" AND (NOT * OR [a TO', "forms"),
    ],
)
def test_languages_word_forms_and_bodies(query, name):
    assert found(TOOLKIT, query)[0] == name


@given(st.text(st.characters(), max_size=40))
def test_any_query_is_safe(query):
    assert "running" in found(TOOLKIT, f"{query} marathon", k=6)


def test_a_filtered_caller_gets_a_full_page_of_its_own():
    skills = [Skill(f"s{n:03}", "report " * (1 if n >= 395 else 9) + "filler") for n in range(400)]
    toolkit = SkillToolkit(skills).filtered(lambda skill, runtime: skill.name >= runtime.context)
    assert found(toolkit, "report", context="s000") == ["s000", "s001", "s002", "s003", "s004"]
    assert found(toolkit, "report", context="s395") == ["s395", "s396", "s397", "s398", "s399"]


def test_the_index_follows_the_library():
    class Changing(SkillSource):
        def get_skills(self, runtime):
            return [Skill("one", f"About topic{runtime.context}.")]

    toolkit = SkillToolkit(Changing())
    for version in range(1, 80):
        assert found(toolkit, f"topic{version}", context=version) == ["one"]
        assert found(toolkit, f"topic{version - 1}", context=version) == []


def test_nothing_heavy_is_imported_until_it_is_needed():
    program = """
import sys
from langchain_agent_skills import Skill, SkillToolkit
SkillToolkit(Skill("a", "b")).system_prompt()
print({"tantivy", "PIL", "watchfiles", "mcp", "fsspec", "typer", "langchain_openai"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


class Counting(DeterministicFakeEmbedding):
    embedded: int = 0

    def embed_documents(self, texts):
        self.embedded += len(texts)
        return super().embed_documents(texts)


def test_vectors_are_cached_by_content_and_by_model(tmp_path, monkeypatch):
    monkeypatch.setenv("LANGCHAIN_AGENT_SKILLS_CACHE", str(tmp_path))
    counts = []
    for size, skills in [(8, SKILLS), (8, [*SKILLS, Skill("new", "New.")]), (16, SKILLS)]:
        embeddings = Counting(size=size)
        assert found(SkillToolkit(skills, embeddings=embeddings), "marathon")[0] == "running"
        counts.append(embeddings.embedded)
    assert counts == [6, 1, 6]


def test_search_goes_on_when_the_embeddings_fail(caplog):
    class Down(Counting):
        def embed_query(self, text):
            raise ConnectionError("down")

    assert found(SkillToolkit(SKILLS, embeddings=Down(size=2)), "marathon") == ["running"]
    assert "keywords alone" in caplog.text


@pytest.mark.skipif(not os.environ.get("TEST_EMBEDDINGS"), reason="Downloads a 90 MB model: set TEST_EMBEDDINGS=1.")
def test_real_embeddings_find_what_no_keyword_does():
    from benchmarks.minilm import MiniLM

    embeddings, query = MiniLM(), "get fit before my long-distance race"
    assert isinstance(embeddings, Embeddings)
    assert found(TOOLKIT, query) == []
    assert found(SkillToolkit(SKILLS, embeddings=embeddings), query)[0] == "running"
