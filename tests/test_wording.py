"""Every word that a model reads lives in `prompts/`, so that it can be found, measured and changed in one place."""

import ast
import re
from pathlib import Path

import pytest

import langchain_agent_skills

PACKAGE = Path(langchain_agent_skills.__file__).parent
FOLDERS = ("agent", "conversation", "tools", "runs", "thread", "runners")
TWO_WORDS = re.compile(r"[A-Za-z][,.:]? [A-Za-z]")


def errors_that_a_model_reads():
    """Return the names of `SkillError` and its subclasses. A `ConfigurationError` is for the developer."""
    bases = {}
    for file in PACKAGE.rglob("*.py"):
        for name, listed in re.findall(r"^class (\w+)\((.*)\):", file.read_text(encoding="utf-8"), re.MULTILINE):
            bases.setdefault(name, set()).update(re.findall(r"\w+", listed))
    del bases["ConfigurationError"]
    found = {"SkillError"}
    while more := {name for name in bases if bases[name] & found} - found:
        found |= more
    return found


READ_BY_A_MODEL = errors_that_a_model_reads() | {"ToolException", "ToolMessage", "ToolSpec"}


def sentences_in(source):
    """Return the literal sentences that `source` hands to a model, directly or through a variable."""
    nodes = list(ast.walk(ast.parse(source)))
    assigned = {}
    for node in nodes:
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant | ast.JoinedStr | ast.IfExp):
            for target in node.targets:
                assigned.setdefault(ast.unparse(target), []).append(node.value)

    shown = []
    for node in nodes:
        if not isinstance(node, ast.Call):
            continue
        if ast.unparse(node.func).rpartition(".")[2] in READ_BY_A_MODEL:
            shown += [*node.args, *node.keywords]
        else:
            shown += [keyword for keyword in node.keywords if keyword.arg in ("description", "system_prompt")]
    names = [part.id for node in shown for part in ast.walk(node) if isinstance(part, ast.Name)]
    shown += [value for name in names for value in assigned.get(name, ())]
    texts = [part.value for node in shown for part in ast.walk(node) if isinstance(part, ast.Constant)]
    return sorted({text for text in texts if isinstance(text, str) and TWO_WORDS.search(text)})


@pytest.mark.parametrize("folder", FOLDERS)
def test_no_sentence_for_a_model_is_written_outside_prompts(folder):
    files = sorted((PACKAGE / folder).rglob("*.py"))
    assert files
    found = {file.relative_to(PACKAGE).as_posix(): sentences_in(file.read_text(encoding="utf-8")) for file in files}
    assert {name: sentences for name, sentences in found.items() if sentences} == {}


@pytest.mark.parametrize(
    ("source", "is_found"),
    [
        ('raise SkillError("No such file.")', True),
        ('raise errors.SourceError(f"{name} is not there.")', True),
        ('TEXT = "Not now."\nToolMessage(content=TEXT)', True),
        ('ToolSpec("name", "Does a thing.", Parameters, act)', True),
        ('Field(description="The path")', True),
        ('raise ConfigurationError("Pass a checkpointer.")', False),
        ("raise SkillError(prompts.tools.no_saved_output(name))", False),
        ('ToolMessage(text, status="error")', False),
    ],
)
def test_sentences_are_told_from_other_text(source, is_found):
    assert bool(sentences_in(source)) is is_found
