import json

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


@pytest.mark.parametrize(
    ("above", "delimiter"),
    [("sep=;\n", ";"), ("sep=^\n", "^"), ("Cases, by team; draft\n\n", "\t"), ('"Routing\ncases",\n,\n', ",")],
)
def test_lines_above_the_header_are_passed_over(cli, cases, above, delimiter):
    cases.write_text(above + CASES.replace(",", delimiter), "utf-8")
    assert cli("eval", cases).out.startswith("search: 3 of 4 right")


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
    [
        ("", "needs the header"),
        ("request,skill\n,forms", ":2: It names the skill"),
        ("a,b\n1,2", "needs the header"),
        ("Title\nrequest,skill\nx,form", ":3: There is no skill"),
        ("request,skill\nx,,forms", ":2: It has more cells"),
    ],
)
def test_a_wrong_file_is_one_line(cli, cases, text, cause):
    cases.write_text(text)
    assert cause in cli("eval", cases).error


def helped_by_the_skill(messages):
    if "You grade" in str(messages[0]["content"]):
        return {"content": "1. PASS: it is polite"}
    if messages[-1]["role"] == "tool":
        return {"content": messages[-1]["content"]}
    has_skill = "Knows the code." in str(messages[0]["content"])
    return raw_call("load_skill", {"skill_name": "codes"}) if has_skill else {"content": "No idea."}


@pytest.fixture
def codes(tmp_path):
    case = {"prompt": "The code?", "assertions": ['The answer contains "7431"', "It is polite"]}
    files = {"evals/evals.json": json.dumps({"evals": [case]})}
    return write_skill(tmp_path / "codes", description="Knows the code.", body="It is 7431.", files=files)


def test_a_skills_cases_give_a_table_and_progress(cli, codes):
    with openai_server(helped_by_the_skill) as (url, _):
        outcome = cli("eval", codes, "--base-url", url, "--runs", 2, "--fail-under", 100)
    lines = [" ".join(line.split()) for line in outcome.out.splitlines()]
    assert outcome.code == 0
    assert {'2/2 0/2 plain The answer contains "7431"', "2/2 2/2 judge It is polite"} <= set(lines)
    assert "Pass rate 100% ± 0% 50% ± 0% +50%" in lines
    assert outcome.err.splitlines()[-1] == "[4/4] case 1, without the skill: 1/2 passed"


@pytest.mark.parametrize("target", ["codes", "codes/SKILL.md", "codes/evals/evals.json"])
def test_a_skills_cases_as_json(cli, codes, target):
    with openai_server(helped_by_the_skill) as (url, requests):
        report = cli("eval", target, "--base-url", url, "--plain-only", "--json").json
    assert (report["judge"], report["run_summary"]["delta"]["pass_rate"], len(requests)) == (None, 1, 3)


def test_a_skill_that_does_not_help_can_fail_a_build(cli, codes):
    with openai_server(lambda messages: {"content": "No idea."}) as (url, _):
        outcome = cli("eval", codes, "--base-url", url, "--fail-under", 50)
    assert outcome.code == 1
    assert "Not graded, and in no rate: 2. The judge gave no clear verdict." in outcome.out


def test_what_is_missing_is_named(cli, codes, closed_port):
    url = f"http://127.0.0.1:{closed_port}"
    assert "No model is set up" in cli("eval", codes).error
    assert "forms/evals/evals.json" in cli("eval", "forms", "--base-url", url).error
    assert "has no case '9'" in cli("eval", codes, "--base-url", url, "--case", 9).error
    assert "absent.csv" in cli("eval", "absent.csv").error


QUERIES = [
    {"query": "fill a form", "should_trigger": True},
    {"query": "zebra", "should_trigger": True},
    {"query": "draw charts, and not in a form", "should_trigger": False},
    {"query": "sing", "should_trigger": False},
]


def test_marked_queries_are_about_the_skill_that_holds_them(cli, tmp_path):
    (tmp_path / "forms/evals").mkdir()
    (tmp_path / "forms/evals/triggers.json").write_text(json.dumps(QUERIES))
    among_rivals = cli("eval", "forms/evals/triggers.json", ".", "--fail-under", 75)
    assert among_rivals.out == "search: 3 of 4 right (75.0%)\nExpected forms, picked no skill: 1\n  zebra\n"
    assert among_rivals.code == 0
    alone = cli("eval", "forms/evals/triggers.json", "--fail-under", 75)
    assert "Expected anything but forms, picked forms: 1\n  draw charts" in alone.out
    assert alone.code == 1


def test_marked_queries_kept_elsewhere_need_to_know_their_skill(cli, tmp_path):
    (tmp_path / "bare.json").write_text(json.dumps(QUERIES))
    assert "names no skill" in cli("eval", "bare.json").error
    assert cli("eval", "bare.json", "forms", "--json").json["right"] == 2
    (tmp_path / "named.json").write_text(json.dumps({"skill_name": "forms", "queries": QUERIES}))
    assert cli("eval", "named.json", "--json").json["right"] == 3


def test_a_model_picks_for_marked_queries(cli, tmp_path):
    (tmp_path / "forms/triggers.json").write_text(json.dumps(QUERIES))
    with openai_server(lambda _: raw_call("load_skill", {"skill_name": "forms"})) as (url, _):
        report = cli("eval", "forms/triggers.json", "--base-url", url, "--model", "local", "--json").json
    assert [miss["request"] for miss in report["misses"]] == [query["query"] for query in QUERIES[2:]]


def test_a_new_skills_case_passes_with_it_and_fails_without(cli):
    def answer(messages):
        if messages[-1]["role"] == "tool":
            return {"content": messages[-1]["content"]}
        arguments = {"skill_name": "greeter", "script_name": "main.py", "args": ["--name", "Ada"]}
        return raw_call("run_skill_script", arguments)

    cli("new", "greeter")
    with openai_server(answer) as (url, _):
        outcome = cli("eval", "greeter", "--base-url", url, "--model", "local", "--fail-under", 100)
    assert outcome.code == 0
    assert "1/1      0/1      plain  The answer contains `Hello, Ada!`" in outcome.out
