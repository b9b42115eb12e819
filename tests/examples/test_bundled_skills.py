import json
import re
import shutil

import pytest
from PIL import Image

from langchain_agent_skills import BUNDLED_SKILLS, SkillToolkit
from langchain_agent_skills.evals.cases import read_cases
from tests.sandbox.conftest import SANDBOXES, make_runner
from tests.support import use

pytestmark = pytest.mark.usefixtures("in_tmp_path")
needs_node = pytest.mark.skipif(not shutil.which("node"), reason="Node.js is not installed.")
SAMPLE = (BUNDLED_SKILLS / "csv-profile/assets/sales.csv").read_text("utf-8")
SEMICOLONS = re.sub(r",(?! )", ";", SAMPLE)
VARIANTS = {
    "tabs in UTF-16": SEMICOLONS.replace(";", "\t").encode("utf-16"),
    "BOM and CRLF": SAMPLE.replace("\n", "\r\n").encode("utf-8-sig"),
    "cp1252": SAMPLE.encode("cp1252"),
    "sep line": f"sep=;\n{SEMICOLONS}",
    "title and empty rows": "Sales, by region\nExported:,2025-05-01\n,,,,\n" + SAMPLE.replace("\n", "\n,,,,\n"),
    "units and totals": SAMPLE.replace("\n", "\n,,,pcs,EUR\n", 1) + "Total,,,9145,30150.25\n",
    "European numbers": re.sub(r";(\d)(\d{3})", r";\1.\2", SEMICOLONS.replace(".", ",")),
    "thousands commas": re.sub(r";(\d)(\d{3})", r";\1,\2", SEMICOLONS),
    "accountants' negatives": SAMPLE.replace("-124.50", "(124.50)"),
    "day first": re.sub(r"(\d{4})-(\d\d)-(\d\d)", r"\3.\2.\1", SAMPLE),
    "month first": re.sub(r"(\d{4})-(\d\d)-(\d\d)", r"\2/\3/\1", SAMPLE),
}


def run(skill, script, *args, data="", runner=None):
    toolkit = SkillToolkit(BUNDLED_SKILLS, runner=runner)
    toolkit.workspace("t").write("data.csv", data)
    return use(toolkit, "run_skill_script", skill_name=skill, script_name=script, args=list(args))


def csv_report(script, data, *args, runner=None):
    message = run("csv-profile", script, "data.csv", *args, data=data, runner=runner)
    assert (message.artifact["exit_code"], message.artifact["stderr"]) == (0, ""), message.text
    return json.loads(message.artifact["stdout"])


def profile(data, *args, **options):
    return csv_report("profile_csv.py", data, *args, **options)


def test_they_load_with_no_diagnostic_and_name_only_files_that_exist():
    toolkit = SkillToolkit(BUNDLED_SKILLS)
    assert (len(toolkit.list_skills()), toolkit.diagnostics()) == (4, [])
    for skill in toolkit.list_skills():
        named = re.findall(r"`((?:scripts|assets|references)/[\w.-]+)", (skill.path / "SKILL.md").read_text("utf-8"))
        assert all((skill.path / name).is_file() for name in named)


@pytest.mark.parametrize("backend", SANDBOXES)
def test_the_sample_is_profiled_and_charted(backend):
    runner = make_runner(backend)
    date, _, product, units, revenue = profile(SAMPLE, runner=runner)["columns"]
    assert (date["first"], date["last"], product["commonest"]["Café crème"]) == ("2025-01-06", "2025-04-29", 4)
    assert (units["sum"], revenue["sum"], revenue["min"]) == (9145, 30150.25, -124.5)
    drawn = csv_report("chart_csv.py", SAMPLE, "--x", "Date", "--y", "revenue", "--per", "month", runner=runner)
    assert drawn["values"] == {"2025-01": 7186.5, "2025-02": 9081.5, "2025-03": 4303, "2025-04": 9579.25}
    with Image.open(SkillToolkit().workspace("t").path / drawn["chart"]) as chart:
        assert chart.format == "PNG"


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_gives_the_clean_result(variant):
    assert profile(VARIANTS[variant]) | {"notes": []} == profile(SAMPLE)


