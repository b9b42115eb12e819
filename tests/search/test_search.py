import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.embeddings import DeterministicFakeEmbedding, Embeddings

from langchain_agent_skills import Skill, SkillSource, SkillToolkit
from langchain_agent_skills.search import keywords
from langchain_agent_skills.search.shards import MemoryShard
from tests.support import write_skill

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
    for version in range(1, 10):
        assert found(toolkit, f"topic{version}", context=version) == ["one"]
        assert found(toolkit, f"topic{version - 1}", context=version) == []


def test_a_removed_skill_leaves_the_index():
    shard, kept = MemoryShard(), Skill("kept", "Stays.")
    for version in range(20):
        shard.add([kept, Skill("one", f"About topic{version}.")])
    assert shard.searcher.num_docs == 2


def test_when_to_use_is_searched(tmp_path):
    write_skill(tmp_path / "chase", extra="when_to_use:\n  - an invoice is overdue\n  - a debtor is silent\n")
    write_skill(tmp_path / "other")
    toolkit = SkillToolkit(tmp_path)
    assert found(toolkit, "overdue") == found(toolkit, "debtor") == ["chase"]


def test_a_caller_with_few_skills_finds_only_its_own():
    toolkit = SkillToolkit([Skill(f"s{n:03}", "report " * (n % 9 + 1) + "filler") for n in range(100)])
    assert found(toolkit.only("s000", "s008", "s050"), "report") == ["s008", "s050", "s000"]
    assert found(toolkit.only("s000"), "zebra") == []


def test_a_tenants_skills_are_ranked_among_the_applications():
    shared = [Skill(f"app{n}", f"Writes a report on theme{n}.") for n in range(30)]
    own = [Skill("payroll", "Runs the payroll.", tenant="a"), Skill("misc", "Files a report and so on.", tenant="a")]
    toolkit = SkillToolkit(shared, own)
    assert found(toolkit, "payroll report")[0] == "payroll"
    assert found(toolkit, "report theme7")[0] == "app7"


def test_the_commonest_words_give_way_in_a_large_library(monkeypatch):
    monkeypatch.setattr(keywords, "_SMALL", 10)
    monkeypatch.setattr(keywords, "_MAX_MATCHES", 10)
    skills = [Skill(f"s{n}", f"common one{n} two{n}") for n in range(30)]
    assert found(SkillToolkit(skills), "common one17 two17") == ["s17"]
    assert len(found(SkillToolkit(skills), "common")) == 5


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


def test_a_tenants_vectors_stay_off_the_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("LANGCHAIN_AGENT_SKILLS_CACHE", str(tmp_path))
    for expected in (2, 1):
        embeddings = Counting(size=8)
        found(SkillToolkit(Skill("a", "Ours."), Skill("b", "Theirs.", tenant="t"), embeddings=embeddings), "x")
        assert embeddings.embedded == expected


@pytest.mark.parametrize("in_the_way", ["cache", "cache/vectors-1.sqlite"])
def test_an_unusable_vector_cache_only_costs_time(tmp_path, monkeypatch, caplog, in_the_way):
    monkeypatch.setenv("LANGCHAIN_AGENT_SKILLS_CACHE", str(tmp_path / "cache"))
    (tmp_path / in_the_way).parent.mkdir(exist_ok=True)
    (tmp_path / in_the_way).write_text("no database " * 100)
    assert len(found(SkillToolkit(SKILLS, embeddings=Counting(size=8)), "zebra")) == 5
    assert not caplog.text


def test_search_goes_on_when_the_embeddings_fail(caplog):
    class Down(Counting):
        def embed_query(self, text):
            raise ConnectionError("down")

    assert found(SkillToolkit(SKILLS, embeddings=Down(size=2)), "marathon") == ["running"]
    assert "keywords alone" in caplog.text


@pytest.mark.skipif(not os.environ.get("TEST_EMBEDDINGS"), reason="Downloads a 90 MB model: set TEST_EMBEDDINGS=1.")
@pytest.mark.slow
def test_real_embeddings_find_what_no_keyword_does():
    from benchmarks.minilm import MiniLM

    embeddings, query = MiniLM(), "get fit before my long-distance race"
    assert isinstance(embeddings, Embeddings)
    assert found(TOOLKIT, query) == []
    assert found(SkillToolkit(SKILLS, embeddings=embeddings), query)[0] == "running"


@pytest.mark.parametrize("request_", ["review my {} code", "审查{}代码"])
def test_languages_that_differ_in_signs_are_kept_apart(request_):
    languages = ["net", "C++", "C#", "C", "F#", ".NET"]
    toolkit = SkillToolkit([Skill(f"s{n}", f"Reviews {name} code.") for n, name in enumerate(languages)])
    asked = {name: n for n, name in enumerate(languages)} | {"c++17": 1, "cpp": 1, "csharp": 2, "asp.net": 5}
    for name, n in asked.items():
        assert found(toolkit, request_.format(name), 1) == [f"s{n}"], name


@pytest.mark.parametrize("others", [0, 300])
@pytest.mark.parametrize("tags", ["tags: [zebra, x]", "metadata:\n  tags: x, zebra", "keywords:\n- zebra\n- {a: b}"])
def test_a_skill_is_found_by_its_tags(tmp_path, tags, others):
    for number in range(others + 1):
        write_skill(tmp_path / f"s{number}")
    (tmp_path / "s0/SKILL.md").write_text(f"---\nname: s0\ndescription: Counts.\n{tags}\n---\nBody")
    assert found(SkillToolkit(tmp_path), "zebras") == ["s0"]
