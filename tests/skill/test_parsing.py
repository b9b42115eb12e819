from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from langchain_agent_skills.skill.parsing import parse_skill, read_skill

FILE = Path("/library/tidy/SKILL.md")
CLEAN = "---\nname: tidy\ndescription: Tidies a café's table.\n---\n# Tidy\n\nOne.\n\n---\n\nTwo.\n"


def parse(text):
    return parse_skill(text.encode() if isinstance(text, str) else text, FILE)


def with_header(header):
    return parse(f"---\n{header}\n---\nBody")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n\n" + CLEAN,
        "<!-- a\nlicence -->\n" + CLEAN,
        "# A title\n\n" + CLEAN,
        CLEAN.replace("---\nname", "---  \nname").rstrip(),
    ],
)
def test_ways_of_saving_give_the_clean_result(text):
    skill, diagnostics = parse(text)
    assert (skill.name, skill.description) == ("tidy", "Tidies a café's table.")
    assert skill.instructions == "# Tidy\n\nOne.\n\n---\n\nTwo."
    assert diagnostics == []


@pytest.mark.parametrize(
    "description",
    [
        "Use when: a table is wide",
        "`tidy` cleans tables",
        "[beta] cleans tables",
        "[beta]",
        "{tables}",
        "*Always* use this",
        "&more tables",
        "!important tables",
        "@mentions and tables",
        '"Tidy" means this',
        "'it's broken",
        '"Deep research" for a topic, or "dig in"',
        "Track bug #12 to its end",
        "#1 tool for tables",
        "Triggers:",
        "- cleans tables",
    ],
)
def test_a_description_that_yaml_would_spoil_is_read_whole(description):
    skill, [diagnostic] = with_header(f"name: tidy\ndescription: {description}\nmetadata:\n  team: data")
    assert skill.description == description
    assert skill.metadata == {"team": "data"}
    assert (diagnostic.level, diagnostic.path, diagnostic.line) == ("warning", FILE, 3)


@pytest.mark.parametrize(
    "value", [">\n  One\n  #2", "|\n  One\n  #2", ">-\n  One #2", '"One\n  #2"', "'One #2' # a comment", "\n  'One #2'"]
)
def test_descriptions_over_several_lines_or_in_quotes(value):
    skill, diagnostics = with_header(f"name: tidy\ndescription: {value}\n# a comment\nlicense: MIT")
    assert (skill.description, diagnostics) == ("One #2", [])


def test_a_broken_description_keeps_all_its_lines():
    skill, _ = with_header("name: tidy\ndescription: Use when: wide\n  or long, see\nhttps://example.com\nlicense: MIT")
    assert skill.description == "Use when: wide or long, see https://example.com"
    assert skill.front_matter["license"] == "MIT"


def test_tabs_and_spaces_pasted_from_a_web_page():
    skill, _ = with_header("name:\xa0tidy\ndescription: x\ndisable-model-invocation:\xa0true\nmetadata:\n\tteam: data")
    assert (skill.name, skill.user_only, skill.metadata) == ("tidy", True, {"team": "data"})


def test_a_long_description_loads_whole():
    skill, [diagnostic] = with_header(f"name: tidy\ndescription: {'x' * 2000}")
    assert len(skill.description) == 2000
    assert "2,000" in diagnostic.message


@pytest.mark.parametrize(
    ("line", "name"),
    [("name: other", "other"), ("name: Data Cleaner", "Data Cleaner"), ("name: a_b", "a_b"), ("license: MIT", "tidy")],
)
def test_odd_names_load_with_a_diagnostic(line, name):
    skill, [diagnostic] = with_header(f"{line}\ndescription: x")
    assert (skill.name, diagnostic.level) == (name, "warning")


@pytest.mark.parametrize("name", ["2048", "no"])
def test_values_stay_as_typed(name):
    skill, _ = with_header(
        f"name: {name}\ndescription: x\nversion: 1.10\nupdated: 2026-01-05\nmetadata:\n  a: {{b: [1]}}"
    )
    assert skill.name == name
    assert (skill.front_matter["version"], skill.front_matter["updated"]) == ("1.10", "2026-01-05")
    assert skill.metadata == {"a": {"b": ["1"]}}


