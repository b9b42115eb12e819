"""Each page's Python examples run, in order, beside a copy of the bundled skills."""

import re
import shutil
import subprocess
import sys
import types

import pytest

from tests.agent.loopback import loopback
from tests.support import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
RELEASE = "cb2f164"
RELEASED_PAGES = ["README.md", "README.zh.md"] + [
    f"docs/{name}.md"
    for name in ("api", "catalog", "graphs", "migrating", "security", "sources", "workspaces", "writing-skills")
]
EXAMPLE = re.compile(r"(<!-- no-run -->\n)?```python\n(.*?)```", re.DOTALL)


def page_name(page):
    return page.name


@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=page_name)
def test_the_examples_run(page, run_examples):
    run_examples(page.read_text())


@pytest.mark.parametrize("name", RELEASED_PAGES)
def test_the_examples_of_the_last_release_run_unchanged(name, run_examples):
    shown = shutil.which("git") and subprocess.run(["git", "show", f"{RELEASE}:{name}"], cwd=ROOT, capture_output=True)
    if not shown or shown.returncode:
        pytest.skip("Needs git, and a clone with its history.")
    run_examples(shown.stdout.decode())


@pytest.fixture
def run_examples(tmp_path, in_tmp_path, monkeypatch):
    shutil.copytree(ROOT / "skills", tmp_path / "skills")
    monkeypatch.setitem(sys.modules, "example", module := types.ModuleType("example"))
    with loopback() as endpoint:
        monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
        monkeypatch.setenv("OPENAI_API_KEY", "none")

        def run(text):
            for skipped, code in EXAMPLE.findall(text):
                compiled = compile(code, "example", "exec")
                if not skipped:
                    exec(compiled, vars(module))

        yield run


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
