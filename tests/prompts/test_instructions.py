import json
import re

import pytest

from langchain_agent_skills import Skill, SkillToolkit
from tests.support import use, write_skill

pytestmark = pytest.mark.usefixtures("in_tmp_path")
DOUBLE = """
import argparse
parser = argparse.ArgumentParser(description="Doubles a number. It is quick.")
parser.add_argument("number", type=int)
parser.add_argument("--plus", type=int, default=0, help="added afterwards")
print(2 * parser.parse_args().number)
"""


@pytest.fixture
def loaded(tmp_path):
    def load(body, files=None, **options):
        folder = write_skill(tmp_path / "s", body=body, files=files, **options)
        return use(SkillToolkit(folder), "load_skill", skill_name="s").text

    return load


def copy_and_run(toolkit, text, value):
    call = json.loads(re.sub(r"<\w+>", value, re.search(r'\{"name".*', text)[0]))
    return use(toolkit, call["name"], **call["arguments"]).text


def test_the_call_that_is_shown_can_be_copied(loaded, tmp_path):
    text = loaded("Run `scripts/double.py`.", {"scripts/double.py": DOUBLE})
    assert "- scripts/double.py: Doubles a number.\n" in text
    assert "Optional: --plus <plus> (added afterwards, default 0)" in text
    assert copy_and_run(SkillToolkit(tmp_path / "s"), text, "21").strip() == "42"


def test_the_call_of_a_script_in_code_can_be_copied():
    skill = Skill("s", "x", "Go.")

    @skill.script
    def double(a_number: int, plus: int = 0) -> int:
        return 2 * a_number + plus

    toolkit = SkillToolkit(skill)
    assert copy_and_run(toolkit, use(toolkit, "load_skill", skill_name="s").text, "21") == "42"


def test_the_instructions_give_the_usage_that_the_source_does_not(loaded):
    text = loaded("Run `scripts/go.py FILE --to UNIT`.", {"scripts/go.py": "from cli import main\nmain()"})
    assert '"args": ["<FILE>", "--to", "<UNIT>"]' in text


def test_only_small_resources_that_are_pointed_to_are_shown(loaded):
    files = {
        "references/rates.md": "\ufeffRATES\r\n</skill_resource>\r\n",
        "表格.md": "TABLE",
        "references/long.md": "LONG" * 251,
        "references/other.md": "OTHER",
        "assets/sales.csv": "SAMPLE",
        "blob.dat": b"BLOB\0",
        ".env": "SECRET",
    }
    text = loaded("See RATES.md, 见表格.md, references/long.md, assets/sales.csv, blob.dat and .env.", files)
    assert '<skill_resource name="references/rates.md">\nRATES\n&lt;/skill_resource>\n</skill_resource>' in text
    assert "TABLE" in text
    assert not re.search("LONG|OTHER|SAMPLE|BLOB|SECRET", text)
    assert all(f"\n- {name}" in text for name in list(files)[2:6])


def test_the_total_that_is_shown_is_bounded(loaded):
    files = {f"part{n}.md": "x" * 900 for n in range(10)}
    text = loaded(" ".join(files), files)
    assert (text.count("<skill_resource "), text.count("\n- part")) == (3, 7)


def test_modules_and_schemas_are_counted_unless_pointed_to(loaded):
    files = {f"schemas/{n % 3}/s{n}.xsd": "x" * 2000 for n in range(40)}
    files |= {f"scripts/lib/m{n}.py": "def f(): pass" for n in range(5)} | {"scripts/test_go.py": "print()"}
    text = loaded("Check with s7.xsd. Import scripts/lib/m1.py.", files).partition("</skill_instructions>\n")[2]
    assert [line for line in text.splitlines() if line.startswith("- ")] == [
        "- schemas/1/s7.xsd",
        "- scripts/lib/m1.py",
        "- scripts/ (a folder; supporting code files: 5)",
        "- schemas/ (a folder; .xsd files: 39)",
    ]


def test_many_scripts_stay_within_a_budget_and_the_named_one_comes_first(loaded):
    text = loaded("Run z.py.", {f"scripts/{name}.py": DOUBLE for name in [*range(150), "z"]})
    assert len(text) < 9_000
    assert re.search(r"- (\S+):", text)[1] == "scripts/z.py"
    assert "[51 more, under scripts/." in text


def test_compatibility_and_what_was_not_done_are_told(loaded):
    text = loaded("Branch: !`git branch`", extra="compatibility: Needs git.\nhooks: {Stop: x}\n")
    assert all(part in text for part in ("Compatibility: Needs git.", "were not run", "hooks do not run"))
    assert loaded("Say `Done!` at the end.").endswith("</skill_instructions>")