@pytest.mark.parametrize(
    "value",
    ["Read Bash(git add:*)", "Read, Bash(git add:*)", "[Read, 'Bash(git add:*)']", "\n  - Read\n  - Bash(git add:*)"],
)
def test_allowed_tools(value):
    skill, _ = with_header(f"name: tidy\ndescription: x\nallowed-tools: {value}")
    assert skill.allowed_tools == ["Read", "Bash(git add:*)"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("```yaml\nname: a\ndescription: b\n```\nText.", "not at the top"),
        ("---\nname: a\ndescription: b\n", "never closed"),
        ("---\nname: a\n---\n", "no description"),
        ('---\nname: a\ndescription: ""\n---\n', "no description"),
        ("", "empty"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("---\ndescription: " + "x" * 100_001 + "\n---\n", "100,000 bytes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_unusable_files_are_skipped_with_cause_and_fix(text, cause):
    skill, [diagnostic] = parse(text)
    assert skill is None
    assert cause in diagnostic.message
    assert (diagnostic.level, diagnostic.path) == ("error", FILE)
    assert diagnostic.fix in str(diagnostic)


def test_a_huge_or_missing_file_is_refused(tmp_path):
    file = tmp_path / "SKILL.md"
    assert "No such file" in read_skill(file)[1][0].message
    file.write_text(CLEAN + "x" * 10_000_001)
    assert "10,000,000 bytes" in read_skill(file)[1][0].message


PROSE = st.text(st.sampled_from(list("ab :#'\"[]{}*&!@`,-?%|>中")), min_size=1, max_size=30)


@given(PROSE.filter(str.strip))
def test_any_description_written_by_a_yaml_library_comes_back(text):
    skill, diagnostics = with_header(
        yaml.safe_dump({"name": "tidy", "description": text}, allow_unicode=True, width=20)
    )
    assert (skill.description, diagnostics) == (" ".join(text.split()), [])


@given(PROSE)
def test_any_unquoted_description_comes_back(text):
    skill, _ = with_header(f"name: tidy\ndescription: Use {text}\nlicense: MIT")
    assert skill.description == " ".join(f"Use {text}".split())
    assert skill.front_matter["license"] == "MIT"


VALUES = st.recursive(
    PROSE, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(PROSE, inner, max_size=3), max_leaves=6
)


@given(VALUES)
def test_any_nested_value_comes_back(value):
    skill, _ = with_header("description: x\n" + yaml.safe_dump({"extra": value}, default_flow_style=False))
    assert skill.front_matter["extra"] == value


@pytest.mark.parametrize(
    "value", ["[" * 40_000 + "]" * 40_000, "[&a [x, x], &b [*a, *a], [*b, *b]]"], ids=["deep", "aliases"]
)
def test_values_that_could_grow_without_bound_stay_text(value):
    skill, _ = with_header(f"name: tidy\ndescription: x\nextra: {value}")
    assert skill.front_matter["extra"] == value


def test_aliases_work_until_they_would_multiply_the_file():
    skill, diagnostics = with_header("name: &n tidy\ndescription: x\ntitle: *n")
    assert (skill.front_matter["title"], diagnostics) == ("tidy", [])
    header = f"name: tidy\ndescription: x\na: &a {'x ' * 4000}\nallowed-tools: [{'*a,' * 4000}]"
    skill, [diagnostic] = with_header(header)
    assert len(str(skill.front_matter)) < 2 * len(header)
    assert "allowed-tools" in diagnostic.message


def test_a_file_of_broken_entries_gets_few_diagnostics():
    skill, diagnostics = with_header("name: tidy\ndescription: x\n" + "".join(f"k{n}: [\n" for n in range(500)))
    assert (len(skill.front_matter), len(diagnostics)) == (502, 20)


@pytest.mark.parametrize(
    "opening",
    [
        "",
        "# Tidy\n",
        "# Tidy\n\n---\n\n",
        "Tidy\n====\n\n<!-- a\n\nnote -->\n![badge](x.svg)\n\n```sh\nls\n\npwd\n```\n| a | b |\n\n> ",
        "---\nname: tidy\n---\n## Use\n\n",
        '---\nname: tidy\ndescription: ""\n---\n',
    ],
)
def test_the_first_paragraph_stands_in_for_a_description(opening):
    skill, [diagnostic] = parse(opening + "Tidies\ntables.\n\n---\n\nThen more.")
    assert (skill.name, skill.description, diagnostic.level) == ("tidy", "Tidies tables.", "warning")
    assert "first paragraph" in diagnostic.message
    assert skill.instructions.endswith("Tidies\ntables.\n\n---\n\nThen more.")


def test_a_lone_title_or_a_long_paragraph_stands_in():
    assert parse("# Tidy tables")[0].description == "Tidy tables"
    assert len(parse("word " * 1000)[0].description) == 1024


def test_what_is_not_acted_on_gets_one_diagnostic():
    _, [diagnostic] = parse("---\nname: tidy\ndescription: x\ncontext: fork\nhooks: {Stop: x}\n---\n!`ls`\n- !`pwd`")
    assert all(part in diagnostic.message for part in ("`hooks`", "`context`", "!`command`"))
    assert parse(CLEAN + "Use `info!`, `warn!` or `!` and say `Done!` twice.")[1] == []


@given(st.binary(max_size=60) | st.text(max_size=60).map(str.encode))
def test_any_bytes_give_a_skill_or_an_error(data):
    skill, diagnostics = parse(b"---\ndescription: " + data + b"\n---\n")
    assert (skill is None) == any(diagnostic.level == "error" for diagnostic in diagnostics)


RIGHT = {
    "name": "tidy",
    "description": "Tidies\uff1a tables.",
    "disable-model-invocation": "true",
    "user-invocable": "false",
    "allowed-tools": "Read Grep",
    "argument-hint": "file",
}


@given(
    st.sampled_from(list(RIGHT)),
    st.sampled_from([str.lower, str.upper, str.title]),
    st.sampled_from(["-", "_", "", " "]),
    st.sampled_from([": ", "\uff1a", "\uff1a ", " \uff1a\u3000"]),
    st.sampled_from(["", "# A title\n\n"]),
)
def test_a_mistyped_key_gives_the_clean_result_and_is_named(key, case, separator, colon, above):
    typed = case(key).replace("-", separator)
    lines = [f"{typed}{colon}{value}" if name == key else f"{name}: {value}" for name, value in RIGHT.items()]
    skill, diagnostics = parse(above + "\n".join(["---", *lines, "---", "Body"]))
    assert skill.front_matter == RIGHT
    assert len(diagnostics) == (typed != key) + (colon != ": ")
    line = above.count("\n") + list(RIGHT).index(key) + 2
    assert all(f"`{typed}`" in found.message and found.line == line for found in diagnostics)


def test_the_right_spelling_wins_and_other_keys_stay_as_typed():
    skill, [found] = with_header("name: tidy\ndescription: Right.\nDescription: Wrong.\nMy_Key: x")
    assert (skill.description, skill.front_matter["My_Key"]) == ("Right.", "x")
    assert "`Description` does not count" in found.message


def test_capital_keys_under_a_title_are_front_matter():
    assert parse("# Tidy\n---\nName: tidy\nDescription: Tidies.\n---\nBody")[0].description == "Tidies."