@pytest.mark.parametrize(
    ("cells", "option", "expected"),
    [
        (["01/02/2025", "03/04/2025"], "--dates day-first", {"first": "2025-02-01"}),
        (["01/02/2025", "03/04/2025"], "--dates month-first", {"first": "2025-01-02"}),
        (["1.234", "2"], "--decimal comma", {"sum": 1236}),
        (["1.234", "2"], "--decimal point", {"sum": 3.234}),
    ],
)
def test_two_readings_are_named_until_an_option_settles_them(cells, option, expected):
    data = "id;value\n" + "".join(f"a;{cell}\n" for cell in cells)
    found = profile(data)
    assert found["columns"][1]["type"] == "ambiguous"
    assert all(part in found["problems"][0] for part in ("line 2", cells[0], option))
    assert profile(data, *option.split())["columns"][1].items() >= expected.items()


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (SAMPLE.replace("1760.00", "#DIV/0!"), "line 3: '#DIV/0!' is not a number"),
        (SAMPLE.replace("South", "SOUTH", 1), "'South' and 'SOUTH' are counted apart"),
        ("id,price\na,$5\nb,€6\n", "several units"),
        ("date,n\n45663,1\n45674,2\n", "serial date"),
    ],
    ids=["error cell", "spelling", "currencies", "serial dates"],
)
def test_dirty_values_are_named(data, problem):
    [found] = profile(data)["problems"]
    assert problem in found


def test_a_first_row_that_lacks_its_numbers_is_still_data():
    assert profile("name,units\nfirst,n/a\nsecond,2\nthird,3\n")["rows"] == 3
    assert profile("units\nn/a\n2\n3\n")["rows"] == 3


def test_a_short_windows_file_keeps_its_letters():
    size, amount = profile("Maß;Betrag\nHöhe;1.234,50 €\nGröße;12,00 €\n".encode("cp1252"))["columns"]
    assert (list(size["commonest"]), amount["unit"], amount["sum"]) == (["Höhe", "Größe"], "€", 1246.5)


def test_codes_with_leading_zeros_stay_text():
    assert profile("zip,n\n01234,1\n90210,2\n10115,3\n")["columns"][0]["type"] == "text"


@pytest.mark.parametrize(
    ("data", "args", "cause"),
    [
        ("", ["profile_csv.py"], "is empty"),
        ("a,b\n1,2\n3,4\n5,6,7\n", ["profile_csv.py"], "Line 4 has 3 cells"),
        ('a,b\n1,"2\n3,4\n', ["profile_csv.py"], "line 2 has a stray or unclosed quote"),
        ("a,b\n01/02/2025,1\n", ["chart_csv.py", "--x", "a"], "--dates day-first"),
        ("a,b\nx,1\n", ["chart_csv.py", "--x", "c"], "The columns are: a, b."),
    ],
)
def test_a_refusal_is_one_line_with_the_cause(data, args, cause):
    [line] = run("csv-profile", *args, "data.csv", data=data).artifact["stderr"].splitlines()
    assert cause in line


@needs_node
@pytest.mark.parametrize("backend", SANDBOXES)
def test_time_zones_in_the_weeks_when_only_one_side_has_changed_its_clocks(backend):
    args = ["2025-03-18T19:00", "America/New_York", "Europe/Berlin", "Asia/Kathmandu"]
    assert run("time-zones", "convert.mjs", *args, runner=make_runner(backend)).text.splitlines() == [
        "America/New_York: Tue 2025-03-18 19:00 (UTC-04:00)",
        "Europe/Berlin: Wed 2025-03-19 00:00 (UTC+01:00)",
        "Asia/Kathmandu: Wed 2025-03-19 04:45 (UTC+05:45)",
    ]


@needs_node
@pytest.mark.parametrize(
    ("time", "zone", "pattern"),
    [
        ("2025-03-30T02:30", "Europe/Berlin", "the clocks skip it"),
        ("2025-10-26T02:30", "Europe/Berlin", "twice.*UTC: Sun 2025-10-26 00:30.*UTC: Sun 2025-10-26 01:30"),
        ("2025-02-30T10:00", "UTC", "not a date and time"),
        ("now", "BST", "not an IANA zone"),
        ("now", "new york", "America/New_York"),
    ],
)
def test_time_zones_never_guesses(time, zone, pattern):
    assert re.search(pattern, run("time-zones", "convert.mjs", time, zone, "UTC").text, re.DOTALL)


@pytest.mark.parametrize("folder", sorted(BUNDLED_SKILLS.glob("*/")), ids=lambda folder: folder.name)
def test_each_skill_has_cases_that_loading_does_not_show(folder):
    cases = read_cases(folder / "evals/evals.json", folder)
    assert any(check.test for case in cases for check in case.checks)
    assert "evals" not in use(SkillToolkit(folder), "load_skill", skill_name=folder.name).text
