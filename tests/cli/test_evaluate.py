import pytest

from tests.openai_server import openai_server, raw_call
from tests.support import write_skill

CASES = "request,skill\nfill a form,forms\ndraw a café chart,charts\nchart of answers,forms\nzebra,\n,\n"


@pytest.fixture(autouse=True)
def cases(tmp_path):
    write_skill(tmp_path / "forms", description="Fills in forms.", files={"go.py": ""})
    write_skill(tmp_path / "charts", description="Draws charts.")
    (tmp_path / "cases.csv").write_text(CASES, "utf-8")
    return tmp_path / "cases.csv"


@pytest.mark.parametrize(("encoding", "delimiter"), [("utf-8", ","), ("utf-8-sig", ";"), ("utf-16", "\t")])
def test_search_is_scored_and_confusions_are_named(cli, cases, encoding, delimiter):
    cases.write_text(CASES.replace(",", delimiter), encoding, newline="\r\n")
    outcome = cli("eval", cases)
    assert outcome.out == "search: 3 of 4 right (75.0%)\nExpected forms, picked charts: 1\n  chart of answers\n"
    assert [cli("eval", cases, "--fail-under", floor).code for floor in (75, 76)] == [0, 1]


def test_a_models_first_skill_counts_and_nothing_runs(cli, cases, tmp_path):
    def answer(messages):
        if messages[1]["content"] == "zebra":
            return {"content": "An animal."}
        if "café" in messages[1]["content"]:
            return raw_call("load_skill", {"skill_name": "never-right"})
        return raw_call("run_skill_script", {"skill_name": "forms", "script_name": "go.py"})

    with openai_server(answer) as (url, requests):
        report = cli("eval", cases, "--base-url", url, "--model", "local", "--json").json
    assert (report["picker"], report["right"], len(requests)) == (f"local at {url}", 3, 7)
    assert report["misses"] == [{"request": "draw a café chart", "expected": "charts", "picked": None}]
    assert not (tmp_path / ".skill-workspaces").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "needs the header"), ("a,b\n1,2", "needs the header"), ("request,skill\nx,form", ":2: There is no skill")],
)
def test_a_wrong_file_is_one_line(cli, cases, text, cause):
    cases.write_text(text)
    assert cause in cli("eval", cases).error
