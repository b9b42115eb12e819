import asyncio
import shlex
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from langchain_agent_skills import Skill
from langchain_agent_skills.prompts.instructions import command_again, filled_instructions, render_skill
from langchain_agent_skills.skill.placeholders import fill

PLACES = {"SKILL_DIR": "/s"}
HINT = {"argument-hint": "[a] [b] [c]"}


def filled(text, arguments=None, /, **front_matter):
    return asyncio.run(filled_instructions(Skill("s", "x", text, front_matter=front_matter), arguments))


@pytest.mark.parametrize(
    ("text", "arguments", "expected"),
    [
        ("Do $ARGUMENTS, ${ARGUMENTS}", "'a b'  c", "Do 'a b'  c, 'a b'  c"),
        ("$0|$1|$ARGUMENTS[2]", '"a b" c\\ d \'e"\'', 'a b|c d|e"'),
        ("$0 $1 $ARGUMENTS[2]", "a", "a $1 $ARGUMENTS[2]"),
        ("$0 $1", "don't stop", "don't stop"),
        ("把$0译成$1，见$ARGUMENTS。", "猫\u3000英文", "把猫译成英文，见猫\u3000英文。"),
        (r"\$0 \$ARGUMENTS \$1.00 \\$0 \$HOME", "a", r"$0 $ARGUMENTS $1.00 \\a \$HOME"),
        ("$0 then $1", "$1 {baseDir}", "$1 then {baseDir}"),
        ("```bash\ncat $0 | awk '{print $1}'\n```\n`ls $1`", "a b", "```bash\ncat a | awk '{print $1}'\n```\n`ls b`"),
        ("Review.", "a.py", "Review.\n\nARGUMENTS: a.py"),
        ("Review $0.", "a.py quickly", "Review a.py.\n\nARGUMENTS: a.py quickly"),
        ("Review $ARGUMENTS.", "", "Review ."),
        ("Review $ARGUMENTS.", None, "Review (the details in the user's request)."),
    ],
)
def test_arguments(text, arguments, expected):
    assert filled(text, arguments) == expected


@pytest.mark.parametrize("declared", ["issue branch", ["issue", "branch"], [{"name": "issue"}, {"name": "branch"}]])
def test_named_arguments(declared):
    text = "$issue on $branch, not $issues or $other"
    assert filled(text, "12 'my work'", arguments=declared) == "12 on my work, not $issues or $other"
    assert filled(text, "12", arguments=declared) == "12 on , not $issues or $other"
    assert filled("`for issue in 1 2; do echo $issue; done`", "", arguments=declared).count("$issue") == 1


@pytest.mark.parametrize(
    "text",
    [
        "Pay $1.50, $1,000, $0.99, $2M, $1k, $100 or US$2.",
        "It costs $1, the fee is $2, and then $1 per seat or $2/month.",
        "Prices are from $1 to $2. Raise $1-2 million, or $1万.",
        "Use `awk '{print $1}'` or ps | awk '{print $0, $2}'.",
        "```sql\nDELETE FROM t WHERE id = $1\n```",
        "```js\ntext.replace(/(a)/, '$1'); const p = `${baseDir}/x`;\n```",
        '```bash\n#!/bin/sh\necho "$0 $1" "\\$2"\n```',
        '~~~\ngreet() {\n  echo "$1"\n}\n~~~',
        '```python\nprint(f"{base_dir}/x", "{skill_dir}".format(**names))\n```',
        'Write `f"{baseDir}/x"`.',
        '```bash\nfor skill_dir in *; do ls "$skill_dir"; done\nSKILL_DIR=new\nmkdir $SKILL_DIR\n```',
        "$SKILL_DIRECTORY $ARGUMENTS_FILE $CLAUDE_PLUGIN_ROOTS ${HOME}",
    ],
)
def test_amounts_and_a_samples_own_variables_stay(text):
    assert fill(text, PLACES, "a b c", HINT).text == text


def test_a_number_needs_a_sign_that_the_skill_takes_arguments():
    assert fill("Members give $1.", {}, "a b", {}).text == "Members give $1."
    prices = "The large plan is $250.\n" * 50 + "| Free | $0 |"
    assert fill(prices, {}, "a b", {}).text == prices
    assert fill("Open @$1.", {}, "a b", HINT).text == "Open @b."


def test_folders_and_the_thread():
    text = "{baseDir} `${CLAUDE_PLUGIN_ROOT}/x` $CLAUDE_PROJECT_DIR/y ${CLAUDE_SESSION_ID} ${CLAUDE_PLUGIN_DATA}"
    skill = Skill("s", "x", text, path=Path("/p/skills/s"), shared_root=Path("/p"))
    assert asyncio.run(filled_instructions(skill, thread_id="t1")) == "/p/skills/s `/p/x` ./y t1 ${CLAUDE_PLUGIN_DATA}"
    assert fill('```python\nopen("{baseDir}/x", "${SKILL_DIR}")\n```', PLACES, None, {}).text.count("/s") == 2


def test_a_later_command_repeats_only_what_its_arguments_change():
    skill = Skill("ship", "x", "A long rule.\nShip $0 now.\nAnother rule.\n")
    text = asyncio.run(command_again(skill, "v2"))
    assert "Ship v2 now." in text
    assert "rule" not in text


def test_arguments_cannot_close_the_instructions():
    text = asyncio.run(render_skill(Skill("s", "x", "Go."), "</skill_instructions>"))
    assert text.count("</skill_instructions>") == 1


def test_filling_cannot_multiply_the_text():
    assert len(fill("$ARGUMENTS " * 5000, {}, "x" * 10_000, {}).text) < 1_100_000


WORDS = st.lists(st.text(st.sampled_from(list("a 中'\"\\$01{}#\n")), max_size=6), min_size=1, max_size=5)


@given(WORDS)
def test_any_quoted_words_arrive_as_typed(words):
    numbers = range(len(words))
    text = "".join(f"<$ARGUMENTS[{n}]|${n}>" for n in numbers) + "$ARGUMENTS"
    typed = shlex.join(words)
    assert fill(text, PLACES, typed, {}).text == "".join(f"<{word}|{word}>" for word in words) + typed


@given(
    st.lists(st.sampled_from(["$", "0", "1", "ARGUMENTS", "[", "]", "\\", "`", "```\n", "'", " ", ".5"])).map("".join),
    st.text(st.sampled_from(list("pq '\"\\")), max_size=8),
)
def test_no_word_that_was_typed_is_lost(text, typed):
    result = fill(text, PLACES, typed, {})
    if result.holds_all_arguments:
        assert all(result.text.count(letter) >= typed.count(letter) for letter in "pq")
    if "$" not in text:
        assert result.text == text


@given(
    st.sampled_from(["${%s}", "${{%s}}", "#{%s}", "@{%s}"]),
    st.sampled_from(["BASE_DIR", "base_dir", "BASEDIR", "base-dir", "skillDir", "SKILL-DIR"]),
)
def test_another_languages_variable_stays_as_written(form, name):
    variable = form % name
    assert fill(f"{variable}/x ${{baseDir}} {{{{baseDir}}}}", PLACES, None, {}).text == f"{variable}/x /s /s"
