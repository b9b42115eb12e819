"""Finding needs in code, with nothing installed or run."""

import os
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from langchain_agent_skills.packages import known
from langchain_agent_skills.packages.imports import python_imports, script_imports
from langchain_agent_skills.packages.needs import needs_of
from langchain_agent_skills.packages.package import Package, parse_package, valid_packages
from langchain_agent_skills.packages.shell import steps_of
from langchain_agent_skills.skill.grant import Grant
from langchain_agent_skills.skill.request import RunRequest


def imported(request):
    return {package.name for _, package in needs_of(request).imported}


def test_the_lists_hold_hundreds_of_canonical_names_and_no_giant():
    listed = known._lists().by_key
    assert len(listed) > 500
    assert [package for package in listed.values() if parse_package(package.registry, str(package)) != package] == []
    assert not {"python:torch", "python:tensorflow", "python:sentence-transformers", "python:xgboost"} & set(listed)


def test_imports_are_followed_through_local_modules(bench):
    bench.file("scripts/helper.py", "from scripts.office import pack\ndef late():\n    import yaml")
    bench.file("scripts/office/__init__.py", "")
    bench.file("scripts/office/pack.py", "from . import docx\nfrom google import genai")
    bench.file("scripts/office/docx.py", "import lxml.etree as e, os")
    bench.file("lib/deep.py", "from PIL import (\n Image,\n)")
    bench.file("scripts/unused.py", "import pandas")
    code = (
        '"""\nimport scipy\n"""\nimport helper, deep, mystery  # import numpy\nfrom docx import Document\ntype X = int'
    )
    request = bench.script(code.replace("\n", "\r\n").encode("utf-8-sig"))
    assert imported(request) == {"pyyaml", "google-genai", "lxml", "pillow", "python-docx"}
    assert needs_of(request).unknown == [("python", "mystery")]


@pytest.mark.parametrize("place", ["scripts/markdown.py", "markdown/__init__.py", "lib/markdown.py"])
def test_a_skills_own_module_is_not_replaced_by_a_package(bench, place):
    bench.file(place, "")
    assert imported(bench.script("import sys; sys.path.append('lib')\nimport markdown")) == set()


def test_what_pandas_imports_late_is_found_too(bench):
    assert imported(bench.script("import pandas\npandas.read_excel('a')")) == {"pandas", "openpyxl"}


def test_javascript_is_followed_too(bench):
    bench.file("scripts/lib/index.js", "const {x} = require('react-icons/fa'); await import('sharp')")
    bench.file("node_modules/lodash/package.json", "{}")
    code = (
        "import {\n a } from 'docx'\nimport 'lodash'; import './lib'; import 'node:fs'; import 'fs'\n// require('d3')"
    )
    request = bench.script(code, "scripts/run.mjs")
    assert (imported(request), needs_of(request).unknown) == ({"docx", "react-icons", "sharp"}, [])


@pytest.mark.parametrize(
    "command",
    [
        "python -c 'import docx; print(1)'",
        'X=1 timeout 5 python3.11 -u -c "from docx import Document"',
        "python - <<'END'\nimport docx\nEND",
        'cat > new.py <<END\nx = "it\'s"\nimport docx\nEND\npython new.py',
        "echo 'import docx' > new.py && python new.py",
        "cd sub && python mine.py --flag",
        "python /tmp/there.py | head",
        "echo $(python -m sub.mine)",
        'python "$SKILL_DIR/scripts/its.py"',
        "bash scripts/its.sh",
        "uv run scripts/its.py",
        "xvfb-run -a python sub/mine.py",
    ],
)
def test_a_commands_code_is_read_wherever_it_is(bench, tmp_path, command):
    for file in (bench.workspace / "sub/mine.py", tmp_path / "tmp/there.py", bench.skill / "scripts/its.py"):
        file.parent.mkdir()
        file.write_text("import docx")
    bench.file("scripts/its.sh", 'HERE=$(dirname "$0")\npython3 "$HERE/its.py"')
    assert imported(bench.command(command, tmp=tmp_path / "tmp")) == {"python-docx"}


@pytest.mark.parametrize(
    "command",
    [
        "grep 'import docx' x.py",
        "echo pip install docx",
        "cat > README.md <<E\npip install a\nimport docx\nE",
        "# pip install a",
    ],
)
def test_text_that_only_mentions_a_package_needs_none(bench, command):
    needs = needs_of(bench.command(command))
    assert (needs.in_headers, needs.imported) == ([], [])


def test_the_host_reads_nothing_that_the_run_cannot(bench, tmp_path):
    (tmp_path / "private.py").write_text("import docx")
    (bench.workspace / ".env").write_text("import docx")
    (bench.workspace / "link.py").symlink_to(tmp_path / "private.py")
    os.mkfifo(bench.workspace / "pipe.py")
    hidden = bench.file("inner/x.py", "import docx")
    for name in (tmp_path / "private.py", ".env", "link.py", "pipe.py", hidden, "x" * 5000):
        assert needs_of(bench.command(f"python '{name}'", hidden=(hidden.parent,))).imported == []


def test_workspace_files_have_no_say_in_a_run_with_a_secret(bench):
    (bench.workspace / "step.py").write_text("import docx")
    assert imported(bench.script("python step.py", "run.sh")) == {"python-docx"}
    assert imported(bench.script("python step.py", "run.sh", grant=Grant(secrets={"KEY": "k" * 20}))) == set()


PIECES = [*"'\"\\$()<>&|;`#\n =@/.,[]\0", "<<E", "E", "import ", "from ", "require(", "-r", "-m", "-c", "x", "'''"]
WORDS = ["pip", "uv", "npm", "install", "run", "tool", "python ", "cd ", "npx ", "uv run ", "pip install ", "--with"]
TEXTS = st.lists(st.sampled_from(PIECES + WORDS), max_size=30)


@given(pieces=TEXTS)
def test_no_text_makes_a_reader_raise_or_lets_a_source_through(tmp_path_factory, pieces):
    text, folder = "".join(pieces), tmp_path_factory.getbasetemp()
    for command in (text, " ".join(pieces)):
        assert not needs_of(RunRequest(workspace=folder, skill_dir=folder / "skill", command=command)).python_versions
    assert all(step.words for step in steps_of(text))
    assert all(isinstance(name, str) for name in (*python_imports(text), *script_imports(text)))
    for registry in known.REGISTRIES:
        for package in valid_packages(registry, [text, *pieces]):
            assert isinstance(package, Package)
            assert not re.search(r"^-|[:\0\n]|@\.", package.requirement)
