import shutil

import pytest

from langchain_agent_skills import BUNDLED_SKILLS
from tests.support import write_skill

HEAD = "---\nname: one\ndescription: Does a thing.\n"


def findings(outcome):
    return [(found["line"], found["message"]) for report in outcome.json for found in report["findings"]]


def test_the_bundled_skills_are_clean(cli):
    outcome = cli("validate", "--strict", BUNDLED_SKILLS)
    assert outcome.code == 0, outcome.out


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")], ids=["clean", "windows"])
@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (HEAD + "metadata: {version: 1.10}\nallowed-tools: Read Bash(git:*)\nlicense: A---B\n---\n", None, None),
        ("No front matter.", 1, "no front matter"),
        ("# Title\n" + HEAD + "---\n", 1, "does not start with"),
        (HEAD.replace("one", "One") + "---\n", 2, "outside the specification"),
        (HEAD.replace("one", "two") + "---\n", 2, "differs from the folder"),
        (HEAD.replace("Does", "Use when:") + "---\n", 3, "not valid YAML"),
        (HEAD.replace("Does", "x" * 1024) + "---\n", 3, "1,033 characters"),
        ("---\nname: one\n---\nText.", 1, "no description"),
        (HEAD + "version: 1\n---\n", 4, "not a field"),
        (HEAD + "license: a\nlicense: b\n---\n", 5, "given twice"),
        (HEAD + "compatibility:\n---\n", 4, "0 characters"),
        (HEAD + f"compatibility: {'x' * 501}\n---\n", 4, "501 characters"),
        (HEAD + "allowed-tools: [Read]\n---\n", 4, "a list or a mapping"),
        (HEAD + "metadata: text\n---\n", 4, "not a mapping"),
        (HEAD + "metadata:\n  a: b\n  tags: [x]\n---\n", 6, "`metadata.tags`"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_each_rule_gives_one_error_at_its_line(cli, tmp_path, saved, text, line, cause):
    write_skill(tmp_path / "one", files={"SKILL.md": saved(text)})
    outcome = cli("validate")
    *errors, summary = outcome.out.splitlines()
    assert (outcome.code, summary) == ((1, "0 of 1 valid.") if cause else (0, "1 of 1 valid."))
    assert [(e.startswith(f"one/SKILL.md:{line}: error: "), cause in e) for e in errors] == [(True, True)] * bool(cause)


def test_what_is_not_acted_on_is_a_warning_and_hides_no_error(cli, tmp_path):
    write_skill(tmp_path / "a/one", body="Status: !`git status`")
    write_skill(tmp_path / "b/one", extra="model: large\n")
    assert [cli("validate", *args).code for args in (["a"], ["a", "--strict"])] == [0, 1]
    assert [found["level"] for found in cli("validate", "b", "--json").json[0]["findings"]] == ["error", "warning"]


def test_aliases_in_a_key_are_not_spelt_out(cli, tmp_path):
    levels = "".join(f"  k{n + 1}: &k{n + 1} [{f'*k{n}, ' * 9}]\n" for n in range(20))
    write_skill(tmp_path / "one", extra=f"metadata:\n  k0: &k0 [x]\n{levels}? *k20\n: x\n")
    assert "`[...]` is not a field" in cli("validate").out


def test_copies_misnamed_files_and_broken_links_are_all_reported(cli, tmp_path):
    for place in "abc":
        write_skill(tmp_path / place / "one")
    (tmp_path / "c/one/SKILL.md").rename(tmp_path / "c/one/skill.md")
    (tmp_path / "d").symlink_to("gone")
    outcome = cli("validate")
    assert "Rename it to SKILL.md" in outcome.out
    assert "link is broken" in outcome.out
    assert outcome.out.endswith("2 of 4 valid.\n")


def test_an_archive_is_judged_even_when_nothing_in_it_loads(cli, tmp_path):
    folder = write_skill(tmp_path / "one", description="")
    assert "no description" in cli("validate", shutil.make_archive("one", "zip", folder)).out
    (folder / "SKILL.md").rename(folder / "README.md")
    assert "No skill was found" in cli("validate", shutil.make_archive("none", "zip", folder)).error


def test_broken_references_warn_and_fail_only_when_strict(cli, tmp_path):
    body = """[a](my%20notes.md#top) [b](references/) [c](https://example.com/scripts/x.py) [d](#top) `[e](example.md)`
[f](../two/SKILL.md) `scripts/*.py` `scripts/<name>.py` src/assets/logo.png
[g](FORMS.md) [h](../three/SKILL.md)
```
python ${CLAUDE_SKILL_DIR}/scripts/gone.py references/a.md. scripts/gone.py
```"""
    write_skill(tmp_path / "two")
    write_skill(tmp_path / "one", body=body, files={"my notes.md": "", "forms.md": "", "references/a.md": ""})
    missing = [(7, "FORMS.md"), (7, "../three/SKILL.md"), (9, "scripts/gone.py")]
    assert findings(cli("validate", "one", "--json")) == [(n, f"{name} is not in the skill.") for n, name in missing]
    assert [cli("validate", *options).code for options in ([], ["--strict"])] == [0, 1]


def test_undeclared_imports(cli, tmp_path):
    files = {
        "requirements.txt": "PyYAML>=6\r\nbeautifulsoup4\r\n",
        "scripts/a.py": '# /// script\n# dependencies = ["numpy"]\n# ///\nimport yaml, bs4, helper\nfrom . import b',
        "scripts/helper.py": "\ufeffimport os, numpy\ntry:\n import ujson\nexcept ImportError:\n ujson = '\\d'",
        "scripts/b.py": "import numpy.linalg\ntry:\n from pandas import x\nexcept ImportError:\n exit(1)",
        "scripts/c.py": "\nprint 'old'",
    }
    write_skill(tmp_path / "one", files=files)
    (line, syntax), *imports = findings(cli("validate", "--json"))
    assert (line, "would not start" in syntax) == (2, True)
    assert imports == [(n, f"`{name}` is imported but not declared.") for n, name in [(1, "numpy"), (3, "pandas")]]
